//! How the readers stand after one reading, and the times by which that is judged.

use crate::domain::verification::verify::Verify;

/// The worst comes last.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// Each instance that the present step is for has the change, and is healthy.
    Ready,
    Loading,
    Harmed(String),
}

pub(super) struct Limits {
    pub grace_ms: u64,
    pub deadline_ms: u64,
    pub watch_ms: u64,
}

impl Limits {
    pub fn of(verify: &Verify) -> Self {
        Self {
            grace_ms: u64::from(verify.grace_seconds) * 1000,
            deadline_ms: u64::from(verify.deadline_seconds()) * 1000,
            watch_ms: u64::from(verify.seconds) * 1000,
        }
    }
}
