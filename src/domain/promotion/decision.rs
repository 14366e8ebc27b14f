//! What people have decided about a rollout, which stays on record when its plans are made again.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::{Actor, Permission};
use crate::model::RolloutAction;

#[derive(Clone, Serialize, Deserialize)]
pub struct Decision {
    pub action: RolloutAction,
    pub by: String,
    pub at: Timestamp,
    pub comment: String,
    /// Those whose plans it approved, or made again.
    pub workspaces: Vec<String>,
    pub passed_over: Vec<PassedOver>,
}

/// A plan that an approval of its rollout did not reach.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PassedOver {
    pub workspace: String,
    pub why: String,
}

impl Decision {
    pub fn new(action: RolloutAction, by: &str, comment: String, at: Timestamp) -> Self {
        Self { action, by: by.to_owned(), at, comment, workspaces: Vec::new(), passed_over: Vec::new() }
    }

    /// Without what it says of workspaces that the actor may not view.
    pub fn seen_by(mut self, actor: &Actor) -> Self {
        self.workspaces.retain(|name| actor.can(Permission::View, name));
        self.passed_over.retain(|passed| actor.can(Permission::View, &passed.workspace));
        self
    }
}
