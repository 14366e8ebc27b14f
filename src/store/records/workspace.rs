//! A workspace, and what hangs on it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{PlanId, Secret, WorkspaceId};
use crate::model::{AutoApply, Diagnostic, Document, NotificationFormat, OnDrift, State, Whitespace};
use crate::store::{Blob, Digest};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Workspace {
    pub id: WorkspaceId,
    pub name: String,
    pub created_at: Timestamp,
    pub settings: Settings,
    pub config: Option<ConfigVersion>,
    pub variables: Option<Blob<WorkspaceVariables>>,
    /// Goes up with each change of configuration, variable or setting that bears on the diff.
    pub generation: u64,
    /// Who changed the configuration or a variable since the last apply, and the generation that they last made.
    pub editors: BTreeMap<String, u64>,
    pub state: Option<Blob<State>>,
    /// Goes up with each apply that changes the state.
    pub serial: u64,
    pub key_count: usize,
    /// While this is set, no other apply may start.
    pub apply: Option<RunningApply>,
    pub last_apply: Option<LastApply>,
    /// The newest plan that is not speculative.
    pub latest_plan: Option<PlanId>,
    /// The datacenters that may hold the workspace's marker.
    pub marked: BTreeSet<String>,
    pub freeze: Option<Freeze>,
    pub drift: Option<Drift>,
    pub drift_plans: Option<DriftPlans>,
    pub source_status: SourceStatus,
    /// By the number of the pull request.
    pub previews: BTreeMap<u64, Preview>,
}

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

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ConfigVersion {
    pub version: u64,
    pub format: String,
    pub document: Blob<Document>,
    pub created_by: String,
    pub created_at: Timestamp,
    pub commit: Option<Commit>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub repository: String,
    pub id: String,
    pub message: String,
    pub author: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkspaceVariables(pub BTreeMap<String, WorkspaceVariable>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkspaceVariable {
    pub json: String,
    pub sensitive: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RunningApply {
    pub plan: PlanId,
    pub by: String,
    pub since: Timestamp,
    /// The plan has ended, but a batch is in doubt until Consul answers again.
    pub abandoned: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LastApply {
    pub plan: PlanId,
    pub at: Timestamp,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Freeze {
    pub holder: String,
    pub reason: String,
    pub since: Timestamp,
}

/// The drift that was last announced.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Drift {
    /// Of what differs, so that the same drift is not announced twice.
    pub fingerprint: Digest,
    pub count: usize,
    /// The first of them.
    pub paths: Vec<String>,
    pub since: Timestamp,
}

/// How often drift has started a plan lately.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DriftPlans {
    pub streak: u32,
    pub last: Timestamp,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceStatus {
    /// The head of the branch when it was last fetched.
    pub commit: Option<Commit>,
    /// Why the last fetch gave no configuration.
    #[serde(with = "super::diagnostics")]
    pub errors: Vec<Diagnostic>,
}

/// What the newest commit of a pull request would do to the workspace.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Preview {
    pub commit: String,
    /// There is none if the commit has errors, or no longer touches the workspace.
    pub plan: Option<PlanId>,
    #[serde(with = "super::diagnostics")]
    pub errors: Vec<Diagnostic>,
}

impl Workspace {
    pub fn new(name: String) -> Self {
        Self {
            id: WorkspaceId::generate(),
            name,
            created_at: Timestamp::now(),
            settings: Settings::default(),
            config: None,
            variables: None,
            generation: 0,
            editors: BTreeMap::new(),
            state: None,
            serial: 0,
            key_count: 0,
            apply: None,
            last_apply: None,
            latest_plan: None,
            marked: BTreeSet::new(),
            freeze: None,
            drift: None,
            drift_plans: None,
            source_status: SourceStatus::default(),
            previews: BTreeMap::new(),
        }
    }

    /// The blobs that it needs, apart from its configurations'.
    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        [self.variables.map(|blob| blob.digest), self.state.map(|blob| blob.digest)].into_iter().flatten()
    }
}

impl Settings {
    /// The cluster that the server's own environment defines.
    pub const DEFAULT_CLUSTER: &str = "default";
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
        }
    }
}
