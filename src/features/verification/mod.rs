//! The job that watches the health after an apply, and takes a canary's steps. Whoever takes it over goes on from what
//! is on record.

pub mod health;
pub mod json;
pub mod readers;
pub mod section;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use self::health::Gauges;
use self::readers::Sources;
use super::drift;
use crate::app::App;
use crate::app::error::{Error, Result};
use crate::domain::jobs::follow_ups::VerifyApply;
use crate::domain::verification::health::Verification;
use crate::domain::verification::proof::orders::Order;
use crate::domain::verification::verify::Subject;
use crate::domain::verification::watch::{Readings, Watch};
use crate::domain::verification::{automatic_revert, delivery, verdict};
use crate::domain::{Plan, PlanId, Refusal};
use crate::edit::{self, claims};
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
    match Watch::of(&plan) {
        Some(watch) => keep_watch(app, lease, &plan, watch).await,
        None => revert_again(app, lease, &plan).await,
    }
}

async fn keep_watch(app: &App, lease: &Lease, plan: &Plan, mut watch: Watch) -> Result<Next> {
    let workspace = app.store.read().workspace(plan.workspace_id).await?.ok_or(Refusal::NoPlan(plan.id))?;
    let connection = app.connections.get(&workspace.settings.cluster).await?;
    let subjects: Vec<Subject> = watch.verification.checks.iter().map(|check| check.subject.clone()).collect();
    let written = match &watch.proof {
        Some(proof) => readers::written_for_traefiks(app, proof).await?,
        None => BTreeSet::new(),
    };
    let mut gauges = Gauges::new(app, &workspace.settings.cluster, &connection, &subjects);
    let mut refused_stops = BTreeMap::new();
    let mut last_reading = None::<Instant>;
    let mut last_record = Instant::now();
    loop {
        // Consul is read first. An instance that has left it on purpose is then one that Nomad shows as stopped.
        let asked = Instant::now();
        let mut readings = Readings { health: gauges.read().await, ..Readings::default() };
        let time_in_queue = asked.elapsed().saturating_sub(health::PATIENCE);
        if let Some(proof) = &watch.proof {
            readings.readers = Sources::of(app, &workspace).await?.read_all(proof, &written).await;
            readings
                .readers
                .jobs
                .extend(std::mem::take(&mut refused_stops).into_iter().map(|(job, why)| (job, Err(why))));
        }
        let shown_before = watch.shown();
        // Readings that are far apart count for nothing, so a long queue would keep the watch from ever ending.
        let elapsed = last_reading.replace(Instant::now()).map(|last| last.elapsed().saturating_sub(time_in_queue));
        watch.observe(readings, elapsed.unwrap_or_default());
        if watch.is_passing_values() {
            confirm_values(app, plan, &mut watch.verification).await?;
        }
        let is_over = watch.verification.status != VerificationStatus::Running;
        if is_over || watch.has_orders() || watch.shown() != shown_before || last_record.elapsed() >= RECORD_EVERY {
            let Some(orders) = record(app, lease, plan, &mut watch).await? else { return Ok(Next::Done) };
            if !orders.is_empty() {
                refused_stops = Sources::of(app, &workspace).await?.carry_out(orders).await;
            }
            last_record = Instant::now();
        }
        tokio::time::sleep(READ_EVERY).await;
    }
}

/// Stores what has been seen, and which allocations to replace now. Returns `None` if this job has no more to do.
///
/// A replacement is on record before Nomad hears of it. After a crash, Nomad is asked again for the same allocation.
async fn record(app: &App, lease: &Lease, plan: &Plan, watch: &mut Watch) -> Result<Option<Vec<Order>>> {
    let mut locked = edit::lock_plan_for_job(app, lease, plan).await?;
    let is_still_ours = verdict::record(&mut locked.edit, plan.id, watch.clone())?;
    let mut orders = None;
    if is_still_ours && watch.verification.status == VerificationStatus::Running {
        let holders = claims::job_holders(&mut locked.tx, &locked.edit.workspace, &plan.stepped_jobs()).await?;
        orders = Some(delivery::order(&mut locked.edit, plan.id, &holders)?);
        watch.proof = locked.edit.plan(plan.id)?.proof.clone();
    }
    locked.tx.job_forgive_crashes(lease).await?;
    locked.commit().await?;
    Ok(orders)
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
