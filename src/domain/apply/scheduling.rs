//! Applying a plan at a chosen time. It happens once, within 15 minutes of that time, and only if every gate is open.

use jiff::Timestamp;

use super::blocker::Blocker;
use super::schedule::{LONGEST_DELAY, Schedule};
use crate::domain::{Edit, Event, PlanId, Refusal};
use crate::model::{Code, Diagnostic};

/// It replaces an earlier time. The plan need not be approved yet, since the gates are checked when the time comes.
pub fn schedule(edit: &mut Edit, id: PlanId, at: Timestamp) -> Result<(), Refusal> {
    edit.plan(id)?.check_open("scheduled")?;
    let schedule = Schedule { at, by: edit.subject.clone(), since: edit.now };
    let plan = edit.plan_mut(id)?;
    plan.schedule = Some(schedule);
    plan.waiting_for = None;
    plan.waits_its_turn = false;
    edit.record(Event::Scheduled(id, at));
    Ok(())
}

/// The plan stays open, and waits for a person.
pub fn unschedule(edit: &mut Edit, id: PlanId) -> Result<(), Refusal> {
    edit.plan(id)?.check_open("unscheduled")?;
    if let Some(schedule) = edit.plan_mut(id)?.schedule.take() {
        edit.record(Event::Unscheduled(id, schedule.at));
    }
    Ok(())
}

/// Says on the plan, and to the receivers, that the time `at` has come to nothing. The time may be its rollout's.
pub fn miss(edit: &mut Edit, id: PlanId, at: Timestamp, why: &str) -> Result<(), Refusal> {
    let plan = edit.plan_mut(id)?;
    plan.schedule = None;
    plan.diagnostics.retain(|note| note.code != Code::ScheduleMissed);
    plan.diagnostics
        .push(Diagnostic::warning(Code::ScheduleMissed, format!("it was not applied at {at:.0}")).detail(why));
    edit.record(Event::ScheduleMissed(id, at));
    Ok(())
}

/// Whether the blocker may clear while there is still time to start.
pub fn waits_out(schedule: &Schedule, blocker: &Blocker) -> bool {
    let last_start = schedule.at + LONGEST_DELAY;
    match blocker {
        Blocker::Freeze(freeze) => freeze.until.is_some_and(|end| end <= last_start),
        other => !other.needs_person(),
    }
}

/// Why a start was refused, for any viewer of the plan. So it tells nothing of other workspaces.
pub fn reason(refusal: &Refusal) -> String {
    match refusal {
        Refusal::Blocked(Blocker::Order(_)) => "At the time, a stage before it was not ready.".to_owned(),
        Refusal::Blocked(Blocker::RolloutHalted(_)) => "At the time, its rollout was halted.".to_owned(),
        other => format!("At the time, {other}"),
    }
}
