//! The preset that gives the keys and values that git2consul writes.

use std::borrow::Cow;
use std::collections::HashMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::collector::{Collector, dropped, not_text};
use super::expand::{Language, warn_of_repeats};
use super::scalars::{js_number, js_property, js_yaml};
use crate::config::data::{Broken, Node, Parsed, Value, yaml};
use crate::config::fields::Fields;
use crate::config::paths;
use crate::config::report::{Report, quoted};
use crate::model::{Code, Diagnostic, Files, Limits};

/// What JavaScript's `encodeURIComponent` escapes.
const COMPONENT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'!')
    .remove(b'~')
    .remove(b'*')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')');

/// What the references of one file may add up to. Each line can double the last.
const MOST_SUBSTITUTED_BYTES: usize = 16 << 20;

pub struct Git2consul {
    expand_keys: bool,
    ignore_file_extension: bool,
    common_properties: Option<String>,
}

/// The properties that every properties file may refer to.
pub struct Common {
    pub path: String,
    values: HashMap<String, String>,
}

impl Git2consul {
    pub fn read(node: &Node<'_>, report: &mut Report<'_>) -> Self {
        let known = ["expand_keys", "ignore_file_extension", "common_properties"];
        let fields = Fields::of(node, &|| "git2consul".to_owned(), &known, report);
        Self {
            expand_keys: fields.switch("expand_keys", report).unwrap_or(false),
            ignore_file_extension: fields.switch("ignore_file_extension", report).unwrap_or(false),
            common_properties: fields.path("common_properties", report).filter(|path| !path.is_empty()),
        }
    }

    /// git2consul counts that file's path from the top of the repository. From the root is taken too.
    pub fn common_paths(&self, root: &str) -> Vec<String> {
        let both = |name: &String| [name.clone(), format!("{root}/{name}").trim_start_matches('/').to_owned()];
        self.common_properties.iter().flat_map(both).collect()
    }

    pub fn common(&self, root: &str, files: &Files, limits: &Limits) -> Result<Option<Common>, Vec<Diagnostic>> {
        if !self.expand_keys {
            return Ok(None);
        }
        let Some(name) = &self.common_properties else { return Ok(None) };
        let found = files.get_key_value(name).or_else(|| files.get_key_value(&format!("{root}/{name}")));
        let missing = || Diagnostic::error(Code::InvalidConfig, format!("common_properties names no file: {name:?}"));
        let (path, bytes) = found.ok_or_else(missing)?;
        let text = Language::Properties.decode(bytes).ok_or_else(|| not_text(path, bytes))?;
        let read = Language::Properties.parse(&text, limits);
        match read.and_then(|mut parsed| substitute(&mut parsed.root, None)) {
            Ok(values) => Ok(Some(Common { path: path.clone(), values })),
            Err(broken) => {
                let mut report = Report::of_file(path, &text);
                report.broken("properties", broken, limits);
                Err(report.into_diagnostics())
            }
        }
    }

    pub fn add_file(&self, name: &str, bytes: &[u8], common: Option<&Common>, collector: &mut Collector<'_>) {
        let (stem, extension) = paths::split_extension(name);
        let language = Language::of_extension(extension).filter(|found| self.expand_keys && *found != Language::Toml);
        let name = if language.is_some() && self.ignore_file_extension { stem } else { name };
        let whole = String::from_utf8_lossy(bytes);
        collector.warn_unless_utf8(bytes, "It becomes U+FFFD, as in git2consul.");
        let mut is_expanded = false;
        if let Some(language) = language {
            let source = if language == Language::Properties { &whole } else { whole.trim_end_matches(is_space) };
            let mut text = language.decode(source.as_bytes()).unwrap_or(Cow::Borrowed(source));
            if language == Language::Yaml {
                // js-yaml ends the text with a line break, which a block scalar at the end then has.
                text.to_mut().push('\n');
            }
            let mut report = collector.report_on(&text);
            match parse(language, &text, common, collector.limits) {
                Ok(parsed) => {
                    warn_of_repeats(&parsed, &mut report);
                    add_document(name, &parsed.root, collector, &mut report);
                    is_expanded = true;
                }
                Err(Broken::Syntax { at, problem }) => {
                    let summary = format!("the file is stored whole, as git2consul stores invalid {}", language.name());
                    report.add_at(
                        at,
                        Diagnostic::warning(Code::FieldDropped, summary).detail(format!("Here: {problem}.")),
                    );
                }
                Err(past_limit) => report.broken(language.name(), past_limit, collector.limits),
            }
            collector.absorb(report);
        }
        if !is_expanded {
            collector.add_whole(name, whole.trim_matches(is_space).as_bytes());
        }
    }
}

