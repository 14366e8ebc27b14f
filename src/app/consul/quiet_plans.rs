//! The last plan of each workspace that found nothing to do. While its inputs and Consul's answers stay the same, the
//! next plan is that one again, and nothing is decoded, evaluated or compared.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::clients::consul::{Client, Transcript};
use crate::domain::Digest;
use crate::planner::Blueprint;
use crate::sharing::Cache;

const CACHE_BYTES: usize = 32 << 20;
/// About what a claim takes in memory.
const CLAIM_BYTES: usize = 64;

/// By the digest of all that the evaluation rests on, apart from Consul.
pub struct QuietPlans(Cache<Digest, QuietPlan>);

pub struct QuietPlan {
    pub client: Client,
    pub transcript: Arc<Transcript>,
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
        let Some(plan) = self.0.get(inputs).filter(|plan| plan.client.is_same_as(client)) else {
            return Recalled::ToBeMade(Arc::default());
        };
        match client.ask_again(&plan.transcript).await {
            Ok(now) if now.says_the_same_as(&plan.transcript) => {
                metrics::counter!("kvplan_evaluations_skipped_total").increment(1);
                Recalled::Unchanged(plan)
            }
            Ok(now) => {
                // The evaluation may come to ask other questions, and the next plan would then read twice.
                self.0.remove(inputs);
                Recalled::ToBeMade(now)
            }
            // The evaluation's own reads try again, and can explain the failure.
            Err(_) => Recalled::ToBeMade(Arc::default()),
        }
    }

    pub fn remember(&self, inputs: Digest, plan: QuietPlan) {
        plan.transcript.forget_unread();
        let Blueprint { claims, outputs, .. } = &plan.blueprint;
        let of_outputs: usize = outputs.iter().flat_map(|output| &output.after).map(|json| 2 * json.len()).sum();
        let claimed = claims.prefixes.iter().count() + claims.keys.len() + claims.sensitive.len();
        let bytes = plan.transcript.bytes() + claimed * CLAIM_BYTES + of_outputs;
        self.0.insert(inputs, Arc::new(plan), bytes);
    }
}

impl Default for QuietPlans {
    fn default() -> Self {
        Self(Cache::new(CACHE_BYTES))
    }
}
