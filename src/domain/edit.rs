//! One change to one workspace, by one subject at one time.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;

use super::plan::lifecycle;
use super::promotion::evidence::Evidence;
use super::verification::proof::orders::Replacement;
use super::{Commit, Plan, PlanId, Refusal, Settings, Workspace};
use crate::model::{Status, VerificationStatus};

pub struct Edit {
    pub workspace: Workspace,
    pub subject: String,
    pub now: Timestamp,
    pub(super) new_id: fn() -> PlanId,
    /// Oldest first: those that are being made or are open, and any other that the edit is about.
    plans: Vec<Plan>,
    unsaved: BTreeSet<PlanId>,
    evidence: Arc<Evidence>,
    is_evidence_unsaved: bool,
    events: VecDeque<Event>,
}

/// Something that has happened. What follows from it is in `consequences`.
pub enum Event {
    WorkspaceCreated,
    /// With the workspaces that came directly after it.
    WorkspaceDeleted {
        dependents: Vec<String>,
    },
    Renamed {
        from: String,
    },
    ConfigSaved,
    VariableSet {
        name: String,
        sensitive: bool,
    },
    VariableDeleted {
        name: String,
    },
    /// With what the workspace takes from sets, and now takes otherwise.
    SetChanged {
        set: String,
        names: BTreeSet<String>,
    },
    SettingsChanged {
        old: Box<Settings>,
    },
    /// With the variables whose values in Vault are new.
    SecretsRotated(BTreeSet<String>),
    PoliciesChanged,
    ClusterChanged,
    /// The prefixes that it has from a team are others now.
    TeamChanged,
    DatabaseRestored,
    Locked {
        reason: String,
    },
    Unlocked {
        holder: String,
    },
    OutputsRevealed {
        names: Vec<String>,
    },

    PlanQueued(PlanId),
    PlanMoved(PlanId, Status),
    /// It has changed, and its status has not.
    PlanProgressed(PlanId),
    ApprovalGiven {
        plan: PlanId,
        comment: String,
    },
    /// It has just been made or approved, and lacks no approval.
    PlanCleared(PlanId),
    GlassBroken(PlanId),
    /// A policy has changed since it was judged.
    JudgmentDue(PlanId),
    JudgedAgain {
        plan: PlanId,
        was: Status,
    },
    PlanRejected {
        plan: PlanId,
        comment: String,
    },
    PlanCanceled {
        plan: PlanId,
        was: Status,
    },
    /// The workspace changed while it was being made.
    PlanOvertaken(PlanId),
    /// Each of these three has the time that was chosen.
    Scheduled(PlanId, Timestamp),
    Unscheduled(PlanId, Timestamp),
    ScheduleMissed(PlanId, Timestamp),
    /// The keys that it hands over have changed their workspace.
    KeysMoved(PlanId),
    /// With the copy of the plan that made them.
    OverridesArrived(PlanId),
    HandOverOutdated(PlanId),
    ApplyStarted(PlanId),
    ApplyAbandoned(PlanId),
    /// A batch may be in doubt, although the plan has ended.
    ApplyUnsettled(PlanId),
    ApplyEnded {
        plan: PlanId,
        status: Status,
        writes: usize,
    },
    StateChanged(PlanId),
    /// It would have applied itself, but for a blocker.
    PlanHeldBack(PlanId),
    /// A value that it writes has failed in a stage before it.
    UpstreamFailed(PlanId),
    VerificationStarted(PlanId),
    VerificationEnded(PlanId, VerificationStatus),
    InstanceReplaced {
        plan: PlanId,
        replacement: Box<Replacement>,
    },
    StepsPaused {
        plan: PlanId,
        is_paused: bool,
    },
    /// An operator has passed a canary that has steps left.
    WatchesWaived {
        plan: PlanId,
        comment: String,
    },

