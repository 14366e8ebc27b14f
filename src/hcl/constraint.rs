//! Reads a type constraint, such as `map(object({ port = optional(number, 80) }))`.

use std::sync::Arc;

use super::syntax::{Expr, ExprKind};
use super::value::Field;
use super::{Context, Error, Result, Type, Value, convert, suggestion};
use crate::model::Code;

const KEYWORDS: [&str; 9] = ["any", "string", "number", "bool", "list", "set", "map", "tuple", "object"];

pub fn type_constraint(context: &Context<'_>, expr: &Expr) -> Result<Type> {
    let (name, arguments) = match &expr.kind {
        ExprKind::Variable(name) => (&**name, &[][..]),
        ExprKind::Call(call) => (&*call.name, &call.arguments[..]),
        _ => return Err(invalid("This is not a type", expr).detail("Write a type such as string or list(number).")),
    };
    let nested = |expr| type_constraint(context, expr);
    match (name, arguments) {
        ("any", []) => Ok(Type::Any),
        ("string", []) => Ok(Type::String),
        ("number", []) => Ok(Type::Number),
        ("bool", []) => Ok(Type::Bool),
        ("list", []) => Ok(Type::list(Type::Any)),
        ("map", []) => Ok(Type::map(Type::Any)),
        ("list", [element]) => nested(element).map(Type::list),
        ("set", [element]) => nested(element).map(Type::set),
        ("map", [element]) => nested(element).map(Type::map),
        ("tuple", [Expr { kind: ExprKind::Tuple(items), .. }]) => {
            Ok(Type::Tuple(Arc::new(items.iter().map(nested).collect::<Result<_>>()?)))
        }
        ("object", [Expr { kind: ExprKind::Object(items), .. }]) => {
            let mut fields = items.iter().map(|(name, ty)| field(context, name, ty)).collect::<Result<Vec<_>>>()?;
            fields.sort_by(|a, b| a.name.cmp(&b.name));
            match fields.windows(2).find(|pair| pair[0].name == pair[1].name) {
                Some(pair) => Err(invalid(format!("The attribute {:?} is declared twice", pair[0].name), expr)),
                None => Ok(Type::Object(Arc::new(fields))),
            }
        }
        ("optional", _) => Err(invalid("Only the attribute of an object can be optional", expr)),
        _ if KEYWORDS.contains(&name) => Err(invalid(format!("The type {name} has the wrong arguments"), expr).detail(
            "The forms are list(string), set(string), map(string), tuple([string]) and object({ a = string }).",
        )),
        _ => Err(invalid(format!("There is no type {name:?}"), expr).detail(suggestion(name, KEYWORDS))),
    }
}

fn field(context: &Context<'_>, name: &Expr, expr: &Expr) -> Result<Field> {
    let name = name.as_string().ok_or_else(|| invalid("An attribute's name must be constant", name))?.clone();
    let arguments = match &expr.kind {
        ExprKind::Call(call) if &*call.name == "optional" => &call.arguments[..],
        _ => return Ok(Field { name, ty: type_constraint(context, expr)?, default: None }),
    };
    let (ty, default) = match arguments {
        [ty] => (ty, Value::NULL),
        [ty, default] => (ty, context.constant(default)?),
        _ => return Err(invalid("optional takes a type, and perhaps a default", expr)),
    };
    let ty = type_constraint(context, ty)?;
    let default = convert(context, &default, &ty).map_err(|error| error.at(expr.span))?;
    Ok(Field { name, ty, default: Some(default) })
}

fn invalid(summary: impl Into<String>, expr: &Expr) -> Error {
    Error::new(Code::InvalidConfig, summary).at(expr.span)
}
