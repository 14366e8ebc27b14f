//! A workspace's settings. Each function that sorts them names every field, so that a new one cannot be forgotten.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::domain::Secret;
use crate::domain::verification::verify::{Query, Verify};
use crate::model::{AutoApply, NotificationFormat, OnDrift, Whitespace};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub cluster: String,
    pub ignore: Vec<String>,
    pub sensitive: Vec<String>,
    pub allowed_prefixes: Option<Vec<String>>,
    pub whitespace: Whitespace,
    pub required_approvals: u32,
    pub allow_self_approval: bool,
    pub auto_apply: AutoApply,
    pub on_drift: OnDrift,
    pub source: Option<Source>,
    pub notifications: Vec<Notification>,
    #[serde(default)]
    pub verify: Option<Verify>,
    /// Names or globs of the workspaces that go first.
    #[serde(default)]
    pub after: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub repository: String,
    pub branch: String,
    /// A JSON object with `format`, `root` and the format's own fields.
    pub fields: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    /// For Slack, the URL is the credential.
    pub url: Secret,
    pub secret: Option<Secret>,
    /// `None` means the default events.
    pub events: Option<Vec<String>>,
    pub format: NotificationFormat,
}

/// The fields to change. Where a setting can be null, `Some(None)` unsets it.
#[derive(Clone, Default)]
pub struct SettingsPatch {
    pub cluster: Option<String>,
    pub ignore: Option<Vec<String>>,
    pub sensitive: Option<Vec<String>>,
    pub allowed_prefixes: Option<Option<Vec<String>>>,
    pub whitespace: Option<Whitespace>,
    pub required_approvals: Option<u32>,
    pub allow_self_approval: Option<bool>,
    pub auto_apply: Option<AutoApply>,
    pub on_drift: Option<OnDrift>,
    pub source: Option<Option<Source>>,
    pub notifications: Option<Vec<Notification>>,
    /// A query keeps each credential that it leaves out, from an old one at the same address.
    pub verify: Option<Option<Verify>>,
    pub after: Option<Vec<String>>,
}

impl Source {
    /// What every key of a tree starts with. `None` for a source that names no prefix.
    pub fn prefix(&self) -> Option<String> {
        let fields: serde_json::Value = serde_json::from_str(&self.fields).unwrap_or_default();
        fields["prefix"].as_str().map(str::to_owned)
    }
}

impl Settings {
    /// The cluster that the server's own environment defines.
    pub const DEFAULT_CLUSTER: &str = "default";

    pub fn allows_every_path(&self) -> bool {
        self.allowed_prefixes.iter().flatten().any(String::is_empty)
    }

    pub fn canary_jobs(&self) -> &[String] {
        self.verify.as_ref().map_or(&[], Verify::canary_jobs)
    }

    fn queries(&self) -> impl Iterator<Item = &Query> {
        self.verify.iter().flat_map(|verify| &verify.prometheus)
    }

    pub(super) fn gives_other_diffs_than(&self, other: &Self) -> bool {
        self.bearing_on_diffs() != other.bearing_on_diffs()
    }

    /// The fields that differ from `old`, without their secrets.
    pub(in crate::domain) fn changes_from(&self, old: &Self) -> Value {
        let before = json!(old);
        let mut changed = json!(self);
        if let Some(fields) = changed.as_object_mut() {
            fields.retain(|field, value| before[field] != *value);
        }
        if let Some(receivers) = changed.get_mut("notifications") {
            *receivers = self.notifications.iter().map(Notification::host).collect();
        }
        for query in changed.pointer_mut("/verify/prometheus").and_then(Value::as_array_mut).into_iter().flatten() {
            for credential in ["token", "username", "password", "headers"] {
                query[credential] = json!(!query[credential].is_null());
            }
        }
        changed
    }

