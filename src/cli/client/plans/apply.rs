//! The commands that write to Consul. Each shows a plan, asks, approves and applies that very plan.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use reqwest::StatusCode;

use super::commands::PlanOptions;
use super::{following, rollouts, verification};
use crate::cli::client::arguments::{Consent, When, plan_id};
use crate::cli::client::failure::Failure;
use crate::cli::client::remote::{Answer, Options, Remote};
use crate::cli::client::{many, terminal};
use crate::features::plans::json::{NewConsent, NewPlan, NewReview, NewStart, Plan};
use crate::model::{Diagnostic, Mode, Status};
use crate::planner::text;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kvplan apply -w web envs/prod
  kvplan apply -w web web.json --auto-approve
  kvplan apply -w web envs/prod --var-file prod.tfvars --var replicas=3
  kvplan apply -w 'prod-*'
  kvplan apply -w web --at 03:00
  kvplan apply --plan 0198c1f2-7c3e-7d10-a6b4-3f1f6f0c9a52")]
pub struct Apply {
    /// Apply this plan. If it is approved, there is no question
    #[arg(long, value_name = "ID", value_parser = plan_id, conflicts_with_all = ["path", "adopt", "break_readers", "comment", "var", "var_file"])]
    plan: Option<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    when: When,
    #[command(flatten)]
    planning: PlanOptions,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Revert {
    /// The apply to undo. Without --pin, it must be the workspace's last
    #[arg(value_parser = plan_id)]
    plan: Option<String>,
    /// Hold the old values as overrides, so that the undo lasts until the configuration is mended
    #[arg(long)]
    pin: bool,
    /// Do not wait for approval. It needs the responder role, and is announced
    #[arg(long, requires_all = ["pin", "comment"])]
    break_glass: bool,
    #[command(flatten)]
    intent: Intent,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Destroy {
    /// Make it a warning that the plan breaks a program which reads its keys
    #[arg(long)]
    break_readers: bool,
    #[command(flatten)]
    intent: Intent,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    options: Options,
}

/// What `revert` and `destroy` both take.
#[derive(clap::Args)]
struct Intent {
    /// Go on although the state is behind Consul, as after a restore
    #[arg(long)]
    adopt: bool,
    /// Tell reviewers why
    #[arg(short = 'm', long, value_name = "TEXT")]
    comment: Option<String>,
}

impl Apply {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let Some(id) = self.plan else {
            let is_rollout = many::names_several(remote.workspace()?);
            self.consent.check_possible()?;
            if is_rollout {
                return rollouts::apply(&remote, self.planning.for_rollout(&remote)?, &self.consent, self.when.at)
                    .await;
            }
            return self.consent.plan_and_apply(&remote, self.planning.saved(&remote).await?, self.when.at).await;
        };
        let plan = following::follow(&remote, following::get(&remote, &id).answer().await?).await?;
        ensure!(!plan.value.speculative, "plan {id} is speculative, and cannot be applied; make one with --save");
        if plan.value.status == Status::Planned {
            self.consent.check_possible()?;
        }
        let must_ask = plan.value.status == Status::Planned && !self.consent.auto_approve;
        preview(&remote, &plan, must_ask).await?;
        ensure!(!must_ask || is_confirmed(&plan.value)?, "nothing was written, and the plan stays open");
        carry_out(&remote, plan, self.when.at).await
    }
}

impl Revert {
    pub async fn run(self) -> Result<()> {
        let pin = self.pin.then_some(true);
        let break_glass = self.break_glass.then_some(true);
        let remote = self.options.connect()?;
        let request = NewPlan { revert: self.plan, pin, break_glass, ..self.intent.request(Mode::Revert) };
        self.consent.plan_and_apply(&remote, request, None).await
    }
}

impl Destroy {
    pub async fn run(self) -> Result<()> {
        let request =
            NewPlan { break_readers: self.break_readers.then_some(true), ..self.intent.request(Mode::Destroy) };
        self.consent.plan_and_apply(&self.options.connect()?, request, None).await
    }
}

impl Intent {
    fn request(self, mode: Mode) -> NewPlan {
        NewPlan { mode: Some(mode), adopt: Some(self.adopt), comment: self.comment, ..NewPlan::default() }
    }
}

impl Consent {
    pub async fn plan_and_apply(&self, remote: &Remote, request: NewPlan, at: Option<Timestamp>) -> Result<()> {
        self.check_possible()?;
        let plan = following::make(remote, request).await?;
        let must_ask = plan.value.status.is_open() && !self.auto_approve;
        preview(remote, &plan, must_ask).await?;
        if must_ask && !is_confirmed(&plan.value)? {
            // Left open, it would wait for an approver whom nobody has asked.
            following::act(remote, plan.value.id, "cancel", &NewReview::default()).await?;
            bail!("the plan is canceled, and nothing was written");
        }
        carry_out(remote, plan, at).await
    }
}

/// With `--json`, standard output is kept for the outcome, but nobody is asked without seeing the diff.
async fn preview(remote: &Remote, plan: &Answer<Plan>, will_ask: bool) -> Result<()> {
    if !remote.as_json {
        return following::show(remote, plan).await;
    }
    if will_ask {
        terminal::note(&following::get(remote, plan.value.id).text().await?);
    }
    Ok(())
}

fn is_confirmed(plan: &Plan) -> Result<bool> {
    let deletes = match plan.summary.delete {
        0 => String::new(),
        1 => ", and DELETE 1 key".to_owned(),
        count => format!(", and DELETE {count} keys"),
    };
    terminal::confirm(&format!("Apply this plan to workspace {}{deletes}?", plan.workspace))
}

async fn carry_out(remote: &Remote, mut plan: Answer<Plan>, at: Option<Timestamp>) -> Result<()> {
    let id = plan.value.id;
    let was_open = plan.value.status.is_open();
    let shown: Vec<Diagnostic> = plan.value.diagnostics.iter().cloned().map(Into::into).collect();
    // It is scheduled first, or under auto-apply the approval would start it now.
    if at.is_some() && was_open {
        let start = NewStart { at, revision: plan.value.revision.clone(), comment: None };
        plan = following::act(remote, id, "apply", &start).await?;
    }
    if plan.value.status == Status::Planned {
        match consent_to(remote, &plan.value, "approve").await {
            Ok(approved) => plan = approved,
            // Approving is then for someone else, which is how such a workspace is meant to work.
            Err(error)
                if matches!(error.downcast_ref(), Some(Failure::Refused { status: StatusCode::FORBIDDEN, .. })) =>
            {
                terminal::note(&format!("\nYou cannot approve it: {error}"));
            }
            Err(error) => return Err(error),
        }
    }
    if at.is_some() && was_open {
        return remote.print(&plan, following::standing);
    }
    if plan.value.status == Status::Approved {
        plan = consent_to(remote, &plan.value, "apply").await?;
    }
    let Answer { value: plan, json } =
        verification::await_verdict(remote, following::follow(remote, plan).await?).await?;
    if remote.as_json {
        terminal::print_json(&json)?;
    } else {
        let all = plan.diagnostics.iter().cloned().map(Diagnostic::from);
        let new: Vec<Diagnostic> = all.filter(|diagnostic| !shown.contains(diagnostic)).collect();
        terminal::note(&text::diagnostics(&new));
    }
    following::check(&plan)?;
    verification::check(&plan)?;
    if plan.status == Status::Planned {
        bail!("the plan waits for approval at {}; then run `kvplan apply --plan {id}`", plan.url);
    }
    if was_open && !remote.as_json {
        terminal::print(&format!("\n{}", following::standing(&plan)))?;
    }
    Ok(())
}

/// It holds for the revision that was shown, however long the question stood.
async fn consent_to(remote: &Remote, plan: &Plan, action: &str) -> Result<Answer<Plan>> {
    let consent = NewConsent { comment: None, revision: plan.revision.clone() };
    following::act(remote, plan.id, action, &consent).await
}
