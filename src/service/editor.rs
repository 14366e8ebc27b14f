//! One transaction on one locked workspace. Every change to a workspace or its plans goes through it.

use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::links::Links;
use super::order::{self, FailuresBefore};
use super::{Checked, CheckedPlan, Error, Result, audit, claims, compute, events};
use crate::domain::blockers::{Blocker, Surroundings};
use crate::domain::evidence::Evidence;
use crate::domain::gates::{self, Applier};
use crate::domain::order::Order;
use crate::domain::verification::Unverified;
use crate::domain::{
    self, Caution, Edit, Effect, Job, Plan, PlanId, Refusal, SYSTEM, Topic, Workspace, WorkspaceId, apply,
    failed_upstream, planning,
};
use crate::model::Diagnostic;
use crate::store::{Lease, Signal, Store, Tx};

#[derive(Clone)]
pub struct Editor {
    pub(super) store: Store,
    pub(super) links: Links,
}

/// What `domain` does to `edit` is stored by the commit, with all that follows from it.
pub struct Locked {
    pub tx: Tx,
    pub edit: Edit,
    as_locked: Workspace,
    editor: Editor,
}

impl Editor {
    pub async fn workspace<P>(&self, checked: &Checked<P>) -> Result<Locked> {
        self.workspace_in(self.store.begin().await?, checked).await
    }

    pub async fn workspace_in<P>(&self, mut tx: Tx, checked: &Checked<P>) -> Result<Locked> {
        let workspace = tx.workspace_lock(checked.id).await?;
        let workspace = workspace.ok_or_else(|| Refusal::NoWorkspace(checked.name.clone()))?;
        self.locked(tx, workspace, &checked.caller().subject).await
    }

    pub async fn plan<P>(&self, checked: &CheckedPlan<P>) -> Result<Locked> {
        let locked = self.lock(checked.workspace(), &checked.caller().subject).await?;
        locked.ok_or(Refusal::NoPlan(checked.id()))?.including(checked.id()).await
    }

    /// `None` if the workspace is gone. It fails unless the lease is still held, and keeps it until the commit.
    pub async fn for_job(&self, lease: &Lease, workspace: WorkspaceId) -> Result<Option<Locked>> {
        let Some(mut locked) = self.lock(workspace, SYSTEM).await? else {
            return Ok(None);
        };
        locked.tx.lease_renew(lease).await?;
        Ok(Some(locked))
    }

    /// `seen` is an earlier reading of the plan.
    pub async fn plan_for_job(&self, lease: &Lease, seen: &Plan) -> Result<Locked> {
        self.for_job(lease, seen.workspace_id).await?.ok_or(Refusal::NoPlan(seen.id))?.including(seen.id).await
    }

    /// Says on a job's plan what the job is held up by.
    pub async fn note_wait(&self, lease: &Lease, id: PlanId, note: Diagnostic) -> Result<()> {
        let seen = self.store.read().plan(id).await?.ok_or(Refusal::NoPlan(id))?;
        let mut locked = self.plan_for_job(lease, &seen).await?;
        planning::note_wait(&mut locked.edit, id, note)?;
        locked.commit().await.map(drop)
    }

    pub async fn lock(&self, id: WorkspaceId, subject: &str) -> Result<Option<Locked>> {
        let mut tx = self.store.begin().await?;
        match tx.workspace_lock(id).await? {
            Some(workspace) => self.locked(tx, workspace, subject).await.map(Some),
            None => Ok(None),
        }
    }

    /// `tx` has locked the workspace already.
    pub async fn locked(&self, mut tx: Tx, workspace: Workspace, subject: &str) -> Result<Locked> {
        let mut plans = tx.plans_unfinished(workspace.id).await?;
        for id in workspace.unverified.iter().flat_map(Unverified::plans) {
            plans.extend(tx.plan(id).await?);
        }
        let evidence = tx.blob_or_empty(workspace.id, workspace.promotion.evidence).await?;
        let edit = Edit::new(workspace.clone(), plans, evidence, subject, Timestamp::now(), || PlanId(Uuid::new_v4()));
        Ok(Locked { tx, edit, as_locked: workspace, editor: self.clone() })
    }
}

impl Locked {
    pub async fn commit(mut self) -> Result<Workspace> {
        self.save().await?;
        self.tx.commit().await?;
        Ok(self.edit.workspace)
    }

    /// Saves the edit, and leaves the transaction open for more.
    pub async fn into_tx(mut self) -> Result<Tx> {
        self.save().await?;
        Ok(self.tx)
    }

    pub async fn surroundings(&mut self, id: PlanId) -> Result<Surroundings> {
        order::surroundings_of(&mut self.tx, &self.edit.workspace, self.edit.plan(id)?).await
    }

    /// Step 1 of an apply. Commit after a refusal too, since the plan may have gained a warning.
    pub async fn start_apply(&mut self, id: PlanId, around: &Surroundings, by: Applier<'_>) -> Result<()> {
        let has_new_warning = self.compare_with_failures(id, &around.order).await?;
        let (workspace, plan) = (&self.edit.workspace, self.edit.plan(id)?);
        gates::may_apply(workspace, plan, around, by, self.edit.now)?;
        if has_new_warning {
            return Err(Refusal::Blocked(Blocker::Warning(Caution::FailedUpstream)).into());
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
        let (workspace, plan) = (&self.edit.workspace, self.edit.plan(id)?);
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
                Some(self.tx.blob_insert(self.edit.workspace.id, &self.editor.store.pack(evidence)).await?)
            };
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
            Effect::Enqueue(job @ Job::Plan { plan }) => {
                let destination = edit.workspace.plan_destination(edit.plan(plan)?.kind.goal());
                Ok(tx.job_insert(&job, Duration::ZERO, &destination).await?)
            }
            Effect::Enqueue(job) => Ok(tx.job_enqueue_for(&job, &edit.workspace).await?),
            Effect::Revoke(job) => Ok(tx.job_revoke(&job).await?),
            Effect::ShrinkClaims => claims::shrink(tx, &edit.workspace).await,
            Effect::AutoApply(plan) => {
                let around = self.surroundings(plan).await?;
                self.apply_unasked(plan, &around).await
            }
        }
    }

    /// Receivers are not told of speculative plans, on which nobody has to act.
    async fn announce(&mut self, topic: Topic, id: Option<PlanId>) -> Result<()> {
        let (workspace, plan) = (&self.edit.workspace, id.map(|id| self.edit.plan(id)).transpose()?);
        events::measure(topic, workspace, id);
        self.tx.signal(Signal::Event { kind: topic, workspace: workspace.id, plan: id });
        if plan.is_some_and(|plan| plan.kind.is_speculative()) {
            return Ok(());
        }
        for receiver in workspace.settings.notifications.iter().filter(|receiver| receiver.wants(&topic.name())) {
            let event = events::announcement(&self.editor.links, topic, workspace, plan);
            let job = Job::Notify { id: Uuid::new_v4(), receiver: receiver.clone(), event: Box::new(event) };
            self.tx.job_enqueue_for(&job, workspace).await?;
        }
        Ok(())
    }
}
