//! Why a stage is not ready.

use crate::domain::PlanId;

/// Why a workspace must wait for those before it.
#[derive(Clone, Debug, PartialEq)]
pub struct Unready {
    /// The entry of the waiting workspace's own `after` that leads to the cause.
    pub entry: String,
    /// `None` for someone who may not view that workspace.
    pub cause: Option<RootCause>,
    pub needs_person: bool,
}

/// The earliest stage that is not ready.
#[derive(Clone, Debug, PartialEq)]
pub struct RootCause {
    pub workspace: String,
    pub reason: NotReady,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NotReady {
    #[error("it does not exist; create it, or take it out of `after`")]
    Missing,
    #[error("its source has an error; mend that")]
    SourceError,
    #[error("it is not at the same commit yet")]
    OtherCommit,
    #[error("it is applying plan {0}")]
    Applying(PlanId),
    #[error("the verification of plan {0} is running")]
    Verifying(PlanId),
    #[error("its own plan {0} goes first")]
    PlanOnItsWay(PlanId),
    #[error("its own plan {0} goes first, and waits for a person; see to that")]
    PlanLeftToAPerson(PlanId),
    #[error("plan {0} failed its verification; mend the configuration, or pass that verification")]
    Failed(PlanId),
    #[error("plan {0} failed its verification, and was reverted; mend the configuration")]
    Reverted(PlanId),
    #[error("the verification of plan {0} was inconclusive; give it a verdict")]
    Inconclusive(PlanId),
    #[error("its overrides hide a change that has not passed there; release them, or make the configuration agree")]
    Hidden,
    #[error("{0}; plan and apply it")]
    Unapplied(String),
    #[error("it holds values that have not passed a verification; apply a plan of it with `verify` set")]
    NeverVerified,
}

impl NotReady {
    pub fn needs_person(&self) -> bool {
        !matches!(self, Self::OtherCommit | Self::Applying(_) | Self::Verifying(_) | Self::PlanOnItsWay(_))
    }

    pub fn plan(&self) -> Option<PlanId> {
        match self {
            Self::Applying(plan)
            | Self::Verifying(plan)
            | Self::PlanOnItsWay(plan)
            | Self::PlanLeftToAPerson(plan)
            | Self::Failed(plan)
            | Self::Reverted(plan)
            | Self::Inconclusive(plan) => Some(*plan),
            _ => None,
        }
    }
}

impl std::fmt::Display for Unready {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.cause {
            Some(RootCause { workspace, reason }) => {
                write!(f, "the workspace {workspace:?} comes first, and is not ready: {reason}")
            }
            None => write!(f, "the workspace comes after {:?}, and that or a stage before it is not ready", self.entry),
        }
    }
}
