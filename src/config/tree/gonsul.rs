//! The preset that gives the keys and values that gonsul writes.

use super::collector::{Collector, dropped, given_again};
use super::expand::Language;
use super::go_value::{GoKind, GoValue, Repeats};
use super::scalars::GoScalar;
use crate::config::data::{Broken, Node, json, yaml};
use crate::config::fields::Fields;
use crate::config::paths;
use crate::config::report::Report;
use crate::model::{Code, Diagnostic, Limits};

pub struct Gonsul {
    pub secrets: bool,
    input_ext: Vec<String>,
    keep_ext: bool,
    expand_json: bool,
    expand_yaml: bool,
}

impl Gonsul {
    pub fn read(node: &Node<'_>, report: &mut Report<'_>) -> Self {
        let known = ["input_ext", "keep_ext", "expand_json", "expand_yaml", "secrets"];
        let fields = Fields::of(node, &|| "gonsul".to_owned(), &known, report);
        // gonsul's own flag is one text with commas, so that form is taken too.
        let lists = match fields.get("input_ext").and_then(Node::as_str) {
            Some(list) => vec![list],
            None => fields.texts("input_ext", report).unwrap_or_else(|| vec!["json,txt,ini"]),
        };
        let extensions = lists.iter().flat_map(|list| list.split(','));
        let mut switch = |name| fields.switch(name, report).unwrap_or(false);
        Self {
            input_ext: extensions.map(|extension| extension.trim().trim_start_matches('.').to_owned()).collect(),
            keep_ext: switch("keep_ext"),
            expand_json: switch("expand_json"),
            expand_yaml: switch("expand_yaml"),
            secrets: switch("secrets"),
        }
    }

    pub fn takes(&self, name: &str) -> bool {
        let (_, extension) = paths::split_extension(name);
        !extension.is_empty() && self.input_ext.iter().any(|taken| taken == extension)
    }

    pub fn add_file(&self, name: &str, bytes: &[u8], collector: &mut Collector<'_>) {
        let (stem, extension) = paths::split_extension(name);
        let name = if self.keep_ext { name } else { stem };
        let document = match extension {
            "json" => Some((Language::Json, self.expand_json)),
            "yaml" => Some((Language::Yaml, self.expand_yaml)),
            _ => None,
        };
        // A document must be sound even where it is stored whole.
        if let Some((language, expands)) = document {
            let Some(text) = language.decode(bytes) else {
                return collector.refuse_encoding(bytes);
            };
            let mut report = collector.report_on(&text);
            match parse(language, &text, collector.limits) {
                Ok((Some(root), warnings)) if expands => {
                    warnings.into_iter().for_each(|(at, warning)| report.add_at(at, warning));
                    match root.kind {
                        GoKind::Map(_) | GoKind::Scalar(GoScalar::Nil) => add(name, &root, collector, &mut report),
                        _ => report.invalid(root.at, "gonsul expands only an object, and this is not one"),
                    }
                }
                Ok((None, _)) if expands => report.add_at(0, dropped(name, "it is empty")),
                Ok(_) => {}
                Err(broken) => report.broken(language.name(), broken, collector.limits),
            }
            collector.absorb(report);
            if expands {
                return;
            }
        }
        if bytes.is_empty() {
            collector.remark(dropped(name, "gonsul drops an empty file"));
        } else {
            collector.add_whole(name, bytes);
        }
    }
}

type Warnings = Vec<(usize, Diagnostic)>;

fn parse(language: Language, text: &str, limits: &Limits) -> Result<(Option<GoValue>, Warnings), Broken> {
    if language == Language::Json {
        let parsed = json::parse(text, limits)?;
        let warnings = parsed.repeated.iter().map(|(name, at)| (*at, given_again(name)));
        return Ok((Some(GoValue::of_json(&parsed.root)), warnings.collect()));
    }
    let documents = yaml::documents(text, limits)?;
    let mut repeats = Repeats::new();
    let root = documents.first().map(|first| GoValue::of_yaml(first, &mut repeats)).transpose()?;
    let later = Diagnostic::warning(Code::FieldDropped, "this document gives no key: gonsul reads only the first");
    let later = documents.iter().skip(1).map(|document| (document.at, later.clone()));
    Ok((root, repeats.iter().map(|(name, at)| (*at, given_again(name))).chain(later).collect()))
}

fn add(name: &str, value: &GoValue, collector: &mut Collector<'_>, report: &mut Report<'_>) {
    let reason = match &value.kind {
        GoKind::Map(entries) => {
            if collector.may_enter(name, value.at, report) {
                for (field, inner) in entries {
                    add(&format!("{name}/{field}"), inner, collector, report);
                }
            }
            return;
        }
        GoKind::MixedMap(_) => "gonsul drops a mapping that has << or a name that is not a string",
        GoKind::Scalar(GoScalar::Nil) => "gonsul drops a null",
        GoKind::Scalar(GoScalar::String(text)) if text.is_empty() => "gonsul drops an empty value",
        GoKind::Scalar(GoScalar::Time(_)) => "gonsul drops a date that has no quotes",
        GoKind::Scalar(GoScalar::Unsigned(_)) => "gonsul drops a whole number above 9223372036854775807",
        GoKind::Scalar(_) | GoKind::Slice(_) => {
            // As Go's `path.Join` does. A name that leaves the prefix stays as it is, and is refused.
            let cleaned = paths::clean(name).ok().filter(|cleaned| !cleaned.is_empty());
            return collector.add_leaf(cleaned.as_deref().unwrap_or(name), &value.to_string(), value.at, report);
        }
    };
    report.add_at(value.at, dropped(name, reason));
}
