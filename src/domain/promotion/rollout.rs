//! A rollout: one plan for each of several workspaces, in stages. Its status follows from those plans.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::decision::Decision;
use super::halt::Halt;
use crate::domain::apply::schedule::Schedule;
use crate::domain::{Actor, Commit, Permission, Plan, PlanId, RolloutId, Workspace};
use crate::model::{Code, Diagnostic, RolloutAction, RolloutMode, RolloutStatus, Status, VerificationStatus};

const MOST_HALTS: usize = 100;
const MOST_DECISIONS: usize = 500;

#[derive(Clone, Serialize, Deserialize)]
pub struct Rollout {
    pub id: RolloutId,
    pub created_at: Timestamp,
    pub requested_by: String,
    pub comment: String,
    #[serde(default)]
    pub mode: RolloutMode,
    /// The rollout that it undoes.
    #[serde(default)]
    pub reverts: Option<RolloutId>,
    /// The push that made it.
    pub commit: Option<Commit>,
    /// Each of its plans is asked for with `break_readers`.
    #[serde(default)]
    pub break_readers: bool,
    /// Workspaces' names.
    pub stages: Vec<Vec<String>>,
    /// Set from a start until the rollout ends or halts.
    pub start: Option<Start>,
    /// A start that waits for its time.
    #[serde(default)]
    pub scheduled: Option<ScheduledStart>,
    /// Set from a halt until someone starts the rollout again.
    pub halt: Option<Halt>,
    /// Every halt so far, oldest first.
    #[serde(default)]
    pub halts: Vec<Halt>,
    pub canceled_by: Option<String>,
    /// Oldest first.
    #[serde(default)]
    pub decisions: Vec<Decision>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Start {
    pub by: String,
    #[serde(default)]
    pub at: Option<Timestamp>,
    /// The plans that it was started with. No other is applied in their name.
    pub revisions: BTreeMap<PlanId, String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ScheduledStart {
    pub schedule: Schedule,
    pub start: Start,
}

/// Each workspace's newest plan in the rollout. One that has been deleted has none.
#[derive(Clone, Default)]
pub struct Plans(BTreeMap<String, Arc<Plan>>);

impl Plans {
    pub fn get(&self, workspace: &str) -> Option<&Plan> {
        self.0.get(workspace).map(Arc::as_ref)
    }

    /// In the order of their workspaces' names.
    pub fn iter(&self) -> impl Iterator<Item = &Plan> {
        self.0.values().map(Arc::as_ref)
    }

    pub fn remove(&mut self, workspace: &str) -> Option<Arc<Plan>> {
        self.0.remove(workspace)
    }
}

/// Of a workspace's plans, the last is kept.
impl FromIterator<Arc<Plan>> for Plans {
    fn from_iter<I: IntoIterator<Item = Arc<Plan>>>(plans: I) -> Self {
        Self(plans.into_iter().map(|plan| (plan.workspace.clone(), plan)).collect())
    }
}

impl Rollout {
    pub fn status(&self, plans: &Plans) -> RolloutStatus {
        let next = self.next_stage(plans);
        // Deleting the workspace that it halted at does not make its change a good one.
        let is_halt_over = self.halt.as_ref().is_none_or(|halt| plans.get(&halt.workspace).is_some());
        let is_waiting = self.goes_by_itself() && next.iter().all(|plan| plan.waits_its_turn);
        if self.canceled_by.is_some() {
            RolloutStatus::Canceled
        } else if next.is_empty() && is_halt_over {
            let is_overtaken = plans.iter().any(|plan| self.is_overtaken(plan));
            if is_overtaken { RolloutStatus::Canceled } else { RolloutStatus::Done }
        } else if plans.iter().any(|plan| plan.status.is_being_made()) {
            RolloutStatus::Planning
        } else if self.why_halted(plans).is_some() {
            RolloutStatus::Halted
        } else if self.start.is_some() || plans.iter().any(is_under_way) || is_waiting {
            RolloutStatus::Running
        } else {
            RolloutStatus::Planned
        }
    }

    /// Whether its plans apply themselves as their settings say. That is so for a push's, until its first halt.
    pub fn goes_by_itself(&self) -> bool {
        let is_taken_in_hand = self.start.is_some() || self.canceled_by.is_some();
        let was_scheduled = self.decisions.iter().any(|decision| decision.action == RolloutAction::Schedule);
        self.commit.is_some() && !is_taken_in_hand && !was_scheduled && self.halt.is_none() && self.halts.is_empty()
    }

    /// Whether anything can be applied in its name.
    pub fn is_active(&self) -> bool {
        self.start.is_some() || self.goes_by_itself()
    }

    /// What is wrong with a plan now comes before the halt on record, whose cause may be over.
    pub fn why_halted(&self, plans: &Plans) -> Option<Halt> {
        self.halt_at_a_plan(plans).or_else(|| self.halt.clone())
    }

    /// The first plan that has gone wrong, and that the rollout cannot go on with as it is. A repair does all else first.
    pub fn halt_at_a_plan(&self, plans: &Plans) -> Option<Halt> {
        let has_more_to_do = plans.iter().any(|plan| plan.status.is_open() || plan.status.is_running());
        if self.mode == RolloutMode::Repair && self.halt.is_none() && has_more_to_do {
            return None;
        }
        self.stages.iter().flatten().filter_map(|name| plans.get(name)).find_map(|plan| self.halt_at(plan))
    }

    /// Nothing more is ever applied in its name.
    pub fn cancel(&mut self, decision: Decision) {
        self.start = None;
        self.scheduled = None;
        self.canceled_by = Some(decision.by.clone());
        self.record(decision);
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        let halts = self.halt.iter_mut().chain(&mut self.halts);
        let in_halts = halts.flat_map(|halt| halt.upstream.iter_mut().chain([&mut halt.workspace]));
        let in_decisions = self.decisions.iter_mut().flat_map(|decision| {
            decision.workspaces.iter_mut().chain(decision.passed_over.iter_mut().map(|passed| &mut passed.workspace))
        });
        for name in self.stages.iter_mut().flatten().chain(in_halts).chain(in_decisions).filter(|name| *name == from) {
            to.clone_into(name);
        }
    }

    pub fn record(&mut self, decision: Decision) {
        self.decisions.push(decision);
        self.decisions.drain(..self.decisions.len().saturating_sub(MOST_DECISIONS));
    }

    /// The plans that are not through, of the first stage that has any. A repair waits for no stage.
    pub fn next_stage<'a>(&self, plans: &'a Plans) -> Vec<&'a Plan> {
        let is_left = |plan: &&Plan| !is_through(plan) && !self.is_overtaken(plan);
        let left =
            |stage: &Vec<String>| Vec::from_iter(stage.iter().filter_map(|name| plans.get(name)).filter(is_left));
        if self.mode == RolloutMode::Repair {
            return self.stages.iter().flat_map(left).collect();
        }
        self.stages.iter().map(left).find(|left| !left.is_empty()).unwrap_or_default()
    }

