//! What Consul holds now where a rollout's plan has gone wrong: whether that was undone, or is still live.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::RolloutView;
use crate::app::App;
use crate::app::error::Result;
use crate::domain::apply::blockers::{self, Surroundings};
use crate::domain::promotion::rollout;
use crate::domain::{Goal, Plan, PlanId, Workspace};
use crate::features::plans::views;
use crate::model::{Status, VerificationStatus};

pub struct Aftermath {
    pub workspace: String,
    /// The plan that went wrong.
    pub plan: PlanId,
    /// Its revert, if it has one.
    pub revert: Option<PlanId>,
    /// What it wrote is, or may be, still in Consul.
    pub is_live: bool,
    /// A clause that follows the workspace's name.
    pub words: String,
}

/// For each workspace's newest plan that went wrong, unless a later one has got through there.
pub(super) async fn of(app: &App, view: &RolloutView) -> Result<Vec<Aftermath>> {
    let mut failures = BTreeMap::new();
    for plan in view.plans_ever() {
        if what_went_wrong(plan).is_some() {
            failures.insert(&plan.workspace, plan);
        } else if rollout::is_through(plan) {
            failures.remove(&plan.workspace);
        }
    }
    let mut found = Vec::new();
    for plan in failures.into_values() {
        let Some(workspace) = app.store.read().workspace(plan.workspace_id).await? else { continue };
        let revert = views::revert_of(app, plan).await?;
        let (is_live, now) = what_holds(&workspace, plan, revert.as_ref());
        found.push(Aftermath {
            workspace: workspace.name,
            plan: plan.id,
            revert: revert.map(|revert| revert.id).or(plan.verification.as_ref().and_then(|it| it.revert)),
            is_live,
            words: format!("{}, and {now}", what_went_wrong(plan).unwrap_or_default()),
        });
    }
    Ok(found)
}

fn what_went_wrong(plan: &Plan) -> Option<&'static str> {
    match (plan.status, plan.verification_status()) {
        (Status::Failed, _) => Some("was only partly written"),
        (_, Some(VerificationStatus::Failed)) => Some("failed its verification"),
        (_, Some(VerificationStatus::Inconclusive)) => Some("could not be verified"),
        _ => None,
    }
}

/// Whether the plan's values are live, and that in words.
fn what_holds(workspace: &Workspace, plan: &Plan, revert: Option<&Plan>) -> (bool, String) {
    let live = |why: &str| (true, format!("its change is still live: {why}"));
    let is_reverted = plan.verification.as_ref().is_some_and(|verification| verification.is_reverted);
    let is_newest = workspace.applied.as_ref().is_some_and(|applied| applied.plan == plan.id)
        || workspace.half_applied == Some(plan.id);
    match revert {
        Some(revert) if revert.status == Status::Applied && matches!(revert.kind.goal(), Goal::Pinned(_)) => {
            (false, "overrides hold the old values in place of its change".to_owned())
        }
        _ if is_reverted || revert.is_some_and(|revert| revert.status == Status::Applied) => {
            let has_drift = workspace.drift.is_some();
            let rest = if has_drift { ", but for keys that were changed by hand" } else { "" };
            (false, format!("was undone: the old values are back{rest}"))
        }
        Some(revert) if revert.status.is_open() => {
            let blockers = blockers::of_plan(workspace, revert, &Surroundings::default(), Timestamp::now());
            match blockers.first() {
                Some(blocker) => live(&format!("its revert waits, since {blocker}")),
                None => live("its revert waits to be applied"),
            }
        }
        Some(revert) if revert.status.is_running() => live("its revert is under way"),
        Some(revert) => live(&format!("its revert is {}", revert.status)),
        None if !is_newest => (true, "was not undone, but another plan has been applied there since".to_owned()),
        None if workspace.promotion.unpassed_live == 0 && workspace.promotion.unpassed_hidden > 0 => {
            (false, "overrides hide its change".to_owned())
        }
        None => live("nothing has undone it"),
    }
}
