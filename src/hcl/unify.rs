//! Finds the one type that values of several types can be converted to.

use std::sync::Arc;

use super::value::Type;

impl Type {
    /// The type that values of all of `types` convert to, if there is one.
    pub fn unify<'a>(types: impl IntoIterator<Item = &'a Type>) -> Option<Type> {
        Self::unify_known(types.into_iter().filter(|ty| **ty != Self::Any).collect())
    }

    fn unify_known(mut types: Vec<&Type>) -> Option<Type> {
        types.dedup();
        let all = |test: fn(&Type) -> bool| types.iter().all(|ty| test(ty));
        let any = |test: fn(&Type) -> bool| types.iter().any(|ty| test(ty));
        let element = || Self::unify(types.iter().flat_map(|ty| ty.parts()));
        match types[..] {
            [] => Some(Self::Any),
            [only] => Some(only.clone()),
            _ if all(Self::is_primitive) => any(|ty| *ty == Self::String).then_some(Self::String),
            _ if all(|ty| matches!(ty, Self::Object(_) | Self::Map(_))) => {
                Self::unify_objects(&types).unwrap_or_else(|| element().map(Self::map))
            }
            _ if all(|ty| matches!(ty, Self::Tuple(_) | Self::List(_) | Self::Set(_))) => {
                let is_set = any(|ty| matches!(ty, Self::Set(_))) && !any(|ty| matches!(ty, Self::List(_)));
                Self::unify_tuples(&types).unwrap_or_else(|| element().map(if is_set { Self::set } else { Self::list }))
            }
            _ => None,
        }
    }

    /// `None` unless all are objects with the same names.
    fn unify_objects(types: &[&Type]) -> Option<Option<Type>> {
        let objects = types.iter().map(|ty| if let Self::Object(fields) = ty { Some(fields) } else { None });
        let objects: Vec<_> = objects.collect::<Option<_>>()?;
        let names = |index: usize| objects[index].iter().map(|field| &field.name);
        (1..objects.len()).all(|index| names(index).eq(names(0))).then(|| {
            let fields = names(0).enumerate().map(|(index, name)| {
                Some((name.clone(), Self::unify(objects.iter().map(|fields| &fields[index].ty))?))
            });
            fields.collect::<Option<Vec<_>>>().map(Self::object)
        })
    }

    /// `None` unless all are tuples of one length.
    fn unify_tuples(types: &[&Type]) -> Option<Option<Type>> {
        let tuples = types.iter().map(|ty| if let Self::Tuple(items) = ty { Some(items) } else { None });
        let tuples: Vec<_> = tuples.collect::<Option<_>>()?;
        let length = tuples[0].len();
        tuples.iter().all(|items| items.len() == length).then(|| {
            let items = (0..length).map(|index| Self::unify(tuples.iter().map(|items| &items[index])));
            items.collect::<Option<_>>().map(|items| Self::Tuple(Arc::new(items)))
        })
    }
}
