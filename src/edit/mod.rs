//! One transaction on one locked workspace. Every change to a workspace or its plans goes through it.

pub mod claims;
pub mod hand_over;
pub mod many;
pub mod surroundings;

use futures_util::FutureExt;
use jiff::Timestamp;
use uuid::Uuid;

use self::surroundings::FailuresBefore;
use crate::app::access::checked::{Checked, CheckedPlan};
use crate::app::compute::compute;
use crate::app::error::{Error, Result};
use crate::app::{App, audit, events};
use crate::domain::apply;
use crate::domain::apply::blocker::Blocker;
use crate::domain::apply::blockers::{self, Surroundings};
use crate::domain::apply::gates::{self, Applier};
use crate::domain::jobs::follow_ups::Notify;
use crate::domain::plan::planning;
use crate::domain::promotion::evidence::Evidence;
use crate::domain::promotion::failed_upstream;
use crate::domain::promotion::order::Order;
use crate::domain::{
    self, Caution, Edit, Effect, Plan, PlanId, Refusal, SYSTEM, Topic, Variables, Workspace, WorkspaceId,
};
use crate::model::Diagnostic;
use crate::store::{Lease, Signal, Tx};

/// What `domain` does to `edit` is stored by the commit, with all that follows from it.
pub struct Locked<'a> {
    pub tx: Transaction<'a>,
    pub edit: Edit,
    as_locked: Workspace,
    app: App,
}

/// A workspace that a transaction has locked, and has not edited yet.
pub struct Held {
    workspace: Workspace,
    unfinished: Vec<Plan>,
}

pub enum Transaction<'a> {
    Own(Tx),
    /// That of a change to many workspaces.
    Shared(&'a mut Tx),
}

pub async fn lock_workspace<P>(app: &App, checked: &Checked<P>) -> Result<Locked<'static>> {
    let locked = lock_by_id(app, checked.id, &checked.caller().subject).boxed().await?;
    Ok(locked.ok_or_else(|| Refusal::NoWorkspace(checked.name.clone()))?)
}

pub async fn lock_plan<P>(app: &App, checked: &CheckedPlan<P>) -> Result<Locked<'static>> {
    let locked = lock_by_id(app, checked.workspace(), &checked.caller().subject).boxed().await?;
    locked.ok_or(Refusal::NoPlan(checked.id()))?.including(checked.id()).await
}

/// `None` if the workspace is gone. It fails unless the lease is still held, and keeps it until the commit.
pub async fn lock_for_job(app: &App, lease: &Lease, workspace: WorkspaceId) -> Result<Option<Locked<'static>>> {
    let Some((mut tx, workspace)) = app.store.begin_on_workspace(workspace).await? else { return Ok(None) };
    let unfinished = tx.plans_unfinished_under(lease, workspace.id).await?;
    Locked::new(app, Transaction::Own(tx), Held { workspace, unfinished }, SYSTEM).boxed().await.map(Some)
}

/// `seen` is an earlier reading of the plan.
pub async fn lock_plan_for_job(app: &App, lease: &Lease, seen: &Plan) -> Result<Locked<'static>> {
    lock_for_job(app, lease, seen.workspace_id).await?.ok_or(Refusal::NoPlan(seen.id))?.including(seen.id).await
}

/// Says on a job's plan what the job is held up by.
pub async fn note_wait(app: &App, lease: &Lease, id: PlanId, note: Diagnostic) -> Result<()> {
    let seen = app.store.read().plan(id).await?.ok_or(Refusal::NoPlan(id))?;
    let mut locked = lock_plan_for_job(app, lease, &seen).await?;
    planning::note_wait(&mut locked.edit, id, note)?;
    locked.commit().await.map(drop)
}

pub async fn lock_by_id(app: &App, id: WorkspaceId, subject: &str) -> Result<Option<Locked<'static>>> {
    let Some((mut tx, workspace)) = app.store.begin_on_workspace(id).await? else {
        return Ok(None);
    };
    let unfinished = tx.plans_unfinished(id).await?;
    Locked::new(app, Transaction::Own(tx), Held { workspace, unfinished }, subject).boxed().await.map(Some)
}

impl<'a> Locked<'a> {
    async fn new(app: &App, mut tx: Transaction<'a>, held: Held, subject: &str) -> Result<Self> {
        let Held { workspace, unfinished: mut plans } = held;
        for id in workspace.plans_in_play() {
            plans.extend(tx.plan(id).await?);
        }
        let evidence = tx.blob_or_empty(workspace.id, workspace.promotion.evidence).await?;
        let edit = Edit::new(workspace.clone(), plans, evidence, subject, Timestamp::now(), || PlanId(Uuid::new_v4()));
        Ok(Self { tx, edit, as_locked: workspace, app: app.clone() })
    }

    /// Stores the edit. As one of many, it takes effect when that whole change is committed.
    pub async fn commit(mut self) -> Result<Workspace> {
        self.save().boxed().await?;
        if let Transaction::Own(tx) = self.tx {
            tx.commit().await?;
        }
        Ok(self.edit.workspace)
    }

    pub async fn surroundings(&mut self, id: PlanId) -> Result<Surroundings> {
        surroundings::surroundings_of(&mut self.tx, &self.edit.workspace, self.edit.plan(id)?).boxed().await
    }

