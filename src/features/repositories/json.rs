//! Repositories.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::app::App;
use crate::store::records;

/// A secret that is left out is kept, but the token only as long as the URLs stay.
#[derive(Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"url": "file:///srv/git/infra.git", "forge": "gitea", "webhook_secret": "a-long-random-text"})))]
pub struct NewRepository {
    /// https, http, ssh or file.
    pub url: String,
    /// `github`, `gitlab`, `gitea` or `bitbucket`.
    pub forge: String,
    pub webhook_secret: Option<String>,
    /// For fetching over HTTP, and for statuses and comments.
    pub token: Option<String>,
    /// Where the forge's API is, if that does not follow from the URL.
    pub api_url: Option<String>,
    /// 60 by default. 0 turns polling off.
    pub poll_seconds: Option<u64>,
    /// Globs of the workspaces that may take Terraform modules from it. None may if it is left out.
    pub modules_for: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Repository {
    name: String,
    url: String,
    forge: String,
    has_token: bool,
    api_url: Option<String>,
    poll_seconds: u64,
    modules_for: Vec<String>,
    /// Where the forge is to send its deliveries.
    hook_url: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Receipt {
    /// Whether a fetch is still to come of it.
    pub queued: bool,
}

impl Repository {
    pub fn new(repository: records::Repository, app: &App) -> Self {
        Self {
            url: repository.url.expose().to_owned(),
            hook_url: app.links.hook(&repository.name),
            name: repository.name,
            forge: repository.forge,
            has_token: repository.token.is_some(),
            api_url: repository.api_url,
            poll_seconds: repository.poll_seconds,
            modules_for: repository.modules_for,
        }
    }
}
