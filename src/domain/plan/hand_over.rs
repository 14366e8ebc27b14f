//! Keys that leave one workspace and arrive in another.
//!
//! The promise: such a key is never deleted, and always has exactly one workspace. Each side's plan is made from its
//! state as it will be after the *move*. The move itself writes nothing to Consul. It changes all the states in one
//! database transaction, just before the first of those plans is applied, and only while all of them are approved.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::domain::{Blob, Digest, WorkspaceId};
use crate::model::State;

#[derive(Clone, Serialize, Deserialize)]
pub struct HandOver {
    pub transfers: Vec<Transfer>,
    /// The workspace's state before the move. The outcome's `base_state` is the one after it.
    pub state_before: Option<Blob<State>>,
    pub has_moved: bool,
}

/// The keys that go one way between the plan's workspace and another.
#[derive(Clone, Serialize, Deserialize)]
pub struct Transfer {
    pub is_giving: bool,
    pub other: WorkspaceId,
    /// As it was when the plan was made, like the next two.
    pub other_name: String,
    pub other_generation: u64,
    pub other_serial: u64,
    pub key_count: usize,
    /// Of the keys with their values and overrides. Both sides' plans must have the same.
    pub parcel: Digest,
}

/// What a workspace remembers of the keys that it has been handed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Inheritance {
    /// Oldest first.
    pub arrivals: Vec<Arrival>,
    /// The paths that were sensitive when they came.
    pub secrets: BTreeSet<String>,
}

/// Where the earlier history of some paths is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Arrival {
    pub giver: WorkspaceId,
    /// Those of the two states at the move.
    pub giver_serial: u64,
    pub serial: u64,
    pub paths: BTreeSet<String>,
}

impl Transfer {
    pub(super) fn in_words(&self) -> String {
        let keys = format!("{} key{}", self.key_count, if self.key_count == 1 { "" } else { "s" });
        let other = &self.other_name;
        if self.is_giving { format!("hands {keys} over to {other}") } else { format!("takes {keys} over from {other}") }
    }
}
