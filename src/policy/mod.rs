//! Checks a policy, and checks plans and values against it. Nothing here does I/O or knows the time.
//!
//! A violation's summary quotes no part of a value, so it may go to a forge. Its detail may, unless that is sensitive.

mod parsing;
mod places;
mod rules;
mod schema;
#[cfg(test)]
mod tests;
mod values;

use jiff::Timestamp;
pub use parsing::{no_longer_parsing, read_policy};
pub use places::Places;
use uuid::Uuid;
pub use values::Checked;

use crate::domain::Kind;
use crate::domain::policy::judgment::Judged;
use crate::domain::policy::{Demand, Judgment};
use crate::domain::policy::{GroupApproval, Policy};
use crate::model::{Action, Change, Code, Diagnostic, Globs, Key, Limits, Place, PolicySeverity, Severity};

const MOST_BYTES: usize = 256 << 10;
const MOST_ENTRIES: usize = 100;
const MOST_WORDS_BYTES: usize = 1000;
/// For each policy and severity. One mistake can repeat for 100,000 keys.
const MOST_SHOWN: usize = 100;

pub struct Compiled {
    name: String,
    values: Vec<values::Check>,
    rules: Vec<rules::Rule>,
    approvals: Vec<(Globs, GroupApproval)>,
}

/// What is wrong with a policy, and in which field.
#[derive(Debug, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Mistake {
    pub field: String,
    pub problem: String,
}

/// What any check needs.
#[derive(Clone, Copy)]
pub struct Bounds<'a> {
    pub limits: &'a Limits,
    pub out_of_time: &'a dyn Fn() -> bool,
}

/// A plan, as far as a policy may know it.
pub struct Case<'a> {
    pub workspace: &'a str,
    pub kind: Kind,
    pub created_at: Timestamp,
    pub changes: &'a [Change],
    /// For a key that is sensitive although its change does not say so.
    pub hides: &'a dyn Fn(&Key) -> bool,
    pub place_of: &'a dyn Fn(&Key) -> Option<Place>,
}

/// The breaches of one policy: all are counted, and the first are worded.
#[derive(Default)]
pub struct Breaches {
    pub errors: usize,
    pub warnings: usize,
    shown: Vec<Diagnostic>,
    only_warns: bool,
}

pub fn compile(name: &str, policy: &Policy, limits: &Limits) -> Result<Compiled, Mistake> {
    let Policy { workspaces, values, rules, approvals, freezes } = policy;
    if serde_json::to_vec(policy).map_or(true, |json| json.len() > MOST_BYTES) {
        return Err(Mistake::new("the policy", format!("it is larger than {MOST_BYTES} bytes")));
    }
    if workspaces.is_empty() {
        return Err(Mistake::new("workspaces", "give at least one glob, or [\"*\"] for all"));
    }
    each("workspaces", workspaces, |names| glob("", names))?;
    Globs::new(workspaces).map_err(|error| Mistake::new("workspaces", error))?;
    each("freezes", freezes, |freeze| {
        check_words("reason", &freeze.reason)?;
        freeze.check().map_err(|(field, problem)| Mistake::new(field, problem))
    })?;
    Ok(Compiled {
        name: name.to_owned(),
        values: each("values", values, values::Check::compile)?,
        rules: each("rules", rules, |rule| rules::Rule::compile(rule, limits))?,
        approvals: each("approvals", approvals, |wanted| {
            check_words("group", &wanted.group)?;
            if wanted.group.is_empty() || wanted.group.trim() != wanted.group {
                return Err(Mistake::new("group", "it is empty, or has a space at one end"));
            }
            if !(1..=100).contains(&wanted.count) {
                return Err(Mistake::new("count", "it must be between 1 and 100"));
            }
            Ok((paths(&wanted.paths)?, wanted.clone()))
        })?,
    })
}

/// Checks what `policy` adds to the one that is saved under its name. What is saved must go on holding, and is not refused.
pub fn check_additions(policy: &Policy, saved: Option<&Policy>, now: Timestamp) -> Result<(), Mistake> {
    each("values", &policy.values, |check| match &check.schema {
        Some(schema) if saved.is_none_or(|saved| !saved.values.contains(check)) => {
            schema::check_keywords(schema, "schema")
        }
        _ => Ok(()),
    })?;
    let checked = each("freezes", &policy.freezes, |freeze| {
        if saved.is_some_and(|saved| saved.freezes.contains(freeze)) {
            return Ok(());
        }
        freeze.check_new(now).map_err(|(field, problem)| Mistake::new(field, problem))
    });
    checked.map(drop)
}

