//! Repositories, and the deliveries that their forges send.

pub mod json;
pub mod page;
pub mod routes;

use std::time::Duration;

use serde_json::json;

use self::json::NewRepository;
use super::git::preview::PreviewPullRequest;
use super::git::sync::PollRepository;
use crate::app::App;
use crate::app::access::Caller;
use crate::app::access::checked::{Checked, may};
use crate::app::error::{Error, Result};
use crate::app::names::check_name;
use crate::clients::git::{self, Delivery, Forge};
use crate::domain::jobs::follow_ups::SyncRepository;
use crate::domain::{Job as _, Queue, SYSTEM, Secret, Workspace};
use crate::edit;
use crate::edit::many::Many;
use crate::model::{Globs, SetupSection};
use crate::registry::resource::{Affected, Author, Replacement, Resource};
use crate::registry::routes::{Docs, Served};
use crate::registry::shape::Shape;
use crate::registry::{self, probes};
use crate::store::Signal;
use crate::store::records::{Probe, ReaderSource, Repository};
use serde_json::Value;

const DEFAULT_POLL_SECONDS: u64 = 60;

impl Resource for Repository {
    const NOUN: &str = "repository";
    const SECTION: SetupSection = SetupSection::Repositories;
    type Input = NewRepository;

    fn from_input(name: &str, input: Self::Input, old: Option<&Self>, _: &Author) -> Result<Self> {
        input.into_record(name, old.cloned())
    }

    fn shape(&self) -> Shape {
        Shape::of(json!(self), &["token", "webhook_secret"])
    }

    fn audit_detail(&self, old: Option<&Self>) -> Option<Value> {
        Some(
            json!({"url": self.url.expose(), "forge": self.forge, "modules_for": self.modules_for, "created": old.is_none()}),
        )
    }

    async fn follow(many: &mut Many, Replacement { name, new, .. }: Replacement<'_, Self>) -> Result<Affected> {
        let tx = &mut many.tx;
        let poll = PollRepository { repository: name.to_owned() };
        let Some(new) = new else {
            if let Some(user) = tx.workspaces_of_repository(name).await?.first() {
                let message = format!("workspace {:?} takes its configuration from it", user.name);
                return Err(Error::conflict("repository_in_use", message));
            }
            let sources: Vec<ReaderSource> = tx.registry_all().await?;
            if let Some(user) = sources.iter().find(|source| source.repository().is_some_and(|used| used == name)) {
                let message = format!("the reader {:?} takes its templates from it", user.name);
                return Err(Error::conflict("repository_in_use", message));
            }
            tx.checks_delete(name).await?;
            tx.job_revoke(poll.name());
            return Ok(Affected::default());
        };
        tx.job_enqueue(&poll);
        tx.job_enqueue(&SyncRepository { repository: name.to_owned() });
        if !new.modules_for.is_empty() {
            // A workspace that follows another repository may be failing for want of these modules.
            for other in tx.registry_all::<Repository>().await? {
                tx.job_enqueue(&SyncRepository { repository: other.name });
            }
        }
        Ok(Affected::default())
    }

    async fn after_delete(&self, app: &App, _: &Affected) -> Result<()> {
        app.mirrors.remove(&self.name).await;
        Ok(())
    }
}

impl Served for Repository {
    const DOCS: Docs = Docs {
        tag: "administration",
        ids: ["repository", "repositories"],
        nouns: ["a repository", "repositories"],
        list: "Needs `admin` on `*`.",
        put: "Needs `admin` on `*`.",
        get: "Needs `admin` on `*`. Its secrets are never shown.",
        delete: "Needs `admin` on `*`. 409 while a workspace takes its configuration from it.",
    };
    type Body = NewRepository;
    type Shown = json::Repository;

    async fn show(self, app: &App) -> Result<Self::Shown> {
        Ok(json::Repository::new(self, app))
    }
}

/// A delivery is only a hint to fetch the configured repository. Returns whether it asked for any work.
async fn receive_delivery(app: &App, name: &str, header: impl Fn(&str) -> Option<String>, body: &[u8]) -> Result<bool> {
    // An unknown name is refused as a wrong signature is, so that names cannot be probed.
    let refused =
        || Error::Unauthorized("the delivery's signature is missing or wrong, or there is no such repository");
    let repository: Repository = app.store.read().registry_get(name).await?.ok_or_else(refused)?;
    let forge = repository.remote()?.forge;
    let secret = repository.webhook_secret.expose();
    let delivery = git::verify_delivery(forge, secret, &header, body).map_err(|_| refused())?;
    let repository = repository.name;
    match delivery {
        Delivery::Push => app.store.job_enqueue_now(&SyncRepository { repository }).await?,
        Delivery::PullRequest { number } => {
            app.store.job_enqueue_now(&PreviewPullRequest { repository, number }).await?
        }
        Delivery::Ignored => return Ok(false),
    }
    Ok(true)
}

