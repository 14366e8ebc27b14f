//! The ways that a call to Consul fails.

use crate::model::{Code, Diagnostic};

/// No variant holds a token or a value, so each can be logged and shown.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the Consul settings are not usable: {0}")]
    Settings(String),
    #[error("Consul at {address} is unavailable: {cause}")]
    Unavailable { address: String, cause: String },
    #[error("the TLS handshake with Consul at {address} failed: {cause}")]
    Tls { address: String, cause: String },
    #[error("{address} does not answer as Consul does: {cause}")]
    NotConsul { address: String, cause: String },
    #[error("Consul at {address} does not know the token")]
    UnknownToken { address: String },
    /// `action` reads like `write "web/a" in dc1`.
    #[error("the Consul token may not {action}")]
    Denied { action: String },
    #[error("Consul at {address} knows no datacenter named {datacenter:?}")]
    UnknownDatacenter { address: String, datacenter: String },
    #[error("Consul at {address} has no namespaces or partitions, so it cannot hold keys in {scope}")]
    NotEnterprise { address: String, scope: String },
    #[error("Consul at {address} refused a transaction as too large: {cause}")]
    TooLarge { address: String, cause: String },
    #[error("Consul at {address} refuses the name of the key {key}")]
    InvalidName { address: String, key: String },
    #[error("Consul at {address} refused a request: {cause}")]
    Refused { address: String, cause: String },
}

impl Error {
    /// Whether trying again may help. A write that failed this way may have committed, or may yet.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable { .. })
    }

    pub fn to_diagnostic(&self) -> Diagnostic {
        let (code, advice) = match self {
            Self::Settings(_) => (Code::ConsulUnavailable, "Correct the cluster's settings."),
            Self::Unavailable { .. } => {
                (Code::ConsulUnavailable, "Check that the agent runs at that address, and that it has a leader.")
            }
            Self::Tls { .. } => (
                Code::ConsulUnavailable,
                "Check the CA certificate, the server name, the client's certificate, and that the port speaks HTTPS.",
            ),
            Self::NotConsul { .. } => (
                Code::ConsulUnavailable,
                "Give the cluster the address of an agent's HTTP API, such as 127.0.0.1:8500, without /v1 or /ui.",
            ),
            Self::UnknownToken { .. } => {
                (Code::PermissionDenied, "It may have expired or been deleted. Give the cluster a token's SecretID.")
            }
            Self::Denied { .. } => (
                Code::PermissionDenied,
                "The cluster's token needs a key_prefix rule with policy \"write\" for each managed prefix and for \
                 the fence prefix, and no rule that denies a key under them.",
            ),
            Self::UnknownDatacenter { .. } => {
                (Code::UnknownDatacenter, "`consul catalog datacenters` lists those that it can reach.")
            }
            Self::NotEnterprise { .. } => (
                Code::Unsupported,
                "They need Consul Enterprise. Remove the namespace and the partition from the configuration or the cluster.",
            ),
            Self::TooLarge { .. } => (
                Code::ValueTooLarge,
                "Lower the cluster's transaction limits, or raise limits.txn_max_req_len and limits.kv_max_value_size \
                 on the Consul agents.",
            ),
            Self::InvalidName { .. } => (
                Code::InvalidPath,
                "A current Consul takes no name with a space at one end or a \"..\" segment, and none whose percent escapes \
                 decode to a text with a space or \"..\". Give the key another name.",
            ),
            Self::Refused { .. } => (Code::ConsulUnavailable, "Check the cluster's address, and the agent's log."),
        };
        Diagnostic::error(code, self.to_string()).detail(advice)
    }

    /// The `outcome` label of the request counter.
    pub(super) fn label(&self) -> &'static str {
        match self {
            Self::Unavailable { .. } => "unavailable",
            Self::Denied { .. } | Self::UnknownToken { .. } => "denied",
            _ => "refused",
        }
    }
}
