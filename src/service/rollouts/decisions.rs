//! What people decide about a rollout. Each plan's own rules hold.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::{RolloutView, Rollouts, save, to_make_again};
use crate::domain::blockers::{self, Blocker};
use crate::domain::rollout::{self, Plans, Rollout, Start};
use crate::domain::{Job, Permission, Plan, RolloutId, review};
use crate::model::RolloutStatus;
use crate::service::names::check_comment;
use crate::service::{Caller, Error, Result, order};
use crate::store::Tx;

impl Rollouts {
    /// Approves each plan that the caller may. It is refused only if that is none.
    pub async fn approve(&self, caller: &Caller, id: RolloutId, revision: Option<&str>, comment: String) -> Result<()> {
        check_comment("comment", &comment)?;
        let view = self.view(caller, id, Duration::ZERO).await?;
        check_decidable(&view, revision, "approved")?;
        let (mut refusals, mut has_approved) = (Vec::new(), false);
        for seen in view.plans().filter(|plan| plan.status.is_open()) {
            let Some(locked) = self.editor.lock(seen.workspace_id, &caller.subject).await? else { continue };
            let mut locked = locked.including(seen.id).await?;
            locked.edit.plan(seen.id)?.check_revision(seen.revision().as_deref())?;
            match review::approve(&mut locked.edit, seen.id, caller, comment.clone()) {
                Ok(()) => has_approved = locked.commit().await.map(|_| true)?,
                Err(refusal) => refusals.push(refusal),
            }
        }
        refusals.into_iter().next().filter(|_| !has_approved).map_or(Ok(()), |refusal| Err(refusal.into()))
    }

    /// If some plans have to be made again, it only does that, and the next start follows their review.
    pub async fn start(&self, caller: &Caller, id: RolloutId, revision: Option<&str>) -> Result<()> {
        let mut tx = self.store.begin().await?;
        tx.registry_lock().await?;
        let (mut rollout, plans) = read(&mut tx, caller, id).await?;
        let view = self.shown(caller, rollout.clone(), plans.clone());
        check_decidable(&view, revision, "started")?;
        let now = Timestamp::now();
        let all = Vec::from_iter(plans.values());
        let left = Vec::from_iter(plans.values().filter(|plan| !rollout::is_through(plan)));
        if view.status == RolloutStatus::Done || (view.status == RolloutStatus::Running && rollout.start.is_some()) {
            return may_all(caller, &left, &[Permission::Apply]);
        }
        let around = order::surroundings_of_all(&mut tx, &all).await?;
        rollout.end_halt(&plans, now);
        let spoiled = to_make_again(&all, &around);
        if !spoiled.is_empty() {
            may_all(caller, &spoiled, &[Permission::Plan, Permission::Apply])?;
            for plan in &spoiled {
                tx = self.plan_member(tx, caller, &rollout, &plan.workspace).await?;
            }
            let names = Vec::from_iter(spoiled.iter().map(|plan| &plan.workspace));
            return save(tx, &rollout, &caller.subject, "rollout.replan", json!({"workspaces": names})).await;
        }

        may_all(caller, if left.is_empty() { &all } else { &left }, &[Permission::Apply])?;
        if let Some(halt) = rollout.why_halted(&plans) {
            return Err(Error::conflict("wrong_status", halt.seen_by(caller).to_string()));
        }
        for plan in rollout.next_stage(&plans) {
            let Some(workspace) = around.order.get(&plan.workspace) else { continue };
            let blockers = blockers::of_plan(workspace, plan, &around, now);
            if let Some(blocker) = blockers.into_iter().find(Blocker::keeps_rollout_from_starting) {
                return Err(Error::conflict(
                    blocker.code(),
                    format!("{}: {}", plan.workspace, blocker.seen_by(caller)),
                ));
            }
        }
        rollout.start = Some(Start::new(&caller.subject, &plans, now));
        tx.job_enqueue(&Job::Conduct, Duration::ZERO).await?;
        save(tx, &rollout, &caller.subject, "rollout.start", json!({})).await
    }

    /// Cancels the plans that have not started. An apply or a verification that has started goes on.
    pub async fn cancel(&self, caller: &Caller, id: RolloutId) -> Result<()> {
        let mut tx = self.store.begin().await?;
        tx.registry_lock().await?;
        let (mut rollout, plans) = read(&mut tx, caller, id).await?;
        if rollout.status(&plans) == RolloutStatus::Done {
            return Err(wrong_status(RolloutStatus::Done, "canceled"));
        }
        let left: Vec<&Plan> = plans.values().filter(|plan| !rollout::is_through(plan)).collect();
        may_all(caller, &left, &[Permission::Plan, Permission::Apply])?;
        if rollout.canceled_by.is_some() {
            return Ok(());
        }
        for plan in left {
            let Some(workspace) = tx.workspace_lock(plan.workspace_id).await? else { continue };
            let mut locked = self.editor.locked(tx, workspace, &caller.subject).await?.including(plan.id).await?;
            let status = locked.edit.plan(plan.id)?.status;
            if status.is_being_made() || status.is_open() {
                review::cancel(&mut locked.edit, plan.id)?;
            }
            tx = locked.into_tx().await?;
        }
        (rollout.start, rollout.canceled_by) = (None, Some(caller.subject.clone()));
        save(tx, &rollout, &caller.subject, "rollout.cancel", json!({})).await
    }
}

async fn read(tx: &mut Tx, caller: &Caller, id: RolloutId) -> Result<(Rollout, Plans)> {
    let (rollout, plans) = (tx.rollout(id).await?, tx.rollout_plans(id).await?);
    Ok((rollout.filter(|_| super::is_visible(caller, &plans)).ok_or_else(|| Error::not_found("rollout", id))?, plans))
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
