//! One look at a group of plans: it takes each step that is due, and says when to look again.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Semaphore;

use super::steps;
use crate::app::App;
use crate::app::error::{Error, Result};
use crate::domain::apply::blockers::Surroundings;
use crate::domain::apply::gates;
use crate::domain::promotion::conducting::{self, Step};
use crate::domain::promotion::rollout::{Plans, Rollout};
use crate::domain::{Plan, PlanId, RolloutId, Topic, WorkspaceId, policy};
use crate::edit::surroundings;
use crate::model::retry::wait_until;
use crate::store::Signal;

/// A step that was refused under its lock may have met something that the pass had not read.
const SLEEP_AFTER_A_STEP: Duration = Duration::from_secs(3);
/// Only for a signal that was lost unnoticed.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Each reading takes a connection to the database.
static READINGS: Semaphore = Semaphore::const_new(4);

/// The plans of one rollout, or those outside any.
pub(super) type Group = Option<RolloutId>;

pub(super) struct Pass {
    pub plans_read: usize,
    /// `None` if nothing waits.
    pub wake: Option<Wake>,
}

/// By default it is due at once.
#[derive(Default)]
pub(super) struct Wake {
    /// Those whose changes matter. `None` stands for all.
    workspaces: Option<HashSet<WorkspaceId>>,
    /// The progress of any other plan is that of an apply or a watch, and changes nothing.
    open_plans: HashSet<PlanId>,
    pub at_the_latest: Duration,
}

struct Reading {
    plans_read: usize,
    /// Only if anything can be applied in its name.
    rollout: Option<(Rollout, Plans)>,
    /// The open plans that may need a step.
    open: Vec<Arc<Plan>>,
    around: Surroundings,
}

/// A plan whose step fails holds up no other. The pass ends with the first such error.
pub(super) async fn take(app: &App, group: Group) -> Result<Pass> {
    let Reading { plans_read, rollout, open, mut around } = read(app, group).await?;
    let now = Timestamp::now();
    let mut failure = None;
    let mut is_outdated = false;
    let mut sound = Vec::new();
    for plan in &open {
        match renew(app, plan, &around).await {
            Ok(has_changed) => {
                is_outdated |= has_changed;
                sound.push(plan);
            }
            Err(error) => note(&mut failure, error)?,
        }
    }
    if is_outdated {
        return Ok(Pass { plans_read: 0, wake: Some(Wake::default()) });
    }

    let mut has_tried_a_step = false;
    if let Some((rollout, plans)) = &rollout {
        let step = conducting::next_step(rollout, plans, &around, now);
        has_tried_a_step = !matches!(&step, Step::Wait) && !matches!(&step, Step::Apply(due) if due.is_empty());
        if let Some(halted) = steps::advance(app, rollout, step, &around).await? {
            around.rollouts.insert(halted.id, halted);
        }
    }
    for plan in sound.into_iter().filter(|plan| plan.waits_its_turn) {
        let Some(workspace) = around.order.get(&plan.workspace) else { continue };
        if !gates::keeps_waiting(workspace, plan, &around, now) {
            has_tried_a_step = true;
            steps::resume(app, workspace, plan, &around).await.or_else(|error| note(&mut failure, error))?;
        }
    }
    failure.map_or(Ok(()), Err)?;

    let is_started = rollout.as_ref().is_some_and(|(rollout, _)| rollout.start.is_some());
    if !is_started && !open.iter().any(|plan| plan.waits_its_turn || plan.awaits_move()) {
        return Ok(Pass { plans_read, wake: None });
    }
    let mut wake = Wake::for_changes_of(&around, &open, rollout.iter().flat_map(|(_, plans)| plans.iter()), now);
    if has_tried_a_step {
        wake.at_the_latest = wake.at_the_latest.min(SLEEP_AFTER_A_STEP);
    }
    Ok(Pass { plans_read, wake: Some(wake) })
}

async fn read(app: &App, group: Group) -> Result<Reading> {
    let _turn = READINGS.acquire().await;
    let mut db = app.store.read();
    let (rollout, plans) = match group {
        Some(id) => (db.rollout(id).await?, db.rollout_plans_ever(id).await?),
        None => (None, db.plans_open_outside_rollouts().await?),
    };
    let plans_read = plans.len();
    let mut open = Vec::from_iter(plans.iter().filter(|plan| plan.status.is_open()).cloned());
    let rollout = rollout.filter(|rollout| {
        rollout.start.is_some() || (rollout.goes_by_itself() && open.iter().any(|plan| !plan.awaits_start()))
    });
    if rollout.is_none() && !db.workspaces_have_failures().await? {
        open.retain(|plan| plan.waits_its_turn || plan.awaits_move() || plan.failed_upstream.mark != 0);
    }
    let around = surroundings::surroundings_of_all(&mut db, &Vec::from_iter(open.iter().map(Arc::as_ref))).await?;
    Ok(Reading { plans_read, rollout: rollout.map(|rollout| (rollout, Plans::from_iter(plans))), open, around })
}

/// Returns whether that has changed any plan.
async fn renew(app: &App, plan: &Plan, around: &Surroundings) -> Result<bool> {
    let has_other_warning = steps::compare_with_failures(app, plan, around).await?;
    Ok(steps::replace_misfits(app, plan, around).await? || has_other_warning)
}

/// Keeps the first error. After an outage the other plans would only fail too, each after its own wait.
fn note(failure: &mut Option<Error>, error: Error) -> Result<()> {
    if error.is_database_outage() {
        return Err(error);
    }
    failure.get_or_insert(error);
    Ok(())
}

impl Wake {
    fn for_changes_of<'a>(
        around: &Surroundings,
        open: &[Arc<Plan>],
        members: impl Iterator<Item = &'a Plan>,
        now: Timestamp,
    ) -> Self {
        let partners = around.partners.values().map(|partner| &partner.workspace);
        let known = Vec::from_iter(around.order.workspaces().chain(partners));
        let thaws = known.iter().filter_map(|workspace| policy::in_force(&workspace.policies, now)?.until);
        let ids = known.iter().map(|workspace| workspace.id).chain(members.map(|plan| plan.workspace_id));
        let of_partners = around.partners.values().flat_map(|partner| &partner.plans);
        Self {
            open_plans: open.iter().map(Arc::as_ref).chain(of_partners).map(|plan| plan.id).collect(),
            // The workspaces that hold jobs are known only by name.
            workspaces: around.job_holders.is_empty().then(|| ids.collect()),
            at_the_latest: thaws.map(|until| wait_until(until, now)).fold(LONGEST_SLEEP, Duration::min),
        }
    }

    pub fn is_due_to(&self, signal: &Signal) -> bool {
        match signal {
            Signal::Event { kind: Topic::Progress, plan, .. } => plan.is_some_and(|id| self.open_plans.contains(&id)),
            Signal::Event { workspace, .. } | Signal::Workspace(workspace) => {
                self.workspaces.as_ref().is_none_or(|those| those.contains(workspace))
            }
            _ => false,
        }
    }
}
