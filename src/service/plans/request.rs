//! Asking for a plan. The request pins the configuration and the variables, and a job does the rest.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::json;

use crate::model::{Mode, Status};
use crate::service::edit::Edit;
use crate::service::records::{Job, Lane, Origin, Plan, PlanId, WorkspaceVariable};
use crate::service::variables::check_variable_name;
use crate::service::workspaces::check_comment;
use crate::service::{Caller, Deed, Error, Result, Service, Upload};

#[derive(Default)]
pub struct PlanRequest {
    /// Without one, it is a revert if `revert` is given.
    pub mode: Option<Mode>,
    /// JSON text by name, over the workspace's own.
    pub variables: BTreeMap<String, String>,
    pub adopt: bool,
    /// Keeps a plan that needs no approval from applying itself.
    pub hold: bool,
    pub comment: String,
    /// A configuration of the plan's own, which makes it speculative.
    pub config: Option<Upload>,
    /// Only to look at, also without a `config`.
    pub speculative: bool,
    pub config_version: Option<u64>,
    /// The apply to undo. It must be the workspace's last.
    pub revert: Option<PlanId>,
}

impl Service {
    pub async fn plan_request(&self, caller: &Caller, name: &str, mut request: PlanRequest) -> Result<Plan> {
        caller.may(Deed::Plan, name)?;
        let mode = request.check()?;
        let waiting = self.store().read().jobs_waiting(Lane::Plan).await?;
        if waiting >= self.0.options.max_queued_plans {
            return Err(Error::QueueFull(waiting));
        }
        let own_config = match request.config.take() {
            Some(upload) => Some(self.prepare_config(upload).await?),
            None => None,
        };

        let mut edit = self.edit(caller, Deed::Plan, name).await?;
        let id = edit.workspace.id;
        let speculative = request.speculative || own_config.is_some();
        let mut plan = Plan {
            mode,
            speculative,
            adopt: request.adopt,
            hold: request.hold,
            comment: request.comment,
            ..edit.new_plan(Origin::Request)
        };
        if let Some(config) = own_config {
            let document = edit.tx.blob_insert(id, &config.document).await?;
            (plan.document, plan.config_version, plan.commit) = (Some(document), None, None);
        }
        if let Some(version) = request.config_version {
            if !speculative {
                edit.check_no_source("config_version")?;
            }
            let missing = || Error::Invalid(format!("config_version: the workspace has no version {version}"));
            let config = edit.tx.config(id, version).await?.ok_or_else(missing)?;
            if plan.config_version != Some(version) {
                plan.authors.insert(config.created_by);
            }
            (plan.document, plan.config_version, plan.commit) = (Some(config.document), Some(version), config.commit);
        }
        if !request.variables.is_empty() {
            if !speculative {
                edit.check_no_source("a request's own variables")?;
            }
            let mut variables = edit.variables().await?;
            for (name, json) in request.variables {
                let sensitive = variables.0.get(&name).is_some_and(|own| own.sensitive);
                variables.0.insert(name, WorkspaceVariable { json, sensitive });
            }
            plan.variables = Some(edit.tx.blob_insert(id, &self.store().pack(variables)).await?);
        }
        match mode {
            Mode::Normal if plan.document.is_none() => {
                return Err(Error::conflict(
                    "no_configuration",
                    "the workspace has no configuration yet; upload one first",
                ));
            }
            Mode::Normal => {}
            Mode::Destroy => plan.commit = None,
            Mode::Revert => {
                plan.reverts = Some(edit.revertible(request.revert)?);
                (plan.document, plan.config_version, plan.commit) = (None, None, None);
            }
        }
        edit.queue_plan(&mut plan).await?;
        edit.commit().await?;
        Ok(plan)
    }
}

impl PlanRequest {
    fn check(&self) -> Result<Mode> {
        check_comment("comment", &self.comment)?;
        self.variables.keys().try_for_each(|name| check_variable_name(name))?;
        let mode = self.mode.unwrap_or(if self.revert.is_some() { Mode::Revert } else { Mode::Normal });
        let names_config = self.config.is_some() || self.config_version.is_some();
        let problem = match mode {
            _ if self.config.is_some() && self.config_version.is_some() => "give config or config_version, not both",
            Mode::Normal | Mode::Destroy if self.revert.is_some() => "revert goes only with the mode \"revert\"",
            Mode::Revert if names_config || !self.variables.is_empty() => {
                "a revert takes no configuration and no variables"
            }
            _ => return Ok(mode),
        };
        Err(Error::Invalid(problem.to_owned()))
    }
}

impl Edit {
    /// An ordinary plan of the workspace as it is now. It is not saved.
    pub(in crate::service) fn new_plan(&self, origin: Origin) -> Plan {
        let (workspace, now) = (&self.workspace, Timestamp::now());
        let config = workspace.config.as_ref();
        Plan {
            id: PlanId::generate(),
            workspace_id: workspace.id,
            workspace: workspace.name.clone(),
            status: Status::Queued,
            created_at: now,
            updated_at: now,
            mode: Mode::Normal,
            speculative: false,
            adopt: false,
            hold: false,
            comment: String::new(),
            origin,
            requested_by: self.subject.clone(),
            authors: workspace.editors.keys().chain([&self.subject]).cloned().collect(),
            generation: workspace.generation,
            config_version: config.map(|config| config.version),
            document: config.map(|config| config.document),
            variables: workspace.variables,
            commit: config.and_then(|config| config.commit.clone()),
            reverts: None,
            outcome: None,
            diagnostics: Vec::new(),
            approvals: Vec::new(),
            rejection: None,
            applied_by: None,
            canceled_by: None,
            journal: None,
            made: Vec::new(),
        }
    }

    pub(in crate::service) async fn queue_plan(&mut self, plan: &mut Plan) -> Result<()> {
        if !plan.speculative {
            self.workspace.latest_plan = Some(plan.id);
        }
        self.transition(plan, Status::Queued).await?;
        self.enqueue(Job::Plan { plan: plan.id }).await?;
        let detail = json!({
            "mode": plan.mode, "speculative": plan.speculative, "adopt": plan.adopt, "config_version": plan.config_version,
        });
        self.audit("plan.create", plan.id, detail).await
    }

    fn revertible(&self, named: Option<PlanId>) -> Result<PlanId> {
        let refuse = |message: String| Err(Error::conflict("not_revertible", message));
        match (self.workspace.last_apply.as_ref().map(|last| last.plan), named) {
            (None, _) => refuse("no apply has changed the workspace, so there is nothing to revert".to_owned()),
            (Some(last), Some(named)) if named != last => {
                refuse(format!("only the workspace's last apply can be reverted, and that is plan {last}"))
            }
            (Some(last), _) => Ok(last),
        }
    }
}
