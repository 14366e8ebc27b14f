//! A person's verdict on a plan, or on its verification.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub subject: String,
    pub comment: String,
    pub time: Timestamp,
    /// Those that the subject was in at the time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
}