    fn bearing_on_diffs(&self) -> impl PartialEq {
        let Self {
            cluster,
            ignore,
            sensitive,
            allowed_prefixes,
            whitespace,
            source,
            required_approvals: _,
            allow_self_approval: _,
            auto_apply: _,
            on_drift: _,
            notifications: _,
            verify,
            after: _,
        } = self;
        // The way back is part of what is approved.
        (cluster, ignore, sensitive, allowed_prefixes, whitespace, source, verify)
    }
}

impl Notification {
    pub(in crate::domain) fn host_and_port(&self) -> String {
        let port = url::Url::parse(self.url.expose()).ok().and_then(|url| url.port());
        self.host() + &port.map(|port| format!(":{port}")).unwrap_or_default()
    }

    /// All of the URL that may be shown.
    pub fn host(&self) -> String {
        url::Url::parse(self.url.expose()).ok().and_then(|url| url.host_str().map(str::to_owned)).unwrap_or_default()
    }
}

impl SettingsPatch {
    pub fn over(self, old: Settings) -> Settings {
        let with_credentials = |mut verify: Verify| {
            for query in &mut verify.prometheus {
                // Two queries at one address may be for different tenants.
                let same_query = old.queries().find(|known| known.url == query.url && known.query == query.query);
                query.keep_credentials_of(same_query.or_else(|| old.queries().find(|known| known.url == query.url)));
            }
            verify
        };
        Settings {
            verify: self.verify.map_or_else(|| old.verify.clone(), |verify| verify.map(with_credentials)),
            after: self.after.map_or(old.after, crate::model::split_each),
            cluster: self.cluster.unwrap_or(old.cluster),
            ignore: self.ignore.unwrap_or(old.ignore),
            sensitive: self.sensitive.unwrap_or(old.sensitive),
            allowed_prefixes: self.allowed_prefixes.unwrap_or(old.allowed_prefixes),
            whitespace: self.whitespace.unwrap_or(old.whitespace),
            required_approvals: self.required_approvals.unwrap_or(old.required_approvals),
            allow_self_approval: self.allow_self_approval.unwrap_or(old.allow_self_approval),
            auto_apply: self.auto_apply.unwrap_or(old.auto_apply),
            on_drift: self.on_drift.unwrap_or(old.on_drift),
            source: self.source.unwrap_or(old.source),
            notifications: self.notifications.unwrap_or(old.notifications),
        }
    }

    /// Whether it says what the workspace can reach, which the workspace's own admin must not be able to widen.
    pub fn sets_reach(&self, old: &Settings) -> bool {
        let Self {
            cluster,
            allowed_prefixes,
            source,
            notifications,
            ignore: _,
            sensitive: _,
            whitespace: _,
            required_approvals: _,
            allow_self_approval: _,
            auto_apply: _,
            on_drift: _,
            verify,
            after: _,
        } = self;
        let mut jobs = verify.iter().flatten().flat_map(Verify::canary_jobs);
        self.adds_address_to_verify(old)
            || jobs.any(|job| !old.canary_jobs().contains(job))
            || cluster.is_some()
            || allowed_prefixes.is_some()
            || source.is_some()
            || notifications.is_some()
    }

    /// Whether its `verify` has the server ask an address something that `old` does not.
    pub fn adds_address_to_verify(&self, old: &Settings) -> bool {
        let Some(Some(verify)) = &self.verify else { return false };
        let is_new = |query: &Query| {
            let is_same =
                |known: &Query| known.url == query.url && known.query == query.query && known.alive == query.alive;
            query.has_credentials() || !old.queries().any(is_same)
        };
        let is_known = |probe| old.verify.as_ref().is_some_and(|known| known.http.contains(probe));
        verify.prometheus.iter().any(is_new) || !verify.http.iter().all(is_known)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster: Self::DEFAULT_CLUSTER.to_owned(),
            ignore: Vec::new(),
            sensitive: Vec::new(),
            allowed_prefixes: None,
            whitespace: Whitespace::default(),
            required_approvals: 1,
            allow_self_approval: true,
            auto_apply: AutoApply::default(),
            on_drift: OnDrift::default(),
            source: None,
            notifications: Vec::new(),
            verify: None,
            after: Vec::new(),
        }
    }
}
