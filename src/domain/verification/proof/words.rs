//! A proof in words: the steps that it will take, and how far it is.

use super::Proof;
use super::group::{Group, count};
use super::instance::{Instance, Origin};
use super::reading::Condition;

impl Proof {
    /// How many of the group's instances each step replaces. A step that would replace none is left out.
    pub fn step_sizes(&self, group: &Group) -> Vec<u32> {
        let mut sizes = Vec::new();
        let mut done = 0;
        for reached in self.steps.iter().map(|step| step.of(group.owed)).chain([group.owed]) {
            if group.is_stepped && reached > done {
                sizes.push(reached - done);
                done = reached;
            }
        }
        sizes
    }

    /// The number of the present step, from 1, and how many there are. `None` if no job is stepped through.
    pub fn step_numbers(&self) -> Option<(usize, usize)> {
        let reached = |steps: usize, group: &Group| {
            let sizes = self.steps.iter().map(|step| step.of(group.owed)).chain([group.owed]);
            sizes.take(steps).max().unwrap_or(0)
        };
        let replaces = |step: &usize| self.stepped().any(|group| reached(step + 1, group) > reached(*step, group));
        let all = (0..=self.steps.len()).filter(replaces).count();
        let present = (0..=self.step).filter(replaces).count();
        (all > 0).then_some((present.max(1), all))
    }

    /// Such as "1, then 2, then 3 of the 6 instances of prod/default/web/app".
    pub(in crate::domain::verification) fn steps_in_words(&self, group: &Group) -> String {
        let name = group.full_name();
        match &self.step_sizes(group)[..] {
            [] => format!("the instances of {name}, of which none runs now"),
            [1] => format!("the 1 instance of {name}"),
            [all] => format!("all {all} instances of {name} in one step"),
            sizes => {
                let sizes = Vec::from_iter(sizes.iter().map(u32::to_string)).join(", then ");
                format!("{sizes} of the {} instances of {name}", group.owed)
            }
        }
    }

    /// Such as "Step 2 of 3: 3 of 6 have it."
    pub fn progress_in_words(&self) -> String {
        let (have_it, all) = self.progress();
        if self.groups.is_empty() && self.traefiks.is_empty() && self.unproven.is_empty() {
            return "No known reader is affected.".to_owned();
        } else if all == 0 {
            return "No instance can show that it has the change.".to_owned();
        }
        let mut words = format!("{have_it} of {all} {} it.", if have_it == 1 { "has" } else { "have" });
        if let Some((present, steps)) = self.step_numbers() {
            words = format!("Step {present} of {steps}: {words}");
        }
        match count(
            self.stepped().flat_map(Group::live).filter(|one| one.origin == Origin::ByItself && !one.is_arriving),
        ) {
            0 => words,
            1 => format!("{words} 1 started by itself meanwhile, and so has it too."),
            many => format!("{words} {many} started by themselves meanwhile, and so have it too."),
        }
    }

    /// What a running verification waits for, as a clause, unless it is only for the instances.
    pub fn waiting_for(&self) -> Option<String> {
        let deploying = self.stepped().find(|group| group.is_deploying && group.has_steps_left());
        let hold = if self.has_steps_left() { self.hold.as_ref() } else { None };
        hold.map(ToString::to_string)
            .or(self.problem.clone())
            .or(deploying.map(|group| format!("Nomad is deploying {}", group.job)))
    }
}

impl Instance {
    /// The API's word for how it is.
    pub fn state(&self) -> &'static str {
        match self.condition {
            Condition::Dead => "dead",
            Condition::Ended => "stopped",
            _ if self.is_replaced || !self.is_live() => "stopping",
            Condition::Starting => "starting",
            Condition::FailingChecks if self.is_arriving => "starting",
            Condition::FailingChecks => "failing",
            Condition::Healthy => "healthy",
        }
    }
}
