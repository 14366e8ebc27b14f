//! Gives the due jobs of one queue to this server's workers.

use std::sync::Arc;
use std::time::Duration;

use hashlink::LinkedHashSet;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};

use crate::app::App;
use crate::app::error::Result;
use crate::app::waiting::next_signal;
use crate::domain::{Destination, Queue};
use crate::sharing::Shares;
use crate::store::{Lease, Signal};

/// Workers wake by signal. This is only for a signal that was lost.
const LONGEST_SLEEP: Duration = Duration::from_secs(2);
/// A job that was due, and could not be claimed, is another server's or has its row in use.
const PAUSE_AFTER_A_MISS: Duration = Duration::from_millis(20);
const PAUSE_AFTER_AN_ERROR: Duration = Duration::from_secs(1);
/// A queue has this many shares of workers. It bounds the server's sockets and memory, whatever hangs.
const DESTINATIONS_AT_FULL_SHARE: usize = 16;
/// It leaves some of a burst of jobs to the other servers.
const MOST_CLAIMS_AT_ONCE: usize = 16;
const JOBS_PER_LOOK: usize = 16;

/// It is free again when it is dropped.
pub(super) struct Worker {
    slots: Option<[OwnedSemaphorePermit; 2]>,
    freed: Arc<Notify>,
}

struct Dispatcher<'a> {
    app: &'a App,
    queue: Queue,
    all: Arc<Semaphore>,
    shares: Shares<Destination>,
    freed: Arc<Notify>,
    /// The destinations that may have due jobs, in their turn. A worker that becomes free takes one with no look.
    backlog: LinkedHashSet<Destination>,
    /// The backlog as it was at the last look, which passed over those destinations.
    passed_over: Vec<Destination>,
    next_look: Instant,
}

/// Returns when the server is stopping.
pub(super) async fn dispatch(app: &App, queue: Queue, start: impl Fn(Lease, Worker)) {
    let mut dispatcher = Dispatcher {
        app,
        queue,
        all: Arc::new(Semaphore::new(queue.share() * DESTINATIONS_AT_FULL_SHARE)),
        shares: Shares::new(queue.share()),
        freed: Arc::default(),
        backlog: LinkedHashSet::new(),
        passed_over: Vec::new(),
        next_look: Instant::now(),
    };
    let mut signals = app.store.subscribe();
    while !app.stopping.is_cancelled() {
        let is_time_to_look = Instant::now() >= dispatcher.next_look;
        if is_time_to_look {
            signals = signals.resubscribe();
        }
        if let Err(error) = dispatcher.start_due(is_time_to_look, &start).await {
            tracing::warn!(%error, queue = <&str>::from(queue), "cannot claim a job");
            dispatcher.backlog.clear();
            dispatcher.next_look = Instant::now() + PAUSE_AFTER_AN_ERROR;
        }
        if Instant::now() >= dispatcher.next_look {
            continue;
        }
        tokio::select! {
            _ = next_signal(&mut signals, |signal| *signal == Signal::Job(queue)) => dispatcher.next_look = Instant::now(),
            () = dispatcher.freed.notified() => {}
            () = sleep_until(dispatcher.next_look) => {}
            () = app.stopping.cancelled() => {}
        }
    }
}

impl Dispatcher<'_> {
    async fn start_due(&mut self, is_time_to_look: bool, start: &impl Fn(Lease, Worker)) -> Result<()> {
        if is_time_to_look {
            self.look().await?;
        }
        for destination in Vec::from_iter(self.backlog.iter().cloned()) {
            let free = std::iter::from_fn(|| self.take_slots(&destination));
            let free = Vec::from_iter(free.take(MOST_CLAIMS_AT_ONCE));
            if free.is_empty() {
                continue;
            }
            let leases = self.app.store.jobs_claim(self.queue, &destination, free.len()).await?;
            self.note_claims(&destination, leases.len(), free.len());
            for (lease, slots) in leases.into_iter().zip(free) {
                start(lease, Worker { slots: Some(slots), freed: self.freed.clone() });
            }
        }
        Ok(())
    }

    async fn look(&mut self) -> Result<()> {
        self.passed_over = self.backlog.iter().cloned().collect();
        let next = self.app.store.read().jobs_next(self.queue, &self.passed_over, JOBS_PER_LOOK).await?;
        let (due, later) = next.split_at(next.partition_point(|job| job.due_in.is_zero()));
        self.backlog.extend(due.iter().map(|job| job.destination.clone()));
        let pause = match later.first() {
            Some(job) => job.due_in.min(LONGEST_SLEEP),
            None if due.len() == JOBS_PER_LOOK => Duration::ZERO,
            None => LONGEST_SLEEP,
        };
        self.next_look = Instant::now() + pause;
        Ok(())
    }

    fn take_slots(&self, destination: &Destination) -> Option<[OwnedSemaphorePermit; 2]> {
        Some([self.all.clone().try_acquire_owned().ok()?, self.shares.try_take(destination.clone())?])
    }

    fn note_claims(&mut self, destination: &Destination, claimed: usize, wanted: usize) {
        if claimed == wanted {
            self.backlog.to_back(destination);
            // There may be more workers free than one claim takes.
            self.freed.notify_one();
            return;
        }
        self.backlog.remove(destination);
        if self.passed_over.contains(destination) {
            // It may have jobs that are due later.
            self.next_look = Instant::now();
        } else if claimed == 0 {
            self.next_look = Instant::now() + PAUSE_AFTER_A_MISS;
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.slots = None;
        self.freed.notify_one();
    }
}
