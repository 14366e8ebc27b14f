//! The records that belong to no workspace. As those of `domain`, they are a stored format.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::access::trust::Trust;
use crate::domain::{Grant, Secret, TokenId};
use crate::readers::Task;

#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    pub id: TokenId,
    pub subject: String,
    pub grants: Vec<Grant>,
    #[serde(default)]
    pub groups: Vec<String>,
    #[serde(default)]
    pub origin: Origin,
    pub created_by: String,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// To the minute. It has a column of its own.
    #[serde(skip)]
    pub used_at: Option<Timestamp>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// By an admin.
    #[default]
    Issued,
    SignIn,
    Job {
        issuer: String,
    },
}

impl Token {
    /// With no grants and no groups yet.
    pub fn short_lived(subject: String, origin: Origin, end: Timestamp) -> Self {
        Self {
            id: TokenId(uuid::Uuid::new_v4()),
            created_by: subject.clone(),
            subject,
            grants: Vec::new(),
            groups: Vec::new(),
            origin,
            created_at: Timestamp::now(),
            expires_at: Some(end),
            used_at: None,
        }
    }
}

/// Someone is signed in. It is kept in plain columns.
pub struct Session {
    pub hash: Vec<u8>,
    /// `None` if the server's own admin token was traded for it, or a token that has been revoked since.
    pub token: Option<Token>,
    pub token_hash: Vec<u8>,
    /// Neither of these two is known of a session from before the upgrade to 0.3.0.
    pub kind: Option<SessionKind>,
    pub created_at: Option<Timestamp>,
    pub expires_at: Timestamp,
}

#[derive(Clone, Copy, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum SessionKind {
    Browser,
    /// From `kvplan login`.
    Terminal,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    pub grants: Vec<Grant>,
}

/// A CI platform, and which of its jobs may do what.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Issuer {
    pub name: String,
    pub issuer: String,
    pub audience: String,
    pub trusts: Vec<Trust>,
}

/// What came of trying a cluster or a repository.
pub struct Probe {
    pub name: String,
    pub time: Timestamp,
    pub problem: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub name: String,
    pub address: String,
    pub token: Option<Secret>,
    pub datacenter: Option<String>,
    #[serde(default)]
    pub namespace: Option<String>,
    #[serde(default)]
    pub partition: Option<String>,
    pub ca_cert: Option<String>,
    pub client_cert: Option<String>,
    pub client_key: Option<Secret>,
    pub tls_server_name: Option<String>,
    pub tls_verify: bool,
    pub fence_prefix: String,
    pub txn_max_ops: usize,
    pub txn_max_req_len: usize,
    #[serde(default = "usual_in_flight")]
    pub txn_max_in_flight: usize,
}

fn usual_in_flight() -> usize {
    crate::model::TransactionLimits::default().in_flight
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Repository {
    pub name: String,
    /// It may be shown, since a URL with credentials is refused.
    pub url: Secret,
    pub forge: String,
    pub webhook_secret: Secret,
    pub token: Option<Secret>,
    pub api_url: Option<String>,
    /// 0 turns polling off.
    pub poll_seconds: u64,
    /// Globs of the workspaces that may take Terraform modules from it.
    #[serde(default)]
    pub modules_for: Vec<String>,
}

/// Where to learn of the programs that read keys.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ReaderSource {
    pub name: String,
    pub cluster: String,
    pub datacenter: Option<String>,
    #[serde(flatten)]
    pub kind: ReaderKind,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ReaderKind {
    Nomad(NomadAccess),
    Traefik { root: String, api: Vec<String> },
    Templates(TemplateFiles),
    Declared { needs: Vec<String>, reads: Vec<String> },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct NomadAccess {
    pub address: String,
    pub token: Option<Secret>,
    /// Names, or only `*`.
    pub namespaces: Vec<String>,
    pub ca_cert: Option<String>,
    pub client_cert: Option<String>,
    pub client_key: Option<Secret>,
    pub tls_server_name: Option<String>,
    pub tls_verify: bool,
}

/// It has either a repository and a branch, or files.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TemplateFiles {
    pub repository: Option<String>,
    pub branch: Option<String>,
    pub globs: Vec<String>,
    pub files: Option<BTreeMap<String, String>>,
    pub env: BTreeMap<String, String>,
    pub left_delimiter: Option<String>,
    pub right_delimiter: Option<String>,
}

impl ReaderSource {
    pub fn repository(&self) -> Option<&String> {
        if let ReaderKind::Templates(files) = &self.kind { files.repository.as_ref() } else { None }
    }
}

/// The readers of one job or one file, as they were last read.
#[derive(Serialize, Deserialize)]
pub struct KnownReaders {
    /// The job's namespace and id, or the file's path.
    pub origin: String,
    /// It differs whenever the job's definition does, or the commit.
    pub version: String,
    /// The index of the job's summary when the instances were counted. `None` has them counted again.
    pub counted_at: Option<u64>,
    /// Each with its name within the source.
    pub tasks: Vec<(String, Task)>,
}

pub type KnownByOrigin = BTreeMap<String, KnownReaders>;

/// Kept in plain columns, so it must hold no secret.
#[derive(Clone)]
pub struct AuditEntry {
    pub time: Timestamp,
    pub subject: String,
    /// The kind of thing and what was done to it: `plan.approve`.
    pub action: String,
    pub workspace: Option<String>,
    /// The name or id of the thing.
    pub target: String,
    pub detail: serde_json::Value,
}

/// Where a cluster's markers are kept.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct MarkerPlace {
    pub fence_prefix: String,
    /// Empty for the default one, as is the partition.
    pub namespace: String,
    pub partition: String,
}
