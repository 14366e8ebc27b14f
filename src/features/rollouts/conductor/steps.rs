//! What the conductor can do. Every step checks again under a lock, so it does no harm if two servers take the same one.

use jiff::Timestamp;
use serde_json::json;

use crate::app::App;
use crate::app::error::{Error, Result};
use crate::domain::apply::blockers::{self, Surroundings};
use crate::domain::apply::gates::{self, Applier};
use crate::domain::apply::partners;
use crate::domain::plan::moving::outdate;
use crate::domain::promotion::conducting::{self, Step};
use crate::domain::promotion::failed_upstream;
use crate::domain::promotion::halt::Halt;
use crate::domain::promotion::rollout::Rollout;
use crate::domain::{Plan, Refusal, RolloutId, SYSTEM, Workspace};
use crate::edit::many::Many;
use crate::edit::{self, Locked, hand_over, surroundings};
use crate::features::rollouts::save;
use crate::model::RolloutMode;

/// So many applies start in one transaction. More would keep an override waiting for the claims.
const STARTS_AT_ONCE: usize = 16;

/// Returns whether the plan has changed.
pub(super) async fn compare_with_failures(app: &App, plan: &Plan, around: &Surroundings) -> Result<bool> {
    let workspace = around.order.get(&plan.workspace);
    if !workspace.is_some_and(|workspace| failed_upstream::is_due(workspace, plan, &around.order)) {
        return Ok(false);
    }
    let Some(mut locked) = lock_if_open(app, plan).await? else { return Ok(false) };
    locked.compare_with_failures(plan.id, &around.order).await?;
    locked.commit().await?;
    Ok(true)
}

/// Returns whether there were any.
pub(super) async fn replace_misfits(app: &App, plan: &Plan, around: &Surroundings) -> Result<bool> {
    let misfits = if plan.awaits_move() { partners::misfits(plan, &around.partners) } else { Vec::new() };
    for (misfit, other) in &misfits {
        let Some(locked) = edit::lock_by_id(app, misfit.workspace_id, SYSTEM).await? else { continue };
        let mut locked = locked.including(misfit.id).await?;
        let now = locked.edit.plan(misfit.id)?;
        // A move since the reading changes the other side, and leaves the plan good.
        if (now.status, now.awaits_move()) == (misfit.status, misfit.awaits_move()) {
            outdate(&mut locked.edit, misfit.id, *other)?;
            locked.commit().await?;
        }
    }
    Ok(!misfits.is_empty())
}

/// Returns a refusal that no blocker explains. A blocker is for the next pass to judge.
async fn try_move(app: &App, plan: &Plan, by: Applier<'_>) -> Result<Option<Refusal>> {
    match hand_over::move_keys(app, plan, by).await {
        Err(Error::Rule(refusal @ Refusal::OwnershipConflict(_))) => Ok(Some(refusal)),
        Ok(()) | Err(Error::Rule(_)) => Ok(None),
        Err(error) => Err(error),
    }
}

/// For a plan that has waited its turn, and need not any longer.
pub(super) async fn resume(app: &App, workspace: &Workspace, plan: &Plan, around: &Surroundings) -> Result<()> {
    let mut refusal = None;
    if plan.awaits_move()
        && plan.wants_to_apply_itself(&workspace.settings)
        && blockers::of_plan(workspace, plan, around, Timestamp::now()).is_empty()
    {
        refusal = try_move(app, plan, Applier::AutoApply).await?;
        // The next pass starts the apply, from the workspaces as the move has left them.
        if refusal.is_none() {
            return Ok(());
        }
    }
    let Some(mut locked) = lock_if_open(app, plan).await? else { return Ok(()) };
    let current = locked.edit.plan(plan.id)?;
    if !current.waits_its_turn || current.rollout != plan.rollout {
        return Ok(());
    } else if let Some(refusal) = refusal {
        gates::hold_back(&mut locked.edit, plan.id, around, &refusal)?;
    } else if current.wants_to_apply_itself(&locked.edit.workspace.settings) {
        locked.apply_unasked(plan.id, around).await?;
    } else {
        gates::stop_waiting(&mut locked.edit, plan.id)?;
    }
    locked.commit().await.map(drop)
}

