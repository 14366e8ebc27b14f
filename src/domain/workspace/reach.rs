//! What a workspace without `allowed_prefixes` may reach, besides what it manages and paths that are empty.
//!
//! An admin on `*` can read all of Consul anyway. So what such an admin has written is *vouched* for, and is not confined.

use crate::domain::{Goal, Plan, Workspace};
use crate::model::Status;

impl Workspace {
    pub fn vouch_for_config(&mut self) {
        if let Some(config) = &mut self.config {
            config.is_vouched = true;
            self.reach.vouched_document = Some(config.document);
        }
    }

    pub fn has_vouched_config(&self) -> bool {
        self.config.as_ref().is_some_and(|config| config.is_vouched)
    }

    pub fn has_vouched_variables(&self) -> bool {
        self.reach.unvouched_variables.is_empty()
    }

    pub(super) fn note_reach_of(&mut self, plan: &Plan) {
        if plan.status != Status::Applied || plan.kind.goal() != Goal::Configuration {
            return;
        }
        self.reach.applied_script = plan.outcome.as_ref().map(|outcome| outcome.script);
        // What is still in use is now managed or read. The rest may become another workspace's.
        if plan.inputs.document == self.config.as_ref().map(|config| config.document) {
            self.reach.vouched_document = None;
        }
    }
}
