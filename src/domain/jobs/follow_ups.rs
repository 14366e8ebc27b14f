//! The jobs that a change to a workspace can ask for. Any other job is declared beside the code that runs it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::domain::{
    Announcement, Commit, Destination, Job, JobRequest, Notification, Plan, PlanId, Queue, Workspace, WorkspaceId,
};

#[derive(Serialize, Deserialize)]
pub struct MakePlan {
    pub plan: PlanId,
}

impl MakePlan {
    pub fn request_for(plan: &Plan, workspace: &Workspace) -> JobRequest {
        let queue = if plan.is_lone_override() { Queue::Override } else { Self::QUEUE };
        let destination = workspace.plan_destination(plan.kind.goal());
        JobRequest { queue, destination, ..Self { plan: plan.id }.request(None) }
    }
}

impl Job for MakePlan {
    const KIND: &str = "plan";
    const QUEUE: Queue = Queue::Plan;

    fn key(&self) -> String {
        self.plan.to_string()
    }
}

/// Checks an open plan against the policies as they are now.
#[derive(Serialize, Deserialize)]
pub struct JudgePlan {
    pub plan: PlanId,
}

impl Job for JudgePlan {
    const KIND: &str = "judge";
    const QUEUE: Queue = Queue::Plan;

    fn key(&self) -> String {
        self.plan.to_string()
    }
}

/// Surveys an open plan's readers again, until every source has answered.
#[derive(Serialize, Deserialize)]
pub struct AwaitReaders {
    pub plan: PlanId,
}

impl Job for AwaitReaders {
    const KIND: &str = "await_readers";
    const QUEUE: Queue = Queue::Fetch;

    fn key(&self) -> String {
        self.plan.to_string()
    }

    fn destination(&self, workspace: Option<&Workspace>) -> Destination {
        workspace.map(Workspace::destination).unwrap_or_default()
    }
}

#[derive(Serialize, Deserialize)]
pub struct ApplyPlan {
    pub plan: PlanId,
}

impl ApplyPlan {
    pub fn request_for(plan: &Plan, workspace: &Workspace) -> JobRequest {
        let queue = if plan.is_lone_override() { Queue::Override } else { Self::QUEUE };
        let mut destination = workspace.destination();
        if let (Destination::Consul { prometheus, .. }, Some(verify)) = (&mut destination, &plan.verify) {
            prometheus.extend(verify.prometheus.iter().map(|query| query.url.clone()));
        }
        JobRequest { queue, destination, ..Self { plan: plan.id }.request(None) }
    }
}

impl Job for ApplyPlan {
    const KIND: &str = "apply";
    const QUEUE: Queue = Queue::Apply;

    fn key(&self) -> String {
        self.plan.to_string()
    }
}

/// Finds out what an abandoned apply wrote.
#[derive(Serialize, Deserialize)]
pub struct SettleApply {
    pub plan: PlanId,
}

impl Job for SettleApply {
    const KIND: &str = "settle";
    const QUEUE: Queue = Queue::Apply;

    fn key(&self) -> String {
        self.plan.to_string()
    }

    fn destination(&self, workspace: Option<&Workspace>) -> Destination {
        workspace.map(Workspace::destination).unwrap_or_default()
    }
}

/// Watches the health after an apply. If that fails, it sees to it that the revert is planned.
#[derive(Serialize, Deserialize)]
pub struct VerifyApply {
    pub plan: PlanId,
}

impl Job for VerifyApply {
    const KIND: &str = "verify";
    const QUEUE: Queue = Queue::Verify;

    fn key(&self) -> String {
        self.plan.to_string()
    }

    fn destination(&self, workspace: Option<&Workspace>) -> Destination {
        workspace.map(Workspace::destination).unwrap_or_default()
    }
}

/// Starts the applies of rollouts, and those of plans that wait their turn. It runs while there are any.
#[derive(Serialize, Deserialize)]
pub struct Conduct;

impl Job for Conduct {
    const KIND: &str = "conduct";
    const QUEUE: Queue = Queue::Conduct;
}

/// Starts the apply of a plan at the time that was chosen for it.
#[derive(Serialize, Deserialize)]
pub struct ApplyOnTime {
    pub plan: PlanId,
}

impl Job for ApplyOnTime {
    const KIND: &str = "apply_on_time";
    const QUEUE: Queue = Queue::Upkeep;

    fn key(&self) -> String {
        self.plan.to_string()
    }
}

