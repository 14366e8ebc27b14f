//! What the event stream and the receivers are told.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::{PlanId, Summary};
use crate::model::{Status, VerificationStatus};

/// What an announcement is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Topic {
    Plan(Status),
    Progress,
    BreakGlass,
    Verification(VerificationStatus),
    DriftDetected,
    DriftCleared,
    SourceFailed,
    ScheduleMissed,
    NotReleased,
    RevertDidNotHelp,
}

impl Topic {
    pub fn name(self) -> String {
        match self {
            Self::Plan(status) => format!("plan.{status}"),
            Self::Progress => "plan.progress".to_owned(),
            Self::Verification(VerificationStatus::Passed) => "plan.verified".to_owned(),
            Self::Verification(status) => format!("plan.verification_{status}"),
            Self::BreakGlass => "plan.break_glass".to_owned(),
            Self::DriftDetected => "drift.detected".to_owned(),
            Self::DriftCleared => "drift.cleared".to_owned(),
            Self::SourceFailed => "source.failed".to_owned(),
            Self::ScheduleMissed => "plan.schedule_missed".to_owned(),
            Self::RevertDidNotHelp => "plan.revert_did_not_help".to_owned(),
            Self::NotReleased => "override.not_released".to_owned(),
        }
    }
}

/// What the event stream and the receivers are told.
#[derive(Clone, Serialize, Deserialize)]
pub struct Announcement {
    pub name: String,
    pub time: Timestamp,
    pub workspace: String,
    pub url: String,
    pub plan: Option<PlanId>,
    pub summary: Option<Summary>,
    pub paths: Option<Vec<String>>,
    /// Writes made, and writes in all.
    pub progress: Option<(usize, usize)>,
}
