//! What the forge is told: commit statuses, and one comment on each pull request. Neither ever holds a value.
//!
//! Each job reads how things stand when it runs, so reports that are retried or overtaken cannot move a status back.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use futures_util::future::join_all;

use super::checks::{self, ReportCommit, state_of, verdict_of};
use crate::app::App;
use crate::app::configs::mirrors;
use crate::app::error::Result;
use crate::clients::git::{self, ForgeApi, Revision};
use crate::domain::commit_checks::{CheckState, Finding};
use crate::domain::jobs::follow_ups::{ReportInvalid, ReportPlan, WriteComment};
use crate::domain::policy::Demand;
use crate::domain::{Commit, Plan, Preview, Source, Workspace};
use crate::features::readers::impacts;
use crate::jobs::Run;
use crate::jobs::next::Next;
use crate::jobs::together::run_together;
use crate::model::{Action, Change, Code, Diagnostic, Status};
use crate::planner::text::printable;
use crate::store::Lease;

const TRIES: u32 = 14;
const COMMENT_MARKER: &str = "<!-- kvplan -->";
/// GitHub takes 65,536 characters.
const COMMENT_BYTES: usize = 60_000;
const PATHS_PER_WORKSPACE: usize = 50;
const BREACHES_PER_WORKSPACE: usize = 20;

/// One workspace's status on a commit.
struct Report<'a> {
    lease: &'a Lease,
    workspace: &'a Workspace,
    finding: Finding,
    description: String,
}

impl Run for ReportPlan {
    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        run_together(app, lease, |jobs| report_plans(app, jobs)).await
    }
}

impl Run for ReportInvalid {
    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        report_invalid(app, lease, &self.workspace, &self.commit).await
    }
}

impl Run for ReportCommit {
    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        report_commit(app, lease, &self.repository, &self.commit, self.pull_request).await
    }
}

impl Run for WriteComment {
    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        write_comment(app, lease, &self.repository, self.number).await
    }
}

