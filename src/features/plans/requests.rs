//! Asking for a plan. The request pins the configuration and the variables, and a job does the rest.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::views::PlanView;
use crate::app::App;
use crate::app::access::checked::{Checked, CheckedPlan, may};
use crate::app::configs::compiler::Upload;
use crate::app::error::{Error, Result};
use crate::app::names::{check_comment, check_id, check_variable_name};
use crate::domain::plan::expiry::Expiry;
use crate::domain::plan::planning;
use crate::domain::{
    Goal, Kind, OverrideRequest, Permission, Plan, PlanId, Queue, Refusal, RolloutId, Variables, Workspace,
};
use crate::edit;
use crate::model::{Key, Mode, Status};
use crate::store::Db;

#[derive(Default)]
pub struct PlanRequest {
    /// Without one, the other fields tell it.
    pub mode: Option<Mode>,
    /// JSON text by name, over the workspace's own.
    pub variables: BTreeMap<String, String>,
    pub adopt: bool,
    /// Keeps a plan that needs no approval from applying itself.
    pub review_first: bool,
    pub comment: String,
    /// A configuration of the plan's own, which makes it speculative.
    pub config: Option<Upload>,
    /// Only to look at, also without a `config`.
    pub speculative: bool,
    pub config_version: Option<u64>,
    /// The id of the apply to undo, or a start of it. Without `pin`, it must be the workspace's last.
    pub revert: Option<String>,
    /// Holds what a revert puts back, as overrides.
    pub pin: bool,
    pub override_request: OverrideRequest,
    /// When the overrides that it makes end by themselves.
    pub until: Option<Timestamp>,
    pub deletes_strays: bool,
    pub break_glass: bool,
    pub break_readers: bool,
    /// The rollout of the plan that this one replaces.
    pub rollout: Option<RolloutId>,
}

/// What a repeated request allows that the first one did not.
#[derive(Clone, Copy, PartialEq)]
pub enum Allowance {
    None,
    Adopt,
    BreakReaders,
}

pub async fn ask(app: &App, workspace: &Checked<may::Request>, request: PlanRequest) -> Result<CheckedPlan<may::View>> {
    queue(app, workspace, request, None).await
}

/// Asks for what an earlier plan was asked for, with its variables, and with its version if that was an old one
/// even then. If the configuration is another one now, the comment says so. It does not apply itself unseen.
pub(super) async fn ask_again(
    app: &App,
    workspace: &Checked<may::Request>,
    PlanView { plan: earlier, .. }: &PlanView,
    added: Allowance,
) -> Result<CheckedPlan<may::View>> {
    // A deleted workspace's name may be another's by now.
    if earlier.workspace_id != workspace.id {
        return Err(Refusal::NoPlan(earlier.id).into());
    }
    let mut db = app.store.read();
    let inputs = &earlier.inputs;
    let mut request = PlanRequest {
        mode: Some(earlier.kind.mode()),
        revert: earlier.kind.reverts().map(|id| id.to_string()),
        pin: earlier.kind.pins(),
        override_request: OverrideRequest::clone(&*db.blob_or_empty(workspace.id, earlier.override_request).await?),
        break_glass: earlier.break_glass && workspace.caller().can(Permission::BreakGlass, &workspace.name),
        adopt: added == Allowance::Adopt || earlier.adopt,
        break_readers: added == Allowance::BreakReaders || earlier.break_readers,
        until: earlier.expiry.map(|expiry| expiry.at),
        deletes_strays: earlier.deletes_strays,
        review_first: true,
        comment: earlier.comment.clone(),
        ..PlanRequest::default()
    };
    if let Some(id) = earlier.rollout
        && let Some(rollout) = db.rollout(id).await?
        && !rollout.status(&db.rollout_plans(id).await?).is_over()
    {
        request.rollout = Some(id);
    }
    let then = db.blob_or_empty(workspace.id, inputs.variables).await?;
    let given = then.0.iter().filter(|(name, _)| inputs.request_variables.contains(*name));
    request.variables = given.map(|(name, variable)| (name.clone(), variable.json.clone())).collect();
    if let (Some(version), Some(newest)) = (inputs.config_version, &workspace.config)
        && let Some(next) = db.config(workspace.id, version + 1).await?
    {
        if next.created_at <= earlier.created_at {
            request.config_version = Some(version);
        } else if earlier.kind.goal() == Goal::Configuration && !earlier.comment.is_empty() {
            let old = earlier.comment.lines().next().unwrap_or_default();
            request.comment = format!(
                "Configuration version {}\nIt is planned again after \"{old:.200}\", which had version {version}.",
                newest.version
            );
        }
    }
    // Whoever gave the variables or chose the version is still an author.
    let has_own_inputs =
        earlier.override_request.is_some() || request.config_version.is_some() || !request.variables.is_empty();
    queue(app, workspace, request, has_own_inputs.then_some(earlier)).await
}