    DriftDetected,
    DriftCleared,
    /// With the commit, if it was fetched and is at fault.
    SourceFailed(Option<Commit>),
}

impl Edit {
    pub fn new(
        workspace: Workspace,
        plans: Vec<Plan>,
        evidence: Arc<Evidence>,
        subject: &str,
        now: Timestamp,
        new_id: fn() -> PlanId,
    ) -> Self {
        Self {
            workspace,
            subject: subject.to_owned(),
            now,
            new_id,
            plans,
            unsaved: BTreeSet::new(),
            evidence,
            is_evidence_unsaved: false,
            events: VecDeque::new(),
        }
    }

    pub fn record(&mut self, event: Event) {
        self.events.push_back(event);
    }

    /// Makes one more of the workspace's plans known to the edit.
    pub fn include(&mut self, plan: Plan) {
        if self.plan(plan.id).is_err() {
            self.plans.push(plan);
        }
    }

    pub fn plan(&self, id: PlanId) -> Result<&Plan, Refusal> {
        self.plans.iter().find(|plan| plan.id == id).ok_or(Refusal::NoPlan(id))
    }

    /// The plans that have changed since this was last called.
    pub fn take_unsaved(&mut self) -> Vec<Plan> {
        let unsaved = std::mem::take(&mut self.unsaved);
        self.plans.iter().filter(|plan| unsaved.contains(&plan.id)).cloned().collect()
    }

    /// The evidence, if it has changed since this was last called.
    pub fn take_unsaved_evidence(&mut self) -> Option<Arc<Evidence>> {
        std::mem::take(&mut self.is_evidence_unsaved).then(|| self.evidence.clone())
    }

    pub(super) fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    pub(super) fn change_evidence(&mut self, change: impl FnOnce(&mut Evidence)) {
        change(Arc::make_mut(&mut self.evidence));
        self.workspace.promotion.sum_up(&self.evidence);
        self.is_evidence_unsaved = true;
    }

    pub(super) fn plan_mut(&mut self, id: PlanId) -> Result<&mut Plan, Refusal> {
        let now = self.now;
        let plan = self.plan_to_store(id)?;
        plan.updated_at = now;
        Ok(plan)
    }

    /// For a change that nobody can see, and that therefore leaves `updated_at` alone.
    pub(super) fn plan_to_store(&mut self, id: PlanId) -> Result<&mut Plan, Refusal> {
        let plan = self.plans.iter_mut().find(|plan| plan.id == id).ok_or(Refusal::NoPlan(id))?;
        self.unsaved.insert(id);
        Ok(plan)
    }

    /// Those that could ever be applied, and that `is_wanted` picks.
    pub(super) fn plans_where(&self, is_wanted: impl Fn(&Plan) -> bool) -> Vec<PlanId> {
        self.plans.iter().filter(|plan| !plan.kind.is_speculative() && is_wanted(plan)).map(|plan| plan.id).collect()
    }

    /// Gives each plan the workspace's name.
    pub(super) fn rename_plans(&mut self) {
        for plan in &mut self.plans {
            plan.workspace.clone_from(&self.workspace.name);
            self.unsaved.insert(plan.id);
        }
    }

    pub(super) fn add(&mut self, plan: Plan) {
        self.unsaved.insert(plan.id);
        self.record(Event::PlanMoved(plan.id, plan.status));
        self.plans.push(plan);
    }

    /// The only way in which a status changes.
    pub(super) fn move_to(&mut self, id: PlanId, to: Status) -> Result<&mut Plan, Refusal> {
        let status = self.plan(id)?.status;
        if !lifecycle::allows(status, to) {
            return Err(Refusal::WrongStatus { status, verb: to.into() });
        }
        self.record(Event::PlanMoved(id, to));
        let plan = self.plan_mut(id)?;
        plan.status = to;
        plan.waiting_for = None;
        plan.waits_its_turn = false;
        Ok(plan)
    }

    pub(super) fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }
}
