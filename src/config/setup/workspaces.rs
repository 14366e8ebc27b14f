//! Makes one entry for each workspace, from the entries that have a `matrix` or a `match`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::nodes::{children, is_null, text, weight};
use crate::config::data::{Member, Node, Value};
use crate::config::fields::Fields;
use crate::config::report::{Report, quoted};
use crate::hcl::suggestion;
use crate::model::{Code, Diagnostic, Globs, MOST_WORKSPACES};

/// Anchors, matrices and matches multiply, so what they make together is counted before it is made.
const MOST_BYTES: usize = 256 << 20;
/// What a value of a row counts as, beside its text.
const CELL_BYTES: usize = 128;

/// `{name}`, or `{{name}}` for that text itself. The braces of a glob or a query hold more than one word.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{(\{[A-Za-z_][\w-]*\})\}|\{([A-Za-z_][\w-]*)\}").expect("the pattern is valid"));

/// One combination of a matrix's values.
type Row = BTreeMap<String, String>;

struct Workspace<'a> {
    at: usize,
    row: Row,
    renamed_from: Option<Node<'a>>,
    settings: Node<'a>,
}

/// The workspaces that the entries so far have made.
struct Expansion<'a, 'r, 't> {
    all: BTreeMap<String, Workspace<'a>>,
    /// In bytes that were copied or gone through.
    spent: usize,
    report: &'r mut Report<'t>,
}

/// The entries make more than [`MOST_BYTES`].
struct TooLarge;

pub fn expand<'a>(list: &mut Node<'a>, report: &mut Report<'_>) {
    let Value::Array(entries) = &mut list.value else {
        return report.invalid(list.at, "workspaces must be a list of entries, each with a name or a match");
    };
    let mut expansion = Expansion { all: BTreeMap::new(), spent: 0, report };
    if let Some(last) = entries.iter().find(|entry| expansion.read(entry).is_err()) {
        let most = MOST_BYTES >> 20;
        let summary = format!("with this entry, the workspaces take more than {most} MiB once they are written out");
        let advice = "Each workspace of a matrix or a match gets a copy of the settings, with all their anchors.";
        expansion.report.add_at(last.at, Diagnostic::error(Code::LimitExceeded, summary).detail(advice));
        return entries.clear();
    }
    let entry = |(name, Workspace { at, settings, renamed_from, .. }): (String, Workspace<'a>)| {
        let name = Member { at, ..Member::new("name", Value::String(name.into())) };
        let mut members = vec![name, Member { name: "settings".into(), at, node: settings }];
        members.extend(renamed_from.map(|node| Member { name: "renamed_from".into(), at: node.at, node }));
        Node { at, value: Value::Object(members) }
    };
    *entries = expansion.all.into_iter().map(entry).collect();
}

/// Makes each text read back as it is.
pub fn escape(node: &mut Node<'_>) {
    if let Value::String(text) = &mut node.value {
        *text = PLACEHOLDER.replace_all(text, "{$0}").into_owned().into();
    }
    children(node).for_each(escape);
}

