//! What people decide about a rollout. Each plan's own rules hold.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::{RolloutView, making, save, to_make_again};
use crate::app::App;
use crate::app::access::Caller;
use crate::app::error::{Error, Result};
use crate::app::names::check_comment;
use crate::domain::apply::blocker::Blocker;
use crate::domain::apply::blockers;
use crate::domain::jobs::follow_ups::Conduct;
use crate::domain::plan::review;
use crate::domain::promotion::rollout::{self, Plans, Rollout, Start};
use crate::domain::{Permission, Plan, RolloutId};
use crate::edit::many::Many;
use crate::edit::{self, surroundings};
use crate::features::rollouts;
use crate::model::RolloutStatus;
use crate::store::Tx;

/// Approves each plan that the caller may. It is refused only if that is none.
pub async fn approve(app: &App, caller: &Caller, id: RolloutId, revision: Option<&str>, comment: String) -> Result<()> {
    check_comment("comment", &comment)?;
    let view = rollouts::get(app, caller, id, Duration::ZERO).await?;
    check_decidable(&view, revision, "approved")?;
    let mut refusals = Vec::new();
    let mut has_approved = false;
    for seen in view.plans().filter(|plan| plan.status.is_open()) {
        let Some(locked) = edit::lock_by_id(app, seen.workspace_id, &caller.subject).await? else { continue };
        let mut locked = locked.including(seen.id).await?;
        locked.edit.plan(seen.id)?.check_revision(seen.revision().as_deref())?;
        match review::approve(&mut locked.edit, seen.id, caller, comment.clone()) {
            Ok(()) => has_approved = locked.commit().await.map(|_| true)?,
            Err(refusal) => refusals.push(refusal),
        }
    }
    match refusals.into_iter().next() {
        Some(refusal) if !has_approved => Err(refusal.into()),
        _ => Ok(()),
    }
}

/// If some plans have to be made again, it only does that, and the next start follows their review.
pub async fn start(app: &App, caller: &Caller, id: RolloutId, revision: Option<&str>) -> Result<()> {
    let mut many = Many::begin(app, &caller.subject).await?;
    let (mut rollout, plans) = read(&mut many.tx, caller, id).await?;
    let view = rollouts::as_seen_by(app, caller, rollout.clone(), plans.clone());
    check_decidable(&view, revision, "started")?;
    let now = Timestamp::now();
    let all = Vec::from_iter(plans.values());
    let left = Vec::from_iter(plans.values().filter(|plan| !rollout::is_through(plan)));
    if view.status == RolloutStatus::Done || (view.status == RolloutStatus::Running && rollout.start.is_some()) {
        return may_all(caller, &left, &[Permission::Apply]);
    }
    let around = surroundings::surroundings_of_all(&mut many.tx, &all).await?;
    rollout.end_halt(&plans, now);
    let spoiled = to_make_again(&all, &around);
    if !spoiled.is_empty() {
        may_all(caller, &spoiled, &[Permission::Plan, Permission::Apply])?;
        for plan in &spoiled {
            making::plan_member(&mut many, &rollout, &plan.workspace).await?;
        }
        let names = Vec::from_iter(spoiled.iter().map(|plan| &plan.workspace));
        return save(many, &rollout, "rollout.replan", json!({"workspaces": names})).await;
    }

    may_all(caller, if left.is_empty() { &all } else { &left }, &[Permission::Apply])?;
    if let Some(halt) = rollout.why_halted(&plans) {
        return Err(Error::conflict("wrong_status", halt.seen_by(caller).to_string()));
    }
    for plan in rollout.next_stage(&plans) {
        let Some(workspace) = around.order.get(&plan.workspace) else { continue };
        let blockers = blockers::of_plan(workspace, plan, &around, now);
        if let Some(blocker) = blockers.into_iter().find(Blocker::keeps_rollout_from_starting) {
            return Err(Error::conflict(blocker.code(), format!("{}: {}", plan.workspace, blocker.seen_by(caller))));
        }
    }
    rollout.start = Some(Start::new(&caller.subject, &plans, now));
    many.tx.job_enqueue(&Conduct);
    save(many, &rollout, "rollout.start", json!({})).await
}

/// Cancels the plans that have not started. An apply or a verification that has started goes on.
pub(super) async fn cancel(app: &App, caller: &Caller, id: RolloutId) -> Result<()> {
    let mut many = Many::begin(app, &caller.subject).await?;
    let (mut rollout, plans) = read(&mut many.tx, caller, id).await?;
    if rollout.status(&plans) == RolloutStatus::Done {
        return Err(wrong_status(RolloutStatus::Done, "canceled"));
    }
    let left: Vec<&Plan> = plans.values().filter(|plan| !rollout::is_through(plan)).collect();
    may_all(caller, &left, &[Permission::Plan, Permission::Apply])?;
    if rollout.canceled_by.is_some() {
        return Ok(());
    }
    for plan in left {
        let Some(mut locked) = many.lock_plan(plan).await? else { continue };
        let status = locked.edit.plan(plan.id)?.status;
        if status.is_being_made() || status.is_open() {
            review::cancel(&mut locked.edit, plan.id)?;
        }
        locked.commit().await?;
    }
    rollout.start = None;
    rollout.canceled_by = Some(caller.subject.clone());
    save(many, &rollout, "rollout.cancel", json!({})).await
}

async fn read(tx: &mut Tx, caller: &Caller, id: RolloutId) -> Result<(Rollout, Plans)> {
    let rollout = tx.rollout(id).await?;
    let plans = tx.rollout_plans(id).await?;
    match rollout {
        Some(rollout) if rollouts::is_visible(caller, &plans) => Ok((rollout, plans)),
        _ => Err(Error::not_found("rollout", id)),
    }
}

fn check_decidable(view: &RolloutView, revision: Option<&str>, verb: &str) -> Result<()> {
    match view.status {
        RolloutStatus::Planning | RolloutStatus::Canceled => Err(wrong_status(view.status, verb)),
        _ if revision.is_some_and(|read| read != view.revision()) => {
            Err(Error::conflict("revision_mismatch", "a plan of the rollout has been made again since you read it"))
        }
        _ => Ok(()),
    }
}

/// The caller needs one of `permissions` for each plan. The refusal names no workspace that they may not view.
fn may_all(caller: &Caller, plans: &[&Plan], permissions: &[Permission]) -> Result<()> {
    let lacking =
        plans.iter().find(|plan| !permissions.iter().any(|permission| caller.can(*permission, &plan.workspace)));
    lacking.map_or(Ok(()), |_| {
        Err(permissions[0].refusal("each workspace of the rollout that is not done".to_owned()).into())
    })
}

fn wrong_status(status: RolloutStatus, verb: &str) -> Error {
    Error::conflict("wrong_status", format!("the rollout's status is {status}, so it cannot be {verb}"))
}
