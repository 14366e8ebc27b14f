//! Why a plan is not applied. Auto-apply, rollouts, the API, the command line and the dashboard all ask here.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::order::{NotReady, Order, Unready};
use super::rollout::{Halt, Rollout};
use super::window::{self, InForce};
use super::{Actor, Caution, Permission, Plan, PlanId, RolloutId, RunningApply, Workspace, judgment};
use crate::model::{BlockerKind, Status, VerificationStatus};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Blocker {
    #[error("a policy has just changed, and the plan is being checked against it; try again shortly")]
    PolicyPending,
    /// With how many from which groups, in words.
    #[error("the plan needs more approvals: {0}")]
    GroupApprovals(String),
    #[error("the plan needs {0} more approval{s}", s = if *.0 == 1 { "" } else { "s" })]
    Approvals(usize),
    #[error("the plan overwrites what was written outside kvplan, so it applies itself only once a person approves it")]
    Overwrites,
    #[error("{0}")]
    Freeze(InForce),
    #[error("{holder} has locked the workspace: {reason}")]
    Locked { holder: String, reason: String },
    #[error("{by} is applying plan {plan}")]
    Applying { plan: PlanId, by: String },
    #[error("plan {0} was abandoned, and what it wrote is unknown until Consul answers")]
    Unsettled(PlanId),
    #[error("its {0} warning needs a person to apply it")]
    Warning(Caution),
    #[error("the verification of plan {0} is still watching the health")]
    Verifying(PlanId),
    #[error("plan {0} failed its verification, and its revert goes first")]
    RevertFirst(PlanId),
    #[error("{0}")]
    Order(Unready),
    #[error("its rollout has not been started")]
    RolloutNotStarted,
    #[error("its rollout is halted at {0}")]
    RolloutHalted(Halt),
    #[error("its rollout applies it when its stage comes")]
    RolloutTurn,
}

/// What the blockers need to know beyond a plan's own workspace.
#[derive(Default)]
pub struct Surroundings {
    pub order: Order,
    /// Those of the plans that are asked about.
    pub rollouts: BTreeMap<RolloutId, Rollout>,
}

/// All that keeps the plan from being applied now, in the order in which refusals name them.
pub fn of_plan(workspace: &Workspace, plan: &Plan, around: &Surroundings, now: Timestamp) -> Vec<Blocker> {
    if !plan.status.is_open() || plan.kind.is_speculative() {
        return Vec::new();
    }
    let rollout = around.rollout_of(plan);
    let start = rollout.and_then(|rollout| rollout.start.as_ref());
    let applies_itself = start.is_none() && plan.wants_to_apply_itself(&workspace.settings);
    let mut blockers = Vec::new();

    // No policy could stop an automatic revert, so that one need not wait to be judged.
    if judgment::is_due(workspace, plan) && !plan.kind.is_recovery() {
        blockers.push(Blocker::PolicyPending);
    }
    blockers.extend(lacking_approval(workspace, plan, applies_itself));
    if !plan.passes_freezes_and_groups() {
        blockers.extend(window::in_force(&workspace.policies, now).map(Blocker::Freeze));
    }
    blockers.extend(locks(workspace));
    if applies_itself {
        blockers.extend(plan.cautions.iter().copied().map(Blocker::Warning));
    } else if start.is_some_and(|start| plan.failed_upstream.since > start.at) {
        // Whoever started the rollout has accepted only the warnings that it had then.
        blockers.push(Blocker::Warning(Caution::FailedUpstream));
    }
    if (applies_itself || start.is_some()) && !plan.kind.is_recovery() {
        let is_waited_for =
            |blocker: &Blocker| plan.kind.applies_configuration() || matches!(blocker, Blocker::RevertFirst(_));
        blockers.extend(verification(workspace).filter(is_waited_for));
    }
    if plan.kind.applies_configuration() {
        blockers.extend(around.order.unready_for(workspace).map(Blocker::Order));
    }
    blockers.extend(rollout.and_then(|rollout| of_rollout(rollout, plan)));
    blockers
}

/// The blockers of the workspace's open plan. Without one, those that its next plan would meet.
pub fn of_workspace(workspace: &Workspace, open: Option<&Plan>, around: &Surroundings, now: Timestamp) -> Vec<Blocker> {
    if let Some(plan) = open {
        return of_plan(workspace, plan, around, now);
    }
    let mut blockers = Vec::from_iter(window::in_force(&workspace.policies, now).map(Blocker::Freeze));
    blockers.extend(locks(workspace));
    blockers.extend(verification(workspace));
    if !workspace.is_desired_applied() {
        blockers.extend(around.order.unready_for(workspace).map(Blocker::Order));
    }
    blockers
}

impl Surroundings {
    pub fn rollout_of(&self, plan: &Plan) -> Option<&Rollout> {
        self.rollouts.get(&plan.rollout?)
    }
}

