//! Why the keys of a hand-over cannot move yet.

use crate::domain::PlanId;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the plan hands keys over together with the workspace {workspace:?}, {why}")]
pub struct PartnerNotReady {
    pub workspace: String,
    pub plan: Option<PlanId>,
    pub why: Why,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Why {
    #[error("which has changed since, so the plan is about to go stale")]
    Changed,
    #[error("whose plan is being made")]
    Planning,
    #[error("which has no open plan that does its part; mend it if need be, and plan it again")]
    NoPlan,
    #[error("whose plan needs approval too")]
    Unapproved,
    #[error("whose plan nobody has approved or asked to apply; approve it, or apply this one as an operator of both")]
    Unasked,
    #[error("which is frozen")]
    Frozen { has_end: bool },
    #[error("which is locked")]
    Locked,
    #[error("and waits for an apply, a verification or a policy's check")]
    Busy,
    #[error("and the giver's canary has stopped midway; revert its change, or pass it, before its keys leave")]
    Undelivered,
    #[error("and the keys have yet to move; try again shortly")]
    NotMoved,
}

impl Why {
    pub fn needs_person(self) -> bool {
        matches!(
            self,
            Self::NoPlan
                | Self::Unapproved
                | Self::Unasked
                | Self::Locked
                | Self::Undelivered
                | Self::Frozen { has_end: false }
        )
    }
}
