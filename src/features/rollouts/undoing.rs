//! What a revert of a whole rollout has to undo.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::json;

use crate::app::access::Caller;
use crate::app::audit;
use crate::app::error::{Error, Result};
use crate::domain::plan::review;
use crate::domain::promotion::decision::Decision;
use crate::domain::{Goal, Permission, Plan, RolloutId};
use crate::edit::many::Many;
use crate::model::{RolloutAction, RolloutStatus, Status};

/// Cancels what the rollout has yet to apply, and gives the revert of each of its applies that still stands.
pub(super) async fn take_back(
    many: &mut Many,
    caller: &Caller,
    id: RolloutId,
    pin: bool,
) -> Result<BTreeMap<String, Goal>> {
    let plans = many.tx.rollout_plans_ever(id).await?;
    let mut rollout = match many.tx.rollout(id).await? {
        Some(rollout) if plans.iter().any(|plan| caller.can(Permission::View, &plan.workspace)) => rollout,
        _ => return Err(Error::not_found("rollout", id)),
    };
    let permission = if pin { Permission::Pin } else { Permission::Revert };
    if !plans.iter().all(|plan| caller.can(permission, &plan.workspace)) {
        return Err(permission.refusal("each workspace of the rollout".to_owned()).into());
    }
    let is_done = rollout.status(&many.tx.rollout_plans(id).await?) == RolloutStatus::Done;
    let mut goals = BTreeMap::new();
    for seen in &plans {
        let Some(mut locked) = many.lock_plan(seen).await? else { continue };
        let plan = locked.edit.plan(seen.id)?.clone();
        if plan.status.is_being_made() || plan.status.is_open() {
            review::cancel(&mut locked.edit, plan.id)?;
        } else if plan.status == Status::Applying {
            return Err(refusal(&plan, "is being applied; wait for that, or cancel it"));
        } else if has_written(&plan) && !locked.tx.is_undone(&plan).await? {
            let goal = if pin { Goal::Pinned(plan.id) } else { Goal::Before(plan.id) };
            if !pin && locked.edit.workspace.revertible(Some(plan.id)).is_err() {
                return Err(refusal(
                    &plan,
                    "is no longer the last apply there, so only a pinned revert (--pin) can undo it",
                ));
            } else if goals.insert(plan.workspace.clone(), goal).is_some() {
                return Err(refusal(&plan, "is the rollout's second apply there; revert that one by itself first"));
            }
        }
        locked.commit().await?;
    }
    if goals.is_empty() {
        return Err(Error::conflict("nothing_to_revert", "the rollout has written nothing that is not undone already"));
    }
    if !is_done && rollout.canceled_by.is_none() {
        let comment = "It is being reverted".to_owned();
        audit::record(
            &mut many.tx,
            &caller.subject,
            "rollout.cancel",
            None,
            id.to_string(),
            json!({"comment": comment}),
        )
        .await?;
        rollout.cancel(Decision::new(RolloutAction::Cancel, &caller.subject, comment, Timestamp::now()));
        many.tx.rollout_put(&rollout).await?;
    }
    Ok(goals)
}

fn has_written(plan: &Plan) -> bool {
    plan.status == Status::Applied || (plan.status == Status::Failed && plan.written().count() > 0)
}

fn refusal(plan: &Plan, why: &str) -> Error {
    Error::conflict("wrong_status", format!("{}: plan {} {why}", plan.workspace, plan.id))
}
