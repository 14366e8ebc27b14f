//! Named Consul clusters.

pub mod json;
pub mod page;
pub mod recognition;
pub mod routes;

use serde_json::json;

use self::json::NewCluster;
use self::recognition::RecogniseClusters;
use crate::app::App;
use crate::app::access::Caller;
use crate::app::consul::connection::connect;
use crate::app::error::{Error, Result};
use crate::app::names::{check_name, given};
use crate::domain::workspace::desired;
use crate::domain::{Secret, Settings};
use crate::edit::many::Many;
use crate::model::{DEFAULT_FENCE_PREFIX, SetupSection, TransactionLimits};
use crate::registry::probes;
use crate::registry::resource::{Affected, Author, Replacement, Resource};
use crate::registry::routes::{Docs, Served};
use crate::registry::shape::Shape;
use crate::store::Db;
use crate::store::records::{Cluster, Probe, ReaderSource};
use serde_json::Value;

impl Resource for Cluster {
    const NOUN: &str = "cluster";
    const SECTION: SetupSection = SetupSection::Clusters;
    type Input = NewCluster;

    fn from_input(name: &str, input: Self::Input, old: Option<&Self>, _: &Author) -> Result<Self> {
        input.into_record(name, old.cloned())
    }

    fn shape(&self) -> Shape {
        Shape::of(json!(self), &["token", "client_key"])
    }

    fn audit_detail(&self, old: Option<&Self>) -> Option<Value> {
        Some(json!({"datacenter": self.datacenter, "created": old.is_none()}))
    }

    async fn follow(many: &mut Many, Replacement { name, old, new }: Replacement<'_, Self>) -> Result<Affected> {
        let users = many.tx.workspaces_on_cluster(name).await?;
        let Some(new) = new else {
            if let Some(user) = users.first() {
                return Err(Error::conflict("cluster_in_use", format!("workspace {:?} uses the cluster", user.name)));
            }
            if let Some(user) = many.tx.registry_all::<ReaderSource>().await?.iter().find(|it| it.cluster == name) {
                return Err(Error::conflict("cluster_in_use", format!("the reader {:?} uses the cluster", user.name)));
            }
            many.tx.cluster_pairs_delete(name).await?;
            return Ok(Affected::default());
        };
        check_change(&mut many.tx, old, new).await?;
        if old.is_some_and(|old| what_plans_rest_on(old) != what_plans_rest_on(new)) {
            for user in users {
                let Some(mut locked) = many.lock(user.id).await? else { continue };
                desired::note_cluster_change(&mut locked.edit);
                locked.commit().await?;
            }
        }
        many.tx.cluster_pairs_outdate(name).await?;
        many.tx.job_enqueue(&RecogniseClusters);
        Ok(Affected::default())
    }

    /// A cluster is saved only if it answers.
    async fn try_out(&self, app: &App, old: Option<&Self>) -> Result<()> {
        check_change(&mut app.store.read(), old, self).await?;
        let connection = connect(self).map_err(|error| match error {
            Error::Refused(mut diagnostics) if !diagnostics.is_empty() => Error::ClusterUnusable(diagnostics.remove(0)),
            other => other,
        })?;
        connection.client.check().await.map_err(|error| Error::ClusterUnusable(error.to_diagnostic()))
    }

    async fn after_put(&self, app: &App, _: &Affected) -> Result<()> {
        recognition::compare_with_others(app, &self.name).await
    }

    fn built_in(app: &App) -> Option<Self> {
        Some(default_cluster(app))
    }

    fn check_not_reserved(name: &str) -> Result<()> {
        if name == Settings::DEFAULT_CLUSTER {
            let message = "the default cluster is defined by CONSUL_HTTP_ADDR and its kin in the server's environment";
            return Err(Error::conflict("cluster_reserved", message));
        }
        Ok(())
    }
}

impl Served for Cluster {
    const DOCS: Docs = Docs {
        tag: "administration",
        ids: ["cluster", "clusters"],
        nouns: ["a cluster", "clusters"],
        list: "Needs `admin` on `*`.",
        put: "Needs `admin` on `*`. 422 unless it answers. The cluster `default` comes from the server's environment.",
        get: "Needs `admin` on `*`. Its secrets are never shown.",
        delete: "Needs `admin` on `*`. 409 while a workspace uses it.",
    };
    type Body = NewCluster;
    type Shown = json::Cluster;

    async fn show(self, app: &App) -> Result<Self::Shown> {
        let same_as = aliases(app, &self).await?;
        Ok(json::Cluster::new(self, same_as))
    }
}

/// The other names that lead to the same Consul. Its workspaces share their ownership and their secrets.
async fn aliases(app: &App, cluster: &Cluster) -> Result<Vec<String>> {
    Ok(app.store.read().cluster_aliases(&cluster.name).await?)
}

async fn check_change(db: &mut Db, old: Option<&Cluster>, cluster: &Cluster) -> Result<()> {
    if old.is_some_and(|old| place_of_markers(old) != place_of_markers(cluster))
        && !db.workspaces_on_cluster(&cluster.name).await?.is_empty()
    {
        let message = "the fence prefix, namespace and partition cannot change while workspaces use the cluster, since \
                           their markers are there";
        return Err(Error::conflict("cluster_in_use", message));
    }
    Ok(())
}

impl NewCluster {
    fn into_record(self, name: &str, old: Option<Cluster>) -> Result<Cluster> {
        check_name("cluster", name)?;
        // A stored credential is never sent to a new address.
        let (old_token, old_key) =
            old.filter(|old| old.address == self.address).map_or((None, None), |old| (old.token, old.client_key));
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
            client_key: Secret::given_or(self.client_key.or(key_beside_it), client_cert.as_ref().and(old_key)),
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
pub fn split_pem(text: &str) -> (Option<String>, Option<String>) {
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

/// The default cluster is only shown, so its secrets are empty.
fn default_cluster(app: &App) -> Cluster {
    let (settings, connection) = &*app.connections.default;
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

/// Whether Consul answers, and lets the token write the markers, without which nothing can be applied.
async fn check_cluster(app: &App, caller: &Caller, name: &str) -> Result<Probe> {
    caller.may_run_server()?;
    let connection = app.connections.get(name).await?;
    probes::record::<Cluster>(app, name, async { connection.check_usable().await.map_err(|error| error.to_string()) })
        .await
}

async fn of_clusters(app: &App, caller: &Caller) -> Result<Vec<Probe>> {
    caller.may_run_server()?;
    Ok(app.store.read().probes::<Cluster>().await?)
}
