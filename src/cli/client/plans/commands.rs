//! The commands that make, list, show and review plans.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use reqwest::{Method, StatusCode};
use serde::Serialize;
use serde_json::value::RawValue;

use super::following::{act, check, counts, follow, get, make, show, standing};
use super::rollouts;
use crate::cli::client::admin::variables;
use crate::cli::client::admin::variables::{Given, as_variables};
use crate::cli::client::arguments::{DetailedExit, plan_id};
use crate::cli::client::failure::Failure;
use crate::cli::client::remote::{Options, Remote};
use crate::cli::client::source::ReadOptions;
use crate::cli::client::{many, terminal};
use crate::features::configs::json::SavedConfig;
use crate::features::plans::json::{NewConsent, NewPlan, NewReview, Plan};
use crate::features::rollouts::json::NewRollout;
use crate::http::json::Object;
use crate::model::{Mode, Status};

/// What `plan` and `apply` both take.
#[derive(clap::Args)]
pub struct PlanOptions {
    /// A folder, a JSON file, a tar archive, or - for standard input. Without it, the workspace's configuration
    path: Option<PathBuf>,
    /// Take over prefixes that hold keys already
    #[arg(long)]
    adopt: bool,
    /// Make it a warning that the plan breaks a program which reads its keys
    #[arg(long)]
    break_readers: bool,
    /// Tell reviewers why
    #[arg(short = 'm', long, value_name = "TEXT")]
    comment: Option<String>,
    #[command(flatten)]
    variables: Given,
    #[command(flatten)]
    reading: ReadOptions,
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
    plan: String,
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

    pub fn for_rollout(&self, remote: &Remote) -> Result<NewRollout> {
        ensure!(
            self.path.is_none() && !self.adopt && self.variables.is_empty(),
            "a rollout plans each workspace's own configuration, so it takes no path, no variable and no --adopt"
        );
        let workspaces = vec![remote.workspace()?.to_owned()];
        Ok(NewRollout {
            workspaces,
            comment: self.comment.clone(),
            break_readers: Some(self.break_readers),
            ..NewRollout::default()
        })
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
        let break_readers = self.break_readers.then_some(true);
        Ok(NewPlan { config, variables, adopt, break_readers, comment: self.comment.clone(), ..NewPlan::default() })
    }
}

impl MakePlan {
    pub async fn run(self) -> Result<ExitCode> {
        let remote = self.options.connect()?;
        if many::names_several(remote.workspace()?) {
            ensure!(!self.speculative && !self.destroy, "a rollout cannot be speculative, or a destroy");
            return Ok(self.exit.code(rollouts::plan(&remote, self.planning.for_rollout(&remote)?).await?));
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
        let fetch = async |name: &str| {
            remote
                .in_named(Method::GET, name, &["plans"])
                .query("status", &self.status)
                .query("limit", self.limit)
                .answer()
                .await
        };
        let row = |plan: &Plan| {
            let kind = if plan.speculative { "speculative".to_owned() } else { plan.mode.to_string() };
            let id = plan.id.to_string();
            let status = plan.status.to_string();
            let made = terminal::time(plan.created_at);
            [id, status, kind, counts(&plan.summary), plan.requested_by.clone(), made, plan.comment.clone()]
        };
        many::print_lists(&remote, fetch, ["PLAN", "STATUS", "KIND", "CHANGES", "BY", "MADE", "COMMENT"], row).await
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

    pub async fn unschedule(self) -> Result<()> {
        let remote = self.options.connect()?;
        remote.print(&remote.request(Method::DELETE, &["plans", &self.plan, "schedule"]).answer().await?, standing)
    }

    /// `action` is `pause` or `resume`.
    pub async fn steer(self, action: &str) -> Result<()> {
        let remote = self.options.connect()?;
        let plan = act(&remote, self.plan, action, &NewReview { comment: None }).await?;
        remote.print(&plan, |plan| super::verification::progress(plan).unwrap_or_default())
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
