//! The addresses that statuses, notifications and answers point people to.

use std::sync::Arc;

use crate::domain::{PlanId, RolloutId};

#[derive(Clone)]
pub struct Links(Arc<str>);

impl Links {
    pub fn new(public_url: &str) -> Self {
        Self(public_url.into())
    }

    /// Without a slash at the end.
    pub fn root(&self) -> &str {
        &self.0
    }

    pub fn plan(&self, plan: PlanId) -> String {
        format!("{}/plans/{plan}", self.0)
    }

    pub fn rollout(&self, rollout: RolloutId) -> String {
        format!("{}/rollouts/{rollout}", self.0)
    }

    pub fn workspace(&self, name: &str) -> String {
        format!("{}/workspaces/{name}", self.0)
    }

    pub fn hook(&self, repository: &str) -> String {
        format!("{}/v1/repositories/{repository}/hook", self.0)
    }
}
