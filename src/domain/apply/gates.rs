//! Whether someone may apply a plan now, and what a plan does that would have applied itself.

use jiff::Timestamp;

use super::blocker::Blocker;
use super::blockers::{self, Surroundings};
use super::partner_not_ready::{PartnerNotReady, Why};
use crate::domain::{Actor, Caution, Edit, Event, Permission, Plan, PlanId, Refusal, SYSTEM, Workspace};
use crate::model::{Code, Diagnostic};

#[derive(Clone, Copy)]
pub enum Applier<'a> {
    Person(&'a Actor),
    /// Whoever started the rollout, which they could do only with the right to apply this plan.
    Rollout(&'a str),
    /// Whoever chose the time, under the same condition.
    Schedule(&'a str),
    AutoApply,
}

pub fn may_apply(
    workspace: &Workspace,
    plan: &Plan,
    around: &Surroundings,
    by: Applier<'_>,
    now: Timestamp,
) -> Result<(), Refusal> {
    plan.check_open("applied")?;
    if let Applier::Person(actor) = by {
        actor.may(plan.kind.goal().permission_to_apply(), &workspace.name)?;
    }
    let first = blockers::of_plan(workspace, plan, around, now).into_iter().find(|blocker| by.is_stopped_by(blocker));
    match first {
        Some(blocker) => Err(by.refusal(blocker)),
        // Whatever changes the workspace also makes its open plans stale. This is the check that the promise rests on.
        None if workspace.is_as_found_by(plan) => Ok(()),
        None => Err(Refusal::Stale { verb: "applied", causes: Vec::new() }),
    }
}

/// Whether a plan that waits its turn has no reason yet to try again, or to give up.
pub fn keeps_waiting(workspace: &Workspace, plan: &Plan, around: &Surroundings, now: Timestamp) -> bool {
    plan.wants_to_apply_itself(&workspace.settings) && waits_out(plan, &blockers::of_plan(workspace, plan, around, now))
}

/// Whether a plan that would apply itself tries again once these blockers are gone. If not, it is left to a person.
fn waits_out(plan: &Plan, blockers: &[Blocker]) -> bool {
    let is_worth_waiting_for = |blocker: &Blocker| match blocker {
        // Lifting a lock must start no apply that nobody expects, but neither harm nor an override must outlast it.
        Blocker::Locked { .. } => plan.kind.follows_from_earlier_plan(),
        Blocker::HandOver(PartnerNotReady { why: Why::Locked, .. }) => false,
        Blocker::Order(_) | Blocker::Freeze(_) | Blocker::JobIsHeld { .. } | Blocker::HandOver(_) => true,
        other => !other.needs_person(),
    };
    // The lock may be lifted, and the values may pass upstream, before the plan's turn comes.
    let may_pass_meanwhile =
        |blocker: &Blocker| matches!(blocker, Blocker::Locked { .. } | Blocker::Warning(Caution::FailedUpstream));
    blockers.iter().any(is_worth_waiting_for)
        && blockers.iter().all(|blocker| is_worth_waiting_for(blocker) || may_pass_meanwhile(blocker))
}

/// For a plan that was to apply itself, and was refused.
pub fn hold_back(edit: &mut Edit, id: PlanId, around: &Surroundings, refusal: &Refusal) -> Result<(), Refusal> {
    let plan = edit.plan(id)?;
    if waits_out(plan, &blockers::of_plan(&edit.workspace, plan, around, edit.now)) {
        return wait_its_turn(edit, id);
    }
    let note = Diagnostic::warning(Code::Interrupted, "the plan did not start to apply by itself");
    let note = match refusal {
        // Any viewer reads the note, and these may tell of other workspaces. The plan's blockers say what holds now.
        Refusal::Blocked(Blocker::Order(_) | Blocker::RolloutHalted(_) | Blocker::JobIsHeld { .. }) => note,
        _ => note.detail(format!("At the time, {refusal}")),
    };
    leave_note(edit, id, note, false)
}

/// Leaves it to the conductor to start the plan's apply.
pub(in crate::domain) fn wait_its_turn(edit: &mut Edit, id: PlanId) -> Result<(), Refusal> {
    leave_note(edit, id, Diagnostic::warning(Code::Waiting, "the plan will apply itself when it may"), true)
}

fn leave_note(edit: &mut Edit, id: PlanId, note: Diagnostic, waits_its_turn: bool) -> Result<(), Refusal> {
    if edit.plan(id)?.waiting_for.as_ref() != Some(&note) {
        let plan = edit.plan_mut(id)?;
        plan.waiting_for = Some(note);
        plan.waits_its_turn = waits_its_turn;
        edit.record(Event::PlanHeldBack(id));
    }
    Ok(())
}

/// For a plan that waited its turn, and would no longer apply itself.
pub fn stop_waiting(edit: &mut Edit, id: PlanId) -> Result<(), Refusal> {
    let plan = edit.plan_mut(id)?;
    plan.waiting_for = None;
    plan.waits_its_turn = false;
    edit.record(Event::PlanProgressed(id));
    Ok(())
}

impl<'a> Applier<'a> {
    pub fn subject(self) -> &'a str {
        match self {
            Self::Person(actor) => &actor.subject,
            Self::Rollout(subject) | Self::Schedule(subject) => subject,
            Self::AutoApply => SYSTEM,
        }
    }

    /// A person is told nothing of workspaces that they may not view.
    pub fn refusal(self, blocker: Blocker) -> Refusal {
        Refusal::Blocked(if let Self::Person(actor) = self { blocker.seen_by(actor) } else { blocker })
    }

    pub fn is_stopped_by(self, blocker: &Blocker) -> bool {
        match self {
            Self::Person(actor) => match blocker {
                Blocker::HandOver(PartnerNotReady { workspace, why: Why::Unasked, .. }) => {
                    !actor.can(Permission::Apply, workspace)
                }
                other => !other.can_go_ahead(),
            },
            Self::Rollout(_) => *blocker != Blocker::RolloutTurn,
            Self::Schedule(_) => !matches!(blocker, Blocker::RolloutTurn | Blocker::RolloutNotStarted),
            Self::AutoApply => true,
        }
    }
}
