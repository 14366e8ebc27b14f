//! Writes values as JSON, and strings as HCL.

use std::fmt::Write;

use super::context::Text;
use super::{Context, Data, Result, Value};

/// JSON as Terraform writes it: compact, with sorted names, and safe in HTML. Marks are not looked at.
pub fn to_json(context: &Context<'_>, value: &Value) -> Result<String> {
    context.check_string(value.weight())?;
    let mut out = Text::new(context);
    write_json(value, &mut out)?;
    Ok(out.into_string())
}

/// `text` as a quoted HCL string that evaluates to it.
pub fn quoted(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 2);
    out.push('"');
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' | '\\' => out.extend(['\\', character]),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            '$' | '%' if characters.peek() == Some(&'{') => out.extend([character, character]),
            _ if character.is_control() => write!(out, "\\u{:04x}", u32::from(character)).unwrap_or_default(),
            _ => out.push(character),
        }
    }
    out.push('"');
    out
}

/// A short form of a value for a message, which keeps a sensitive one hidden.
pub fn excerpt(value: &Value) -> String {
    const LONGEST: usize = 120;
    match &value.data {
        _ if value.is_sensitive() => "(sensitive)".to_owned(),
        Data::String(text) if text.len() > LONGEST => {
            format!("{}…", quoted(&text[..text.floor_char_boundary(LONGEST)]))
        }
        Data::String(text) => quoted(text),
        Data::Number(number) => number.to_string(),
        Data::Bool(truth) => truth.to_string(),
        _ => value.described().to_owned(),
    }
}

fn write_json(value: &Value, out: &mut Text<'_>) -> Result<()> {
    let (open, close) = match &value.data {
        Data::Null(_) => return out.push("null"),
        Data::Bool(truth) => return out.push(if *truth { "true" } else { "false" }),
        Data::Number(number) => return out.push(&number.to_string()),
        Data::String(text) => return write_json_string(text, out),
        Data::Object(_) | Data::Map(_) => ("{", "}"),
        _ => ("[", "]"),
    };
    out.push(open)?;
    for (index, (key, item)) in value.elements().into_iter().flatten().enumerate() {
        if index > 0 {
            out.push(",")?;
        }
        if open == "{" {
            write_json(&key, out)?;
            out.push(":")?;
        }
        write_json(item, out)?;
    }
    out.push(close)
}

fn write_json_string(mut text: &str, out: &mut Text<'_>) -> Result<()> {
    let is_special = |c: char| matches!(c, '\0'..='\x1f' | '"' | '\\' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}');
    out.push("\"")?;
    while let Some((index, special)) = text.char_indices().find(|(_, character)| is_special(*character)) {
        out.push(&text[..index])?;
        match special {
            '"' => out.push("\\\""),
            '\\' => out.push("\\\\"),
            '\n' => out.push("\\n"),
            '\r' => out.push("\\r"),
            '\t' => out.push("\\t"),
            '\x08' => out.push("\\b"),
            '\x0c' => out.push("\\f"),
            _ => out.push(&format!("\\u{:04x}", u32::from(special))),
        }?;
        text = &text[index + special.len_utf8()..];
    }
    out.push(text)?;
    out.push("\"")
}
