//! The workers: they keep their jobs' leases alive, and see that each job is finished or given back.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use futures_util::FutureExt;
use strum::VariantArray;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::dispatch::{Worker, dispatch};
use super::next::Next;
use super::{Claimed, JobKinds};
use crate::app::App;
use crate::app::error::{Error, Result};
use crate::domain::Queue;
use crate::edit;
use crate::model::retry::{doubling, nth_pause};
use crate::model::{Code, Diagnostic, Severity};
use crate::store::{self, Lease};

/// A job whose holder has vanished this often in a row, with no progress in between, is taken to be the cause.
const MOST_CRASHES: u32 = 5;
const OUTAGE_PAUSES: ExponentialBuilder = doubling(Duration::from_millis(250), Duration::from_secs(2));
const ROOM_PAUSES: ExponentialBuilder = doubling(Duration::from_secs(1), Duration::from_secs(15));
const MOST_TRIES_FOR_ROOM: u32 = 3;
/// How long a plan or an apply may go on once the server is asked to stop.
const GRACE: Duration = Duration::from_secs(5);
const LAST_CLAIM: Duration = Duration::from_secs(2);

/// Runs jobs until the server is stopping, then gives back those that are not done.
pub async fn work(app: &App, kinds: JobKinds) -> Result<()> {
    // A server that starts on a full disk can still show what it has, and say what is wrong.
    app.stopping.run_until_cancelled(until_stored(|| kinds.enqueue_at_start(app)).boxed()).await.transpose()?;

    let kinds = Arc::new(kinds);
    let running = TaskTracker::new();
    let start = |lease: Lease, worker: Worker| {
        let span = tracing::info_span!("job", name = lease.name);
        let app = app.clone();
        let kinds = kinds.clone();
        running.spawn(async move {
            run_leased(&app, &kinds, lease).instrument(span).await;
            drop(worker);
        });
    };
    let queues = Queue::VARIANTS.iter().map(|queue| dispatch(app, *queue, start));
    let stopped = tokio::select! {
        _ = futures_util::future::join_all(queues) => Ok(()),
        error = app.store.follow_peers() => Err(error.into()),
        // A claim that is under way may end, but a silent database must not hold up the stop.
        () = app.stopping.cancelled().then(|()| tokio::time::sleep(LAST_CLAIM)) => Ok(()),
    };
    app.stopping.cancel();
    running.close();
    // If the database is away, the leases that cannot be given back will expire.
    let _ = tokio::time::timeout(GRACE + Duration::from_secs(2), running.wait()).await;
    stopped
}

async fn run_leased(app: &App, kinds: &JobKinds, lease: Lease) {
    let job = match kinds.read(&lease) {
        Ok(job) => job,
        Err(error) => return tracing::error!(%error, "cannot read a job"),
    };
    let start = Instant::now();
    let grace =
        if matches!(lease.queue, Queue::Plan | Queue::Apply | Queue::Override) { GRACE } else { Duration::ZERO };
    let out_of_grace = async {
        app.stopping.cancelled().await;
        tokio::time::sleep(grace).await;
    };
    let result = tokio::select! {
        biased;
        result = AssertUnwindSafe(perform(app, &*job, &lease)).catch_unwind() => {
            result.unwrap_or_else(|_| Err(Error::Internal("the job panicked".to_owned())))
        }
        () = keep_alive(app, &lease) => Err(store::Error::LeaseLost.into()),
        () = out_of_grace => Ok(Next::Retry(Duration::ZERO)),
    };
    let (outcome, next) = match result {
        Ok(next @ Next::Retry(_)) => ("retried", next),
        Ok(next) => ("done", next),
        Err(Error::Store(store::Error::LeaseLost)) => ("lease_lost", Next::Removed),
        // What the job was about has been deleted.
        Err(error) if error.is_not_found() && !job.is_standing() => ("done", Next::Done),
        Err(error) if error.is_database_outage() => {
            tracing::warn!(%error, "the job will run again");
            ("retried", Next::Retry(nth_pause(OUTAGE_PAUSES, lease.retries)))
        }
        Err(error) if error.is_database_unwritable() => {
            tracing::error!(%error, "the job will run again");
            ("retried", wait_for_room(app, &*job, &lease, &error).await)
        }
        Err(error) => {
            tracing::error!(%error, "the job failed");
            ("failed", fail(app, &*job, &lease, &error).await)
        }
    };
    metrics::counter!("kvplan_jobs_total", "kind" => lease.kind.clone(), "outcome" => outcome).increment(1);
    metrics::histogram!("kvplan_job_seconds", "kind" => lease.kind.clone()).record(start.elapsed());
    // If this fails for another reason than the database's, the lease expires.
    let _ = until_stored(|| conclude(app, &lease, &next)).await;
}

