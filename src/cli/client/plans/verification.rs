//! Waiting for the verdict on an apply, and giving it.

use std::time::Duration;

use anyhow::{Result, bail};

use super::following;
use crate::cli::client::arguments::plan_id;
use crate::cli::client::remote::{Answer, Options, Remote};
use crate::cli::client::terminal;
use crate::features::plans::json::Plan;
use crate::features::verification::json::{NewVerdict, Verification};
use crate::model::VerificationStatus;

#[derive(clap::Args)]
pub struct Verify {
    /// The plan's id, or its link
    #[arg(value_parser = plan_id)]
    plan: String,
    #[arg(value_parser = ["passed", "failed"])]
    verdict: String,
    /// Tell others why
    #[arg(short = 'm', long, value_name = "TEXT")]
    comment: String,
    #[command(flatten)]
    options: Options,
}

impl Verify {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let verdict = NewVerdict { status: self.verdict.parse()?, comment: self.comment };
        let plan = following::act(&remote, self.plan, "verification", &verdict).await?;
        remote.print(&plan, |plan| match &plan.verification {
            Some(found) if found.status == VerificationStatus::Running => {
                format!("{} It passes when the remaining steps are over.", progress(plan).unwrap_or_default())
            }
            found => found.as_ref().map(in_words).unwrap_or_default(),
        })
    }
}

/// Returns when the plan has no verification that is running.
pub async fn await_verdict(remote: &Remote, mut plan: Answer<Plan>) -> Result<Answer<Plan>> {
    let running = |plan: &Plan| {
        plan.verification
            .as_ref()
            .filter(|found| found.status == VerificationStatus::Running)
            .map(|found| found.seconds_left)
    };
    if let Some(seconds) = running(&plan.value) {
        let what = match plan.value.proof {
            Some(_) => "Waiting for the readers to take it".to_owned(),
            None => format!("Watching the health for {seconds} s"),
        };
        terminal::note(&format!("Applied. {what}. That goes on if you stop this command."));
    }
    let mut told = None;
    while running(&plan.value).is_some() {
        tokio::time::sleep(Duration::from_millis(500)).await;
        plan = following::get(remote, plan.value.id).answer_patiently().await?;
        if let Some(news) = progress(&plan.value).filter(|words| Some(words) != told.as_ref()) {
            terminal::note(&news);
            told = Some(news);
        }
    }
    Ok(plan)
}

/// How far the change has reached the readers, if the plan follows them.
pub fn progress(plan: &Plan) -> Option<String> {
    let proof = plan.proof.as_ref()?;
    let wait = proof.waiting_for.as_ref().map(|cause| format!(" It waits, since {cause}.")).unwrap_or_default();
    Some(format!("{}{wait}", proof.summary))
}

pub fn check(plan: &Plan) -> Result<()> {
    match &plan.verification {
        Some(verification) if verification.status != VerificationStatus::Passed => bail!(in_words(verification)),
        _ => Ok(()),
    }
}

pub fn in_words(Verification { status, reason, revert, .. }: &Verification) -> String {
    let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    let revert = revert.map(|id| format!("; plan {id} reverts it")).unwrap_or_default();
    format!("verification {status}{reason}{revert}")
}
