//! Making, following, showing and reviewing plans.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reqwest::{Method, StatusCode};
use serde::Serialize;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::remote::{Answer, Failure, Options, Remote, Request};
use super::source::Reading;
use super::variables::{self, Given, as_variables};
use super::{DetailedExit, rollouts, terminal};
use crate::domain::promotion::after::is_glob;
use crate::features::configs::json::SavedConfig;
use crate::features::plans::json::{NewConsent, NewPlan, NewReview, Plan, Summary};
use crate::http::json::{List, Object};
use crate::model::{Code, Mode, Status, VerificationStatus};

/// What `plan` and `apply` both take.
#[derive(clap::Args)]
pub struct PlanOptions {
    /// A folder, a JSON file, a tar archive, or - for standard input. Without it, the workspace's configuration
    path: Option<PathBuf>,
    /// Take over prefixes that hold keys already
    #[arg(long)]
    adopt: bool,
    /// Tell reviewers why
    #[arg(short = 'm', long, value_name = "TEXT")]
    comment: Option<String>,
    #[command(flatten)]
    variables: Given,
    #[command(flatten)]
    reading: Reading,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kvplan plan -w web envs/prod                     Look, and change nothing
  kvplan plan -w web envs/prod --save -m 'New DB'  Make a plan for others to approve
  kvplan plan -w web config --prefix web/ --expand
  kvplan plan -w '*-web'                           Make a rollout of several workspaces
  kvplan plan -w web --detailed-exitcode           Exit with 2 if Consul needs changes")]
pub struct MakePlan {
    /// Upload PATH as the workspace's configuration, so that the plan can be applied
    #[arg(long, requires = "path")]
    save: bool,
    /// Make a plan that cannot be applied, also without PATH
    #[arg(long, conflicts_with = "save")]
    speculative: bool,
    /// Plan to delete the keys that the workspace manages
    #[arg(long, conflicts_with = "path")]
    destroy: bool,
    #[command(flatten)]
    exit: DetailedExit,
    #[command(flatten)]
    planning: PlanOptions,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct ListPlans {
    /// Only those with this status, such as planned
    #[arg(long)]
    status: Option<String>,
    #[arg(long, default_value_t = 20, value_name = "N")]
    limit: usize,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Chosen {
    /// The plan's id, or its link
    #[arg(value_parser = plan_id)]
    plan: Uuid,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Review {
    /// Tell others why
    #[arg(short = 'm', long, value_name = "TEXT")]
    comment: Option<String>,
    #[command(flatten)]
    chosen: Chosen,
}

#[derive(clap::Args)]
pub struct Approve {
    /// Refuse unless the plan is still at this revision, which `show --json` gives
    #[arg(long)]
    revision: Option<String>,
    #[command(flatten)]
    review: Review,
}

impl PlanOptions {
    /// Uploads PATH, and asks for a plan of that very version, whatever others upload meanwhile.
    pub async fn saved(&self, remote: &Remote) -> Result<NewPlan> {
        let mut request = self.request(remote, false).await?;
        if let Some(config) = request.config.take() {
            let upload = remote.in_workspace(Method::PUT, &["config"]).json_text(Box::<str>::from(config).into());
            request.config_version = Some(upload.answer::<SavedConfig>().await?.value.config.version);
        }
        Ok(request)
    }

    /// The comment, which is all that a rollout takes.
    pub fn for_rollout(&self) -> Result<Option<String>> {
        ensure!(
            self.path.is_none() && !self.adopt && self.variables.is_empty(),
            "a rollout plans each workspace's own configuration, so it takes no path, no variable and no --adopt"
        );
        Ok(self.comment.clone())
    }

    /// PATH goes with the request, and the workspace's configuration stays.
    async fn request(&self, remote: &Remote, is_speculative: bool) -> Result<NewPlan> {
        let mut given = self.variables.read().await?;
        let environment = variables::from_environment();
        let is_plain = self.path.is_none() && environment.is_empty();
        let stored = match if is_plain { Ok(Vec::new()) } else { variables::of_workspace(remote).await } {
            // A previewer may not list them, and the server adds them all the same.
            Err(error)
                if matches!(error.downcast_ref(), Some(Failure::Refused { status: StatusCode::FORBIDDEN, .. })) =>
            {
                Vec::new()
            }
            stored => stored?,
        };
        let (config, open) = match &self.path {
            Some(path) => {
                let shown = stored.iter().filter_map(|variable| Some((variable.name.clone(), variable.value.clone()?)));
                let known = as_variables(&Object(shown.chain(given.0.clone()).collect()));
                let upload = self.reading.upload(path, remote.workspace()?, known).await?;
                (Some(RawValue::from_string(upload.json)?), upload.open_variables)
            }
            None if is_plain => (None, Vec::new()),
            None => (None, variables::open_in_workspace(remote, is_speculative).await?),
        };
        // A request's variables outrank all others, so these go only where nothing else gives a value.
        for (name, variable) in environment {
            if open.contains(&name) && stored.iter().all(|own| own.name != name) {
                given.0.entry(name).or_insert(RawValue::from_string(variable.json)?);
            }
        }
        let variables = Some(given);
        let adopt = Some(self.adopt);
        Ok(NewPlan { config, variables, adopt, comment: self.comment.clone(), ..NewPlan::default() })
    }
}

impl MakePlan {
    pub async fn run(self) -> Result<ExitCode> {
        let remote = self.options.connect()?;
        if is_glob(remote.workspace()?) {
            ensure!(!self.speculative && !self.destroy, "a rollout cannot be speculative, or a destroy");
            return Ok(self.exit.code(rollouts::plan(&remote, self.planning.for_rollout()?).await?));
        }
        let request = if self.save {
            self.planning.saved(&remote).await?
        } else {
            self.planning.request(&remote, self.speculative).await?
        };
        let speculative = self.speculative.then_some(true);
        let mode = self.destroy.then_some(Mode::Destroy);
        let plan = make(&remote, NewPlan { speculative, mode, ..request }).await?;
        show(&remote, &plan).await?;
        let plan = plan.value;
        check(&plan)?;
        if plan.status.is_open() && !plan.speculative && !remote.as_json {
            terminal::note(&format!("\nReview it at {}\nApply it with: kvplan apply --plan {}", plan.url, plan.id));
        }
        Ok(self.exit.code(plan.status != Status::NoChanges))
    }
}

impl ListPlans {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let request = remote.in_workspace(Method::GET, &["plans"]).query("status", self.status);
        remote.print(&request.query("limit", self.limit).answer().await?, |plans: &List<Plan>| {
            let rows = plans.items.iter().map(|plan| {
                let kind = if plan.speculative { "speculative".to_owned() } else { plan.mode.to_string() };
                let id = plan.id.to_string();
                let status = plan.status.to_string();
                let made = terminal::time(plan.created_at);
                [id, status, kind, counts(&plan.summary), plan.requested_by.clone(), made, plan.comment.clone()]
            });
            terminal::headed_table(["PLAN", "STATUS", "KIND", "CHANGES", "BY", "MADE", "COMMENT"], rows)
        })
    }
}

impl Chosen {
    pub async fn show(self) -> Result<()> {
        let remote = self.options.connect()?;
        show(&remote, &get(&remote, self.plan).answer().await?).await
    }

    pub async fn cancel(self) -> Result<()> {
        let remote = self.options.connect()?;
        let plan = act(&remote, self.plan, "cancel", &NewReview::default()).await?;
        if plan.value.status.is_running() {
            terminal::note("The cancel is recorded. Waiting until the apply knows what it wrote, which needs Consul.");
        }
        remote.print(&follow(&remote, plan).await?, standing)
    }

    async fn decide(self, verdict: &str, body: &impl Serialize) -> Result<()> {
        let remote = self.options.connect()?;
        remote.print(&act(&remote, self.plan, verdict, body).await?, standing)
    }
}

impl Review {
    pub async fn reject(self) -> Result<()> {
        self.chosen.decide("reject", &NewReview { comment: self.comment }).await
    }
}

impl Approve {
    pub async fn run(self) -> Result<()> {
        let Self { revision, review: Review { comment, chosen } } = self;
        chosen.decide("approve", &NewConsent { comment, revision }).await
    }
}

/// Asks for a plan, and waits until no job is at work on it. It is held, so that nothing is written unseen.
pub async fn make(remote: &Remote, request: NewPlan) -> Result<Answer<Plan>> {
    let request = NewPlan { hold: Some(true), ..request };
    follow(remote, remote.in_workspace(Method::POST, &["plans"]).json(&request).answer().await?).await
}

pub fn get(remote: &Remote, id: Uuid) -> Request<'_> {
    remote.request(Method::GET, &["plans", &id.to_string()])
}

pub async fn act(remote: &Remote, id: Uuid, action: &str, body: &impl Serialize) -> Result<Answer<Plan>> {
    remote.request(Method::POST, &["plans", &id.to_string(), action]).json(body).answer().await
}

/// Waits until no job is at work on the plan. A terminal shows how far it is.
pub async fn follow(remote: &Remote, mut plan: Answer<Plan>) -> Result<Answer<Plan>> {
    let spinner = ProgressStyle::with_template("{spinner} {msg} {elapsed}")?;
    let writes = ProgressStyle::with_template("{msg} [{bar:30}] {human_pos} of {human_len} writes, {elapsed}")?;
    let bar = ProgressBar::no_length().with_style(spinner).with_finish(ProgressFinish::AndClear);
    let id = plan.value.id;
    while plan.value.status.is_running() {
        if plan.value.status == Status::Applying {
            bar.set_style(writes.clone().progress_chars("=> "));
            bar.set_length(plan.value.progress.total as u64);
            bar.set_position(plan.value.progress.done as u64);
        }
        bar.set_message(plan.value.status.to_string());
        let newer = get(remote, id).query("wait", if bar.is_hidden() { 20 } else { 1 }).answer_patiently().await;
        plan = newer
            .map_err(|error| anyhow!("{error}; the plan goes on, and `kvplan show {id}` will tell how it ended"))?;
    }
    Ok(plan)
}

pub async fn show(remote: &Remote, plan: &Answer<Plan>) -> Result<()> {
    if remote.as_json {
        return terminal::print_json(&plan.json);
    }
    terminal::print_diff(&get(remote, plan.value.id).text().await?)
}

/// An error if the plan has ended badly.
pub fn check(plan: &Plan) -> Result<()> {
    match plan.status {
        Status::Errored if plan.policies.iter().any(|policy| policy.errors > 0) => bail!("the plan breaks a policy"),
        Status::Errored => bail!("no plan could be made"),
        Status::Failed | Status::Rejected | Status::Canceled | Status::Stale => Err(anyhow!(standing(plan))),
        _ => Ok(()),
    }
}

/// Where the plan stands, in one line.
pub fn standing(plan: &Plan) -> String {
    let done = plan.progress.done;
    let total = plan.progress.total;
    let is_behind = plan.diagnostics.iter().any(|diagnostic| diagnostic.code == Code::StateBehind.to_string());
    let rest = match plan.status {
        Status::Planned => {
            let groups = plan.policies.iter().flat_map(|policy| &policy.approvals);
            let groups =
                groups.map(|it| format!("{} of {} approvals from the group {:?}", it.given, it.required, it.group));
            let all = format!("{} of {} approvals", plan.approvals.len(), plan.required_approvals);
            let mut counts = Vec::from_iter(groups);
            if plan.required_approvals > 0 || counts.is_empty() {
                counts.insert(0, all);
            }
            format!("has {}", counts.join(", and "))
        }
        Status::Applied
            if plan.verification.as_ref().is_some_and(|found| found.status == VerificationStatus::Passed) =>
        {
            format!("is applied and verified: {}", counts(&plan.summary))
        }
        Status::Applied => format!("is applied: {}", counts(&plan.summary)),
        Status::Failed | Status::Canceled | Status::Stale if is_behind => {
            format!("is {}, with {done} of {total} writes on record", plan.status)
        }
        Status::Failed => format!("failed after {done} of {total} writes"),
        Status::Rejected | Status::Canceled | Status::Stale => format!("is {}; nothing was written", plan.status),
        Status::Approved if !plan.blockers.is_empty() => {
            format!("is approved, but {}", plan.blockers[0].message.trim_end_matches('.'))
        }
        status => format!("is {status}"),
    };
    format!("Plan {} {rest}.", plan.id)
}

pub fn counts(Summary { create, update, delete, adopt, r#move, forget, not_compared, .. }: &Summary) -> String {
    let counts = [create, update, delete, adopt, r#move, forget, not_compared];
    let named = counts.into_iter().zip(["create", "update", "delete", "adopt", "move", "forget", "not compared"]);
    let words: Vec<_> =
        named.filter(|(count, _)| **count > 0).map(|(count, action)| format!("{count} {action}")).collect();
    if words.is_empty() { "no keys".to_owned() } else { words.join(", ") }
}

pub fn plan_id(text: &str) -> Result<Uuid, String> {
    let last = text.split(['?', '#']).next().and_then(|path| path.trim().trim_end_matches('/').rsplit('/').next());
    last.and_then(|id| id.parse().ok()).ok_or_else(|| "it is not a plan's id or link; `kvplan plans` lists them".into())
}