/// Fetches now for all of a repository's workspaces. Returns whether the fetch is over.
async fn sync(app: &App, caller: &Caller, name: &str, wait: Duration) -> Result<bool> {
    let repository: Repository = registry::get(app, caller, name).await?;
    for workspace in app.store.read().workspaces_of_repository(name).await? {
        recheck_modules(app, &workspace).await?;
    }
    fetch_now(app, repository.name, wait).await
}

/// The same for the repository that a workspace follows.
pub async fn sync_source(app: &App, workspace: &Checked<may::Plan>, wait: Duration) -> Result<bool> {
    let no_source =
        || Error::conflict("no_source", "the workspace has no `source` setting, so there is nothing to fetch");
    let source = workspace.settings.source.clone().ok_or_else(no_source)?;
    recheck_modules(app, workspace).await?;
    fetch_now(app, source.repository, wait).await
}

/// A poll does not, so that a tag which is moved starts no plan by itself.
async fn recheck_modules(app: &App, workspace: &Workspace) -> Result<()> {
    if workspace.config.as_ref().is_some_and(|config| !config.modules.is_empty())
        && let Some(mut locked) = edit::lock_by_id(app, workspace.id, SYSTEM).await?
    {
        locked.edit.workspace.source_status.rechecks_modules = true;
        locked.commit().await?;
    }
    Ok(())
}

async fn fetch_now(app: &App, repository: String, wait: Duration) -> Result<bool> {
    let job = SyncRepository { repository };
    app.store.job_enqueue_now(&job).await?;
    let is_over = || async { Ok(!app.store.read().job_is_pending(&job).await?) };
    let is_relevant = |signal: &Signal| matches!(signal, Signal::Job(Queue::Fetch) | Signal::JobDone(Queue::Fetch));
    app.waiter.until(wait, is_relevant, is_over, |is_over| *is_over).await
}

impl NewRepository {
    fn into_record(self, name: &str, old: Option<Repository>) -> Result<Repository> {
        check_name("repository", name)?;
        let api_url = self.api_url.filter(|url| !url.is_empty());
        let old_token = old
            .as_ref()
            .filter(|old| old.url.expose() == self.url && old.api_url == api_url)
            .and_then(|old| old.token.clone());
        let missing =
            || Error::field("webhook_secret", "is needed: it is how a delivery proves that the forge sent it");
        let poll_seconds = self.poll_seconds.unwrap_or(DEFAULT_POLL_SECONDS);
        if poll_seconds > 86_400 {
            return Err(Error::field("poll_seconds", "must be between 0, for no polling, and 86400"));
        }
        let modules_for = self.modules_for.unwrap_or_default();
        Globs::new(&modules_for).map_err(|error| Error::in_field("modules_for", error))?;
        let repository = Repository {
            name: name.to_owned(),
            url: Secret::new(self.url),
            forge: if self.forge == "forgejo" { Forge::Gitea.to_string() } else { self.forge },
            webhook_secret: Secret::given_or(self.webhook_secret, old.map(|old| old.webhook_secret))
                .ok_or_else(missing)?,
            token: Secret::given_or(self.token, old_token),
            api_url,
            poll_seconds,
            modules_for,
        };
        repository.remote()?.validate().map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(repository)
    }
}

/// Whether its branches can be listed.
async fn check_repository(app: &App, caller: &Caller, name: &str) -> Result<Probe> {
    caller.may_run_server()?;
    let found: Option<Repository> = app.store.read().registry_get(name).await?;
    let remote = found.ok_or_else(|| Error::not_found("repository", name))?.remote()?;
    probes::record::<Repository>(app, name, async {
        git::check_readable(&remote).await.map_err(|error| error.to_string())
    })
    .await
}

async fn of_repositories(app: &App, caller: &Caller) -> Result<Vec<Probe>> {
    caller.may_run_server()?;
    Ok(app.store.read().probes::<Repository>().await?)
}
