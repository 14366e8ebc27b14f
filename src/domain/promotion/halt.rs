//! Why a rollout has halted.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::PlanId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Halt {
    /// Empty for someone who may not view it.
    pub workspace: String,
    /// What has happened, and what a person must do about it.
    pub why: String,
    #[serde(default)]
    pub plan: Option<PlanId>,
    /// Another workspace that `why` tells of.
    #[serde(default)]
    pub upstream: Option<String>,
    #[serde(default)]
    pub at: Option<Timestamp>,
    /// No blocker shows its cause once the rollout has stopped, so only another start can tell whether that is over.
    #[serde(default)]
    pub is_cause_hidden: bool,
    /// A push's plan has met an outage, and will be made again. Such a halt is never stored.
    #[serde(skip)]
    pub ends_by_itself: bool,
}

impl Halt {
    pub fn root_cause(&self) -> Option<&str> {
        Some(self.upstream.as_deref().unwrap_or(&self.workspace)).filter(|name| !name.is_empty())
    }
}

impl fmt::Display for Halt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.workspace {
            "" => f.write_str("a workspace that you may not view"),
            workspace => write!(f, "{workspace}: {}", self.why),
        }
    }
}