impl Blocker {
    pub fn kind(&self) -> BlockerKind {
        match self {
            Self::PolicyPending => BlockerKind::Policy,
            Self::GroupApprovals(_) | Self::Approvals(_) | Self::Overwrites => BlockerKind::Approvals,
            Self::Freeze(_) => BlockerKind::Freeze,
            Self::Locked { .. } | Self::Applying { .. } | Self::Unsettled(_) => BlockerKind::Lock,
            Self::Warning(_) => BlockerKind::Warning,
            Self::Verifying(_) | Self::RevertFirst(_) => BlockerKind::Verification,
            Self::Order(_) => BlockerKind::Order,
            Self::RolloutNotStarted | Self::RolloutHalted(_) | Self::RolloutTurn => BlockerKind::Rollout,
        }
    }

    /// The code of the refusal. Programs rely on these, so none may change.
    pub fn code(&self) -> &'static str {
        match self.kind() {
            BlockerKind::Policy => "policy_pending",
            BlockerKind::Approvals | BlockerKind::Warning => "approval_required",
            BlockerKind::Freeze => "frozen",
            BlockerKind::Lock | BlockerKind::Verification => "workspace_locked",
            BlockerKind::Order => "upstream_not_ready",
            BlockerKind::Rollout => "wrong_status",
        }
    }

    /// If not, it clears by itself.
    pub fn needs_person(&self) -> bool {
        match self {
            Self::GroupApprovals(_)
            | Self::Approvals(_)
            | Self::Overwrites
            | Self::Locked { .. }
            | Self::Warning(_)
            | Self::RolloutNotStarted => true,
            Self::PolicyPending
            | Self::Applying { .. }
            | Self::Unsettled(_)
            | Self::Verifying(_)
            | Self::RevertFirst(_)
            | Self::RolloutTurn => false,
            Self::Freeze(freeze) => freeze.until.is_none(),
            Self::Order(unready) => unready.needs_person,
            Self::RolloutHalted(halt) => !halt.ends_by_itself,
        }
    }

    /// Whether a person may apply the plan all the same. Such a blocker stops only what is applied unattended.
    pub fn can_go_ahead(&self) -> bool {
        *self == Self::Overwrites
            || matches!(self.kind(), BlockerKind::Warning | BlockerKind::Verification | BlockerKind::Rollout)
    }

    /// Whether it refuses the start of a rollout whose next stage has the plan. A start waits out the others.
    pub fn keeps_rollout_from_starting(&self) -> bool {
        !self.can_go_ahead() && (self.needs_person() || self.kind() == BlockerKind::Freeze)
    }

    /// The other workspace that is the root cause.
    pub fn workspace(&self) -> Option<&str> {
        match self {
            Self::Order(unready) => unready.cause.as_ref().map(|cause| &*cause.workspace),
            Self::RolloutHalted(halt) => halt.root_cause(),
            _ => None,
        }
    }

    /// The other plan that is the root cause.
    pub fn plan(&self) -> Option<PlanId> {
        match self {
            Self::Applying { plan, .. } | Self::Unsettled(plan) | Self::Verifying(plan) | Self::RevertFirst(plan) => {
                Some(*plan)
            }
            Self::Order(unready) => unready.cause.as_ref().map(|cause| &cause.reason).and_then(NotReady::plan),
            Self::RolloutHalted(halt) => halt.plan,
            _ => None,
        }
    }

    /// Without what it says of workspaces that the actor may not view.
    pub fn seen_by(self, actor: &Actor) -> Self {
        match self {
            Self::Order(mut unready) => {
                unready.cause.take_if(|cause| !actor.can(Permission::View, &cause.workspace));
                Self::Order(unready)
            }
            Self::RolloutHalted(halt) => Self::RolloutHalted(halt.seen_by(actor)),
            other => other,
        }
    }
}

fn lacking_approval(workspace: &Workspace, plan: &Plan, applies_itself: bool) -> Option<Blocker> {
    let settings = &workspace.settings;
    if let Some(lacking) = plan.lacking_groups_in_words(settings) {
        return Some(Blocker::GroupApprovals(lacking));
    }
    let lacking = plan.lacking_approvals(settings);
    if lacking > 0 || plan.status != Status::Approved {
        return Some(Blocker::Approvals(lacking.max(1)));
    }
    (applies_itself && plan.overwrites_unseen(settings)).then_some(Blocker::Overwrites)
}

fn locks(workspace: &Workspace) -> impl Iterator<Item = Blocker> {
    let apply = workspace.apply.as_ref().map(|RunningApply { plan, by, abandoned, .. }| match abandoned {
        true => Blocker::Unsettled(*plan),
        false => Blocker::Applying { plan: *plan, by: by.clone() },
    });
    workspace.freeze.as_ref().map(|lock| lock.blocker()).into_iter().chain(apply)
}

fn verification(workspace: &Workspace) -> Option<Blocker> {
    let unverified = workspace.unverified.as_ref()?;
    if unverified.revert_tries.is_some() {
        return Some(Blocker::RevertFirst(unverified.plan));
    }
    (unverified.status == VerificationStatus::Running).then_some(Blocker::Verifying(unverified.plan))
}

fn of_rollout(rollout: &Rollout, plan: &Plan) -> Option<Blocker> {
    if let Some(halt) = &rollout.halt {
        Some(Blocker::RolloutHalted(halt.clone()))
    } else if rollout.start.is_some() {
        Some(Blocker::RolloutTurn)
    } else if rollout.goes_by_itself() && !plan.awaits_start() {
        None
    } else {
        Some(Blocker::RolloutNotStarted)
    }
}
