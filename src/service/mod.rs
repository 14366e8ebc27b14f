//! The use cases. Everything that a person or a job can do is a method of [`Service`], and checks its own permission.

mod access;
mod apply;
mod audit;
mod clusters;
mod configs;
mod connection;
mod drift;
mod edit;
mod error;
mod events;
mod export;
mod jobs;
mod notify;
mod paging;
mod plans;
mod restore;
mod secrecy;
mod settings;
mod source;
mod state;
mod tokens;
mod upkeep;
mod variables;
mod workspaces;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use access::{Caller, Deed};
pub use clusters::ClusterInput;
pub use configs::{SavedConfig, Upload};
pub use error::{Error, Result};
pub use events::Events;
pub use paging::{Page, PageRequest};
pub use plans::{ChangeFilter, PlanRequest, PlanView};
pub use secrecy::ShownChange;
pub use settings::SettingsPatch;
pub use source::RepositoryInput;
pub use state::{HistoryEntry, ShownKey, ShownOutput, ShownResource, TreeEntry};
pub use tokens::new_credential;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
pub use variables::ShownVariable;
pub use workspaces::WorkspaceView;

use crate::config::Compiled;
pub use crate::config::Graph;
pub use crate::consul::ClientSettings;
use crate::model::{Limits, TransactionLimits};
pub use crate::store::{AuditFilter, PlanFilter, records};
use crate::store::{Cache, Store};

const COMPILED_CACHE_BYTES: usize = 24 << 20;
/// How many uploads are parsed at once, which bounds the memory that they take.
const PARSERS: usize = 4;

#[derive(Clone)]
pub struct Service(Arc<Shared>);

pub struct Options {
    pub admin_token: records::Secret,
    /// Without a slash at the end.
    pub public_url: String,
    /// Where repositories are mirrored. It is only a cache.
    pub git_directory: PathBuf,
    pub default_cluster: ClientSettings,
    pub fence_prefix: String,
    pub transaction: TransactionLimits,
    pub limits: Limits,
    pub max_queued_plans: usize,
    pub plan_retention: Duration,
    /// How often every watched workspace is compared, whatever Consul's index says.
    pub drift_interval: Duration,
}

struct Shared {
    store: Store,
    options: Options,
    admin_token_hash: Vec<u8>,
    default_connection: connection::Connection,
    connections: Mutex<HashMap<String, (records::Cluster, connection::Connection)>>,
    mirrors: Mutex<HashMap<String, Arc<tokio::sync::Mutex<crate::git::Mirror>>>>,
    compiled: Cache<Compiled>,
    parsers: Semaphore,
    receivers: reqwest::Client,
    stopping: CancellationToken,
}

impl Service {
    pub fn new(store: Store, options: Options) -> Result<Self> {
        let default_connection =
            connection::Connection::new(&options.default_cluster, options.fence_prefix.clone(), options.transaction)?;
        Ok(Self(Arc::new(Shared {
            admin_token_hash: store.credential_hash(options.admin_token.expose()),
            store,
            options,
            default_connection,
            connections: Mutex::default(),
            mirrors: Mutex::default(),
            compiled: Cache::new(COMPILED_CACHE_BYTES),
            parsers: Semaphore::new(PARSERS),
            receivers: notify::client()?,
            stopping: CancellationToken::new(),
        })))
    }

    pub fn limits(&self) -> &Limits {
        &self.0.options.limits
    }

    pub fn public_url(&self) -> &str {
        &self.0.options.public_url
    }

    /// Canceled when the server starts to shut down. Waiting requests then answer, and workers take no new job.
    pub fn stopping(&self) -> &CancellationToken {
        &self.0.stopping
    }

    pub async fn is_ready(&self) -> bool {
        let ping = tokio::time::timeout(Duration::from_secs(2), self.store().ping());
        !self.stopping().is_cancelled() && self.store().has_listened() && matches!(ping.await, Ok(Ok(())))
    }

    fn store(&self) -> &Store {
        &self.0.store
    }

    /// Runs long pure work off the async threads.
    async fn compute<T: Send + 'static>(&self, work: impl FnOnce(&Service) -> T + Send + 'static) -> Result<T> {
        let service = self.clone();
        tokio::task::spawn_blocking(move || work(&service)).await.map_err(|error| Error::Internal(error.to_string()))
    }
}
