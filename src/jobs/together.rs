//! Does many small jobs of one kind at once, so that they share their queries. Each still has its own tries.

use std::convert::Infallible;
use std::time::Duration;

use super::Run;
use super::next::Next;
use super::runner::conclude;
use crate::app::App;
use crate::app::error::{Error, Result};
use crate::store::Lease;

const MOST_TOGETHER: usize = 64;

/// Claims the waiting jobs that are like the one under `lease`, and has `run` say what becomes of each, in their order.
/// A power cut may make them run once more.
pub async fn run_together<J: Run, F: Future<Output = Result<Vec<Next>>>>(
    app: &App,
    lease: &Lease,
    run: impl FnOnce(Vec<(J, Lease)>) -> F,
) -> Result<Next> {
    let others = app.store.jobs_claim_alike(lease, MOST_TOGETHER - 1).await?;
    let leases = Vec::from_iter([lease].into_iter().chain(&others));
    let read = |lease: &&Lease| Ok((J::deserialize(&lease.fields)?, Lease::clone(lease)));
    let jobs = leases.iter().map(read).collect::<serde_json::Result<_>>();
    let outcomes = tokio::select! {
        outcomes = async { run(jobs.map_err(|error| Error::Internal(error.to_string()))?).await } => outcomes,
        never = keep_alive(app, lease, &others) => match never {},
    };
    let outcomes = match outcomes {
        Ok(outcomes) => outcomes,
        Err(error) => {
            // A job that has been tried is no longer taken along, so the one at fault will soon run without the others.
            for other in &others {
                conclude(app, other, &Next::Retry(Duration::from_secs(1))).await?;
            }
            return Err(error);
        }
    };
    let (done, mut left): (Vec<_>, Vec<_>) =
        leases.into_iter().zip(outcomes).partition(|(_, next)| matches!(next, Next::Done));
    let unfinished = app.store.jobs_finish_alike(lease, done.into_iter().map(|(lease, _)| lease).collect()).await?;
    left.extend(unfinished.into_iter().map(|lease| (lease, Next::Done)));
    for (lease, next) in left {
        conclude(app, lease, &next).await?;
    }
    Ok(Next::Removed)
}

/// The runner keeps the first lease, and ends the work if that is lost.
async fn keep_alive(app: &App, first: &Lease, others: &[Lease]) -> Infallible {
    loop {
        tokio::time::sleep(app.store.lease_duration() / 4).await;
        let _ = app.store.leases_renew_alike(first, others).await;
    }
}
