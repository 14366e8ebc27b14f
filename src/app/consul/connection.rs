//! A Consul cluster as the use cases see it: the client, its limits, and reads that ride out a hiccup.

use std::collections::{BTreeSet, HashMap};
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::app::error::{Error, Result};
use crate::clients::consul::{self, Client, ClientSettings};
use crate::domain::{Destination, Plan, Secret, Settings, Workspace, WorkspaceId};
use crate::model::retry::doubling;
use crate::model::{
    Change, Code, Diagnostic, Globs, Key, Live, Operation, Rules, Scope, State, Target, TransactionLimits,
};
use crate::planner::{Findings, MARKER_BYTES};
use crate::store::Store;
use crate::store::records::Cluster;

/// A plan tries again after each of these pauses, unless it has been trying for `PATIENCE` already.
const PAUSES: ExponentialBuilder = doubling(Duration::from_millis(125), Duration::from_secs(1)).with_max_times(4);
const PATIENCE: Duration = Duration::from_secs(10);
/// After this long without an answer, work says that it is waiting.
pub const SLOW: Duration = Duration::from_secs(3);
const PROBE_EVERY: Duration = Duration::from_secs(1);
/// Consul takes 7 s to say that it has no leader, and that reason is worth waiting for.
const PROBE_PATIENCE: Duration = Duration::from_millis(7500);

/// The connection to each cluster, by its name.
#[derive(Clone)]
pub struct Connections {
    store: Store,
    pub default: Arc<(ClientSettings, Connection)>,
    saved: Arc<Mutex<HashMap<String, (Cluster, Connection)>>>,
}

#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    pub fence_prefix: String,
    pub transaction: TransactionLimits,
    /// Told when one of the reads below takes long.
    pub slow: Arc<Notify>,
}

impl Connections {
    pub fn new(
        store: Store,
        default: ClientSettings,
        fence_prefix: String,
        transaction: TransactionLimits,
    ) -> Result<Self> {
        let connection = Connection::new(&default, fence_prefix, transaction)?;
        Ok(Self { store, default: Arc::new((default, connection)), saved: Arc::default() })
    }

    /// For making or applying the plan.
    pub async fn for_plan(&self, workspace: &Workspace, plan: &Plan) -> Result<Connection> {
        let connection = self.get(&workspace.settings.cluster).await?;
        let client = if plan.is_lone_override() { connection.client.urgent() } else { connection.client };
        Ok(Connection { client, slow: Arc::default(), ..connection })
    }

    /// The record is read each time, since another server may have changed it. The client and its sockets are kept.
    pub async fn get(&self, name: &str) -> Result<Connection> {
        if name == Settings::DEFAULT_CLUSTER {
            return Ok(self.default.1.clone());
        }
        let cluster: Cluster =
            self.store.read().registry_get(name).await?.ok_or_else(|| Error::not_found("cluster", name))?;
        let mut saved = self.saved.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, connection)) = saved.get(name).filter(|(known, _)| *known == cluster) {
            return Ok(connection.clone());
        }
        let connection = connect(&cluster)?;
        saved.insert(name.to_owned(), (cluster, connection.clone()));
        Ok(connection)
    }
}

impl Connection {
    pub fn new(settings: &ClientSettings, fence_prefix: String, transaction: TransactionLimits) -> Result<Self> {
        if !fence_prefix.ends_with('/')
            || fence_prefix.len() > 200
            || crate::model::path_problem(&fence_prefix).is_some()
        {
            return Err(Error::Invalid(format!(
                "the fence prefix {fence_prefix:?} must be a folder's path, such as \"_kvplan/\""
            )));
        }
        if !(2..=128).contains(&transaction.operations) {
            return Err(Error::field("txn_max_ops", "must be between 2 and 128"));
        }
        if !(4096..=64 << 20).contains(&transaction.bytes) {
            return Err(Error::field("txn_max_req_len", "must be between 4096 and 67108864"));
        }
        let most = TransactionLimits::MOST_IN_FLIGHT;
        if !(1..=most).contains(&transaction.in_flight) {
            return Err(Error::field("txn_max_in_flight", format!("must be between 1 and {most}")));
        }
        Ok(Self { client: Client::new(settings)?, fence_prefix, transaction, slow: Arc::default() })
    }

    pub fn rules(&self, settings: &Settings) -> Result<Rules> {
        Ok(Rules {
            ignore: globs(&settings.ignore)?,
            sensitive: globs(&settings.sensitive)?,
            whitespace: settings.whitespace,
            allowed_prefixes: settings.allowed_prefixes.clone(),
            fence_prefix: self.fence_prefix.clone(),
            transaction: self.transaction,
        })
    }

    pub fn marker_key(&self, workspace: WorkspaceId, datacenter: &str) -> Key {
        self.client.scope(datacenter, "", "").key(format!("{}{workspace}", self.fence_prefix))
    }

    pub async fn default_datacenter(&self) -> std::result::Result<String, consul::Error> {
        self.patiently(|| self.client.default_datacenter()).await
    }

    /// Adds to `live` what it lacks of `wanted`.
    pub async fn fetch(&self, live: &mut Live, wanted: &[Target]) -> std::result::Result<(), consul::Error> {
        let targets = live.unread(wanted);
        if !targets.is_empty() {
            live.record(&targets, self.patiently(|| self.client.read(&targets).boxed()).await?);
        }
        Ok(())
    }

