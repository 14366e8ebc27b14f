//! Making a rollout: on request, or of the plans that one push has started.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::json;
use uuid::Uuid;

use super::save;
use crate::app::App;
use crate::app::access::Caller;
use crate::app::compute::compute;
use crate::app::error::{Error, Result};
use crate::app::names::check_comment;
use crate::domain::jobs::follow_ups::Conduct;
use crate::domain::plan::planning;
use crate::domain::promotion::after::{AfterGraph, is_glob};
use crate::domain::promotion::rollout::Rollout;
use crate::domain::{Commit, Goal, Kind, Permission, RolloutId, SYSTEM, Workspace};
use crate::edit::many::Many;
use crate::model::{Globs, split_each};

const MOST_WORKSPACES: usize = 1000;

/// Plans each workspace that a glob matches, among those that the caller may view.
pub async fn create(
    app: &App,
    caller: &Caller,
    globs: &[String],
    comment: String,
    break_readers: bool,
) -> Result<RolloutId> {
    check_comment("comment", &comment)?;
    let mut many = Many::begin(app, &caller.subject).await?;
    let all = many.tx.workspaces_after("", usize::MAX).await?;
    let members = chosen(caller, &split_each(globs.to_vec()), &all)?;
    let stages = stages_of(members.clone(), all).await?;
    let rollout = Rollout { break_readers, ..new_rollout(&caller.subject, comment, None, stages) };
    for name in &members {
        plan_member(&mut many, &rollout, name).await?;
    }
    save(many, &rollout, "rollout.create", json!({"stages": rollout.stages})).await?;
    Ok(rollout.id)
}

pub(super) async fn plan_member(many: &mut Many, rollout: &Rollout, name: &str) -> Result<()> {
    let mut locked = many.lock_named(name).await?;
    let mut plan = planning::draft(&locked.edit, Kind::Requested(Goal::Configuration));
    plan.rollout = Some(rollout.id);
    plan.comment = rollout.comment.clone();
    plan.break_readers = rollout.break_readers;
    planning::queue(&mut locked.edit, plan)?;
    locked.commit().await.map(drop)
}

/// Makes a rollout of a commit's plans, if they have an order and no rollout yet.
pub async fn gather_push(app: &App, head: &Commit) -> Result<()> {
    let mut db = app.store.read();
    let mut members = BTreeSet::new();
    let mut plans = Vec::new();
    for workspace in db.workspaces_of_repository(&head.repository).await? {
        let is_changed = workspace.config.as_ref().is_some_and(|config| config.commit.as_ref() == Some(head));
        if is_changed
            && let Some(id) = workspace.latest_plan
            && let Some(plan) = db.plan(id).await?.filter(|plan| plan.kind == Kind::Push && plan.rollout.is_none())
        {
            members.insert(workspace.name);
            plans.push(plan);
        }
    }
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
    for plan in plans {
        let Some(mut locked) = many.lock_plan(&plan).await? else { continue };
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

fn chosen(caller: &Caller, globs: &[String], all: &[Workspace]) -> Result<BTreeSet<String>> {
    let invalid = |problem: String| Error::in_field("workspaces", problem);
    let mut members = BTreeSet::new();
    for glob in globs.iter().take(MOST_WORKSPACES + 1) {
        let names = Globs::new([glob]).map_err(|error| invalid(error.to_string()))?;
        let matched =
            all.iter().filter(|found| names.matches(&found.name) && caller.can(Permission::View, &found.name));
        let matched: Vec<_> = matched.filter(|found| found.config.is_some()).map(|found| found.name.clone()).collect();
        if matched.is_empty() {
            let verb = if is_glob(glob) { "matches" } else { "is" };
            return Err(invalid(format!(
                "{glob:?} {verb} no workspace that you may view and that has a configuration"
            )));
        }
        members.extend(matched);
    }
    if members.is_empty() || members.len().max(globs.len()) > MOST_WORKSPACES {
        return Err(invalid(format!("a rollout takes 1 to {MOST_WORKSPACES} workspaces")));
    }
    members.iter().try_for_each(|name| caller.may(Permission::Plan, name))?;
    Ok(members)
}
