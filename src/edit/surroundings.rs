//! Loads what lies around some workspaces: the stages before them, and the rollouts of their plans.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use crate::app::compute::compute;
use crate::app::error::Result;
use crate::domain::apply::blockers::Surroundings;
use crate::domain::apply::partners::{Partner, Partners};
use crate::domain::promotion::after::{self, is_glob};
use crate::domain::promotion::evidence::Evidence;
use crate::domain::promotion::failed_upstream::{self, Comparison};
use crate::domain::promotion::order::{Order, PendingPlans};
use crate::domain::promotion::rollout::Rollout;
use crate::domain::{Plan, RolloutId, Workspace};
use crate::model::{Change, State};
use crate::store::Db;

/// The failures in the stages before a workspace.
#[derive(Default)]
pub struct FailuresBefore {
    /// Each with the entry of `after` that leads to it.
    evidence: Vec<(String, Arc<Evidence>)>,
    mark: u64,
}

/// For `plans`, which are in `workspaces`. Call it once for all of them, since it may read the whole fleet.
pub async fn surroundings(db: &mut Db, workspaces: Vec<Arc<Workspace>>, plans: &[&Plan]) -> Result<Surroundings> {
    let ids = plans.iter().filter(|plan| plan.status.is_open()).filter_map(|plan| plan.rollout).collect();
    let jobs = plans.iter().filter(|plan| plan.status.is_open()).flat_map(|plan| plan.jobs_needed_to_apply()).collect();
    Ok(Surroundings {
        rollouts: rollouts_among(db, ids).await?,
        job_holders: db.job_holders(&jobs).await?,
        partners: partners(db, plans).await?,
        order: load(db, workspaces).await?,
    })
}

/// Each workspace that the moves of these plans may reach.
pub async fn partners(db: &mut Db, plans: &[&Plan]) -> Result<Partners> {
    let sides = |plan: &Plan| {
        let transfers = if plan.awaits_move() { plan.transfers() } else { &[] };
        Vec::from_iter(transfers.iter().flat_map(|transfer| [plan.workspace_id, transfer.other]))
    };
    let mut wanted = Vec::from_iter(plans.iter().flat_map(|plan| sides(plan)));
    let mut partners = Partners::new();
    while let Some(id) = wanted.pop() {
        if partners.contains_key(&id) {
            continue;
        }
        let Some(workspace) = db.workspace(id).await? else { continue };
        let mut plans = db.plans_unfinished(id).await?;
        if let Some(latest) = workspace.latest_plan.filter(|latest| plans.iter().all(|plan| plan.id != *latest)) {
            plans.extend(db.plan(latest).await?);
        }
        wanted.extend(plans.iter().flat_map(sides));
        partners.insert(id, Partner { workspace, plans });
    }
    Ok(partners)
}

/// The same, with the plans' workspaces as they are stored.
pub async fn surroundings_of_all(db: &mut Db, plans: &[&Plan]) -> Result<Surroundings> {
    let names: BTreeSet<&str> = plans.iter().map(|plan| &*plan.workspace).collect();
    let workspaces = db.workspaces_named(&Vec::from_iter(names)).await?;
    surroundings(db, workspaces, plans).await
}

/// The same for one plan. A repair, an automatic revert and a plan that is not open have none.
pub async fn surroundings_of(db: &mut Db, workspace: &Workspace, plan: &Plan) -> Result<Surroundings> {
    if plan.status.is_open()
        && !plan.kind.is_speculative()
        && (failed_upstream::applies_to(plan) || plan.rollout.is_some() || plan.awaits_move())
    {
        surroundings(db, vec![Arc::new(workspace.clone())], &[plan]).await
    } else {
        Ok(Surroundings::default())
    }
}

