//! Rollouts: one review for many workspaces. A rollout grants nothing that its plans would not.

pub mod aftermath;
pub mod changes;
pub mod conductor;
pub mod decisions;
pub mod json;
pub mod making;
pub mod oddities;
pub mod on_time;
pub mod pages;
pub mod routes;
pub mod text;
pub mod undoing;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;

use crate::app::access::Caller;
use crate::app::error::{Error, Result};
use crate::app::names::only_one;
use crate::app::paging::{Page, PageRequest};
use crate::app::{App, audit};
use crate::domain::apply::blocker::Blocker;
use crate::domain::apply::blockers::{self, Surroundings};
use crate::domain::promotion::conducting;
use crate::domain::promotion::halt::Halt;
use crate::domain::promotion::rollout::{self, Plans, Rollout};
use crate::domain::{Goal, Permission, Plan, PlanId, RolloutId, Summary, Topic, Workspace};
use crate::edit::many::Many;
use crate::edit::surroundings;
use crate::model::{AutoApply, BlockerKind, RolloutMode, RolloutStatus};
use crate::store::Signal;

/// The overview is drawn at every change, so it reads only the newest rollouts.
const MOST_LOOKED_AT: usize = 200;
/// A rollout can halt or be canceled while some of its plans are still running.
const LONGEST_WITHOUT_LOOK: Duration = Duration::from_secs(2);
/// Plans end in bursts, and one look does for a whole burst.
const LEAST_BETWEEN_LOOKS: Duration = Duration::from_millis(50);

/// A rollout as one caller sees it: without the workspaces that they may not view.
pub struct RolloutView {
    pub rollout: Rollout,
    pub status: RolloutStatus,
    pub reason: Option<String>,
    pub stages: Vec<Vec<Arc<Plan>>>,
    pub url: String,
    /// Those of each open plan, but for the ones that only tell of this rollout.
    pub blockers: BTreeMap<PlanId, Vec<Blocker>>,
    /// A start would only make some plans again.
    pub must_plan_again: bool,
    /// `reason` tells of a plan that has gone wrong, and not of a halt on record.
    pub has_failed_plan: bool,
    around: Arc<Surroundings>,
    /// The plans that have been made again since, oldest first. Only [`get`] fills it.
    replaced: Vec<Arc<Plan>>,
}

/// Holds the answer for up to `wait` while the rollout is planning or running.
pub async fn get(app: &App, caller: &Caller, id: RolloutId, wait: Duration) -> Result<RolloutView> {
    let deadline = Instant::now() + wait;
    let look = || async {
        until_plans_rest(app, id, deadline.saturating_duration_since(Instant::now())).await?;
        find(app, caller, id).await
    };
    let is_relevant = |signal: &Signal| matches!(signal, Signal::Event { .. } | Signal::Workspace(_));
    let mut view = app.waiter.until(wait, is_relevant, look, |view| !view.status.is_running()).await?;
    add_blockers(app, caller, vec![&mut view]).await?;
    Ok(view)
}

/// While plans are being made or applied, a rollout seldom changes its status, and reading them all at each of their
/// steps would cost more than the work itself.
async fn until_plans_rest(app: &App, id: RolloutId, wait: Duration) -> Result<()> {
    if wait.is_zero() {
        return Ok(());
    }
    let has_ended =
        |signal: &Signal| matches!(signal, Signal::Event { kind: Topic::Plan(status), .. } if !status.is_running());
    let look = || async {
        let is_running = app.store.read().rollout_has_running_plans(id).await?;
        if is_running {
            tokio::time::sleep(LEAST_BETWEEN_LOOKS).await;
        }
        Ok(is_running)
    };
    app.waiter.until(wait.min(LONGEST_WITHOUT_LOOK), has_ended, look, |is_running| !is_running).await.map(drop)
}

/// Newest first.
async fn list(app: &App, caller: &Caller, page: &PageRequest) -> Result<Page<RolloutView>> {
    let mut views = Vec::new();
    let mut before = page.before_number()?;
    while views.len() < page.to_fetch() {
        let rollouts = app.store.read().rollouts_before(before, page.to_fetch()).await?;
        let Some((last, _)) = rollouts.last() else { break };
        before = *last;
        for (seq, rollout) in rollouts {
            let plans = app.store.read().rollout_plans(rollout.id).await?;
            views.extend(is_visible(caller, &plans).then(|| (seq, as_seen_by(app, caller, rollout, plans))));
        }
    }
    let mut page = page.fill_numbered(views);
    add_blockers(app, caller, page.items.iter_mut().collect()).await?;
    Ok(page)
}

