//! Sources of readers, a plan's effect on each reader, and the readers of a key.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::asking;
use crate::app::readers::follower::Answer;
use crate::readers::{Effect, Impact};
use crate::store::records::{self, ReaderKind};

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SourceKind {
    #[default]
    Nomad,
    Traefik,
    Templates,
    Declared,
}

/// Each kind takes `cluster`, `datacenter` and its own fields. A secret that is left out is kept, as long as the
/// address stays, and so is `files`.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"kind": "declared", "needs": ["web/db/host"], "reads": ["web/**"]}), json!({"kind": "traefik"})))]
pub struct NewReaderSource {
    pub kind: SourceKind,
    /// The Consul that its readers read. `default` by default.
    pub cluster: Option<String>,
    /// Where they read a path that names no datacenter. By default the cluster's own.
    pub datacenter: Option<String>,
    /// For `nomad`: `host:port`, `http://…`, `https://…` or `unix:///path`.
    pub address: Option<String>,
    /// For `nomad`. It needs `list-jobs` and `read-job`.
    pub token: Option<String>,
    /// For `nomad`. By default all that the token may list.
    pub namespaces: Option<Vec<String>>,
    /// For `nomad`: PEM text, as are the next two.
    pub ca_cert: Option<String>,
    pub client_cert: Option<String>,
    pub client_key: Option<String>,
    pub tls_server_name: Option<String>,
    pub tls_verify: Option<bool>,
    /// For `traefik`: its root key. `traefik` by default.
    pub root: Option<String>,
    /// For `traefik`: the address of each instance's API.
    pub api: Option<Vec<String>>,
    /// For `templates`: the name of a saved repository.
    pub repository: Option<String>,
    /// With `repository`. `main` by default.
    pub branch: Option<String>,
    /// With `repository`: the files that are templates.
    pub globs: Option<Vec<String>>,
    /// For `templates`, in place of a repository: the text of each, by its name.
    pub files: Option<BTreeMap<String, String>>,
    /// For `templates`: what `env` gives. Any other variable is unknown.
    pub env: Option<BTreeMap<String, String>>,
    /// For `templates`: in place of `{{`.
    pub left_delimiter: Option<String>,
    /// For `templates`: in place of `}}`.
    pub right_delimiter: Option<String>,
    /// For `declared`: the paths without which it does not start.
    pub needs: Option<Vec<String>>,
    /// For `declared`: globs of the other paths that it reads.
    pub reads: Option<Vec<String>>,
}

/// It has only the fields of its kind.
#[derive(Serialize, ToSchema)]
pub struct ReaderSource {
    name: String,
    kind: SourceKind,
    cluster: String,
    datacenter: Option<String>,
    /// How many of its readers are known.
    readers: usize,
    /// Why it does not answer.
    problem: Option<String>,
    #[serde(flatten)]
    fields: SourceFields,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum SourceFields {
    Nomad {
        address: String,
        has_token: bool,
        namespaces: Vec<String>,
        ca_cert: Option<String>,
        client_cert: Option<String>,
        has_client_key: bool,
        tls_server_name: Option<String>,
        tls_verify: bool,
    },
    Traefik {
        root: String,
        api: Vec<String>,
    },
    Templates {
        repository: Option<String>,
        branch: Option<String>,
        globs: Vec<String>,
        /// The names of those that were given. Their texts are never shown.
        file_names: Vec<String>,
        env: BTreeMap<String, String>,
        left_delimiter: Option<String>,
        right_delimiter: Option<String>,
    },
    Declared {
        needs: Vec<String>,
        reads: Vec<String>,
    },
}

/// A reader that a plan affects.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(examples(json!({
    "name": "prod/default/web/app/main", "instances": 12, "effect": "restarts", "paths": ["web/db/host"],
    "reason": "local/app.env changes, which restarts all 12 instances within 5 s", "already_broken": false
})))]
pub struct AffectedReader {
    pub name: String,
    /// Null where kvplan cannot count them.
    pub instances: Option<u32>,
    pub effect: Effect,
    /// The first 100 of the changed keys that it reads, or may read.
    pub paths: BTreeSet<String>,
    pub reason: String,
    /// It blocks or fails without the plan too, and so stops nothing.
    pub already_broken: bool,
}

/// A reader of some of a workspace's keys.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct KeyReader {
    pub name: String,
    /// Null where kvplan cannot count them.
    pub instances: Option<u32>,
    /// The first 100 of the keys that it reads.
    pub paths: BTreeSet<String>,
    /// The first 100 of those that fit a path which it computes from something unknown.
    pub possible_paths: BTreeSet<String>,
    /// The absent keys that its next start would wait for.
    pub blocked_on: BTreeSet<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct KeyReaders {
    pub items: Vec<KeyReader>,
    /// The `cursor` of the next page, or null on the last.
    #[schema(required)]
    pub next: Option<String>,
    /// What did not answer, so that there may be more readers, or more that are blocked.
    pub warnings: Vec<String>,
}

impl SourceKind {
    pub fn of(kind: &ReaderKind) -> Self {
        match kind {
            ReaderKind::Nomad(_) => Self::Nomad,
            ReaderKind::Traefik { .. } => Self::Traefik,
            ReaderKind::Templates(_) => Self::Templates,
            ReaderKind::Declared { .. } => Self::Declared,
        }
    }
}

impl From<(records::ReaderSource, Answer)> for ReaderSource {
    fn from((source, answer): (records::ReaderSource, Answer)) -> Self {
        let records::ReaderSource { name, cluster, datacenter, kind } = source;
        let readers = answer.readers.len();
        Self {
            name,
            kind: SourceKind::of(&kind),
            cluster,
            datacenter,
            readers,
            problem: answer.problem,
            fields: kind.into(),
        }
    }
}

impl From<ReaderKind> for SourceFields {
    fn from(kind: ReaderKind) -> Self {
        match kind {
            ReaderKind::Nomad(access) => Self::Nomad {
                address: access.address,
                has_token: access.token.is_some(),
                namespaces: access.namespaces,
                ca_cert: access.ca_cert,
                client_cert: access.client_cert,
                has_client_key: access.client_key.is_some(),
                tls_server_name: access.tls_server_name,
                tls_verify: access.tls_verify,
            },
            ReaderKind::Traefik { root, api } => Self::Traefik { root, api },
            ReaderKind::Templates(source) => Self::Templates {
                repository: source.repository,
                branch: source.branch,
                globs: source.globs,
                file_names: source.files.unwrap_or_default().into_keys().collect(),
                env: source.env,
                left_delimiter: source.left_delimiter,
                right_delimiter: source.right_delimiter,
            },
            ReaderKind::Declared { needs, reads } => Self::Declared { needs, reads },
        }
    }
}

impl From<Impact> for AffectedReader {
    fn from(
        Impact { name, instances, effect, paths, reason, already_broken, quotes_value: _, witness: _ }: Impact,
    ) -> Self {
        Self { name, instances, effect, paths, reason, already_broken }
    }
}

impl From<asking::KeyReader> for KeyReader {
    fn from(asking::KeyReader { name, instances, paths, possible_paths, blocked_on }: asking::KeyReader) -> Self {
        Self { name, instances, paths, possible_paths, blocked_on }
    }
}
