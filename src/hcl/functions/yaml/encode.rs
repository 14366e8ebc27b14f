//! Writes YAML byte for byte as Terraform does, since the text becomes the value of a key.

use crate::hcl::context::Text;
use crate::hcl::{Context, Data, Result, Value};

const WIDTH: usize = 80;
const LONGEST_SIMPLE_KEY: usize = 128;

pub fn encode(context: &Context<'_>, value: &Value) -> Result<Value> {
    context.check_string(value.weight())?;
    let mut writer = Writer { out: Text::new(context), column: 0 };
    writer.node(value, None)?;
    writer.indent(0)?;
    if matches!(value.data, Data::Null(_) | Data::Bool(_) | Data::Number(_)) {
        writer.put("...\n")?;
    }
    Ok(writer.out.into_value())
}

struct Writer<'a> {
    out: Text<'a>,
    column: usize,
}

impl Writer<'_> {
    /// Writes a node from the present column. `outer` is the indent of the collection that holds it.
    fn node(&mut self, value: &Value, outer: Option<usize>) -> Result<()> {
        let indent = outer.map_or(0, |outer| outer + 2);
        match &value.data {
            Data::Null(_) => self.put("null"),
            Data::Bool(truth) => self.put(&truth.to_string()),
            Data::Number(number) => self.put(&number.to_string()),
            Data::String(text) if fits_a_block(text) => self.block(text, indent.max(2)),
            Data::String(text) => self.quoted(text, Some(indent.max(2))),
            _ if value.count() == 0 => self.put(if value.items().is_some() { "[]" } else { "{}" }),
            _ => self.collection(value, indent),
        }
    }

    fn collection(&mut self, value: &Value, indent: usize) -> Result<()> {
        for (index, (key, item)) in value.elements().into_iter().flatten().enumerate() {
            if index > 0 {
                self.indent(indent)?;
            }
            let name = if value.entries().is_some() { key.as_string() } else { None };
            match name {
                None => self.put("- ")?,
                Some(name) if name.len() > LONGEST_SIMPLE_KEY || name.contains(is_break) => {
                    self.put("? ")?;
                    self.node(&key, Some(indent))?;
                    self.indent(indent)?;
                    self.put(": ")?;
                }
                Some(name) if item.count() > 0 => {
                    // A sequence stands at the indent of its key.
                    let inner = if item.items().is_some() { indent } else { indent + 2 };
                    self.quoted(name, None)?;
                    self.put(":")?;
                    self.indent(inner)?;
                    self.collection(item, inner)?;
                    continue;
                }
                Some(name) => {
                    self.quoted(name, None)?;
                    self.put(": ")?;
                }
            }
            self.node(item, Some(indent))?;
        }
        Ok(())
    }

    fn block(&mut self, text: &str, indent: usize) -> Result<()> {
        self.put(if text.starts_with(|first| first == ' ' || is_break(first)) { "|2" } else { "|" })?;
        self.put(match text.strip_suffix(is_break) {
            None => "-\n",
            Some(rest) if rest.is_empty() || rest.ends_with(is_break) => "+\n",
            Some(_) => "\n",
        })?;
        for line in text.split_inclusive(is_break) {
            if !line.starts_with(is_break) {
                self.indent(indent)?;
            }
            self.put(line)?;
        }
        Ok(())
    }

    /// A long line is folded at a space, to the indent `fold`.
    fn quoted(&mut self, text: &str, fold: Option<usize>) -> Result<()> {
        self.put("\"")?;
        for (index, character) in text.char_indices() {
            let before = &text[..index];
            let after = &text[index + character.len_utf8()..];
            let inner_space = character == ' ' && !before.is_empty() && !before.ends_with(' ') && !after.is_empty();
            match fold {
                Some(indent) if inner_space && self.column > WIDTH => {
                    self.indent(indent)?;
                    self.put(if after.starts_with(' ') { "\\" } else { "" })?;
                }
                _ if !is_printable(character) || is_break(character) || matches!(character, '"' | '\\') => {
                    self.put(&escape(character))?;
                }
                _ => self.put(character.encode_utf8(&mut [0; 4]))?,
            }
        }
        self.put("\"")
    }

    /// Goes to the column `indent` of a fresh line.
    fn indent(&mut self, indent: usize) -> Result<()> {
        if self.column > 0 {
            self.put("\n")?;
        }
        self.column = indent;
        self.out.repeat(" ", indent)
    }

    fn put(&mut self, text: &str) -> Result<()> {
        self.column = if text.ends_with(is_break) { 0 } else { self.column + text.chars().count() };
        self.out.push(text)
    }
}

fn fits_a_block(text: &str) -> bool {
    text.contains('\n') && text.chars().all(is_printable) && !text.ends_with(' ') && !text.contains(" \n")
}

fn is_break(character: char) -> bool {
    matches!(character, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn is_printable(character: char) -> bool {
    matches!(character, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}') && character != '\u{feff}'
}

fn escape(character: char) -> String {
    const NAMED: &str = "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{85}\u{2028}\u{2029}";
    const NAMES: &str = "0abtnvfre\"\\NLP";
    match (NAMED.chars().zip(NAMES.chars()).find(|(named, _)| *named == character), u32::from(character)) {
        (Some((_, name)), _) => format!("\\{name}"),
        (_, code @ ..=0xff) => format!("\\x{code:02X}"),
        (_, code @ ..=0xffff) => format!("\\u{code:04X}"),
        (_, code) => format!("\\U{code:08X}"),
    }
}
