//! Keeps the record behind each commit's overall status, and has the forge told when that status changes.

use std::collections::BTreeMap;

use crate::app::App;
use crate::app::error::Result;
use crate::clients::git::StatusState;
use crate::domain::commit_checks::{Check, CheckState, Checks, Finding};
use crate::domain::jobs::follow_ups::WriteComment;
use crate::domain::{Commit, Destination, Job, Plan, Queue, Workspace};
use crate::model::{Status, VerificationStatus};
use crate::store::Tx;
use serde::{Deserialize, Serialize};

/// Tells the forge a commit's overall status.
#[derive(Serialize, Deserialize)]
pub struct ReportCommit {
    pub repository: String,
    pub commit: String,
    pub pull_request: Option<u64>,
}

impl Job for ReportCommit {
    const KIND: &str = "report_commit";
    const QUEUE: Queue = Queue::Deliver;

    fn key(&self) -> String {
        format!("{}:{}:{}", self.repository, self.commit, self.pull_request.unwrap_or_default())
    }

    fn destination(&self, _: Option<&Workspace>) -> Destination {
        Destination::Repository(self.repository.clone())
    }
}

/// A commit as the head of a branch, or of a pull request into that branch.
#[derive(Clone, Copy)]
pub struct Head<'a> {
    pub repository: &'a str,
    pub commit: &'a str,
    pub branch: &'a str,
    pub pull_request: Option<u64>,
}

pub(super) async fn of_repository(app: &App, repository: &str) -> Result<Checks> {
    Ok(app.store.read().registry_get(repository).await?.unwrap_or_else(|| Checks::new(repository)))
}

pub(super) async fn begin(app: &App, head: Head<'_>) -> Result<()> {
    let (tx, old) = lock_checks(app, head.repository).await?;
    let mut new = old.clone();
    new.put(head.commit, head.branch, head.pull_request, None);
    save(tx, &old, &new, head.commit, head.pull_request).await
}

/// Every workspace has been looked at. They are read under the lock, so that no later update can be lost.
pub(super) async fn complete(app: &App, head: Head<'_>) -> Result<()> {
    let (mut tx, old) = lock_checks(app, head.repository).await?;
    let mut findings = BTreeMap::new();
    let mut has_previews = false;
    for workspace in tx.workspaces_of_repository(head.repository).await? {
        has_previews |= head.pull_request.is_some_and(|number| workspace.previews.contains_key(&number));
        findings.extend(finding_of(app, &mut tx, &workspace, head).await?.map(|finding| (workspace.name, finding)));
    }
    if has_previews && let Some(number) = head.pull_request {
        tx.job_enqueue(&WriteComment { repository: head.repository.to_owned(), number });
    }
    let mut new = old.clone();
    new.put(head.commit, head.branch, head.pull_request, Some(findings));
    save(tx, &old, &new, head.commit, head.pull_request).await
}

pub(super) async fn update(
    app: &App,
    commit: &Commit,
    pull_request: Option<u64>,
    workspace: &str,
    finding: Finding,
) -> Result<()> {
    let (tx, old) = lock_checks(app, &commit.repository).await?;
    let mut new = old.clone();
    new.update(&commit.id, pull_request, workspace, finding);
    save(tx, &old, &new, &commit.id, pull_request).await
}

