//! The use cases and the jobs, one part for each feature. A part reads, asks `domain`, and stores.
//!
//! A use case takes a [`Checked`] workspace or a [`CheckedPlan`], which only a check of the caller's permission makes.

mod access;
mod apply;
mod audit;
mod checked;
mod claims;
mod clusters;
mod comparison;
mod compiler;
mod configs;
mod confinement;
mod connection;
mod drift;
mod edited;
mod editor;
mod error;
mod events;
mod export;
mod feed;
mod groups;
mod health;
mod history;
mod issuers;
mod jobs;
mod links;
mod logins;
mod marker_place;
mod names;
mod next;
mod notify;
mod order;
mod paging;
mod plans;
mod policies;
mod probes;
mod prometheus;
mod recognition;
mod restores;
mod rollouts;
mod search;
mod secrecy;
mod sets;
mod settings;
mod setup;
mod sign_on;
mod source;
mod state;
mod submissions;
mod tokens;
mod upgrade;
mod upkeep;
mod variables;
mod verifying;
mod waiting;
mod withheld;
mod workspaces;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use access::{Caller, new_credential};
pub use audit::AuditQuery;
pub use checked::{Checked, CheckedPlan, may};
pub use clusters::ClusterInput;
pub use comparison::{Comparison, Difference, Verdict};
pub use compiler::Upload;
pub use configs::SavedConfig;
pub use edited::{Edited, EditedFile};
pub use error::{Error, Result};
pub use feed::{Item, Subscription};
pub use history::HistoryEntry;
pub use logins::login_code;
pub use paging::{Page, PageRequest};
pub use plans::{ChangeFilter, PlanRequest, PlanView};
pub use policies::{Trial, TriedWorkspace};
pub use rollouts::{RolloutView, SharedChange};
pub use search::{Found, SearchQuery};
pub use secrecy::ShownChange;
pub use sets::{SavedSet, SetInput, SetVariableInput, VaultInput};
pub use setup::{FieldChange, SetupChange, SetupInput, SetupPlan, Unlisted};
pub use sign_on::{Departure, Provider};
pub use source::RepositoryInput;
pub use state::{ShownKey, ShownOutput, ShownOverride, ShownResource, TreeEntry};
pub use submissions::Submission;
use tokio_util::sync::CancellationToken;
pub use variables::ShownVariable;
pub use workspaces::WorkspaceView;

pub use crate::config::{Graph, Masked, MaskedFile};
pub use crate::consul::ClientSettings;
use crate::domain::Secret;
use crate::model::{Limits, TransactionLimits};
pub use crate::oidc::{Client as OidcClient, check_issuer};
pub use crate::policy::read_policy;
use crate::store::Store;
pub use crate::store::{PlanFilter, records};

#[derive(Clone)]
pub struct Service(Arc<Parts>);

pub struct Parts {
    pub access: access::Access,
    pub tokens: tokens::Tokens,
    pub groups: groups::Groups,
    pub issuers: issuers::Issuers,
    pub policies: policies::Policies,
    pub sign_on: sign_on::SignOn,
    pub logins: logins::Logins,
    pub audit: audit::Audit,
    pub clusters: clusters::Clusters,
    pub repositories: source::Repositories,
    pub workspaces: workspaces::Workspaces,
    pub restores: restores::Restores,
    pub settings: settings::WorkspaceSettings,
    pub configs: configs::Configs,
    pub variables: variables::WorkspaceVariables,
    pub sets: sets::VariableSets,
    pub setups: setup::Setups,
    pub exports: export::Exports,
    pub requests: plans::Requests,
    pub plans: plans::Plans,
    pub reviews: plans::Reviews,
    pub rollouts: rollouts::Rollouts,
    pub state: state::States,
    pub drift: drift::Drifts,
    pub feed: feed::Feed,
    pub probes: probes::Probes,
    pub submissions: submissions::Submissions,
    pub upkeep: upkeep::Upkeep,
    pub workers: jobs::Workers,
    pub links: links::Links,
    pub limits: Limits,
    /// Canceled when the server starts to shut down. Waiting requests then answer, and workers take no new job.
    pub stopping: CancellationToken,
}

pub struct Options {
    pub admin_token: Secret,
    pub provider: Option<Provider>,
    /// Whom someone without a grant is told to ask.
    pub access_contact: String,
    /// Without a slash at the end.
    pub public_url: String,
    /// Repositories are mirrored in it, which is only a cache.
    pub data_directory: PathBuf,
    pub default_cluster: ClientSettings,
    pub fence_prefix: String,
    pub transaction: TransactionLimits,
    pub limits: Limits,
    pub max_queued_plans: usize,
    pub max_streams: usize,
    pub plan_retention: Duration,
    /// How often every watched workspace is compared, whatever Consul's index says.
    pub drift_interval: Duration,
}

