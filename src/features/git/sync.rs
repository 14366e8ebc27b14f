//! Brings each workspace to the head of its branch. Whatever goes wrong is an error on the workspace, never a change.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use super::checks::{self, Head};
use super::replan;
use crate::app::App;
use crate::app::configs::gathering::{Loaded, Purpose};
use crate::app::configs::mirrors;
use crate::app::error::Result;
use crate::clients::git::{self, Footprint, History, Mirror, Revision};
use crate::domain::jobs::follow_ups::SyncRepository;
use crate::domain::workspace::source;
use crate::domain::{Commit, Destination, Job, Queue, SYSTEM, Source, Workspace};
use crate::edit;
use crate::edit::many::Many;
use crate::features::configs;
use crate::features::rollouts::making;
use crate::jobs::Run;
use crate::jobs::next::Next;
use crate::model::Diagnostic;
use crate::store::Lease;
use serde::{Deserialize, Serialize};

/// After these, the next delivery or poll tries again.
const FETCH_TRIES: u32 = 5;

/// Starts a sync every so often, in case a delivery was lost.
#[derive(Serialize, Deserialize)]
pub struct PollRepository {
    pub repository: String,
}

impl Job for PollRepository {
    const KIND: &str = "poll";
    const QUEUE: Queue = Queue::Upkeep;

    fn key(&self) -> String {
        self.repository.clone()
    }
}

impl Run for PollRepository {
    async fn run(&self, app: &App, _: &Lease) -> Result<Next> {
        poll(app, &self.repository).await
    }

    /// This job is always running when a server dies, so the crashes are not its fault.
    async fn give_up(&self, _: &App, _: &Lease, _: Diagnostic) -> Result<Next> {
        Ok(Next::Retry(Duration::from_secs(1)))
    }
}

impl Run for SyncRepository {
    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        sync_repository(app, lease, &self.repository).await
    }
}

async fn poll(app: &App, name: &str) -> Result<Next> {
    let repository = mirrors::find_repository(&app.store, name).await?;
    if repository.poll_seconds == 0 {
        return Ok(Next::Done);
    }
    app.store.job_enqueue_now(&SyncRepository { repository: name.to_owned() }).await?;
    if repository.token.is_some() {
        app.store.job_enqueue_now(&FindPullRequests { repository: repository.name }).await?;
    }
    Ok(Next::Retry(Duration::from_secs(repository.poll_seconds)))
}

async fn sync_repository(app: &App, lease: &Lease, name: &str) -> Result<Next> {
    let remote = mirrors::find_repository(&app.store, name).await?.remote()?;
    let mut by_branch: BTreeMap<String, Vec<(Workspace, Source)>> = BTreeMap::new();
    for workspace in app.store.read().workspaces_of_repository(name).await? {
        if let Some(source) = workspace.settings.source.clone() {
            by_branch.entry(source.branch.clone()).or_default().push((workspace, source));
        }
    }
    let mirror = app.mirrors.lock(name).await;
    let mut next = Next::Done;
    for (branch, followers) in by_branch {
        match mirror.fetch(&remote, &Revision::Branch(branch.clone())).await {
            Ok(head) => {
                let head = commit_record(name, head);
                let history = History::new(&mirror, &remote, &branch, &head.id);
                follow(app, lease, &mirror, history, &head, &followers).await?;
                if followers.iter().any(|(workspace, _)| !workspace.settings.after.is_empty()) {
                    making::gather_push(app, &head).await?;
                }
                if remote.token.is_some()
                    && !app.store.read().check(name, &head.id, None).await?.is_some_and(|check| check.is_complete())
                {
                    checks::complete(
                        app,
                        Head { repository: name, commit: &head.id, branch: &branch, pull_request: None },
                    )
                    .await?;
                }
            }
            Err(error) => {
                for (workspace, _) in &followers {
                    record_sync(app, lease, workspace, None, failed(&error), BTreeSet::new()).await?;
                }
                if error.is_transient() {
                    next = Next::back_off(lease, FETCH_TRIES, error);
                }
            }
        }
    }
    drop(mirror);
    replan::replan_pushes(app, lease, name).await?;
    Ok(next)
}

/// The commit is listed once for all of a branch's workspaces.
async fn follow(
    app: &App,
    lease: &Lease,
    mirror: &Mirror,
    mut history: History<'_>,
    head: &Commit,
    followers: &[(Workspace, Source)],
) -> Result<()> {
    let is_sound = |workspace: &Workspace| {
        let status = &workspace.source_status;
        status.commit.is_some() && status.errors.is_empty() && !status.rechecks_modules
    };
    let is_at_head =
        |workspace: &Workspace| is_sound(workspace) && workspace.source_status.commit.as_ref() == Some(head);
    let behind: Vec<_> = followers.iter().filter(|(workspace, _)| !is_at_head(workspace)).collect();
    if behind.is_empty() {
        return Ok(());
    }
    let checkout = match mirror.snapshot(&head.id).await {
        Ok(snapshot) => Ok(app.gatherer.checkout(snapshot).await?),
        Err(error) => Err(error),
    };
    let mut untouched = Vec::new();
    for (workspace, source) in behind {
        let mut loaded = match &checkout {
            Ok(checkout) => app.gatherer.load(workspace, source, checkout, Purpose::Plan).await?,
            Err(error) => failed(error),
        };
        let mut authors = BTreeSet::new();
        if let Loaded::Other(_, footprint) = &loaded {
            match new_authors(&mut history, workspace, footprint).await {
                Ok(found) => authors = found,
                Err(error) if workspace.settings.allow_self_approval => {
                    tracing::warn!(workspace = workspace.name, %error, "cannot read the commits' authors");
                }
                // Without their names, an author could approve.
                Err(error) => loaded = failed(&error),
            }
        }
        match loaded {
            Loaded::Same if is_sound(workspace) => untouched.push(workspace),
            loaded => record_sync(app, lease, workspace, Some(head), loaded, authors).await?,
        }
    }
    record_untouched(app, lease, &untouched, head).await
}

