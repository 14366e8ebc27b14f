//! Tokens, clusters, repositories, the audit log and events.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Progress, Summary};
use crate::domain;
use crate::model::Role;
use crate::service::{ClusterInput, RepositoryInput, Service, records};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"subject": "release-pipeline", "grants": [{"role": "planner", "workspaces": "web-*"}]})))]
pub struct NewToken {
    /// Who the token speaks for. Approvals count distinct subjects.
    pub subject: String,
    #[serde(default)]
    pub grants: Vec<Grant>,
    /// The token has their grants too, as they are at each request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub role: Role,
    /// A glob of workspace names.
    pub workspaces: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: Uuid,
    /// Only in the answer that creates it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    pub subject: String,
    pub grants: Vec<Grant>,
    pub groups: Vec<String>,
    pub created_by: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    /// To the minute.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_used_at: Option<Timestamp>,
}

/// What came of trying a cluster or a repository.
#[derive(Serialize, ToSchema)]
pub struct Check {
    works: bool,
    problem: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Identity {
    pub subject: String,
    /// Its own, and those of its groups.
    pub grants: Vec<Grant>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// For someone with no grant: whom to ask.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
}

/// A secret that is left out is kept, as long as the address stays. An empty one is removed.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"address": "http://127.0.0.1:8500"})))]
pub struct NewCluster {
    /// `host:port`, `http://…`, `https://…` or `unix:///path`.
    address: String,
    token: Option<String>,
    /// Where keys go if a configuration names no datacenter. By default the agent's own.
    datacenter: Option<String>,
    /// On Consul Enterprise: where the markers go, and the keys of a configuration that names none.
    namespace: Option<String>,
    /// Likewise.
    partition: Option<String>,
    /// PEM text, as are the next two.
    ca_cert: Option<String>,
    client_cert: Option<String>,
    client_key: Option<String>,
    tls_server_name: Option<String>,
    tls_verify: Option<bool>,
    /// Where the markers go. `_kvplan/` by default.
    fence_prefix: Option<String>,
    /// 64 by default. Consul takes 128 since 1.14.
    txn_max_ops: Option<usize>,
    /// As in Consul's `limits`. 524288 by default.
    txn_max_req_len: Option<usize>,
    /// How many of an apply's transactions may be on their way at once: 1 to 16, and 8 by default.
    txn_max_in_flight: Option<usize>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Cluster {
    name: String,
    address: String,
    /// The other names that lead to the same Consul.
    same_as: Vec<String>,
    has_token: bool,
    datacenter: Option<String>,
    namespace: Option<String>,
    partition: Option<String>,
    ca_cert: Option<String>,
    client_cert: Option<String>,
    has_client_key: bool,
    tls_server_name: Option<String>,
    tls_verify: bool,
    fence_prefix: String,
    txn_max_ops: usize,
    txn_max_req_len: usize,
    txn_max_in_flight: usize,
}

/// A secret that is left out is kept, but the token only as long as the URLs stay.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"url": "file:///srv/git/infra.git", "forge": "gitea", "webhook_secret": "a-long-random-text"})))]
pub struct NewRepository {
    /// https, http, ssh or file.
    url: String,
    /// `github`, `gitlab`, `gitea` or `bitbucket`.
    forge: String,
    webhook_secret: Option<String>,
    /// For fetching over HTTP, and for statuses and comments.
    token: Option<String>,
    /// Where the forge's API is, if that does not follow from the URL.
    api_url: Option<String>,
    /// 60 by default. 0 turns polling off.
    poll_seconds: Option<u64>,
    /// Globs of the workspaces that may take Terraform modules from it. None may if it is left out.
    modules_for: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Repository {
    name: String,
    url: String,
    forge: String,
    has_token: bool,
    api_url: Option<String>,
    poll_seconds: u64,
    modules_for: Vec<String>,
    /// Where the forge is to send its deliveries.
    hook_url: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Receipt {
    /// Whether a fetch is still to come of it.
    pub queued: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(examples(json!({
    "time": "2026-03-04T17:06:07Z", "subject": "admin", "action": "lock.put", "workspace": "web", "target": "web",
    "detail": {"reason": "Release freeze"}
})))]
pub struct AuditEntry {
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub subject: String,
    pub action: String,
    pub workspace: Option<String>,
    /// The name or id of what was acted on.
    pub target: String,
    #[schema(value_type = Object)]
    pub detail: serde_json::Value,
}

/// The `data` of each server-sent event, and the body of a notification.
#[derive(ToSchema)]
#[expect(dead_code, reason = "the service writes it, since notifications carry it too")]
pub struct Event {
    /// `plan.` and a status, `plan.progress`, `drift.detected`, `drift.cleared` or `source.failed`.
    event: String,
    #[schema(value_type = String, format = DateTime)]
    time: Timestamp,
    workspace: String,
    url: String,
    plan: Option<Uuid>,
    summary: Option<Summary>,
    /// At most 100.
    paths: Option<Vec<String>>,
    progress: Option<Progress>,
}

#[derive(Serialize, ToSchema)]
#[schema(examples(json!({"status": "ok", "version": "0.1.0"})))]
pub struct Health {
    pub status: &'static str,
    pub version: &'static str,
}

impl From<Grant> for domain::Grant {
    fn from(Grant { role, workspaces }: Grant) -> Self {
        Self { role, workspaces }
    }
}

impl From<domain::Grant> for Grant {
    fn from(domain::Grant { role, workspaces }: domain::Grant) -> Self {
        Self { role, workspaces }
    }
}

impl From<records::Token> for Token {
    fn from(
        records::Token { id, subject, grants, groups, origin: _, created_by, created_at, expires_at, used_at }: records::Token,
    ) -> Self {
        Self {
            id: id.0,
            token: None,
            subject,
            grants: grants.into_iter().map(Into::into).collect(),
            groups,
            created_by,
            created_at,
            expires_at,
            last_used_at: used_at,
        }
    }
}

impl From<records::Probe> for Check {
    fn from(records::Probe { problem, .. }: records::Probe) -> Self {
        Self { works: problem.is_none(), problem }
    }
}

impl From<NewCluster> for ClusterInput {
    fn from(cluster: NewCluster) -> Self {
        Self {
            address: cluster.address,
            token: cluster.token,
            datacenter: cluster.datacenter,
            namespace: cluster.namespace,
            partition: cluster.partition,
            ca_cert: cluster.ca_cert,
            client_cert: cluster.client_cert,
            client_key: cluster.client_key,
            tls_server_name: cluster.tls_server_name,
            tls_verify: cluster.tls_verify,
            fence_prefix: cluster.fence_prefix,
            txn_max_ops: cluster.txn_max_ops,
            txn_max_req_len: cluster.txn_max_req_len,
            txn_max_in_flight: cluster.txn_max_in_flight,
            must_be_new: false,
        }
    }
}

impl Cluster {
    pub fn new(cluster: records::Cluster, same_as: Vec<String>) -> Self {
        Self {
            same_as,
            name: cluster.name,
            address: cluster.address,
            has_token: cluster.token.is_some(),
            datacenter: cluster.datacenter,
            namespace: cluster.namespace,
            partition: cluster.partition,
            ca_cert: cluster.ca_cert,
            client_cert: cluster.client_cert,
            has_client_key: cluster.client_key.is_some(),
            tls_server_name: cluster.tls_server_name,
            tls_verify: cluster.tls_verify,
            fence_prefix: cluster.fence_prefix,
            txn_max_ops: cluster.txn_max_ops,
            txn_max_req_len: cluster.txn_max_req_len,
            txn_max_in_flight: cluster.txn_max_in_flight,
        }
    }
}

impl From<NewRepository> for RepositoryInput {
    fn from(
        NewRepository { url, forge, webhook_secret, token, api_url, poll_seconds, modules_for }: NewRepository,
    ) -> Self {
        Self {
            url,
            forge,
            webhook_secret,
            token,
            api_url,
            poll_seconds,
            modules_for: modules_for.unwrap_or_default(),
            must_be_new: false,
        }
    }
}

impl Repository {
    pub fn new(repository: records::Repository, service: &Service) -> Self {
        Self {
            url: repository.url.expose().to_owned(),
            hook_url: service.links.hook(&repository.name),
            name: repository.name,
            forge: repository.forge,
            has_token: repository.token.is_some(),
            api_url: repository.api_url,
            poll_seconds: repository.poll_seconds,
            modules_for: repository.modules_for,
        }
    }
}

impl From<records::AuditEntry> for AuditEntry {
    fn from(records::AuditEntry { time, subject, action, workspace, target, detail }: records::AuditEntry) -> Self {
        Self { time, subject, action, workspace, target, detail }
    }
}