    /// Reads all that `state` holds or owns. `targets` are its own.
    pub async fn read_state(&self, state: &Arc<State>, targets: &[Target]) -> Result<Live> {
        let mut live = Live::default();
        Self { client: self.client.expecting(Arc::downgrade(state)), ..self.clone() }.fetch(&mut live, targets).await?;
        self.check_not_hidden(state, &live).await?;
        Ok(live)
    }

    /// A recursive read drops what the token may not see, which must not pass for keys that were deleted.
    pub async fn check_not_hidden(&self, state: &State, live: &Live) -> Result<()> {
        let missing = live.lacking(state.keys.keys());
        if missing.is_empty() {
            return Ok(());
        }
        denied("read", self.patiently(|| self.client.denied_reads(&missing)).await?)
    }

    /// Gives `work` up as soon as one of the datacenters is found not to answer. A large read may take minutes, so
    /// its own time-out comes too late for a person who waits. A small read beside it tells slow from hung.
    pub async fn unless_hung<T>(
        &self,
        datacenters: &BTreeSet<String>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let scopes: Vec<Scope> = datacenters.iter().map(|name| self.client.scope(name, "", "")).collect();
        let hung = async {
            loop {
                sleep(PROBE_EVERY).await;
                match timeout(PROBE_PATIENCE, try_join_all(scopes.iter().map(|scope| self.client.touch(scope)))).await {
                    Ok(Ok(_)) => {}
                    Ok(Err(error)) => return error,
                    Err(_) => return self.client.timed_out(),
                }
            }
        };
        tokio::select! {
            biased;
            result = work => result,
            error = hung => Err(error.into()),
        }
    }

    /// Asks again for a few seconds while Consul is unavailable.
    pub async fn patiently<T, F>(&self, call: impl Fn() -> F) -> std::result::Result<T, consul::Error>
    where
        F: Future<Output = std::result::Result<T, consul::Error>>,
    {
        let start = Instant::now();
        let is_worth_a_try = |error: &consul::Error| error.is_transient() && start.elapsed() < PATIENCE;
        let mut answer = pin!(call.retry(PAUSES).sleep(sleep).when(is_worth_a_try));
        if let Ok(prompt) = timeout(SLOW, &mut answer).await {
            return prompt;
        }
        self.slow.notify_one();
        answer.await
    }

    /// Succeeds if Consul answers, and the token may write a marker.
    pub async fn check_usable(&self) -> Result<()> {
        self.client.check().await?;
        let markers = self.client.scope(&self.client.default_datacenter().await?, "", "").key(&*self.fence_prefix);
        self.check_writable(&[markers]).await
    }

    pub async fn check_writable(&self, keys: &[Key]) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        self.patiently(|| self.client.check_names(keys)).await?;
        denied("write", self.patiently(|| self.client.denied_writes(keys)).await?)
    }

    /// Where the cluster's limit has been raised, asks whether Consul's were too. An apply would find out midway.
    pub async fn check_sizes(&self, changes: &[Change]) -> Result<()> {
        let writes = changes.iter().filter(|change| change.action.writes());
        let size = |write: &Change| Operation::size_bound(&write.key, write.after.as_ref());
        let body_bytes = (writes.clone().map(size).sum::<usize>() + MARKER_BYTES).min(self.transaction.bytes);
        let largest = writes.max_by_key(|write| size(write));
        let Some(largest) = largest else { return Ok(()) };
        if body_bytes <= TransactionLimits::default().bytes {
            return Ok(());
        }
        let value_bytes = largest.after.as_ref().map_or(0, |content| content.bytes.len());
        Ok(self.patiently(|| self.client.check_size(&largest.key, value_bytes, body_bytes)).await?)
    }
}

pub fn connect(cluster: &Cluster) -> Result<Connection> {
    let secret = |secret: &Option<Secret>| secret.as_ref().map(|secret| secret.expose().into());
    let settings = ClientSettings {
        address: cluster.address.clone(),
        token: secret(&cluster.token),
        datacenter: cluster.datacenter.clone(),
        namespace: cluster.namespace.clone(),
        partition: cluster.partition.clone(),
        ca_pem: cluster.ca_cert.clone(),
        client_cert_pem: cluster.client_cert.clone(),
        client_key_pem: secret(&cluster.client_key),
        tls_server_name: cluster.tls_server_name.clone(),
        tls_verify: cluster.tls_verify,
    };
    let transaction = TransactionLimits {
        operations: cluster.txn_max_ops,
        bytes: cluster.txn_max_req_len,
        in_flight: cluster.txn_max_in_flight,
    };
    Connection::new(&settings, cluster.fence_prefix.clone(), transaction)
}

/// For globs that were checked when they were saved.
pub fn globs(patterns: &[String]) -> Result<Globs> {
    Globs::new(patterns).map_err(|error| Error::Internal(error.to_string()))
}

/// What a job says while its request is unanswered.
pub fn slow_to_answer(destination: &Destination) -> Diagnostic {
    Diagnostic::warning(Code::ConsulUnavailable, format!("waiting for Consul: {destination} is slow to answer"))
}

fn denied(verb: &str, keys: Vec<Key>) -> Result<()> {
    let refusal = |key: Key| {
        Diagnostic::error(Code::PermissionDenied, format!("the Consul token may not {verb} {key}"))
            .detail("It needs `key_prefix` write on the managed prefixes and on the fence prefix.")
    };
    keys.into_iter().map(refusal).collect::<Findings>().finish().map(drop).map_err(Error::Refused)
}