/// Those that are not over, newest first. `waiting` have plans that wait for the caller.
pub async fn unfinished(app: &App, caller: &Caller, waiting: &BTreeSet<RolloutId>) -> Result<Vec<RolloutView>> {
    let mut views = Vec::new();
    for (_, rollout) in app.store.read().rollouts_before(i64::MAX, MOST_LOOKED_AT).await? {
        let may_be_unfinished = rollout.halt.is_some()
            || rollout.start.is_some()
            || rollout.scheduled.is_some()
            || waiting.contains(&rollout.id);
        if may_be_unfinished && rollout.canceled_by.is_none() {
            let plans = app.store.read().rollout_plans(rollout.id).await?;
            views.extend(is_visible(caller, &plans).then(|| as_seen_by(app, caller, rollout, plans)));
        }
    }
    views.retain(|view| !view.status.is_over());
    // Of a rollout that has not halted, a row shows nothing that depends on its blockers.
    add_blockers(app, caller, views.iter_mut().filter(|view| view.reason.is_some()).collect()).await?;
    Ok(views)
}

async fn add_blockers(app: &App, caller: &Caller, mut views: Vec<&mut RolloutView>) -> Result<()> {
    views.retain(|view| !view.status.is_over());
    let plans = Vec::from_iter(views.iter().flat_map(|view| view.plans()));
    let around = Arc::new(surroundings::surroundings_of_all(&mut app.store.read(), &plans).await?);
    let now = Timestamp::now();
    for view in &mut views {
        view.must_plan_again = !to_make_again(view, &Vec::from_iter(view.plans()), &around).is_empty();
        for plan in view.stages.iter().flatten() {
            let Some(workspace) = around.order.get(&plan.workspace) else { continue };
            let mut found = blockers::of_plan(workspace, plan, &around, now);
            found.retain(|blocker| blocker.kind() != BlockerKind::Rollout);
            view.blockers.insert(plan.id, found.into_iter().map(|blocker| blocker.seen_by(caller)).collect());
        }
        view.around = around.clone();
        // A halt at a workspace that is deleted, or that the caller may not view, stays as it was recorded.
        if let Some(halt) = view.rollout.halt.clone()
            && view.reason.is_some()
            && !view.has_failed_plan
            && view.plans().any(|plan| plan.workspace == halt.workspace)
        {
            view.reason = Some(conducting::present_cause(halt, &view.next_stage()).seen_by(caller).to_string());
        }
    }
    Ok(())
}

/// The rollout that `text` names: its id, or a start of that which only one of the caller's has.
pub async fn resolve(app: &App, caller: &Caller, text: &str) -> Result<RolloutId> {
    if let Ok(id) = text.parse() {
        return Ok(id);
    }
    let mut found = Vec::new();
    for rollout in app.store.read().rollouts_starting_with(text).await? {
        if is_visible(caller, &app.store.read().rollout_plans(rollout.id).await?) {
            found.push(rollout.id);
        }
    }
    only_one("rollout", text, found)
}

async fn find(app: &App, caller: &Caller, id: RolloutId) -> Result<RolloutView> {
    let rollout = app.store.read().rollout(id).await?;
    let mut replaced = app.store.read().rollout_plans_ever(id).await?;
    let plans = Plans::from_iter(replaced.iter().cloned());
    let is_newest = |plan: &Plan| plans.get(&plan.workspace).is_some_and(|newest| newest.id == plan.id);
    replaced.retain(|plan| !is_newest(plan) && caller.can(Permission::View, &plan.workspace));
    match rollout {
        Some(rollout) if is_visible(caller, &plans) => {
            Ok(RolloutView { replaced, ..as_seen_by(app, caller, rollout, plans) })
        }
        _ => Err(Error::not_found("rollout", id)),
    }
}

fn as_seen_by(app: &App, caller: &Caller, mut rollout: Rollout, mut plans: Plans) -> RolloutView {
    let status = rollout.status(&plans);
    let may_view = |name: &str| caller.can(Permission::View, name);
    let halt = if status == RolloutStatus::Halted { rollout.why_halted(&plans) } else { None };
    let reason = halt.map(|halt| halt.seen_by(caller).to_string());
    rollout.halts = rollout.halts.into_iter().map(|halt| halt.seen_by(caller)).collect();
    rollout.decisions = rollout.decisions.into_iter().map(|decision| decision.seen_by(caller)).collect();
    let has_failed_plan = rollout.halt_at_a_plan(&plans).is_some();
    let stages = std::mem::take(&mut rollout.stages)
        .into_iter()
        .map(|stage| Vec::from_iter(stage.iter().filter(|name| may_view(name)).filter_map(|name| plans.remove(name))));
    let stages = stages.filter(|stage| !stage.is_empty()).collect();
    RolloutView {
        url: app.links.rollout(rollout.id),
        rollout,
        status,
        reason,
        stages,
        blockers: BTreeMap::new(),
        must_plan_again: false,
        has_failed_plan,
        around: Arc::default(),
        replaced: Vec::new(),
    }
}