/// Each policy comes with its revision.
pub fn judge<'a>(
    policies: impl IntoIterator<Item = (Uuid, &'a Compiled)>,
    case: &Case<'_>,
    bounds: Bounds<'_>,
) -> Judged {
    let mut judged = Judged::default();
    let facts = rules::Facts::of(case);
    for (revision, policy) in policies {
        // The way back is always open.
        let mut breaches = Breaches { only_warns: case.kind.reverts().is_some(), ..Breaches::default() };
        let written = case.changes.iter().filter(|change| matches!(change.action, Action::Create | Action::Update));
        let written = written.filter_map(|change| {
            Some(Checked { key: &change.key, content: change.after.as_ref()?, sensitive: change.sensitive })
        });
        values::check(policy, written, case.hides, case.place_of, bounds, &mut breaches);
        policy.rules.iter().for_each(|rule| rule.check(&policy.name, &facts, bounds, &mut breaches));
        judged.judgments.push(Judgment {
            policy: policy.name.clone(),
            revision,
            errors: breaches.errors,
            warnings: breaches.warnings,
            demands: policy.demands(case.changes),
        });
        judged.diagnostics.extend(breaches.into_diagnostics(&policy.name));
    }
    judged
}

impl Compiled {
    /// For values that no plan writes. Returns how many of them some check is meant for.
    pub fn check_values<'a>(
        &self,
        values: impl Iterator<Item = Checked<'a>>,
        place_of: &dyn Fn(&Key) -> Option<Place>,
        bounds: Bounds<'_>,
    ) -> (usize, Breaches) {
        let mut breaches = Breaches::default();
        (values::check(self, values, &|_| false, place_of, bounds, &mut breaches), breaches)
    }

    fn demands(&self, changes: &[Change]) -> Vec<Demand> {
        let demand = |(paths, wanted): &(Globs, GroupApproval)| {
            let first = changes.iter().find(|change| change.action.writes() && paths.matches(&change.key.path))?;
            Some(Demand { group: wanted.group.clone(), count: wanted.count as usize, path: first.key.path.to_string() })
        };
        self.approvals.iter().filter_map(demand).collect()
    }
}

impl Breaches {
    pub fn into_diagnostics(mut self, policy: &str) -> Vec<Diagnostic> {
        for (severity, count) in [(Severity::Error, self.errors), (Severity::Warning, self.warnings)] {
            if count > MOST_SHOWN {
                let summary = format!("and {} more breaches of the policy {policy:?}", count - MOST_SHOWN);
                self.shown.push(Diagnostic { severity, ..violation(summary) });
            }
        }
        self.shown
    }

    fn add(&mut self, severity: PolicySeverity, word: impl FnOnce() -> Diagnostic) {
        let (severity, count) = match severity == PolicySeverity::Error && !self.only_warns {
            true => (Severity::Error, &mut self.errors),
            false => (Severity::Warning, &mut self.warnings),
        };
        *count += 1;
        if *count <= MOST_SHOWN {
            self.shown.push(Diagnostic { severity, ..word() });
        }
    }
}

impl Mistake {
    fn new(field: impl Into<String>, problem: impl ToString) -> Self {
        Self { field: field.into(), problem: problem.to_string() }
    }
}

fn violation(summary: String) -> Diagnostic {
    Diagnostic::error(Code::PolicyViolation, summary)
}

/// Compiles a list, and says of a mistake which entry has it.
fn each<T, U>(list: &str, entries: &[T], compile: impl Fn(&T) -> Result<U, Mistake>) -> Result<Vec<U>, Mistake> {
    if entries.len() > MOST_ENTRIES {
        return Err(Mistake::new(list, format!("it has more than {MOST_ENTRIES} entries")));
    }
    let placed = |(index, entry)| {
        compile(entry).map_err(|Mistake { field, problem }| {
            Mistake::new(format!("{list}[{index}].{field}").trim_end_matches('.'), problem)
        })
    };
    entries.iter().enumerate().map(placed).collect()
}

fn paths(pattern: &str) -> Result<Globs, Mistake> {
    if pattern.starts_with('/') {
        return Err(Mistake::new("paths", "no path starts with a slash, so it would match none"));
    }
    glob("paths", pattern)
}

fn glob(field: &str, pattern: &str) -> Result<Globs, Mistake> {
    check_words(field, pattern)?;
    Globs::new([pattern]).map_err(|error| Mistake::new(field, error))
}

fn check_words(field: &str, text: &str) -> Result<(), Mistake> {
    match text.len() > MOST_WORDS_BYTES {
        true => Err(Mistake::new(field, format!("it is longer than {MOST_WORDS_BYTES} bytes"))),
        false => Ok(()),
    }
}

/// Cuts a message that quotes a long value or a long list.
fn brief(text: impl ToString) -> String {
    const MOST: usize = 300;
    let mut text = text.to_string();
    if text.len() > MOST {
        text.replace_range(text.floor_char_boundary(MOST / 2)..text.ceil_char_boundary(text.len() - MOST / 2), "…");
    }
    text
}
