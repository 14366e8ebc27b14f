//! What Nomad and Traefik say of their instances at one moment.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::readers::JobName;
use crate::readers::traefik::Loaded;

/// Each entry holds what was read, or else why it could not be.
#[derive(Default)]
pub struct ReaderReadings {
    pub jobs: BTreeMap<JobName, Result<JobReading, String>>,
    /// By the name of the source, with one item for each of its addresses.
    pub traefiks: BTreeMap<String, Result<Vec<Loaded>, String>>,
}

/// A job that is stopped or gone has no groups.
#[derive(Clone, Default)]
pub struct JobReading {
    pub groups: BTreeMap<String, GroupSpec>,
    pub is_deploying: bool,
    pub allocations: Vec<Allocation>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupSpec {
    /// It is 0 for a system job, whose count follows the machines.
    pub count: u32,
    pub max_parallel: u32,
    pub min_healthy_ms: u64,
}

#[derive(Clone)]
pub struct Allocation {
    pub id: String,
    pub name: String,
    pub group: String,
    /// Nomad's index at its creation.
    pub created: u64,
    pub predecessor: Option<String>,
    /// Nomad has not been told to stop it, and has put no other in its place.
    pub is_wanted: bool,
    pub condition: Condition,
    /// It is dead, and Nomad has set a time to replace it.
    pub awaits_reschedule: bool,
    pub tasks: BTreeMap<String, TaskEvents>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// A task of it does not run yet, or not again.
    Starting,
    Healthy,
    FailingChecks,
    Dead,
    /// It has stopped as it was told to, or its machine is lost.
    Ended,
}

/// Times by the clock of the task's own machine. They are only ever compared with others from there.
#[derive(Clone, Default)]
pub struct TaskEvents {
    pub started: i64,
    /// When a template last restarted or signalled it.
    pub reloaded: i64,
    pub crashes: Vec<i64>,
}

impl ReaderReadings {
    /// Whether a service's instance is of an allocation that was stopped on purpose. Nomad puts that id into its own.
    pub fn is_retired(&self, service_instance: &str) -> bool {
        let mut all = self.jobs.values().flatten().flat_map(|job| &job.allocations);
        all.any(|one| !one.is_wanted && one.condition != Condition::Dead && service_instance.contains(&one.id))
    }
}

impl Allocation {
    pub(super) fn last_reload(&self) -> i64 {
        self.tasks.values().map(|task| task.reloaded).max().unwrap_or(0)
    }

    pub(super) fn last_event(&self) -> i64 {
        let times = self.tasks.values().flat_map(|task| task.crashes.iter().copied().chain([task.started]));
        times.fold(self.last_reload(), i64::max)
    }
}
