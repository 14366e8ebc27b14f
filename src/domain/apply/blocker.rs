//! One reason why a plan is not applied.

use super::partner_not_ready::{PartnerNotReady, Why};
use super::schedule::Schedule;
use crate::domain::policy::freeze::InForce;
use crate::domain::promotion::halt::Halt;
use crate::domain::promotion::readiness::{NotReady, Unready};
use crate::domain::{Caution, PlanId};
use crate::model::BlockerKind;
use crate::readers::JobName;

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
    /// `holder` is `None` for someone who may not view that workspace.
    #[error(
        "{} has yet to bring a change to all instances of {job}",
        .holder.as_ref().map_or("another workspace".to_owned(), |name| format!("the workspace {name:?}"))
    )]
    JobIsHeld { job: JobName, holder: Option<String>, needs_person: bool },
    #[error("its {0} warning needs a person to apply it")]
    Warning(Caution),
    #[error("a source of readers does not answer (readers_unknown), so the plan applies itself only once it does")]
    ReadersUnknown,
    #[error("the verification of plan {0} is still watching the health")]
    Verifying(PlanId),
    #[error("plan {0} failed its verification, and its revert goes first")]
    RevertFirst(PlanId),
    #[error("{0}")]
    Order(Unready),
    #[error("its rollout has not been started")]
    RolloutNotStarted,
    #[error("its rollout has not been started since it halted at {0}")]
    RolloutHalted(Halt),
    #[error("its rollout applies it when its stage comes")]
    RolloutTurn,
    #[error("{} has scheduled it for {:.0}", .0.by, .0.at)]
    Scheduled(Schedule),
    #[error("{0}")]
    HandOver(PartnerNotReady),
}

impl Blocker {
    pub fn kind(&self) -> BlockerKind {
        match self {
            Self::PolicyPending => BlockerKind::Policy,
            Self::GroupApprovals(_) | Self::Approvals(_) | Self::Overwrites => BlockerKind::Approvals,
            Self::Freeze(_) => BlockerKind::Freeze,
            Self::Locked { .. } | Self::Applying { .. } | Self::Unsettled(_) | Self::JobIsHeld { .. } => {
                BlockerKind::Lock
            }
            Self::Warning(_) | Self::ReadersUnknown => BlockerKind::Warning,
            Self::Verifying(_) | Self::RevertFirst(_) => BlockerKind::Verification,
            Self::Order(_) => BlockerKind::Order,
            Self::RolloutNotStarted | Self::RolloutHalted(_) | Self::RolloutTurn => BlockerKind::Rollout,
            Self::Scheduled(_) => BlockerKind::Schedule,
            Self::HandOver(_) => BlockerKind::HandOver,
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
            BlockerKind::HandOver => "hand_over_not_ready",
            BlockerKind::Rollout | BlockerKind::Schedule => "wrong_status",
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
            | Self::ReadersUnknown
            | Self::Applying { .. }
            | Self::Unsettled(_)
            | Self::Verifying(_)
            | Self::RevertFirst(_)
            | Self::Scheduled(_)
            | Self::RolloutTurn => false,
            Self::JobIsHeld { needs_person, .. } => *needs_person,
            Self::Freeze(freeze) => freeze.until.is_none(),
            Self::Order(unready) => unready.needs_person,
            Self::HandOver(partner) => partner.why.needs_person(),
            Self::RolloutHalted(halt) => !halt.ends_by_itself,
        }
    }

    /// Whether a person may apply the plan all the same. Such a blocker stops only what is applied unattended.
    pub fn can_go_ahead(&self) -> bool {
        matches!(self, Self::Overwrites | Self::HandOver(PartnerNotReady { why: Why::Unasked, .. }))
            || matches!(
                self.kind(),
                BlockerKind::Warning | BlockerKind::Verification | BlockerKind::Rollout | BlockerKind::Schedule
            )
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
            Self::JobIsHeld { holder, .. } => holder.as_deref(),
            Self::HandOver(partner) => Some(&partner.workspace),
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
            Self::HandOver(partner) => partner.plan,
            _ => None,
        }
    }
}
