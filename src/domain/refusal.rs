//! Why a rule says no.

use super::PlanId;
use super::apply::blocker::Blocker;
use crate::model::{Diagnostic, Role, Status};
use crate::readers::JobName;

/// Where a variant has a `verb`, it is what was to be done to the plan, such as "approved".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("there is no workspace {0:?}")]
    NoWorkspace(String),
    #[error("there is no plan \"{0}\"")]
    NoPlan(PlanId),
    #[error("this needs the {role} role on {on}")]
    Forbidden { role: Role, on: String },
    #[error("{what} is outside the team {team:?}, so this needs the admin role on all workspaces (*)")]
    OutsideTeam { what: String, team: String },
    #[error("{0}")]
    TeamConflict(String),
    #[error("you asked for this plan, or changed what it is made from, and the workspace does not allow self-approval")]
    SelfApproval,
    #[error("you have approved this plan")]
    AlreadyApproved,
    #[error("a speculative plan is only to look at, and cannot be {verb}")]
    Speculative { verb: &'static str },
    #[error("the plan's status is {status}, so it cannot be {verb}")]
    WrongStatus { status: Status, verb: &'static str },
    #[error("the plan is stale, so it cannot be {verb}; make a new one")]
    Stale { verb: &'static str, causes: Vec<Diagnostic> },
    #[error("the plan is not at that revision, as happens when the database is restored; read it again")]
    RevisionMismatch,
    #[error("{0}")]
    Blocked(Blocker),
    #[error("the plan breaks a policy, so it cannot be {verb}")]
    BreaksPolicy { verb: &'static str, causes: Vec<Diagnostic> },
    #[error("the plan breaks a reader, so it cannot be {verb}")]
    BreaksReader { verb: &'static str, causes: Vec<Diagnostic> },
    #[error("{}", .0.first().map(ToString::to_string).unwrap_or_default())]
    OwnershipConflict(Vec<Diagnostic>),
    #[error("no apply has changed the workspace, so there is nothing to revert")]
    NothingToRevert,
    #[error("only the workspace's last apply can be reverted, and that is plan {0}")]
    NotLastApply(PlanId),
    #[error("the workspace has no configuration yet; upload one first")]
    NoConfiguration,
    #[error(
        "the workspace takes its configuration from branch {branch:?} of {repository:?}, so {what} is refused; push a \
         commit, or make a speculative plan"
    )]
    ManagedByGit { repository: String, branch: String, what: &'static str },
    #[error("the plan has no verification that is waiting for that verdict")]
    NoOpenVerification,
    #[error("the plan is reverted, so its verification cannot be passed; apply the change again")]
    VerificationReverted,
    #[error("the plan has no steps to pause or resume; a later plan may have taken them over, or it needs a verdict")]
    NoSteps,
    #[error(
        "the workspace {0:?} holds back a change that has not passed, which deleting it would let through; mend the \
         change, or take the workspace out of the `after` of the stages that follow it"
    )]
    HoldsBackChange(String),
    #[error("plan {plan} is stepping through {job}; wait for that, or take the job out of `verify.canary.jobs`")]
    StepsUnderWay { plan: PlanId, job: JobName },
    #[error("the policy {0:?} would stop covering the workspace; have it cover the new name first")]
    ShedsPolicy(String),
    #[error(
        "the policy {0:?} would stop covering the keys; apply a destroy plan, hand them over, or ask an admin on *"
    )]
    LeavesPolicyBehind(String),
    #[error("{0}")]
    Exists(String),
    /// A save that was meant for an older version.
    #[error("{0}")]
    Outdated(String),
}

impl Refusal {
    /// Programs rely on these, so none may change.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NoWorkspace(_) | Self::NoPlan(_) => "not_found",
            Self::Forbidden { .. } | Self::OutsideTeam { .. } => "forbidden",
            Self::TeamConflict(_) => "team_conflict",
            Self::SelfApproval => "self_approval",
            Self::AlreadyApproved
            | Self::WrongStatus { .. }
            | Self::NoOpenVerification
            | Self::NoSteps
            | Self::VerificationReverted => "wrong_status",
            Self::Speculative { .. } => "speculative_plan",
            Self::Stale { .. } => "plan_stale",
            Self::RevisionMismatch => "revision_mismatch",
            Self::Blocked(blocker) => blocker.code(),
            Self::BreaksPolicy { .. } => "policy_violation",
            Self::BreaksReader { .. } => "breaks_reader",
            Self::OwnershipConflict(_) => "ownership_conflict",
            Self::NothingToRevert | Self::NotLastApply(_) => "not_revertible",
            Self::HoldsBackChange(_) => "holds_back_change",
            Self::StepsUnderWay { .. } => "workspace_locked",
            Self::ShedsPolicy(_) | Self::LeavesPolicyBehind(_) => "sheds_policy",
            Self::NoConfiguration => "no_configuration",
            Self::ManagedByGit { .. } => "managed_by_git",
            Self::Exists(_) => "already_exists",
            Self::Outdated(_) => "precondition_failed",
        }
    }

    pub fn diagnostics(&self) -> &[Diagnostic] {
        match self {
            Self::Stale { causes: diagnostics, .. }
            | Self::BreaksPolicy { causes: diagnostics, .. }
            | Self::BreaksReader { causes: diagnostics, .. }
            | Self::OwnershipConflict(diagnostics) => diagnostics,
            _ => &[],
        }
    }
}
