//! The preset that gives the keys and values that gonsul writes.

use std::sync::Arc;

use super::collector::{Collector, dropped};
use super::expand::{Language, not_text, warn_of_repeats};
use super::scalars::{go_float, go_yaml};
use crate::config::data::{Node, Value, yaml};
use crate::config::fields::Fields;
use crate::config::paths;
use crate::config::report::Report;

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

    pub fn add_file(&self, name: &str, bytes: &Arc<[u8]>, collector: &mut Collector<'_>) {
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
                return collector.remark(not_text());
            };
            let mut report = collector.report_on(&text);
            match language.parse(&text, collector.limits) {
                Ok(parsed) if expands && matches!(parsed.root.value, Value::Object(_) | Value::Null) => {
                    warn_of_repeats(&parsed, &mut report);
                    add_node(name, &parsed.root, collector, &mut report);
                }
                Ok(parsed) if expands => {
                    let summary = format!("gonsul expands only an object, and this is {}", parsed.root.kind());
                    report.invalid(parsed.root.at, summary);
                }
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
            collector.add_whole(name, bytes.clone());
        }
    }
}

fn add_node(name: &str, node: &Node<'_>, collector: &mut Collector<'_>, report: &mut Report<'_>) {
    match &node.value {
        Value::Object(members) => {
            if collector.may_enter(name, node.at, report) {
                for member in members {
                    add_node(&format!("{name}/{}", member.name), &member.node, collector, report);
                }
            }
        }
        value if is_nil(value) => report.add_at(node.at, dropped(name, "gonsul drops a null")),
        Value::String(text) if text.is_empty() => report.add_at(node.at, dropped(name, "gonsul drops an empty value")),
        value => collector.add_leaf(name, &print(value), node.at, report),
    }
}

fn is_nil(value: &Value<'_>) -> bool {
    matches!(value, Value::Null) || matches!(value, Value::Plain(text) if yaml::is_null(text))
}

/// Go's `fmt.Sprint`.
fn print(value: &Value<'_>) -> String {
    match value {
        Value::Plain(text) if !is_nil(value) => go_yaml(text),
        Value::Null | Value::Plain(_) => "<nil>".to_owned(),
        Value::Bool(truth) => truth.to_string(),
        Value::Number(text) => text.parse().map_or_else(|_| (*text).to_owned(), go_float),
        Value::String(text) => text.to_string(),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|item| print(&item.value)).collect::<Vec<_>>().join(" "))
        }
        Value::Object(members) => {
            let mut sorted: Vec<_> = members.iter().collect();
            sorted.sort_by_key(|member| &member.name);
            let pairs = sorted.iter().map(|member| format!("{}:{}", member.name, print(&member.node.value)));
            format!("map[{}]", pairs.collect::<Vec<_>>().join(" "))
        }
    }
}
