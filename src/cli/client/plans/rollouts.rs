//! One review for many workspaces.

use anyhow::{Result, bail, ensure};
use reqwest::{Method, StatusCode};
use uuid::Uuid;

use super::following::counts;
use super::verification;
use crate::cli::client::arguments::plan_id;
use crate::cli::client::failure::Failure;
use crate::cli::client::remote::{Answer, Options, Remote, Request};
use crate::cli::client::terminal;
use crate::features::plans::json::{NewConsent, NewReview};
use crate::features::rollouts::json::{NewRollout, Rollout, StagePlan};
use crate::http::json::List;
use crate::model::{RolloutStatus, Status};

#[derive(clap::Args)]
pub struct Rollouts {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List rollouts, newest first
    List,
    /// Show a rollout's changes and stages
    Show(Chosen),
    /// Approve each of its plans that you may
    Approve {
        #[command(flatten)]
        chosen: Chosen,
        /// Tell others why
        #[arg(short = 'm', long, value_name = "TEXT")]
        comment: Option<String>,
        /// Refuse unless the rollout is still at this revision, which `show --json` gives
        #[arg(long)]
        revision: Option<String>,
    },
    /// Apply stage after stage, or go on after a halt
    Start(Commented),
    /// Cancel the plans that have not started
    Cancel(Commented),
}

#[derive(clap::Args)]
struct Chosen {
    /// The rollout's id, or its link
    #[arg(value_parser = |text: &str| plan_id(text).map_err(|_| "it is not a rollout's id or link"))]
    rollout: Uuid,
}

#[derive(clap::Args)]
struct Commented {
    #[command(flatten)]
    chosen: Chosen,
    /// Tell others why
    #[arg(short = 'm', long, value_name = "TEXT")]
    comment: Option<String>,
}

impl Rollouts {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let standing = |rollout: &Rollout| {
            let steps: String = plans(rollout).map(|plan| step(plan) + "\n").collect();
            format!("{steps}Rollout {} is {}.", rollout.id, rollout.status)
        };
        match self.action {
            Action::List => {
                remote.print(&remote.request(Method::GET, &["rollouts"]).query("limit", 20).answer().await?, overview)
            }
            Action::Show(Chosen { rollout }) => show(&remote, &get(&remote, rollout).answer().await?).await,
            Action::Approve { chosen, comment, revision } => {
                let approved = act(&remote, chosen.rollout, "approve", NewConsent { comment, revision }).await?;
                remote.print(&approved, |rollout| passed_over(rollout) + &standing(rollout))
            }
            Action::Start(Commented { chosen, comment }) => {
                start(&remote, chosen.rollout, NewConsent { comment, revision: None }).await
            }
            Action::Cancel(Commented { chosen, comment }) => {
                let canceled = remote.request(Method::POST, &["rollouts", &chosen.rollout.to_string(), "cancel"]);
                remote.print(&canceled.json(&NewReview { comment }).answer().await?, standing)
            }
        }
    }
}

/// Returns whether anything would change.
pub async fn plan(remote: &Remote, request: NewRollout) -> Result<bool> {
    let rollout = make(remote, request).await?;
    show(remote, &rollout).await?;
    let Rollout { id, status, url, .. } = check(rollout.value)?;
    if status == RolloutStatus::Planned && !remote.as_json {
        terminal::note(&format!("\nReview it at {url}\nOnce it is approved: kvplan rollout start {id}"));
    }
    Ok(status != RolloutStatus::Done)
}

pub async fn apply(remote: &Remote, request: NewRollout, must_ask: bool) -> Result<()> {
    let rollout = make(remote, request).await?;
    if rollout.value.status != RolloutStatus::Planned {
        return show(remote, &rollout).await.and(check(rollout.value).map(drop));
    }
    let Rollout { id, revision, .. } = &rollout.value;
    match remote.as_json {
        false => show(remote, &rollout).await?,
        true if must_ask => terminal::note(&get(remote, *id).text().await?),
        true => {}
    }
    let deletes: usize = plans(&rollout.value).map(|plan| plan.summary.delete).sum();
    let deletes = if deletes == 0 { String::new() } else { format!(", and DELETE {deletes} of their keys") };
    if must_ask && !terminal::confirm(&format!("Apply this to {} workspaces{deletes}?", plans(&rollout.value).count()))?
    {
        remote.request(Method::POST, &["rollouts", &id.to_string(), "cancel"]).done().await?;
        bail!("the rollout is canceled, and nothing was written");
    }
    let rollout = match act(remote, *id, "approve", NewConsent { comment: None, revision: Some(revision.clone()) })
        .await
    {
        Err(error) if matches!(error.downcast_ref(), Some(Failure::Refused { status: StatusCode::FORBIDDEN, .. })) => {
            terminal::note(&format!("\nYou cannot approve it: {error}"));
            rollout.value
        }
        approved => approved?.value,
    };
    let is_approved = plans(&rollout).all(|plan| plan.status != Status::Planned);
    ensure!(
        is_approved,
        "the rollout waits for approval at {}; then run `kvplan rollout start {}`",
        rollout.url,
        rollout.id
    );
    start(remote, rollout.id, NewConsent { comment: None, revision: Some(rollout.revision) }).await
}