/// Nothing follows from it but that they are at `head`, so one transaction does for all.
async fn record_untouched(app: &App, lease: &Lease, workspaces: &[&Workspace], head: &Commit) -> Result<()> {
    if workspaces.is_empty() {
        return Ok(());
    }
    let mut many = Many::begin(app, SYSTEM).await?;
    let tx = &mut many.tx;
    let seen = HashMap::<_, _>::from_iter(workspaces.iter().map(|seen| (seen.id, seen)));
    let mut is_overtaken = false;
    for mut now in tx.workspaces_lock(&Vec::from_iter(seen.keys().copied())).await? {
        if is_as_seen(&now, seen[&now.id]) {
            now.source_status.commit = Some(head.clone());
            tx.workspace_update(&now).await?;
        } else {
            is_overtaken = true;
        }
    }
    tx.lease_renew(lease).await?;
    if is_overtaken {
        tx.job_repeat(lease).await?;
    }
    many.commit().await
}

/// `head` is `None` if the fetch itself failed.
async fn record_sync(
    app: &App,
    lease: &Lease,
    seen: &Workspace,
    head: Option<&Commit>,
    loaded: Loaded,
    authors: BTreeSet<String>,
) -> Result<()> {
    let Some(mut locked) = edit::lock_for_job(app, lease, seen.id).await? else { return Ok(()) };
    match (loaded, head.cloned()) {
        _ if !is_as_seen(&locked.edit.workspace, seen) => locked.tx.job_repeat(lease).await?,
        (Loaded::Invalid(errors), head) => source::record_failure(&mut locked.edit, head, errors),
        (Loaded::Other(config, _), Some(head)) => {
            let is_new = configs::save(&mut locked, &config, Some(head.clone()), false).await?;
            source::record_authors(&mut locked.edit, authors);
            source::record_head(&mut locked.edit, head, is_new)?;
        }
        (Loaded::Rearranged(config), Some(head)) => {
            locked.edit.workspace.key_lines = config.store_key_lines(&mut locked.tx, seen.id).await?;
            source::record_head(&mut locked.edit, head, false)?;
        }
        (Loaded::Same, Some(head)) => source::record_head(&mut locked.edit, head, false)?,
        (_, None) => {}
    }
    locked.commit().await.map(drop)
}

/// Who has changed the workspace's files since its newest version. Earlier authors are among its editors already.
async fn new_authors(
    history: &mut History<'_>,
    workspace: &Workspace,
    footprint: &Footprint,
) -> std::result::Result<BTreeSet<String>, git::Error> {
    // Reading them takes a second fetch, which a workspace that nobody reviews need not wait for.
    if workspace.settings.allow_self_approval && workspace.settings.required_approvals == 0 {
        return Ok(BTreeSet::new());
    }
    let since = workspace.config.as_ref().and_then(|config| config.commit.as_ref()).map(|commit| &*commit.id);
    if !workspace.settings.allow_self_approval
        && let Some(since) = since
    {
        history.reach(since).await?;
    }
    history.authors(since, footprint).await
}

/// Whether what was loaded for `seen` holds for the workspace as it is `now`.
fn is_as_seen(now: &Workspace, seen: &Workspace) -> bool {
    (&now.settings.source, &now.config, &now.source_status)
        == (&seen.settings.source, &seen.config, &seen.source_status)
}

pub(super) fn commit_record(repository: &str, commit: git::Commit) -> Commit {
    let message = commit.message.chars().take(2000).collect();
    Commit { repository: repository.to_owned(), id: commit.id, message, author: commit.author }
}

pub(super) fn failed(error: &git::Error) -> Loaded {
    Loaded::Invalid(Diagnostic::from(error.clone()).into())
}

/// Looks for pull requests whose delivery did not come.
#[derive(Serialize, Deserialize)]
pub struct FindPullRequests {
    pub repository: String,
}

impl Job for FindPullRequests {
    const KIND: &str = "find_pull_requests";
    const QUEUE: Queue = Queue::Fetch;

    fn key(&self) -> String {
        self.repository.clone()
    }

    fn destination(&self, _: Option<&Workspace>) -> Destination {
        Destination::Repository(self.repository.clone())
    }
}
