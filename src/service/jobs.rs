//! The workers: they claim jobs, keep their leases alive, and see that each is finished or given back.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use futures_util::FutureExt;
use strum::VariantArray;
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::apply::Applying;
use super::drift::Watching;
use super::editor::Editor;
use super::next::Next;
use super::notify::Notifier;
use super::plans::Planning;
use super::policies::Judging;
use super::recognition::Recognition;
use super::rollouts::Conductor;
use super::source::{Reporting, Syncing};
use super::upkeep::Upkeep;
use super::verifying::Verifying;
use super::waiting::next_signal;
use super::{Error, Result};
use crate::domain::{Job, Lane, Settings};
use crate::model::retry::{doubling, nth_pause};
use crate::model::{Code, Diagnostic, Severity};
use crate::sharing::Shares;
use crate::store::{self, Lease, Signal, Store};
use tokio_util::sync::CancellationToken;

/// A job whose holder has vanished this often in a row, with no progress in between, is taken to be the cause.
const MOST_CRASHES: u32 = 5;
/// Workers wake by signal. This is only for a signal that was lost.
const LONGEST_SLEEP: Duration = Duration::from_secs(2);
const OUTAGE_PAUSES: ExponentialBuilder = doubling(Duration::from_millis(250), Duration::from_secs(2));
const ROOM_PAUSES: ExponentialBuilder = doubling(Duration::from_secs(1), Duration::from_secs(15));
const MOST_TRIES_FOR_ROOM: u32 = 3;
/// A lane has this many shares of workers. It bounds the server's sockets and memory, whatever hangs.
const DESTINATIONS_AT_FULL_SHARE: usize = 16;
/// How long a plan or an apply may go on once the server is asked to stop.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Workers {
    pub(super) store: Store,
    pub(super) editor: Editor,
    pub(super) stopping: CancellationToken,
    pub(super) handlers: Arc<Handlers>,
}

/// The parts that do the jobs.
pub struct Handlers {
    pub planning: Planning,
    pub judging: Judging,
    pub applying: Applying,
    pub watching: Watching,
    pub syncing: Syncing,
    pub reporting: Reporting,
    pub notifier: Notifier,
    pub upkeep: Upkeep,
    pub recognition: Recognition,
    pub verifying: Verifying,
    pub conductor: Conductor,
}

enum Claim {
    Got(Box<Lease>),
    NoneFor(Duration),
}

impl Workers {
    /// Runs jobs until the server is stopping, then gives back those that are not done.
    pub async fn work(&self) -> Result<()> {
        // A server without repositories needs no git, so this does not stop it. Each fetch fails for the same cause.
        if let Err(error) = crate::git::check_version().await {
            tracing::warn!(%error, "no repository can be fetched");
        }
        // A server that starts on a full disk can still show what it has, and say what is wrong.
        self.stopping.run_until_cancelled(until_stored(|| self.enqueue_standing_jobs()).boxed()).await.transpose()?;

        let running = TaskTracker::new();
        let lanes = Lane::VARIANTS.iter().map(|lane| self.dispatch(*lane, &running));
        let stopped = tokio::select! {
            _ = futures_util::future::join_all(lanes) => Ok(()),
            error = self.store.follow_peers() => Err(error.into()),
        };
        self.stopping.cancel();
        running.close();
        // If the database is away, the leases that cannot be given back will expire.
        let _ = tokio::time::timeout(GRACE + Duration::from_secs(2), running.wait()).await;
        stopped
    }

    async fn enqueue_standing_jobs(&self) -> Result<()> {
        let mut tx = self.store.begin().await?;
        tx.job_ensure(&Job::Watch).await?;
        // Now, since this server's retention may be shorter than the last one's.
        tx.job_enqueue(&Job::Prune, Duration::ZERO).await?;
        // The environment may lead the default cluster's name elsewhere than it did.
        tx.cluster_pairs_outdate(Settings::DEFAULT_CLUSTER).await?;
        tx.job_enqueue(&Job::Recognise, Duration::ZERO).await?;
        Ok(tx.commit().await?)
    }

