//! What a workspace records for the stages after it: what has passed, and what has yet to.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::evidence::{Evidence, Touched, Trust};
use super::health::Baseline;
use super::verify::Verify;
use super::{Blob, Commit, Edit, Goal, Kind, Plan, PlanId, Workspace};
use crate::model::{OnFailure, Status, VerificationStatus};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Promotion {
    pub evidence: Option<Blob<Evidence>>,
    /// These three sum the evidence up, so that the order can be judged without reading it.
    pub unpassed_live: usize,
    pub unpassed_hidden: usize,
    pub failure_mark: u64,
    pub passed: Option<Passed>,
    pub baseline: Baseline,
    /// Where something has been written since a verification last passed. The next one watches there too.
    pub datacenters: BTreeSet<String>,
    /// A failed change that is out of Consul again, and still in the configuration.
    pub reverted_failure: Option<RevertedFailure>,
    /// When a plan of the configuration was last applied.
    pub configured_at: Option<Timestamp>,
}

/// The applied inputs that last passed as a whole.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Passed {
    /// The plan whose verification passed them.
    pub plan: PlanId,
    pub at: Timestamp,
    pub config_version: Option<u64>,
    pub commit: Option<Commit>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RevertedFailure {
    pub plan: PlanId,
    pub revert: PlanId,
    pub is_automatic: bool,
}

impl Promotion {
    pub(super) fn sum_up(&mut self, evidence: &Evidence) {
        self.unpassed_live = evidence.live_count();
        self.unpassed_hidden = evidence.hidden_count();
        self.failure_mark = evidence.failure_mark();
    }

    pub fn has_unpassed_values(&self) -> bool {
        self.unpassed_live + self.unpassed_hidden > 0
    }
}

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

/// How a plan that has just been made will be verified, if it is applied.
pub(super) fn verify_for(edit: &Edit, plan: &Plan, touched: &[Touched]) -> Option<Verify> {
    let workspace = &edit.workspace;
    let verify = workspace.settings.verify.clone()?;
    let mut after = edit.evidence().clone();
    after.note_apply(touched, trust(workspace, plan));
    let is_verified = match plan.kind.goal() {
        _ if plan.kind.is_speculative() => false,
        Goal::Configuration => plan.summary().writes() > 0 || after.live_count() > 0 || workspace.unverified.is_some(),
        Goal::Before(_) => after.live_count() > 0,
        Goal::State | Goal::Overrides | Goal::Pinned(_) => after.has_live_among(touched),
        Goal::Nothing => false,
    };
    // Any other plan is someone's answer to trouble, and must not be undone by that same trouble.
    let on_failure = if plan.kind.applies_configuration() { verify.on_failure } else { OnFailure::Report };
    is_verified.then_some(Verify { on_failure, ..verify })
}

/// For a plan that has just changed the state, before the workspace records it as its last apply.
pub(super) fn note_apply(edit: &mut Edit, plan: &Plan, touched: &[Touched]) {
    let workspace = &edit.workspace;
    let trust = trust(workspace, plan);
    // Taking `verify` away must release nothing, so values pass unverified only while no others are in doubt.
    let passes_unverified = workspace.settings.verify.is_none()
        && plan.verify.is_none()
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
pub(super) fn note_pass(edit: &mut Edit, plan: PlanId, baseline: Baseline) {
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
