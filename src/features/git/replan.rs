//! Plans a push again whose plan errored, once the cause may be over: Consul or Vault was away, or a variable, a set or a
//! policy has changed since. Nobody asked for that plan, so nobody else would.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::timeout;

use crate::app::App;
use crate::app::error::Result;
use crate::domain::plan::planning;
use crate::domain::policy::judgment;
use crate::domain::{Kind, Plan, Workspace};
use crate::edit;
use crate::model::Status;
use crate::store::{Lease, PlanFilter};

/// Consul may answer and still fail every plan, as when another datacenter is down, and each error is announced.
const MOST_TRIES: usize = 5;
const PATIENCE: Duration = Duration::from_secs(1);

/// Waits for Consul to answer, so that an outage costs one errored plan however many syncs it lasts.
pub(super) async fn replan_pushes(app: &App, lease: &Lease, repository: &str) -> Result<()> {
    let mut answers: HashMap<String, bool> = HashMap::new();
    for workspace in app.store.read().workspaces_of_repository_in_error(repository).await? {
        let Some(errored) = push_to_replan(app, &workspace).await? else { continue };
        let cluster = &workspace.settings.cluster;
        if !answers.contains_key(cluster) {
            // A cluster that hangs must not hold up the next push for the others.
            let client = app.connections.get(cluster).await?.client;
            answers.insert(cluster.clone(), matches!(timeout(PATIENCE, client.check()).await, Ok(Ok(()))));
        }
        if answers[cluster]
            && let Some(mut locked) = edit::lock_for_job(app, lease, workspace.id).await?
            && locked.edit.workspace.latest_plan == Some(errored.id)
            && locked.edit.workspace.settings.source == workspace.settings.source
        {
            let plan = planning::draft_again(&locked.edit, &errored);
            planning::queue(&mut locked.edit, plan)?;
            locked.commit().await?;
        }
    }
    Ok(())
}

async fn push_to_replan(app: &App, workspace: &Workspace) -> Result<Option<Plan>> {
    let mut db = app.store.read();
    if !workspace.source_status.errors.is_empty() {
        return Ok(None);
    }
    let Some(id) = workspace.latest_plan else { return Ok(None) };
    let Some(latest) = db.plan(id).await?.filter(|plan| plan.kind == Kind::Push && plan.status == Status::Errored)
    else {
        return Ok(None);
    };
    let has_new_inputs = latest.inputs.generation < workspace.generation
        && latest.inputs.config_version == workspace.desired().config_version;
    if has_new_inputs || (latest.breaks_policy() && !judgment::are_current(&latest.judgments, workspace)) {
        return Ok(Some(latest));
    } else if !latest.is_push_that_met_an_outage() {
        return Ok(None);
    }
    let real = PlanFilter { speculative: Some(false), ..PlanFilter::default() };
    let recent = db.plans_before(workspace.id, real, i64::MAX, MOST_TRIES).await?;
    let tries = recent
        .iter()
        .filter(|(_, plan)| plan.is_push_that_met_an_outage() && plan.inputs.commit == latest.inputs.commit);
    Ok((tries.count() < MOST_TRIES).then_some(latest))
}
