//! Functions on lists and tuples.

use std::collections::BTreeSet;

use super::definition::{ANY_NUMBER, Arguments, Function, Marks, function};
use crate::hcl::convert::unify_values;
use crate::hcl::{Data, Error, Mark, Number, Result, Type, Value};
use crate::model::Code;

pub const FUNCTIONS: &[Function] = &[
    function("alltrue", 1..=1, |a| Ok(truths(a)?.into_iter().all(|truth| truth).into())),
    function("anytrue", 1..=1, |a| Ok(truths(a)?.contains(&true).into())),
    function("chunklist", 2..=2, chunklist).marks(Marks::PerElement),
    function("coalescelist", 1..=ANY_NUMBER, coalescelist).nullable_from(0),
    function("compact", 1..=1, compact),
    function("concat", 1..=ANY_NUMBER, concat).marks(Marks::PerElement),
    function("contains", 2..=2, |a| Ok(position(a, a.items(0)?)?.is_some().into())),
    function("distinct", 1..=1, distinct),
    function("element", 2..=2, element).marks(Marks::PerElement),
    function("flatten", 1..=1, flatten).marks(Marks::PerElement),
    function("index", 2..=2, index),
    function("matchkeys", 3..=3, matchkeys),
    function("one", 1..=1, one),
    function("range", 1..=3, range),
    function("reverse", 1..=1, reverse).marks(Marks::PerElement),
    function("slice", 3..=3, slice).marks(Marks::PerElement),
    function("sort", 1..=1, sort),
];

/// Terraform's own limit.
const LONGEST_RANGE: usize = 1024;

fn list(a: &Arguments<'_>, index: usize, element: Type) -> Result<Value> {
    a.context.charge_elements(a[index].count())?;
    a.converted(index, &Type::list(element))
}

fn items(list: &Value) -> &[Value] {
    list.items().unwrap_or_default()
}

fn truths(a: &Arguments<'_>) -> Result<Vec<bool>> {
    Ok(items(&list(a, 0, Type::Bool)?).iter().map(|item| item.as_bool() == Some(true)).collect())
}

fn position(a: &Arguments<'_>, items: &[Value]) -> Result<Option<usize>> {
    if let (true, Some(wanted), Some(Type::String)) = (a[0].is_set(), a[1].as_string(), a[0].element_type()) {
        return Ok(items
            .binary_search_by(|item| item.as_string().map_or(std::cmp::Ordering::Greater, |s| s.cmp(wanted)))
            .ok());
    }
    a.context.work(a[0].weight())?;
    Ok(items.iter().position(|item| *item == a[1]))
}

fn chunklist(a: &Arguments<'_>) -> Result<Value> {
    let list = list(a, 0, Type::Any)?;
    let size = a.natural(1)?;
    let chunks = items(&list).chunks(if size == 0 { usize::MAX } else { size });
    Ok(Value::list(list.ty(), chunks.map(|chunk| list.with_items(chunk.to_vec())).collect()))
}

fn coalescelist(a: &Arguments<'_>) -> Result<Value> {
    for index in (0..a.len()).filter(|index| !matches!(a[*index].data, Data::Null(Type::List(_) | Type::Tuple(_)))) {
        if !a.ordered(index)?.is_empty() {
            return Ok(a[index].clone());
        }
    }
    Err(a.failed("All arguments are null or empty."))
}

fn compact(a: &Arguments<'_>) -> Result<Value> {
    let list = list(a, 0, Type::String)?;
    let kept = items(&list).iter().filter(|item| item.as_string().is_some_and(|text| !text.is_empty()));
    Ok(list.with_items(kept.cloned().collect()))
}

fn concat(a: &Arguments<'_>) -> Result<Value> {
    for index in 0..a.len() {
        a.context.charge_elements(a.ordered(index)?.len())?;
    }
    let joined = |lists: &[Value]| lists.iter().flat_map(items).cloned().collect();
    let mut lists = a.values.clone();
    if lists.iter().all(|list| matches!(list.data, Data::List(_))) {
        match unify_values(a.context, &mut lists) {
            Ok(_) => return Ok(lists[0].with_items(joined(&lists))),
            Err(error) if error.is_fatal() => return Err(error),
            Err(_) => {}
        }
    }
    Ok(Value::tuple(joined(&a.values)))
}

fn distinct(a: &Arguments<'_>) -> Result<Value> {
    let list = list(a, 0, Type::Any)?;
    let mut seen = BTreeSet::new();
    a.context.charge(list.weight())?;
    Ok(list.with_items(items(&list).iter().filter(|item| seen.insert(item.identity())).cloned().collect()))
}

