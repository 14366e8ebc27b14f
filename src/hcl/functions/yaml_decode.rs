//! Reads YAML into a value, resolving scalars as Terraform does.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::time::Moment;
use crate::hcl::{Context, Error, Number, Result, Value};

pub fn decode(context: &Context<'_>, text: &str) -> Result<Value> {
    context.charge(text.len())?;
    let parser = Parser::new_from_str(text.trim_start_matches('\u{feff}'));
    let mut reader = Reader { context, parser, anchors: HashMap::new(), line: 1 };
    let mut document = None;
    loop {
        match reader.next()? {
            Event::StreamEnd => return document.ok_or_else(|| reader.invalid("there is no document")),
            Event::DocumentStart(_) if document.is_some() => return Err(reader.invalid("there is a second document")),
            Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
            event => document = Some(reader.node(event, 0)?),
        }
    }
}

struct Reader<'a> {
    context: &'a Context<'a>,
    parser: Parser<'a, StrInput<'a>>,
    /// An alias shares its anchor's value. The weight still counts it each time, so multiplying aliases are refused.
    anchors: HashMap<usize, Value>,
    line: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) if error.info().contains("recursion limit") => {
                Err(Error::too_deep(self.context.nesting()))
            }
            Some(Err(error)) => {
                self.line = error.marker().line();
                Err(self.invalid(error.info()))
            }
            None => Err(self.invalid("it ends too early")),
        }
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Value> {
        if depth > self.context.nesting() {
            return Err(Error::too_deep(self.context.nesting()));
        }
        self.context.charge_elements(1)?;
        let (anchor, value) = match event {
            Event::Alias(anchor) => {
                return self.anchors.get(&anchor).cloned().ok_or_else(|| self.invalid("an anchor refers to itself"));
            }
            Event::Scalar(text, style, anchor, tag) => (anchor, self.scalar(&text, style, tag.as_deref())?),
            Event::SequenceStart(anchor, tag) if tag.as_deref().is_none_or(|tag| core_name(tag) == "seq") => {
                (anchor, self.sequence(depth + 1)?)
            }
            Event::MappingStart(anchor, tag) if tag.as_deref().is_none_or(|tag| core_name(tag) == "map") => {
                (anchor, self.mapping(depth + 1)?)
            }
            _ => return Err(self.invalid("the tag is not supported")),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        self.context.admit(value)
    }

    fn sequence(&mut self, depth: usize) -> Result<Value> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(Value::tuple(items)),
                event => items.push(self.node(event, depth)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value> {
        let mut entries = Vec::new();
        loop {
            let event = self.next()?;
            let merges = match &event {
                Event::MappingEnd => return Ok(Value::object(entries)),
                Event::Scalar(text, ScalarStyle::Plain, _, None) => text == "<<",
                _ => false,
            };
            let key = self.node(event, depth)?;
            let key = self.context.text(&key).map_err(|_| self.invalid("a key is not a string"))?;
            let value = self.next().and_then(|event| self.node(event, depth))?;
            if !merges {
                entries.push((key, value));
                continue;
            }
            self.context.charge_elements(value.count())?;
            entries.extend_from_slice(value.entries().ok_or_else(|| self.invalid("<< needs one mapping"))?);
        }
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value> {
        let Some(tag) = tag else {
            return if style == ScalarStyle::Plain { resolve(text) } else { Ok(Value::string(text)) };
        };
        let resolved = match core_name(tag) {
            "str" | "binary" => Some(Value::string(text)),
            "int" | "float" | "bool" | "null" if style != ScalarStyle::Plain => Some(Value::string(text)),
            "int" | "float" => number(text)?.map(Value::from),
            "bool" => Some(resolve(text)?).filter(|value| value.as_bool().is_some()),
            "null" => Some(resolve(text)?).filter(Value::is_null),
            "timestamp" => timestamp(text),
            _ => return Err(self.invalid("the tag is not supported")),
        };
        resolved.ok_or_else(|| self.invalid("the value does not fit its tag"))
    }

    fn invalid(&self, cause: &str) -> Error {
        Error::value("Invalid YAML").detail(format!("On line {}, {cause}.", self.line))
    }
}

fn core_name(tag: &Tag) -> &str {
    if tag.is_yaml_core_schema() { &tag.suffix } else { "" }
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
    static FORM: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let time = r"([0-9]{1,2}):([0-9]{1,2}):([0-9]{1,2})(?:\.[0-9]+)?(Z|[+-][0-9]{2}:[0-9]{2})?";
        Regex::new(&format!("^([0-9]{{4}})-([0-9]{{1,2}})-([0-9]{{1,2}})(?:([Tt ]){time})?$")).ok()
    });
    let found = FORM.as_ref().filter(|_| text.as_bytes().get(4) == Some(&b'-'))?.captures(text)?;
    let part = |index| found.get(index).map_or("", |part| part.as_str());
    // A time after a T has a zone, and one after a space has none.
    if matches!(part(4), "T" | "t") == part(8).is_empty() {
        return None;
    }
    let [year, month, day, hour, minute, second] = [1, 2, 3, 5, 6, 7].map(part);
    let zone = if part(8).is_empty() { "Z" } else { part(8) };
    let moment = Moment::parse(&format!("{year}-{month:0>2}-{day:0>2}T{hour:0>2}:{minute:0>2}:{second:0>2}{zone}"))?;
    Some(moment.to_string().into())
}
