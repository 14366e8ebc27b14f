//! Policies, and what they make of a plan.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::policy::freeze::{InForce, Window};
use crate::domain::policy::{Demand, GroupApproval, Policy as NewPolicy, Rule, SavedPolicy, ValueCheck};
use crate::domain::{self, Settings};
use crate::http::json::Diagnostic;
use crate::model::PolicyStatus;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Policy {
    pub name: String,
    pub workspaces: Vec<String>,
    pub values: Vec<ValueCheck>,
    pub rules: Vec<Rule>,
    pub approvals: Vec<GroupApproval>,
    pub freezes: Vec<Window>,
    /// It is a freeze on the spot, as `kvplan freeze` saves one.
    pub spot_freeze: bool,
    /// The team whose admins may change it.
    pub team: Option<String>,
}

/// What one policy has made of a plan. Each breach is among the plan's diagnostics, as `policy_violation`.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct PolicyResult {
    pub name: String,
    pub status: PolicyStatus,
    pub errors: usize,
    pub warnings: usize,
    pub approvals: Vec<GroupApprovals>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct GroupApprovals {
    pub group: String,
    /// The first of the paths that call for them.
    pub path: String,
    /// 0 for a plan that breaks the glass, and for an automatic revert.
    pub required: usize,
    pub given: usize,
}

/// A policy's freeze that holds now.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ActiveFreeze {
    pub policy: String,
    pub reason: String,
    /// Null if freezes follow each other without end.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
}

/// What a policy's `values` make of the applied keys.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct PolicyTest {
    /// Each that the policy would cover.
    pub workspaces: Vec<TestedWorkspace>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TestedWorkspace {
    pub name: String,
    /// The number of keys that some entry of `values` matches.
    pub checked: usize,
    pub errors: usize,
    pub warnings: usize,
    /// The first of them.
    pub diagnostics: Vec<Diagnostic>,
}

impl PolicyResult {
    pub fn all_of(plan: &domain::Plan, settings: &Settings) -> Vec<Self> {
        let approvals = |Demand { group, count, path }: &Demand| GroupApprovals {
            group: group.clone(),
            path: path.clone(),
            required: if plan.needs_no_approval() { 0 } else { *count },
            given: plan.approvals_from(group, settings),
        };
        let results = plan.judgments.iter().map(|judgment| Self {
            name: judgment.policy.clone(),
            status: judgment.status(),
            errors: judgment.errors,
            warnings: judgment.warnings,
            approvals: judgment.demands.iter().map(approvals).collect(),
        });
        results.collect()
    }
}

impl Policy {
    pub fn new(
        name: String,
        NewPolicy { workspaces, values, rules, approvals, freezes, spot_freeze, team }: NewPolicy,
    ) -> Self {
        Self { name, workspaces, values, rules, approvals, freezes, spot_freeze, team }
    }

    /// As it would be saved again.
    pub fn definition(&self) -> NewPolicy {
        let Self { workspaces, values, rules, approvals, freezes, spot_freeze, team, name: _ } = self;
        NewPolicy {
            workspaces: workspaces.clone(),
            values: values.clone(),
            rules: rules.clone(),
            approvals: approvals.clone(),
            freezes: freezes.clone(),
            spot_freeze: *spot_freeze,
            team: team.clone(),
        }
    }
}

impl From<SavedPolicy> for Policy {
    fn from(saved: SavedPolicy) -> Self {
        Self::new(saved.name, saved.policy)
    }
}

impl From<InForce> for ActiveFreeze {
    fn from(InForce { policy, reason, until, .. }: InForce) -> Self {
        Self { policy, reason, until }
    }
}