async fn perform(app: &App, job: &dyn Claimed, lease: &Lease) -> Result<Next> {
    if lease.crashes < MOST_CRASHES {
        return job.run(app, lease).await;
    }
    let summary =
        format!("the job was given up, because the server running it stopped {} times in a row", lease.crashes);
    let why = Diagnostic::error(Code::Interrupted, summary)
        .detail("The server's log may say why; it may be short of memory.");
    job.give_up(app, lease, why).await
}

/// An apply must be finished, so it waits for as long as it takes. A plan may never fit on the disk.
async fn wait_for_room(app: &App, job: &dyn Claimed, lease: &Lease, error: &Error) -> Next {
    let retry = Next::Retry(nth_pause(ROOM_PAUSES, lease.retries));
    let why = Diagnostic::error(Code::DatabaseUnwritable, error.to_string()).detail("Make room on its disk.");
    if job.fails_at_once() && lease.retries >= MOST_TRIES_FOR_ROOM {
        return job.give_up(app, lease, why).await.unwrap_or(retry);
    }
    if let Some(plan) = job.plan() {
        // There may be no room even for this note.
        let _ = edit::note_wait(app, lease, plan, Diagnostic { severity: Severity::Warning, ..why }).await;
    }
    retry
}

/// Unless the job fails at once, its lease is left to expire. That counts as a crash, so it is tried a few more times.
async fn fail(app: &App, job: &dyn Claimed, lease: &Lease, error: &Error) -> Next {
    if !job.fails_at_once() {
        return Next::Removed;
    }
    // What the database says of itself can quote a row, and is for the log.
    let summary = if let Error::Store(_) = error { "the database refused the plan" } else { "the server failed" };
    let why = Diagnostic::error(Code::Internal, summary).detail("The server's log has the cause, under the plan's id.");
    job.give_up(app, lease, why).await.unwrap_or(Next::Removed)
}

/// Returns when the lease is lost.
async fn keep_alive(app: &App, lease: &Lease) {
    loop {
        tokio::time::sleep(app.store.lease_duration() / 4).await;
        let renewal = async {
            let mut tx = app.store.begin().await?;
            tx.lease_renew(lease).await?;
            tx.commit().await
        };
        if let Err(store::Error::LeaseLost) = renewal.await {
            return;
        }
    }
}

pub(super) async fn conclude(app: &App, lease: &Lease, next: &Next) -> Result<()> {
    if let Next::Removed = next {
        return Ok(());
    }
    let mut tx = app.store.begin().await?;
    match next {
        Next::Retry(delay) => tx.job_release(lease, *delay, lease.retries.saturating_add(1)).await?,
        _ => tx.job_finish(lease).await?,
    }
    Ok(tx.commit().await?)
}

/// Tries `write` until the database is there and has room.
async fn until_stored<F: Future<Output = Result<()>>>(write: impl FnMut() -> F) -> Result<()> {
    write.retry(OUTAGE_PAUSES).sleep(tokio::time::sleep).when(Error::waits_for_database).await
}
