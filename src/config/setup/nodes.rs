//! Ways to look into the setup file's parsed nodes.

use crate::config::data::{Member, Node, Value, yaml};

pub fn children<'n, 'a>(node: &'n mut Node<'a>) -> impl Iterator<Item = &'n mut Node<'a>> {
    let (items, members): (&mut [_], &mut [_]) = match &mut node.value {
        Value::Array(items) => (items, &mut []),
        Value::Object(members) => (&mut [], members),
        _ => (&mut [], &mut []),
    };
    items.iter_mut().chain(members.iter_mut().map(|member: &mut Member<'a>| &mut member.node))
}

pub fn member<'n, 'a>(node: &'n mut Node<'a>, name: &str) -> Option<&'n mut Node<'a>> {
    let Value::Object(members) = &mut node.value else { return None };
    members.iter_mut().find(|member| member.name == name).map(|member| &mut member.node)
}

/// A scalar as it is spelled.
pub fn text<'n>(node: &'n Node<'_>) -> Option<&'n str> {
    match &node.value {
        Value::String(text) | Value::Plain(text) if !is_null(node) => Some(text),
        Value::Number(text) => Some(text),
        _ => None,
    }
}

pub fn is_null(node: &Node<'_>) -> bool {
    matches!(&node.value, Value::Null) || matches!(&node.value, Value::Plain(text) if yaml::is_null(text))
}

/// About how many bytes a copy of it takes.
pub fn weight(node: &Node<'_>) -> usize {
    let content = match &node.value {
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(members) => members.iter().map(|member| member.name.len() + weight(&member.node)).sum(),
        _ => text(node).map_or(0, str::len),
    };
    size_of::<Member<'_>>() + content
}
