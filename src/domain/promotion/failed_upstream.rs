//! The warning on a plan that writes a value which has failed in a stage before it.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::{Evidence, Failure, Value};
use super::order::Order;
use crate::domain::plan::caution::FailedUpstream;
use crate::domain::workspace::reverted::name_some;
use crate::domain::{Caution, Digest, Edit, Event, Kind, Plan, PlanId, Refusal, Workspace};
use crate::model::{Change, Code, Diagnostic, Globs, Key, State, Status};

#[derive(Default)]
pub struct Comparison {
    mark: u64,
    plans: BTreeSet<PlanId>,
    warnings: Vec<Diagnostic>,
}

/// A repair or an automatic revert brings back what was there. A preview may learn nothing of other workspaces.
pub fn applies_to(plan: &Plan) -> bool {
    matches!(plan.kind, Kind::Requested(_) | Kind::Push | Kind::Speculative(_)) && !plan.inputs.is_untrusted
}

/// Whether the failures before an open plan have changed since it was last compared with them.
pub fn is_due(workspace: &Workspace, plan: &Plan, order: &Order) -> bool {
    plan.status.is_open()
        && applies_to(plan)
        && order.knows(workspace)
        && plan.failed_upstream.mark != order.failure_mark(&workspace.name)
}

/// `state` and `changes` are the plan's. `upstream` has each earlier stage's evidence, with the entry of the
/// workspace's `after` that leads to it.
pub fn compare(
    workspace: &Workspace,
    state: &State,
    changes: &[Change],
    upstream: &[(&str, &Evidence)],
    mark: u64,
) -> Comparison {
    let folder = state.common_folder(changes);
    let sensitive = Globs::new(&workspace.settings.sensitive).unwrap_or_default();
    let mut writes: BTreeMap<Digest, Vec<(&Key, Option<Digest>)>> = BTreeMap::new();
    for change in changes.iter().filter(|change| change.action.writes()) {
        let is_sensitive = change.sensitive || sensitive.matches(&change.key.path);
        let value = Value::new(&change.key, change.after.as_ref(), &folder, is_sensitive);
        writes.entry(value.path).or_default().push((&change.key, value.content));
    }

    let mut plans = BTreeSet::new();
    let mut keys_by_entry: BTreeMap<&str, BTreeSet<&Key>> = BTreeMap::new();
    for (entry, evidence) in upstream {
        for Failure { plan, at, values } in evidence.failures() {
            // Secrets are not compared, so the first write of that path after the failure is suspect, whatever it holds.
            let is_first_since = workspace.promotion.configured_at.is_none_or(|configured_at| configured_at < *at);
            for failed in values {
                for (key, content) in writes.get(&failed.path).into_iter().flatten() {
                    if content.zip(failed.content).map_or(is_first_since, |(ours, theirs)| ours == theirs) {
                        plans.insert(*plan);
                        keys_by_entry.entry(entry).or_default().insert(key);
                    }
                }
            }
        }
    }
    Comparison { mark, plans, warnings: keys_by_entry.into_iter().map(|(entry, keys)| warning(entry, keys)).collect() }
}

/// Brings an open plan's warning up to date, and its status with it. Returns whether a failure is new to the plan.
pub fn update(edit: &mut Edit, id: PlanId, comparison: Comparison) -> Result<bool, Refusal> {
    let settings = edit.workspace.settings.clone();
    let plan = edit.plan_mut(id)?;
    let had_warning = plan.cautions.contains(&Caution::FailedUpstream);
    let is_news = add(plan, comparison);
    let is_withdrawn = had_warning && !plan.cautions.contains(&Caution::FailedUpstream);
    let status = plan.status_by_approvals(&settings);
    if status != plan.status {
        edit.move_to(id, status)?;
    }
    if is_news {
        edit.record(Event::UpstreamFailed(id));
    } else if is_withdrawn {
        edit.record(if status == Status::Approved { Event::PlanCleared(id) } else { Event::PlanProgressed(id) });
    }
    Ok(is_news)
}

/// Returns whether a failure is new to the plan.
pub(in crate::domain) fn add(plan: &mut Plan, Comparison { mark, plans, warnings }: Comparison) -> bool {
    let is_news = !plans.is_subset(&plan.failed_upstream.plans);
    let since = if is_news { Some(plan.updated_at) } else { plan.failed_upstream.since };
    if plans.is_empty() {
        plan.cautions.remove(&Caution::FailedUpstream);
        plan.failed_upstream = FailedUpstream { mark, ..FailedUpstream::default() };
    } else {
        plan.cautions.insert(Caution::FailedUpstream);
        plan.failed_upstream = FailedUpstream { mark, plans, since };
    }
    plan.diagnostics.retain(|diagnostic| diagnostic.code != Code::FailedUpstream);
    plan.diagnostics.extend(warnings);
    is_news
}

/// It names only the entry of `after`, since the plan's viewers may not be allowed to see the workspace that failed.
fn warning(entry: &str, keys: BTreeSet<&Key>) -> Diagnostic {
    let summary = format!("this plan writes what has failed a verification in {entry:?}, or in a stage before that");
    Diagnostic::warning(Code::FailedUpstream, summary).detail(format!(
        "See {}. A sensitive key counts by its path alone. Mend the configuration, or review the plan anew and apply \
         it by hand.",
        name_some(keys)
    ))
}
