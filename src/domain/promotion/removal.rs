//! What deleting workspaces does to those that come after them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::after::is_glob;
use super::order::{Order, PendingPlans};
use crate::domain::{Refusal, Workspace};

/// The workspaces that come directly after one that is deleted.
#[derive(Default)]
pub struct Dependents {
    /// They name it in full, so they wait until it is back, or out of their `after`.
    pub blocked: BTreeSet<String>,
    /// A glob of theirs matches it, so they no longer wait for it.
    pub released: BTreeSet<String>,
}

/// The order before and after some workspaces are deleted.
pub struct Removal {
    before: Order,
    after: Order,
}

impl Removal {
    pub fn new(all: Vec<Workspace>, removed: &BTreeSet<String>) -> Self {
        let all = Vec::from_iter(all.into_iter().map(Arc::new));
        let kept = all.iter().filter(|workspace| !removed.contains(&workspace.name)).cloned().collect();
        Self { before: Order::new(all, &PendingPlans::default()), after: Order::new(kept, &PendingPlans::default()) }
    }

    /// `deleted` is one of the removed workspaces, as it is under its lock. Deleting it is refused if a dependent
    /// would lose sight of a change that has not passed. A name counts too, since a new workspace could take it.
    pub fn dependents_of(&self, deleted: &Workspace) -> Result<Dependents, Refusal> {
        let earlier = self.before.upstream_of(&deleted.name).into_iter().map(|(_, workspace)| workspace);
        let has_trouble = |stage: &&Workspace| stage.holds_back_a_change() || stage.promotion.failure_mark != 0;
        let troubled = Vec::from_iter(earlier.chain([deleted]).filter(has_trouble));

        let mut dependents = Dependents::default();
        for (name, entry) in self.before.graph().directly_after(&deleted.name) {
            let Some(dependent) = self.after.get(name) else { continue };
            if troubled.iter().any(|stage| self.lets_through(stage, dependent)) {
                return Err(Refusal::HoldsBackChange(deleted.name.clone()));
            }
            let list = if is_glob(entry) { &mut dependents.released } else { &mut dependents.blocked };
            list.insert(name.to_owned());
        }
        dependents.released.retain(|name| !dependents.blocked.contains(name));
        Ok(dependents)
    }

    /// An old failure matters only while the dependent has something unapplied, which may hold the failed value.
    fn lets_through(&self, stage: &Workspace, dependent: &Workspace) -> bool {
        (stage.holds_back_a_change() || !dependent.is_desired_applied())
            && self.after.upstream_of(&dependent.name).iter().all(|(_, kept)| kept.id != stage.id)
    }
}