async fn queue(
    app: &App,
    workspace: &Checked<may::Request>,
    mut request: PlanRequest,
    repeated: Option<&Plan>,
) -> Result<CheckedPlan<may::View>> {
    let mode = request.mode();
    let is_speculative = request.speculative || request.config.is_some();
    if !(is_speculative && workspace.caller().can(Permission::Preview, &workspace.name)) {
        request.permissions().try_for_each(|permission| workspace.caller().may(permission, &workspace.name))?;
    }
    request.check()?;
    let destination =
        if mode == Mode::Normal { workspace.plan_destination(Goal::Configuration) } else { workspace.destination() };
    let waiting = app.store.read().jobs_waiting(Queue::Plan).await?.remove(&destination).unwrap_or(0);
    // An override has a queue of its own.
    if waiting >= app.max_queued_plans && (mode != Mode::Override || is_speculative) {
        return Err(Error::QueueFull(waiting));
    }
    let is_untrusted = !workspace.caller().can(Permission::Plan, &workspace.name);
    let own_config = match request.config.take() {
        Some(upload) => {
            let own = app.store.read().blob_or_empty(workspace.id, workspace.variables).await?;
            let mut variables = workspace.desired().give(Variables::clone(&own), request.variables.clone());
            if is_untrusted {
                variables = app.gatherer.without_secrets(workspace, &variables).await?;
            }
            Some(app.gatherer.upload(&workspace.name, &variables, upload).await?)
        }
        None => None,
    };

    let undone = match &request.revert {
        Some(text) => Some(app.access.plan_id(workspace.caller(), text).await?),
        None => None,
    };

    let mut locked = edit::lock_workspace(app, workspace).await?;
    let current = &locked.edit.workspace;
    let goal = match mode {
        Mode::Normal => Goal::Configuration,
        Mode::Destroy => Goal::Nothing,
        Mode::Repair => Goal::State,
        Mode::Revert if request.pin => Goal::Pinned(applied_plan(&mut locked.tx, current, undone).await?),
        Mode::Revert => Goal::Before(current.revertible(undone)?),
        Mode::Override => {
            check_held(&mut locked.tx, current, &request.override_request).await.map(|()| Goal::Overrides)?
        }
    };
    if !is_speculative && request.config_version.is_some() {
        current.check_no_source("config_version")?;
    }
    if !is_speculative && !request.variables.is_empty() {
        current.check_no_source("a request's own variables")?;
    }
    let kind = if is_speculative { Kind::Speculative(goal) } else { Kind::Requested(goal) };
    let mut plan = planning::draft(&locked.edit, kind);
    plan.adopt = request.adopt;
    plan.review_first |= request.review_first;
    plan.comment = request.comment;
    plan.authors.extend(repeated.into_iter().flat_map(|earlier| earlier.authors.clone()));
    plan.break_glass = request.break_glass;
    plan.break_readers = request.break_readers;
    plan.expiry = request.until.map(|at| Expiry { at, release: None });
    plan.deletes_strays = request.deletes_strays;
    plan.rollout = request.rollout;
    plan.inputs.is_untrusted = is_untrusted;
    // Whoever repeats a request has not written it.
    let can_vouch = workspace.caller().can_vouch() && repeated.is_none_or(|earlier| earlier.inputs.is_vouched);
    if goal == Goal::Overrides {
        plan.inputs.is_vouched = can_vouch;
        plan.override_request =
            Some(locked.tx.blob_insert(workspace.id, &app.store.pack(request.override_request)).await?);
    }
    if let Some(config) = own_config {
        let document = locked.tx.blob_insert(workspace.id, &config.document).await?;
        let key_lines = config.store_key_lines(&mut locked.tx, workspace.id).await?;
        planning::use_own_document(&mut plan, document, key_lines, None);
        plan.inputs.is_vouched = can_vouch && locked.edit.workspace.has_vouched_variables();
    }
    if let Some(version) = request.config_version {
        let missing = || Error::in_field("config_version", format!("the workspace has no version {version}"));
        let config = locked.tx.config(workspace.id, version).await?.ok_or_else(missing)?;
        planning::use_version(&mut plan, config, &locked.edit.workspace);
    }
    if !request.variables.is_empty() {
        plan.inputs.is_vouched &= can_vouch;
        let merged = plan.inputs.give(edit::own_variables(&mut locked).await?, request.variables);
        plan.inputs.variables = Some(locked.tx.blob_insert(workspace.id, &app.store.pack(merged)).await?);
    }
    let id = planning::queue(&mut locked.edit, plan)?;
    locked.commit().await?;
    Ok(workspace.own_plan(id))
}

