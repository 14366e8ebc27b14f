//! How a job's allocations are doing. Of their events only the kinds and times are kept, since a message can quote a value.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Client, Error, json_of};
use crate::domain::verification::proof::reading::{Allocation, Condition, GroupSpec, JobReading, TaskEvents};

/// Nomad takes 100 connections from one address.
const CHECKS_AT_ONCE: usize = 8;

/// A job's allocations, of which those with checks in Consul have yet to be judged by them.
#[derive(Default)]
pub struct Instances {
    pub reading: JobReading,
    /// For each running allocation, by its id, the services that it must have registered in Consul.
    pub consul_services: BTreeMap<String, BTreeSet<String>>,
}

/// Nomad writes null for an empty list or map, so each of those is optional.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Job {
    r#type: String,
    version: u64,
    stop: bool,
    task_groups: Option<Vec<Group>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Group {
    name: String,
    count: u32,
    update: Option<Update>,
    services: Option<Vec<Service>>,
    tasks: Option<Vec<Task>>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Update {
    max_parallel: u32,
    /// In nanoseconds.
    min_healthy_time: u64,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Task {
    name: String,
    lifecycle: Option<Lifecycle>,
    services: Option<Vec<Service>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Lifecycle {
    sidecar: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Service {
    name: String,
    provider: String,
    checks: Option<Vec<IgnoredAny>>,
}

/// A deployment, or the result of one of Nomad's own checks.
#[derive(Deserialize)]
struct WithStatus {
    #[serde(rename = "Status")]
    status: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Listed {
    #[serde(rename = "ID")]
    id: String,
    name: String,
    task_group: String,
    job_version: u64,
    create_index: u64,
    desired_status: String,
    desired_transition: Transition,
    client_status: String,
    next_allocation: String,
    #[serde(rename = "FollowupEvalID")]
    followup_eval_id: String,
    task_states: Option<BTreeMap<String, TaskState>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Transition {
    migrate: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct TaskState {
    state: String,
    events: Option<Vec<Event>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Event {
    r#type: String,
    time: i64,
    display_message: String,
    restart_reason: String,
}

impl Client {
    /// `groups` are those that matter. A job that is gone has no allocations.
    pub async fn instances(&self, namespace: &str, id: &str, groups: &BTreeSet<&str>) -> Result<Instances, Error> {
        let query = [("namespace", namespace)];
        // The job is read last, so that its count is never older than the allocations that a scaling has stopped.
        let listed = self.get::<Vec<Listed>>(&["job", id, "allocations"], &query).await?;
        let listed = listed.map(|answer| answer.value).unwrap_or_default();
        let deployment = self.get::<Option<WithStatus>>(&["job", id, "deployment"], &query).await?;
        let job = self.get::<Job>(&["job", id], &query).await?.map(|answer| answer.value).unwrap_or_default();
        let is_over = |deployment: WithStatus| ["successful", "failed", "cancelled"].contains(&&*deployment.status);

        let mut found = Instances::default();
        found.reading.is_deploying = !deployment.and_then(|answer| answer.value).is_none_or(is_over);
        let specs = job.task_groups.iter().flatten().map(|group| (group.name.clone(), job.spec_of(group)));
        found.reading.groups = specs.collect();
        let mut with_own_checks = Vec::new();
        for one in listed.iter().filter(|one| groups.contains(&*one.task_group)) {
            let group = job.task_groups.iter().flatten().find(|group| group.name == one.task_group);
            let allocation = one.judged(group, &listed);
            // An allocation of an older version may have other services.
            if let Some(group) = group
                && allocation.condition == Condition::Healthy
                && allocation.is_wanted
                && one.job_version == job.version
            {
                let in_consul = group.checked_services().filter(|service| service.provider != "nomad");
                // Only the task's machine knows a name that is computed there.
                let names = in_consul.map(|service| service.name.clone()).filter(|name| !name.contains("${"));
                found.consul_services.insert(one.id.clone(), names.collect());
                if group.checked_services().any(|service| service.provider == "nomad") {
                    with_own_checks.push(one.id.clone());
                }
            }
            found.reading.allocations.push(allocation);
        }
        let checks = stream::iter(with_own_checks).map(|id| self.failing_id(namespace, id));
        let failing: Vec<Option<String>> = checks.buffer_unordered(CHECKS_AT_ONCE).try_collect().await?;
        failing.iter().flatten().for_each(|id| found.mark_failing(id));
        Ok(found)
    }

    /// The id, if the allocation fails one of the checks that Nomad runs itself.
    async fn failing_id(&self, namespace: &str, id: String) -> Result<Option<String>, Error> {
        let response =
            self.send(Method::GET, &["allocation", &id, "checks"], &[("namespace", namespace)], None).await?;
        let Some(response) = response else { return Ok(Some(id)) };
        let checks = json_of::<Option<BTreeMap<String, WithStatus>>>(response).await?.unwrap_or_default();
        let passes = !checks.is_empty() && checks.values().all(|check| check.status == "success");
        Ok((!passes).then_some(id))
    }
}

impl Instances {
    pub fn mark_failing(&mut self, id: &str) {
        for allocation in self.reading.allocations.iter_mut().filter(|allocation| allocation.id == id) {
            allocation.condition = Condition::FailingChecks;
        }
    }
}

impl Job {
    fn spec_of(&self, group: &Group) -> GroupSpec {
        let update = group.update.unwrap_or_default();
        GroupSpec {
            count: if self.r#type == "service" && !self.stop { group.count } else { 0 },
            max_parallel: update.max_parallel,
            min_healthy_ms: update.min_healthy_time / 1_000_000,
        }
    }
}

impl Group {
    fn checked_services(&self) -> impl Iterator<Item = &Service> {
        let of_tasks = self.tasks.iter().flatten().filter(|task| !task.runs_briefly()).flat_map(|task| &task.services);
        let all = self.services.iter().chain(of_tasks).flatten();
        all.filter(|service| service.checks.as_ref().is_some_and(|checks| !checks.is_empty()))
    }
}

impl Task {
    /// It runs before or after the others.
    fn runs_briefly(&self) -> bool {
        self.lifecycle.as_ref().is_some_and(|lifecycle| !lifecycle.sidecar)
    }
}

impl Listed {
    /// By its tasks alone. `all` are the job's allocations.
    fn judged(&self, group: Option<&Group>, all: &[Self]) -> Allocation {
        let is_brief = |name: &String| {
            group.iter().flat_map(|group| &group.tasks).flatten().any(|task| task.name == *name && task.runs_briefly())
        };
        let tasks = || self.task_states.iter().flatten();
        let condition = match &*self.client_status {
            "failed" => Condition::Dead,
            "complete" | "lost" => Condition::Ended,
            "running" if tasks().all(|(name, task)| task.runs() || is_brief(name)) => Condition::Healthy,
            _ => Condition::Starting,
        };
        // Nomad passes over the order to stop a dead one.
        let is_told_to_stop = self.desired_transition.migrate == Some(true) && condition != Condition::Dead;
        Allocation {
            id: self.id.clone(),
            name: self.name.clone(),
            group: self.task_group.clone(),
            created: self.create_index,
            predecessor: all.iter().find(|old| old.next_allocation == self.id).map(|old| old.id.clone()),
            is_wanted: self.desired_status == "run" && self.next_allocation.is_empty() && !is_told_to_stop,
            condition,
            awaits_reschedule: !self.followup_eval_id.is_empty(),
            tasks: tasks().map(|(name, task)| (name.clone(), task.times())).collect(),
        }
    }
}

impl TaskState {
    /// One that has been told to restart still runs until it is killed.
    fn runs(&self) -> bool {
        self.state == "running" && self.last(|event| event.r#type == "Restart Signaled") <= self.times().started
    }

    fn times(&self) -> TaskEvents {
        let is_reload = |event: &Event| {
            ["Restart Signaled", "Signaling", "Task hook message"].contains(&&*event.r#type)
                && event.display_message.starts_with("Template")
        };
        // A restart that was asked for has no reason.
        let is_crash = |event: &&Event| event.r#type == "Restarting" && !event.restart_reason.is_empty();
        TaskEvents {
            started: self.last(|event| event.r#type == "Started"),
            reloaded: self.last(is_reload),
            crashes: self.events.iter().flatten().filter(is_crash).map(|event| event.time).collect(),
        }
    }

    fn last(&self, is_wanted: impl Fn(&Event) -> bool) -> i64 {
        self.events.iter().flatten().filter(|event| is_wanted(event)).map(|event| event.time).max().unwrap_or(0)
    }
}
