//! The `verify` setting, and what a verification has found.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::domain::verification::canary::{self, StepSize};
use crate::domain::verification::health;
use crate::domain::verification::proof::group::Group;
use crate::domain::verification::proof::instance::{Instance, Origin};
use crate::domain::verification::verify::{self, Probe, Subject};
use crate::domain::{self, Secret};
use crate::http::json::Review;
use crate::model::{OnFailure, VerificationStatus};

/// What to watch after each apply that brings a configured value into Consul.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"services": ["web"], "seconds": 120, "on_failure": "revert"})))]
pub struct Verify {
    /// Consul services, in the datacenters that the plan writes to.
    #[serde(default)]
    pub services: Vec<String>,
    /// A new address or query needs `admin` on `*`.
    #[serde(default)]
    pub prometheus: Vec<PrometheusQuery>,
    /// 120 by default.
    pub seconds: Option<u32>,
    /// How long an instance may be down in all. It must be less than `seconds`, and is a quarter of it by default.
    pub grace_seconds: Option<u32>,
    /// How many passing instances a service may lose.
    #[serde(default)]
    pub tolerance: u32,
    #[serde(default)]
    pub on_failure: OnFailure,
    /// Addresses that must go on giving one answer. A new one needs `admin` on `*`.
    #[serde(default)]
    pub http: Vec<HttpProbe>,
    /// The time starts only when each affected reader has the change. A canary implies it.
    #[serde(default)]
    pub readers: bool,
    pub canary: Option<Canary>,
    /// How long a reader has to take the change, and a replacement to be healthy. It is `seconds` by default, or 30 if
    /// that is less.
    pub deadline_seconds: Option<u32>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpProbe {
    pub url: String,
    /// 200 by default. No redirect is followed.
    pub status: Option<u16>,
    /// A text that the body must hold.
    pub contains: Option<String>,
}

/// Replaces the allocations of Nomad's jobs in steps, and watches after each.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"jobs": ["web"], "steps": [1, "50%"]})))]
pub struct Canary {
    /// Each is `JOB`, `NAMESPACE/JOB` or `SOURCE/NAMESPACE/JOB`. A new one needs `admin` on `*`.
    pub jobs: Vec<String>,
    /// How many instances of each group have the change after each step, as a count or a share. The rest follow in a
    /// last step. It is `[1, "50%"]` by default.
    #[schema(value_type = Option<Vec<serde_json::Value>>)]
    pub steps: Option<Vec<StepSize>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PrometheusQuery {
    pub url: String,
    /// It returns a series when something is wrong.
    pub query: String,
    /// It must return a series, or an empty `query` counts as not measured.
    pub alive: Option<String>,
    /// A bearer token. No credential is ever shown. Left out, that of the same address is kept, and empty, it is removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    pub token: Option<String>,
    /// For basic authentication.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    pub username: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    pub password: Option<String>,
    /// Extra headers, such as Mimir's `X-Scope-OrgID`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    pub headers: Option<BTreeMap<String, String>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Verification {
    pub status: VerificationStatus,
    /// Why it failed or is inconclusive. While it runs, why it can no longer pass.
    pub reason: Option<String>,
    /// Time in which nobody watched does not count.
    pub seconds_watched: u64,
    pub seconds_left: u32,
    pub measured: Vec<Measured>,
    /// The operator who gave the verdict.
    pub ended_by: Option<Review>,
    /// The automatic revert.
    pub revert: Option<Uuid>,
}

/// The readers that a plan's verification follows, and how far the change has reached them.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Proof {
    /// How many of `instances` have the change.
    pub have_it: u32,
    pub instances: u32,
    /// The canary's present step, from 1. Null if the plan steps through no job.
    pub step: Option<usize>,
    pub steps: Option<usize>,
    /// All that in a sentence.
    pub summary: String,
    /// What keeps it from going on, such as a pause, a lock or a deployment.
    pub waiting_for: Option<String>,
    pub readers: Vec<ProvenReader>,
    /// The affected readers of which nothing can show that they have the change.
    pub not_proven: Vec<UnprovenReader>,
}

/// A group of a Nomad job, or a Traefik.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ProvenReader {
    pub name: String,
    pub have_it: u32,
    pub instances: u32,
    /// How many instances each step replaces. Empty if kvplan replaces none.
    pub steps: Vec<u32>,
    pub allocations: Vec<Allocation>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Allocation {
    pub id: String,
    pub name: String,
    /// `starting`, `healthy`, `failing`, `stopping`, `stopped` or `dead`.
    pub state: String,
    pub has_change: bool,
    /// kvplan has had it replaced.
    pub replaced: bool,
    /// It started after the write, and not in place of one that kvplan replaced.
    pub started_by_itself: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct UnprovenReader {
    pub name: String,
    pub reason: String,
}

/// A service's passing instances, a query's series, or 1 for an address that answers as expected. A count that could not
/// be read is null.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Measured {
    pub service: Option<String>,
    pub datacenter: Option<String>,
    pub query: Option<String>,
    pub url: Option<String>,
    pub before: Option<u32>,
    pub now: Option<u32>,
    /// Each change of the count.
    pub history: Vec<Point>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Point {
    pub second: u32,
    pub count: Option<u32>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"status": "passed", "comment": "The lost instance was a planned scale-down"})))]
pub struct NewVerdict {
    /// `passed` or `failed`.
    pub status: VerificationStatus,
    pub comment: String,
}

