//! The revert that follows a failed verification. It was approved along with the plans that it undoes.

use super::WayBack;
use crate::domain::plan::{planning, review};
use crate::domain::{Edit, Goal, Kind, Plan, PlanId, Refusal, Trouble, Workspace};
use crate::model::{OnFailure, Status};

/// With the pauses between them, about a quarter of an hour.
const MOST_TRIES: u32 = 20;

impl WayBack {
    /// For the workspace's last apply, if that was approved with a revert.
    pub(in crate::domain) fn from_last_apply(workspace: &Workspace, plan: &Plan) -> Option<Self> {
        let last = workspace.last_apply.as_ref().filter(|last| last.plan == plan.id && reverts_itself(plan))?;
        Some(Self {
            plans: vec![plan.id],
            applied: last.applied_before.clone(),
            half_applied: last.half_applied_before,
        })
    }
}

impl Workspace {
    /// What the automatic revert of this plan is to undo, if that is still wanted.
    pub fn way_back_from(&self, plan: PlanId) -> Option<&WayBack> {
        self.unverified.as_ref()?.way_back.as_ref().filter(|way_back| way_back.plans.contains(&plan))
    }

    /// The plans whose writes this one takes back for good. A pinned revert only hides them.
    pub fn undone_by(&self, plan: &Plan) -> Vec<PlanId> {
        let Goal::Before(named) = plan.kind.goal() else { return Vec::new() };
        match self.way_back_from(named) {
            Some(way_back) if plan.kind.is_recovery() => way_back.plans.clone(),
            _ => vec![named],
        }
    }
}

/// Plans the automatic revert, unless one is under way or none is wanted any more.
pub fn plan(edit: &mut Edit) -> Result<(), Refusal> {
    let Some(unverified) = edit.workspace.unverified.clone() else { return Ok(()) };
    let newest = unverified.way_back.as_ref().and_then(|way_back| way_back.plans.last().copied());
    let (Some(tries), Some(newest)) = (unverified.revert_tries, newest) else { return Ok(()) };
    if !unstarted_reverts(edit).is_empty() || !edit.plans_where(is_applying_revert).is_empty() {
        return Ok(());
    }
    if tries >= MOST_TRIES {
        set_tries(edit, None);
        return Ok(());
    }
    set_tries(edit, Some(tries + 1));
    let mut revert = planning::draft(edit, Kind::Recovery(newest));
    for id in unverified.way_back.into_iter().flat_map(|way_back| way_back.plans) {
        if let Some(verification) = &mut edit.plan_mut(id)?.verification {
            verification.revert = Some(revert.id);
            revert.comment = format!("Automatic revert\nThe plan is undone, since {}.", verification.in_words());
        }
    }
    planning::queue(edit, revert).map(drop)
}

/// For a verification that has just failed.
pub(super) fn begin(edit: &mut Edit) -> Result<(), Refusal> {
    if edit.workspace.unverified.as_ref().is_some_and(|unverified| unverified.way_back.is_some()) {
        set_tries(edit, Some(0));
    }
    plan(edit)
}

/// For a plan of the configuration that has written on top of a change that has not passed.
pub(super) fn include(edit: &mut Edit, plan: &Plan) -> Result<(), Refusal> {
    // The earlier change cannot be undone without this one, so both need the approval to be undone.
    if !reverts_itself(plan) {
        return call_off(edit);
    }
    if let Some(way_back) = edit.workspace.unverified.as_mut().and_then(|unverified| unverified.way_back.as_mut()) {
        way_back.plans.push(plan.id);
    }
    Ok(())
}

/// For plans that a revert has undone.
pub(super) fn exclude(edit: &mut Edit, undone: &[PlanId]) {
    let Some(unverified) = &mut edit.workspace.unverified else { return };
    if let Some(way_back) = &mut unverified.way_back {
        way_back.plans.retain(|id| !undone.contains(id));
    }
    if unverified.way_back.take_if(|way_back| way_back.plans.is_empty()).is_some() {
        unverified.revert_tries = None;
    }
}

/// A revert that is being applied goes on.
pub(in crate::domain) fn call_off(edit: &mut Edit) -> Result<(), Refusal> {
    if let Some(unverified) = &mut edit.workspace.unverified {
        unverified.way_back = None;
        unverified.revert_tries = None;
    }
    cancel_unstarted(edit)
}

/// For a verification that runs again. Its way back stays, in case it fails once more.
pub(super) fn put_off(edit: &mut Edit) -> Result<(), Refusal> {
    set_tries(edit, None);
    cancel_unstarted(edit)
}

pub(super) fn cancel_unstarted(edit: &mut Edit) -> Result<(), Refusal> {
    unstarted_reverts(edit).into_iter().try_for_each(|id| review::cancel(edit, id))
}

/// For an automatic revert whose status has changed. Returns whether another should be tried.
pub(in crate::domain) fn after_status_change(edit: &mut Edit, status: Status, trouble: Option<Trouble>) -> bool {
    match (status, trouble) {
        (Status::Stale, None) | (Status::Errored, Some(Trouble::ConsulUnavailable)) => true,
        _ if status.is_running() || status.is_open() => false,
        _ => {
            set_tries(edit, None);
            false
        }
    }
}

/// For an automatic revert that will not apply itself. Nothing may go on waiting for it as if it would.
pub(in crate::domain) fn leave_to_a_person(edit: &mut Edit) {
    set_tries(edit, None);
}

fn reverts_itself(plan: &Plan) -> bool {
    plan.verify.as_ref().is_some_and(|verify| verify.on_failure == OnFailure::Revert)
}

fn unstarted_reverts(edit: &Edit) -> Vec<PlanId> {
    edit.plans_where(|plan| plan.kind.is_recovery() && (plan.status.is_being_made() || plan.status.is_open()))
}

fn is_applying_revert(plan: &Plan) -> bool {
    plan.kind.is_recovery() && plan.status == Status::Applying
}

fn set_tries(edit: &mut Edit, tries: Option<u32>) {
    if let Some(unverified) = &mut edit.workspace.unverified {
        unverified.revert_tries = tries;
    }
}
