//! Clusters.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::store::records;

/// A secret that is left out is kept, as long as the address stays. An empty one is removed.
#[derive(Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"address": "http://127.0.0.1:8500"})))]
pub struct NewCluster {
    /// `host:port`, `http://…`, `https://…` or `unix:///path`.
    pub address: String,
    pub token: Option<String>,
    /// Where keys go if a configuration names no datacenter. By default the agent's own.
    pub datacenter: Option<String>,
    /// On Consul Enterprise: where the markers go, and the keys of a configuration that names none.
    pub namespace: Option<String>,
    /// Likewise.
    pub partition: Option<String>,
    /// PEM text, as are the next two.
    pub ca_cert: Option<String>,
    pub client_cert: Option<String>,
    pub client_key: Option<String>,
    pub tls_server_name: Option<String>,
    pub tls_verify: Option<bool>,
    /// Where the markers go. `_kvplan/` by default.
    pub fence_prefix: Option<String>,
    /// 64 by default. Consul takes 128 since 1.14.
    pub txn_max_ops: Option<usize>,
    /// As in Consul's `limits`. 524288 by default.
    pub txn_max_req_len: Option<usize>,
    /// How many of an apply's transactions may be on their way at once: 1 to 16, and 8 by default.
    pub txn_max_in_flight: Option<usize>,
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
