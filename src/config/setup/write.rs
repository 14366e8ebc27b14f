//! Writes a setup for people to read. `yamlencode` would quote every name, and sort the sections.

use std::fmt::Write;

use super::nodes::member;
use super::workspaces;
use crate::config::data::json::{self, Order};
use crate::config::data::{Node, Value};
use crate::model::Limits;

/// `setup` is JSON, as the API gives it.
pub fn write_setup(setup: &str, as_json: bool) -> Option<String> {
    let mut root = json::parse(setup, &Limits::DEFAULT).ok()?.root;
    let mut out = String::new();
    member(&mut root, "workspaces").into_iter().for_each(workspaces::escape);
    if as_json {
        write_json(&root, "\n", &mut out)
    } else {
        write_yaml(&root, "\n", &mut out)
    }
    Some(out + "\n")
}

/// Goes on from where `out` ends. `margin` starts each further line.
fn write_yaml(node: &Node<'_>, margin: &str, out: &mut String) {
    let Some(parts) = parts(node) else { return out.push_str(&flow(node, false)) };
    let inner = format!("{margin}  ");
    for (index, (name, part)) in parts.into_iter().enumerate() {
        out.push_str(if index > 0 { margin } else { "" });
        match name {
            Some(name) => {
                out.extend([&*scalar(name, false), ":", if self::parts(part).is_some() { &*inner } else { " " }])
            }
            None => out.push_str("- "),
        }
        write_yaml(part, &inner, out);
    }
}

fn write_json(node: &Node<'_>, margin: &str, out: &mut String) {
    let Some(parts) = parts(node) else { return out.push_str(&flow(node, true)) };
    let ([open, close], inner) =
        (if node.members().is_some() { ["{", "}"] } else { ["[", "]"] }, format!("{margin}  "));
    for (index, (name, part)) in parts.into_iter().enumerate() {
        out.extend([if index > 0 { "," } else { open }, &inner]);
        out.extend(name.map(|name| scalar(name, true) + ": "));
        write_json(part, &inner, out);
    }
    out.extend([margin, close]);
}

/// Each with its name. `None` for what fits on a line: a scalar, a list of those, or an empty map.
fn parts<'n, 'a>(node: &'n Node<'a>) -> Option<Vec<(Option<&'n str>, &'n Node<'a>)>> {
    let is_nested = |item: &Node<'_>| matches!(item.value, Value::Array(_) | Value::Object(_));
    match &node.value {
        Value::Object(members) if !members.is_empty() => {
            Some(members.iter().map(|it| (Some(&*it.name), &it.node)).collect())
        }
        Value::Array(items) if items.iter().any(is_nested) => Some(items.iter().map(|item| (None, item)).collect()),
        _ => None,
    }
}

fn flow(node: &Node<'_>, as_json: bool) -> String {
    match &node.value {
        Value::String(text) => scalar(text, as_json),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(|item| flow(item, as_json))).join(", ")),
        other => json::to_string(other, Order::AsWritten),
    }
}

/// Bare only if no reader of YAML could take it for anything but this text.
fn scalar(text: &str, as_json: bool) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        && !["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&&*text.to_ascii_lowercase());
    if is_word && !as_json {
        return text.to_owned();
    }
    serde_json::Value::from(text).to_string().chars().fold(String::new(), |mut out, character| {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                let _ = write!(out, "\\u{:04x}", u32::from(character));
            }
            _ => out.push(character),
        }
        out
    })
}