impl<'a> Expansion<'a, '_, '_> {
    fn read(&mut self, entry: &Node<'a>) -> Result<(), TooLarge> {
        let known = ["name", "matrix", "match", "renamed_from", "settings"];
        Fields::of(entry, &|| "an entry of workspaces".to_owned(), &known, self.report);
        let none = Node { at: entry.at, value: Value::Object(Vec::new()) };
        let settings = entry.get("settings").filter(|given| !is_null(given)).unwrap_or(&none);
        if settings.members().is_none() {
            self.report.invalid(settings.at, "settings must be a map");
        }
        match (entry.get("name"), entry.get("match"), entry.get("matrix"), entry.get("renamed_from")) {
            (Some(name), None, matrix, renamed_from) => self.add(name, renamed_from, matrix, settings)?,
            (None, Some(glob), None, None) => self.overlay(glob, settings)?,
            _ => {
                let problem = "an entry has either name, with a matrix or renamed_from if you like, or match";
                self.report.invalid(entry.at, problem);
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        name: &Node<'_>,
        renamed_from: Option<&Node<'a>>,
        matrix: Option<&Node<'_>>,
        settings: &Node<'a>,
    ) -> Result<(), TooLarge> {
        let rows = self.rows(matrix)?;
        let Some(template) = text(name) else {
            self.report.invalid(name.at, "name must be text; quote one that starts with {");
            return Ok(());
        };
        self.spend(rows.len().saturating_mul(weight(name) + renamed_from.map_or(0, weight) + weight(settings)))?;
        for row in rows {
            let own = self.filled(template, name.at, &row)?;
            let mut settings = settings.clone();
            self.substitute(&mut settings, &row)?;
            let mut renamed_from = renamed_from.cloned();
            if let Some(node) = &mut renamed_from {
                self.substitute(node, &row)?;
            }
            if self.all.insert(own.clone(), Workspace { at: name.at, row, renamed_from, settings }).is_some() {
                let summary = format!("the workspace {} is named twice", quoted(&own));
                let advice = "A name must use all of its matrix. To add settings, use match.";
                self.report.add_at(name.at, Diagnostic::error(Code::InvalidConfig, summary).detail(advice));
                break;
            }
        }
        Ok(())
    }

    fn overlay(&mut self, glob: &Node<'_>, settings: &Node<'a>) -> Result<(), TooLarge> {
        let globs = match text(glob) {
            Some(pattern) => Globs::new([pattern]).map_err(|error| error.to_string()),
            None => Err("match must be a glob, in quotes".to_owned()),
        };
        let Ok(globs) = globs.map_err(|problem| self.report.invalid(glob.at, problem)) else { return Ok(()) };
        // Matching a name is quicker than copying it.
        self.spend(self.all.keys().map(|name| name.len().div_ceil(4)).sum())?;
        let matched: Vec<_> = self.all.extract_if(.., |name, _| globs.matches(name)).collect();
        // A typo would leave production without the rules that were meant for it.
        if matched.is_empty() {
            self.report.invalid(glob.at, format!("{} matches no workspace above it", quoted(&globs.patterns()[0])));
        }
        self.spend(matched.len().saturating_mul(weight(settings)))?;
        for (name, mut workspace) in matched {
            let mut settings = settings.clone();
            self.substitute(&mut settings, &workspace.row)?;
            self.merge(&mut workspace.settings, settings, false)?;
            self.all.insert(name, workspace);
        }
        Ok(())
    }

    /// Maps are merged, and all else is replaced. A null unsets a setting, and takes a field out of a map within one.
    fn merge(&mut self, under: &mut Node<'a>, over: Node<'a>, is_nested: bool) -> Result<(), TooLarge> {
        match (&mut under.value, over.value) {
            (Value::Object(kept), Value::Object(given)) => {
                for mut new in given {
                    self.spend(kept.len())?;
                    let old = kept.iter().position(|old| old.name == new.name).map(|index| kept.remove(index));
                    if let Some(mut old) = old {
                        self.merge(&mut old.node, new.node, true)?;
                        new.node = old.node;
                    }
                    if !(is_nested && is_null(&new.node)) {
                        kept.push(new);
                    }
                }
            }
            (_, value) => *under = Node { at: over.at, value },
        }
        Ok(())
    }

    /// A matrix with a mistake has no rows.
    fn rows(&mut self, matrix: Option<&Node<'_>>) -> Result<Vec<Row>, TooLarge> {
        let mut rows = vec![Row::new()];
        let Some(matrix) = matrix else { return Ok(rows) };
        let Some(axes) = matrix.members() else {
            self.report.invalid(matrix.at, "matrix must be a map of lists");
            return Ok(Vec::new());
        };
        for Member { name, at, node } in axes {
            let items = if let Value::Array(items) = &node.value { &items[..] } else { &[] };
            let values = items.iter().map(text).collect::<Option<Vec<_>>>().unwrap_or_default();
            if values.is_empty() {
                self.report.invalid(*at, format!("the matrix's {} must be a list of one or more texts", quoted(name)));
                return Ok(Vec::new());
            }
            if self.all.len() + rows.len() * values.len() > MOST_WORKSPACES {
                self.report.invalid(*at, format!("this makes more than {MOST_WORKSPACES} workspaces"));
                return Ok(Vec::new());
            }
            for row in std::mem::take(&mut rows) {
                for value in &values {
                    self.spend(row_weight(&row) + name.len() + value.len())?;
                    let mut row = row.clone();
                    row.insert(name.to_string(), (*value).to_owned());
                    rows.push(row);
                }
            }
        }
        Ok(rows)
    }

    fn substitute(&mut self, node: &mut Node<'_>, row: &Row) -> Result<(), TooLarge> {
        if let Some(template) = text(node).filter(|text| text.contains('{')) {
            node.value = Value::String(self.filled(template, node.at, row)?.into());
        }
        children(node).try_for_each(|child| self.substitute(child, row))
    }

    fn filled(&mut self, template: &str, at: usize, row: &Row) -> Result<String, TooLarge> {
        let mut filled = String::new();
        let mut copied = 0;
        for found in PLACEHOLDER.captures_iter(template) {
            let value = self.value_of(&found, at, row)?;
            self.spend(CELL_BYTES + value.len())?;
            filled.extend([&template[copied..found.get_match().start()], value]);
            copied = found.get_match().end();
        }
        Ok(filled + &template[copied..])
    }

    fn value_of<'v>(&mut self, placeholder: &'v Captures<'_>, at: usize, row: &'v Row) -> Result<&'v str, TooLarge> {
        let Some(name) = placeholder.get(2).map(|name| name.as_str()) else { return Ok(&placeholder[1]) };
        if let Some(value) = row.get(name) {
            return Ok(value);
        }
        self.spend(row_weight(row))?;
        let whole = &placeholder[0];
        let hint = suggestion(name, row.keys().map(String::as_str));
        let advice = if hint.is_empty() { format!("For the text itself, write {{{whole}}}.") } else { hint };
        let summary = format!("{whole} is not in the workspace's matrix");
        self.report.add_at(at, Diagnostic::error(Code::InvalidConfig, summary).detail(advice));
        Ok(whole)
    }

    fn spend(&mut self, bytes: usize) -> Result<(), TooLarge> {
        self.spent = self.spent.saturating_add(bytes);
        if self.spent > MOST_BYTES { Err(TooLarge) } else { Ok(()) }
    }
}

fn row_weight(row: &Row) -> usize {
    row.iter().map(|(name, value)| CELL_BYTES + name.len() + value.len()).sum()
}
