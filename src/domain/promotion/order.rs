//! Whether the stages before a workspace are ready. It is worked out once, for all the workspaces that are given.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::after::{AfterGraph, Node, is_glob};
use super::readiness::{NotReady, RootCause, Unready};
use super::rollout::Rollout;
use crate::domain::{Plan, PlanId, RolloutId, Workspace, WorkspaceId};
use crate::model::VerificationStatus;

/// Some workspaces, with all that are upstream of them.
#[derive(Default)]
pub struct Order {
    workspaces: BTreeMap<String, Arc<Workspace>>,
    graph: AfterGraph,
    /// By node.
    upstream: Vec<Upstream>,
}

/// Each workspace's plan of the configuration that has yet to be applied.
#[derive(Default)]
pub struct PendingPlans(BTreeMap<WorkspaceId, Pending>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pending {
    LeftToAPerson(PlanId),
    OnItsWay(PlanId),
}

/// What a node and all before it mean for those after.
#[derive(Default)]
struct Upstream {
    cause: Option<RootCause>,
    /// One workspace for each commit of a branch whose followers are at different ones.
    heads: BTreeMap<Head, String>,
    failure_mark: u64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    branch: (String, String),
    commit: Option<String>,
}

impl Order {
    pub fn new(workspaces: Vec<Arc<Workspace>>, pending: &PendingPlans) -> Self {
        let workspaces: BTreeMap<String, Arc<Workspace>> =
            workspaces.into_iter().map(|workspace| (workspace.name.clone(), workspace)).collect();
        let graph = AfterGraph::new(&workspaces.iter().map(|(name, it)| (&**name, &*it.settings.after)).collect());
        let split_branches = split_branches(workspaces.values().map(Arc::as_ref));
        let upstream = graph.fold(|node, earlier: Vec<&Upstream>| {
            let mut merged = Upstream::merged(earlier);
            match node {
                Node::Entry(entry) if !is_glob(entry) && !workspaces.contains_key(entry) => {
                    merged.cause = Some(RootCause { workspace: entry.clone(), reason: NotReady::Missing });
                }
                Node::Entry(_) => {}
                Node::Workspace(name) => {
                    let workspace = &workspaces[name];
                    merged.add(workspace, why_not_ready(workspace, pending.0.get(&workspace.id).copied()));
                    let head = Head::of(workspace).filter(|head| split_branches.contains(&head.branch));
                    merged.heads.extend(head.map(|head| (head, name.clone())));
                }
            }
            merged
        });
        Self { workspaces, graph, upstream }
    }

    pub fn get(&self, name: &str) -> Option<&Workspace> {
        self.workspaces.get(name).map(Arc::as_ref)
    }

    pub fn workspaces(&self) -> impl Iterator<Item = &Workspace> {
        self.workspaces.values().map(Arc::as_ref)
    }

    pub fn graph(&self) -> &AfterGraph {
        &self.graph
    }

    /// Whether it can speak for this workspace, which may have been read later.
    pub fn knows(&self, workspace: &Workspace) -> bool {
        let is_same = |known: &Workspace| {
            known.settings.after == workspace.settings.after && known.generation == workspace.generation
        };
        workspace.settings.after.is_empty() || self.get(&workspace.name).is_some_and(is_same)
    }

    /// Of several causes, it gives one that needs a person.
    pub fn unready_for(&self, workspace: &Workspace) -> Option<Unready> {
        let first_entry = workspace.settings.after.first()?;
        if !self.knows(workspace) {
            return Some(Unready { entry: first_entry.clone(), cause: None, needs_person: false });
        }
        let own_head = Head::of(workspace);
        let causes = self.graph.entries_of(&workspace.name).filter_map(|(entry, node)| {
            let upstream = &self.upstream[node.index()];
            // A push reaches the workspaces one by one, and one that it has not reached would look ready.
            let cause =
                own_head.as_ref().and_then(|head| upstream.at_other_commit_than(head)).or(upstream.cause.clone())?;
            Some(Unready { entry: entry.to_owned(), needs_person: cause.reason.needs_person(), cause: Some(cause) })
        });
        causes.min_by_key(|unready| !unready.needs_person)
    }

    /// Changes whenever the failures before the workspace do, and is 0 if there are none.
    pub fn failure_mark(&self, name: &str) -> u64 {
        self.graph.entries_of(name).map(|(_, node)| self.upstream[node.index()].failure_mark).fold(0, u64::wrapping_add)
    }

    /// Each workspace before this one, however far, with the first entry that leads to it.
    pub fn upstream_of(&self, name: &str) -> Vec<(&str, &Workspace)> {
        let mut found = BTreeMap::new();
        for (entry, node) in self.graph.entries_of(name) {
            for upstream in self.graph.upstream_from(node) {
                found.entry(upstream).or_insert((entry, &*self.workspaces[upstream]));
            }
        }
        found.into_values().collect()
    }
}

impl PendingPlans {
    /// `rollouts` are those of the plans.
    pub fn among(plans: &[Arc<Plan>], rollouts: &BTreeMap<RolloutId, Rollout>) -> Self {
        let mut found = BTreeMap::new();
        for plan in plans.iter().filter(|plan| plan.kind.applies_configuration()) {
            let is_started = plan.rollout.and_then(|id| rollouts.get(&id)).is_some_and(|it| it.start.is_some());
            let pending = if plan.status.is_running() || (plan.status.is_open() && (plan.waits_its_turn || is_started))
            {
                Pending::OnItsWay(plan.id)
            } else if plan.status.is_open() {
                Pending::LeftToAPerson(plan.id)
            } else {
                continue;
            };
            let known = found.entry(plan.workspace_id).or_insert(pending);
            *known = pending.max(*known);
        }
        Self(found)
    }
}

impl Upstream {
    fn merged(all: Vec<&Self>) -> Self {
        let causes = all.iter().filter_map(|upstream| upstream.cause.as_ref());
        Self {
            cause: causes.min_by_key(|cause| (!cause.reason.needs_person(), &cause.workspace)).cloned(),
            heads: all.iter().flat_map(|upstream| upstream.heads.clone()).collect(),
            failure_mark: all.iter().map(|upstream| upstream.failure_mark).fold(0, u64::wrapping_add),
        }
    }

    /// An earlier cause stays the root, since this workspace waits for it too.
    fn add(&mut self, workspace: &Workspace, reason: Option<NotReady>) {
        // A stage that no longer exists holds up only a change that has yet to go through its successor.
        if reason.is_none() {
            self.cause.take_if(|cause| cause.reason == NotReady::Missing);
        }
        let own = reason.map(|reason| RootCause { workspace: workspace.name.clone(), reason });
        self.cause = self.cause.take().or(own);
        self.failure_mark = self.failure_mark.wrapping_add(workspace.promotion.failure_mark);
    }

    fn at_other_commit_than(&self, own: &Head) -> Option<RootCause> {
        let (_, workspace) =
            self.heads.iter().find(|(head, _)| head.branch == own.branch && head.commit != own.commit)?;
        Some(RootCause { workspace: workspace.clone(), reason: NotReady::OtherCommit })
    }
}

impl Head {
    /// A workspace whose source has an error has none, since it will not catch up by itself.
    fn of(workspace: &Workspace) -> Option<Self> {
        if !workspace.source_status.errors.is_empty() {
            return None;
        }
        let source = workspace.settings.source.as_ref()?;
        let commit = workspace.source_status.commit.as_ref().map(|commit| commit.id.clone());
        Some(Self { branch: (source.repository.clone(), source.branch.clone()), commit })
    }
}

/// A stage is ready when all that it is meant to hold is in Consul, and has passed there.
fn why_not_ready(workspace: &Workspace, pending: Option<Pending>) -> Option<NotReady> {
    let promotion = &workspace.promotion;
    let unapplied = workspace.unapplied();
    let verification = workspace.unverified.as_ref().map(|unverified| (unverified.status, unverified.plan));
    Some(if !workspace.source_status.errors.is_empty() {
        NotReady::SourceError
    } else if let Some(apply) = &workspace.apply {
        NotReady::Applying(apply.plan)
    } else if let Some((VerificationStatus::Running, plan)) = verification {
        NotReady::Verifying(plan)
    } else if let (Some(Pending::OnItsWay(plan)), Some(_)) = (pending, &unapplied) {
        NotReady::PlanOnItsWay(plan)
    } else if let Some((VerificationStatus::Failed, plan)) = verification {
        NotReady::Failed(plan)
    } else if let Some((_, plan)) = verification {
        NotReady::Inconclusive(plan)
    } else if let (Some(failure), Some(_)) = (promotion.reverted_failure, &unapplied) {
        NotReady::Reverted(failure.plan)
    } else if let (Some(Pending::LeftToAPerson(plan)), Some(_)) = (pending, &unapplied) {
        NotReady::PlanLeftToAPerson(plan)
    } else if let Some(unapplied) = unapplied {
        NotReady::Unapplied(unapplied)
    } else if promotion.unpassed_hidden > 0 {
        NotReady::Hidden
    } else if promotion.unpassed_live > 0 {
        NotReady::NeverVerified
    } else {
        return None;
    })
}

/// The repositories and branches whose followers are not all at one commit.
fn split_branches<'a>(workspaces: impl Iterator<Item = &'a Workspace>) -> BTreeSet<(String, String)> {
    let heads = Vec::from_iter(workspaces.filter_map(Head::of).collect::<BTreeSet<Head>>());
    heads.windows(2).filter(|pair| pair[0].branch == pair[1].branch).map(|pair| pair[0].branch.clone()).collect()
}