impl From<Verify> for verify::Verify {
    fn from(given: Verify) -> Self {
        let seconds = given.seconds.unwrap_or(Self::DEFAULT_SECONDS);
        let probe = |HttpProbe { url, status, contains }| Probe {
            url,
            status: status.unwrap_or(Probe::DEFAULT_STATUS),
            contains,
        };
        let canary = |Canary { jobs, steps }| canary::Canary {
            jobs,
            steps: steps.unwrap_or(canary::Canary::DEFAULT_STEPS.into()),
        };
        Self {
            services: given.services,
            prometheus: given.prometheus.into_iter().map(Into::into).collect(),
            seconds,
            grace_seconds: given.grace_seconds.unwrap_or(Self::default_grace_seconds(seconds)),
            tolerance: given.tolerance,
            on_failure: given.on_failure,
            http: given.http.into_iter().map(probe).collect(),
            readers: given.readers || given.canary.is_some(),
            canary: given.canary.map(canary),
            deadline_seconds: given.deadline_seconds,
        }
    }
}

impl From<verify::Verify> for Verify {
    fn from(verify: verify::Verify) -> Self {
        let probe = |Probe { url, status, contains }| HttpProbe { url, status: Some(status), contains };
        Self {
            services: verify.services,
            prometheus: verify.prometheus.into_iter().map(Into::into).collect(),
            seconds: Some(verify.seconds),
            grace_seconds: Some(verify.grace_seconds),
            tolerance: verify.tolerance,
            on_failure: verify.on_failure,
            http: verify.http.into_iter().map(probe).collect(),
            readers: verify.readers,
            canary: verify.canary.map(|canary| Canary { jobs: canary.jobs, steps: Some(canary.steps) }),
            deadline_seconds: verify.deadline_seconds,
        }
    }
}

impl From<PrometheusQuery> for verify::Query {
    fn from(PrometheusQuery { url, query, alive, token, username, password, headers }: PrometheusQuery) -> Self {
        let [token, username, password] = [token, username, password].map(|given| given.map(Secret::new));
        let headers = headers.map(|all| all.into_iter().map(|(name, value)| (name, Secret::new(value))).collect());
        Self { url, query, alive, token, username, password, headers }
    }
}

impl From<verify::Query> for PrometheusQuery {
    fn from(verify::Query { url, query, alive, .. }: verify::Query) -> Self {
        Self { url, query, alive, token: None, username: None, password: None, headers: None }
    }
}

impl Verification {
    pub fn of(plan: &domain::Plan) -> Option<Self> {
        let verify = plan.verify.as_ref()?;
        let found = plan.verification.clone()?;
        Some(Self {
            status: found.status,
            seconds_watched: found.watched_ms / 1000,
            seconds_left: if found.status == VerificationStatus::Running { found.seconds_left(verify) } else { 0 },
            reason: found.reason,
            measured: found.checks.into_iter().map(Into::into).collect(),
            ended_by: found.ended_by.map(Into::into),
            revert: found.revert.map(|id| id.0),
        })
    }
}

impl Proof {
    pub fn of(plan: &domain::Plan) -> Option<Self> {
        let proof = plan.proof.as_ref()?;
        let group = |group: &Group| {
            let (have_it, instances) = group.progress();
            let allocations = group.instances.iter().map(Into::into).collect();
            ProvenReader { name: group.full_name(), have_it, instances, steps: proof.step_sizes(group), allocations }
        };
        let traefiks = proof.traefiks.iter().map(|traefik| ProvenReader {
            name: traefik.name.clone(),
            have_it: traefik.loaded,
            instances: traefik.instances,
            steps: Vec::new(),
            allocations: Vec::new(),
        });
        let unproven = proof.unproven.iter().cloned();
        let (have_it, instances) = proof.progress();
        let (step, steps) = proof.step_numbers().unzip();
        let is_running = plan.verification_status() == Some(VerificationStatus::Running);
        Some(Self {
            have_it,
            instances,
            step,
            steps,
            summary: proof.progress_in_words(),
            waiting_for: if is_running { proof.waiting_for() } else { None },
            readers: proof.groups.iter().filter(|group| group.is_proven()).map(group).chain(traefiks).collect(),
            not_proven: unproven.map(|reader| UnprovenReader { name: reader.name, reason: reader.reason }).collect(),
        })
    }
}

impl From<&Instance> for Allocation {
    fn from(instance: &Instance) -> Self {
        Self {
            id: instance.id.clone(),
            name: instance.name.clone(),
            state: instance.state().to_owned(),
            has_change: instance.has_change,
            replaced: instance.is_replaced,
            started_by_itself: instance.origin == Origin::ByItself,
        }
    }
}

impl From<health::Check> for Measured {
    fn from(check: health::Check) -> Self {
        let blank = Self {
            service: None,
            datacenter: None,
            query: None,
            url: None,
            before: check.before.ok(),
            now: check.now.ok(),
            history: check.history.into_iter().map(|(second, count)| Point { second, count }).collect(),
        };
        match check.subject {
            Subject::Service { name, datacenter } => {
                Self { service: Some(name), datacenter: Some(datacenter), ..blank }
            }
            Subject::Query(query) => Self { query: Some(query.query), ..blank },
            Subject::Probe(probe) => Self { url: Some(probe.url), ..blank },
        }
    }
}