    /// Nothing more is applied in its name until someone starts it.
    pub fn halt(&mut self, halt: Halt, now: Timestamp) {
        let halt = Halt { at: halt.at.or(Some(now)), ends_by_itself: false, ..halt };
        if self.halts.last().is_none_or(|last| (last.plan, &last.why) != (halt.plan, &halt.why)) {
            self.halts.push(halt.clone());
            self.halts.drain(..self.halts.len().saturating_sub(MOST_HALTS));
        }
        self.start = None;
        self.scheduled = None;
        self.halt = Some(halt);
    }

    /// Someone takes the rollout in hand. Why it was halted stays on record.
    pub fn end_halt(&mut self, plans: &Plans, now: Timestamp) {
        if let Some(halt) = self.why_halted(plans) {
            self.halt(halt, now);
        }
        self.halt = None;
    }

    /// A newer push has taken the workspace over, which needs nobody's attention.
    fn is_overtaken(&self, plan: &Plan) -> bool {
        self.goes_by_itself() && plan.status == Status::Stale && plan.applied_by.is_none()
    }

    pub(super) fn halt_at(&self, plan: &Plan) -> Option<Halt> {
        let is_replaced = !is_through(plan) && self.start.as_ref().is_some_and(|start| !start.covers(plan));
        let is_superseded = |diagnostic: &Diagnostic| diagnostic.code == Code::Superseded;
        let why = match (plan.status, &plan.verification) {
            (_, Some(found)) if found.status == VerificationStatus::Failed => {
                let remedy = if found.revert.is_some() { "" } else { " or pass the verification," };
                format!("{}; mend the configuration,{remedy} and start the rollout again", found.in_words())
            }
            (_, Some(found)) if found.status == VerificationStatus::Inconclusive => {
                format!("{}; give it a verdict, and start the rollout again", found.in_words())
            }
            (Status::Errored, _) if self.mode == RolloutMode::Revert && plan.diagnostics.iter().any(is_superseded) => {
                "another apply has followed the one to undo; cancel this rollout, and ask for a pinned revert"
                    .to_owned()
            }
            _ if plan.status.has_ended_badly() && !self.is_overtaken(plan) => {
                let cause = plan.diagnostics.iter().find(|diagnostic| diagnostic.is_error());
                let code = cause.map(|cause| format!(" ({})", cause.code)).unwrap_or_default();
                format!("its plan is {}{code}; start the rollout again to make a new one", plan.status)
            }
            _ if is_replaced => "its plan was made again; review it, and start the rollout again".to_owned(),
            _ => return None,
        };
        let ends_by_itself = self.goes_by_itself() && plan.is_push_that_met_an_outage();
        Some(Halt { ends_by_itself, ..Halt::new(plan, why) })
    }
}

