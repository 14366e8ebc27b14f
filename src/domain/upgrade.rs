//! Fills in what the records of earlier formats did not keep. No other rule knows of those formats.

use std::collections::BTreeSet;

use super::plan::planning;
use super::policy::{SavedPolicy, freeze_name};
use super::promotion::evidence::{Touched, Trust};
use super::verification::WayBack;
use super::verification::health::{Check, Health};
use super::verification::instances::Instances;
use super::verification::verify::Subject;
use super::{Edit, Inputs, Kind, LastApply, Plan, Refusal, Trouble, Variables, Workspace};
use crate::model::{Code, Globs, Rules, State, Status, VerificationStatus};

/// Format 1 kept these facts only as diagnostics, and planned for drift from the newest configuration.
pub fn plan(plan: &mut Plan) {
    let is_note = |code: Code| matches!(code, Code::ConsulUnavailable | Code::Interrupted);
    let note = plan.diagnostics.iter().position(|found| !found.is_error() && is_note(found.code));
    if (plan.status.is_running() || plan.status.is_open())
        && let Some(note) = note
    {
        plan.waiting_for = Some(plan.diagnostics.remove(note));
    }
    plan.trouble = Trouble::among(&plan.diagnostics);
    plan.inputs.own_variables = plan.inputs.variables;
    if plan.kind == Kind::Repair && plan.status.is_running() && plan.outcome.is_none() {
        plan.inputs = Inputs::none(plan.inputs.generation);
    }
}

/// Format 1 stored a request's variables mixed into the workspace's. They are those in which the plan differs from
/// the workspace, unless the workspace's own has been `changed_since` the plan.
pub fn request_variables(
    plan: &mut Plan,
    used: &Variables,
    workspace: &Workspace,
    own: &Variables,
    changed_since: &BTreeSet<&str>,
) {
    let differing = used.0.iter().filter(|(name, value)| own.0.get(*name) != Some(value));
    let given = differing.map(|(name, _)| name).filter(|name| !changed_since.contains(name.as_str()));
    plan.inputs.request_variables = given.cloned().collect();
    plan.inputs.overridden_variables = plan.inputs.request_variables.clone();
    if changed_since.is_empty() {
        plan.inputs.own_variables = workspace.variables;
    }
}

/// Works the applied side out by going through the plans again. `history` is in the order in which they ended, and
/// holds those that changed the state or found no changes.
pub fn workspace(workspace: &mut Workspace, history: &[&Plan]) {
    let last_apply = workspace.last_apply.take();
    let mut replay = workspace.clone();
    for plan in history {
        replay.serial = plan.outcome.as_ref().map_or(0, |outcome| outcome.base_serial);
        let mut plan = Plan::clone(plan);
        if is_repair_with_configuration(&plan) {
            plan.kind = Kind::Push;
        }
        match plan.status {
            Status::NoChanges => replay.take_applied_side_from(&plan),
            _ => replay.note_apply(&plan, plan.updated_at, false),
        }
    }
    workspace.last_apply = last_apply.map(|last| LastApply { at: last.at, ..replay.last_apply.unwrap_or(last) });
    workspace.applied = replay.applied;
    workspace.half_applied = replay.half_applied;
    workspace.written_to = &replay.written_to & &workspace.marked;
    workspace.settings_version = 1;
}

/// Format 2 kept no evidence, and counted instances without naming them. `state` is the workspace's, and `passed` is
/// the state before its unverified apply, or the same if it has none.
pub fn promotion(edit: &mut Edit, passed: &State, state: &State) -> Result<(), Refusal> {
    let sensitive = Globs::new(&edit.workspace.settings.sensitive).unwrap_or_default();
    let touched = Touched::between(passed, state, &[], &sensitive);
    edit.change_evidence(|evidence| evidence.note_apply(&touched, Trust::AsRecorded));
    if std::mem::take(&mut edit.workspace.masks_change) {
        let overridden = Touched::between(&state.as_declared(), state, &[], &sensitive);
        edit.change_evidence(|evidence| evidence.note_apply(&overridden, Trust::Doubted));
    }
    for id in edit.plans_where(|plan| !plan.baseline.is_empty()) {
        edit.plan_to_store(id)?.baseline.iter_mut().for_each(name_instances);
    }
    let Some(mut unverified) = edit.workspace.unverified.clone() else { return Ok(()) };
    let mut plan = edit.plan(unverified.plan)?.clone();
    if let Some(verification) = &mut plan.verification {
        verification.checks.iter_mut().for_each(name_instances);
        edit.workspace.promotion.baseline.hold(&verification.checks);
        edit.plan_to_store(plan.id)?.verification = Some(verification.clone());
    }
    if unverified.status == VerificationStatus::Failed {
        edit.change_evidence(|evidence| evidence.fail(plan.id, plan.updated_at));
    }
    unverified.way_back = WayBack::from_last_apply(&edit.workspace, &plan);
    edit.workspace.promotion.datacenters = edit.workspace.datacenters_to_verify(&plan);
    edit.workspace.unverified = Some(unverified);
    Ok(())
}

