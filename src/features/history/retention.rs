//! Deletes applied history that is older than the server keeps it.

use std::collections::HashSet;

use jiff::Timestamp;

use crate::app::App;
use crate::app::error::Result;
use crate::domain::{PlanId, Workspace};
use crate::store::{Lease, Tx};

pub async fn prune(app: &App, lease: &Lease) -> Result<()> {
    let Some(retention) = app.history_retention else { return Ok(()) };
    let before = Timestamp::now().checked_sub(retention).unwrap_or(Timestamp::UNIX_EPOCH);
    for id in app.store.read().plans_applied_before_in(before).await? {
        let mut tx = app.store.begin().await?;
        let Some(workspace) = tx.workspace_lock_on_record(id).await? else { continue };
        tx.lease_renew(lease).await?;
        prune_workspace(&mut tx, workspace, before).await?;
        tx.commit().await?;
    }
    Ok(())
}

async fn prune_workspace(tx: &mut Tx, mut workspace: Workspace, before: Timestamp) -> Result<()> {
    let id = workspace.id;
    let needed = plans_in_use(tx, &workspace).await?;
    let mut pruned = 0;
    for plan in tx.plans_applied_before(id, before).await? {
        // A rollout's status follows from its plans.
        let is_in_rollout = match plan.rollout {
            Some(rollout) => tx.rollout(rollout).await?.is_some(),
            None => false,
        };
        if !needed.contains(&plan.id) && !is_in_rollout {
            tx.plan_delete(id, plan.id).await?;
            workspace.history_since = workspace.history_since.max(Some(plan.ended_at()));
            pruned += 1;
        }
    }
    tx.history_prune(id, before).await?;
    if pruned == 0 {
        return Ok(());
    }
    let kept = tx.plans_of(id).await?;
    if kept.is_empty() && workspace.deleted_at.is_some() {
        return Ok(tx.workspace_delete(id).await?);
    }
    let mut versions = HashSet::<u64>::from_iter(kept.iter().filter_map(|plan| plan.inputs.config_version));
    versions.extend(workspace.config.as_ref().map(|config| config.version));
    versions.extend(workspace.applied.as_ref().and_then(|applied| applied.inputs.config_version));
    for config in tx.configs_of(id).await? {
        if config.created_at < before && !versions.contains(&config.version) {
            tx.config_delete(id, config.version).await?;
        }
    }
    tx.workspace_update(&workspace).await?;
    let chunks = tx.blobs_sweep_unused(&workspace).await?;
    tracing::info!(workspace = workspace.name, plans = pruned, chunks, "pruned history");
    Ok(())
}

/// Those that a revert, a verification or an override may still ask for.
async fn plans_in_use(tx: &mut Tx, workspace: &Workspace) -> Result<HashSet<PlanId>> {
    let mut needed: HashSet<PlanId> = workspace.plans_in_use().collect();
    if workspace.override_count > 0 {
        needed.extend(tx.state(workspace).await?.overrides.values().map(|held| PlanId(held.plan)));
    }
    needed.extend(tx.plans_unfinished(workspace.id).await?.iter().filter_map(|plan| plan.kind.reverts()));
    Ok(needed)
}