    async fn dispatch(&self, lane: Lane, running: &TaskTracker) {
        let (shares, freed) = (Shares::new(lane.share()), Arc::new(Notify::new()));
        let workers = Arc::new(Semaphore::new(lane.share() * DESTINATIONS_AT_FULL_SHARE));
        let mut signals = self.store.subscribe();
        while let Some(Ok(worker)) = self.stopping.run_until_cancelled(workers.clone().acquire_owned()).await {
            signals = signals.resubscribe();
            let busy = shares.used_up();
            let pause = match self.claim(lane, &busy).await {
                Ok(Claim::Got(lease)) => {
                    // It is free, since only this loop takes the lane's slots.
                    let slot = shares.take(&lease.destination).await;
                    let (workers, freed, span) =
                        (self.clone(), freed.clone(), tracing::info_span!("job", name = lease.job.name()));
                    running.spawn(async move {
                        workers.run(*lease).instrument(span).await;
                        drop((worker, slot));
                        freed.notify_one();
                    });
                    continue;
                }
                Ok(Claim::NoneFor(pause)) => pause,
                Err(error) => {
                    tracing::warn!(%error, lane = <&str>::from(lane), "cannot claim a job");
                    Duration::from_secs(1)
                }
            };
            tokio::select! {
                _ = next_signal(&mut signals, |signal| *signal == Signal::Job(lane)) => {}
                () = freed.notified(), if !busy.is_empty() => {}
                () = tokio::time::sleep(pause) => {}
                () = self.stopping.cancelled() => {}
            }
        }
    }

