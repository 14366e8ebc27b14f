//! Releasing overrides whose time is up. The release is tried until it is applied, or until a person has to decide.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::domain::plan::planning;
use crate::domain::{Edit, Goal, Kind, Plan, PlanId, Refusal};
use crate::model::Status;

#[derive(Debug, PartialEq)]
pub enum Release {
    After(Duration),
    UnderWay,
    Over,
}

/// `id` made the overrides, and `is_held` says whether any of them still stands. The edit must know its last release.
pub fn release(edit: &mut Edit, id: PlanId, is_held: bool) -> Result<Release, Refusal> {
    let Some(mut expiry) = edit.plan(id)?.expiry else { return Ok(Release::Over) };
    if !is_held {
        edit.workspace.overdue.remove(&id);
        return Ok(Release::Over);
    } else if edit.workspace.overdue.contains(&id) {
        return Ok(Release::Over);
    } else if edit.now < expiry.at {
        return Ok(Release::After(expiry.at.duration_since(edit.now).unsigned_abs()));
    }
    if let Some(last) = expiry.release.and_then(|release| edit.plan(release).ok()) {
        if last.status.is_running() || last.status.is_open() {
            return Ok(Release::UnderWay);
        } else if !last.status.has_ended_badly() || is_called_off(last) {
            return Ok(Release::Over);
        }
    }
    let mut release = planning::draft(edit, Kind::Expiry(id));
    release.comment = format!("Release the overrides of plan {id}, whose time is up");
    // It touches only keys that the workspace holds already.
    release.inputs.is_vouched = true;
    expiry.release = Some(planning::queue(edit, release)?);
    edit.plan_to_store(id)?.expiry = Some(expiry);
    Ok(Release::UnderWay)
}

/// Notes the end of a release of the overrides that `made_by` made. Returns whether they now wait for a person.
pub(in crate::domain) fn note_end(edit: &mut Edit, release: PlanId, made_by: PlanId) -> Result<bool, Refusal> {
    let release = edit.plan(release)?;
    if !release.status.has_ended_badly() {
        return Ok(false);
    } else if is_called_off(release) {
        return Ok(true);
    }
    let has_stopped = matches!(release.status, Status::Stale | Status::Failed);
    let is_tried_again = release.has_missed_consul() || (has_stopped && !release.is_behind());
    if !is_tried_again {
        edit.workspace.overdue.insert(made_by);
    }
    Ok(!is_tried_again)
}

/// The plans whose overrides need another look after `applied`, which may have ended them.
/// If it may have undone the drift that kept them, their release is tried again.
pub(in crate::domain) fn overdue_after(edit: &mut Edit, applied: &Plan) -> BTreeSet<PlanId> {
    let may_have_repaired = applied.kind.goal() == Goal::State || applied.kind == Kind::Requested(Goal::Overrides);
    if may_have_repaired { std::mem::take(&mut edit.workspace.overdue) } else { edit.workspace.overdue.clone() }
}

fn is_called_off(release: &Plan) -> bool {
    release.canceled_by.is_some() || matches!(release.status, Status::Rejected | Status::Canceled)
}
