//! Rollouts.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::making::RolloutRequest;
use super::oddities::Oddness;
use super::{RolloutView, changes};
use crate::domain;
use crate::domain::promotion::{decision, halt};
use crate::features::configs::json::Commit;
use crate::features::plans::json::{Blocker, Change, Schedule, Summary};
use crate::features::verification::json::Verification;
use crate::model::{RolloutAction, RolloutMode, RolloutStatus, Status};

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"workspaces": ["*-web"], "comment": "Raise the timeout"})))]
pub struct NewRollout {
    /// Names, or globs of them.
    #[serde(default)]
    pub workspaces: Vec<String>,
    pub comment: Option<String>,
    /// Makes `breaks_reader` a warning in each of its plans.
    pub break_readers: Option<bool>,
    /// `repair` puts back what was applied, and nothing else. It is `revert` by default if `revert` is given.
    pub mode: Option<RolloutMode>,
    /// The rollout to undo, in place of `workspaces`. What it has yet to apply is canceled.
    /// A unique start of the id will do.
    pub revert: Option<String>,
    /// Has a revert hold the old values as overrides.
    pub pin: Option<bool>,
    /// Has a repair also delete the keys under an owned prefix that were never applied.
    pub delete_strays: Option<bool>,
    /// Has each plan of a repair or a pinned revert count as approved. It needs `responder`, and a `comment`.
    pub break_glass: Option<bool>,
}

/// It has only the workspaces that the caller may view.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Rollout {
    pub id: Uuid,
    pub status: RolloutStatus,
    pub mode: RolloutMode,
    /// The rollout that it undoes.
    pub revert: Option<Uuid>,
    /// The counts of all its plans together.
    pub summary: Summary,
    /// A start that waits for its time.
    pub schedule: Option<Schedule>,
    /// Why it is halted.
    pub reason: Option<String>,
    /// What keeps its next plan from starting while it is running, such as a freeze.
    pub waiting_for: Option<String>,
    /// Each time that it has halted, oldest first.
    pub halts: Vec<Halt>,
    /// What people have decided about it, oldest first.
    pub decisions: Vec<RolloutDecision>,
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
pub struct RolloutDecision {
    pub action: RolloutAction,
    pub subject: String,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub comment: String,
    /// Those whose plans it approved, or made again.
    pub workspaces: Vec<String>,
    /// The plans that an approval did not reach.
    pub passed_over: Vec<PassedOver>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PassedOver {
    pub workspace: String,
    pub reason: String,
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
    /// One of `workspaces` is unlike most of its stage in having this change.
    pub odd: bool,
    /// The workspaces that leave the key alone, although most of their stage change it.
    pub lacking_in: Vec<String>,
}

impl From<NewRollout> for RolloutRequest {
    fn from(new: NewRollout) -> Self {
        let usual = if new.revert.is_some() { RolloutMode::Revert } else { RolloutMode::Normal };
        Self {
            mode: new.mode.unwrap_or(usual),
            workspaces: new.workspaces,
            comment: new.comment.unwrap_or_default(),
            revert: new.revert,
            pin: new.pin.unwrap_or(false),
            deletes_strays: new.delete_strays.unwrap_or(false),
            break_readers: new.break_readers.unwrap_or(false),
            break_glass: new.break_glass.unwrap_or(false),
        }
    }
}

impl From<RolloutView> for Rollout {
    fn from(view: RolloutView) -> Self {
        let waiting_for = view.waiting_for();
        let revision = view.revision();
        let summary = view.summary().into();
        let stage = |plans: &Vec<Arc<domain::Plan>>| Stage {
            workspaces: plans.iter().map(|plan| plan.workspace.clone()).collect(),
            plans: plans.iter().map(|plan| StagePlan::of(plan, &view)).collect(),
        };
        let stages = view.stages.iter().map(stage).collect();
        let RolloutView { rollout, status, reason, url, .. } = view;
        let halt = |halt: &halt::Halt| Halt { reason: halt.to_string(), plan: halt.plan.map(|id| id.0), at: halt.at };
        Self {
            id: rollout.id.0,
            mode: rollout.mode,
            revert: rollout.reverts.map(|id| id.0),
            summary,
            schedule: rollout.scheduled.as_ref().map(|scheduled| (&scheduled.schedule).into()),
            status,
            reason,
            waiting_for,
            revision,
            halts: rollout.halts.iter().map(halt).collect(),
            decisions: rollout.decisions.into_iter().map(Into::into).collect(),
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

impl From<decision::Decision> for RolloutDecision {
    fn from(decision::Decision { action, by, at, comment, workspaces, passed_over }: decision::Decision) -> Self {
        let passed = |decision::PassedOver { workspace, why }| PassedOver { workspace, reason: why };
        Self {
            action,
            subject: by,
            at,
            comment,
            workspaces,
            passed_over: passed_over.into_iter().map(passed).collect(),
        }
    }
}

impl From<changes::SharedChange> for SharedChange {
    fn from(shared: changes::SharedChange) -> Self {
        let odd = shared.is_odd();
        let lacking = shared.odd.into_iter().filter(|(_, oddness)| *oddness == Oddness::Lacks);
        let lacking_in = lacking.map(|(workspace, _)| workspace).collect();
        Self { change: shared.shown.into(), workspaces: shared.workspaces, odd, lacking_in }
    }
}
