//! A speculative plan for each workspace that a pull request would change.

use super::checks::{self, Head};
use super::report::after_forge_error;
use super::sync::{FindPullRequests, commit_record, failed};
use crate::app::App;
use crate::app::configs::gathering::{Loaded, Purpose};
use crate::app::configs::mirrors;
use crate::app::error::Result;
use crate::clients::git::{ForgeApi, Revision};
use crate::domain::jobs::follow_ups::ReportInvalid;
use crate::domain::plan::planning;
use crate::domain::{Commit, Destination, Job, Kind, Preview, Queue, Workspace};
use crate::edit::{self, Locked};
use crate::jobs::Run;
use crate::jobs::next::Next;
use crate::store::Lease;
use serde::{Deserialize, Serialize};

const TRIES: u32 = 8;
const MOST_PREVIEWS: usize = 50;

impl Run for FindPullRequests {
    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        find_pull_requests(app, lease, &self.repository).await
    }
}

#[derive(Serialize, Deserialize)]
pub struct PreviewPullRequest {
    pub repository: String,
    pub number: u64,
}

impl Job for PreviewPullRequest {
    const KIND: &str = "pull_request";
    const QUEUE: Queue = Queue::Fetch;

    fn key(&self) -> String {
        format!("{}:{}", self.repository, self.number)
    }

    fn destination(&self, _: Option<&Workspace>) -> Destination {
        Destination::Repository(self.repository.clone())
    }
}

impl Run for PreviewPullRequest {
    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        preview_pull_request(app, lease, &self.repository, self.number).await
    }
}

async fn find_pull_requests(app: &App, lease: &Lease, name: &str) -> Result<Next> {
    let repository = mirrors::find_repository(&app.store, name).await?;
    let is_followed = !app.store.read().workspaces_of_repository(name).await?.is_empty();
    let remote = repository.remote()?;
    let Some(forge) = is_followed.then(|| ForgeApi::new(&remote)).flatten() else { return Ok(Next::Done) };
    let open = match forge.open_pull_requests().await {
        Ok(open) => open,
        // The next poll asks again.
        Err(error) => return Ok(Next::back_off(lease, 1, error)),
    };
    let checked = app.store.read().checks_complete(name).await?;
    for (number, request) in open.into_iter().filter(|(_, request)| !request.from_fork) {
        let is_checked =
            request.head_commit.is_some_and(|commit| checked.contains(&(number, commit, request.base_branch)));
        let job = PreviewPullRequest { repository: name.to_owned(), number };
        if !is_checked && !app.store.read().job_is_pending(&job).await? {
            app.store.job_enqueue_now(&job).await?;
        }
    }
    Ok(Next::Done)
}

async fn preview_pull_request(app: &App, lease: &Lease, name: &str, number: u64) -> Result<Next> {
    let remote = mirrors::find_repository(&app.store, name).await?.remote()?;
    // Only the forge is believed about where a request comes from and goes to, not the delivery.
    let Some(forge) = ForgeApi::new(&remote) else {
        tracing::info!("the repository has no token, so its pull requests get no plan");
        return Ok(Next::Done);
    };
    let request = match forge.pull_request(number).await {
        Ok(request) => request,
        Err(error) => return Ok(after_forge_error(lease, &error)),
    };
    let mut workspaces = app.store.read().workspaces_of_repository(name).await?;
    // A plan can read Consul, which is not for strangers.
    if !request.open || request.from_fork || workspaces.is_empty() {
        return Ok(Next::Done);
    }
    let branch = request.base_branch.as_str();
    workspaces.retain(|workspace| workspace.settings.source.as_ref().is_some_and(|source| source.branch == branch));
    if workspaces.is_empty()
        && let Some(commit) = request.head_commit.as_deref()
    {
        checks::complete(app, Head { repository: name, commit, branch, pull_request: Some(number) }).await?;
        return Ok(Next::Done);
    }
    let mirror = app.mirrors.lock(name).await;
    let head = match mirror.fetch(&remote, &Revision::PullRequest(number)).await {
        Ok(head) => commit_record(name, head),
        // A forge may announce a request before it has made the ref, so every failure is worth a retry.
        Err(error) => return Ok(Next::back_off(lease, TRIES, error)),
    };
    if request.head_commit.as_ref().is_some_and(|announced| *announced != head.id) {
        return Ok(Next::back_off(lease, TRIES, "the pull request's ref is not at its newest commit yet"));
    }
    // The head alone would show all that the base has gained since as being undone.
    let tree = match mirror.merge(&remote, number, &head.id, &request.base_branch).await {
        Ok(merged) => merged.unwrap_or_else(|| head.id.clone()),
        Err(error) => return Ok(Next::back_off(lease, TRIES, error)),
    };
    let checkout = match mirror.snapshot(&tree).await {
        Ok(snapshot) => Ok(app.gatherer.checkout(snapshot).await?),
        Err(error) => Err(error),
    };
    let checked = Head { repository: name, commit: &head.id, branch, pull_request: Some(number) };
    checks::begin(app, checked).await?;
    for workspace in workspaces {
        let earlier = workspace.previews.get(&number);
        let is_known = earlier.is_some_and(|preview| preview.commit == head.id);
        if is_known {
            continue;
        }
        let Some(source) = &workspace.settings.source else { continue };
        let loaded = match &checkout {
            Ok(checkout) => app.gatherer.load(&workspace, source, checkout, Purpose::Preview).await?,
            Err(error) => failed(error),
        };
        if (earlier.is_some() || !matches!(loaded, Loaded::Same))
            && let Some(mut locked) = edit::lock_for_job(app, lease, workspace.id).await?
        {
            record_preview(&mut locked, number, &head, loaded).await?;
            locked.commit().await?;
        }
    }
    checks::complete(app, checked).await?;
    Ok(Next::Done)
}

async fn record_preview(locked: &mut Locked<'_>, number: u64, head: &Commit, loaded: Loaded) -> Result<()> {
    let tx = &mut locked.tx;
    let edit = &mut locked.edit;
    let mut preview = Preview { commit: head.id.clone(), plan: None, errors: Vec::new() };
    match loaded {
        Loaded::Same | Loaded::Rearranged(_) => {}
        Loaded::Other(config, _) => {
            let mut plan = planning::draft(edit, Kind::PullRequest(number));
            let document = tx.blob_insert(edit.workspace.id, &config.document).await?;
            let key_lines = config.store_key_lines(tx, edit.workspace.id).await?;
            planning::use_own_document(&mut plan, document, key_lines, Some(head.clone()));
            preview.plan = Some(planning::queue(edit, plan)?);
        }
        Loaded::Invalid(errors) => {
            preview.errors = errors.into_iter().take(10).collect();
            let report = ReportInvalid { workspace: edit.workspace.name.clone(), commit: head.clone() };
            tx.job_enqueue(&report);
        }
    }
    let previews = &mut edit.workspace.previews;
    if previews.len() >= MOST_PREVIEWS && !previews.contains_key(&number) {
        previews.pop_first();
    }
    previews.insert(number, preview);
    Ok(())
}