/// The workspaces as they are given, and all that are upstream of them as they are stored.
pub async fn load(db: &mut Db, mut workspaces: Vec<Arc<Workspace>>) -> Result<Order> {
    if workspaces.iter().all(|workspace| workspace.settings.after.is_empty()) {
        return Ok(Order::new(workspaces, &PendingPlans::default()));
    }
    let upstream = add_upstream(db, &mut workspaces).await?;
    // The plans of a last stage hold up nothing.
    let behind =
        workspaces.iter().filter(|workspace| upstream.contains(&workspace.name) && !workspace.is_desired_applied());
    let behind = Vec::from_iter(behind.map(|workspace| workspace.id));
    let plans = db.plans_unfinished_in(&behind).await?;
    let ids = plans.iter().filter_map(|plan| plan.rollout).collect();
    let pending = PendingPlans::among(&plans, &rollouts_among(db, ids).await?);
    compute(move || Order::new(workspaces, &pending)).await
}

impl FailuresBefore {
    pub async fn load(db: &mut Db, order: &Order, name: &str) -> Result<Self> {
        let mut evidence = Vec::new();
        for (entry, stage) in order.upstream_of(name) {
            if stage.promotion.failure_mark != 0 {
                evidence.push((entry.to_owned(), db.blob_or_empty(stage.id, stage.promotion.evidence).await?));
            }
        }
        Ok(Self { evidence, mark: order.failure_mark(name) })
    }

    /// `state` and `changes` are those of a plan in `workspace`.
    pub fn compare(&self, workspace: &Workspace, state: &State, changes: &[Change]) -> Comparison {
        if self.evidence.is_empty() {
            return Comparison::default();
        }
        let upstream = Vec::from_iter(self.evidence.iter().map(|(entry, evidence)| (&**entry, &**evidence)));
        failed_upstream::compare(workspace, state, changes, &upstream, self.mark)
    }
}

/// Reads a whole stage in one query, and looks each entry up once, however many workspaces list it. Returns the names
/// that any entry stands for.
async fn add_upstream(db: &mut Db, workspaces: &mut Vec<Arc<Workspace>>) -> Result<HashSet<String>> {
    let mut upstream = HashSet::new();
    let given: HashSet<String> = workspaces.iter().map(|workspace| workspace.name.clone()).collect();
    let mut known_entries = HashSet::new();
    let mut all_names: Option<Arc<Vec<String>>> = None;
    let mut followed = 0;
    while followed < workspaces.len() {
        let entries = workspaces[followed..].iter().flat_map(|workspace| workspace.settings.after.iter().cloned());
        let entries = entries.filter(|entry| known_entries.insert(entry.clone()));
        let (globs, mut names): (Vec<String>, Vec<String>) = entries.partition(|entry| is_glob(entry));
        followed = workspaces.len();
        if !globs.is_empty() {
            if all_names.is_none() {
                all_names = Some(Arc::new(db.workspace_names().await?));
            }
            let all_names = all_names.clone().unwrap_or_default();
            names.extend(compute(move || matching(&globs, &all_names)).await?);
        }
        names.retain(|name| upstream.insert(name.clone()) && !given.contains(name));
        workspaces.extend(db.workspaces_named(&Vec::from_iter(names.iter().map(String::as_str))).await?);
    }
    Ok(upstream)
}

fn matching(globs: &[String], names: &[String]) -> Vec<String> {
    let mut names = Vec::from_iter(names.iter().map(String::as_str));
    names.sort_unstable();
    let matched = after::resolve(globs.iter().map(String::as_str).collect(), &names);
    let places: BTreeSet<usize> = matched.into_values().flatten().collect();
    places.into_iter().map(|place| names[place].to_owned()).collect()
}

async fn rollouts_among(db: &mut Db, ids: BTreeSet<RolloutId>) -> Result<BTreeMap<RolloutId, Rollout>> {
    let rollouts = db.rollouts_among(&Vec::from_iter(ids)).await?;
    Ok(rollouts.into_iter().map(|rollout| (rollout.id, rollout)).collect())
}
