//! Moves keys between the states of workspaces, in one transaction. `domain/plan/moving.rs` has the rules.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::claims::{check_unclaimed, claim_state};
use super::many::Many;
use super::surroundings;
use crate::app::App;
use crate::app::error::Result;
use crate::domain::apply::blocker::Blocker;
use crate::domain::apply::gates::{self, Applier};
use crate::domain::apply::partners;
use crate::domain::plan::hand_over::{Arrival, Inheritance};
use crate::domain::plan::moving::{self, Moved};
use crate::domain::promotion::evidence::Evidence;
use crate::domain::{Plan, PlanId, Refusal, Summary, Workspace};
use crate::model::{Key, Script, State};
use crate::planner::parcel::Parcel;

/// One workspace of the move, with its state before and after.
struct Side<'a> {
    workspace: &'a Workspace,
    plan: &'a Plan,
    before: Arc<State>,
    after: Arc<State>,
}

/// Goes before the start of an apply, and is refused as that would be. It does nothing unless the plan awaits a move.
pub async fn move_keys(app: &App, seen: &Plan, by: Applier<'_>) -> Result<()> {
    if !seen.awaits_move() {
        return Ok(());
    }
    let mut many = Many::begin(app, by.subject()).await?;
    let locked = BTreeSet::from_iter(surroundings::partners(&mut many.tx, &[seen]).await?.into_keys());
    for id in &locked {
        many.tx.workspace_lock(*id).await?;
    }
    let plan = many.tx.plan(seen.id).await?.ok_or(Refusal::NoPlan(seen.id))?;
    let workspace = many.tx.workspace(plan.workspace_id).await?.ok_or(Refusal::NoPlan(seen.id))?;
    plan.check_revision(seen.revision().as_deref())?;
    if !plan.awaits_move() {
        return Ok(());
    }
    let around = surroundings::surroundings_of(&mut many.tx, &workspace, &plan).await?;
    gates::may_apply(&workspace, &plan, &around, by, Timestamp::now())?;
    let circle = partners::circle(&workspace, &plan, &around.partners);
    let circle = circle.map_err(|not_ready| Refusal::Blocked(Blocker::HandOver(not_ready)))?;
    let start = around.rollout_of(&plan).and_then(|rollout| rollout.start.as_ref());
    let is_asked_for = match by {
        Applier::Person(_) => true,
        Applier::Rollout(_) => start.is_some_and(|start| start.covers(&plan)),
        Applier::Schedule(_) => plan.schedule == seen.schedule,
        Applier::AutoApply => plan.wants_to_apply_itself(&workspace.settings),
    };
    if !is_asked_for || circle.iter().any(|(workspace, _)| !locked.contains(&workspace.id)) {
        return Err(partners::not_moved(&plan).into());
    }

    let mut sides = Vec::new();
    for (workspace, plan) in circle {
        let before = many.tx.state(workspace).await?;
        let after = many.tx.blob_or_empty(workspace.id, plan.outcome.as_ref().and_then(|it| it.base_state)).await?;
        sides.push(Side { workspace, plan, before, after });
    }
    many.tx.claims_lock().await?;
    for side in &sides {
        change_side(&mut many, side, &sides).await?;
    }
    // Nothing moves if a third workspace has come into the way of any plan.
    for Side { workspace, plan, .. } in &sides {
        let wanted = many.tx.blob_or_empty(workspace.id, plan.outcome.as_ref().and_then(|it| it.claims)).await?;
        check_unclaimed(&mut many.tx, workspace, &wanted, &BTreeMap::new()).await?;
    }
    many.commit().await
}

async fn change_side(many: &mut Many, side: &Side<'_>, all: &[Side<'_>]) -> Result<()> {
    let id = side.workspace.id;
    let mut inheritance = Inheritance::clone(&*many.tx.blob_or_empty(id, side.workspace.inheritance).await?);
    let mut moved = Moved {
        state: &side.after,
        inheritance: side.workspace.inheritance,
        keys_given: Vec::new(),
        evidence: Evidence::default(),
        override_plans: Vec::new(),
    };
    for transfer in side.plan.transfers() {
        let Some(other) = all.iter().find(|other| other.workspace.id == transfer.other) else { continue };
        if transfer.is_giving {
            moved.keys_given.extend(Parcel::taken_from(&side.before, &other.after).keys().cloned());
            continue;
        }
        let parcel = Parcel::taken_from(&other.before, &side.after);
        inheritance.secrets.extend(parcel.secret_paths());
        inheritance.arrivals.push(Arrival {
            giver: other.workspace.id,
            giver_serial: other.workspace.serial,
            serial: side.workspace.serial,
            paths: parcel.keys().map(|key| key.path.to_string()).collect(),
        });
        moved.inheritance = Some(many.tx.blob_insert(id, &many.app.store.pack(inheritance.clone())).await?);
        let evidence = many.tx.blob_or_empty(other.workspace.id, other.workspace.promotion.evidence).await?;
        moved.evidence.exchange(&[], evidence.about(parcel.keys()));
        for (copy, keys) in parcel.overridden_by_plan() {
            moved.override_plans.push(copy_override_plan(many, other, side.workspace, PlanId(copy), &keys).await?);
        }
    }
    let mut locked = many.edit(side.workspace.clone()).await?;
    moving::complete(&mut locked.edit, side.plan.id, moved)?;
    let workspace = locked.commit().await?;
    let held = many.tx.claims(id).await?;
    claim_state(&mut many.tx, &workspace, held.ignore.patterns(), held.sensitive).await
}

/// The copy tells who made the overrides and why, and ends them on time, whatever becomes of the giver.
async fn copy_override_plan(
    many: &mut Many,
    giver: &Side<'_>,
    taker: &Workspace,
    id: PlanId,
    keys: &BTreeSet<&Key>,
) -> Result<Plan> {
    let original = keys.first().and_then(|key| giver.before.overrides.get(key)).map_or(id, |held| PlanId(held.plan));
    let original = many.tx.plan(original).await?.ok_or(Refusal::NoPlan(original))?;
    let mut changes = many.tx.script(&original).await?.changes.clone();
    changes.retain(|change| keys.contains(&change.key));
    let summary = Summary::of(&changes);
    let left = many.tx.blob_or_empty(giver.workspace.id, original.outcome.as_ref().and_then(|it| it.state)).await?;
    let mut state = State { keys: left.keys.clone(), overrides: left.overrides.clone(), ..State::default() };
    state.keys.retain(|key, _| keys.contains(key));
    state.overrides.retain(|key, _| keys.contains(key));
    let script = many.tx.blob_insert(taker.id, &many.app.store.pack(Script { changes, ..Script::default() })).await?;
    let state = many.tx.blob_insert(taker.id, &many.app.store.pack(state)).await?;
    Ok(original.carried_to(taker, id, (script, summary), state))
}
