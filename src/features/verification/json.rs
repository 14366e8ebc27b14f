//! The `verify` setting, and what a verification has found.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::domain::verification::health;
use crate::domain::verification::verify::{self, Subject};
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

/// A service's passing instances, or a query's series. A count that could not be read is null.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Measured {
    pub service: Option<String>,
    pub datacenter: Option<String>,
    pub query: Option<String>,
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
    fn from(Verify { services, prometheus, seconds, grace_seconds, tolerance, on_failure }: Verify) -> Self {
        let seconds = seconds.unwrap_or(Self::DEFAULT_SECONDS);
        Self {
            services,
            prometheus: prometheus.into_iter().map(Into::into).collect(),
            seconds,
            grace_seconds: grace_seconds.unwrap_or(Self::default_grace_seconds(seconds)),
            tolerance,
            on_failure,
        }
    }
}

impl From<verify::Verify> for Verify {
    fn from(verify: verify::Verify) -> Self {
        Self {
            services: verify.services,
            prometheus: verify.prometheus.into_iter().map(Into::into).collect(),
            seconds: Some(verify.seconds),
            grace_seconds: Some(verify.grace_seconds),
            tolerance: verify.tolerance,
            on_failure: verify.on_failure,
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

impl From<health::Check> for Measured {
    fn from(check: health::Check) -> Self {
        let (service, datacenter, query) = match check.subject {
            Subject::Service { name, datacenter } => (Some(name), Some(datacenter), None),
            Subject::Query(query) => (None, None, Some(query.query)),
        };
        let history = check.history.into_iter().map(|(second, count)| Point { second, count }).collect();
        Self { service, datacenter, query, before: check.before.ok(), now: check.now.ok(), history }
    }
}
