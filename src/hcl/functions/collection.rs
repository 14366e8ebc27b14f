//! Functions on maps and sets, and on collections of any kind.

use std::collections::{BTreeMap, BTreeSet};

use super::definition::{ANY_NUMBER, Arguments, Function, Marks, function};
use super::string::character_count;
use crate::hcl::convert::unify_values;
use crate::hcl::print::excerpt;
use crate::hcl::{Data, Mark, Name, Result, Type, Value, convert};

pub const FUNCTIONS: &[Function] = &[
    function("coalesce", 1..=ANY_NUMBER, coalesce).nullable_from(0),
    function("keys", 1..=1, keys).marks(Marks::PerElement),
    function("length", 1..=1, length).marks(Marks::PerElement),
    function("lookup", 2..=3, lookup).nullable_from(2).marks(Marks::Untouched),
    function("merge", 0..=ANY_NUMBER, merge).nullable_from(0).marks(Marks::PerElement),
    function("setintersection", 1..=ANY_NUMBER, |a| filter_set(a, true)),
    function("setproduct", 2..=ANY_NUMBER, setproduct).marks(Marks::PerElement),
    function("setsubtract", 2..=2, |a| filter_set(a, false)),
    function("setunion", 1..=ANY_NUMBER, setunion),
    function("transpose", 1..=1, transpose),
    function("values", 1..=1, values).marks(Marks::PerElement),
    function("zipmap", 2..=2, zipmap).marks(Marks::Untouched),
];

fn entries<'a>(a: &'a Arguments<'_>, index: usize) -> Result<&'a [(Name, Value)]> {
    let entries = a[index].entries().ok_or_else(|| a.wrong_kind(index, "a map or an object"))?;
    a.context.charge_elements(entries.len()).map(|()| entries)
}

fn coalesce(a: &Arguments<'_>) -> Result<Value> {
    let mut values = a.values.clone();
    unify_values(a.context, &mut values)?;
    let found = values.into_iter().find(|value| !value.is_null() && value.as_string().is_none_or(|s| !s.is_empty()));
    found.ok_or_else(|| a.failed("All arguments are null or empty."))
}

fn keys(a: &Arguments<'_>) -> Result<Value> {
    let names = entries(a, 0)?.iter().map(|(name, _)| name.clone().into()).collect();
    Ok(if a[0].element_type().is_some() { Value::list(Type::String, names) } else { Value::tuple(names) })
}

fn values(a: &Arguments<'_>) -> Result<Value> {
    let values = entries(a, 0)?.iter().map(|(_, value)| value.clone()).collect();
    Ok(match a[0].element_type() {
        Some(element) => Value::list(element.clone(), values),
        None => Value::tuple(values),
    })
}

fn length(a: &Arguments<'_>) -> Result<Value> {
    match &a[0].data {
        Data::String(_) => Ok(character_count(&a.text(0)?).into()),
        Data::Bool(_) | Data::Number(_) => Err(a.wrong_kind(0, "a string or a collection")),
        _ => Ok(a[0].count().into()),
    }
}

fn lookup(a: &Arguments<'_>) -> Result<Value> {
    a[0].entries().ok_or_else(|| a.wrong_kind(0, "a map or an object"))?;
    let element = a[0].element_type().unwrap_or(&Type::Any);
    let default = (a.len() == 3).then(|| a.converted(2, element)).transpose()?;
    let found = a[0].get(&a.text(1)?).cloned().or(default);
    let found = found.ok_or_else(|| a.failed(format!("There is no key {}, and no default.", excerpt(&a[1]))))?;
    Ok(found.marked(a[0].mark).marked(a[1].mark))
}

fn merge(a: &Arguments<'_>) -> Result<Value> {
    let mut merged = Vec::new();
    for index in (0..a.len()).filter(|index| !a[*index].is_null()) {
        merged.extend_from_slice(entries(a, index)?);
    }
    let map_type = |value: &Value| match &value.data {
        Data::Null(Type::Map(element)) => Some((**element).clone()),
        _ => value.element_type().cloned(),
    };
    let mut types = a.values.iter().map(map_type);
    Ok(match types.next().flatten() {
        Some(element) if types.all(|other| other.as_ref() == Some(&element)) => Value::map(element, merged),
        _ => Value::object(merged),
    })
}