async fn report_plans(app: &App, jobs: Vec<(ReportPlan, Lease)>) -> Result<Vec<Next>> {
    let mut db = app.store.read();
    let mut plans = db.plans_among(&Vec::from_iter(jobs.iter().map(|(job, _)| job.plan))).await?;
    let workspaces = db.workspaces_among(&Vec::from_iter(plans.iter().map(|plan| plan.workspace_id))).await?;
    let latest = workspaces.iter().filter_map(|workspace| workspace.latest_plan);
    let unread = Vec::from_iter(latest.filter(|id| plans.iter().all(|plan| plan.id != *id)));
    plans.extend(db.plans_among(&unread).await?);
    let plans = HashMap::<_, _>::from_iter(plans.iter().map(|plan| (plan.id, plan)));

    let mut by_commit: BTreeMap<_, (Vec<usize>, Vec<Report<'_>>)> = BTreeMap::new();
    for (place, (job, lease)) in jobs.iter().enumerate() {
        let Some(plan) = plans.get(&job.plan) else { continue };
        let Some(workspace) = workspaces.iter().find(|found| found.id == plan.workspace_id) else { continue };
        let latest = workspace.latest_plan.and_then(|id| plans.get(&id));
        if let Some(commit) = plan.reported_commit()
            && !latest.is_some_and(|latest| is_overtaken(plan, latest))
        {
            let (verdict, description) = verdict_of(plan);
            let finding = Finding { verdict, url: app.links.plan(plan.id) };
            let (places, reports) =
                by_commit.entry((&commit.repository, &commit.id, plan.kind.pull_request())).or_default();
            places.push(place);
            reports.push(Report { lease, workspace, finding, description });
        }
    }
    let mut outcomes = Vec::from_iter(jobs.iter().map(|_| Next::Done));
    for ((repository, commit, pull_request), (places, reports)) in by_commit {
        for (place, next) in places.into_iter().zip(report_on(app, repository, commit, pull_request, reports).await?) {
            outcomes[place] = next;
        }
    }
    Ok(outcomes)
}

/// An old plan that goes stale must not paint over what a newer plan says of the same commit.
fn is_overtaken(plan: &Plan, latest: &Plan) -> bool {
    let is_older = latest.id != plan.id && !plan.kind.is_speculative();
    is_older && plan.applied_by.is_none() && latest.reported_commit() == plan.reported_commit()
}

async fn report_invalid(app: &App, lease: &Lease, workspace: &str, commit: &Commit) -> Result<Next> {
    // The source's settings may have been mended since, and a plan speaks for the commit now.
    let follows = |source: &Source| source.repository == commit.repository;
    let found = app.store.read().workspace_named(workspace).await?;
    let Some(found) = found.filter(|found| found.settings.source.as_ref().is_some_and(follows)) else {
        return Ok(Next::Done);
    };
    if found.source_status.errors.is_empty() && found.source_status.commit.as_ref() == Some(commit) {
        return Ok(Next::Done);
    }
    let request = found.previews.iter().find(|(_, preview)| preview.commit == commit.id);
    let number = request.map(|(number, _)| *number);
    let description = "The configuration is invalid".to_owned();
    let finding = Finding { verdict: CheckState::Failure, url: app.links.workspace(workspace) };
    let report = Report { lease, workspace: &found, finding, description };
    Ok(report_on(app, &commit.repository, &commit.id, number, vec![report]).await?.pop().unwrap_or(Next::Done))
}

async fn report_commit(
    app: &App,
    lease: &Lease,
    repository: &str,
    commit: &str,
    pull_request: Option<u64>,
) -> Result<Next> {
    let Some(check) = app.store.read().check(repository, commit, pull_request).await? else { return Ok(Next::Done) };
    let Some(overall) = check.overall() else { return Ok(Next::Done) };
    let status = git::Status {
        state: state_of(overall.verdict),
        context: "kvplan".to_owned(),
        description: overall.description,
        url: overall.url.unwrap_or_else(|| app.links.root().to_owned()),
        revision: Some(pull_request.map_or_else(|| Revision::Branch(check.branch.clone()), Revision::PullRequest)),
    };
    let Some(forge) = forge_of(app, repository).await? else { return Ok(Next::Done) };
    Ok(retry_if_failed(lease, forge.set_status(commit, &status, lease.retries).await))
}

/// It waits for all of a push's plans, each of which asks for it when it is made.
async fn write_comment(app: &App, lease: &Lease, repository: &str, number: u64) -> Result<Next> {
    let Some(forge) = forge_of(app, repository).await? else {
        return Ok(Next::Done);
    };
    // Asked before and after they are read, so that a newer push cannot have changed only some of them.
    let was_looking = app.store.read().check_is_under_way(repository, number).await?;
    let workspaces = app.store.read().workspaces_of_repository(repository).await?;
    if was_looking || app.store.read().check_is_under_way(repository, number).await? {
        return Ok(Next::Done);
    }
    let mut previews = Vec::new();
    for (workspace, preview) in workspaces.iter().filter_map(|found| Some((found, found.previews.get(&number)?))) {
        let plan = match preview.plan {
            Some(id) => app.store.read().plan(id).await?,
            None => None,
        };
        if plan.as_ref().is_some_and(|plan| plan.status.is_running()) {
            return Ok(Next::Done);
        }
        previews.push((workspace, preview, plan));
    }
    let mut body = format!("{COMMENT_MARKER}\n### kvplan\n");
    for (workspace, preview, plan) in previews {
        let section = comment_section(app, &workspace.name, preview, plan).await?;
        if body.len() + section.len() > COMMENT_BYTES {
            body.push_str("\nMore workspaces change than fit here. The commit's statuses link to each plan.\n");
            break;
        }
        body.push_str(&section);
    }
    Ok(retry_if_failed(lease, forge.upsert_comment(number, COMMENT_MARKER, &body).await))
}

async fn comment_section(app: &App, workspace: &str, preview: &Preview, plan: Option<Plan>) -> Result<String> {
    let heading = |url: String, what: &str| {
        format!("\n**[{}]({url})** at {:.10}: {what}\n", workspace.replace('_', "\\_"), preview.commit)
    };
    let Some(plan) = plan else {
        let what = match preview.plan {
            Some(_) => "its plan is no longer kept",
            None if preview.errors.is_empty() => "no changes",
            None => "the configuration is invalid",
        };
        return Ok(heading(app.links.workspace(workspace), what) + &fenced(preview.errors.iter().map(without_values)));
    };
    let url = app.links.plan(plan.id);
    Ok(match plan.status {
        status if status == Status::Planned || plan.is_stopped() => {
            let script = app.store.read().script(&plan).await?;
            // Every request has the same keys that are not compared, so they must not crowd out its own changes.
            let mut changes: Vec<&Change> = script.changes.iter().collect();
            changes.sort_by_key(|change| change.action == Action::NotCompared);
            let lines = changes.into_iter().take(PATHS_PER_WORKSPACE).map(|change| {
                format!(
                    "{:<7} {}{}",
                    change.action.to_string().replace('_', " "),
                    change.key.path,
                    if change.drift { "  (drift)" } else { "" }
                )
            });
            let more = script.changes.len().checked_sub(PATHS_PER_WORKSPACE).filter(|more| *more > 0);
            let verdict = if plan.breaks_policy() {
                ", which breaks a policy"
            } else if plan.readers.is_stopped {
                ", which breaks a reader"
            } else {
                ""
            };
            heading(url, &(plan.summary().in_words() + verdict))
                + &fenced(lines.chain(more.map(|more| format!("and {more} more"))))
                + &fenced(impacts::lines(app, &plan).await?.into_iter())
                + &fenced(policy_results(&plan))
        }
        Status::Errored => {
            let errors = plan.diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).take(10);
            heading(url, "no plan could be made") + &fenced(errors.map(without_values))
        }
        other => heading(url, &other.to_string().replace('_', " ")),
    })
}

