//! What a job waits on. Each destination has its own share of workers, so one that hangs holds up no other.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    #[default]
    None,
    Consul {
        cluster: String,
        datacenters: BTreeSet<String>,
        /// The addresses of the Vaults that a plan reads first.
        vaults: BTreeSet<String>,
        /// The addresses that an apply queries first, for the health before it.
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        prometheus: BTreeSet<String>,
    },
    Repository(String),
    /// A receiver's host and port.
    Receiver(String),
}

impl Destination {
    pub fn of_cluster(cluster: &str) -> Self {
        Self::Consul { cluster: cluster.to_owned(), datacenters: [].into(), vaults: [].into(), prometheus: [].into() }
    }
}

/// Messages and the label of `kvplan_waiting_jobs` show this.
impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => Ok(()),
            Self::Consul { cluster, datacenters, vaults, prometheus } => {
                write!(f, "cluster {cluster}")?;
                datacenters.iter().try_for_each(|name| write!(f, ", datacenter {name}"))?;
                vaults.iter().try_for_each(|address| write!(f, ", Vault {address}"))?;
                prometheus.iter().try_for_each(|address| write!(f, ", Prometheus {address}"))
            }
            Self::Repository(name) => write!(f, "repository {name}"),
            Self::Receiver(host) => write!(f, "receiver {host}"),
        }
    }
}
