//! What becomes of a job after a run.

use std::time::Duration;

use crate::model::retry::{doubling, nth_pause};
use crate::store::Lease;

pub enum Next {
    Done,
    /// It is done, and its last transaction has removed it already.
    Removed,
    Retry(Duration),
}

impl Next {
    /// Tries again after 1, 2, 4 … seconds, an hour at most, and gives up after `most` tries.
    pub fn back_off(lease: &Lease, most: u32, cause: impl std::fmt::Display) -> Self {
        if lease.retries + 1 >= most {
            tracing::error!(%cause, "giving up after {most} tries");
            return Self::Done;
        }
        tracing::warn!(%cause, "will try again");
        Self::Retry(nth_pause(doubling(Duration::from_secs(1), Duration::from_secs(3600)), lease.retries))
    }

    /// Puts a retry off for as long as the other side has asked.
    pub fn no_sooner_than(self, wait: Option<Duration>) -> Self {
        match (self, wait) {
            (Self::Retry(pause), Some(wait)) => Self::Retry(pause.max(wait)),
            (other, _) => other,
        }
    }
}