impl PlanRequest {
    fn mode(&self) -> Mode {
        match self.mode {
            Some(mode) => mode,
            None if self.revert.is_some() => Mode::Revert,
            None if self.override_request != OverrideRequest::default() => Mode::Override,
            None => Mode::Normal,
        }
    }

    fn permissions(&self) -> impl Iterator<Item = Permission> {
        let to_ask = match self.mode() {
            Mode::Normal | Mode::Destroy => Permission::Plan,
            Mode::Revert if self.pin => Permission::Pin,
            Mode::Revert => Permission::Revert,
            Mode::Override => Permission::Override,
            Mode::Repair => Permission::Pin,
        };
        [to_ask].into_iter().chain(self.break_glass.then_some(Permission::BreakGlass))
    }

    fn check(&self) -> Result<()> {
        check_comment("comment", &self.comment)?;
        self.revert.iter().try_for_each(|text| check_id("revert", text))?;
        self.variables.keys().try_for_each(|name| check_variable_name(name))?;
        let mode = self.mode();
        let names_config = self.config.is_some() || self.config_version.is_some();
        let problem = match mode {
            _ if self.config.is_some() && self.config_version.is_some() => "give config or config_version, not both",
            _ if mode != Mode::Revert && self.revert.is_some() => "revert goes only with the mode \"revert\"",
            _ if mode != Mode::Revert && self.pin => "pin goes only with the mode \"revert\"",
            _ if mode != Mode::Override && self.override_request != OverrideRequest::default() => {
                "set, remove, keep, release, repair, sensitive and datacenter go only with the mode \"override\""
            }
            Mode::Revert | Mode::Override if names_config || !self.variables.is_empty() => {
                "a revert or an override takes no configuration and no variables"
            }
            Mode::Repair if names_config || !self.variables.is_empty() => {
                "a repair takes no configuration and no variables"
            }
            _ if mode != Mode::Repair && self.deletes_strays => "delete_strays goes only with the mode \"repair\"",
            _ if self.until.is_some() && !self.override_request.holds_any() => {
                "until goes only with set, remove or keep"
            }
            _ if self.until.is_some_and(|until| until <= Timestamp::now()) => "until has passed already",
            _ if self.break_glass
                && (self.speculative || !(matches!(mode, Mode::Override | Mode::Repair) || self.pin)) =>
            {
                "break_glass goes only with an override, a repair or a pinned revert that can be applied"
            }
            _ if self.break_glass && self.comment.trim().is_empty() => "break_glass needs a comment that says why",
            Mode::Override => {
                return self.override_request.problem().map_or(Ok(()), |problem| Err(Error::Invalid(problem)));
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid(problem.to_owned()))
    }
}

/// The plan that a pinned revert undoes: the one that is named, or else the last.
async fn applied_plan(db: &mut Db, workspace: &Workspace, named: Option<PlanId>) -> Result<PlanId> {
    let id = named.map_or_else(|| workspace.revertible(None), Ok)?;
    match db.plan(id).await?.filter(|plan| plan.workspace_id == workspace.id).ok_or(Refusal::NoPlan(id))?.status {
        Status::Applied | Status::Failed => Ok(id),
        status => Err(Refusal::WrongStatus { status, verb: "reverted" }.into()),
    }
}

async fn check_held(db: &mut Db, workspace: &Workspace, override_request: &OverrideRequest) -> Result<()> {
    if override_request.release.is_empty() {
        return Ok(());
    }
    let state = db.state(workspace).await?;
    match override_request.release.iter().find(|path| Key::named(path, &state.overrides).next().is_none()) {
        Some(path) => Err(Error::in_field("release", format!("no override holds {path:?}"))),
        None => Ok(()),
    }
}
