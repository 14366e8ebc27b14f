//! The job that watches the health after an apply. Whoever takes it over goes on from the time that is on record.

pub mod health;
pub mod json;
pub mod section;

use std::time::{Duration, Instant};

use super::drift;
use crate::app::App;
use crate::app::error::{Error, Result};
use crate::domain::jobs::follow_ups::VerifyApply;
use crate::domain::verification::health::Verification;
use crate::domain::verification::verify::{Subject, Verify};
use crate::domain::verification::{automatic_revert, verdict};
use crate::domain::{Plan, PlanId, Refusal};
use crate::edit;
use crate::jobs::Run;
use crate::jobs::next::Next;
use crate::model::retry::{doubling, nth_pause};
use crate::model::{Diagnostic, VerificationStatus};
use crate::store::Lease;

const READ_EVERY: Duration = Duration::from_millis(500);
/// A change of health is recorded at once.
const RECORD_EVERY: Duration = Duration::from_secs(2);

impl Run for VerifyApply {
    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        run_verification(app, lease, self.plan).await
    }

    /// This job is always running when a server dies, so the crashes are not its fault.
    async fn give_up(&self, _: &App, _: &Lease, _: Diagnostic) -> Result<Next> {
        Ok(Next::Retry(Duration::from_secs(1)))
    }
}

async fn run_verification(app: &App, lease: &Lease, id: PlanId) -> Result<Next> {
    let plan = app.store.read().plan(id).await?.ok_or(Refusal::NoPlan(id))?;
    match (&plan.verify, plan.verification.clone()) {
        (Some(verify), Some(seen)) if seen.status == VerificationStatus::Running => {
            watch_health(app, lease, &plan, verify, seen).await
        }
        _ => revert_again(app, lease, &plan).await,
    }
}

async fn watch_health(app: &App, lease: &Lease, plan: &Plan, verify: &Verify, mut seen: Verification) -> Result<Next> {
    let workspace = app.store.read().workspace(plan.workspace_id).await?.ok_or(Refusal::NoPlan(plan.id))?;
    let connection = app.connections.get(&workspace.settings.cluster).await?;
    let subjects: Vec<Subject> = seen.checks.iter().map(|check| check.subject.clone()).collect();
    let mut last_reading = None::<Instant>;
    let mut last_record = Instant::now();
    loop {
        let readings = health::read(app, &connection, &subjects).await;
        let counts_before = Vec::from_iter(seen.checks.iter().map(|check| check.now.clone()));
        let elapsed = last_reading.replace(Instant::now()).map(|last| last.elapsed());
        seen.observe(verify, readings, elapsed.unwrap_or_default());
        if seen.status == VerificationStatus::Passed {
            confirm_values(app, plan, &mut seen).await?;
        }
        let is_news = !seen.checks.iter().map(|check| &check.now).eq(&counts_before);
        let is_over = seen.status != VerificationStatus::Running;
        if is_over || is_news || last_record.elapsed() >= RECORD_EVERY {
            let mut locked = edit::lock_plan_for_job(app, lease, plan).await?;
            let is_still_ours = verdict::record(&mut locked.edit, plan.id, seen.clone())?;
            locked.tx.job_forgive_crashes(lease).await?;
            locked.commit().await?;
            if is_over || !is_still_ours {
                return Ok(Next::Done);
            }
            last_record = Instant::now();
        }
        tokio::time::sleep(READ_EVERY).await;
    }
}

/// Health counts only for values that Consul still holds.
async fn confirm_values(app: &App, plan: &Plan, seen: &mut Verification) -> Result<()> {
    let mut db = app.store.read();
    let workspace = db.workspace(plan.workspace_id).await?.ok_or(Refusal::NoPlan(plan.id))?;
    let evidence = db.blob_or_empty(workspace.id, workspace.promotion.evidence).await?;
    match drift::compare(app, workspace.id).await {
        Ok(drift) => verdict::doubt_if_replaced(seen, &evidence, &drift),
        // The next reading tries again.
        Err(Error::Refused(_)) => seen.status = VerificationStatus::Running,
        Err(error) => return Err(error),
    }
    Ok(())
}

/// After an automatic revert that went stale, or that could not read Consul.
async fn revert_again(app: &App, lease: &Lease, plan: &Plan) -> Result<Next> {
    let mut locked = edit::lock_plan_for_job(app, lease, plan).await?;
    match locked.edit.workspace.unverified.as_ref().and_then(|unverified| unverified.revert_tries) {
        Some(tries) if lease.retries == 0 => {
            Ok(Next::Retry(nth_pause(doubling(Duration::from_millis(100), Duration::from_secs(90)), tries)))
        }
        _ => {
            automatic_revert::plan(&mut locked.edit)?;
            locked.commit().await.map(|_| Next::Done)
        }
    }
}
