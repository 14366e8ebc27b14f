//! Reading plans, and waiting for them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::app::App;
use crate::app::access::Caller;
use crate::app::access::checked::{Checked, CheckedPlan, may};
use crate::app::consul::secrecy::{Secrecy, ShownChange, show_output, withhold_source_lines};
use crate::app::error::Result;
use crate::app::paging::{Page, PageRequest};
use crate::domain::apply::blocker::Blocker;
use crate::domain::apply::blockers::{self, Surroundings};
use crate::domain::apply::gates::{self, Applier};
use crate::domain::jobs::follow_ups::{ApplyPlan, MakePlan};
use crate::domain::plan::review;
use crate::domain::policy::freeze::InForce;
use crate::domain::{Actor, Plan, PlanId, Refusal, Workspace};
use crate::edit::surroundings;
use crate::model::{Action, Change, Code, Diagnostic, OutputChange, Status};
use crate::store::{PlanFilter, Signal};

/// A plan as someone who may view it sees it.
pub struct PlanView {
    pub plan: Plan,
    pub workspace: Workspace,
    /// Every output, changed or not. A sensitive one has stand-ins for its values.
    pub outputs: Vec<OutputChange>,
    pub url: String,
    pub blockers: Vec<Blocker>,
    /// Being private, it also keeps other modules from making a view that is not checked.
    around: Arc<Surroundings>,
}

#[derive(Clone, Default)]
pub struct ChangeFilter {
    pub action: Option<Action>,
    pub prefix: String,
    /// Text that the path holds, in any letter case.
    pub search: String,
    pub drift: Option<bool>,
}

/// Holds the answer for up to `wait` while the plan is queued, planning or applying, or is about to apply itself.
pub async fn get(app: &App, checked: &CheckedPlan<may::View>, wait: Duration) -> Result<PlanView> {
    let id = checked.id();
    let deadline = Instant::now() + wait;
    let is_relevant = |signal: &Signal| signal.is_about(id);
    let complete = |plan: Plan| async {
        let workspace = workspace_of(app, &plan).await?;
        let around = surroundings::surroundings_of(&mut app.store.read(), &workspace, &plan).await?;
        view_in(app, checked.caller(), workspace, plan, Arc::new(around)).await
    };
    let is_settled =
        |view: &PlanView| !(view.plan.status.is_running() || (view.plan.waits_its_turn && view.blockers.is_empty()));
    // A whole view costs far more than the plan alone, and most waits need only one.
    let plan = app.waiter.until(wait, is_relevant, || find(app, id), |plan| !plan.status.is_running()).await?;
    let view = complete(plan).await?;
    let wait = deadline.saturating_duration_since(Instant::now());
    if is_settled(&view) || wait.is_zero() {
        return Ok(view);
    }
    app.waiter.until(wait, is_relevant, || async { complete(find(app, id).await?).await }, is_settled).await
}

/// Newest first.
pub(super) async fn list(
    app: &App,
    workspace: &Checked<may::View>,
    filter: PlanFilter,
    page: &PageRequest,
) -> Result<Page<PlanView>> {
    let plans = app.store.read().plans_before(workspace.id, filter, page.before_number()?, page.to_fetch()).await?;
    let total = async { Ok(app.store.read().plans_count(workspace.id, filter).await?) };
    let Page { items: plans, next, place } = page.fill_numbered(plans).counted(total).await?;
    let open = Vec::from_iter(plans.iter().filter(|plan| plan.status.is_open()));
    let asking = if open.is_empty() { Vec::new() } else { vec![Arc::new(Workspace::clone(workspace))] };
    let around = Arc::new(surroundings::surroundings(&mut app.store.read(), asking, &open).await?);
    let mut items = Vec::new();
    for plan in plans {
        items.push(view_in(app, workspace.caller(), Workspace::clone(workspace), plan, around.clone()).await?);
    }
    Ok(Page { items, next, place })
}

/// The revert that has undone this plan, or that is on its way to.
pub async fn revert_of(app: &App, plan: &Plan) -> Result<Option<Plan>> {
    if !matches!(plan.status, Status::Applied | Status::Failed) {
        return Ok(None);
    }
    let mut db = app.store.read();
    let next = db.history_next(plan).await?;
    let unfinished = db.plans_unfinished(plan.workspace_id).await?;
    Ok(next.into_iter().chain(unfinished.into_iter().rev()).find(|other| other.kind.reverts() == Some(plan.id)))
}

