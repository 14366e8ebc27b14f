//! Upgrades the records that a server of an earlier format has left, one workspace to a transaction.

use std::collections::BTreeSet;

use crate::app::App;
use crate::app::error::Result;
use crate::domain::policy::SavedPolicy;
use crate::domain::{Plan, Reverted, SYSTEM, Workspace, upgrade};
use crate::edit::Locked;
use crate::edit::many::Many;
use crate::model::Status;
use crate::registry::resource::{Replacement, Resource};
use crate::store::{AuditFilter, PlanFilter, Store, Tx};

pub async fn run(app: &App) -> Result<()> {
    for (format, seen) in app.store.read().workspaces_to_upgrade().await? {
        let mut many = Many::begin(app, SYSTEM).await?;
        let Some(mut workspace) = many.tx.workspace_lock(seen.id).await? else { continue };
        if !many.tx.workspace_mark_upgraded(workspace.id).await? {
            continue;
        }
        if format < 2 {
            from_format_1(&app.store, &mut many.tx, &mut workspace).await?;
        }
        let mut locked = many.edit(workspace).await?;
        from_format_2(&mut locked).await?;
        let workspace = locked.commit().await?;
        many.commit().await?;
        tracing::info!(workspace = workspace.name, format, "upgraded");
    }
    if app.store.read().checks_need_upgrade().await? {
        let mut many = Many::begin(app, SYSTEM).await?;
        many.tx.checks_upgrade().await?;
        many.commit().await?;
    }
    mark_spot_freezes(app).await
}

async fn mark_spot_freezes(app: &App) -> Result<()> {
    let seen: Vec<SavedPolicy> = app.store.read().registry_all().await?;
    // A server must be able to start on a full disk.
    if seen.iter().all(|saved| upgrade::spot_freeze(saved).is_none()) {
        return Ok(());
    }
    let mut many = Many::begin(app, SYSTEM).await?;
    for old in many.tx.registry_all::<SavedPolicy>().await? {
        let Some(new) = upgrade::spot_freeze(&old) else { continue };
        many.tx.registry_put(&new).await?;
        SavedPolicy::follow(&mut many, Replacement { name: &old.name, old: Some(&old), new: Some(&new) }).await?;
    }
    many.commit().await
}

async fn from_format_1(store: &Store, tx: &mut Tx, workspace: &mut Workspace) -> Result<()> {
    let plans = upgrade_plans(tx, workspace).await?;
    let changed_state = tx.history_plans(workspace.id).await?;
    let counts = |plan: &&Plan| plan.status == Status::NoChanges || changed_state.contains(&plan.id);
    let mut history: Vec<&Plan> = plans.iter().filter(counts).collect();
    history.sort_by_key(|plan| plan.updated_at);
    upgrade::workspace(workspace, &history);
    remember_last_revert(store, tx, workspace, &plans).await?;
    Ok(tx.workspace_update(workspace).await?)
}

async fn from_format_2(Locked { tx, edit, .. }: &mut Locked<'_>) -> Result<()> {
    keep_reach(tx, &mut edit.workspace).await?;
    let id = edit.workspace.id;
    let state = tx.state(&edit.workspace).await?;
    let mut passed = state.clone();
    if let Some(unverified) = &edit.workspace.unverified {
        let base_state = edit.plan(unverified.plan)?.outcome.as_ref().and_then(|outcome| outcome.base_state);
        passed = tx.blob_or_empty(id, base_state).await?;
    }
    upgrade::promotion(edit, &passed, &state)?;
    let mut open = tx.plans_unfinished(id).await?;
    open.retain(|plan| plan.status.is_open());
    for plan in &open {
        let overwrites = tx.script(plan).await?.changes.iter().any(|change| state.is_overwritten_by(change));
        upgrade::open_plan(edit, plan, overwrites)?;
    }
    Ok(())
}

async fn upgrade_plans(tx: &mut Tx, workspace: &Workspace) -> Result<Vec<Plan>> {
    let filter = AuditFilter { workspace: Some(workspace.name.clone()), ..AuditFilter::default() };
    let mut edits = tx.audit_before(&filter, i64::MAX, usize::MAX).await?;
    edits.retain(|(_, entry)| entry.action.starts_with("variable."));
    let own = tx.blob_or_empty(workspace.id, workspace.variables).await?;
    let mut plans = Vec::new();
    for (_, mut plan) in tx.plans_before(workspace.id, PlanFilter::default(), i64::MAX, usize::MAX).await? {
        // The audit log keeps whole milliseconds.
        let since = plan.created_at.as_millisecond();
        let later = edits.iter().filter(|(_, entry)| entry.time.as_millisecond() > since);
        let changed_since: BTreeSet<&str> = later.map(|(_, entry)| entry.target.as_str()).collect();
        let used = tx.blob_or_empty(workspace.id, plan.inputs.variables).await?;
        upgrade::plan(&mut plan);
        upgrade::request_variables(&mut plan, &used, workspace, &own, &changed_since);
        tx.plan_put(&plan).await?;
        plans.push(plan);
    }
    Ok(plans)
}

/// A revert that is still the last apply is one that the next push is likely to undo.
async fn remember_last_revert(store: &Store, tx: &mut Tx, workspace: &mut Workspace, plans: &[Plan]) -> Result<()> {
    let last = plans.iter().find(|plan| workspace.last_apply.as_ref().is_some_and(|last| last.plan == plan.id));
    let Some((revert, undone)) = last.and_then(|revert| {
        plans.iter().find(|plan| Some(plan.id) == revert.kind.reverts()).map(|undone| (revert, undone))
    }) else {
        return Ok(());
    };
    let script = tx.script(revert).await?;
    let undone_script = tx.script(undone).await?;
    let mut reverted = Reverted::default();
    reverted.remember(revert.id, &undone.written().among(&undone_script), &revert.written().among(&script));
    workspace.reverted = Some(tx.blob_insert(workspace.id, &store.pack(reverted)).await?);
    Ok(())
}

async fn keep_reach(tx: &mut Tx, workspace: &mut Workspace) -> Result<()> {
    let filter = PlanFilter { status: Some(Status::Applied), speculative: None };
    let applied = tx.plans_before(workspace.id, filter, i64::MAX, usize::MAX).await?.into_iter().map(|(_, plan)| plan);
    let last = applied.filter(|plan| plan.kind.applies_configuration()).max_by_key(Plan::ended_at);
    let reads = match &last {
        Some(plan) => tx.script(plan).await?.reads.iter().map(|read| read.target.clone()).collect(),
        None => Vec::new(),
    };
    let state = tx.state(workspace).await?;
    let managed = state.targets();
    let keys = state.keys.keys().map(|key| &*key.path);
    upgrade::reach(workspace, last.as_ref(), managed.iter().chain(&reads).map(|target| &**target.path()).chain(keys));
    Ok(())
}
