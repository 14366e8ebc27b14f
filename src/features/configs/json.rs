//! Configurations and variables.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain;
use crate::features::configs;
use crate::http::json::Diagnostic;

/// A configuration in one of four formats, each with fields of its own:
///
/// - `kv`: `prefixes`, `keys`, `datacenter`, `datacenters`
/// - `terraform`: `files`, `root`, `var_files`
/// - `tree`: `files`, `prefix`, `root`, `layers`, `include`, `exclude`, `expand`, `profiles`, `gonsul`, `git2consul`,
///   `datacenter`, `datacenters`
/// - `consul_export`: `entries`, `prefix`, `datacenter`, `datacenters`
#[derive(ToSchema)]
#[schema(examples(
    json!({"format": "kv", "prefixes": {"web/": {"db/host": "10.0.0.5", "db/port": 5432}}, "keys": {"flags/beta": "on"}}),
    json!({"format": "terraform", "files": {"main.tf": "resource \"consul_key_prefix\" \"web\" {\n  path_prefix = \"web/\"\n  subkeys = { port = 80 }\n}\n"}}),
    json!({"format": "tree", "prefix": "web/", "files": {"db.yaml": "host: 10.0.0.5\n"}, "expand": true}),
    json!({"format": "consul_export", "prefix": "web/", "entries": [{"key": "web/a", "flags": 0, "value": "MQ=="}]}),
))]
#[expect(dead_code, reason = "it only describes what the formats read for themselves")]
pub struct Config {
    #[schema(pattern = "^(kv|terraform|tree|consul_export)$")]
    format: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ConfigVersion {
    pub version: u64,
    pub format: String,
    pub created_by: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    pub commit: Option<Commit>,
    /// The repositories that its Terraform modules were fetched from.
    pub modules: Vec<ModuleCommit>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ModuleCommit {
    pub url: String,
    /// Null for the default branch.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    pub commit: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SavedConfig {
    #[serde(flatten)]
    pub config: ConfigVersion,
    /// False if the workspace had this very content already.
    pub changed: bool,
    /// Warnings.
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Commit {
    pub repository: String,
    /// The full hash.
    pub id: String,
    pub message: String,
    pub author: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Graph {
    pub nodes: Vec<GraphNode>,
    pub edges: Vec<GraphEdge>,
    /// The root module's variables that no tfvars file sets.
    pub open_variables: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct GraphNode {
    pub id: String,
    pub kind: String,
}

/// `from` depends on `to`.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct GraphEdge {
    pub from: String,
    pub to: String,
}

impl From<domain::ConfigVersion> for ConfigVersion {
    fn from(
        domain::ConfigVersion { version, format, created_by, created_at, commit, modules, .. }: domain::ConfigVersion,
    ) -> Self {
        let module = |domain::ModuleCommit { url, reference, commit }| ModuleCommit { url, reference, commit };
        Self {
            version,
            format,
            created_by,
            created_at,
            commit: commit.map(Into::into),
            modules: modules.into_iter().map(module).collect(),
        }
    }
}

impl From<configs::SavedConfig> for SavedConfig {
    fn from(saved: configs::SavedConfig) -> Self {
        Self {
            config: saved.config.into(),
            changed: saved.is_new,
            diagnostics: saved.warnings.iter().map(Into::into).collect(),
        }
    }
}

impl From<domain::Commit> for Commit {
    fn from(domain::Commit { repository, id, message, author }: domain::Commit) -> Self {
        Self { repository, id, message, author }
    }
}

impl From<crate::config::Graph> for Graph {
    fn from(crate::config::Graph { nodes, edges, open_variables }: crate::config::Graph) -> Self {
        let edges = edges
            .into_iter()
            .map(|(from, to)| GraphEdge { from: nodes[from].id.clone(), to: nodes[to].id.clone() })
            .collect();
        Self {
            nodes: nodes.into_iter().map(|node| GraphNode { id: node.id, kind: node.kind.to_owned() }).collect(),
            edges,
            open_variables,
        }
    }
}
