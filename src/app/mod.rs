//! The handles that every feature shares, and what each of them needs: the caller, errors, paging and the audit log.
//!
//! A use case takes the [`App`], and a `Checked` workspace or plan, which only a check of the caller's permission makes.

pub mod access;
pub mod audit;
pub mod compute;
pub mod configs;
pub mod consul;
pub mod error;
pub mod events;
pub mod feed;
pub mod links;
pub mod names;
pub mod options;
pub mod paging;
pub mod readers;
pub mod waiting;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use self::access::Access;
use self::configs::compiler::Compiler;
use self::configs::gathering::Gatherer;
use self::configs::judges::Judges;
use self::configs::mirrors::Mirrors;
use self::configs::vaults::Vaults;
use self::consul::DeclaredClaims;
use self::consul::connection::Connections;
use self::consul::quiet_plans::QuietPlans;
use self::error::{Error, Result};
use self::feed::Feed;
use self::links::Links;
use self::options::{Options, Provider};
use self::readers::Followers;
use self::waiting::Waiter;
use crate::domain::verification::health::Health;
use crate::domain::{Digest, Queue, WorkspaceId};
use crate::model::{Change, Diagnostic, Limits};
use crate::sharing::{Cache, Keyed, SharedReading, Shares};
use crate::store::Store;

const DECLARED_CLAIMS_BYTES: usize = 8 << 20;

/// What every feature shares. It is cheap to clone.
#[derive(Clone)]
pub struct App(Arc<Handles>);

pub struct Handles {
    pub store: Store,
    pub access: Access,
    pub connections: Connections,
    pub quiet_plans: QuietPlans,
    pub compiler: Compiler,
    pub gatherer: Gatherer,
    pub mirrors: Mirrors,
    pub judges: Judges,
    pub vaults: Vaults,
    pub readers: Followers,
    pub verifier: crate::clients::oidc::Verifier,
    /// For receivers and Prometheus.
    pub http: reqwest::Client,
    pub feed: Feed,
    pub waiter: Waiter,
    pub links: Links,
    pub provider: Option<Provider>,
    pub limits: Limits,
    pub max_queued_plans: usize,
    pub plan_retention: Duration,
    /// `None` keeps applied plans for ever.
    pub history_retention: Option<Duration>,
    pub drift_interval: Duration,
    /// Each workspace's last comparison with Consul, which those who ask at the same time share.
    pub drift_readings: Keyed<WorkspaceId, SharedReading<Arc<Vec<Change>>, Vec<Diagnostic>>>,
    /// The last reading of each service, query and address that a verification watches.
    pub health_readings: Keyed<blake3::Hash, SharedReading<Health, String>>,
    /// By a digest of all that the configuration was evaluated with.
    pub declared_claims: Cache<Digest, DeclaredClaims>,
    /// By repository. However the reports are grouped, its forge gets no more of them at once than it has workers.
    pub forge_calls: Shares<String>,
    /// The destinations that the last scrape of the metrics saw waiting jobs for.
    pub destinations: std::sync::Mutex<Vec<String>>,
    /// Canceled when the server starts to shut down. Waiting requests then answer, and workers take no new job.
    pub stopping: CancellationToken,
}

impl App {
    pub fn new(store: Store, options: Options) -> Result<Self> {
        let limits = options.limits;
        let stopping = CancellationToken::new();
        let links = Links::new(&options.public_url);
        let access = Access::new(store.clone(), &options.admin_token, options.access_contact);
        let compiler = Compiler::new(store.clone(), limits);
        let mirrors = Mirrors::new(options.data_directory.join("git"), limits);
        Ok(Self(Arc::new(Handles {
            connections: Connections::new(
                store.clone(),
                options.default_cluster,
                options.fence_prefix,
                options.transaction,
            )?,
            gatherer: Gatherer::new(store.clone(), compiler.clone(), mirrors.clone(), limits),
            judges: Judges::new(store.clone(), limits),
            vaults: Vaults::new(store.clone(), options.data_directory),
            readers: Followers::new(store.clone(), mirrors.clone()),
            verifier: crate::clients::oidc::Verifier::new()?,
            http: crate::clients::outbound::builder().build().map_err(|error| Error::Internal(error.to_string()))?,
            feed: Feed::start(store.clone(), access.clone(), links.clone(), stopping.clone(), options.max_streams),
            waiter: Waiter { store: store.clone(), stopping: stopping.clone() },
            provider: options.provider,
            max_queued_plans: options.max_queued_plans,
            plan_retention: options.plan_retention,
            history_retention: options.history_retention,
            drift_interval: options.drift_interval,
            quiet_plans: Default::default(),
            drift_readings: Default::default(),
            health_readings: Default::default(),
            declared_claims: Cache::new(DECLARED_CLAIMS_BYTES),
            forge_calls: Shares::new(Queue::Deliver.share()),
            destinations: Default::default(),
            store,
            access,
            compiler,
            mirrors,
            links,
            limits,
            stopping,
        })))
    }
}

impl std::ops::Deref for App {
    type Target = Handles;

    fn deref(&self) -> &Handles {
        &self.0
    }
}
