//! History that outlives a workspace: what is kept of a deleted one, every key written, erasing, and retention.

pub mod changes;
pub mod erasing;
pub mod json;
pub mod page;
pub mod retention;
pub mod routes;
pub mod scrubbing;

use serde_json::json;

use crate::app::access::Caller;
use crate::app::access::checked::may_read_deleted;
use crate::app::error::Result;
use crate::app::{App, audit};
use crate::domain::{Plan, Refusal, Workspace};
use crate::edit::many::Many;
use crate::model::Claims;
use crate::store::Tx;

/// Ends a workspace that the transaction has locked. Only its applied plans stay, and nothing if it has none.
pub async fn keep_remains(tx: &mut Tx, workspace: &Workspace) -> Result<()> {
    let plans = tx.plans_of(workspace.id).await?;
    let ids = Vec::from_iter(plans.iter().map(|plan| plan.id));
    let kept = Vec::from_iter(plans.into_iter().map(Plan::remains));
    if kept.iter().all(Option::is_none) {
        return Ok(tx.workspace_delete(workspace.id).await?);
    }
    for (id, plan) in ids.into_iter().zip(kept) {
        match plan {
            Some(plan) => tx.plan_put(&plan).await?,
            None => tx.plan_delete(workspace.id, id).await?,
        }
    }
    for config in tx.configs_of(workspace.id).await? {
        tx.config_delete(workspace.id, config.version).await?;
    }
    let remains = workspace.remains(jiff::Timestamp::now());
    let sensitive = tx.claims(workspace.id).await?.sensitive;
    tx.claims_put(&remains, &Claims { sensitive, ..Claims::default() }).await?;
    tx.held_jobs_put(&remains).await?;
    tx.workspace_update(&remains).await?;
    tx.blobs_sweep_unused(&remains).await?;
    Ok(())
}

/// Those whose history the caller may read, in order of name.
pub async fn list_deleted(app: &App, caller: &Caller) -> Result<Vec<Workspace>> {
    caller.may_read_audit()?;
    let mut db = app.store.read();
    let mut visible = Vec::new();
    for workspace in db.workspaces_deleted().await? {
        if may_read_deleted(&mut db, caller, &workspace.name).await? {
            visible.push(workspace);
        }
    }
    visible.sort_by(|a, b| (&a.name, a.deleted_at).cmp(&(&b.name, b.deleted_at)));
    Ok(visible)
}

/// Erases what is kept of the deleted workspace with this id, or of each that had this name.
pub async fn purge(app: &App, caller: &Caller, name_or_id: &str) -> Result<()> {
    caller.may_run_server()?;
    let mut many = Many::begin(app, &caller.subject).await?;
    let mut deleted = many.tx.workspaces_deleted().await?;
    deleted.retain(|workspace| workspace.name == name_or_id || workspace.id.to_string() == name_or_id);
    if deleted.is_empty() {
        return Err(Refusal::NoWorkspace(name_or_id.to_owned()).into());
    }
    for workspace in &deleted {
        erase_whole(&mut many, workspace).await?;
    }
    many.commit().await
}

/// Deletes a workspace's row with all its plans and history.
pub async fn erase_whole(many: &mut Many, Workspace { id, name, .. }: &Workspace) -> Result<()> {
    many.tx.workspace_delete(*id).await?;
    audit::record(&mut many.tx, &many.subject, "workspace.purge", Some(name), name.clone(), json!({"id": id})).await
}
