//! The server's limits, and the settings of its default cluster.

use crate::clients::consul::ClientSettings;
use crate::http::limits::HttpLimits;
use crate::model::{DEFAULT_FENCE_PREFIX, Limits, TransactionLimits};
use clap::builder::RangedU64ValueParser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::time::Duration;

#[derive(clap::Args)]
#[command(next_help_heading = "The default cluster, as for the consul command")]
pub struct DefaultCluster {
    /// host:port, http://…, https://… or unix:///path [default: 127.0.0.1:8500]
    #[arg(long, env = "CONSUL_HTTP_ADDR", value_name = "ADDRESS")]
    consul_http_addr: Option<String>,
    #[arg(long, env = "CONSUL_HTTP_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    consul_http_token: Option<String>,
    /// It wins over the token
    #[arg(long, env = "CONSUL_HTTP_TOKEN_FILE", value_name = "FILE")]
    consul_http_token_file: Option<String>,
    #[arg(long, env = "CONSUL_HTTP_SSL", value_name = "BOOL")]
    consul_http_ssl: Option<String>,
    #[arg(long, env = "CONSUL_HTTP_SSL_VERIFY", value_name = "BOOL")]
    consul_http_ssl_verify: Option<String>,
    #[arg(long, env = "CONSUL_CACERT", value_name = "FILE")]
    consul_cacert: Option<String>,
    #[arg(long, env = "CONSUL_CAPATH", value_name = "DIR")]
    consul_capath: Option<String>,
    #[arg(long, env = "CONSUL_CLIENT_CERT", value_name = "FILE")]
    consul_client_cert: Option<String>,
    #[arg(long, env = "CONSUL_CLIENT_KEY", value_name = "FILE")]
    consul_client_key: Option<String>,
    #[arg(long, env = "CONSUL_TLS_SERVER_NAME", value_name = "NAME")]
    consul_tls_server_name: Option<String>,
    /// On Consul Enterprise: where the markers go, and the keys of a configuration that names none
    #[arg(long, env = "CONSUL_NAMESPACE", value_name = "NAME")]
    consul_namespace: Option<String>,
    /// Likewise
    #[arg(long, env = "CONSUL_PARTITION", value_name = "NAME")]
    consul_partition: Option<String>,
    /// Where the workspaces' markers go. Set it before the first apply, and never change it
    #[arg(long, env = "KVPLAN_FENCE_PREFIX", default_value = DEFAULT_FENCE_PREFIX, value_name = "PREFIX")]
    pub fence_prefix: String,
    /// Operations in one transaction. Consul takes 128 since 1.14
    #[arg(long, env = "KVPLAN_TXN_MAX_OPS", default_value_t = TransactionLimits::default().operations, value_name = "N")]
    txn_max_ops: usize,
    /// Bytes in one transaction, as in Consul's limits.txn_max_req_len
    #[arg(long, env = "KVPLAN_TXN_MAX_REQ_LEN", default_value_t = TransactionLimits::default().bytes, value_name = "N")]
    txn_max_req_len: usize,
    /// Transactions of one apply on their way at once, up to 16. With 1, each waits for the one before
    #[arg(long, env = "KVPLAN_TXN_MAX_IN_FLIGHT", default_value_t = TransactionLimits::default().in_flight, value_name = "N")]
    txn_max_in_flight: usize,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitSettings {
    /// A request's body, an archive once unpacked, and all large bodies in progress together
    #[arg(long, env = "KVPLAN_MAX_BODY_BYTES", default_value_t = Limits::DEFAULT.body_bytes, value_name = "N")]
    max_body_bytes: usize,
    /// Files in a configuration
    #[arg(long, env = "KVPLAN_MAX_FILES", default_value_t = Limits::DEFAULT.files, value_name = "N")]
    max_files: usize,
    /// Keys in a workspace
    #[arg(long, env = "KVPLAN_MAX_KEYS", default_value_t = Limits::DEFAULT.keys, value_name = "N")]
    max_keys: usize,
    /// Resource and module instances
    #[arg(long, env = "KVPLAN_MAX_INSTANCES", default_value_t = Limits::DEFAULT.instances, value_name = "N")]
    max_instances: usize,
    #[arg(long, env = "KVPLAN_MAX_PATH_BYTES", default_value_t = Limits::DEFAULT.path_bytes, value_name = "N")]
    max_path_bytes: usize,
    /// Nesting of expressions, JSON and YAML, up to 256
    #[arg(long, env = "KVPLAN_MAX_NESTING", default_value_t = Limits::DEFAULT.nesting, value_parser = up_to(256), value_name = "N")]
    max_nesting: usize,
    /// Nesting of modules, up to 128
    #[arg(long, env = "KVPLAN_MAX_MODULE_DEPTH", default_value_t = Limits::DEFAULT.module_depth, value_parser = up_to(128), value_name = "N")]
    max_module_depth: usize,
    /// The time that one evaluation may take
    #[arg(long, env = "KVPLAN_MAX_EVALUATION_SECONDS", default_value_t = Limits::DEFAULT.evaluation_seconds, value_parser = clap::value_parser!(u64).range(1..=86_400), value_name = "N")]
    max_evaluation_seconds: u64,
    /// The values that one evaluation may build
    #[arg(long, env = "KVPLAN_MAX_EVALUATION_BYTES", default_value_t = Limits::DEFAULT.evaluation_bytes, value_name = "N")]
    max_evaluation_bytes: usize,
    /// Plans that wait for one datacenter. Past it, asking for one gets 429
    #[arg(long, env = "KVPLAN_MAX_QUEUED_PLANS", default_value_t = 500, value_parser = up_to(1_000_000), value_name = "N")]
    pub max_queued_plans: usize,
    /// Requests in progress. Past it, a request gets 503
    #[arg(long, env = "KVPLAN_MAX_REQUESTS", default_value_t = 1024, value_parser = up_to(1_000_000), value_name = "N")]
    max_requests: usize,
    /// Open event streams, and at most half of the files that the process may open. Past it, a stream gets 503
    #[arg(long, env = "KVPLAN_MAX_STREAMS", default_value_t = 10_000, value_parser = up_to(1_000_000), value_name = "N")]
    max_streams: usize,
    /// How long a client may stall while it sends a request or takes an answer
    #[arg(long, env = "KVPLAN_CLIENT_TIMEOUT_SECONDS", default_value_t = 30, value_parser = up_to(3600), value_name = "N")]
    client_timeout_seconds: usize,
}

impl DefaultCluster {
    pub fn client(&self) -> anyhow::Result<ClientSettings> {
        let lookup = |name: &str| match name {
            "CONSUL_HTTP_ADDR" => self.consul_http_addr.clone(),
            "CONSUL_HTTP_TOKEN" => self.consul_http_token.clone(),
            "CONSUL_HTTP_TOKEN_FILE" => self.consul_http_token_file.clone(),
            "CONSUL_HTTP_SSL" => self.consul_http_ssl.clone(),
            "CONSUL_HTTP_SSL_VERIFY" => self.consul_http_ssl_verify.clone(),
            "CONSUL_CACERT" => self.consul_cacert.clone(),
            "CONSUL_CAPATH" => self.consul_capath.clone(),
            "CONSUL_CLIENT_CERT" => self.consul_client_cert.clone(),
            "CONSUL_CLIENT_KEY" => self.consul_client_key.clone(),
            "CONSUL_TLS_SERVER_NAME" => self.consul_tls_server_name.clone(),
            "CONSUL_NAMESPACE" => self.consul_namespace.clone(),
            "CONSUL_PARTITION" => self.consul_partition.clone(),
            _ => None,
        };
        Ok(ClientSettings::from_variables(&lookup)?)
    }