async fn make(remote: &Remote, request: NewRollout) -> Result<Answer<Rollout>> {
    follow(remote, remote.request(Method::POST, &["rollouts"]).json(&request).answer().await?).await
}

async fn start(remote: &Remote, id: Uuid, consent: NewConsent) -> Result<()> {
    let rollout = follow(remote, act(remote, id, "start", consent).await?).await?;
    if rollout.value.status == RolloutStatus::Planned {
        show(remote, &rollout).await?;
        bail!("some plans had to be made again; review them at {}, and start the rollout once more", rollout.value.url);
    }
    remote.print(&rollout, |rollout| format!("Rollout {id} is {}.", rollout.status))?;
    check(rollout.value).map(drop)
}

/// Waits while it is planning or running, and tells of each step of an apply.
async fn follow(remote: &Remote, mut rollout: Answer<Rollout>) -> Result<Answer<Rollout>> {
    while rollout.value.status.is_running() {
        let known: Vec<String> = plans(&rollout.value).map(step).collect();
        let known_wait = rollout.value.waiting_for.take();
        rollout = get(remote, rollout.value.id).query("wait", 1).answer_patiently().await?;
        if let Some(wait) = rollout.value.waiting_for.as_ref().filter(|wait| known_wait.as_ref() != Some(wait)) {
            terminal::note(wait);
        }
        let started = plans(&rollout.value).filter(|plan| matches!(plan.status, Status::Applying | Status::Applied));
        started.map(step).filter(|line| !known.contains(line)).for_each(|line| terminal::note(&line));
    }
    Ok(rollout)
}

/// A line for each plan that the newest approval did not reach.
fn passed_over(rollout: &Rollout) -> String {
    let passed_over = rollout.decisions.last().into_iter().flat_map(|decision| &decision.passed_over);
    passed_over.map(|passed| format!("Not approved in {}: {}.\n", passed.workspace, passed.reason)).collect()
}

fn step(plan: &StagePlan) -> String {
    let verification = plan.verification.as_ref().map(|found| format!(", {}", verification::in_words(found)));
    format!("{}: {} ({}){}", plan.workspace, plan.status, counts(&plan.summary), verification.unwrap_or_default())
}

fn check(rollout: Rollout) -> Result<Rollout> {
    match (&rollout.reason, rollout.status) {
        (Some(reason), _) => bail!("the rollout is halted at {reason} (`kvplan rollout start {}`)", rollout.id),
        (_, RolloutStatus::Canceled) => bail!("the rollout is canceled"),
        _ => Ok(rollout),
    }
}

async fn show(remote: &Remote, rollout: &Answer<Rollout>) -> Result<()> {
    match remote.as_json {
        true => terminal::print_json(&rollout.json),
        false => terminal::print_diff(&get(remote, rollout.value.id).text().await?),
    }
}

fn get(remote: &Remote, id: Uuid) -> Request<'_> {
    remote.request(Method::GET, &["rollouts", &id.to_string()])
}

async fn act(remote: &Remote, id: Uuid, action: &str, consent: NewConsent) -> Result<Answer<Rollout>> {
    remote.request(Method::POST, &["rollouts", &id.to_string(), action]).json(&consent).answer().await
}

fn plans(rollout: &Rollout) -> impl Iterator<Item = &StagePlan> {
    rollout.stages.iter().flat_map(|stage| &stage.plans)
}

fn overview(list: &List<Rollout>) -> String {
    let rows = list.items.iter().map(|rollout| {
        let Rollout { id, status, requested_by, created_at, comment, .. } = rollout;
        let workspaces = plans(rollout).count().to_string();
        let made = terminal::time(*created_at);
        [id.to_string(), status.to_string(), workspaces, requested_by.clone(), made, comment.clone()]
    });
    terminal::headed_table(["ROLLOUT", "STATUS", "WORKSPACES", "BY", "MADE", "COMMENT"], rows)
}
