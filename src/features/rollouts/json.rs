//! Rollouts.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{RolloutView, changes};
use crate::domain;
use crate::domain::promotion::halt;
use crate::features::configs::json::Commit;
use crate::features::plans::json::{Blocker, Change, Summary};
use crate::features::verification::json::Verification;
use crate::model::{RolloutStatus, Status};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"workspaces": ["*-web"], "comment": "Raise the timeout"})))]
pub struct NewRollout {
    /// Names, or globs of them.
    pub workspaces: Vec<String>,
    pub comment: Option<String>,
}

/// It has only the workspaces that the caller may view.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Rollout {
    pub id: Uuid,
    pub status: RolloutStatus,
    /// Why it is halted.
    pub reason: Option<String>,
    /// What keeps its next plan from starting while it is running, such as a freeze.
    pub waiting_for: Option<String>,
    /// Each time that it has halted, oldest first.
    pub halts: Vec<Halt>,
    /// Names the changes of all its plans.
    pub revision: String,
    pub stages: Vec<Stage>,
    pub comment: String,
    /// The push that made it.
    pub commit: Option<Commit>,
    pub requested_by: String,
    /// Null unless it is running on someone's start.
    pub started_by: Option<String>,
    pub canceled_by: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// Its page in the dashboard.
    pub url: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Halt {
    pub reason: String,
    /// The plan that it halted at. That may have been made again since.
    pub plan: Option<Uuid>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Stage {
    pub workspaces: Vec<String>,
    /// One for each of `workspaces`.
    pub plans: Vec<StagePlan>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct StagePlan {
    pub id: Uuid,
    pub workspace: String,
    pub status: Status,
    pub summary: Summary,
    pub verification: Option<Verification>,
    /// Without those that only tell of this rollout.
    pub blockers: Vec<Blocker>,
}

/// A change that some of a rollout's plans share. Its `path` is relative to each workspace's common folder, and its
/// `datacenter` is empty unless a plan has several.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct SharedChange {
    #[serde(flatten)]
    pub change: Change,
    pub workspaces: Vec<String>,
    /// Most of the workspaces agree on some change, and few have this one.
    pub odd: bool,
}

impl From<RolloutView> for Rollout {
    fn from(view: RolloutView) -> Self {
        let waiting_for = view.waiting_for();
        let revision = view.revision();
        let stage = |plans: &Vec<domain::Plan>| Stage {
            workspaces: plans.iter().map(|plan| plan.workspace.clone()).collect(),
            plans: plans.iter().map(|plan| StagePlan::of(plan, &view)).collect(),
        };
        let stages = view.stages.iter().map(stage).collect();
        let RolloutView { rollout, status, reason, url, .. } = view;
        let halt = |halt: &halt::Halt| Halt { reason: halt.to_string(), plan: halt.plan.map(|id| id.0), at: halt.at };
        Self {
            id: rollout.id.0,
            status,
            reason,
            waiting_for,
            revision,
            halts: rollout.halts.iter().map(halt).collect(),
            stages,
            comment: rollout.comment,
            commit: rollout.commit.map(Into::into),
            requested_by: rollout.requested_by,
            started_by: rollout.start.map(|start| start.by),
            canceled_by: rollout.canceled_by,
            created_at: rollout.created_at,
            url,
        }
    }
}

impl StagePlan {
    fn of(plan: &domain::Plan, view: &RolloutView) -> Self {
        Self {
            id: plan.id.0,
            workspace: plan.workspace.clone(),
            status: plan.status,
            summary: plan.summary().into(),
            verification: Verification::of(plan),
            blockers: view.blockers_of(plan).iter().map(Into::into).collect(),
        }
    }
}

impl From<changes::SharedChange> for SharedChange {
    fn from(changes::SharedChange { shown, workspaces, is_odd, .. }: changes::SharedChange) -> Self {
        Self { change: shown.into(), workspaces, odd: is_odd }
    }
}
