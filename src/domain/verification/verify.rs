//! The `verify` setting: what to watch after an apply, and for how long.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::canary::Canary;
use crate::domain::Secret;
use crate::model::OnFailure;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Verify {
    pub services: Vec<String>,
    pub prometheus: Vec<Query>,
    pub seconds: u32,
    /// How long an instance may be down in all, before that is a failure.
    pub grace_seconds: u32,
    /// How many passing instances a service may lose.
    pub tolerance: u32,
    pub on_failure: OnFailure,
    #[serde(default)]
    pub http: Vec<Probe>,
    /// Each affected reader must be seen to take the change. A canary implies it.
    #[serde(default)]
    pub readers: bool,
    #[serde(default)]
    pub canary: Option<Canary>,
    #[serde(default)]
    pub deadline_seconds: Option<u32>,
}

/// An address that must go on giving one answer.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub url: String,
    pub status: u16,
    pub contains: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Query {
    pub url: String,
    /// It returns a series when something is wrong.
    pub query: String,
    /// It must return a series, or an empty `query` proves nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alive: Option<String>,
    pub token: Option<Secret>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub username: Option<Secret>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<Secret>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub headers: Option<BTreeMap<String, Secret>>,
}

/// One thing that a verification measures.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Subject {
    Service { name: String, datacenter: String },
    Query(Query),
    Probe(Probe),
}

impl Default for Verify {
    fn default() -> Self {
        Self {
            services: Vec::new(),
            prometheus: Vec::new(),
            seconds: Self::DEFAULT_SECONDS,
            grace_seconds: Self::default_grace_seconds(Self::DEFAULT_SECONDS),
            tolerance: 0,
            on_failure: OnFailure::default(),
            http: Vec::new(),
            readers: false,
            canary: None,
            deadline_seconds: None,
        }
    }
}

impl Verify {
    pub const DEFAULT_SECONDS: u32 = 120;
    /// Nomad waits for 5 s of quiet before it renders, a task has 5 s to stop, and a check runs about every 10 s.
    const LEAST_DEFAULT_DEADLINE: u32 = 30;

    pub fn follows_readers(&self) -> bool {
        self.readers || self.canary.is_some()
    }

    pub fn watches_something(&self) -> bool {
        self.subject_count() > 0 || self.follows_readers()
    }

    /// How long a reader has to take the change, and a replacement to become healthy.
    pub fn deadline_seconds(&self) -> u32 {
        self.deadline_seconds.unwrap_or(self.seconds.max(Self::LEAST_DEFAULT_DEADLINE))
    }

    pub fn canary_jobs(&self) -> &[String] {
        self.canary.as_ref().map_or(&[], |canary| &canary.jobs)
    }

    fn subject_count(&self) -> usize {
        self.services.len() + self.prometheus.len() + self.http.len()
    }

    /// Consul runs a check about every 10 s, so a short reload can look like 10 s of harm. The grace must cover that.
    pub fn default_grace_seconds(seconds: u32) -> u32 {
        seconds / 4
    }

    pub fn subjects<'a>(&self, datacenters: impl IntoIterator<Item = &'a String>) -> Vec<Subject> {
        let mut subjects = Vec::new();
        let datacenters = Vec::from_iter(datacenters);
        for name in &self.services {
            let in_datacenter =
                |datacenter: &&String| Subject::Service { name: name.clone(), datacenter: (*datacenter).clone() };
            subjects.extend(datacenters.iter().map(in_datacenter));
        }
        subjects.extend(self.prometheus.iter().cloned().map(Subject::Query));
        subjects.extend(self.http.iter().cloned().map(Subject::Probe));
        subjects
    }

    /// The first field that is wrong, such as `.seconds`, and what is wrong with it.
    pub fn problem(&self) -> Option<(&'static str, &'static str)> {
        let is_service_name = |name: &String| {
            name.len() <= 256
                && name.starts_with(char::is_alphanumeric)
                && !name.contains(|c: char| c.is_whitespace() || c.is_control() || c == '/')
        };
        if !self.watches_something() {
            Some(("", "it needs a service, a Prometheus query, an http address, readers or a canary"))
        } else if self.subject_count() > 20 {
            Some(("", "it may have 20 services, queries and addresses"))
        } else if !self.services.iter().all(is_service_name) {
            Some((".services", "each must be the name of a Consul service"))
        } else if !(1..=86_400).contains(&self.seconds) {
            Some((".seconds", "it must be between 1 and 86400"))
        } else if self.grace_seconds >= self.seconds {
            Some((".grace_seconds", "it must be less than `seconds`, or no harm could last long enough to count"))
        } else if self.deadline_seconds.is_some_and(|seconds| !(1..=86_400).contains(&seconds)) {
            Some((".deadline_seconds", "it must be between 1 and 86400"))
        } else if let Some(problem) = self.prometheus.iter().find_map(Query::problem) {
            Some((".prometheus", problem))
        } else if let Some(problem) = self.http.iter().find_map(Probe::problem) {
            Some((".http", problem))
        } else {
            self.canary.as_ref().and_then(Canary::problem)
        }
    }

    /// Such as "web, 2 Prometheus queries".
    pub(super) fn watched_in_words(&self) -> String {
        let mut watched = self.services.clone();
        match self.prometheus.len() {
            0 => {}
            1 => watched.push("a Prometheus query".to_owned()),
            count => watched.push(format!("{count} Prometheus queries")),
        }
        watched.extend(self.http.iter().map(|probe| probe.url.clone()));
        if self.follows_readers() {
            watched.push("the readers".to_owned());
        }
        watched.join(", ")
    }
}