fn element(a: &Arguments<'_>) -> Result<Value> {
    let items = a.ordered(0)?;
    let index = a.integer(1)?.checked_rem_euclid(items.len() as i64).ok_or_else(|| a.invalid(0, "It is empty."))?;
    Ok(items[index as usize].clone())
}

fn flatten(a: &Arguments<'_>) -> Result<Value> {
    fn gather(a: &Arguments<'_>, items: &[Value], flat: &mut Vec<Value>, mark: &mut Mark) -> Result<()> {
        a.context.charge_elements(items.len())?;
        for item in items {
            match item.items() {
                Some(inner) => {
                    *mark = item.mark.max(*mark);
                    gather(a, inner, flat, mark)?;
                }
                None => flat.push(item.clone()),
            }
        }
        Ok(())
    }
    let mut flat = Vec::new();
    let mut mark = Mark::Plain;
    gather(a, a.items(0)?, &mut flat, &mut mark)?;
    Ok(Value::tuple(flat).marked(mark))
}

fn index(a: &Arguments<'_>) -> Result<Value> {
    position(a, a.ordered(0)?)?.map(Value::from).ok_or_else(|| a.failed("The list does not hold the value."))
}

fn matchkeys(a: &Arguments<'_>) -> Result<Value> {
    let values = list(a, 0, Type::Any)?;
    let mut lists = [list(a, 1, Type::Any)?, list(a, 2, Type::Any)?];
    unify_values(a.context, &mut lists)?;
    let [keys, wanted] = &lists;
    if keys.count() != values.count() {
        return Err(a.failed("There must be as many keys as values."));
    }
    a.context.charge(wanted.weight())?;
    let wanted: BTreeSet<_> = items(wanted).iter().map(Value::identity).collect();
    let kept = items(keys).iter().zip(items(&values)).filter(|(key, _)| wanted.contains(&key.identity()));
    Ok(values.with_items(kept.map(|(_, value)| value.clone()).collect()))
}

fn one(a: &Arguments<'_>) -> Result<Value> {
    match a.items(0)? {
        [] => Ok(Value::null(a[0].element_type().cloned().unwrap_or(Type::Any))),
        [only] => Ok(only.clone()),
        _ => Err(a.invalid(0, "It has more than one element.")),
    }
}

fn range(a: &Arguments<'_>) -> Result<Value> {
    let (mut next, end) = if a.len() == 1 { (Number::ZERO, a.number(0)?) } else { (a.number(0)?, a.number(1)?) };
    let step = if a.len() == 3 { a.number(2)? } else { Number::Small(if end < next { -1 } else { 1 }) };
    let direction = step.cmp(&Number::ZERO);
    if direction.is_eq() || next.cmp(&end) == direction {
        return Err(a.invalid(2, "The step must lead from the start towards the end."));
    }
    let mut numbers = Vec::new();
    while end.cmp(&next) == direction {
        if numbers.len() == LONGEST_RANGE {
            return Err(Error::new(Code::LimitExceeded, "The range is too long")
                .detail(format!("As in Terraform, a range may have {LONGEST_RANGE} elements.")));
        }
        a.context.charge(size_of::<Value>() + next.weight())?;
        numbers.push(next.clone().into());
        next = next.add(&step)?;
    }
    Ok(Value::list(Type::Number, numbers))
}

fn reverse(a: &Arguments<'_>) -> Result<Value> {
    a.context.charge_elements(a[0].count())?;
    let reversed = a.items(0)?.iter().rev().cloned().collect();
    Ok(match a[0].element_type() {
        Some(element) => Value::list(element.clone(), reversed),
        None => Value::tuple(reversed),
    })
}

fn slice(a: &Arguments<'_>) -> Result<Value> {
    let part = a.ordered(0)?.get(a.natural(1)?..a.natural(2)?);
    let part = part.ok_or_else(|| a.failed(format!("The range must lie within the {} elements.", a[0].count())))?;
    a.context.charge_elements(part.len())?;
    Ok(a[0].with_items(part.to_vec()))
}

fn sort(a: &Arguments<'_>) -> Result<Value> {
    let mut texts = a.texts(0)?;
    a.context.charge_elements(texts.len())?;
    texts.sort_unstable();
    Ok(Value::list(Type::String, texts.into_iter().map(Value::from).collect()))
}
