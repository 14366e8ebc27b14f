//! Why a plan is not applied.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::domain::blockers;
use crate::model::BlockerKind;

/// One thing that keeps a plan from being applied now.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Blocker {
    pub kind: BlockerKind,
    /// The root cause, and what to do about it.
    pub message: String,
    /// If false, it clears by itself.
    pub needs_person: bool,
    /// It stops only what is applied unattended, so a person may apply the plan all the same.
    pub can_go_ahead: bool,
    /// The other workspace that is the root cause, if the caller may view it.
    pub workspace: Option<String>,
    /// The other plan that is the root cause.
    pub plan: Option<Uuid>,
}

impl From<&blockers::Blocker> for Blocker {
    fn from(blocker: &blockers::Blocker) -> Self {
        Self {
            kind: blocker.kind(),
            message: blocker.to_string(),
            needs_person: blocker.needs_person(),
            can_go_ahead: blocker.can_go_ahead(),
            workspace: blocker.workspace().map(str::to_owned),
            plan: blocker.plan().map(|id| id.0),
        }
    }
}
