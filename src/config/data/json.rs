//! Strict JSON. `serde_json` finds no repeated names and gives a value no position, so it only handles the strings.

use std::borrow::Cow;

use super::{Broken, Member, Node, Parsed, Value, object, yaml};
use crate::model::Limits;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    AsWritten,
    ByName,
}

pub fn parse<'a>(text: &'a str, limits: &Limits) -> Result<Parsed<'a>, Broken> {
    // Two bytes of text can make a value, which takes far more, and twice that while its list grows.
    let values_left = limits.evaluation_bytes / (2 * size_of::<Member<'_>>());
    let mut parser = Parser { text, at: 0, values_left, repeated: Vec::new() };
    let root = parser.node(limits.nesting)?;
    match parser.peek() {
        None => Ok(Parsed { root, repeated: parser.repeated }),
        Some(_) => Err(parser.expected("the end of the text")),
    }
}

/// Appends compact JSON.
pub fn write(value: &Value<'_>, order: Order, out: &mut String) {
    match value {
        Value::Null => out.push_str("null"),
        Value::Bool(truth) => out.push_str(if *truth { "true" } else { "false" }),
        Value::Number(text) => out.push_str(text),
        Value::Plain(text) if yaml::is_null(text) => out.push_str("null"),
        Value::Plain(text) if is_number(text) || matches!(&**text, "true" | "false") => out.push_str(text),
        Value::String(text) | Value::Plain(text) => write_string(text, out),
        Value::Array(items) => {
            out.push('[');
            for (position, item) in items.iter().enumerate() {
                out.push_str(if position > 0 { "," } else { "" });
                write(&item.value, order, out);
            }
            out.push(']');
        }
        Value::Object(members) => {
            let mut members: Vec<&Member<'_>> = members.iter().collect();
            if order == Order::ByName {
                members.sort_by(|a, b| a.name.cmp(&b.name));
            }
            out.push('{');
            for (position, member) in members.iter().enumerate() {
                out.push_str(if position > 0 { "," } else { "" });
                write_string(&member.name, out);
                out.push(':');
                write(&member.node.value, order, out);
            }
            out.push('}');
        }
    }
}

pub fn to_string(value: &Value<'_>, order: Order) -> String {
    let mut text = String::new();
    write(value, order, &mut text);
    text
}

fn write_string(text: &str, out: &mut String) {
    if text.bytes().fold(false, |found, byte| found | needs_escape(byte)) {
        out.push_str(&serde_json::Value::from(text).to_string());
    } else {
        out.extend(["\"", text, "\""]);
    }
}

fn needs_escape(byte: u8) -> bool {
    byte < b' ' || byte == b'"' || byte == b'\\'
}

fn is_number(text: &str) -> bool {
    let are_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
    [whole, fraction, exponent.strip_prefix(['+', '-']).unwrap_or(exponent)].into_iter().all(are_digits)
        && (whole == "0" || !whole.starts_with('0'))
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    values_left: usize,
    repeated: Vec<(Cow<'a, str>, usize)>,
}

impl<'a> Parser<'a> {
    fn node(&mut self, depth_left: usize) -> Result<Node<'a>, Broken> {
        self.values_left = self.values_left.checked_sub(1).ok_or(Broken::TooLarge)?;
        let first = self.peek();
        let at = self.at;
        let value = match first {
            Some(b'{' | b'[') if depth_left == 0 => return Err(Broken::TooDeep { at }),
            Some(b'{') => {
                let members = self.list(b'}', |parser| parser.member(depth_left - 1))?;
                object(members, &mut self.repeated)
            }
            Some(b'[') => Value::Array(self.list(b']', |parser| parser.node(depth_left - 1))?),
            Some(b'"') => Value::String(self.string()?),
            _ => self.word()?,
        };
        Ok(Node { at, value })
    }

    fn list<T>(&mut self, close: u8, item: impl Fn(&mut Self) -> Result<T, Broken>) -> Result<Vec<T>, Broken> {
        self.at += 1;
        let mut items = Vec::new();
        while !self.take(close) {
            if !items.is_empty() {
                if !self.take(b',') {
                    return Err(self.expected(&format!("a comma or {}", char::from(close))));
                }
                let comma = self.at - 1;
                if self.peek() == Some(close) {
                    return Err(Broken::syntax(comma, "JSON allows no comma after the last item"));
                }
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn member(&mut self, depth_left: usize) -> Result<Member<'a>, Broken> {
        if self.peek() != Some(b'"') {
            return Err(self.expected("a name in double quotes"));
        }
        let at = self.at;
        let name = self.string()?;
        if !self.take(b':') {
            return Err(self.expected("a colon"));
        }
        Ok(Member { name, at, node: self.node(depth_left)? })
    }

    fn string(&mut self) -> Result<Cow<'a, str>, Broken> {
        let (bytes, start) = (self.text.as_bytes(), self.at);
        let (mut end, mut has_escapes) = (start + 1, false);
        loop {
            let skipped = bytes.get(end..).and_then(|rest| rest.iter().position(|byte| needs_escape(*byte)));
            end += skipped.ok_or_else(|| Broken::syntax(start, "this string is never closed"))?;
            match bytes[end] {
                b'"' => break,
                b'\\' => (end, has_escapes) = (end + 2, true),
                _ => return Err(Broken::syntax(end, "a line break or tab in a string must be written \\n or \\t")),
            }
        }
        self.at = end + 1;
        if !has_escapes {
            return Ok(Cow::Borrowed(&self.text[start + 1..end]));
        }
        serde_json::from_str(&self.text[start..=end]).map(Cow::Owned).map_err(|error| {
            Broken::syntax(start + error.column().saturating_sub(1), "invalid escape; a backslash is written \\\\")
        })
    }

    fn word(&mut self) -> Result<Value<'a>, Broken> {
        let rest = &self.text[self.at..];
        let length = rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
        let value = match &rest[..length] {
            "null" => Value::Null,
            "true" => Value::Bool(true),
            "false" => Value::Bool(false),
            number if is_number(number) => Value::Number(number),
            "" => return Err(self.expected("a value")),
            _ => return Err(self.expected("a number, true, false, null, or text in double quotes")),
        };
        self.at += length;
        Ok(value)
    }

    /// The next byte that is not whitespace.
    fn peek(&mut self) -> Option<u8> {
        let bytes = self.text.as_bytes();
        while matches!(bytes.get(self.at), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.at += 1;
        }
        bytes.get(self.at).copied()
    }

    fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn expected(&self, wanted: &str) -> Broken {
        let hint = match self.text[self.at..].chars().next() {
            None => ", but the text ends",
            Some('/' | '#') => "; JSON has no comments",
            Some('\'' | '“' | '”') => "; JSON's quotes are straight and double",
            Some('\u{a0}') => ", and found a no-break space",
            Some(_) => "",
        };
        Broken::syntax(self.at, format!("expected {wanted}{hint}"))
    }
}
