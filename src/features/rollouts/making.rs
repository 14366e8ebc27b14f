//! Making a rollout: on request, or of the plans that one push has started.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::json;
use uuid::Uuid;

use super::{resolve, save, undoing};
use crate::app::App;
use crate::app::access::Caller;
use crate::app::compute::compute;
use crate::app::error::{Error, Result};
use crate::app::names::{check_comment, check_id};
use crate::domain::jobs::follow_ups::Conduct;
use crate::domain::plan::planning;
use crate::domain::promotion::after::{self, AfterGraph, is_glob};
use crate::domain::promotion::rollout::Rollout;
use crate::domain::{Commit, Goal, Kind, Permission, Plan, RolloutId, SYSTEM, Workspace, WorkspaceId};
use crate::edit::many::Many;
use crate::model::{Globs, MOST_WORKSPACES, RolloutMode, split_each};

#[derive(Default)]
pub struct RolloutRequest {
    pub mode: RolloutMode,
    /// Names, or globs of them. A revert takes none.
    pub workspaces: Vec<String>,
    pub comment: String,
    /// The id of the rollout to undo, or a start of it.
    pub revert: Option<String>,
    pub pin: bool,
    pub deletes_strays: bool,
    pub break_glass: bool,
    pub break_readers: bool,
}

/// What a rollout plans in one workspace.
pub(super) struct Member {
    workspace: WorkspaceId,
    goal: Goal,
    deletes_strays: bool,
    break_glass: bool,
}

/// Plans each workspace that a glob matches, among those that the caller may view, or each that a rollout has written to.
pub async fn create(app: &App, caller: &Caller, request: RolloutRequest) -> Result<RolloutId> {
    request.check()?;
    let RolloutRequest { mode, workspaces, comment, revert, pin, deletes_strays, break_glass, break_readers } = request;
    let revert = match revert {
        Some(text) => Some(resolve(app, caller, &text).await?),
        None => None,
    };
    let mut many = Many::begin(app, &caller.subject).await?;
    let all = many.tx.workspaces_after("", usize::MAX).await?;
    let goals = match revert {
        Some(undone) => undoing::take_back(&mut many, caller, undone, pin).await?,
        None => chosen(caller, mode, &split_each(workspaces), &all)?,
    };
    for (name, goal) in &goals {
        caller.may(goal.permission_to_ask(), name)?;
        if break_glass {
            caller.may(Permission::BreakGlass, name)?;
        }
    }
    let ids = BTreeMap::from_iter(all.iter().map(|workspace| (workspace.name.clone(), workspace.id)));
    let mut stages = stages_of(goals.keys().cloned().collect(), all).await?;
    // Production matters most, and must not be left with what an earlier stage has given up.
    if mode != RolloutMode::Normal {
        stages.reverse();
    }
    let rollout =
        Rollout { mode, reverts: revert, break_readers, ..new_rollout(&caller.subject, comment, None, stages) };
    let member = |name: &String| Member { workspace: ids[name], goal: goals[name], deletes_strays, break_glass };
    plan_members(&mut many, &rollout, rollout.stages.iter().flatten().map(member).collect()).await?;
    let detail = json!({"stages": rollout.stages, "mode": mode, "revert": revert, "break_glass": break_glass});
    save(many, &rollout, "rollout.create", detail).await?;
    Ok(rollout.id)
}

pub(super) async fn plan_members(many: &mut Many, rollout: &Rollout, members: Vec<Member>) -> Result<()> {
    let mut workspaces = many.hold(Vec::from_iter(members.iter().map(|member| member.workspace))).await?;
    for member in members {
        let Some(held) = workspaces.remove(&member.workspace) else { continue };
        let mut locked = many.edit_held(held).await?;
        let mut plan = planning::draft(&locked.edit, Kind::Requested(member.goal));
        plan.rollout = Some(rollout.id);
        plan.comment = rollout.comment.clone();
        plan.break_readers = rollout.break_readers;
        plan.deletes_strays = member.deletes_strays;
        plan.break_glass = member.break_glass;
        planning::queue(&mut locked.edit, plan)?;
        locked.commit().await?;
    }
    Ok(())
}

impl Member {
    /// In place of `earlier`. The glass stays broken only for someone who may break it.
    pub(super) fn again(earlier: &Plan, caller: &Caller) -> Self {
        Self {
            workspace: earlier.workspace_id,
            goal: earlier.kind.goal(),
            deletes_strays: earlier.deletes_strays,
            break_glass: earlier.break_glass && caller.can(Permission::BreakGlass, &earlier.workspace),
        }
    }
}