/// Sets workspaces' statuses on a commit, and counts them in the overall one. Returns what becomes of each one's job.
async fn report_on(
    app: &App,
    repository: &str,
    commit: &str,
    pull_request: Option<u64>,
    reports: Vec<Report<'_>>,
) -> Result<Vec<Next>> {
    let forge = match forge_of(app, repository).await {
        Ok(Some(forge)) => forge,
        Err(error) if !error.is_not_found() => return Err(error),
        _ => return Ok(reports.iter().map(|_| Next::Done).collect()),
    };
    let mut calls = Vec::new();
    for Report { lease, workspace, finding, description } in &reports {
        let followed = || workspace.settings.source.as_ref().map(|source| Revision::Branch(source.branch.clone()));
        let status = git::Status {
            state: state_of(finding.verdict),
            context: format!("kvplan/{}", workspace.name),
            description: description.clone(),
            url: finding.url.clone(),
            revision: pull_request.map(Revision::PullRequest).or_else(followed),
        };
        let forge = &forge;
        calls.push(async move {
            let _turn = app.forge_calls.take(repository.to_owned()).await;
            retry_if_failed(lease, forge.set_status(commit, &status, lease.retries).await)
        });
    }
    let outcomes = join_all(calls).await;
    let findings = reports.into_iter().map(|report| (report.workspace.name.clone(), report.finding)).collect();
    checks::update(app, repository, commit, pull_request, findings).await?;
    Ok(outcomes)
}

/// `None` for a repository with no token, whose forge is told nothing.
async fn forge_of(app: &App, repository: &str) -> Result<Option<ForgeApi>> {
    Ok(ForgeApi::new(&mirrors::find_repository(&app.store, repository).await?.remote()?))
}

fn retry_if_failed(lease: &Lease, result: std::result::Result<(), git::Error>) -> Next {
    result.map_or_else(|error| after_forge_error(lease, &error), |()| Next::Done)
}

pub(super) fn after_forge_error(lease: &Lease, error: &git::Error) -> Next {
    Next::back_off(lease, if error.is_transient() { TRIES } else { 1 }, error).no_sooner_than(error.wait())
}

/// The summaries of these codes never quote a value.
fn policy_results(plan: &Plan) -> impl Iterator<Item = String> {
    let results = plan.judgments.iter().map(|judgment| {
        let demand = |Demand { group, count, .. }: &Demand| format!("; needs {count} from the group {group:?}");
        let demands: String = judgment.demands.iter().map(demand).collect();
        format!("policy {}: {}{demands}", judgment.policy, judgment.status())
    });
    let is_shown = |found: &&Diagnostic| {
        matches!(
            found.code,
            Code::PolicyViolation
                | Code::ValueNoLongerParses
                | Code::NotCompared
                | Code::BreaksReader
                | Code::ReadersUnknown
        )
    };
    results.chain(
        plan.diagnostics.iter().filter(is_shown).take(BREACHES_PER_WORKSPACE).map(|found| {
            format!("{}: {}", if found.is_error() { "error" } else { "warning" }, found.clone().detail(""))
        }),
    )
}

/// A message can quote what a configuration read from Consul, so the forge gets only the kind and the place.
fn without_values(error: &Diagnostic) -> String {
    match &error.place {
        Some(place) => format!("{}:{}:{}: {}", place.file, place.line, place.column, error.code),
        None => error.code.to_string(),
    }
}

/// A code block that nothing in it can close, so that paths stay text and mention nobody.
fn fenced(lines: impl Iterator<Item = String>) -> String {
    let mut text = String::new();
    for line in lines {
        let _ = writeln!(text, "{:.300}", printable(&line));
    }
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    if text.is_empty() { text } else { format!("\n{fence}text\n{text}{fence}\n") }
}