/// Releases the overrides that a plan made, when their time is up.
#[derive(Serialize, Deserialize)]
pub struct ReleaseOnTime {
    pub plan: PlanId,
}

impl Job for ReleaseOnTime {
    const KIND: &str = "release_on_time";
    const QUEUE: Queue = Queue::Upkeep;

    fn key(&self) -> String {
        self.plan.to_string()
    }
}

/// Looks for new values of the secrets that workspaces take from Vault.
#[derive(Serialize, Deserialize)]
pub struct WatchVaults;

impl Job for WatchVaults {
    const KIND: &str = "watch_vaults";
    const QUEUE: Queue = Queue::Upkeep;
}

/// Plans a repair of drift, once backing off allows.
#[derive(Serialize, Deserialize)]
pub struct PlanRepair {
    pub workspace: WorkspaceId,
}

impl Job for PlanRepair {
    const KIND: &str = "plan_drift";
    const QUEUE: Queue = Queue::Upkeep;

    fn key(&self) -> String {
        self.workspace.to_string()
    }

    fn destination(&self, workspace: Option<&Workspace>) -> Destination {
        workspace.map(Workspace::destination).unwrap_or_default()
    }
}

/// Deletes the markers of a workspace that has left a cluster.
#[derive(Serialize, Deserialize)]
pub struct DeleteMarkers {
    pub workspace: WorkspaceId,
    pub cluster: String,
    pub datacenters: Vec<String>,
}

impl Job for DeleteMarkers {
    const KIND: &str = "unmark";
    const QUEUE: Queue = Queue::Upkeep;

    fn key(&self) -> String {
        format!("{}:{}", self.workspace, self.cluster)
    }

    fn destination(&self, _: Option<&Workspace>) -> Destination {
        Destination::of_cluster(&self.cluster)
    }
}

/// Fetches the branches that workspaces follow.
#[derive(Serialize, Deserialize)]
pub struct SyncRepository {
    pub repository: String,
}

impl Job for SyncRepository {
    const KIND: &str = "sync";
    const QUEUE: Queue = Queue::Fetch;

    fn key(&self) -> String {
        self.repository.clone()
    }

    fn destination(&self, _: Option<&Workspace>) -> Destination {
        Destination::Repository(self.repository.clone())
    }
}

/// Tells the forge where a plan stands.
#[derive(Serialize, Deserialize)]
pub struct ReportPlan {
    pub plan: PlanId,
}

impl Job for ReportPlan {
    const KIND: &str = "report";
    const QUEUE: Queue = Queue::Deliver;
    /// So that the reports of one push go together, and the forge is spared the statuses that last only a moment.
    const DELAY: Duration = Duration::from_millis(300);

    fn key(&self) -> String {
        self.plan.to_string()
    }

    fn destination(&self, workspace: Option<&Workspace>) -> Destination {
        let source = workspace.and_then(|workspace| workspace.settings.source.as_ref());
        source.map(|source| Destination::Repository(source.repository.clone())).unwrap_or_default()
    }
}

/// Tells the forge that a commit holds no valid configuration.
#[derive(Serialize, Deserialize)]
pub struct ReportInvalid {
    pub workspace: String,
    pub commit: Commit,
}

impl Job for ReportInvalid {
    const KIND: &str = "report_invalid";
    const QUEUE: Queue = Queue::Deliver;

    fn key(&self) -> String {
        format!("{}:{}", self.workspace, self.commit.id)
    }

    fn destination(&self, _: Option<&Workspace>) -> Destination {
        Destination::Repository(self.commit.repository.clone())
    }
}

/// Rewrites the one comment on a pull request.
#[derive(Serialize, Deserialize)]
pub struct WriteComment {
    pub repository: String,
    pub number: u64,
}

impl Job for WriteComment {
    const KIND: &str = "comment";
    const QUEUE: Queue = Queue::Deliver;

    fn key(&self) -> String {
        format!("{}:{}", self.repository, self.number)
    }

    fn destination(&self, _: Option<&Workspace>) -> Destination {
        Destination::Repository(self.repository.clone())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Notify {
    pub id: Uuid,
    pub receiver: Notification,
    pub event: Announcement,
}

impl Job for Notify {
    const KIND: &str = "notify";
    const QUEUE: Queue = Queue::Deliver;

    fn key(&self) -> String {
        self.id.to_string()
    }

    fn destination(&self, _: Option<&Workspace>) -> Destination {
        Destination::Receiver(self.receiver.host_and_port())
    }
}