impl RolloutRequest {
    fn check(&self) -> Result<()> {
        check_comment("comment", &self.comment)?;
        self.revert.iter().try_for_each(|text| check_id("revert", text))?;
        let is_revert = self.mode == RolloutMode::Revert;
        let is_repair = self.mode == RolloutMode::Repair;
        if is_revert != self.revert.is_some() {
            Err(Error::field("revert", "names the rollout to undo, and goes with the mode \"revert\""))
        } else if is_revert && !self.workspaces.is_empty() {
            Err(Error::field(
                "workspaces",
                "does not go with a revert, which takes those of the rollout that it undoes",
            ))
        } else if self.pin && !is_revert {
            Err(Error::field("pin", "goes only with a revert"))
        } else if self.deletes_strays && !is_repair {
            Err(Error::field("delete_strays", "goes only with a repair"))
        } else if self.break_glass && !(is_repair || self.pin) {
            Err(Error::field("break_glass", "goes only with a repair or a pinned revert"))
        } else if self.break_glass && self.comment.trim().is_empty() {
            Err(Error::field("break_glass", "needs a comment that says why"))
        } else {
            Ok(())
        }
    }
}

/// Makes a rollout of a commit's plans, if they have an order and no rollout yet.
pub async fn gather_push(app: &App, head: &Commit) -> Result<()> {
    let mut db = app.store.read();
    let mut changed = db.workspaces_of_repository(&head.repository).await?;
    changed.retain(|workspace| workspace.config.as_ref().is_some_and(|config| config.commit.as_ref() == Some(head)));
    let mut plans =
        db.plans_among(&Vec::from_iter(changed.iter().filter_map(|workspace| workspace.latest_plan))).await?;
    plans.retain(|plan| plan.kind == Kind::Push && plan.rollout.is_none());
    let members = BTreeSet::from_iter(plans.iter().map(|plan| plan.workspace.clone()));
    // An old commit's plans are over, and would only make a rollout that is done.
    if members.len() < 2 || !plans.iter().any(|plan| plan.status.is_running() || plan.status.is_open()) {
        return Ok(());
    }
    let stages = stages_of(members, db.workspaces_after("", usize::MAX).await?).await?;
    if stages.len() < 2 {
        return Ok(());
    }
    let rollout = new_rollout(SYSTEM, String::new(), Some(head.clone()), stages);
    let mut many = Many::begin(app, SYSTEM).await?;
    let mut workspaces = many.hold(Vec::from_iter(plans.iter().map(|plan| plan.workspace_id))).await?;
    for plan in plans {
        let Some(held) = workspaces.remove(&plan.workspace_id) else { continue };
        let mut locked = many.edit_held(held).await?.including(plan.id).await?;
        planning::join_rollout(&mut locked.edit, plan.id, rollout.id)?;
        locked.commit().await?;
    }
    many.tx.job_enqueue(&Conduct);
    save(many, &rollout, "rollout.create", json!({"stages": rollout.stages, "commit": head.id})).await
}

async fn stages_of(members: BTreeSet<String>, all: Vec<Workspace>) -> Result<Vec<Vec<String>>> {
    compute(move || AfterGraph::new(&all.iter().map(|it| (&*it.name, &*it.settings.after)).collect()).stages(&members))
        .await
}

fn new_rollout(subject: &str, comment: String, commit: Option<Commit>, stages: Vec<Vec<String>>) -> Rollout {
    let id = RolloutId(Uuid::new_v4());
    let created_at = Timestamp::now();
    let requested_by = subject.to_owned();
    Rollout {
        id,
        created_at,
        requested_by,
        comment,
        mode: RolloutMode::Normal,
        reverts: None,
        scheduled: None,
        commit,
        break_readers: false,
        stages,
        start: None,
        halt: None,
        halts: Vec::new(),
        canceled_by: None,
        decisions: Vec::new(),
    }
}

fn chosen(caller: &Caller, mode: RolloutMode, globs: &[String], all: &[Workspace]) -> Result<BTreeMap<String, Goal>> {
    let is_repair = mode == RolloutMode::Repair;
    let can_take_part = |found: &&Workspace| if is_repair { found.state.is_some() } else { found.config.is_some() };
    let invalid = |problem: String| Error::in_field("workspaces", problem);
    let wrong_count = || invalid(format!("a rollout takes 1 to {MOST_WORKSPACES} workspaces"));
    if globs.len() > MOST_WORKSPACES {
        return Err(wrong_count());
    }
    let candidates = all.iter().filter(can_take_part).filter(|found| caller.can(Permission::View, &found.name));
    let mut names = Vec::from_iter(candidates.map(|found| &*found.name));
    names.sort_unstable();
    let mut members = BTreeSet::new();
    for (glob, places) in after::resolve(globs.iter().map(String::as_str).collect(), &names) {
        if places.is_empty() {
            Globs::new([glob]).map_err(|error| invalid(error.to_string()))?;
            let verb = if is_glob(glob) { "matches" } else { "is" };
            let needed = if is_repair { "has applied keys" } else { "has a configuration" };
            return Err(invalid(format!("{glob:?} {verb} no workspace that you may view and that {needed}")));
        }
        members.extend(places.into_iter().map(|place| names[place]));
    }
    if members.is_empty() || members.len() > MOST_WORKSPACES {
        return Err(wrong_count());
    }
    let goal = if is_repair { Goal::State } else { Goal::Configuration };
    Ok(members.into_iter().map(|name| (name.to_owned(), goal)).collect())
}
