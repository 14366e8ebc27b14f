//! Converts a value to a type, by Terraform's rules.

use std::sync::Arc;

use super::print::excerpt;
use super::value::Field;
use super::{Context, Data, Error, Name, Number, Result, Type, Value, suggestion};

/// Marks stay where they are. The error has no span.
pub fn convert(context: &Context<'_>, value: &Value, to: &Type) -> Result<Value> {
    let data = match (&value.data, to) {
        (_, Type::Any)
        | (Data::String(_), Type::String)
        | (Data::Number(_), Type::Number)
        | (Data::Bool(_), Type::Bool) => return Ok(value.clone()),
        (Data::Null(_), _) => Value::null(to.without_defaults()),
        (Data::Bool(truth), Type::String) => Value::string(if *truth { "true" } else { "false" }),
        (Data::Number(number), Type::String) => {
            context.charge(number.weight())?;
            number.to_string().into()
        }
        (Data::String(text), Type::Number) => Number::parse(text)?.ok_or_else(|| unreadable(value, to))?.into(),
        (Data::String(text), Type::Bool) => match &**text {
            "true" | "1" => true.into(),
            "false" | "0" => false.into(),
            _ => return Err(unreadable(value, to)),
        },
        _ => collection(context, value, to).map_err(|error| error.redacted_if(value.is_sensitive()))?,
    };
    Ok(data.marked(value.mark))
}

impl Context<'_> {
    /// Converts to a string, and refuses null.
    pub fn text(&self, value: &Value) -> Result<Arc<str>> {
        match convert(self, value, &Type::String)?.data {
            Data::String(text) => Ok(text),
            _ => Err(mismatch(value, &Type::String)),
        }
    }

    pub fn number(&self, value: &Value) -> Result<Number> {
        match convert(self, value, &Type::Number)?.data {
            Data::Number(number) => Ok(number),
            _ => Err(mismatch(value, &Type::Number)),
        }
    }

    pub fn truth(&self, value: &Value) -> Result<bool> {
        convert(self, value, &Type::Bool)?.as_bool().ok_or_else(|| mismatch(value, &Type::Bool))
    }
}

/// Converts all of `values` to the one type that suits them.
pub fn unify_values(context: &Context<'_>, values: &mut [Value]) -> Result<Type> {
    let types: Vec<Type> = values.iter().map(Value::ty).collect();
    let unified = Type::unify(&types).ok_or_else(|| Error::value("The elements have no type in common"))?;
    for (value, ty) in values.iter_mut().zip(&types) {
        if *ty != unified {
            *value = convert(context, value, &unified)?;
        }
    }
    Ok(unified)
}

fn collection(context: &Context<'_>, value: &Value, to: &Type) -> Result<Value> {
    if let (Data::List(_), Type::List(element))
    | (Data::Set(_), Type::Set(element))
    | (Data::Map(_), Type::Map(element)) = (&value.data, to)
        && (**element == Type::Any || value.element_type() == Some(element))
    {
        return Ok(value.clone());
    }
    context.charge_elements(value.count())?;
    // A short way for `subkeys`, which can have very many entries.
    if matches!(to, Type::Map(element) if **element == Type::String)
        && let Some(map) = value.as_map_of_strings()
    {
        return Ok(map);
    }
    match (value.items(), value.entries(), to) {
        (Some(_), _, Type::List(element)) => elements(context, value, element).map(|(ty, all)| Value::list(ty, all)),
        (Some(_), _, Type::Set(element)) => {
            elements(context, value, element).and_then(|(ty, all)| context.set(ty, all))
        }
        (_, Some(entries), Type::Map(element)) => {
            let (ty, values) = elements(context, value, element)?;
            Ok(Value::map(ty, entries.iter().map(|(name, _)| name.clone()).zip(values).collect()))
        }
        (Some(items), _, Type::Tuple(types)) if items.len() == types.len() && !value.is_set() => {
            let items =
                items.iter().zip(types.iter()).enumerate().map(|(index, (item, ty))| {
                    convert(context, item, ty).map_err(|error| inside(error, &index.into()))
                });
            items.collect::<Result<_>>().map(Value::tuple)
        }
        (Some(_), _, Type::Tuple(types)) => Err(Error::value(format!("A tuple of {} is required", types.len()))),
        (_, Some(_), Type::Object(fields)) => {
            context.charge_elements(fields.len())?;
            fields.iter().map(|field| attribute(context, value, field)).collect::<Result<_>>().map(Value::object)
        }
        _ => Err(mismatch(value, to)),
    }
}

fn elements(context: &Context<'_>, value: &Value, element: &Type) -> Result<(Type, Vec<Value>)> {
    let mut converted = Vec::with_capacity(value.count());
    for (key, item) in value.elements().into_iter().flatten() {
        converted.push(convert(context, item, element).map_err(|error| inside(error, &key))?);
    }
    let ty = match value.element_type() {
        Some(own) if *element == Type::Any => own.clone(),
        _ if element.has_any() && !converted.is_empty() => unify_values(context, &mut converted)?,
        _ => element.without_defaults(),
    };
    Ok((ty, converted))
}

fn attribute(context: &Context<'_>, object: &Value, field: &Field) -> Result<(Name, Value)> {
    let value = match (object.get(&field.name), &field.default) {
        (Some(given), Some(default)) if given.is_null() => default.clone().marked(given.mark),
        (Some(given), _) => {
            convert(context, given, &field.ty).map_err(|error| inside(error, &field.name.clone().into()))?
        }
        (None, Some(default)) => default.clone(),
        (None, None) => {
            let names = object.entries().into_iter().flatten().map(|(name, _)| &**name);
            let misspelt = names.take(100).find(|name| !suggestion(name, [&*field.name]).is_empty());
            let error = Error::value(format!("The attribute {:?} is required", field.name));
            return Err(error.detail(misspelt.map_or_else(String::new, |name| format!("Is {name:?} a misspelling?"))));
        }
    };
    Ok((field.name.clone(), value))
}

/// Adds one step to the path that the detail starts with.
fn inside(error: Error, key: &Value) -> Error {
    if error.is_fatal() {
        return error;
    }
    let key = excerpt(key);
    let detail = &error.diagnostic().detail;
    let detail = match detail.strip_prefix("At [") {
        Some(rest) => format!("At [{key}][{rest}"),
        None => format!("At [{key}]. {detail}"),
    };
    error.detail(detail.trim_end())
}

fn mismatch(value: &Value, to: &Type) -> Error {
    Error::value(format!("Expected {}, but this is {}", to.described(), value.described()))
}

fn unreadable(value: &Value, to: &Type) -> Error {
    mismatch(value, to).detail(format!("{} cannot be read as {}.", excerpt(value), to.described()))
}
