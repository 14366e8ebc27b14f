//! Makes one entry for each workspace, from the entries that have a `matrix` or a `match`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::nodes::{children, is_null, text};
use crate::config::data::{Member, Node, Value};
use crate::config::fields::Fields;
use crate::config::report::{Report, quoted};
use crate::hcl::suggestion;
use crate::model::{Code, Diagnostic, Globs};

const MOST_WORKSPACES: usize = 10_000;

/// `{name}`, or `{{name}}` for that text itself. The braces of a glob or a query hold more than one word.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{(\{[A-Za-z_][\w-]*\})\}|\{([A-Za-z_][\w-]*)\}").expect("the pattern is valid"));

/// One combination of a matrix's values.
type Row = BTreeMap<String, String>;

struct Workspace<'a> {
    at: usize,
    row: Row,
    settings: Node<'a>,
}

pub fn expand<'a>(list: &mut Node<'a>, report: &mut Report<'_>) {
    let Value::Array(entries) = &mut list.value else {
        return report.invalid(list.at, "workspaces must be a list of entries, each with a name or a match");
    };
    let mut all = BTreeMap::new();
    for entry in entries.iter() {
        Fields::of(entry, &|| "an entry of workspaces".to_owned(), &["name", "matrix", "match", "settings"], report);
        let none = Node { at: entry.at, value: Value::Object(Vec::new()) };
        let settings = entry.get("settings").filter(|given| !is_null(given)).unwrap_or(&none);
        if settings.members().is_none() {
            report.invalid(settings.at, "settings must be a map");
        }
        match (entry.get("name"), entry.get("match"), entry.get("matrix")) {
            (Some(name), None, matrix) => add(name, rows(matrix, all.len(), report), settings, &mut all, report),
            (None, Some(glob), None) => overlay(glob, settings, &mut all, report),
            _ => report.invalid(entry.at, "an entry has either name, with a matrix if you like, or match"),
        }
    }
    let entry = |(name, Workspace { at, settings, .. }): (String, Workspace<'a>)| {
        let name = Member { at, ..Member::new("name", Value::String(name.into())) };
        Node { at, value: Value::Object(vec![name, Member { name: "settings".into(), at, node: settings }]) }
    };
    *entries = all.into_iter().map(entry).collect();
}

/// Makes each text read back as it is.
pub fn escape(node: &mut Node<'_>) {
    if let Value::String(text) = &mut node.value {
        *text = PLACEHOLDER.replace_all(text, "{$0}").into_owned().into();
    }
    children(node).for_each(escape);
}

fn add<'a>(
    name: &Node<'_>,
    rows: Vec<Row>,
    settings: &Node<'a>,
    all: &mut BTreeMap<String, Workspace<'a>>,
    report: &mut Report<'_>,
) {
    let Some(template) = text(name) else {
        return report.invalid(name.at, "name must be text; quote one that starts with {");
    };
    for row in rows {
        let own = filled(template, name.at, &row, report);
        let mut settings = settings.clone();
        substitute(&mut settings, &row, report);
        if all.insert(own.clone(), Workspace { at: name.at, row, settings }).is_some() {
            let twice =
                Diagnostic::error(Code::InvalidConfig, format!("the workspace {} is named twice", quoted(&own)));
            return report
                .add_at(name.at, twice.detail("A name must use all of its matrix. To add settings, use match."));
        }
    }
}

fn overlay<'a>(
    glob: &Node<'_>,
    settings: &Node<'a>,
    all: &mut BTreeMap<String, Workspace<'a>>,
    report: &mut Report<'_>,
) {
    let globs = match text(glob).map(|pattern| Globs::new([pattern])) {
        Some(Ok(globs)) => globs,
        Some(Err(error)) => return report.invalid(glob.at, error.to_string()),
        None => return report.invalid(glob.at, "match must be a glob, in quotes"),
    };
    // A typo would leave production without the rules that were meant for it.
    if !all.keys().any(|name| globs.matches(name)) {
        report.invalid(glob.at, format!("{} matches no workspace above it", quoted(&globs.patterns()[0])));
    }
    for (_, workspace) in all.iter_mut().filter(|(name, _)| globs.matches(name)) {
        let mut settings = settings.clone();
        substitute(&mut settings, &workspace.row, report);
        merge(&mut workspace.settings, settings, false);
    }
}

/// Maps are merged, and all else is replaced. A null unsets a setting, and takes a field out of a map within one.
fn merge<'a>(under: &mut Node<'a>, over: Node<'a>, is_nested: bool) {
    match (&mut under.value, over.value) {
        (Value::Object(kept), Value::Object(given)) => {
            for mut new in given {
                let old = kept.iter().position(|old| old.name == new.name).map(|index| kept.remove(index));
                if let Some(mut old) = old {
                    merge(&mut old.node, new.node, true);
                    new.node = old.node;
                }
                kept.extend(Some(new).filter(|new| !(is_nested && is_null(&new.node))));
            }
        }
        (_, value) => *under = Node { at: over.at, value },
    }
}

fn rows(matrix: Option<&Node<'_>>, earlier: usize, report: &mut Report<'_>) -> Vec<Row> {
    let mut rows = vec![Row::new()];
    let Some(matrix) = matrix else { return rows };
    let mut refuse = |at: usize, problem: &str| {
        report.invalid(at, problem);
        Vec::new()
    };
    let Some(axes) = matrix.members() else { return refuse(matrix.at, "matrix must be a map of lists") };
    for Member { name, at, node } in axes {
        let items = if let Value::Array(items) = &node.value { &items[..] } else { &[] };
        let Some(values) = items.iter().map(text).collect::<Option<Vec<_>>>().filter(|values| !values.is_empty())
        else {
            return refuse(*at, &format!("the matrix's {} must be a list of one or more texts", quoted(name)));
        };
        if earlier + rows.len() * values.len() > MOST_WORKSPACES {
            return refuse(*at, &format!("this makes more than {MOST_WORKSPACES} workspaces"));
        }
        let with =
            |row: &Row, value: &str| row.clone().into_iter().chain([(name.to_string(), value.to_owned())]).collect();
        rows = rows.iter().flat_map(|row| values.iter().map(|value| with(row, value))).collect();
    }
    rows
}

fn substitute(node: &mut Node<'_>, row: &Row, report: &mut Report<'_>) {
    if let Some(template) = text(node).filter(|text| text.contains('{')) {
        node.value = Value::String(filled(template, node.at, row, report).into());
    }
    children(node).for_each(|child| substitute(child, row, report));
}

fn filled(template: &str, at: usize, row: &Row, report: &mut Report<'_>) -> String {
    let value = |found: &Captures<'_>| {
        let Some(name) = found.get(2).map(|name| name.as_str()) else { return found[1].to_owned() };
        row.get(name).cloned().unwrap_or_else(|| {
            let hint = suggestion(name, row.keys().map(String::as_str));
            let advice = if hint.is_empty() { format!("For the text itself, write {{{}}}.", &found[0]) } else { hint };
            let summary = format!("{} is not in the workspace's matrix", &found[0]);
            report.add_at(at, Diagnostic::error(Code::InvalidConfig, summary).detail(advice));
            found[0].to_owned()
        })
    };
    PLACEHOLDER.replace_all(template, value).into_owned()
}