/// Format 2 did not note whether a plan overwrites what others wrote. `overwrites` tells that of an open plan.
pub fn open_plan(edit: &mut Edit, plan: &Plan, overwrites: bool) -> Result<(), Refusal> {
    if is_repair_with_configuration(plan) {
        return planning::supersede(edit, plan.id, "a repair of drift no longer applies the configuration");
    }
    if let Some(outcome) = &mut edit.plan_to_store(plan.id)?.outcome {
        outcome.overwrites = overwrites;
    }
    Ok(())
}

/// Up to 0.2.0, only its name said that a policy was a spot freeze. Returns such a policy, marked as one.
pub fn spot_freeze(saved: &SavedPolicy) -> Option<SavedPolicy> {
    let policy = &saved.policy;
    if policy.spot_freeze || policy.judges() || saved.name != freeze_name(&policy.workspaces) {
        return None;
    }
    let mut marked = saved.clone();
    marked.policy.spot_freeze = true;
    Some(marked)
}

/// Format 1 planned for drift from the newest configuration.
fn is_repair_with_configuration(plan: &Plan) -> bool {
    plan.kind == Kind::Repair && plan.inputs.document.is_some()
}

/// The real instances stand in for these made-up ones from the first reading on, so that the count is still owed.
fn name_instances(check: &mut Check) {
    let registered = match (&check.subject, check.before.clone()) {
        (_, Err(_)) | (Subject::Probe(_), _) => return,
        (Subject::Service { .. }, Ok(count)) => (0..count).map(|number| (format!("#{number}"), true)).collect(),
        (Subject::Query(_), Ok(count)) => Health::Series(count).registered(),
    };
    check.instances = Instances::new(&registered.keys().cloned().collect(), &registered);
}

/// Format 2 let a workspace reach all of Consul, and let the entry `web` allow `web-admin/`. The workspace keeps what
/// its configuration names, and `in_use`: the paths that it manages, and those that `last_applied` read.
pub fn reach<'a>(workspace: &mut Workspace, last_applied: Option<&Plan>, in_use: impl Iterator<Item = &'a str>) {
    workspace.vouch_for_config();
    workspace.reach.applied_script = last_applied.and_then(|plan| Some(plan.outcome.as_ref()?.script));
    let Some(allowed) = &mut workspace.settings.allowed_prefixes else { return };
    let lost = lost_entries(allowed, in_use);
    if !lost.is_empty() {
        allowed.extend(lost);
        workspace.settings_version += 1;
    }
}

/// The folders and keys of `in_use` that `allowed` covered only as plain text.
fn lost_entries<'a>(allowed: &[String], in_use: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
    let rules = Rules { allowed_prefixes: Some(allowed.to_vec()), ..Rules::default() };
    let entry_for = |path: &str| {
        let old = allowed.iter().find(|entry| path.starts_with(*entry))?;
        let rest_of_segment = path[old.len()..].split_inclusive('/').next()?;
        Some(format!("{old}{rest_of_segment}"))
    };
    in_use.filter(|path| !rules.allows(path)).filter_map(entry_for).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freeze_of_an_earlier_release_is_known_by_its_name() {
        let saved = |name: &str| -> SavedPolicy {
            let policy = serde_json::json!({"workspaces": ["prod-*"], "freezes": [{"to": "2199-01-01"}]});
            serde_json::from_value(serde_json::json!({"name": name, "revision": null, "policy": policy})).unwrap()
        };
        let marked = spot_freeze(&saved(&freeze_name(&["prod-*".to_owned()]))).unwrap();
        assert!(marked.cover().is_spot_freeze && spot_freeze(&marked).is_none());
        assert!(spot_freeze(&saved("freeze-prod")).is_none());
    }

    #[test]
    fn an_entry_is_added_for_each_neighbour_that_is_in_use() {
        let in_use = ["web", "web/a", "web-admin/", "web-admin/a/b", "webport", "db/a", "never/allowed"];
        let lost = lost_entries(&["web".to_owned(), "db/".to_owned()], in_use.into_iter());
        assert_eq!(Vec::from_iter(lost), ["web-admin/", "webport"]);
    }
}
