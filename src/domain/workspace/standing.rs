//! A workspace at a glance.

use crate::domain::apply::blocker::Blocker;
use crate::domain::promotion::RevertedFailure;
use crate::domain::{Kind, Plan, Workspace};
use crate::model::{Status, SyncStatus, VerificationStatus};

#[derive(Debug, PartialEq)]
pub struct Standing {
    pub status: SyncStatus,
    /// Why it is `failing`, `out_of_sync` or `waiting_for_approval`.
    pub reason: Option<String>,
}

impl Standing {
    /// `latest` is the newest plan that is not speculative. `open` is the newest open one, and `blockers` are its.
    pub fn of(workspace: &Workspace, latest: Option<&Plan>, open: Option<&Plan>, blockers: &[Blocker]) -> Self {
        let (status, reason) = if workspace.apply.as_ref().is_some_and(|apply| !apply.abandoned) {
            return Self { status: SyncStatus::Applying, reason: None };
        } else if let Some(fault) = fault(workspace, latest) {
            (SyncStatus::Failing, Some(fault))
        } else if let Some(plan) = open {
            (SyncStatus::WaitingForApproval, Some(why_waiting(plan, blockers)))
        } else if let Some(fault) = fault_that_a_plan_mends(workspace, latest) {
            (SyncStatus::Failing, Some(fault))
        } else if workspace.drift.is_some() {
            (SyncStatus::Drifted, None)
        } else if let Some(unapplied) = workspace.unapplied() {
            (SyncStatus::OutOfSync, Some(unapplied))
        } else if !workspace.overdue.is_empty() {
            (SyncStatus::OutOfSync, None)
        } else {
            (SyncStatus::InSync, None)
        };
        let overdue =
            workspace.overdue.iter().map(|plan| format!("the overrides of plan {plan} have outlasted their time"));
        let reasons = Vec::from_iter(reverted_failure(workspace).into_iter().chain(reason).chain(overdue));
        Self { status, reason: (!reasons.is_empty()).then(|| reasons.join("; ")) }
    }
}

fn why_waiting(plan: &Plan, blockers: &[Blocker]) -> String {
    if blockers.is_empty() {
        return format!("plan {} is approved, and waits for someone to apply it", plan.id);
    }
    Vec::from_iter(blockers.iter().map(Blocker::to_string)).join("; ")
}

fn reverted_failure(workspace: &Workspace) -> Option<String> {
    let RevertedFailure { plan, revert, is_automatic } = workspace.promotion.reverted_failure?;
    let how = if is_automatic { "reverted automatically" } else { "reverted" };
    (!workspace.is_desired_applied())
        .then(|| format!("plan {plan} failed its verification, and was {how} by plan {revert}"))
}

fn fault(workspace: &Workspace, latest: Option<&Plan>) -> Option<String> {
    let abandoned = workspace.apply.as_ref().map(|apply| format!("the apply of plan {} was abandoned", apply.plan));
    let source =
        workspace.source_status.errors.first().map(|error| format!("its source has an error: {}", error.summary));
    let unreadable = workspace.unreadable.as_ref().map(|why| format!("its keys cannot be read: {why}"));
    let went_wrong = latest
        .filter(|plan| matches!(plan.status, Status::Errored | Status::Failed))
        // A mistyped override has written nothing, and says nothing of the workspace.
        .filter(|plan| !(plan.kind.goal().is_narrow() && plan.status == Status::Errored))
        .filter(|plan| plan.kind != Kind::Repair || workspace.drift.is_some())
        .map(|plan| format!("plan {} {}", plan.id, plan.status));
    abandoned.or(source).or(unreadable).or(went_wrong)
}

fn fault_that_a_plan_mends(workspace: &Workspace, latest: Option<&Plan>) -> Option<String> {
    let behind = latest.filter(|plan| plan.is_behind()).map(|_| "the database is behind Consul".to_owned());
    let harm = workspace.unverified.as_ref().filter(|unverified| unverified.status == VerificationStatus::Failed);
    let undelivered = workspace.delivery.as_ref().filter(|delivery| delivery.status == VerificationStatus::Failed);
    behind
        .or(harm.map(|unverified| format!("plan {} failed its verification", unverified.plan)))
        .or(undelivered.map(|delivery| format!("plan {} did not leave the services healthy", delivery.plan)))
        .or(workspace.half_applied.map(|plan| format!("plan {plan} is only partly applied")))
}
