//! Named Consul clusters.

use std::time::Duration;

use serde_json::json;

use super::connection::{Connection, Connections, connect};
use super::editor::Editor;
use super::names::check_name;
use super::recognition::Recognition;
use super::records::Cluster;
use super::{Caller, Error, Page, PageRequest, Result, audit};
use crate::domain::{Job, Secret, Settings, desired};
use crate::model::{DEFAULT_FENCE_PREFIX, TransactionLimits};
use crate::store::{Db, Store, Tx};

pub struct Clusters {
    pub(super) store: Store,
    pub(super) editor: Editor,
    pub(super) connections: Connections,
    pub(super) recognition: Recognition,
}

/// A cluster as an admin gives it. A secret that is left out is kept, if the address stays; an empty one is removed.
#[derive(Clone, Default)]
pub struct ClusterInput {
    pub address: String,
    pub token: Option<String>,
    pub datacenter: Option<String>,
    pub namespace: Option<String>,
    pub partition: Option<String>,
    pub ca_cert: Option<String>,
    pub client_cert: Option<String>,
    pub client_key: Option<String>,
    pub tls_server_name: Option<String>,
    pub tls_verify: Option<bool>,
    pub fence_prefix: Option<String>,
    pub txn_max_ops: Option<usize>,
    pub txn_max_req_len: Option<usize>,
    pub txn_max_in_flight: Option<usize>,
    /// It is refused if it would replace one of its name.
    pub must_be_new: bool,
}

impl Clusters {
    /// Saves the cluster if it answers. Returns it, and whether it is new.
    pub async fn put(&self, caller: &Caller, name: &str, input: ClusterInput) -> Result<(Cluster, bool)> {
        caller.may_run_server()?;
        let tried = input.clone().into_record(name, self.store.read().registry_get(name).await?)?;
        let connection = try_out(&tried).await?;
        let others = self.recognition.compare_with_others(name, &connection).await?;

        let mut tx = self.store.begin().await?;
        tx.registry_lock().await?;
        let old: Option<Cluster> = tx.registry_get(name).await?;
        if input.must_be_new && old.is_some() {
            return Err(Error::conflict("cluster_exists", format!("there is a cluster named {name:?} already")));
        }
        // A secret that is left out may have been rotated while Consul was being asked.
        let cluster = input.into_record(name, old.clone())?;
        save(&self.editor, tx, caller, old.as_ref(), &cluster, &others).await?.commit().await?;
        Ok((cluster, old.is_none()))
    }

    pub async fn get(&self, caller: &Caller, name: &str) -> Result<Cluster> {
        caller.may_run_server()?;
        if name == Settings::DEFAULT_CLUSTER {
            return Ok(self.default_cluster());
        }
        self.store.read().registry_get(name).await?.ok_or_else(|| Error::not_found("cluster", name))
    }

    pub async fn list(&self, caller: &Caller, page: &PageRequest) -> Result<Page<Cluster>> {
        caller.may_run_server()?;
        let mut clusters: Vec<Cluster> = self.store.read().registry_all().await?;
        clusters.push(self.default_cluster());
        clusters.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(page.fill_named(clusters, |cluster| &cluster.name))
    }

    pub async fn delete(&self, caller: &Caller, name: &str) -> Result<()> {
        caller.may_run_server()?;
        check_not_default(name)?;
        let mut tx = self.store.begin().await?;
        tx.registry_lock().await?;
        remove(&mut tx, caller, name).await?;
        Ok(tx.commit().await?)
    }

    /// The other names that lead to the same Consul. Its workspaces share their ownership and their secrets.
    pub async fn aliases(&self, cluster: &Cluster) -> Result<Vec<String>> {
        Ok(self.store.read().cluster_aliases(&cluster.name).await?)
    }

    /// For showing only: its secrets are empty.
    fn default_cluster(&self) -> Cluster {
        let (settings, connection) = &*self.connections.default;
        Cluster {
            name: Settings::DEFAULT_CLUSTER.to_owned(),
            address: settings.address.clone(),
            token: settings.token.as_ref().map(|_| Secret::new("")),
            datacenter: settings.datacenter.clone(),
            namespace: settings.namespace.clone(),
            partition: settings.partition.clone(),
            ca_cert: settings.ca_pem.as_deref().and_then(|pem| split_pem(pem).0),
            client_cert: settings.client_cert_pem.as_deref().and_then(|pem| split_pem(pem).0),
            client_key: settings.client_key_pem.as_ref().map(|_| Secret::new("")),
            tls_server_name: settings.tls_server_name.clone(),
            tls_verify: settings.tls_verify,
            fence_prefix: connection.fence_prefix.clone(),
            txn_max_ops: connection.transaction.operations,
            txn_max_req_len: connection.transaction.bytes,
            txn_max_in_flight: connection.transaction.in_flight,
        }
    }
}

pub(super) async fn try_out(cluster: &Cluster) -> Result<Connection> {
    let connection = connect(cluster).map_err(|error| match error {
        Error::Refused(mut diagnostics) if !diagnostics.is_empty() => Error::ClusterUnusable(diagnostics.remove(0)),
        other => other,
    })?;
    connection.client.check().await.map_err(|error| Error::ClusterUnusable(error.to_diagnostic()))?;
    Ok(connection)
}

