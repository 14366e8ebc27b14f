//! The job that surveys a plan's readers again until every source has answered. The plan may then apply itself.

use std::time::Duration;

use super::survey;
use crate::app::App;
use crate::app::error::Result;
use crate::domain::PlanId;
use crate::domain::jobs::follow_ups::AwaitReaders;
use crate::domain::plan::resurvey;
use crate::domain::policy::judgment::{self, Judged};
use crate::edit;
use crate::features::policies::judging::judge_stored;
use crate::jobs::Run;
use crate::jobs::next::Next;
use crate::model::Diagnostic;
use crate::model::retry::{doubling, nth_pause};
use crate::store::Lease;

const LONGEST_PAUSE: Duration = Duration::from_secs(5);

impl Run for AwaitReaders {
    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        await_readers(app, lease, self.plan).await
    }

    /// The plan would otherwise wait for ever, so it only rests.
    async fn give_up(&self, _: &App, _: &Lease, _: Diagnostic) -> Result<Next> {
        Ok(Next::Retry(Duration::from_secs(60)))
    }
}

async fn await_readers(app: &App, lease: &Lease, id: PlanId) -> Result<Next> {
    let mut db = app.store.read();
    let Some(plan) = db.plan(id).await?.filter(resurvey::is_due) else { return Ok(Next::Done) };
    let Some(workspace) = db.workspace(plan.workspace_id).await? else { return Ok(Next::Done) };
    let survey = survey::again(app, &workspace, &plan).await?.unwrap_or_default();
    if !survey.unanswered.is_empty() {
        return Ok(Next::Retry(nth_pause(doubling(Duration::from_millis(250), LONGEST_PAUSE), lease.retries)));
    }
    let judged = match app.judges.of(&workspace).await? {
        Some(judge) => judge_stored(app, judge, plan.clone(), survey.impacts.clone().into()).await?,
        None => Judged::default(),
    };
    let mut locked = edit::lock_plan_for_job(app, lease, &plan).await?;
    if !judgment::are_current(&judged.judgments, &locked.edit.workspace) {
        return Ok(Next::Retry(Duration::ZERO));
    }
    if resurvey::is_due(locked.edit.plan(id)?) {
        let stored = survey::store(app, &mut locked.tx, workspace.id, survey).await?;
        resurvey::take_late_answer(&mut locked.edit, id, stored, judged)?;
    }
    locked.commit().await.map(|_| Next::Done)
}