/// `None` if the commit does not change the workspace.
async fn finding_of(app: &App, tx: &mut Tx, workspace: &Workspace, head: Head<'_>) -> Result<Option<Finding>> {
    let is_head = |commit: &Option<Commit>| commit.as_ref().is_some_and(|commit| commit.id == head.commit);
    let status = &workspace.source_status;
    let (is_invalid, plan) = match head.pull_request {
        Some(number) => match workspace.previews.get(&number).filter(|preview| preview.commit == head.commit) {
            Some(preview) => (!preview.errors.is_empty(), preview.plan),
            None => return Ok(None),
        },
        None if is_head(&status.commit) => {
            let is_changed = workspace.config.as_ref().is_some_and(|config| is_head(&config.commit));
            (!status.errors.is_empty(), if is_changed { workspace.latest_plan } else { None })
        }
        None => return Ok(None),
    };
    if is_invalid {
        return Ok(Some(Finding { verdict: CheckState::Failure, url: app.links.workspace(&workspace.name) }));
    }
    let Some(id) = plan else { return Ok(None) };
    let plan = tx.plan(id).await?.filter(|plan| is_head(&plan.reported_commit().cloned()));
    Ok(plan.map(|plan| Finding { verdict: verdict_of(&plan).0, url: app.links.plan(id) }))
}

async fn lock_checks(app: &App, repository: &str) -> Result<(Tx, Checks)> {
    let mut tx = app.store.begin().await?;
    let checks = tx.checks_lock(repository).await?;
    Ok((tx, checks.unwrap_or_else(|| Checks::new(repository))))
}

async fn save(mut tx: Tx, old: &Checks, new: &Checks, commit: &str, pull_request: Option<u64>) -> Result<()> {
    let overall = |checks: &Checks| checks.get(commit, pull_request).and_then(Check::overall);
    if new != old {
        tx.registry_put(new).await?;
    }
    if overall(new).is_some_and(|new| Some(new) != overall(old)) {
        let job = ReportCommit { repository: new.repository.clone(), commit: commit.to_owned(), pull_request };
        tx.job_enqueue(&job);
    }
    Ok(tx.commit().await?)
}

pub(super) fn verdict_of(plan: &Plan) -> (CheckState, String) {
    let counts = plan.summary().in_words();
    match plan.status {
        Status::Queued | Status::Planning => (CheckState::Pending, "Planning".to_owned()),
        Status::Planned if plan.kind.is_speculative() => (CheckState::Success, format!("Plan: {counts}")),
        Status::Planned => (CheckState::Pending, format!("Waiting for approval: {counts}")),
        Status::Approved => (CheckState::Pending, format!("Approved, not yet applied: {counts}")),
        Status::Applying => (CheckState::Pending, format!("Applying: {counts}")),
        Status::Applied => match plan.verification_status() {
            None => (CheckState::Success, "Applied".to_owned()),
            Some(VerificationStatus::Running) => (CheckState::Pending, "Applied, and being verified".to_owned()),
            Some(VerificationStatus::Passed) => (CheckState::Success, "Applied and verified".to_owned()),
            Some(VerificationStatus::Failed) => {
                (CheckState::Failure, "Applied, and failed its verification".to_owned())
            }
            Some(VerificationStatus::Inconclusive) => {
                (CheckState::Error, "Applied, but could not be verified".to_owned())
            }
        },
        Status::NoChanges => (CheckState::Success, "No changes".to_owned()),
        Status::Errored if plan.breaks_policy() => (CheckState::Failure, format!("The plan breaks a policy: {counts}")),
        Status::Errored if plan.readers.is_stopped => {
            (CheckState::Failure, format!("The plan breaks a reader: {counts}"))
        }
        Status::Errored => (CheckState::Failure, "No plan could be made".to_owned()),
        Status::Failed => (CheckState::Failure, "The apply failed".to_owned()),
        Status::Rejected => (CheckState::Failure, "The plan was rejected".to_owned()),
        Status::Canceled | Status::Stale if plan.is_behind() => {
            (CheckState::Error, format!("The plan is {}; the database is behind Consul", plan.status))
        }
        Status::Canceled | Status::Stale => {
            (CheckState::Error, format!("The plan is {}; nothing was written", plan.status))
        }
    }
}

pub(super) fn state_of(verdict: CheckState) -> StatusState {
    match verdict {
        CheckState::Success => StatusState::Success,
        CheckState::Pending => StatusState::Pending,
        CheckState::Error => StatusState::Error,
        CheckState::Failure => StatusState::Failure,
    }
}
