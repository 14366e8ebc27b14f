//! What a workspace without `allowed_prefixes` may reach, besides what it manages and paths that are empty.
//!
//! An admin on `*` can read all of Consul anyway. So what such an admin has written is *vouched* for, and is not confined.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Blob, Goal, Plan, Workspace};
use crate::model::{Document, Script, Status};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Reach {
    /// The last configuration that was vouched for. Its paths stay in reach through others' edits, until the next apply.
    pub vouched_document: Option<Blob<Document>>,
    /// The variables that someone else has set. Any of them could steer a path.
    pub unvouched_variables: BTreeSet<String>,
    /// That of the last apply of a configuration, for what it read.
    pub applied_script: Option<Blob<Script>>,
}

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
