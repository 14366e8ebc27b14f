//! Reads the fields of a JSON object. Each mistake is reported and passed over, so that all are found at once.

use std::sync::Arc;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::de::DeserializeOwned;

use super::data::json::{self, Order};
use super::data::{Member, Node, Value};
use super::paths;
use super::report::{Report, quoted};
use crate::model::{Code, Diagnostic, Document, Globs, Limits, nearest_name};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Clone, Copy)]
pub struct Fields<'n> {
    pub at: usize,
    members: &'n [Member<'n>],
}

impl<'n> Fields<'n> {
    /// `owner` names the object in messages, as in `the kv format`.
    pub fn of(node: &'n Node<'n>, owner: &dyn Fn() -> String, known: &[&str], report: &mut Report<'_>) -> Self {
        let members = members_of(node, owner, report);
        for member in members.iter().filter(|member| !known.contains(&&*member.name)) {
            let advice = match nearest_name(&member.name, known.iter().copied()) {
                Some(name) => format!("Did you mean {name:?}?"),
                None => format!("Its fields are {}.", known.join(", ")),
            };
            let summary = format!("{} has no field {}", owner(), quoted(&member.name));
            report.add_at(member.at, Diagnostic::error(Code::InvalidConfig, summary).detail(advice));
        }
        Self { at: node.at, members }
    }

    /// For fields whose names are checked later.
    pub fn of_any(node: &'n Node<'n>) -> Self {
        Self { at: node.at, members: node.members().unwrap_or_default() }
    }

    /// A null counts as unset.
    pub fn get(self, name: &str) -> Option<&'n Node<'n>> {
        let member = self.members.iter().find(|member| member.name == name)?;
        Some(&member.node).filter(|node| !matches!(node.value, Value::Null))
    }

    pub fn offset_of(self, name: &str) -> usize {
        self.get(name).map_or(self.at, |node| node.at)
    }

