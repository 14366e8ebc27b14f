//! Work that must survive a restart.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Commit, Notification, PlanId, Summary, Workspace, WorkspaceId};
use crate::model::{Status, VerificationStatus};

#[derive(Clone, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Job {
    Plan {
        plan: PlanId,
    },
    Apply {
        plan: PlanId,
    },
    /// Checks an open plan against the policies as they are now.
    Judge {
        plan: PlanId,
    },
    /// Finds out what an abandoned apply wrote.
    Settle {
        plan: PlanId,
    },
    /// Deletes the markers of a deleted workspace.
    Unmark {
        workspace: WorkspaceId,
        cluster: String,
        datacenters: Vec<String>,
    },
    /// Fetches the branches that workspaces follow.
    Sync {
        repository: String,
    },
    /// Starts a `Sync` every so often, in case a delivery was lost.
    Poll {
        repository: String,
    },
    /// Looks for pull requests whose delivery did not come.
    FindPullRequests {
        repository: String,
    },
    PullRequest {
        repository: String,
        number: u64,
    },
    /// Tells the forge where a plan stands.
    Report {
        plan: PlanId,
    },
    /// Tells the forge that a commit holds no valid configuration.
    ReportInvalid {
        workspace: String,
        commit: Commit,
    },
    /// Tells the forge a commit's overall status.
    ReportCommit {
        repository: String,
        commit: String,
        pull_request: Option<u64>,
    },
    /// Rewrites the one comment on a pull request.
    Comment {
        repository: String,
        number: u64,
    },
    Notify {
        id: Uuid,
        receiver: Notification,
        event: Box<Announcement>,
    },
    /// Plans for drift, once backing off allows.
    PlanDrift {
        workspace: WorkspaceId,
    },
    /// Watches the health after an apply. If that fails, it sees to it that the revert is planned.
    Verify {
        plan: PlanId,
    },
    /// Starts the applies of rollouts, and those of plans that wait their turn. It runs while there are any.
    Conduct,
    /// Watches for drift. It never ends, and its lease makes one server the watcher.
    Watch,
    Prune,
    /// Finds out which cluster names lead to one Consul.
    Recognise,
}

/// Each lane has workers of its own, so that a slow receiver or a long plan holds up no apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Lane {
    Plan,
    Apply,
    Fetch,
    Deliver,
    Upkeep,
    Verify,
}

/// What an announcement is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Topic {
    Plan(Status),
    Progress,
    BreakGlass,
    Verification(VerificationStatus),
    DriftDetected,
    DriftCleared,
    SourceFailed,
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

impl Lane {
    /// How many of its jobs one server runs at once for one destination.
    pub fn share(self) -> usize {
        match self {
            Self::Plan | Self::Deliver | Self::Upkeep => 8,
            Self::Apply => 32,
            // They rest between their readings, and one that has no worker sees no harm.
            Self::Verify => 1000,
            // They take turns at the repository's mirror anyway.
            Self::Fetch => 4,
        }
    }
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
        }
    }
}

impl Job {
    /// Jobs of one name never run at once, and asking twice while one waits is asking once.
    pub fn name(&self) -> String {
        let subject = match self {
            Self::Plan { plan }
            | Self::Apply { plan }
            | Self::Settle { plan }
            | Self::Judge { plan }
            | Self::Report { plan }
            | Self::Verify { plan } => plan.to_string(),
            Self::Unmark { workspace, cluster, .. } => format!("{workspace}:{cluster}"),
            Self::PlanDrift { workspace } => workspace.to_string(),
            Self::Sync { repository } | Self::Poll { repository } | Self::FindPullRequests { repository } => {
                repository.clone()
            }
            Self::PullRequest { repository, number } | Self::Comment { repository, number } => {
                format!("{repository}:{number}")
            }
            Self::ReportInvalid { workspace, commit } => format!("{workspace}:{}", commit.id),
            Self::ReportCommit { repository, commit, pull_request } => {
                format!("{repository}:{commit}:{}", pull_request.unwrap_or_default())
            }
            Self::Notify { id, .. } => id.to_string(),
            Self::Watch | Self::Prune | Self::Recognise | Self::Conduct => String::new(),
        };
        format!("{}:{subject}", self.kind())
    }

    /// What the job may have to wait on, in words. `workspace` is the one whose change has caused it.
    pub fn destination(&self, workspace: Option<&Workspace>) -> String {
        let source = workspace.and_then(|workspace| workspace.settings.source.as_ref());
        match self {
            Self::Plan { .. }
            | Self::Apply { .. }
            | Self::Settle { .. }
            | Self::PlanDrift { .. }
            | Self::Verify { .. } => workspace.map(Workspace::destination).unwrap_or_default(),
            Self::Unmark { cluster, .. } => format!("cluster {cluster}"),
            Self::Sync { repository }
            | Self::FindPullRequests { repository }
            | Self::ReportCommit { repository, .. }
            | Self::PullRequest { repository, .. }
            | Self::Comment { repository, .. }
            | Self::ReportInvalid { commit: Commit { repository, .. }, .. } => format!("repository {repository}"),
            Self::Report { .. } => source.map(|source| format!("repository {}", source.repository)).unwrap_or_default(),
            Self::Notify { receiver, .. } => format!("receiver {}", receiver.host_and_port()),
            Self::Judge { .. } | Self::Poll { .. } | Self::Watch | Self::Prune | Self::Recognise | Self::Conduct => {
                String::new()
            }
        }
    }

    /// The plan that the job makes or applies.
    pub fn plan(&self) -> Option<PlanId> {
        match self {
            Self::Plan { plan } | Self::Apply { plan } => Some(*plan),
            _ => None,
        }
    }

    pub fn kind(&self) -> &'static str {
        self.into()
    }

    pub fn lane(&self) -> Lane {
        match self {
            Self::Plan { .. } | Self::Judge { .. } => Lane::Plan,
            Self::Verify { .. } => Lane::Verify,
            Self::Apply { .. } | Self::Settle { .. } => Lane::Apply,
            Self::Sync { .. } | Self::FindPullRequests { .. } | Self::PullRequest { .. } => Lane::Fetch,
            Self::Report { .. }
            | Self::ReportInvalid { .. }
            | Self::ReportCommit { .. }
            | Self::Comment { .. }
            | Self::Notify { .. } => Lane::Deliver,
            Self::Unmark { .. }
            | Self::Poll { .. }
            | Self::PlanDrift { .. }
            | Self::Watch
            | Self::Prune
            | Self::Recognise
            | Self::Conduct => Lane::Upkeep,
        }
    }
}
