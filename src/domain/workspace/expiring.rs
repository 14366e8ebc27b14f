//! Releasing overrides whose time is up. The release is tried until it is applied, or until a person has to decide.

use std::time::Duration;

use crate::domain::plan::planning;
use crate::domain::{Edit, Kind, Plan, PlanId, Refusal};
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
        return Ok(Release::Over);
    } else if edit.now < expiry.at {
        return Ok(Release::After(expiry.at.duration_since(edit.now).unsigned_abs()));
    }
    if let Some(last) = expiry.release.and_then(|release| edit.plan(release).ok()) {
        if last.status.is_running() || last.status.is_open() {
            return Ok(Release::UnderWay);
        } else if !is_tried_again(last) {
            return Ok(Release::Over);
        }
    }
    let mut release = planning::draft(edit, Kind::Expiry(id));
    release.comment = format!("The time of plan {id}'s overrides is up");
    // It touches only keys that the workspace holds already.
    release.inputs.is_vouched = true;
    expiry.release = Some(planning::queue(edit, release)?);
    edit.plan_to_store(id)?.expiry = Some(expiry);
    Ok(Release::UnderWay)
}

/// Whether a release has ended for a reason that a new plan may not meet.
pub(in crate::domain) fn is_tried_again(release: &Plan) -> bool {
    let has_stopped = matches!(release.status, Status::Stale | Status::Failed) && release.canceled_by.is_none();
    release.has_missed_consul() || (has_stopped && !release.is_behind())
}