impl RolloutView {
    pub fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.stages.iter().flatten().map(Arc::as_ref)
    }

    /// Each plan that its workspaces have had in it. A workspace's oldest comes first.
    pub fn plans_ever(&self) -> impl Iterator<Item = &Plan> {
        self.replaced.iter().map(Arc::as_ref).chain(self.plans())
    }

    /// What keeps the next plan of a running rollout from starting, such as a freeze.
    pub fn waiting_for(&self) -> Option<String> {
        if self.status != RolloutStatus::Running {
            return None;
        }
        self.next_stage().iter().find_map(|(plan, blockers)| Some(format!("{}: {}", plan.workspace, blockers.first()?)))
    }

    /// The plans of the first stage that is not through, each with its blockers.
    pub fn next_stage(&self) -> Vec<(&Plan, &[Blocker])> {
        let stages = self.stages.iter().filter(|stage| !stage.iter().all(|plan| rollout::is_through(plan)));
        let at_once = if self.rollout.mode == RolloutMode::Repair { usize::MAX } else { 1 };
        stages.take(at_once).flatten().map(|plan| (&**plan, self.blockers_of(plan))).collect()
    }

    /// `None` once the rollout is over.
    pub fn workspace_of(&self, plan: &Plan) -> Option<&Workspace> {
        self.around.order.get(&plan.workspace)
    }

    /// Whether a revert that is yet to be applied will turn `auto_apply` off in its workspace.
    pub fn turns_auto_apply_off(&self) -> bool {
        self.plans().filter(|plan| plan.status.is_open() && matches!(plan.kind.goal(), Goal::Before(_))).any(|plan| {
            self.workspace_of(plan).is_some_and(|workspace| workspace.settings.auto_apply != AutoApply::Off)
        })
    }

    /// The counts of all its plans together.
    pub fn summary(&self) -> Summary {
        self.plans().map(Plan::summary).sum()
    }

    /// The keys that its open plans delete.
    pub fn deletes_to_come(&self) -> usize {
        self.plans().filter(|plan| plan.status.is_open()).map(|plan| plan.summary().delete).sum()
    }

    /// Without the one that `reason` tells of.
    pub fn earlier_halts(&self) -> &[Halt] {
        match self.rollout.halts.split_last() {
            Some((last, earlier)) if self.reason == Some(last.to_string()) => earlier,
            _ => &self.rollout.halts,
        }
    }

    pub fn blockers_of(&self, plan: &Plan) -> &[Blocker] {
        self.blockers.get(&plan.id).map_or(&[], Vec::as_slice)
    }

    /// Names the changes of all its plans.
    pub fn revision(&self) -> String {
        let revisions: String = self.plans().map(|plan| format!("{} {:?}", plan.id, plan.revision())).collect();
        blake3::hash(revisions.as_bytes()).to_hex()[..32].to_owned()
    }
}

/// The next stage's plans, each with its blockers, whoever may view them.
fn next_with_blockers<'a>(rollout: &Rollout, plans: &'a Plans, around: &Surroundings) -> Vec<(&'a Plan, Vec<Blocker>)> {
    let with_blockers = |plan: &'a Plan| {
        Some((plan, blockers::of_plan(around.order.get(&plan.workspace)?, plan, around, Timestamp::now())))
    };
    rollout.next_stage(plans).into_iter().filter_map(with_blockers).collect()
}

fn obstacle_to_start<'a>(rollout: &Rollout, plans: &'a Plans, around: &Surroundings) -> Option<(&'a Plan, Blocker)> {
    let next = next_with_blockers(rollout, plans, around);
    let borrowed = Vec::from_iter(next.iter().map(|(plan, blockers)| (*plan, &blockers[..])));
    let (plan, blocker) = conducting::obstacle_to_start(rollout.mode, &borrowed)?;
    Some((plans.get(&plan.workspace)?, blocker.clone()))
}

fn is_visible(caller: &Caller, plans: &Plans) -> bool {
    plans.iter().any(|plan| caller.can(Permission::View, &plan.workspace))
}

fn to_make_again<'a>(view: &RolloutView, plans: &[&'a Plan], around: &Surroundings) -> Vec<&'a Plan> {
    // A repair first applies the plans that it has.
    if view.rollout.mode == RolloutMode::Repair && view.status != RolloutStatus::Halted {
        return Vec::new();
    }
    let is_spoiled = |plan: &&Plan| {
        around.order.get(&plan.workspace).is_some_and(|workspace| rollout::must_be_made_again(plan, workspace))
    };
    plans.iter().copied().filter(is_spoiled).collect()
}

/// Stores the rollout with its entry in the audit log, and wakes whoever follows it.
async fn save(mut many: Many, rollout: &Rollout, action: &str, detail: Value) -> Result<()> {
    let Many { tx, subject, .. } = &mut many;
    tx.rollout_put(rollout).await?;
    audit::record(tx, subject, action, None, rollout.id.to_string(), detail).await?;
    for workspace in tx.rollout_workspaces(rollout.id).await? {
        tx.signal(Signal::Workspace(workspace));
    }
    many.commit().await
}
