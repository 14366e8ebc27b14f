//! A restored database has forgotten hotfixes, cancels and locks, so nothing may apply until a person has checked it.

use super::Result;
use super::editor::Editor;
use crate::domain::{SYSTEM, lock};
use crate::store::{Store, Tx};

/// These take no caller, since whoever can open the database needs no token.
pub struct Restores {
    pub(super) store: Store,
    pub(super) editor: Editor,
}

impl Restores {
    /// Locks every workspace if the database shows that it was restored. It must come before any job.
    pub async fn notice(&self) -> Result<()> {
        let mut tx = self.begin().await?;
        if !tx.is_restored_copy().await? {
            tx.mark_as_original().await?;
            return Ok(tx.commit().await?);
        }
        let workspaces = self.lock_all_in(tx).await?;
        tracing::warn!(
            workspaces,
            "the database was restored, so every workspace is locked and its plans are ended; check each, and unlock it"
        );
        Ok(())
    }

    /// For a copy that shows nothing. Returns how many workspaces there are.
    pub async fn lock_all(&self) -> Result<usize> {
        self.lock_all_in(self.begin().await?).await
    }

    /// Of several servers that start together, the others wait here, and then find nothing to do.
    async fn begin(&self) -> Result<Tx> {
        let mut tx = self.store.begin().await?;
        tx.registry_lock().await?;
        Ok(tx)
    }

    async fn lock_all_in(&self, mut tx: Tx) -> Result<usize> {
        let workspaces = tx.workspaces_after("", usize::MAX).await?;
        for seen in &workspaces {
            let Some(workspace) = tx.workspace_lock(seen.id).await? else { continue };
            let mut locked = self.editor.locked(tx, workspace, SYSTEM).await?;
            lock::freeze_after_restore(&mut locked.edit)?;
            tx = locked.into_tx().await?;
        }
        tx.mark_as_original().await?;
        tx.commit().await?;
        Ok(workspaces.len())
    }
}
