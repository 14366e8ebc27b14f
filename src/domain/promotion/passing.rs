//! How applies and verdicts change what has passed.

use std::collections::BTreeSet;

use super::Passed;
use super::evidence::{Touched, Trust};
use crate::domain::verification::health::Baseline;
use crate::domain::{Edit, Goal, Kind, Plan, PlanId, Workspace};
use crate::model::{Status, VerificationStatus};

impl Workspace {
    /// Whether an apply can change the evidence. Most workspaces never have any, and are spared the comparison.
    pub fn keeps_evidence(&self, plan: &Plan) -> bool {
        self.settings.verify.is_some()
            || plan.verify.is_some()
            || self.unverified.is_some()
            || self.promotion.has_unpassed_values()
            || self.override_count > 0
            || plan.kind.pins()
    }

    /// Whether it has been given a change that has failed, or has yet to pass.
    pub fn holds_back_a_change(&self) -> bool {
        self.unverified.is_some() || self.promotion.has_unpassed_values() || self.promotion.reverted_failure.is_some()
    }

    /// Whether this plan is worth applying even with no changes, since values are in Consul that nobody has verified.
    pub fn needs_verification_by(&self, plan: &Plan) -> bool {
        plan.kind.applies_configuration()
            && self.settings.verify.is_some()
            && self.unverified.is_none()
            && self.promotion.unpassed_live > 0
    }

    /// The datacenters in which the plan's verification watches the services.
    pub fn datacenters_to_verify(&self, plan: &Plan) -> BTreeSet<String> {
        let all = plan.outcome.iter().flat_map(|outcome| &outcome.datacenters);
        let is_affected = |is_written: bool| is_written || plan.summary().writes() == 0;
        let own = all.filter(|(_, is_written)| is_affected(**is_written)).map(|(name, _)| name);
        own.chain(&self.promotion.datacenters).cloned().collect()
    }
}

/// Whether a plan that has just been made would try values that have not passed. With `has_steps`, it replaces
/// instances, and each of those takes all that Consul holds.
pub(in crate::domain) fn tries_values(edit: &Edit, plan: &Plan, touched: &[Touched], has_steps: bool) -> bool {
    let workspace = &edit.workspace;
    let mut after = edit.evidence().clone();
    after.note_apply(touched, trust(workspace, plan));
    let is_watching = workspace.unverified.as_ref().is_some_and(|it| it.status == VerificationStatus::Running);
    let spreads_untried_values = has_steps && (after.live_count() > 0 || is_watching);
    match plan.kind.goal() {
        // The services may well be down until their keys are back.
        Goal::State if plan.kind.is_requested_repair() => spreads_untried_values,
        Goal::Configuration => plan.summary().writes() > 0 || after.live_count() > 0 || workspace.unverified.is_some(),
        Goal::Before(_) => after.live_count() > 0,
        Goal::State | Goal::Overrides | Goal::Pinned(_) => after.has_live_among(touched) || spreads_untried_values,
        Goal::Nothing => false,
    }
}

/// For a plan that has just changed the state, before the workspace records it as its last apply.
pub(in crate::domain) fn note_apply(edit: &mut Edit, plan: &Plan, touched: &[Touched]) {
    let workspace = &edit.workspace;
    let trust = trust(workspace, plan);
    // Taking `verify` away must release nothing, so values pass unverified only while no others are in doubt.
    let passes_unverified = workspace.settings.verify.is_none()
        && !plan.tries_values()
        && workspace.unverified.is_none()
        && workspace.promotion.unpassed_live == 0;
    let is_whole = plan.status == Status::Applied;
    edit.change_evidence(|evidence| {
        evidence.note_apply(touched, trust);
        if is_whole && plan.kind.goal() == Goal::Nothing {
            evidence.note_destroy();
        } else if passes_unverified {
            evidence.pass();
        }
    });
    if is_whole && plan.kind.applies_configuration() {
        edit.workspace.promotion.configured_at = Some(edit.now);
    }
}

/// `baseline` is the health that later applies are measured against.
pub(in crate::domain) fn note_pass(edit: &mut Edit, plan: PlanId, baseline: Baseline) {
    edit.change_evidence(|evidence| {
        evidence.pass();
        evidence.withdraw_failure(plan);
    });
    let Workspace { promotion, applied, half_applied, .. } = &mut edit.workspace;
    promotion.baseline = baseline;
    promotion.datacenters.clear();
    if let Some(applied) = applied
        && half_applied.is_none()
        && !promotion.has_unpassed_values()
    {
        let config_version = applied.inputs.config_version;
        promotion.passed = Some(Passed { plan, at: edit.now, config_version, commit: applied.inputs.commit.clone() });
    }
}

fn trust(workspace: &Workspace, plan: &Plan) -> Trust {
    let has_failed = workspace.unverified.as_ref().is_some_and(|it| it.status == VerificationStatus::Failed);
    let had_all_passed = workspace.last_apply.as_ref().is_some_and(|last| last.had_all_passed_before);
    match plan.kind {
        Kind::Requested(Goal::Before(_)) if had_all_passed => Trust::Passed,
        Kind::Requested(Goal::Pinned(_)) => Trust::Doubted,
        Kind::Requested(Goal::Overrides) if has_failed => Trust::Doubted,
        _ => Trust::AsRecorded,
    }
}
