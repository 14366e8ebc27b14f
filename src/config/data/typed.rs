//! A text in any syntax as JSON data, for a schema to check.

use serde_json::{Number, Value as Json};

use super::{Broken, Node, Parsed, Value, json, toml, yaml};
use crate::hcl::data::json::is_number;
use crate::model::{Limits, Syntax};

/// A name that is used twice is refused, since readers disagree on which of the two counts.
pub fn read(text: &str, syntax: Syntax, limits: &Limits) -> Result<Json, Broken> {
    let Parsed { root, repeated } = match syntax {
        Syntax::Text => return Ok(text.into()),
        Syntax::Json => json::parse(text, limits)?,
        Syntax::Yaml => yaml::parse(text, limits)?,
        Syntax::Toml => toml::parse(text, limits.nesting)?,
    };
    match repeated.first() {
        Some((_, at)) => Err(Broken::syntax(*at, "a name is used twice")),
        None => Ok(typed(root)),
    }
}

fn typed(node: Node<'_>) -> Json {
    match node.value {
        Value::Null => Json::Null,
        Value::Bool(truth) => truth.into(),
        Value::Number(text) => number(text).into(),
        Value::String(text) => text.into(),
        Value::Plain(text) => match &*text {
            text if yaml::is_null(text) => Json::Null,
            text if let Some(truth) = yaml::boolean(text) => truth.into(),
            text => plain_number(text).map_or_else(|| text.into(), Json::Number),
        },
        Value::Array(items) => items.into_iter().map(typed).collect(),
        Value::Object(members) => members.into_iter().map(|member| (member.name, typed(member.node))).collect(),
    }
}

/// The spellings that YAML and TOML have for a number, besides JSON's.
fn plain_number(text: &str) -> Option<Number> {
    if is_number(text) {
        return number(text);
    }
    let digits = Some(text).filter(|text| !text.starts_with('_'))?.replace('_', "");
    let in_radix = |(prefix, radix)| u64::from_str_radix(digits.strip_prefix(prefix)?, radix).ok().map(Number::from);
    let is_decimal = digits.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
    if is_decimal { number(&digits) } else { [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find_map(in_radix) }
}

/// One that is too large for a float still has to be above every maximum.
fn number(text: &str) -> Option<Number> {
    let whole = text.parse::<i64>().map(Number::from).or_else(|_| text.parse::<u64>().map(Number::from));
    whole.ok().or_else(|| Number::from_f64(text.parse::<f64>().ok()?.clamp(f64::MIN, f64::MAX)))
}