impl Start {
    pub fn new(by: &str, plans: &Plans, now: Timestamp) -> Self {
        let left = plans.iter().filter(|plan| !is_through(plan));
        let revisions = left.filter_map(|plan| Some((plan.id, plan.revision()?))).collect();
        Self { by: by.to_owned(), at: Some(now), revisions }
    }

    pub fn covers(&self, plan: &Plan) -> bool {
        plan.revision().is_some_and(|revision| self.revisions.get(&plan.id) == Some(&revision))
    }
}

impl Halt {
    pub fn new(plan: &Plan, why: String) -> Self {
        Self { workspace: plan.workspace.clone(), why, plan: Some(plan.id), ..Self::default() }
    }

    /// Without what it says of workspaces that the actor may not view.
    pub fn seen_by(self, actor: &Actor) -> Self {
        if !actor.can(Permission::View, &self.workspace) {
            Self { at: self.at, ends_by_itself: self.ends_by_itself, ..Self::default() }
        } else if self.upstream.as_ref().is_some_and(|name| !actor.can(Permission::View, name)) {
            Self {
                why: "a workspace before it, which you may not view, is not ready".to_owned(),
                upstream: None,
                ..self
            }
        } else {
            self
        }
    }
}

/// Whether later stages may follow it.
pub fn is_through(plan: &Plan) -> bool {
    matches!(plan.status, Status::Applied | Status::NoChanges)
        && plan.verification_status().is_none_or(|status| status == VerificationStatus::Passed)
}

pub fn is_under_way(plan: &Plan) -> bool {
    plan.status == Status::Applying || plan.verification_status() == Some(VerificationStatus::Running)
}

/// Whether the rollout can go on only with a new plan in this one's place.
pub fn must_be_made_again(plan: &Plan, workspace: &Workspace) -> bool {
    if !matches!(plan.status, Status::Applied | Status::NoChanges) || !plan.kind.applies_configuration() {
        return plan.status.has_ended_badly();
    }
    let awaits_verdict = workspace.unverified.as_ref().is_some_and(|it| it.judged().contains(&plan.id));
    !workspace.is_desired_applied() || !(is_through(plan) || awaits_verdict) || workspace.needs_verification_by(plan)
}
