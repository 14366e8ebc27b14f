//! The time that someone has chosen for an apply, or for a rollout's start.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// Any later, and the apply would come at a time that nobody chose.
pub const LONGEST_DELAY: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub at: Timestamp,
    pub by: String,
    /// When it was asked for. A warning from after that has not been accepted.
    pub since: Timestamp,
}

#[derive(Debug, PartialEq)]
pub enum Timing {
    Early(Duration),
    Due,
    /// With the reason.
    Missed(String),
}

impl Schedule {
    pub fn timing(&self, now: Timestamp) -> Timing {
        match now.duration_since(self.at) {
            delay if delay.is_negative() => Timing::Early(delay.unsigned_abs()),
            delay if delay <= LONGEST_DELAY => Timing::Due,
            _ => Timing::Missed("it could not start within 15 minutes of that time".to_owned()),
        }
    }
}