    pub fn text(self, name: &str, report: &mut Report<'_>) -> Option<&'n str> {
        self.typed(name, "a string", report, Node::as_str)
    }

    pub fn switch(self, name: &str, report: &mut Report<'_>) -> Option<bool> {
        self.typed(name, "true or false", report, |node| match node.value {
            Value::Bool(truth) => Some(truth),
            _ => None,
        })
    }

    pub fn flags(self, report: &mut Report<'_>) -> u64 {
        let read = |node: &Node<'_>| if let Value::Number(text) = node.value { text.parse().ok() } else { None };
        self.typed("flags", "a whole number from 0 to 18446744073709551615", report, read).unwrap_or(0)
    }

    pub fn texts(self, name: &str, report: &mut Report<'_>) -> Option<Vec<&'n str>> {
        self.typed(name, "an array of strings", report, |node| match &node.value {
            Value::Array(items) => items.iter().map(Node::as_str).collect(),
            _ => None,
        })
    }

    pub fn members(self, name: &str, report: &mut Report<'_>) -> &'n [Member<'n>] {
        self.typed(name, "an object", report, Node::members).unwrap_or_default()
    }

    pub fn globs(self, name: &str, report: &mut Report<'_>) -> Globs {
        Globs::new(self.texts(name, report).unwrap_or_default()).unwrap_or_else(|error| {
            report.invalid(self.offset_of(name), format!("in {name}, {error}"));
            Globs::default()
        })
    }

    /// A field that programs write, and people do not.
    pub fn parsed<T: DeserializeOwned>(self, name: &str, report: &mut Report<'_>) -> Option<T> {
        let read = |node: &Node<'_>| serde_json::from_str(&json::to_string(&node.value, Order::AsWritten)).ok();
        self.typed(name, "as kvplan wrote it, or left out", report, read)
    }

    /// A clean path among the configuration's files, which is empty for their top.
    pub fn path(self, name: &str, report: &mut Report<'_>) -> Option<String> {
        let written = self.text(name, report)?;
        let cleaned = paths::clean(written.trim_start_matches('/'));
        cleaned.map_err(|why| report.invalid(self.offset_of(name), format!("{name} {} {why}", quoted(written)))).ok()
    }

    /// The bytes of an object that has `value` or `base64`.
    pub fn bytes(self, owner: &dyn Fn() -> String, report: &mut Report<'_>) -> Option<Arc<[u8]>> {
        match (self.get("value"), self.get("base64")) {
            (Some(node), None) => return scalar(node, owner, report),
            (None, Some(node)) => return decode_base64(node, owner, report),
            (None, None) if self.get("sensitive").is_some() => report.add_at(self.at, hidden(owner)),
            (None, None) => report.invalid(self.at, format!("{} has neither value nor base64", owner())),
            (Some(_), Some(_)) => report.invalid(self.at, format!("{} has both value and base64", owner())),
        }
        None
    }

    fn typed<T>(
        self,
        name: &str,
        wanted: &str,
        report: &mut Report<'_>,
        read: impl Fn(&'n Node<'n>) -> Option<T>,
    ) -> Option<T> {
        let node = self.get(name)?;
        let value = read(node);
        if value.is_none() {
            report.invalid(node.at, format!("{name} must be {wanted}"));
        }
        value
    }
}

pub fn members_of<'n>(node: &'n Node<'n>, owner: &dyn Fn() -> String, report: &mut Report<'_>) -> &'n [Member<'n>] {
    node.members().unwrap_or_else(|| {
        refuse_as_object(node, &owner(), report);
        &[]
    })
}

pub fn refuse_as_object(node: &Node<'_>, owner: &str, report: &mut Report<'_>) {
    report.invalid(node.at, format!("{owner} must be an object, and is {}", node.kind()));
}

/// The bytes of a string, a number as typed, or a boolean.
pub fn scalar(node: &Node<'_>, owner: &dyn Fn() -> String, report: &mut Report<'_>) -> Option<Arc<[u8]>> {
    let text = match &node.value {
        Value::String(text) | Value::Plain(text) => text,
        Value::Number(text) => *text,
        Value::Bool(true) => "true",
        Value::Bool(false) => "false",
        Value::Null | Value::Array(_) | Value::Object(_) => {
            let diagnostic = Diagnostic::error(Code::InvalidValue, format!("{} is {}", owner(), node.kind()))
                .detail("A value is a string, a number or a boolean. Write JSON as a string, and nothing as \"\".");
            report.add_at(node.at, diagnostic);
            return None;
        }
    };
    Some(text.as_bytes().into())
}

/// Line breaks are passed over, since the `base64` command wraps what it prints.
pub fn decode_base64(node: &Node<'_>, owner: &dyn Fn() -> String, report: &mut Report<'_>) -> Option<Arc<[u8]>> {
    let unwrapped = |text: &str| BASE64.decode(text.split_ascii_whitespace().collect::<String>());
    let bytes = node.as_str().and_then(|text| BASE64.decode(text).or_else(|_| unwrapped(text)).ok());
    if bytes.is_none() {
        report.add_at(node.at, Diagnostic::error(Code::InvalidValue, format!("{} is not valid base64", owner())));
    }
    bytes.map(Arc::from)
}

/// The refusal of a placeholder that stands for a sensitive value.
pub fn hidden(owner: &dyn Fn() -> String) -> Diagnostic {
    Diagnostic::error(Code::InvalidValue, format!("{} is marked sensitive, and has no value", owner()))
        .detail("kvplan hides sensitive values when a configuration is read back or exported. Put the real one in.")
}

pub(super) fn stored_fields<'a>(document: &'a Document, limits: &Limits) -> Result<Node<'a>, Vec<Diagnostic>> {
    json::parse(&document.fields, limits).map(|parsed| parsed.root).map_err(|broken| {
        let mut report = Report::default();
        report.broken("JSON", broken, limits);
        report.into_diagnostics()
    })
}
