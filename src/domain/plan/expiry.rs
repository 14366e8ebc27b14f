//! When a plan's overrides end by themselves.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::PlanId;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Expiry {
    pub at: Timestamp,
    /// The latest plan that was made to release them.
    pub release: Option<PlanId>,
}