    pub fn transaction(&self) -> TransactionLimits {
        TransactionLimits {
            operations: self.txn_max_ops,
            bytes: self.txn_max_req_len,
            in_flight: self.txn_max_in_flight,
        }
    }
}

impl LimitSettings {
    pub fn limits(&self) -> Limits {
        Limits {
            body_bytes: self.max_body_bytes,
            files: self.max_files,
            keys: self.max_keys,
            instances: self.max_instances,
            path_bytes: self.max_path_bytes,
            nesting: self.max_nesting,
            module_depth: self.max_module_depth,
            evaluation_seconds: self.max_evaluation_seconds,
            evaluation_bytes: self.max_evaluation_bytes,
        }
    }

    pub fn streams(&self) -> usize {
        self.max_streams.min(open_files_allowed() / 2)
    }

    pub fn http(&self) -> HttpLimits {
        HttpLimits {
            requests: self.max_requests,
            body_bytes: self.max_body_bytes,
            lingering: open_files_allowed() / 8,
            client_timeout: Duration::from_secs(self.client_timeout_seconds as u64),
        }
    }
}

/// Raises the process's limit as far as it may, since the usual 1,024 is kept low only for programs that use `select`.
fn open_files_allowed() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // Some systems refuse, and the limit then stays as it was.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize)
}

fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}
