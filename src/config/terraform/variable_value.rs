//! Reads the value that a workspace or a request gives to a variable.

use super::module::Variable;
use crate::hcl::syntax::{Input, json, parse_expression};
use crate::hcl::{Context, Error, Mark, NoVariables, Result, Type, Value};
use crate::model;

/// As with `-var`, text for a collection is read as an expression.
pub fn read_variable(context: &Context<'_>, given: &model::Variable, variable: &Variable) -> Result<Value> {
    if given.json.is_empty() {
        return Err(Error::unknown());
    }
    let parsed = json::parse_expression(context, Input::detached(&given.json));
    let value = parsed.and_then(|expr| context.evaluate(&expr, &NoVariables)).and_then(|value| {
        match (value.as_string(), &variable.ty) {
            (Some(text), Some(ty)) if !ty.is_primitive() && *ty != Type::Any => {
                context.constant(&parse_expression(Input::detached(text), context.limits())?)
            }
            _ => Ok(value),
        }
    });
    let value = value.map_err(|error| error.redacted_if(given.sensitive || variable.sensitive))?;
    Ok(value.marked_if(given.sensitive, Mark::Imposed))
}