    /// Step 1 of an apply. Commit after a refusal too, since the plan may have gained a warning.
    pub async fn start_apply(&mut self, id: PlanId, around: &Surroundings, by: Applier<'_>) -> Result<()> {
        let has_new_warning = self.compare_with_failures(id, &around.order).await?;
        let workspace = &self.edit.workspace;
        let plan = self.edit.plan(id)?;
        gates::may_apply(workspace, plan, around, by, self.edit.now)?;
        if has_new_warning {
            return Err(Refusal::Blocked(Blocker::Warning(Caution::FailedUpstream)).into());
        }
        apply::partners::check_moved(plan)?;
        let holders = claims::job_holders(&mut self.tx, workspace, &plan.jobs_needed_to_apply()).await?;
        if let Some(blocker) = blockers::held_job(workspace, plan, &holders) {
            return Err(by.refusal(blocker).into());
        }
        claims::take(&mut self.tx, workspace, plan).await?;
        Ok(apply::start(&mut self.edit, id, around, by)?)
    }

    /// Starts the apply of a plan that applies itself, or else holds the plan back.
    pub async fn apply_unasked(&mut self, id: PlanId, around: &Surroundings) -> Result<()> {
        match self.start_apply(id, around, Applier::AutoApply).await {
            Err(Error::Rule(refusal)) if self.edit.plan(id)?.status.is_open() => {
                Ok(gates::hold_back(&mut self.edit, id, around, &refusal)?)
            }
            Err(Error::Rule(_)) => Ok(()),
            started => started,
        }
    }

    /// Brings an open plan's `failed_upstream` warning up to date. Returns whether a failure is new to the plan.
    pub async fn compare_with_failures(&mut self, id: PlanId, order: &Order) -> Result<bool> {
        let workspace = &self.edit.workspace;
        let plan = self.edit.plan(id)?;
        if !failed_upstream::is_due(workspace, plan, order) {
            return Ok(false);
        }
        let failures = FailuresBefore::load(&mut self.tx, order, &workspace.name).await?;
        let script = self.tx.script(plan).await?;
        let state =
            self.tx.blob_or_empty(workspace.id, plan.outcome.as_ref().and_then(|outcome| outcome.state)).await?;
        let workspace = workspace.clone();
        let comparison = compute(move || failures.compare(&workspace, &state, &script.changes)).await?;
        Ok(failed_upstream::update(&mut self.edit, id, comparison)?)
    }

    pub async fn including(mut self, id: PlanId) -> Result<Self> {
        if self.edit.plan(id).is_err() {
            self.edit.include(self.tx.plan(id).await?.ok_or(Refusal::NoPlan(id))?);
        }
        Ok(self)
    }

    async fn save(&mut self) -> Result<()> {
        // An apply that starts by itself has consequences of its own.
        while let Some(effects) = Some(domain::conclude(&mut self.edit)?).filter(|effects| !effects.is_empty()) {
            for effect in effects {
                self.carry_out(effect).await?;
            }
        }
        for plan in self.edit.take_unsaved() {
            self.tx.plan_put(&plan).await?;
        }
        if let Some(evidence) = self.edit.take_unsaved_evidence() {
            self.edit.workspace.promotion.evidence = if *evidence == Evidence::default() {
                None
            } else {
                Some(self.tx.blob_insert(self.edit.workspace.id, &self.app.store.pack(evidence)).await?)
            };
        }
        if self.edit.workspace.held_jobs != self.as_locked.held_jobs {
            self.tx.held_jobs_put(&self.edit.workspace).await?;
        }
        if self.edit.workspace != self.as_locked {
            self.tx.workspace_update(&self.edit.workspace).await?;
        }
        Ok(())
    }

    async fn carry_out(&mut self, effect: Effect) -> Result<()> {
        let Self { tx, edit, .. } = self;
        match effect {
            Effect::Audit { subject, action, target, detail } => {
                audit::record(tx, &subject, action, Some(&edit.workspace.name), target, detail).await
            }
            Effect::Announce(topic, plan) => self.announce(topic, plan).await,
            Effect::Enqueue(request) => {
                tx.job_insert(request);
                Ok(())
            }
            Effect::Revoke(name) => {
                tx.job_revoke(name);
                Ok(())
            }
            Effect::ShrinkClaims => claims::shrink(tx, &edit.workspace).await,
            Effect::AutoApply(plan) => {
                let around = self.surroundings(plan).await?;
                self.apply_unasked(plan, &around).await
            }
        }
    }

    /// Receivers are not told of speculative plans, on which nobody has to act.
    async fn announce(&mut self, topic: Topic, id: Option<PlanId>) -> Result<()> {
        let workspace = &self.edit.workspace;
        let plan = id.map(|id| self.edit.plan(id)).transpose()?;
        events::measure(topic, workspace, id);
        self.tx.signal(Signal::Event { kind: topic, workspace: workspace.id, plan: id });
        if plan.is_some_and(|plan| plan.kind.is_speculative()) {
            return Ok(());
        }
        for receiver in workspace.settings.notifications.iter().filter(|receiver| receiver.wants(&topic.name())) {
            let event = events::announcement(&self.app.links, topic, workspace, plan);
            let job = Notify { id: Uuid::new_v4(), receiver: receiver.clone(), event };
            self.tx.job_enqueue(&job);
        }
        Ok(())
    }
}

impl std::ops::Deref for Transaction<'_> {
    type Target = Tx;

    fn deref(&self) -> &Tx {
        match self {
            Self::Own(tx) => tx,
            Self::Shared(tx) => tx,
        }
    }
}

impl std::ops::DerefMut for Transaction<'_> {
    fn deref_mut(&mut self) -> &mut Tx {
        match self {
            Self::Own(tx) => tx,
            Self::Shared(tx) => tx,
        }
    }
}

/// The locked workspace's variables, to be changed.
pub async fn own_variables(locked: &mut Locked<'_>) -> Result<Variables> {
    let workspace = &locked.edit.workspace;
    Ok(Variables::clone(&*locked.tx.blob_or_empty(workspace.id, workspace.variables).await?))
}
