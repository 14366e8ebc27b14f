//! A job of Nomad's with no Nomad around it. Each allocation keeps the values that Consul held when it started.

use std::collections::{BTreeMap, BTreeSet};

use crate::domain::plan::readers::Survey;
use crate::domain::verification::proof::reading::{Allocation, Condition, GroupSpec, JobReading, ReaderReadings};
use crate::readers::{AffectedTask, Effect, Impact, JobKind, JobName, Place, Witness};

pub struct Job {
    pub count: usize,
    pub is_deploying: bool,
    /// Oldest first.
    pub runs: Vec<Run>,
}

pub struct Run {
    pub allocation: Allocation,
    pub values: Vec<u32>,
}

pub fn name() -> JobName {
    JobName { source: "nomad".to_owned(), namespace: "default".to_owned(), id: "web".to_owned() }
}

/// A value of 1 more than a multiple of 4 kills a task. Any other odd one makes it fail its checks.
fn condition_with(values: &[u32]) -> Condition {
    match values.iter().find(|value| *value % 2 == 1) {
        Some(value) if value % 4 == 1 => Condition::Dead,
        Some(_) => Condition::FailingChecks,
        None => Condition::Healthy,
    }
}

impl Job {
    pub fn new(count: usize) -> Self {
        let mut job = Self { count, is_deploying: false, runs: Vec::new() };
        job.tick(&[]);
        job.tick(&[]);
        job
    }

    pub fn live(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| run.allocation.is_wanted && run.allocation.condition != Condition::Dead)
    }

    /// One second of Nomad's: it ends what was stopped, starts what is pending, and fills the empty places.
    pub fn tick(&mut self, consul: &[u32]) {
        for Run { allocation, values } in &mut self.runs {
            match allocation.condition {
                Condition::Dead => {}
                _ if !allocation.is_wanted => allocation.condition = Condition::Ended,
                Condition::Starting => {
                    *values = consul.to_vec();
                    allocation.condition = condition_with(values);
                }
                _ => {}
            }
        }
        let wanted = self.runs.iter_mut().filter(|run| run.allocation.is_wanted);
        wanted.skip(self.count).for_each(|run| run.allocation.is_wanted = false);
        while self.runs.iter().filter(|run| run.allocation.is_wanted).count() < self.count {
            self.place(None);
        }
    }

    /// Returns the run, if it was still going.
    pub fn stop(&mut self, id: &str) -> Option<&Run> {
        let index = self.runs.iter().position(|run| run.allocation.id == id)?;
        let allocation = &mut self.runs[index].allocation;
        if !allocation.is_wanted || allocation.condition == Condition::Dead {
            return None;
        }
        allocation.is_wanted = false;
        self.place(Some(id.to_owned()));
        Some(&self.runs[index])
    }

    pub fn reschedule(&mut self) {
        for index in 0..self.runs.len() {
            let allocation = &mut self.runs[index].allocation;
            if allocation.is_wanted && allocation.condition == Condition::Dead {
                allocation.is_wanted = false;
                let id = allocation.id.clone();
                self.place(Some(id));
            }
        }
    }

    pub fn readings(&self) -> ReaderReadings {
        let spec = GroupSpec { count: self.count as u32, max_parallel: 1, min_healthy_ms: 0 };
        let reading = JobReading {
            groups: [("app".to_owned(), spec)].into(),
            is_deploying: self.is_deploying,
            allocations: self.runs.iter().map(|run| run.allocation.clone()).collect(),
        };
        ReaderReadings { jobs: [(name(), Ok(reading))].into(), traefiks: BTreeMap::new() }
    }

    /// The task reads every key, and has `change_mode = "noop"`.
    pub fn survey(&self, has_writes: bool) -> Survey {
        let JobName { namespace, id, .. } = name();
        let place =
            Place { namespace, job: id, group: "app".to_owned(), task: "main".to_owned(), kind: JobKind::Service };
        let task = AffectedTask { place, reloading_file: None, is_sure_to_reload: false, splay_seconds: 0 };
        let impact = Impact {
            name: format!("{}/app/main", name()),
            instances: Some(self.live().count() as u32),
            effect: Effect::Rewrites,
            paths: BTreeSet::new(),
            reason: String::new(),
            quotes_value: false,
            already_broken: false,
            witness: Some(Witness::Nomad(task)),
        };
        Survey { impacts: Vec::from_iter(has_writes.then_some(impact)), unanswered: Vec::new() }
    }

    fn place(&mut self, predecessor: Option<String>) {
        let created = self.runs.len() as u64 + 1;
        let allocation = Allocation {
            id: format!("<{created}>"),
            name: "web.app".to_owned(),
            group: "app".to_owned(),
            created,
            predecessor,
            is_wanted: true,
            condition: Condition::Starting,
            awaits_reschedule: false,
            tasks: BTreeMap::new(),
        };
        self.runs.push(Run { allocation, values: Vec::new() });
    }
}
