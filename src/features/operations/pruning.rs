//! The job that deletes what is past its retention.

use std::time::Duration;

use jiff::Timestamp;

use crate::app::App;
use crate::app::error::Result;
use crate::domain::{Job, Queue};
use crate::edit;
use crate::features::{history, policies};
use crate::jobs::Run;
use crate::jobs::next::Next;
use crate::model::Diagnostic;
use crate::store::{Lease, Tx};
use serde::{Deserialize, Serialize};

const PRUNE_EVERY: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
pub struct Prune;

impl Job for Prune {
    const KIND: &str = "prune";
    const QUEUE: Queue = Queue::Upkeep;
}

impl Run for Prune {
    const IS_STANDING: bool = true;

    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        prune(app, lease).await
    }

    /// Pruning must be done in the end, so it only rests.
    async fn give_up(&self, _: &App, _: &Lease, _: Diagnostic) -> Result<Next> {
        Ok(Next::Retry(Duration::from_secs(60)))
    }

    async fn at_start(tx: &mut Tx) -> Result<()> {
        // It runs now, since this server's retention may be shorter than the last one's.
        tx.job_enqueue(&Self);
        Ok(())
    }
}

/// Deletes old plans that were never applied, and the chunks that only they needed.
async fn prune(app: &App, lease: &Lease) -> Result<Next> {
    let retention = app.plan_retention;
    let before = Timestamp::now().checked_sub(retention).unwrap_or(Timestamp::UNIX_EPOCH);
    for id in app.store.read().plans_prunable_in(before).await? {
        let Some(mut locked) = edit::lock_for_job(app, lease, id).await? else { continue };
        let tx = &mut locked.tx;
        let workspace = &locked.edit.workspace;
        let plans = tx.plans_prune(workspace, before).await?;
        if plans == 0 {
            continue;
        }
        let chunks = tx.blobs_sweep_unused(workspace).await?;
        let workspace = locked.commit().await?;
        tracing::info!(workspace = workspace.name, plans, chunks, "pruned");
    }
    policies::prune(app).await?;
    let mut tx = app.store.begin().await?;
    tx.sessions_prune().await?;
    tx.rollouts_prune(before).await?;
    tx.submissions_prune().await?;
    tx.commit().await?;
    history::retention::prune(app, lease).await?;
    Ok(Next::Retry(PRUNE_EVERY.min(retention).min(app.history_retention.unwrap_or(PRUNE_EVERY))))
}