impl Probe {
    pub const DEFAULT_STATUS: u16 = 200;

    fn problem(&self) -> Option<&'static str> {
        // Viewers see the address, so it must hold no credential.
        let is_plain = |url: url::Url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@');
        if self.url.len() > 2000 || self.url.contains(char::is_whitespace) || !self.url.parse().is_ok_and(is_plain) {
            Some("url must be an http or https address, without a user")
        } else if !(100..=599).contains(&self.status) {
            Some("status must be between 100 and 599")
        } else if self
            .contains
            .as_ref()
            .is_some_and(|text| !(1..=1000).contains(&text.len()) || text.contains(['\n', '\r']))
        {
            Some("contains must have 1 to 1000 bytes, on one line")
        } else {
            None
        }
    }
}

impl Query {
    pub fn has_credentials(&self) -> bool {
        self.token.is_some() || self.username.is_some() || self.password.is_some() || self.headers.is_some()
    }

    fn problem(&self) -> Option<&'static str> {
        // Viewers see the address, so it must hold no credential.
        let is_plain = |url: url::Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
                && url.query().is_none()
                && url.fragment().is_none()
        };
        let is_query = |query: &String| (1..=4000).contains(&query.trim().len());
        let is_header = |(name, value): (&String, &Secret)| {
            (1..=100).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
                && !["host", "content-length", "transfer-encoding", "connection"].contains(&&*name.to_lowercase())
                && value.expose().len() <= 4000
                && value.expose().bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
        };
        let headers = Vec::from_iter(self.headers.iter().flatten());
        let has_own_authorization = headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        let ways_to_sign_in = [self.token.is_some(), self.username.is_some(), has_own_authorization];
        if !self.url.parse().is_ok_and(is_plain) {
            Some("url must be an http or https address, without a user or a query")
        } else if !is_query(&self.query) || !self.alive.iter().all(is_query) {
            Some("query and alive must have 1 to 4000 bytes")
        } else if !self.token.iter().all(|token| token.expose().bytes().all(|byte| byte.is_ascii_graphic())) {
            Some("token must be ASCII, without spaces")
        } else if self.password.is_some() && self.username.is_none() {
            Some("password needs a username")
        } else if self.username.iter().any(|username| username.expose().contains(':')) {
            Some("username cannot hold a colon")
        } else if ways_to_sign_in.into_iter().filter(|is_used| *is_used).count() > 1 {
            Some("give only one of token, username and an Authorization header; an empty one removes the stored one")
        } else if headers.len() > 20 || !headers.into_iter().all(is_header) {
            Some("headers may be 20, with plain names and ASCII values, and none of those that HTTP itself sets")
        } else {
            None
        }
    }

    /// Credentials are write-only. One that is left out is taken from `old`, and one that is empty is removed.
    pub(in crate::domain) fn keep_credentials_of(&mut self, old: Option<&Query>) {
        let old = old.cloned().unwrap_or_default();
        let pairs =
            [(&mut self.token, old.token), (&mut self.username, old.username), (&mut self.password, old.password)];
        for (given, kept) in pairs {
            *given = Secret::given_or(given.take().map(|secret| secret.expose().to_owned()), kept);
        }
        self.headers = self.headers.take().or(old.headers).filter(|headers| !headers.is_empty());
    }
}

impl Subject {
    /// Names it from one verification to the next. It is stored, so it must never change.
    pub(in crate::domain) fn id(&self) -> String {
        match self {
            Self::Service { name, datacenter } => format!("service {name} {datacenter}"),
            Self::Query(Query { url, query, .. }) => format!("query {url} {query}"),
            Self::Probe(Probe { url, status, contains }) => format!("http {url} {status} {contains:?}"),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service { name, datacenter } => write!(f, "the service {name} in {datacenter}"),
            Self::Query(Query { query, .. }) => write!(f, "the query {query:?}"),
            Self::Probe(Probe { url, .. }) => write!(f, "the address {url}"),
        }
    }
}
