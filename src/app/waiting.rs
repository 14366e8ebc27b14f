//! Waiting for something to change, on this server or on another.

use std::time::Duration;

use tokio::sync::broadcast;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::error::Result;
use crate::store::{Signal, Store};

/// How often a wait looks for itself, in case a signal was lost.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Waiter {
    pub store: Store,
    pub stopping: CancellationToken,
}

impl Waiter {
    /// The first thing seen that `is_done`, or what is seen when `wait` is over or the server is stopping.
    pub async fn until<T, F: Future<Output = Result<T>>>(
        &self,
        wait: Duration,
        is_relevant: impl Fn(&Signal) -> bool,
        look: impl Fn() -> F,
        is_done: impl Fn(&T) -> bool,
    ) -> Result<T> {
        let deadline = Instant::now() + wait;
        let mut signals = self.store.subscribe();
        while Instant::now() < deadline && !self.stopping.is_cancelled() {
            // This look covers all that has been signaled so far.
            signals = signals.resubscribe();
            match look().await {
                Ok(seen) if is_done(&seen) => return Ok(seen),
                // What is waited for outlives an outage, and so may the wait.
                Err(error) if !error.is_database_outage() => return Err(error),
                _ => {}
            }
            let woken = timeout_at(deadline.min(Instant::now() + LOOK_AGAIN), next_signal(&mut signals, &is_relevant));
            self.stopping.run_until_cancelled(woken).await;
        }
        look().await
    }
}

/// The next signal that is relevant, or [`Signal::Missed`] if that may have been lost.
pub async fn next_signal(signals: &mut broadcast::Receiver<Signal>, is_relevant: impl Fn(&Signal) -> bool) -> Signal {
    loop {
        match signals.recv().await {
            Ok(signal) if signal == Signal::Missed || is_relevant(&signal) => return signal,
            Ok(_) => {}
            Err(_) => return Signal::Missed,
        }
    }
}
