//! The keys that a workspace has deleted, and on which a reader may therefore be blocked.

use std::collections::HashSet;

use crate::app::error::Result;
use crate::domain::Workspace;
use crate::model::{Action, Key};
use crate::store::Db;

/// All that the last apply has deleted.
pub(super) async fn by_last_apply(db: &mut Db, workspace: &Workspace) -> Result<Vec<Key>> {
    let Some(last) = &workspace.last_apply else { return Ok(Vec::new()) };
    let Some(plan) = db.plan(last.plan).await?.filter(|plan| plan.summary().delete > 0) else { return Ok(Vec::new()) };
    let script = db.script(&plan).await?;
    let deletes = script.changes.iter().filter(|change| change.action == Action::Delete);
    Ok(deletes.map(|change| change.key.clone()).collect())
}

/// The keys at `paths` whose last change in this workspace, however long ago, was their deletion.
pub(super) async fn among(db: &mut Db, workspace: &Workspace, mut paths: HashSet<&str>) -> Result<Vec<Key>> {
    let mut deleted = Vec::new();
    if paths.is_empty() {
        return Ok(deleted);
    }
    for (id, mut touched) in db.history_touching(workspace.id, &paths).await? {
        touched.retain(|path| paths.contains(path));
        if touched.is_empty() {
            continue;
        }
        let Some(plan) = db.plan(id).await? else { continue };
        let script = db.script(&plan).await?;
        let written = plan.written();
        for path in touched {
            let first = script.changes.partition_point(|change| *change.key.path < *path);
            let changes = script.changes[first..].iter().take_while(|change| *change.key.path == *path);
            for change in changes.filter(|change| plan.has_applied(&written, change)) {
                paths.remove(path);
                if change.action == Action::Delete {
                    deleted.push(change.key.clone());
                }
            }
        }
    }
    Ok(deleted)
}
