//! Work that must survive a restart, as it is stored. `jobs::Run` says how each kind is done.

pub mod announcement;
pub mod destination;
pub mod follow_ups;

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Destination, Workspace};

/// The fields of a job are a stored format.
pub trait Job: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// It is stored, so it must never change.
    const KIND: &str;
    const QUEUE: Queue;
    /// How long it waits after it is asked for.
    const DELAY: Duration = Duration::ZERO;

    /// Jobs of one kind and key never run at once, and asking twice while one waits is asking once.
    fn key(&self) -> String {
        String::new()
    }

    /// What the job may have to wait on. `workspace` is the one whose change has caused it.
    fn destination(&self, _workspace: Option<&Workspace>) -> Destination {
        Destination::None
    }

    fn name(&self) -> String {
        format!("{}:{}", Self::KIND, self.key())
    }

    fn request(&self, workspace: Option<&Workspace>) -> JobRequest {
        JobRequest {
            kind: Self::KIND,
            name: self.name(),
            queue: Self::QUEUE,
            delay: Self::DELAY,
            destination: self.destination(workspace),
            fields: serde_json::json!(self),
        }
    }
}

/// A job of any kind, ready to be stored.
pub struct JobRequest {
    pub kind: &'static str,
    pub name: String,
    pub queue: Queue,
    pub delay: Duration,
    pub destination: Destination,
    pub fields: serde_json::Value,
}

/// Each queue has workers of its own, so that a slow receiver or a long plan holds up no apply.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Queue {
    Plan,
    Apply,
    Fetch,
    Deliver,
    Upkeep,
    Verify,
    /// The plans and applies of overrides.
    Override,
    /// One job, which any request for it wakes.
    Conduct,
}

impl Queue {
    /// How many of its jobs one server runs at once for one destination.
    pub fn share(self) -> usize {
        match self {
            Self::Plan | Self::Deliver | Self::Upkeep => 8,
            Self::Apply | Self::Override => 32,
            Self::Conduct => 1,
            // They rest between their readings, and one that has no worker sees no harm.
            Self::Verify => 1000,
            // They take turns at the repository's mirror anyway.
            Self::Fetch => 4,
        }
    }
}
