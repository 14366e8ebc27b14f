//! What happens in workspaces, as the event stream and the receivers are told it.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::links::Links;
use crate::domain::{Announcement, Notification, Plan, PlanId, Topic, Workspace};
use crate::model::Change;

const MOST_PATHS: usize = 100;
const DEFAULT_EVENTS: [&str; 13] = [
    "plan.planned",
    "plan.applied",
    "plan.errored",
    "plan.failed",
    "plan.break_glass",
    "plan.verified",
    "plan.verification_failed",
    "plan.verification_inconclusive",
    "plan.revert_did_not_help",
    "plan.schedule_missed",
    "override.not_released",
    "drift.detected",
    "source.failed",
];

pub fn announcement(links: &Links, topic: Topic, workspace: &Workspace, plan: Option<&Plan>) -> Announcement {
    let outcome = plan.and_then(|plan| plan.outcome.as_ref());
    let paths = match topic {
        Topic::DriftDetected => workspace.drift.as_ref().map(|drift| drift.paths.clone()),
        Topic::Plan(_)
        | Topic::BreakGlass
        | Topic::Verification(_)
        | Topic::ScheduleMissed
        | Topic::NotReleased
        | Topic::RevertDidNotHelp => outcome.map(|outcome| outcome.paths.clone()),
        _ => None,
    };
    Announcement {
        name: topic.name(),
        time: Timestamp::now(),
        workspace: workspace.name.clone(),
        url: plan.map_or_else(|| links.workspace(&workspace.name), |plan| links.plan(plan.id)),
        plan: plan.map(|plan| plan.id),
        summary: outcome.map(|outcome| outcome.summary),
        paths,
        progress: match (topic, plan) {
            (Topic::Progress, Some(plan)) => Some((plan.written().count(), plan.summary().writes())),
            _ => None,
        },
    }
}

/// Tells the log and the metrics.
pub fn measure(topic: Topic, workspace: &Workspace, plan: Option<PlanId>) {
    match (topic, plan, &workspace.drift) {
        (Topic::Plan(status), Some(plan), _) => {
            metrics::counter!("kvplan_plan_transitions_total", "status" => <&str>::from(status)).increment(1);
            if !status.is_running() {
                tracing::info!(workspace = workspace.name, %plan, %status, "plan");
            }
        }
        (Topic::Verification(status), Some(plan), _) => {
            metrics::counter!("kvplan_verifications_total", "status" => <&str>::from(status)).increment(1);
            tracing::info!(workspace = workspace.name, %plan, %status, "verification");
        }
        (Topic::RevertDidNotHelp, Some(plan), _) => {
            tracing::error!(workspace = workspace.name, %plan, "the automatic revert did not help");
        }
        (Topic::DriftDetected, _, Some(drift)) => {
            metrics::counter!("kvplan_drift_detected_total").increment(1);
            tracing::info!(workspace = workspace.name, keys = drift.count, "drift");
        }
        _ => {}
    }
}

pub fn first_paths(changes: &[Change]) -> Vec<String> {
    changes.iter().take(MOST_PATHS).map(|change| change.key.path.to_string()).collect()
}

impl Notification {
    pub fn event_names(&self) -> Vec<String> {
        self.events.clone().unwrap_or_else(|| DEFAULT_EVENTS.map(str::to_owned).into())
    }

    pub fn wants(&self, event: &str) -> bool {
        self.event_names().iter().any(|name| name == event)
    }
}

impl Announcement {
    /// As the stream and the receivers get it.
    pub fn to_json(&self) -> Value {
        let progress = self.progress.map(|(done, total)| json!({"done": done, "total": total}));
        let mut json = json!({
            "event": self.name, "time": self.time, "workspace": self.workspace, "url": self.url,
            "plan": self.plan, "summary": self.summary, "paths": self.paths, "progress": progress,
        });
        if let Some(fields) = json.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        json
    }
}