fn parse<'a>(
    language: Language,
    text: &'a str,
    common: Option<&Common>,
    limits: &Limits,
) -> Result<Parsed<'a>, Broken> {
    let mut parsed = language.parse(text, limits)?;
    if language == Language::Properties {
        substitute(&mut parsed.root, common)?;
    } else if let (Language::Yaml, Some((name, at))) = (language, parsed.repeated.first()) {
        return Err(Broken::Syntax { at: *at, problem: format!("the name {} is given twice", quoted(name)) });
    }
    Ok(parsed)
}

/// Replaces each `${name}` with an earlier property, or else a common one, and returns all the values.
fn substitute(root: &mut Node<'_>, common: Option<&Common>) -> Result<HashMap<String, String>, Broken> {
    let mut values: HashMap<String, String> = HashMap::new();
    let Value::Object(members) = &mut root.value else { return Ok(values) };
    let mut substituted = 0;
    for member in members {
        let broken = |problem: &str| Broken::Syntax { at: member.at, problem: problem.to_owned() };
        let mut text = String::new();
        let mut rest = member.node.as_str().unwrap_or_default();
        while let Some((before, after)) = rest.split_once("${") {
            let (name, after) = after.split_once('}').ok_or_else(|| broken("a ${ is never closed"))?;
            let value = values.get(name).or_else(|| common?.values.get(name));
            let value = value.ok_or_else(|| broken("a ${…} names no earlier or common property"))?;
            substituted += value.len();
            if substituted > MOST_SUBSTITUTED_BYTES {
                return Err(broken("its references expand to far more than the file's size"));
            }
            text.extend([before, value]);
            rest = after;
        }
        let value = js_property(&(text + rest));
        values.insert(member.name.to_string(), value.clone());
        member.node.value = Value::String(value.into());
    }
    Ok(values)
}

fn add_document(name: &str, root: &Node<'_>, collector: &mut Collector<'_>, report: &mut Report<'_>) {
    match &root.value {
        Value::Object(_) => add_node(name, root, collector, report),
        Value::Array(items) => {
            for (position, item) in items.iter().enumerate() {
                add_node(&format!("{name}/{position}"), item, collector, report);
            }
        }
        _ => report.add_at(root.at, dropped(name, "git2consul drops a document that has no fields")),
    }
}

fn add_node(name: &str, node: &Node<'_>, collector: &mut Collector<'_>, report: &mut Report<'_>) {
    let value = match &node.value {
        Value::Object(members) => {
            if collector.may_enter(name, node.at, report) {
                for member in members {
                    let inner = format!("{name}/{}", utf8_percent_encode(&member.name, COMPONENT));
                    add_node(&inner, &member.node, collector, report);
                }
            }
            return;
        }
        Value::Array(_) => return report.add_at(node.at, dropped(name, "git2consul drops an array")),
        Value::Null => String::new(),
        Value::Bool(truth) => truth.to_string(),
        Value::Number(text) => text.parse().map_or_else(|_| (*text).to_owned(), js_number),
        Value::String(text) => text.to_string(),
        Value::Plain(text) if yaml::is_null(text) => String::new(),
        Value::Plain(text) => match js_yaml(text) {
            Some(value) => value,
            None => return report.add_at(node.at, dropped(name, "git2consul drops a date that has no quotes")),
        },
    };
    collector.add_leaf(name, &value, node.at, report);
}

/// What JavaScript's `trim` removes.
fn is_space(character: char) -> bool {
    (character.is_whitespace() && character != '\u{85}') || character == '\u{feff}'
}
