//! Keeps the record behind each commit's overall status, and has the forge told when that status changes.

use std::collections::{BTreeMap, HashMap};

use crate::app::App;
use crate::app::error::Result;
use crate::clients::git::StatusState;
use crate::domain::commit_checks::{Check, CheckState, Finding};
use crate::domain::jobs::follow_ups::WriteComment;
use crate::domain::{Commit, Destination, Job, Plan, PlanId, Queue, Workspace};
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

/// What a commit has made of one workspace.
enum Touch {
    Invalid,
    Plan(PlanId),
}

pub(super) async fn begin(app: &App, head: Head<'_>) -> Result<()> {
    let mut tx = app.store.begin().await?;
    tx.checks_lock(head.repository).await?;
    tx.check_insert(head.repository, &head.check(None)).await?;
    Ok(tx.commit().await?)
}

/// Every workspace has been looked at. They are read under the lock, so that no later update can be lost.
pub(super) async fn complete(app: &App, head: Head<'_>) -> Result<()> {
    let (mut tx, old) = lock_check(app, head.repository, head.commit, head.pull_request).await?;
    let workspaces = tx.workspaces_of_repository(head.repository).await?;
    if let Some(number) = head.pull_request
        && workspaces.iter().any(|workspace| workspace.previews.contains_key(&number))
    {
        tx.job_enqueue(&WriteComment { repository: head.repository.to_owned(), number });
    }
    let mut findings = BTreeMap::new();
    let mut planned = HashMap::new();
    for workspace in workspaces {
        match head.touch_of(&workspace) {
            Some(Touch::Invalid) => {
                let finding = Finding { verdict: CheckState::Failure, url: app.links.workspace(&workspace.name) };
                findings.insert(workspace.name, finding);
            }
            Some(Touch::Plan(id)) => drop(planned.insert(id, workspace.name)),
            None => {}
        }
    }
    for plan in tx.plans_among(&Vec::from_iter(planned.keys().copied())).await? {
        if head.is(plan.reported_commit()) {
            let finding = Finding { verdict: verdict_of(&plan).0, url: app.links.plan(plan.id) };
            findings.insert(planned[&plan.id].clone(), finding);
        }
    }
    let new = head.check(Some(findings));
    tx.check_insert(head.repository, &new).await?;
    commit(tx, head.repository, old.as_ref(), &new).await
}

/// `findings` are by the workspaces' names.
pub(super) async fn update(
    app: &App,
    repository: &str,
    commit_id: &str,
    pull_request: Option<u64>,
    findings: Vec<(String, Finding)>,
) -> Result<()> {
    let (mut tx, Some(old)) = lock_check(app, repository, commit_id, pull_request).await? else { return Ok(()) };
    let mut new = old.clone();
    findings.into_iter().for_each(|(workspace, finding)| new.update(workspace, finding));
    if new != old {
        tx.check_update(repository, &new).await?;
    }
    commit(tx, repository, Some(&old), &new).await
}

impl Head<'_> {
    fn check(&self, workspaces: Option<BTreeMap<String, Finding>>) -> Check {
        let Self { commit, branch, pull_request, .. } = *self;
        Check { commit: commit.to_owned(), branch: branch.to_owned(), pull_request, workspaces }
    }

    fn is(&self, commit: Option<&Commit>) -> bool {
        commit.is_some_and(|commit| commit.id == self.commit)
    }

    /// `None` if the commit does not change the workspace.
    fn touch_of(&self, workspace: &Workspace) -> Option<Touch> {
        let status = &workspace.source_status;
        let (errors, plan) = match self.pull_request {
            Some(number) => {
                let preview = workspace.previews.get(&number).filter(|preview| preview.commit == self.commit)?;
                (&preview.errors, preview.plan)
            }
            None if self.is(status.commit.as_ref()) => {
                let is_changed = workspace.config.as_ref().is_some_and(|config| self.is(config.commit.as_ref()));
                (&status.errors, if is_changed { workspace.latest_plan } else { None })
            }
            None => return None,
        };
        if errors.is_empty() { plan.map(Touch::Plan) } else { Some(Touch::Invalid) }
    }
}

async fn lock_check(
    app: &App,
    repository: &str,
    commit: &str,
    pull_request: Option<u64>,
) -> Result<(Tx, Option<Check>)> {
    let mut tx = app.store.begin().await?;
    tx.checks_lock(repository).await?;
    let check = tx.check(repository, commit, pull_request).await?;
    Ok((tx, check))
}

async fn commit(mut tx: Tx, repository: &str, old: Option<&Check>, new: &Check) -> Result<()> {
    if new.overall().is_some_and(|overall| Some(overall) != old.and_then(Check::overall)) {
        let repository = repository.to_owned();
        tx.job_enqueue(&ReportCommit { repository, commit: new.commit.clone(), pull_request: new.pull_request });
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
