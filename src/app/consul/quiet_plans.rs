//! The last plan of each workspace that found nothing to do. While its inputs and Consul's answers stay the same, the
//! next plan is that one again, and nothing is decoded, evaluated or compared. The watch for drift can use its reading too.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::time::Instant;

use crate::clients::consul::{Client, Transcript};
use crate::domain::{Digest, Workspace, WorkspaceId};
use crate::model::Live;
use crate::planner::Blueprint;
use crate::sharing::Cache;

const CACHE_BYTES: usize = 32 << 20;
/// About what a claim takes in memory.
const CLAIM_BYTES: usize = 64;
const READINGS_BYTES: usize = 16 << 20;
/// The watch reads smaller workspaces together, at little cost for each.
const LEAST_KEYS_TO_KEEP_READING: usize = 1000;

pub struct QuietPlans {
    /// By the digest of all that the evaluation rests on, apart from Consul.
    plans: Cache<Digest, QuietPlan>,
    /// Apart from the plans, which they would crowd out.
    readings: Cache<WorkspaceId, (Weak<QuietPlan>, Arc<Live>)>,
}

pub struct QuietPlan {
    pub client: Client,
    pub transcript: Arc<Transcript>,
    /// Consul last gave those answers to requests that were sent after this.
    pub asked_at: Mutex<Instant>,
    /// Without its state, which is the workspace's own.
    pub blueprint: Blueprint,
    pub datacenters: BTreeMap<String, bool>,
}

pub enum Recalled {
    Unchanged(Arc<QuietPlan>),
    /// For the evaluation to note its requests in. It may hold Consul's answers already.
    ToBeMade(Arc<Transcript>),
}

impl QuietPlans {
    pub async fn recall(&self, inputs: Digest, client: &Client) -> Recalled {
        let Some(plan) = self.plans.get(inputs).filter(|plan| plan.client.is_same_as(client)) else {
            return Recalled::ToBeMade(Arc::default());
        };
        let asked_at = Instant::now();
        match client.ask_again(&plan.transcript).await {
            Ok(now) if now.says_the_same_as(&plan.transcript) => {
                metrics::counter!("kvplan_evaluations_skipped_total").increment(1);
                *plan.asked_at() = asked_at;
                Recalled::Unchanged(plan)
            }
            Ok(now) => {
                // The evaluation may come to ask other questions, and the next plan would then read twice.
                self.plans.remove(inputs);
                Recalled::ToBeMade(now)
            }
            // The evaluation's own reads try again, and can explain the failure.
            Err(_) => Recalled::ToBeMade(Arc::default()),
        }
    }

    pub fn remember(&self, workspace: &Workspace, inputs: Digest, plan: QuietPlan, reading: Live) {
        plan.transcript.forget_unread();
        let Blueprint { claims, outputs, .. } = &plan.blueprint;
        let of_outputs: usize = outputs.iter().flat_map(|output| &output.after).map(|json| 2 * json.len()).sum();
        let claimed = claims.prefixes.iter().count() + claims.keys.len() + claims.sensitive.len();
        let bytes = plan.transcript.bytes() + claimed * CLAIM_BYTES + of_outputs;
        let plan = Arc::new(plan);
        if workspace.key_count >= LEAST_KEYS_TO_KEEP_READING {
            let bytes = reading.bytes();
            self.readings.insert(workspace.id, Arc::new((Arc::downgrade(&plan), reading.into())), bytes);
        }
        self.plans.insert(inputs, plan, bytes);
    }

    /// What a plan has read of the workspace, if it began to ask after `since`. A reading is given out once.
    pub fn take_reading(&self, workspace: WorkspaceId, client: &Client, since: Instant) -> Option<Arc<Live>> {
        let (plan, reading) = &*self.readings.get(workspace)?;
        self.readings.remove(workspace);
        plan.upgrade()
            .is_some_and(|plan| plan.client.is_same_as(client) && *plan.asked_at() > since)
            .then(|| reading.clone())
    }
}

impl QuietPlan {
    fn asked_at(&self) -> MutexGuard<'_, Instant> {
        self.asked_at.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Default for QuietPlans {
    fn default() -> Self {
        Self { plans: Cache::new(CACHE_BYTES), readings: Cache::new(READINGS_BYTES) }
    }
}
