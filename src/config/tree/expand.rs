//! `expand`: a JSON, YAML, TOML or properties file becomes a folder, with a key for each leaf as it is spelled.

use std::borrow::Cow;

use super::collector::{Collector, Leaf, dropped, given_again};
use super::spring::{Activation, Overlay, may_choose_profiles};
use crate::config::data::json::{self, Order};
use crate::config::data::{Broken, Node, Parsed, Value, properties, toml, yaml};
use crate::config::paths;
use crate::config::report::Report;
use crate::model::{Code, Diagnostic, Limits, decode_text};
use crate::readers::traefik;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Json,
    Yaml,
    Toml,
    Properties,
}

pub struct File<'a> {
    /// From its layer.
    pub name: &'a str,
    pub bytes: &'a [u8],
    /// It is a layer by itself, so its keys go directly under the prefix.
    pub is_layer: bool,
}

/// What a tree with `profiles` keeps from one file to the next.
pub struct Spring<'a> {
    pub activation: Activation<'a>,
    pub overlay: Overlay,
}

/// Makes keys of one document's leaves.
struct Expander<'a, 'c, 'r> {
    folder: &'a str,
    /// Set if Spring's rules apply, and the document counts.
    overlay: Option<&'a mut Overlay>,
    expands_arrays: bool,
    collector: &'a mut Collector<'c>,
    report: &'a mut Report<'r>,
}

impl File<'_> {
    fn language(&self) -> Option<Language> {
        Language::of_extension(&paths::split_extension(self.name).1.to_ascii_lowercase())
    }

    /// The folder of keys that it makes, from the prefix.
    fn folder(&self) -> &str {
        if self.is_layer { "" } else { paths::split_extension(self.name).0 }
    }
}

/// Tells `activation` what the file says of profiles. Its mistakes are reported when it is added.
pub fn note_profiles(file: &File<'_>, activation: &mut Activation<'_>, limits: &Limits) {
    let Some(language) = file.language() else { return };
    let Some(text) = language.decode(file.bytes).filter(|text| may_choose_profiles(text)) else { return };
    for document in language.documents(&text, true, limits).unwrap_or_default() {
        activation.note(file.folder(), &document.root);
    }
}

pub fn add_file(
    file: &File<'_>,
    mut spring: Option<&mut Spring<'_>>,
    expands_arrays: bool,
    collector: &mut Collector<'_>,
) {
    let Some(language) = file.language() else {
        return collector.add_whole(file.name, file.bytes);
    };
    let Some(text) = language.decode(file.bytes) else {
        return collector.refuse_encoding(file.bytes);
    };
    collector.warn_unless_utf8(file.bytes, "The file is read as Latin-1, as Java does.");
    let folder = file.folder();
    let mut report = collector.report_on(&text);
    match language.documents(&text, spring.is_some(), collector.limits) {
        Err(broken) => report.broken(language.name(), broken, collector.limits),
        Ok(documents) if documents.len() > 1 && spring.is_none() => {
            let advice = "Set the field profiles, even to [], to lay the documents over each other.";
            report.add_at(
                documents[1].root.at,
                Diagnostic::error(Code::Syntax, "a second document starts here").detail(advice),
            );
        }
        // A YAML file of comments alone says nothing, which differs from saying null.
        Ok(documents) if documents.is_empty() => {
            report.add_at(0, dropped(paths::split_extension(file.name).0, "it is empty"));
        }
        Ok(documents) => {
            let profiles = spring.as_ref().map(|spring| spring.activation.profiles_for(folder));
            for parsed in documents {
                if language == Language::Properties {
                    warn_of_repeats(&parsed, &mut report);
                } else {
                    report.refuse_repeats(&parsed);
                }
                let counts = profiles.as_ref().is_none_or(|profiles| profiles.accept(&parsed.root, &mut report));
                collector.start_document(counts);
                let overlay = if counts { spring.as_mut().map(|spring| &mut spring.overlay) } else { None };
                Expander { folder, overlay, expands_arrays, collector, report: &mut report }
                    .add_document(&parsed.root, file.is_layer);
            }
        }
    }
    collector.absorb(report);
}