pub(super) async fn check_change(db: &mut Db, old: Option<&Cluster>, cluster: &Cluster) -> Result<()> {
    if old.is_some_and(|old| place_of_markers(old) != place_of_markers(cluster))
        && !db.workspaces_on_cluster(&cluster.name).await?.is_empty()
    {
        let message = "the fence prefix, namespace and partition cannot change while workspaces use the cluster, since \
                           their markers are there";
        return Err(Error::conflict("cluster_in_use", message));
    }
    Ok(())
}

/// The registry must be locked, as for [`remove`]. `others` says which names are known to lead to the same Consul.
pub(super) async fn save(
    editor: &Editor,
    mut tx: Tx,
    caller: &Caller,
    old: Option<&Cluster>,
    cluster: &Cluster,
    others: &[(String, Option<bool>)],
) -> Result<Tx> {
    let name = &cluster.name;
    check_change(&mut tx, old, cluster).await?;
    if old.is_some_and(|old| what_plans_rest_on(old) != what_plans_rest_on(cluster)) {
        for user in tx.workspaces_on_cluster(name).await? {
            let Some(workspace) = tx.workspace_lock(user.id).await? else { continue };
            let mut locked = editor.locked(tx, workspace, &caller.subject).await?;
            desired::note_cluster_change(&mut locked.edit);
            tx = locked.into_tx().await?;
        }
    }
    tx.registry_put(cluster).await?;
    tx.cluster_pairs_outdate(name).await?;
    for (other, is_same) in others.iter().filter_map(|(other, is_same)| Some((other, (*is_same)?))) {
        tx.cluster_pair_put(name, other, is_same).await?;
    }
    // For the clusters that did not answer, and any that was saved meanwhile.
    tx.job_enqueue(&Job::Recognise, Duration::ZERO).await?;
    let same_as = tx.cluster_aliases(name).await?;
    let detail = json!({"same_as": same_as, "datacenter": cluster.datacenter, "created": old.is_none()});
    audit::record(&mut tx, &caller.subject, "cluster.put", None, name.to_owned(), detail).await?;
    Ok(tx)
}

pub(super) async fn remove(tx: &mut Tx, caller: &Caller, name: &str) -> Result<()> {
    if let Some(user) = tx.workspaces_on_cluster(name).await?.first() {
        return Err(Error::conflict("cluster_in_use", format!("workspace {:?} uses the cluster", user.name)));
    }
    tx.registry_delete::<Cluster>(name).await?.ok_or_else(|| Error::not_found("cluster", name))?;
    tx.cluster_pairs_delete(name).await?;
    audit::record(tx, &caller.subject, "cluster.delete", None, name.to_owned(), json!({})).await
}

impl ClusterInput {
    pub(super) fn into_record(self, name: &str, old: Option<Cluster>) -> Result<Cluster> {
        check_name("cluster", name)?;
        check_not_default(name)?;
        // A stored credential is never sent to a new address.
        let (old_token, old_key) =
            old.filter(|old| old.address == self.address).map_or((None, None), |old| (old.token, old.client_key));
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let (client_cert, key_beside_it) = split_pem(&self.client_cert.unwrap_or_default());
        let limits = TransactionLimits::default();
        Ok(Cluster {
            name: name.to_owned(),
            address: self.address,
            token: Secret::given_or(self.token, old_token),
            datacenter: given(self.datacenter),
            namespace: given(self.namespace),
            partition: given(self.partition),
            ca_cert: self.ca_cert.and_then(|pem| split_pem(&pem).0),
            client_key: Secret::given_or(self.client_key.or(key_beside_it), old_key.filter(|_| client_cert.is_some())),
            client_cert,
            tls_server_name: given(self.tls_server_name),
            tls_verify: self.tls_verify.unwrap_or(true),
            fence_prefix: given(self.fence_prefix).unwrap_or_else(|| DEFAULT_FENCE_PREFIX.to_owned()),
            txn_max_ops: self.txn_max_ops.unwrap_or(limits.operations),
            txn_max_req_len: self.txn_max_req_len.unwrap_or(limits.bytes),
            txn_max_in_flight: self.txn_max_in_flight.unwrap_or(limits.in_flight),
        })
    }
}

/// The certificates and the private key of a PEM text. One file often holds both, and only the first may be shown.
fn split_pem(text: &str) -> (Option<String>, Option<String>) {
    let blocks = pem::parse_many(text).unwrap_or_default();
    if blocks.is_empty() {
        // Connecting refuses this as it would the text, which may hold a broken key.
        return ((!text.trim().is_empty()).then(|| "(not PEM)".to_owned()), None);
    }
    let (keys, certificates) = blocks.into_iter().partition(|block| block.tag().contains("PRIVATE KEY"));
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    let write = |blocks: Vec<pem::Pem>| blocks.iter().map(|block| pem::encode_config(block, unix)).collect::<String>();
    [certificates, keys].map(|blocks| Some(write(blocks)).filter(|text| !text.is_empty())).into()
}

fn place_of_markers(cluster: &Cluster) -> impl PartialEq {
    (&cluster.fence_prefix, &cluster.namespace, &cluster.partition)
}

fn what_plans_rest_on(cluster: &Cluster) -> impl PartialEq {
    (&cluster.address, &cluster.datacenter, cluster.txn_max_ops, cluster.txn_max_req_len)
}

fn check_not_default(name: &str) -> Result<()> {
    if name == Settings::DEFAULT_CLUSTER {
        let message = "the default cluster is defined by CONSUL_HTTP_ADDR and its kin in the server's environment";
        return Err(Error::conflict("cluster_reserved", message));
    }
    Ok(())
}