    async fn claim(&self, lane: Lane, busy: &[String]) -> Result<Claim> {
        Ok(match self.store.read().jobs_next_due(lane, busy).await? {
            Some(Duration::ZERO) => match self.store.job_claim(lane, busy).await? {
                Some(lease) => Claim::Got(Box::new(lease)),
                // Another server has just got it, and there may be more behind it.
                None => Claim::NoneFor(Duration::from_millis(20)),
            },
            due => Claim::NoneFor(due.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP)),
        })
    }

    async fn run(&self, lease: Lease) {
        let (kind, start) = (lease.job.kind(), Instant::now());
        let grace = if matches!(lease.job.lane(), Lane::Plan | Lane::Apply) { GRACE } else { Duration::ZERO };
        let out_of_grace = async {
            self.stopping.cancelled().await;
            tokio::time::sleep(grace).await;
        };
        let result = tokio::select! {
            biased;
            result = AssertUnwindSafe(self.perform(&lease)).catch_unwind() => {
                result.unwrap_or_else(|_| Err(Error::Internal("the job panicked".to_owned())))
            }
            () = self.keep_alive(&lease) => Err(store::Error::LeaseLost.into()),
            () = out_of_grace => Ok(Next::Retry(Duration::ZERO)),
        };
        let (outcome, next) = match result {
            Ok(next @ Next::Retry(_)) => ("retried", next),
            Ok(next) => ("done", next),
            Err(Error::Store(store::Error::LeaseLost)) => ("lease_lost", Next::Removed),
            // What it was about has been deleted. The standing jobs are about everything, and must go on.
            Err(error)
                if error.is_not_found()
                    && !matches!(lease.job, Job::Watch | Job::Prune | Job::Recognise | Job::Conduct) =>
            {
                ("done", Next::Done)
            }
            Err(error) if error.is_database_outage() => {
                tracing::warn!(%error, "the job will run again");
                ("retried", Next::Retry(nth_pause(OUTAGE_PAUSES, lease.retries)))
            }
            Err(error) if error.is_database_unwritable() => {
                tracing::error!(%error, "the job will run again");
                ("retried", self.wait_for_room(&lease, &error).await)
            }
            Err(error) => {
                tracing::error!(%error, "the job failed");
                ("failed", self.fail(&lease, &error).await)
            }
        };
        metrics::counter!("kvplan_jobs_total", "kind" => kind, "outcome" => outcome).increment(1);
        metrics::histogram!("kvplan_job_seconds", "kind" => kind).record(start.elapsed());
        // If it fails for another reason, the lease expires.
        let _ = until_stored(|| self.conclude(&lease, &next)).await;
    }

    /// An apply must be finished, so it waits for as long as it takes. A plan may never fit.
    async fn wait_for_room(&self, lease: &Lease, error: &Error) -> Next {
        let retry = Next::Retry(nth_pause(ROOM_PAUSES, lease.retries));
        let why = Diagnostic::error(Code::DatabaseUnwritable, error.to_string()).detail("Make room on its disk.");
        match lease.job {
            Job::Plan { plan } if lease.retries >= MOST_TRIES_FOR_ROOM => {
                self.handlers.planning.give_up(lease, plan, why).await.unwrap_or(retry)
            }
            _ => {
                if let Some(plan) = lease.job.plan() {
                    // There may be no room even for this.
                    let _ = self.editor.note_wait(lease, plan, Diagnostic { severity: Severity::Warning, ..why }).await;
                }
                retry
            }
        }
    }

    /// A plan says so at once. Any other job's lease is left to expire, which counts as a crash, so it is tried only
    /// a few more times.
    async fn fail(&self, lease: &Lease, error: &Error) -> Next {
        let Job::Plan { plan } = lease.job else { return Next::Removed };
        // What the database says of itself can quote a row, and is for the log.
        let summary = if let Error::Store(_) = error { "the database refused the plan" } else { "the server failed" };
        let why =
            Diagnostic::error(Code::Internal, summary).detail("The server's log has the cause, under the plan's id.");
        self.handlers.planning.give_up(lease, plan, why).await.unwrap_or(Next::Removed)
    }

    async fn perform(&self, lease: &Lease) -> Result<Next> {
        if lease.crashes >= MOST_CRASHES {
            return self.give_up(lease).await;
        }
        let Handlers {
            planning,
            judging,
            applying,
            watching,
            syncing,
            reporting,
            notifier,
            upkeep,
            recognition,
            verifying,
            conductor,
        } = &*self.handlers;
        match &lease.job {
            Job::Plan { plan } => planning.plan(lease, *plan).await,
            Job::Judge { plan } => judging.judge(lease, *plan).await,
            Job::Apply { plan } | Job::Settle { plan } => applying.apply(lease, *plan).await,
            Job::Unmark { workspace, cluster, datacenters } => {
                upkeep.unmark(lease, *workspace, cluster, datacenters).await
            }
            Job::Sync { repository } => syncing.sync(lease, repository).await,
            Job::Poll { repository } => syncing.poll(repository).await,
            Job::FindPullRequests { repository } => syncing.find_pull_requests(lease, repository).await,
            Job::PullRequest { repository, number } => syncing.preview(lease, repository, *number).await,
            Job::Report { plan } => reporting.report(lease, *plan).await,
            Job::ReportInvalid { workspace, commit } => reporting.report_invalid(lease, workspace, commit).await,
            Job::ReportCommit { repository, commit, pull_request } => {
                reporting.report_commit(lease, repository, commit, *pull_request).await
            }
            Job::Comment { repository, number } => reporting.comment(lease, repository, *number).await,
            Job::Notify { id, receiver, event } => Ok(notifier.notify(lease, *id, receiver, event).await),
            Job::PlanDrift { workspace } => watching.plan_repair(lease, *workspace).await,
            Job::Verify { plan } => verifying.verify(lease, *plan).await,
            Job::Conduct => conductor.conduct().await,
            Job::Watch => watching.watch(lease).await,
            Job::Prune => upkeep.prune(lease).await,
            Job::Recognise => recognition.compare_unknown(lease).await,
        }
    }

    async fn give_up(&self, lease: &Lease) -> Result<Next> {
        let summary =
            format!("the job was given up, because the server running it stopped {} times in a row", lease.crashes);
        let why = Diagnostic::error(Code::Interrupted, summary)
            .detail("The server's log may say why; it may be short of memory.");
        match &lease.job {
            Job::Plan { plan } => self.handlers.planning.give_up(lease, *plan, why).await,
            Job::Apply { plan } => self.handlers.applying.give_up(lease, *plan, why).await,
            // These are always running when a server dies, or must be done in the end. They only rest.
            Job::Watch | Job::Poll { .. } | Job::Verify { .. } | Job::Conduct => {
                Ok(Next::Retry(Duration::from_secs(1)))
            }
            Job::Settle { .. } | Job::Prune => Ok(Next::Retry(Duration::from_secs(60))),
            _ => {
                tracing::error!("{}", why.summary);
                Ok(Next::Done)
            }
        }
    }

    /// Returns when the lease is lost.
    async fn keep_alive(&self, lease: &Lease) {
        loop {
            tokio::time::sleep(self.store.lease_duration() / 4).await;
            let renewal = async {
                let mut tx = self.store.begin().await?;
                tx.lease_renew(lease).await?;
                tx.commit().await
            };
            if let Err(store::Error::LeaseLost) = renewal.await {
                return;
            }
        }
    }

    async fn conclude(&self, lease: &Lease, next: &Next) -> Result<()> {
        if let Next::Removed = next {
            return Ok(());
        }
        let mut tx = self.store.begin().await?;
        match next {
            Next::Retry(delay) => tx.job_release(lease, *delay, lease.retries.saturating_add(1)).await?,
            _ => tx.job_finish(lease).await?,
        }
        Ok(tx.commit().await?)
    }
}

/// Tries `write` until the database is there and has room.
async fn until_stored<F: Future<Output = Result<()>>>(write: impl FnMut() -> F) -> Result<()> {
    write.retry(OUTAGE_PAUSES).sleep(tokio::time::sleep).when(Error::waits_for_database).await
}
