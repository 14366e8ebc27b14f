//! A restored database has forgotten hotfixes, cancels and locks, so nothing may apply until a person has checked it.

use crate::app::App;
use crate::app::error::Result;
use crate::domain::SYSTEM;
use crate::domain::workspace::lock;
use crate::edit::many::Many;

/// Locks every workspace if the database shows that it was restored. It must come before any job.
pub async fn notice(app: &App) -> Result<()> {
    // Of several servers that start together, the others wait here, and then find nothing to do.
    let mut many = Many::begin(app, SYSTEM).await?;
    if !many.tx.is_restored_copy().await? {
        many.tx.mark_as_original().await?;
        return many.commit().await;
    }
    let workspaces = lock_all(many).await?;
    tracing::warn!(
        workspaces,
        "the database was restored, so every workspace is locked and its plans are ended; check each, and unlock it"
    );
    Ok(())
}

/// For a copy that shows nothing. Returns how many workspaces there are.
pub async fn lock_after_restore(app: &App) -> Result<usize> {
    lock_all(Many::begin(app, SYSTEM).await?).await
}

async fn lock_all(mut many: Many) -> Result<usize> {
    let workspaces = many.tx.workspaces_after("", usize::MAX).await?;
    for seen in &workspaces {
        let Some(mut locked) = many.lock(seen.id).await? else { continue };
        lock::take_after_restore(&mut locked.edit)?;
        locked.commit().await?;
    }
    many.tx.mark_as_original().await?;
    many.commit().await?;
    Ok(workspaces.len())
}
