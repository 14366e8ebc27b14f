//! Recording what the watcher has found, and deciding when to plan a repair.

use std::time::Duration;

use jiff::Timestamp;

use crate::domain::plan::planning;
use crate::domain::{Drift, DriftPlans, Edit, Event, Kind, Plan, Refusal, Workspace};
use crate::model::retry::{doubling, nth_pause};
use crate::model::{OnDrift, Status};

/// The pause before the second repair. It doubles with each one after, while drift keeps coming back.
pub const FIRST_BACK_OFF: Duration = Duration::from_secs(5);
const LONGEST_BACK_OFF: Duration = Duration::from_mins(15);
const WHILE_BUSY: Duration = Duration::from_millis(500);

/// What one look at Consul has shown.
pub enum Sighting {
    NoDrift,
    Drift(Drift),
    /// With the reason.
    Unreadable(String),
}

#[derive(Debug, PartialEq)]
pub enum Repair {
    Queued,
    NotWanted,
    After(Duration),
}

/// Whether a reading of Consul that was made for `then` says anything about `now`.
pub fn is_comparable(now: &Workspace, then: &Workspace) -> bool {
    now.apply.is_none()
        && now.settings.on_drift != OnDrift::Off
        && now.state == then.state
        && (now.serial, &now.settings.cluster, &now.settings.ignore, now.settings.whitespace)
            == (then.serial, &then.settings.cluster, &then.settings.ignore, then.settings.whitespace)
}

/// Whether recording it would change the workspace.
pub fn is_news(workspace: &Workspace, sighting: &Sighting) -> bool {
    let known = workspace.drift.as_ref().map(|drift| (drift.fingerprint, drift.is_marker_missing));
    match sighting {
        // An outage is worded differently from try to try.
        Sighting::Unreadable(_) => workspace.unreadable.is_none(),
        _ if workspace.unreadable.is_some() => true,
        Sighting::NoDrift => known.is_some(),
        Sighting::Drift(drift) => known != Some((drift.fingerprint, drift.is_marker_missing)),
    }
}

pub fn record(edit: &mut Edit, sighting: Sighting) {
    edit.workspace.unreadable = None;
    match sighting {
        Sighting::Unreadable(why) => edit.workspace.unreadable = Some(why),
        _ if !is_news(&edit.workspace, &sighting) => {}
        Sighting::NoDrift => clear(edit),
        Sighting::Drift(drift) => {
            edit.workspace.drift = Some(drift);
            edit.record(Event::DriftDetected);
        }
    }
}

pub fn plan_repair(edit: &mut Edit) -> Result<Repair, Refusal> {
    if !wants_repair(&edit.workspace) {
        return Ok(Repair::NotWanted);
    }
    let now = edit.now;
    let (streak, due) = edit.workspace.drift_plans.as_ref().map_or((0, now), |plans| back_off(plans, now));
    if due > now {
        return Ok(Repair::After(due.duration_since(now).unsigned_abs()));
    }
    let being_made = edit.plans_where(|plan| matches!(plan.status, Status::Queued | Status::Planning));
    if edit.workspace.apply.is_some() || !being_made.is_empty() {
        return Ok(Repair::After(WHILE_BUSY));
    }
    supersede_repairs(edit, "Consul has drifted further, and a newer plan shows all of it")?;
    edit.workspace.drift_plans = Some(DriftPlans { streak: streak + 1, last: now });
    planning::queue(edit, planning::draft(edit, Kind::Repair)).map(|_| Repair::Queued)
}

pub(in crate::domain) fn wants_repair(workspace: &Workspace) -> bool {
    workspace.drift.is_some() && workspace.settings.on_drift == OnDrift::Plan
}

/// Whether applying the whole plan leaves none of the known drift. Where that is not plain, the watcher will say.
pub(in crate::domain) fn is_ended_by(workspace: &Workspace, plan: &Plan) -> bool {
    let (Some(drift), Some(outcome)) = (&workspace.drift, &plan.outcome) else { return false };
    let may_leave_strays = plan.kind.is_requested_repair() && !plan.deletes_strays;
    if may_leave_strays {
        return outcome.summary.drift >= drift.count;
    }
    !plan.kind.goal().is_narrow()
        || (outcome.summary.drift >= drift.count && drift.paths.iter().all(|path| outcome.paths.contains(path)))
}

pub(in crate::domain) fn clear(edit: &mut Edit) {
    if edit.workspace.drift.take().is_some() {
        edit.record(Event::DriftCleared);
    }
}

pub(in crate::domain) fn supersede_repairs(edit: &mut Edit, cause: &str) -> Result<(), Refusal> {
    let open = edit.plans_where(|plan| plan.kind == Kind::Repair && plan.status.is_open());
    open.into_iter().try_for_each(|id| planning::supersede(edit, id, cause))
}

/// The streak, which a long calm ends, and when the next repair may start.
fn back_off(plans: &DriftPlans, now: Timestamp) -> (u32, Timestamp) {
    let pause = nth_pause(doubling(FIRST_BACK_OFF, LONGEST_BACK_OFF), plans.streak.saturating_sub(1));
    if now > plans.last + pause + LONGEST_BACK_OFF { (0, now) } else { (plans.streak, plans.last + pause) }
}
