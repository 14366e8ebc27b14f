//! What a canary asks of Nomad, or why it asks nothing.

use serde::{Deserialize, Serialize};

use super::instance::Instance;
use crate::readers::JobName;

/// Why no allocation is replaced now. It names no other workspace, since any viewer of this one reads it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    #[error("{0} has paused the steps")]
    Paused(String),
    #[error("{0} has locked the workspace")]
    Locked(String),
    #[error("another plan is being applied")]
    Applying,
    #[error("another workspace is stepping through {0}")]
    JobIsHeld(JobName),
}

/// What Nomad is asked to do. Asking twice does no more than asking once.
#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Stop {
        job: JobName,
        allocation: String,
    },
    /// Stopping a dead allocation does nothing. This has Nomad replace the job's dead ones without its usual delay.
    Reschedule(JobName),
}

/// One allocation that kvplan has decided to replace.
pub struct Replacement {
    pub job: JobName,
    pub instance: Instance,
}