impl Service {
    /// Upgrades the records of an older version, and hands each part what it uses.
    pub async fn open(store: Store, options: Options) -> Result<Self> {
        let Options { limits, max_queued_plans, plan_retention, drift_interval, .. } = options;
        let stopping = CancellationToken::new();
        let links = links::Links::new(&options.public_url);
        let editor = editor::Editor { store: store.clone(), links: links.clone() };
        upgrade::run(&editor).await?;
        let waiter = waiting::Waiter { store: store.clone(), stopping: stopping.clone() };
        let compiler = compiler::Compiler::new(store.clone(), limits);
        let connections = connection::Connections::new(
            store.clone(),
            options.default_cluster,
            options.fence_prefix,
            options.transaction,
        )?;
        marker_place::check_at_start(&store, &connections.default.1).await?;
        let judges = policies::Judges::new(store.clone(), limits);
        let data_directory = options.data_directory;
        let mirrors = source::Mirrors::new(data_directory.join("git"), limits);
        let gatherer = source::Gatherer::new(store.clone(), compiler.clone(), mirrors.clone(), limits);
        let checks = source::CommitChecks { store: store.clone(), links: links.clone() };
        let access = access::Access::new(store.clone(), &options.admin_token, options.access_contact);
        let verifier = crate::oidc::Verifier::new()?;

        // Each part gets its own handle on the shared things that it names.
        macro_rules! part {
            ($($path:ident)::+ { $($field:ident),* }) => { $($path)::+ { $($field: Clone::clone(&$field)),* } };
        }
        let (destinations, readings) = (Arc::default(), Arc::default());
        let health = health::HealthReader { prometheus: prometheus::Prometheus::new()? };
        let recognition = part!(recognition::Recognition { store, connections });
        let upkeep = part!(upkeep::Upkeep { store, editor, connections, stopping, plan_retention, destinations });
        let vaults = sets::Vaults::new(store.clone(), data_directory.clone());
        let supplier = part!(sets::Supplier { store, compiler, vaults });
        let sets = part!(sets::VariableSets { store, editor, compiler });
        let drift = part!(drift::Drifts { store, connections, limits, readings });
        let handlers = jobs::Handlers {
            planning: part!(plans::Planning {
                store,
                editor,
                connections,
                compiler,
                gatherer,
                supplier,
                judges,
                limits
            }),
            judging: part!(policies::Judging { store, editor, compiler, judges }),
            applying: part!(apply::Applying { store, editor, connections, health }),
            watching: part!(drift::Watching { store, editor, connections, limits, drift_interval }),
            syncing: part!(source::Syncing { store, editor, connections, gatherer, mirrors, checks }),
            reporting: part!(source::Reporting { store, links, checks }),
            verifying: part!(verifying::Verifying { store, editor, connections, health, drift }),
            conductor: part!(rollouts::Conductor { store, editor }),
            notifier: notify::Notifier::new()?,
            upkeep: upkeep.clone(),
            recognition: recognition.clone(),
        };
        Ok(Self(Arc::new(Parts {
            tokens: part!(tokens::Tokens { store, access }),
            groups: part!(groups::Groups { store }),
            issuers: part!(issuers::Issuers { store, verifier }),
            policies: part!(policies::Policies { store, editor, waiter, limits }),
            sign_on: sign_on::SignOn {
                store: store.clone(),
                links: links.clone(),
                verifier,
                provider: options.provider,
            },
            logins: part!(logins::Logins { store }),
            audit: part!(audit::Audit { store }),
            clusters: part!(clusters::Clusters { store, editor, connections, recognition }),
            repositories: part!(source::Repositories { store, editor, mirrors, waiter }),
            workspaces: part!(workspaces::Workspaces { store, editor, gatherer, limits }),
            restores: part!(restores::Restores { store, editor }),
            settings: part!(settings::WorkspaceSettings { store, editor, limits }),
            configs: part!(configs::Configs { store, editor, compiler, gatherer }),
            variables: part!(variables::WorkspaceVariables { store, editor, compiler }),
            setups: part!(setup::Setups { store, editor, sets, mirrors, limits }),
            sets,
            exports: part!(export::Exports { store, connections, compiler, limits }),
            requests: part!(plans::Requests { store, editor, gatherer, max_queued_plans }),
            plans: part!(plans::Plans { store, waiter, links }),
            reviews: part!(plans::Reviews { editor }),
            rollouts: part!(rollouts::Rollouts { store, editor, waiter, links }),
            state: part!(state::States { store, editor }),
            drift,
            probes: part!(probes::Probes { store, connections }),
            submissions: part!(submissions::Submissions { store }),
            feed: feed::Feed::start(
                store.clone(),
                access.clone(),
                links.clone(),
                stopping.clone(),
                options.max_streams,
            ),
            workers: jobs::Workers { store, editor, stopping: stopping.clone(), handlers: Arc::new(handlers) },
            access,
            upkeep,
            links,
            limits,
            stopping,
        })))
    }
}

impl std::ops::Deref for Service {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

/// Runs long pure work off the async threads.
async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Internal(error.to_string()))
}
