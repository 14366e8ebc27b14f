//! The job that watches the health after an apply. Whoever takes it over goes on from the time that is on record.

use std::time::{Duration, Instant};

use super::connection::Connections;
use super::drift::Drifts;
use super::editor::Editor;
use super::health::HealthReader;
use super::next::Next;
use super::{Error, Result};
use crate::domain::health::Verification;
use crate::domain::verify::{Subject, Verify};
use crate::domain::{Plan, PlanId, Refusal, automatic_revert, verification};
use crate::model::VerificationStatus;
use crate::model::retry::{doubling, nth_pause};
use crate::store::{Lease, Store};

const READ_EVERY: Duration = Duration::from_millis(500);
/// A change of health is recorded at once.
const RECORD_EVERY: Duration = Duration::from_secs(2);

pub struct Verifying {
    pub(super) store: Store,
    pub(super) editor: Editor,
    pub(super) connections: Connections,
    pub(super) health: HealthReader,
    pub(super) drift: Drifts,
}

impl Verifying {
    pub async fn verify(&self, lease: &Lease, id: PlanId) -> Result<Next> {
        let plan = self.store.read().plan(id).await?.ok_or(Refusal::NoPlan(id))?;
        match (&plan.verify, plan.verification.clone()) {
            (Some(verify), Some(seen)) if seen.status == VerificationStatus::Running => {
                self.watch(lease, &plan, verify, seen).await
            }
            _ => self.revert_again(lease, &plan).await,
        }
    }

    async fn watch(&self, lease: &Lease, plan: &Plan, verify: &Verify, mut seen: Verification) -> Result<Next> {
        let workspace = self.store.read().workspace(plan.workspace_id).await?.ok_or(Refusal::NoPlan(plan.id))?;
        let connection = self.connections.get(&workspace.settings.cluster).await?;
        let subjects: Vec<Subject> = seen.checks.iter().map(|check| check.subject.clone()).collect();
        let (mut last_reading, mut last_record) = (None::<Instant>, Instant::now());
        loop {
            let readings = self.health.read(&connection, &subjects).await;
            let counts_before = Vec::from_iter(seen.checks.iter().map(|check| check.now.clone()));
            let elapsed = last_reading.replace(Instant::now()).map(|last| last.elapsed());
            seen.observe(verify, readings, elapsed.unwrap_or_default());
            if seen.status == VerificationStatus::Passed {
                self.confirm_values(plan, &mut seen).await?;
            }
            let is_news = !seen.checks.iter().map(|check| &check.now).eq(&counts_before);
            let is_over = seen.status != VerificationStatus::Running;
            if is_over || is_news || last_record.elapsed() >= RECORD_EVERY {
                let mut locked = self.editor.plan_for_job(lease, plan).await?;
                let is_still_ours = verification::record(&mut locked.edit, plan.id, seen.clone())?;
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
    async fn confirm_values(&self, plan: &Plan, seen: &mut Verification) -> Result<()> {
        let mut db = self.store.read();
        let workspace = db.workspace(plan.workspace_id).await?.ok_or(Refusal::NoPlan(plan.id))?;
        let evidence = db.blob_or_empty(workspace.id, workspace.promotion.evidence).await?;
        match self.drift.compare(workspace.id).await {
            Ok(drift) => verification::doubt_if_replaced(seen, &evidence, &drift),
            // The next reading tries again.
            Err(Error::Refused(_)) => seen.status = VerificationStatus::Running,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// After an automatic revert that went stale, or that could not read Consul.
    async fn revert_again(&self, lease: &Lease, plan: &Plan) -> Result<Next> {
        let mut locked = self.editor.plan_for_job(lease, plan).await?;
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
}
