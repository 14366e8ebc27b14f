//! Reads YAML into a value, resolving scalars as Terraform does.

use std::collections::HashMap;
use std::rc::Rc;

use crate::hcl::data::yaml::{self, Kind, Style, Yaml};
use crate::hcl::data::{Broken, GoTime};
use crate::hcl::{Context, Error, Number, Result, Type, Value, convert};
use crate::model::decode_text;

pub fn decode(context: &Context<'_>, text: &str) -> Result<Value> {
    context.charge(text.len())?;
    let text = decode_text(text.as_bytes()).unwrap_or_default();
    let mut reader = Reader { context, text: &text, shared: HashMap::new() };
    let most_nodes = context.limits().evaluation_bytes / (2 * size_of::<Yaml>());
    let stream = yaml::parse(&text, context.nesting(), most_nodes).map_err(|broken| match broken {
        Broken::Syntax { at, problem } => reader.invalid(at, &problem),
        Broken::TooDeep { .. } => Error::too_deep(context.nesting()),
        Broken::TooLarge => context.too_much("The YAML has too many values"),
    })?;
    match &stream.documents[..] {
        [] => Err(reader.invalid(0, "there is no document")),
        [only] => reader.value(only),
        [_, second, ..] => Err(reader.invalid(second.at, "there is a second document")),
    }
}

struct Reader<'a> {
    context: &'a Context<'a>,
    text: &'a str,
    /// An alias shares its anchor's value. The weight still counts it each time, so multiplying aliases are refused.
    shared: HashMap<*const Yaml, Value>,
}

impl Reader<'_> {
    fn value(&mut self, node: &Rc<Yaml>) -> Result<Value> {
        self.context.charge_elements(1)?;
        let is_shared = Rc::strong_count(node) > 1;
        if let Some(known) = is_shared.then(|| self.shared.get(&Rc::as_ptr(node))).flatten() {
            return Ok(known.clone());
        }
        let value = match (&node.kind, node.tag.as_deref()) {
            (Kind::Scalar(text, style), tag) => self.scalar(text, *style, tag, node.at)?,
            (Kind::Sequence(items), None | Some("!!seq")) => {
                Value::tuple(items.iter().map(|item| self.value(item)).collect::<Result<_>>()?)
            }
            (Kind::Mapping(pairs), None | Some("!!map")) => self.mapping(pairs)?,
            _ => return Err(self.invalid(node.at, "the tag is not supported")),
        };
        if is_shared {
            self.shared.insert(Rc::as_ptr(node), value.clone());
        }
        self.context.admit(value)
    }

    fn mapping(&mut self, pairs: &[(Rc<Yaml>, Rc<Yaml>)]) -> Result<Value> {
        let mut entries = Vec::new();
        for (key, value) in pairs {
            let value = self.value(value)?;
            // Terraform merges at a quoted `<<` too.
            let is_quoted_merge = key.tag.is_none() && matches!(&key.kind, Kind::Scalar(text, _) if text == "<<");
            if key.is_merge_key() || (is_quoted_merge && value.entries().is_some()) {
                self.context.charge_elements(value.count())?;
                entries.extend_from_slice(value.entries().ok_or_else(|| self.invalid(key.at, "<< needs one mapping"))?);
            } else {
                let name = self.value(key)?;
                entries.push((
                    self.context.text(&name).map_err(|_| self.invalid(key.at, "a key is not a string"))?,
                    value,
                ));
            }
        }
        Ok(Value::object(entries))
    }

    fn scalar(&self, text: &str, style: Style, tag: Option<&str>, at: usize) -> Result<Value> {
        let resolved = match tag {
            Some("!!str" | "!!binary") => Some(Value::string(text)),
            None | Some("!!int" | "!!float" | "!!bool" | "!!null" | "!!timestamp") if style == Style::Quoted => {
                Some(Value::string(text))
            }
            // Terraform resolves a block scalar too, and then makes a string of it, so `1.10` becomes "1.1".
            None if style == Style::Block => Some(convert(self.context, &resolve(text)?, &Type::String)?),
            None => Some(resolve(text)?),
            Some(tag @ ("!!int" | "!!float" | "!!bool" | "!!null" | "!!timestamp")) => match (resolve(text)?, tag) {
                (value, _) if value.as_string().is_none() => Some(value),
                (_, "!!int" | "!!float") => number(&text.replace('_', ""))?.map(Value::from),
                (_, "!!null") => Some(Value::NULL),
                (_, "!!timestamp") => timestamp(text),
                _ => None,
            },
            Some(_) => return Err(self.invalid(at, "the tag is not supported")),
        };
        resolved.ok_or_else(|| self.invalid(at, "the value does not fit its tag"))
    }

    fn invalid(&self, at: usize, cause: &str) -> Error {
        let line = self.text.bytes().take(at).filter(|byte| *byte == b'\n').count() + 1;
        Error::value("Invalid YAML").detail(format!("On line {line}, {cause}."))
    }
}

fn resolve(text: &str) -> Result<Value> {
    Ok(match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        "" | "~" | "null" | "Null" | "NULL" => Value::NULL,
        _ if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) => Value::string(text),
        _ => number(text)?.map(Value::from).or_else(|| timestamp(text)).unwrap_or_else(|| Value::string(text)),
    })
}

fn number(text: &str) -> Result<Option<Number>> {
    let in_radix = |prefix, radix| {
        let digits = text.strip_prefix(prefix).filter(|digits: &&str| !digits.starts_with('+'))?;
        u64::from_str_radix(digits, radix).ok().map(Number::from)
    };
    in_radix("0x", 16).or_else(|| in_radix("0o", 8)).map_or_else(|| Number::parse(text), |number| Ok(Some(number)))
}

fn timestamp(text: &str) -> Option<Value> {
    GoTime::parse(text).map(|time| time.rfc3339().into())
}
