//! What a server is started with.

use std::path::PathBuf;
use std::time::Duration;

use crate::clients::consul::ClientSettings;
use crate::clients::oidc::Client;
use crate::domain::Secret;
use crate::domain::access::identity::ClaimNames;
use crate::model::{Limits, TransactionLimits};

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
    /// `None` keeps applied plans for ever.
    pub history_retention: Option<Duration>,
    /// How often every watched workspace is compared, whatever Consul's index says.
    pub drift_interval: Duration,
}

pub struct Provider {
    pub client: Client,
    pub claims: ClaimNames,
}