/// Returns the rollout if it has halted or finished.
pub(super) async fn advance(
    app: &App,
    rollout: &Rollout,
    step: Step<'_>,
    around: &Surroundings,
) -> Result<Option<Rollout>> {
    match step {
        Step::Wait => {}
        Step::Finish if rollout.start.is_none() => {}
        Step::Halt(_) | Step::Finish => return stop(app, rollout.id, None).await,
        Step::Apply(due) => {
            let by = Applier::Rollout(rollout.start.as_ref().map_or(SYSTEM, |start| &start.by));
            for plan in &due {
                if let Some(refusal) = try_move(app, plan, by).await? {
                    return stop(app, rollout.id, Some(halt_for(plan, &refusal))).await;
                }
            }
            let mut halt = None;
            for some in due.chunks(STARTS_AT_ONCE) {
                halt = halt.or(start_applies(app, rollout.id, some, around).await?);
                if halt.is_some() && rollout.mode != RolloutMode::Repair {
                    break;
                }
            }
            if halt.is_some() {
                return stop(app, rollout.id, halt).await;
            }
        }
    }
    Ok(None)
}

/// Returns the halt for a refusal that no blocker explains, such as a conflict of ownership.
async fn start_applies(app: &App, id: RolloutId, due: &[&Plan], around: &Surroundings) -> Result<Option<Halt>> {
    let mut many = Many::begin(app, SYSTEM).await?;
    // All workspaces first, since their locks come before the rollout's and the claims'.
    let mut workspaces = many.hold(Vec::from_iter(due.iter().map(|plan| plan.workspace_id))).await?;
    let Some(Rollout { start: Some(start), mode, .. }) = many.tx.rollout_lock(id).await? else { return Ok(None) };
    let mut halt = None;
    for seen in due {
        let Some(held) = workspaces.remove(&seen.workspace_id) else { continue };
        let mut locked = many.edit_held(held).await?;
        if !locked.edit.plan(seen.id).is_ok_and(|plan| plan.status.is_open() && start.covers(plan)) {
            continue;
        }
        match locked.start_apply(seen.id, around, Applier::Rollout(&start.by)).await {
            // A blocker that has come meanwhile is for the next pass to judge.
            Ok(()) | Err(Error::Rule(Refusal::Blocked(_))) => drop(locked.commit().await?),
            Err(Error::Rule(refusal)) => {
                halt = halt.or(Some(halt_for(seen, &refusal)));
                // In a repair, one workspace's trouble stops no other.
                if mode != RolloutMode::Repair {
                    break;
                }
            }
            Err(error) => return Err(error),
        }
    }
    many.commit().await?;
    Ok(halt)
}

fn halt_for(plan: &Plan, refusal: &Refusal) -> Halt {
    Halt::new(plan, format!("{refusal}; mend that, and start the rollout again"))
}

/// Records a halt or the end. A halt lasts, so it rests on a fresh reading and not on that of the pass.
async fn stop(app: &App, id: RolloutId, refused: Option<Halt>) -> Result<Option<Rollout>> {
    let mut many = Many::begin(app, SYSTEM).await?;
    let Some(mut rollout) = many.tx.rollout(id).await?.filter(Rollout::is_active) else { return Ok(None) };
    let plans = many.tx.rollout_plans(id).await?;
    let open = Vec::from_iter(plans.iter().filter(|plan| plan.status.is_open()));
    let around = surroundings::surroundings_of_all(&mut many.tx, &open).await?;
    let now = Timestamp::now();
    match (conducting::next_step(&rollout, &plans, &around, now), refused) {
        (Step::Halt(halt), _) | (_, Some(halt)) => {
            let detail = json!({"workspace": halt.workspace, "why": halt.why});
            rollout.halt(halt, now);
            save(many, &rollout, "rollout.halt", detail).await?;
        }
        (Step::Finish, None) if rollout.start.is_some() => {
            rollout.start = None;
            save(many, &rollout, "rollout.finish", json!({})).await?;
        }
        _ => return Ok(None),
    }
    Ok(Some(rollout))
}

async fn lock_if_open(app: &App, seen: &Plan) -> Result<Option<Locked<'static>>> {
    let locked = edit::lock_by_id(app, seen.workspace_id, SYSTEM).await?;
    Ok(locked.filter(|locked| locked.edit.plan(seen.id).is_ok_and(|plan| plan.status.is_open())))
}