fn transpose(a: &Arguments<'_>) -> Result<Value> {
    let map = a.converted(0, &Type::map(Type::list(Type::String)))?;
    let mut swapped: BTreeMap<Name, Vec<Value>> = BTreeMap::new();
    for (name, list) in map.entries().into_iter().flatten() {
        a.context.charge_elements(list.count())?;
        for item in list.items().ok_or_else(|| a.invalid(0, "A list is null."))? {
            let item = item.as_string().ok_or_else(|| a.invalid(0, "An element is null."))?;
            swapped.entry(item.clone()).or_default().push(name.clone().into());
        }
    }
    let entries = swapped.into_iter().map(|(name, items)| (name, Value::list(Type::String, items)));
    Ok(Value::map(Type::list(Type::String), entries.collect()))
}

fn zipmap(a: &Arguments<'_>) -> Result<Value> {
    let names = a.texts(0)?;
    let values = a.ordered(1)?;
    if names.len() != values.len() {
        return Err(a.failed(format!("There are {} keys and {} values.", names.len(), values.len())));
    }
    a.context.charge_elements(names.len())?;
    let zipped = a[1].with_entries(names.into_iter().zip(values.iter().cloned()).collect()).marked(a[1].mark);
    Ok(if a[0].holds_secret() { zipped.marked(Mark::SensitiveNames) } else { zipped })
}

/// The arguments as sets of one type, and the type of their elements.
fn sets(a: &Arguments<'_>) -> Result<(Type, Vec<Value>)> {
    let any_set = Type::set(Type::Any);
    let mut sets = (0..a.len()).map(|index| a.converted(index, &any_set)).collect::<Result<Vec<_>>>()?;
    unify_values(a.context, &mut sets)?;
    a.context.charge_elements(sets.iter().map(Value::count).sum())?;
    Ok((sets[0].element_type().cloned().unwrap_or(Type::Any), sets))
}

fn setunion(a: &Arguments<'_>) -> Result<Value> {
    let (element, sets) = sets(a)?;
    a.context.set(element, sets.iter().filter_map(Value::items).flatten().cloned().collect())
}

/// The elements of the first set that are in all of the others, or in none.
fn filter_set(a: &Arguments<'_>, shared: bool) -> Result<Value> {
    let (element, sets) = sets(a)?;
    let mut kept = sets[0].items().unwrap_or_default().to_vec();
    for other in sets[1..].iter().filter_map(Value::items) {
        let other: BTreeSet<_> = other.iter().map(Value::identity).collect();
        kept.retain(|item| other.contains(&item.identity()) == shared);
    }
    a.context.set(element, kept)
}

fn setproduct(a: &Arguments<'_>) -> Result<Value> {
    let any_list = Type::list(Type::Any);
    let lists = (0..a.len()).map(|index| convert(a.context, &a[index], &any_list).map_err(|e| a.blame(index, e)));
    let lists = lists.collect::<Result<Vec<_>>>()?;
    let count = lists.iter().map(Value::count).fold(1, usize::saturating_mul);
    a.context.charge_elements(count.saturating_mul(lists.len() + 2))?;
    let combination = |mut number: usize| {
        let mut picked = Vec::with_capacity(lists.len());
        for items in lists.iter().rev().filter_map(Value::items) {
            picked.push(items[number % items.len()].clone());
            number /= items.len();
        }
        picked.reverse();
        Value::tuple(picked)
    };
    let element = Type::Tuple(lists.iter().filter_map(Value::element_type).cloned().collect::<Vec<_>>().into());
    let all = (0..count).map(combination).collect();
    if a.values.iter().any(Value::is_set) { a.context.set(element, all) } else { Ok(Value::list(element, all)) }
}
