//! Terraform's types, and the one type that several can be converted to.

use std::sync::Arc;

use super::{Name, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// In a constraint, whatever is given. As a value's type, that of a bare `null`.
    Any,
    String,
    Number,
    Bool,
    List(Arc<Type>),
    Set(Arc<Type>),
    Map(Arc<Type>),
    Tuple(Arc<Vec<Type>>),
    /// Sorted by name.
    Object(Arc<Vec<Field>>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: Name,
    pub ty: Type,
    /// In a constraint, what an `optional` attribute gets when it is missing or null.
    pub default: Option<Value>,
}

impl Type {
    pub fn list(element: Type) -> Self {
        Self::List(Arc::new(element))
    }

    pub fn set(element: Type) -> Self {
        Self::Set(Arc::new(element))
    }

    pub fn map(element: Type) -> Self {
        Self::Map(Arc::new(element))
    }

    /// `fields` must be sorted by name.
    pub fn object(fields: impl IntoIterator<Item = (Name, Type)>) -> Self {
        Self::Object(Arc::new(fields.into_iter().map(|(name, ty)| Field { name, ty, default: None }).collect()))
    }

    pub fn is_primitive(&self) -> bool {
        matches!(self, Self::String | Self::Number | Self::Bool)
    }

    pub fn has_any(&self) -> bool {
        *self == Self::Any || self.parts().any(Self::has_any)
    }

    /// The type of the values that meet this constraint.
    pub fn without_defaults(&self) -> Self {
        match self {
            _ if !self.has_defaults() => self.clone(),
            Self::List(element) => Self::list(element.without_defaults()),
            Self::Set(element) => Self::set(element.without_defaults()),
            Self::Map(element) => Self::map(element.without_defaults()),
            Self::Object(fields) => Self::object(fields.iter().map(|f| (f.name.clone(), f.ty.without_defaults()))),
            _ => Self::Tuple(Arc::new(self.parts().map(Self::without_defaults).collect())),
        }
    }

    /// How deep it is, and how many types it holds.
    pub fn extent(&self) -> (usize, usize) {
        let parts = self.parts().map(Self::extent);
        parts.fold((0, 1), |(depth, size), part| (depth.max(part.0 + 1), size.saturating_add(part.1)))
    }

    /// Its kind, with an article.
    pub fn described(&self) -> &'static str {
        match self {
            Self::Any => "any value",
            Self::String => "a string",
            Self::Number => "a number",
            Self::Bool => "a bool",
            Self::List(_) => "a list",
            Self::Set(_) => "a set",
            Self::Map(_) => "a map",
            Self::Tuple(_) => "a tuple",
            Self::Object(_) => "an object",
        }
    }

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

    fn has_defaults(&self) -> bool {
        matches!(self, Self::Object(fields) if fields.iter().any(|field| field.default.is_some()))
            || self.parts().any(Self::has_defaults)
    }

    fn parts(&self) -> impl Iterator<Item = &Type> {
        let (types, fields): (&[Type], &[Field]) = match self {
            Self::List(element) | Self::Set(element) | Self::Map(element) => (std::slice::from_ref(element), &[]),
            Self::Tuple(items) => (items, &[]),
            Self::Object(fields) => (&[], fields),
            _ => (&[], &[]),
        };
        types.iter().chain(fields.iter().map(|field| &field.ty))
    }
}