impl Expander<'_, '_, '_> {
    fn add_document(mut self, root: &Node<'_>, is_layer: bool) {
        match root.members() {
            _ if !is_layer => self.add_node(self.folder, root),
            Some(members) => members.iter().for_each(|member| self.add_node(&member.name, &member.node)),
            None => self.report.invalid(root.at, format!("a layer must hold an object, and this is {}", root.kind())),
        }
        if let Some(overlay) = self.overlay {
            overlay.end_document(self.report);
        }
    }

    fn add_items(&mut self, name: &str, items: &[Node<'_>], at: usize) {
        if self.collector.may_enter(name, at, self.report) {
            let start = self.collector.start_array(name);
            items.iter().enumerate().for_each(|(index, item)| self.add_node(&format!("{name}/{index}"), item));
            self.collector.end_array(name, start);
        }
    }

    fn add_node(&mut self, name: &str, node: &Node<'_>) {
        if self.expands_arrays && node.members().is_none() {
            self.collector.withdraw_array(name);
        }
        let value = match &node.value {
            Value::Array(items) if self.expands_arrays => return self.add_items(name, items, node.at),
            // Without this key, a router that says `tls: {}` would be served in the clear.
            Value::Object(members) if members.is_empty() && self.expands_arrays && traefik::may_stand_alone(name) => {
                "true"
            }
            Value::Object(members) if members.is_empty() => {
                return self.report.add_at(node.at, dropped(name, "it is empty"));
            }
            Value::Object(members) => {
                if self.collector.may_enter(name, node.at, self.report) {
                    members.iter().for_each(|member| self.add_node(&format!("{name}/{}", member.name), &member.node));
                }
                return;
            }
            Value::Null => "",
            Value::Plain(text) if yaml::is_null(text) => "",
            Value::String(text) | Value::Plain(text) => text,
            other => &json::to_string(other, Order::AsWritten),
        };
        match &mut self.overlay {
            Some(overlay) => {
                if self.collector.may_go_on() && self.collector.may_enter(name, node.at, self.report) {
                    let leaf = Leaf { name, value, is_array: matches!(node.value, Value::Array(_)), at: node.at };
                    overlay.add(self.folder, leaf, self.collector, self.report);
                }
            }
            None => self.collector.add_leaf(name, value, node.at, self.report),
        }
    }
}

impl Language {
    pub fn of_extension(extension: &str) -> Option<Self> {
        match extension {
            "json" => Some(Self::Json),
            "yaml" | "yml" => Some(Self::Yaml),
            "toml" => Some(Self::Toml),
            "properties" => Some(Self::Properties),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Json => "JSON",
            Self::Yaml => "YAML",
            Self::Toml => "TOML",
            Self::Properties => "properties",
        }
    }

    /// The file's text, with `\n` for every line ending.
    pub fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        // Latin-1 is the format's own encoding. It would garble a file that also holds UTF-8.
        let may_be_latin1 = || self == Self::Properties && bytes.utf8_chunks().all(|chunk| chunk.valid().is_ascii());
        let legacy = || may_be_latin1().then(|| encoding_rs::WINDOWS_1252.decode(bytes).0);
        // UTF-16 without a BOM passes for UTF-8 that is full of NULs.
        let text = decode_text(bytes).or_else(legacy).filter(|text| !text.contains('\0'))?;
        Some(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text })
    }

    pub fn parse<'a>(self, text: &'a str, limits: &Limits) -> Result<Parsed<'a>, Broken> {
        match self {
            Self::Json => json::parse(text, limits),
            _ if is_too_large(text, limits) => Err(Broken::TooLarge),
            Self::Yaml => yaml::parse(text, limits),
            Self::Toml => toml::parse(text, limits.nesting),
            Self::Properties => properties::parse(text),
        }
    }

    /// Only to Spring does a comment `#---` part the documents of a properties file.
    fn documents<'a>(self, text: &'a str, as_spring: bool, limits: &Limits) -> Result<Vec<Parsed<'a>>, Broken> {
        match self {
            Self::Yaml if !is_too_large(text, limits) => yaml::parse_all(text, limits),
            Self::Properties if as_spring && !is_too_large(text, limits) => properties::parse_all(text),
            _ => Ok(vec![self.parse(text, limits)?]),
        }
    }
}

/// But for JSON's, the parsers cannot be stopped midway.
fn is_too_large(text: &str, limits: &Limits) -> bool {
    text.len() > limits.unstoppable_parse_bytes()
}

/// For readers that let the last use of a name win.
pub fn warn_of_repeats(parsed: &Parsed<'_>, report: &mut Report<'_>) {
    for (name, at) in &parsed.repeated {
        report.add_at(*at, given_again(name));
    }
}
