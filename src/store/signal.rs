//! A signal is a hint that is sent when its transaction commits. The truth is always in the tables.

use serde::{Deserialize, Serialize};

use crate::domain::{PlanId, Queue, Topic, WorkspaceId};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Signal {
    /// A job of the queue has been asked for, or put off.
    Job(Queue),
    JobDone(Queue),
    /// The workspace was made, changed or deleted.
    Workspace(WorkspaceId),
    Event {
        kind: Topic,
        workspace: WorkspaceId,
        plan: Option<PlanId>,
    },
    /// A token or a session has been ended.
    Revoked,
    /// Signals may have been lost, so look at everything again.
    Missed,
}

impl Signal {
    /// Whether the plan may have changed.
    pub fn is_about(&self, id: PlanId) -> bool {
        matches!(self, Self::Missed) || matches!(self, Self::Event { plan, .. } if *plan == Some(id))
    }
}
