//! Whether an apply has done harm. This file holds what a workspace records of a verification that has not passed.

pub mod automatic_revert;
pub mod canary;
pub mod delivery;
pub mod health;
pub mod instances;
pub mod promise;
pub mod proof;
pub mod verdict;
pub mod verify;
pub mod watch;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Applied, PlanId};
use crate::model::VerificationStatus;
use crate::model::VerificationStatus::Running;
use crate::readers::JobName;

/// What an automatic revert undoes. Overrides and repairs that came between its plans stay.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct WayBack {
    /// Plans of the configuration, oldest first.
    pub plans: Vec<PlanId>,
    /// The applied side before the first of them.
    pub applied: Option<Applied>,
    pub half_applied: Option<PlanId>,
}

/// The workspace's newest verification, for as long as it has not passed and its change has not been reverted.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Unverified {
    /// The newest of the plans that it judges. That plan's job does the watching.
    pub plan: PlanId,
    pub status: VerificationStatus,
    /// Earlier plans, whose verification was still running when that one was applied.
    #[serde(default)]
    pub joined: Vec<PlanId>,
    #[serde(default)]
    pub way_back: Option<WayBack>,
    /// Set while it waits for its automatic revert: how many of those have been planned.
    pub revert_tries: Option<u32>,
}

/// The newest plan that is not yet proven to have reached its readers.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub plan: PlanId,
    /// That of the plan's verification. It is inconclusive for an apply that stopped midway.
    pub status: VerificationStatus,
    /// The jobs whose instances may hold different values.
    pub jobs: BTreeSet<JobName>,
    pub paused_by: Option<String>,
}

/// For each job, the workspace that holds it.
pub type JobHolders = BTreeMap<JobName, JobHolder>;

#[derive(Clone, Debug, PartialEq)]
pub struct JobHolder {
    pub workspace: String,
    /// Its steps have stopped or are paused.
    pub needs_person: bool,
}

impl Unverified {
    /// The plans that share its verdict.
    pub fn judged(&self) -> Vec<PlanId> {
        self.joined.iter().copied().chain([self.plan]).collect()
    }

    /// The plans that an edit of the workspace may have to change.
    pub fn plans(&self) -> BTreeSet<PlanId> {
        self.judged().into_iter().chain(self.way_back.iter().flat_map(|way_back| way_back.plans.clone())).collect()
    }

    pub(in crate::domain) fn is_under_way(&self) -> bool {
        self.status == Running || self.revert_tries.is_some()
    }
}
