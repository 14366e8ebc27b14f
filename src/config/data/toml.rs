//! A TOML document, whose numbers and dates keep their spelling.

use std::borrow::Cow;

use ::toml::Spanned;
use ::toml::de::{DeTable, DeValue};

use super::{Broken, Member, Node, Parsed, Value};

pub fn parse(text: &str, nesting: usize) -> Result<Parsed<'_>, Broken> {
    let root = DeTable::parse(text)
        .map_err(|error| Broken::syntax(error.span().map_or(0, |span| span.start), error.message()))?;
    Ok(Parsed { root: Node { at: 0, value: table(root.into_inner(), text, nesting)? }, repeated: Vec::new() })
}

fn table<'a>(entries: DeTable<'a>, text: &'a str, depth_left: usize) -> Result<Value<'a>, Broken> {
    let mut members = Vec::new();
    for (name, value) in entries {
        let node = node(value, text, depth_left.saturating_sub(1))?;
        members.push(Member { at: name.span().start, name: name.into_inner(), node });
    }
    members.sort_by_key(|member| member.at);
    Ok(Value::Object(members))
}

fn node<'a>(spanned: Spanned<DeValue<'a>>, text: &'a str, depth_left: usize) -> Result<Node<'a>, Broken> {
    let span = spanned.span();
    let at = span.start;
    let value = match spanned.into_inner() {
        DeValue::String(content) => Value::String(content),
        DeValue::Boolean(truth) => Value::Bool(truth),
        DeValue::Integer(_) | DeValue::Float(_) | DeValue::Datetime(_) => {
            Value::Plain(Cow::Borrowed(text.get(span).unwrap_or_default()))
        }
        DeValue::Array(_) | DeValue::Table(_) if depth_left == 0 => return Err(Broken::TooDeep { at }),
        DeValue::Array(items) => {
            Value::Array(items.into_iter().map(|item| node(item, text, depth_left - 1)).collect::<Result<_, _>>()?)
        }
        DeValue::Table(entries) => table(entries, text, depth_left)?,
    };
    Ok(Node { at, value })
}
