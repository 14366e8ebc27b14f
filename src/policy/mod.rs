//! Checks a policy, and checks plans and values against it. Nothing here does I/O or knows the time.
//!
//! A violation's summary quotes no part of a value, so it may go to a forge. Its detail may, unless that is sensitive.

mod case;
mod explaining;
mod mistake;
mod parsing;
mod patterns;
mod places;
mod rules;
mod schema;
mod spelling;
#[cfg(test)]
mod tests;
mod values;

pub use case::{Bounds, Breaches, Case};
use jiff::Timestamp;
pub use mistake::Mistake;
pub use parsing::{no_longer_parsing, read_policy};
pub use places::Places;
use uuid::Uuid;
pub use values::Checked;

use self::mistake::{check_words, each, glob, paths};
use self::patterns::PatternBudget;
use crate::domain::policy::judgment::Judged;
use crate::domain::policy::{Demand, GroupApproval, Judgment, Policy};
use crate::model::{Action, Change, Globs, Key, Limits, Place};
use crate::planner::parcel::other_workspace;

const MOST_BYTES: usize = 256 << 10;
/// About how much larger than its JSON a compiled policy is, without its patterns.
const GROWTH: usize = 16;

pub struct Compiled {
    name: String,
    values: Vec<values::Check>,
    rules: Vec<rules::Rule>,
    approvals: Vec<(Globs, GroupApproval)>,
    /// About how much memory it takes.
    pub bytes: usize,
}

pub fn compile(name: &str, policy: &Policy, limits: &Limits) -> Result<Compiled, Mistake> {
    let Policy { workspaces, values, rules, approvals, freezes, spot_freeze, team: _ } = policy;
    if *spot_freeze && policy.judges() {
        return Err(Mistake::new("spot_freeze", "such a policy has no values, rules or approvals"));
    }
    let json_bytes = serde_json::to_vec(policy).map_or(usize::MAX, |json| json.len());
    if json_bytes > MOST_BYTES {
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
    let budget = PatternBudget::default();
    let values = each("values", values, |check| values::Check::compile(check, &budget))?;
    Ok(Compiled {
        name: name.to_owned(),
        bytes: GROWTH * json_bytes + budget.spent(),
        values,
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
    each("rules", &policy.rules, |rule| match saved.is_some_and(|saved| saved.rules.contains(rule)) {
        true => Ok(()),
        false => spelling::check(&rule.condition),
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
        let mut breaches = Breaches::new(case.kind.reverts().is_some() || case.kind.is_requested_repair());
        let written = case.changes.iter().filter(|change| matches!(change.action, Action::Create | Action::Update));
        let written = written.filter_map(|change| {
            Some(Checked { key: &change.key, content: change.after.as_ref()?, sensitive: change.sensitive })
        });
        values::check(&policy.name, &policy.values, written, case.hides, case.place_of, bounds, &mut breaches);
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
        (values::check(&self.name, &self.values, values, &|_| false, place_of, bounds, &mut breaches), breaches)
    }

    fn demands(&self, changes: &[Change]) -> Vec<Demand> {
        // The policy may not cover the workspace that takes a key over, so giving it away needs the approvals too.
        let is_at_stake =
            |change: &&Change| change.action.writes() || other_workspace(change).is_some_and(|(_, leaves)| leaves);
        let demand = |(paths, wanted): &(Globs, GroupApproval)| {
            let first = changes.iter().filter(is_at_stake).find(|change| paths.matches(&change.key.path))?;
            Some(Demand { group: wanted.group.clone(), count: wanted.count as usize, path: first.key.path.to_string() })
        };
        self.approvals.iter().filter_map(demand).collect()
    }
}
