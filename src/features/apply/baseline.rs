//! The part of the preflight that is about the programs: it checks the readers again, and notes how all are doing.

use crate::app::App;
use crate::app::consul::connection::Connection;
use crate::app::error::Result;
use crate::domain::apply::ending::Ending;
use crate::domain::plan::readers::Survey;
use crate::domain::plan::resurvey;
use crate::domain::verification::{promise, verdict};
use crate::domain::{Plan, Workspace};
use crate::edit;
use crate::features::readers::survey;
use crate::features::verification::health::Gauges;
use crate::features::verification::readers::{self, Sources};
use crate::store::Lease;

/// Returns the ending of a plan that has turned out to be stale.
pub(super) async fn take(
    app: &App,
    lease: &Lease,
    workspace: &Workspace,
    plan: &Plan,
    connection: &Connection,
) -> Result<Option<Ending>> {
    // A job may have come, or another workspace's key may have changed, since the plan was made.
    let needs_survey = plan.proof.is_some() || !plan.is_way_out();
    let survey = if needs_survey { survey::again(app, workspace, plan).await? } else { None };
    if let Some(ending) = recheck_readers(app, lease, plan, survey.clone().unwrap_or_default()).await? {
        return Ok(Some(ending));
    }
    if plan.proof.is_some()
        && let Some(ending) = note_readers(app, lease, workspace, plan, survey.as_ref()).await?
    {
        return Ok(Some(ending));
    }
    if let Some(verify) = &plan.verify {
        let subjects = verify.subjects(&workspace.datacenters_to_verify(plan));
        let readings = Gauges::new(app, &workspace.settings.cluster, connection, &subjects).read().await;
        let mut locked = edit::lock_plan_for_job(app, lease, plan).await?;
        verdict::note_baseline(&mut locked.edit, plan.id, subjects.into_iter().zip(readings).collect())?;
        locked.commit().await?;
    }
    Ok(None)
}

async fn recheck_readers(app: &App, lease: &Lease, plan: &Plan, survey: Survey) -> Result<Option<Ending>> {
    if plan.is_way_out() || !resurvey::is_news_at_apply(plan, &survey) {
        return Ok(None);
    }
    let mut locked = edit::lock_plan_for_job(app, lease, plan).await?;
    let stored = survey::store(app, &mut locked.tx, plan.workspace_id, survey).await?;
    let ending = resurvey::take_at_apply(&mut locked.edit, plan.id, stored)?;
    locked.commit().await?;
    Ok(ending)
}

async fn note_readers(
    app: &App,
    lease: &Lease,
    workspace: &Workspace,
    plan: &Plan,
    survey: Option<&Survey>,
) -> Result<Option<Ending>> {
    let mut locked = edit::lock_plan_for_job(app, lease, plan).await?;
    let ending = promise::renew_at_apply(&mut locked.edit, plan.id, survey)?;
    let proof = locked.edit.plan(plan.id)?.proof.clone().unwrap_or_default();
    locked.commit().await?;
    if ending.is_some() || proof.groups.is_empty() {
        return Ok(ending);
    }
    // A hung Nomad must not hold up the answer to an incident.
    let is_in_haste = plan.is_urgent() && survey.is_some_and(|survey| !survey.unanswered.is_empty());
    let patience = if is_in_haste { survey::HASTE.first_sign } else { readers::PATIENCE };
    let readings = Sources::of(app, workspace).await?.read_jobs(&proof, patience).await;
    let mut locked = edit::lock_plan_for_job(app, lease, plan).await?;
    promise::note_readers(&mut locked.edit, plan.id, &readings)?;
    locked.commit().await.map(|_| None)
}
