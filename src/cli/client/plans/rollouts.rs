//! One review for many workspaces.

use std::fmt::Display;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use reqwest::{Method, StatusCode};

use super::following::counts;
use super::verification;
use crate::cli::client::arguments::{Consent, When, plan_id};
use crate::cli::client::failure::Failure;
use crate::cli::client::remote::{Answer, Options, Remote, Request};
use crate::cli::client::terminal;
use crate::features::plans::json::{NewConsent, NewReview, NewStart};
use crate::features::rollouts::json::{NewRollout, Rollout, StagePlan};
use crate::http::json::List;
use crate::model::{RolloutMode, RolloutStatus, Status};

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
    Start {
        #[command(flatten)]
        commented: Commented,
        #[command(flatten)]
        when: When,
    },
    /// Call off a start that waits for its time
    Unschedule(Chosen),
    /// Undo all that a rollout has applied, last stage first, and cancel the rest of it
    Revert {
        #[command(flatten)]
        chosen: Chosen,
        /// Hold the old values as overrides, so that the undo lasts until the configuration is mended
        #[arg(long)]
        pin: bool,
        #[command(flatten)]
        intent: Intent,
    },
    /// Cancel the plans that have not started
    Cancel(Commented),
}

#[derive(clap::Args)]
struct Chosen {
    /// The rollout's id, or its link
    #[arg(value_parser = |text: &str| plan_id(text).map_err(|_| "it is not a rollout's id or link"))]
    rollout: String,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kvplan repair -w '*'
  kvplan repair -w 'prod-*' --break-glass -m 'Consul was rebuilt'")]
pub struct Repair {
    /// Also delete the keys under an owned prefix that were never applied
    #[arg(long)]
    delete_strays: bool,
    #[command(flatten)]
    intent: Intent,
    #[command(flatten)]
    options: Options,
}

/// What a repair and a revert both take.
#[derive(clap::Args)]
struct Intent {
    /// Tell reviewers why
    #[arg(short = 'm', long, value_name = "TEXT")]
    comment: Option<String>,
    /// Do not wait for approval. It needs the responder role, and is announced
    #[arg(long, requires = "comment")]
    break_glass: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Repair {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let workspaces = vec![remote.workspace()?.to_owned()];
        let request = NewRollout {
            workspaces,
            mode: Some(RolloutMode::Repair),
            delete_strays: Some(self.delete_strays),
            ..NewRollout::default()
        };
        self.intent.carry_out(&remote, request).await
    }
}

impl Intent {
    async fn carry_out(self, remote: &Remote, request: NewRollout) -> Result<()> {
        self.consent.check_possible()?;
        let request = NewRollout { comment: self.comment, break_glass: Some(self.break_glass), ..request };
        apply(remote, request, &self.consent, None).await
    }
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
                let approved = act(&remote, chosen.rollout, "approve", &NewConsent { comment, revision }).await?;
                remote.print(&approved, |rollout| passed_over(rollout) + &standing(rollout))
            }
            Action::Start { commented: Commented { chosen, comment }, when } => {
                start(&remote, chosen.rollout, NewStart { comment, revision: None, at: when.at }).await
            }
            Action::Unschedule(Chosen { rollout }) => remote
                .print(&remote.request(Method::DELETE, &["rollouts", &rollout, "schedule"]).answer().await?, standing),
            Action::Revert { chosen, pin, intent } => {
                let revert = Some(chosen.rollout);
                intent.carry_out(&remote, NewRollout { revert, pin: Some(pin), ..NewRollout::default() }).await
            }
            Action::Cancel(Commented { chosen, comment }) => {
                remote.print(&act(&remote, chosen.rollout, "cancel", &NewReview { comment }).await?, standing)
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

pub async fn apply(remote: &Remote, request: NewRollout, consent: &Consent, at: Option<Timestamp>) -> Result<()> {
    let must_ask = !consent.auto_approve;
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
    let needs_approval = |rollout: &Rollout| plans(rollout).any(|plan| plan.status == Status::Planned);
    let consent = NewConsent { comment: None, revision: Some(revision.clone()) };
    let mut rollout = rollout.value;
    if needs_approval(&rollout) {
        match act(remote, rollout.id, "approve", &consent).await {
            Err(error)
                if matches!(error.downcast_ref(), Some(Failure::Refused { status: StatusCode::FORBIDDEN, .. })) =>
            {
                terminal::note(&format!("\nYou cannot approve it: {error}"));
            }
            approved => rollout = approved?.value,
        }
    }
    // A repair puts back what it can, and a chosen time leaves room for the approvals.
    let can_start_without = at.is_some()
        || (rollout.mode == RolloutMode::Repair && plans(&rollout).any(|plan| plan.status == Status::Approved));
    ensure!(
        can_start_without || !needs_approval(&rollout),
        "the rollout waits for approval at {}; then run `kvplan rollout start {}`",
        rollout.url,
        rollout.id
    );
    start(remote, rollout.id, NewStart { comment: None, revision: consent.revision, at }).await
}

async fn make(remote: &Remote, request: NewRollout) -> Result<Answer<Rollout>> {
    follow(remote, remote.request(Method::POST, &["rollouts"]).json(&request).answer().await?).await
}

async fn start(remote: &Remote, id: impl Display, request: NewStart) -> Result<()> {
    let rollout = follow(remote, act(remote, id, "start", &request).await?).await?;
    let id = rollout.value.id;
    if let Some(schedule) = &rollout.value.schedule {
        let at = terminal::time(schedule.at);
        return remote.print(&rollout, |_| {
            format!("Rollout {id} will start at {at}. `kvplan rollout unschedule {id}` calls that off.")
        });
    } else if rollout.value.status == RolloutStatus::Planned {
        show(remote, &rollout).await?;
        bail!("some plans had to be made again; review them at {}, and start the rollout once more", rollout.value.url);
    }
    remote.print(&rollout, |rollout| format!("Rollout {id} is {}.", rollout.status))?;
    check(rollout.value).map(drop)
}

/// Waits while it is planning or running, and tells of each step of an apply.
async fn follow(remote: &Remote, mut rollout: Answer<Rollout>) -> Result<Answer<Rollout>> {
    let mut told_wait = None;
    while rollout.value.status.is_running() {
        let known: std::collections::HashSet<String> = plans(&rollout.value).map(step).collect();
        rollout = get(remote, rollout.value.id).query("wait", 1).answer_patiently().await?;
        if let Some(wait) = rollout.value.waiting_for.as_ref().filter(|wait| told_wait.as_ref() != Some(*wait)) {
            terminal::note(wait);
        }
        told_wait.clone_from(&rollout.value.waiting_for);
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

fn get(remote: &Remote, id: impl Display) -> Request<'_> {
    remote.request(Method::GET, &["rollouts", &id.to_string()])
}

async fn act(remote: &Remote, id: impl Display, action: &str, body: &impl serde::Serialize) -> Result<Answer<Rollout>> {
    remote.request(Method::POST, &["rollouts", &id.to_string(), action]).json(body).answer().await
}

fn plans(rollout: &Rollout) -> impl Iterator<Item = &StagePlan> {
    rollout.stages.iter().flat_map(|stage| &stage.plans)
}

fn overview(list: &List<Rollout>) -> String {
    let rows = list.items.iter().map(|rollout| {
        let Rollout { id, status, requested_by, created_at, comment, .. } = rollout;
        let workspaces = plans(rollout).count().to_string();
        let made = terminal::time(*created_at);
        let commit = rollout.commit.as_ref();
        let words = commit.and_then(|commit| commit.message.lines().next()).unwrap_or(comment).to_owned();
        let commit = commit.map(|commit| format!("{:.10}", commit.id)).unwrap_or_default();
        let at = rollout.schedule.as_ref().map(|schedule| format!(", starts at {}", terminal::time(schedule.at)));
        let mode = if rollout.mode == RolloutMode::Normal { String::new() } else { format!(" ({})", rollout.mode) };
        [
            id.to_string(),
            format!("{status}{mode}{}", at.unwrap_or_default()),
            workspaces,
            requested_by.clone(),
            made,
            commit,
            words,
        ]
    });
    terminal::headed_table(["ROLLOUT", "STATUS", "WORKSPACES", "BY", "MADE", "COMMIT", "COMMENT"], rows)
}