/// In path order.
pub(super) async fn list_changes(
    app: &App,
    plan: &CheckedPlan<may::View>,
    filter: &ChangeFilter,
    page: &PageRequest,
) -> Result<Page<ShownChange>> {
    let plan = find(app, plan.id()).await?;
    let script = app.store.read().script(&plan).await?;
    let written = plan.written();
    let secrecy = Secrecy::of(&app.store, &workspace_of(app, &plan).await?).await?;
    let start = page.after_key()?.map_or(0, |after| script.changes.partition_point(|change| change.key <= after));
    let changes = page.fill_keyed(filter.select(&script.changes[start..]), |change| &change.key)?;
    Ok(changes.map(|change| secrecy.show(change, plan.has_applied(&written, change))))
}

async fn view_in(
    app: &App,
    caller: &Caller,
    workspace: Workspace,
    mut plan: Plan,
    around: Arc<Surroundings>,
) -> Result<PlanView> {
    let blockers = blockers::of_plan(&workspace, &plan, &around, Timestamp::now());
    let blockers = Vec::from_iter(blockers.into_iter().map(|blocker| blocker.seen_by(caller)));
    // The globs may be newer than the plan.
    withhold_source_lines(&workspace.settings, &mut plan.diagnostics);
    if plan.diagnostics.iter().any(|diagnostic| diagnostic.path.is_some()) {
        Secrecy::of(&app.store, &workspace).await?.withhold_details(&mut plan.diagnostics);
    }
    let wait = match &plan.waiting_for {
        None => wait_for_worker(app, &workspace, &plan).await?,
        known => known.clone(),
    };
    plan.diagnostics.extend(wait);
    let outputs = plan.outcome.as_ref().and_then(|outcome| outcome.outputs);
    let outputs = app.store.read().blob_or_empty(workspace.id, outputs).await?.iter().map(show_output).collect();
    Ok(PlanView { url: app.links.plan(plan.id), plan, workspace, outputs, blockers, around })
}

/// A job without a worker cannot say for itself why it has not started.
async fn wait_for_worker(app: &App, workspace: &Workspace, plan: &Plan) -> Result<Option<Diagnostic>> {
    let job = match plan.status {
        Status::Queued | Status::Planning => MakePlan::request_for(plan, workspace),
        Status::Applying => ApplyPlan::request_for(plan, workspace),
        _ => return Ok(None),
    };
    let queue = app.store.read().job_queue_of(&job.name).await?.filter(|(_, running)| *running >= job.queue.share());
    Ok(queue.map(|(destination, running)| {
        Diagnostic::warning(Code::Waiting, format!("waiting for its turn at {destination}"))
            .detail(format!("{running} others are running there. If this lasts, Consul is slow or away."))
    }))
}

async fn find(app: &App, id: PlanId) -> Result<Plan> {
    Ok(app.store.read().plan_on_record(id).await?.ok_or(Refusal::NoPlan(id))?)
}

async fn workspace_of(app: &App, plan: &Plan) -> Result<Workspace> {
    Ok(app.store.read().workspace_on_record(plan.workspace_id).await?.ok_or(Refusal::NoPlan(plan.id))?)
}

/// Each of these gives the refusal that the action itself would, so a page can say why a button is off.
impl PlanView {
    pub fn may_approve(&self, actor: &Actor) -> std::result::Result<(), Refusal> {
        review::may_approve(&self.workspace, &self.plan, actor)
    }

    pub fn may_apply(&self, actor: &Actor) -> std::result::Result<(), Refusal> {
        gates::may_apply(&self.workspace, &self.plan, &self.around, Applier::Person(actor), Timestamp::now())
    }

    pub fn freeze(&self) -> Option<InForce> {
        self.blockers.iter().find_map(|blocker| match blocker {
            Blocker::Freeze(freeze) => Some(freeze.clone()),
            _ => None,
        })
    }
}

impl ChangeFilter {
    pub fn select<'a>(&self, changes: &'a [Change]) -> impl Iterator<Item = &'a Change> {
        let is_wanted = self.test();
        changes.iter().filter(move |change| is_wanted(change))
    }

    pub fn test(&self) -> impl Fn(&Change) -> bool {
        let search = self.search.to_lowercase();
        move |change| {
            self.action.is_none_or(|action| action == change.action)
                && self.drift.is_none_or(|drift| drift == change.drift)
                && change.key.path.starts_with(&self.prefix)
                && (search.is_empty() || change.key.path.to_lowercase().contains(&search))
        }
    }
}
