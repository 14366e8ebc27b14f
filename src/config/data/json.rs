//! Reads JSON into nodes, and writes them as JSON.

use std::borrow::Cow;
use std::ops::Range;

use super::{Broken, Member, Node, Parsed, Value, object, yaml};
use crate::hcl::data::json::{self, Builder, Scalar, is_number};
use crate::model::Limits;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    AsWritten,
    ByName,
}

pub fn parse<'a>(text: &'a str, limits: &Limits) -> Result<Parsed<'a>, Broken> {
    // Two bytes of text can make a value, which takes far more, and twice that while its list grows.
    let most_values = limits.evaluation_bytes / (2 * size_of::<Member<'_>>());
    let mut nodes = Nodes { repeated: Vec::new() };
    let root = json::parse(text, limits.nesting, most_values, &mut nodes)?;
    Ok(Parsed { root, repeated: nodes.repeated })
}

/// Compact, with sorted names and numbers as typed, so that equal values have equal texts.
pub fn canonical(text: &str) -> Option<String> {
    parse(text, &Limits::DEFAULT).ok().map(|parsed| to_string(&parsed.root.value, Order::ByName))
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
    if text.bytes().fold(false, |found, byte| found | matches!(byte, ..b' ' | b'"' | b'\\')) {
        out.push_str(&serde_json::Value::from(text).to_string());
    } else {
        out.extend(["\"", text, "\""]);
    }
}

struct Nodes<'a> {
    repeated: Vec<(Cow<'a, str>, usize)>,
}

impl<'a> Builder<'a> for Nodes<'a> {
    type Node = Node<'a>;
    type Member = Member<'a>;

    fn scalar(&mut self, scalar: Scalar<'a>, range: Range<usize>) -> Result<Node<'a>, Broken> {
        let value = match scalar {
            Scalar::Null => Value::Null,
            Scalar::Bool(truth) => Value::Bool(truth),
            Scalar::Number(text) => Value::Number(text),
            Scalar::String(text) => Value::String(text),
        };
        Ok(Node { at: range.start, value })
    }

    fn array(&mut self, items: Vec<Node<'a>>, range: Range<usize>) -> Node<'a> {
        Node { at: range.start, value: Value::Array(items) }
    }

    fn member(&mut self, name: Cow<'a, str>, range: Range<usize>, node: Node<'a>) -> Member<'a> {
        Member { name, at: range.start, node }
    }

    fn object(&mut self, members: Vec<Member<'a>>, range: Range<usize>) -> Node<'a> {
        Node { at: range.start, value: object(members, &mut self.repeated) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_raw_line_break_or_tab_in_a_string_is_found_whatever_follows() {
        let long = r"a\n".repeat(50_000);
        for before in ["a", r"a\n", r"a\", &long] {
            for rest in ["\t\"", "\n\"", "\r\n\\n\"", "\nand no quote"] {
                let text = format!("\"{before}{rest}");
                let Err(Broken::Syntax { at, problem }) = parse(&text, &Limits::DEFAULT) else { panic!("it was read") };
                assert!(at == 1 + before.len() && problem.starts_with("a line break or tab"), "{rest:?}: {problem}");
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn a_long_string_reads_whole_and_its_bad_escape_is_found(
            line in r#"(a|é|\\n|\\"|\\\\|n|\\u00e9|\\ud83d\\ude00){20,40}"#,
        ) {
            let lines = line.repeat(8000);
            let text = format!("\"{lines}\"");
            let parsed = parse(&text, &Limits::DEFAULT).ok().unwrap();
            prop_assert!(parsed.root.as_str() == Some(&serde_json::from_str::<String>(&text).unwrap()));

            let spoiled = format!("\"{lines}\\x{lines}\"");
            let Err(Broken::Syntax { at, .. }) = parse(&spoiled, &Limits::DEFAULT) else { panic!("it was read") };
            prop_assert_eq!(Some(at), spoiled.find('x'));
        }
    }
}
