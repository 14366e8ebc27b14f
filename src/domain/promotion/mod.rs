//! What a workspace records for the stages after it: what has passed, and what has yet to.

pub mod after;
pub mod conducting;
pub mod decision;
pub mod evidence;
pub mod failed_upstream;
pub mod halt;
pub mod order;
pub mod passing;
pub mod readiness;
pub mod removal;
pub mod rollout;

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::evidence::Evidence;
use super::verification::health::Baseline;
use super::{Blob, Commit, PlanId};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Promotion {
    pub evidence: Option<Blob<Evidence>>,
    /// These three sum the evidence up, so that the order can be judged without reading it.
    pub unpassed_live: usize,
    pub unpassed_hidden: usize,
    pub failure_mark: u64,
    pub passed: Option<Passed>,
    pub baseline: Baseline,
    /// Where something has been written since a verification last passed. The next one watches there too.
    pub datacenters: BTreeSet<String>,
    /// A failed change that is out of Consul again, and still in the configuration.
    pub reverted_failure: Option<RevertedFailure>,
    /// When a plan of the configuration was last applied.
    pub configured_at: Option<Timestamp>,
}

/// The applied inputs that last passed as a whole.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Passed {
    /// The plan whose verification passed them.
    pub plan: PlanId,
    pub at: Timestamp,
    pub config_version: Option<u64>,
    pub commit: Option<Commit>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RevertedFailure {
    pub plan: PlanId,
    pub revert: PlanId,
    pub is_automatic: bool,
}

impl Promotion {
    pub(super) fn sum_up(&mut self, evidence: &Evidence) {
        self.unpassed_live = evidence.live_count();
        self.unpassed_hidden = evidence.hidden_count();
        self.failure_mark = evidence.failure_mark();
    }

    pub fn has_unpassed_values(&self) -> bool {
        self.unpassed_live + self.unpassed_hidden > 0
    }
}
