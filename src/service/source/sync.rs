//! Brings each workspace to the head of its branch. Whatever goes wrong is an error on the workspace, never a change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::checks::Head;
use super::gathering::{Loaded, Purpose};
use super::{Syncing, repositories};
use crate::domain::checks::Check;
use crate::domain::{Commit, Job, Source, Workspace, source};
use crate::git::{self, Footprint, History, Mirror, Revision};
use crate::model::Diagnostic;
use crate::service::next::Next;
use crate::service::{Result, configs, rollouts};
use crate::store::Lease;

/// After these, the next delivery or poll tries again.
const FETCH_TRIES: u32 = 5;

impl Syncing {
    pub(in crate::service) async fn poll(&self, name: &str) -> Result<Next> {
        let repository = repositories::find(&self.store, name).await?;
        if repository.poll_seconds == 0 {
            return Ok(Next::Done);
        }
        self.store.job_enqueue_now(&Job::Sync { repository: name.to_owned() }).await?;
        if repository.token.is_some() {
            self.store.job_enqueue_now(&Job::FindPullRequests { repository: repository.name }).await?;
        }
        Ok(Next::Retry(Duration::from_secs(repository.poll_seconds)))
    }

    pub(in crate::service) async fn sync(&self, lease: &Lease, name: &str) -> Result<Next> {
        let remote = repositories::find(&self.store, name).await?.remote()?;
        let mut by_branch: BTreeMap<String, Vec<(Workspace, Source)>> = BTreeMap::new();
        for workspace in self.store.read().workspaces_of_repository(name).await? {
            if let Some(source) = workspace.settings.source.clone() {
                by_branch.entry(source.branch.clone()).or_default().push((workspace, source));
            }
        }
        let mirror = self.mirrors.lock(name).await;
        let mut next = Next::Done;
        for (branch, followers) in by_branch {
            match mirror.fetch(&remote, &Revision::Branch(branch.clone())).await {
                Ok(head) => {
                    let head = commit_record(name, head);
                    let history = History::new(&mirror, &remote, &branch, &head.id);
                    self.follow(lease, &mirror, history, &head, &followers).await?;
                    if followers.iter().any(|(workspace, _)| !workspace.settings.after.is_empty()) {
                        rollouts::gather_push(&self.editor, &head).await?;
                    }
                    if remote.token.is_some()
                        && !self.checks.of(name).await?.get(&head.id, None).is_some_and(Check::is_complete)
                    {
                        self.checks
                            .complete(Head { repository: name, commit: &head.id, branch: &branch, pull_request: None })
                            .await?;
                    }
                }
                Err(error) => {
                    for (workspace, _) in &followers {
                        self.record_sync(lease, workspace, None, failed(&error), BTreeSet::new()).await?;
                    }
                    if error.is_transient() {
                        next = Next::back_off(lease, FETCH_TRIES, error);
                    }
                }
            }
        }
        drop(mirror);
        self.replan_pushes(lease, name).await?;
        Ok(next)
    }

    /// The commit is listed once for all of a branch's workspaces.
    async fn follow(
        &self,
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
            Ok(snapshot) => Ok(self.gatherer.checkout(snapshot).await?),
            Err(error) => Err(error),
        };
        let mut untouched = Vec::new();
        for (workspace, source) in behind {
            let mut loaded = match &checkout {
                Ok(checkout) => self.gatherer.load(workspace, source, checkout, Purpose::Plan).await?,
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
                loaded => self.record_sync(lease, workspace, Some(head), loaded, authors).await?,
            }
        }
        self.record_untouched(lease, &untouched, head).await
    }

    /// Nothing follows from it but that they are at `head`, so one transaction does for all.
    async fn record_untouched(&self, lease: &Lease, workspaces: &[&Workspace], head: &Commit) -> Result<()> {
        if workspaces.is_empty() {
            return Ok(());
        }
        let mut tx = self.store.begin().await?;
        // Whoever locks several workspaces holds this, so no two of them wait for each other.
        tx.registry_lock().await?;
        let mut is_overtaken = false;
        for seen in workspaces {
            match tx.workspace_lock(seen.id).await? {
                Some(mut now) if is_as_seen(&now, seen) => {
                    now.source_status.commit = Some(head.clone());
                    tx.workspace_update(&now).await?;
                }
                now => is_overtaken |= now.is_some(),
            }
        }
        tx.lease_renew(lease).await?;
        if is_overtaken {
            tx.job_enqueue(&lease.job, Duration::ZERO).await?;
        }
        Ok(tx.commit().await?)
    }

    /// `head` is `None` if the fetch itself failed.
    async fn record_sync(
        &self,
        lease: &Lease,
        seen: &Workspace,
        head: Option<&Commit>,
        loaded: Loaded,
        authors: BTreeSet<String>,
    ) -> Result<()> {
        let Some(mut locked) = self.editor.for_job(lease, seen.id).await? else { return Ok(()) };
        match (loaded, head.cloned()) {
            _ if !is_as_seen(&locked.edit.workspace, seen) => locked.tx.job_enqueue(&lease.job, Duration::ZERO).await?,
            (Loaded::Invalid(errors), head) => source::record_failure(&mut locked.edit, head, errors),
            (Loaded::Other(config, _), Some(head)) => {
                let is_new = configs::save(&mut locked, &config, Some(head.clone()), false).await?;
                source::record_authors(&mut locked.edit, authors);
                source::record_head(&mut locked.edit, head, is_new)?;
            }
            (Loaded::Same, Some(head)) => source::record_head(&mut locked.edit, head, false)?,
            (_, None) => {}
        }
        locked.commit().await.map(drop)
    }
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
    if let Some(since) = since.filter(|_| !workspace.settings.allow_self_approval) {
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
