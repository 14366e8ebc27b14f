//! Which allocations a canary replaces next, and when it goes on to its next step.

use super::Proof;
use super::group::{Group, count};
use super::instance::{Instance, Origin};
use super::judgement::Limits;
use super::orders::{Order, Replacement};
use super::reading::Condition;
use crate::domain::verification::canary::StepSize;
use crate::domain::verification::verify::Verify;

impl Proof {
    /// `None` in the last step, which is for all the rest.
    pub(super) fn step_size(&self) -> Option<StepSize> {
        self.steps.get(self.step).copied()
    }

    pub fn has_steps_left(&self) -> bool {
        self.groups.iter().any(Group::has_steps_left)
    }

    /// Goes on to the next step that has something to replace.
    pub(in crate::domain::verification) fn advance(&mut self) {
        while self.step < self.steps.len() {
            self.step += 1;
            if self.groups.iter().any(|group| group.due(self.step_size()) > 0) {
                return;
            }
        }
    }

    /// Whether there is an order to give, so that the job should not wait for its next record.
    pub fn has_orders(&self, verify: &Verify, is_at_once: bool) -> bool {
        let limits = Limits::of(verify);
        let has_room = |group: &Group| group.room(self.step_size(), &limits, is_at_once) > 0;
        self.hold.is_none() && ((self.may_choose() && self.groups.iter().any(has_room)) || !self.stops().is_empty())
    }

    /// Decides which allocations to replace now, and returns those and all that Nomad is to be asked.
    pub(in crate::domain::verification) fn choose(
        &mut self,
        verify: &Verify,
        is_at_once: bool,
    ) -> (Vec<Replacement>, Vec<Order>) {
        let mut replacements = Vec::new();
        let mut orders = Vec::new();
        if self.may_choose() {
            let limits = Limits::of(verify);
            let step = self.step_size();
            for group in self.groups.iter_mut().filter(|group| group.is_stepped) {
                let mut chosen = group.choose(step, &limits, is_at_once);
                let dead = choose_dead(group);
                if !dead.is_empty() {
                    orders.push(Order::Reschedule(group.job.clone()));
                }
                chosen.extend(dead);
                replacements
                    .extend(chosen.into_iter().map(|instance| Replacement { job: group.job.clone(), instance }));
            }
        }
        orders.extend(self.stops());
        (replacements, orders)
    }

    /// Nothing is decided on a reading that is not the present one.
    fn may_choose(&self) -> bool {
        self.problem.is_none() && !self.is_given_up()
    }

    /// Each stop that has been decided, and that Nomad does not show yet.
    fn stops(&self) -> Vec<Order> {
        let mut stops = Vec::new();
        if self.is_given_up() {
            return stops;
        }
        for group in self.stepped() {
            let stop = |instance: &Instance| Order::Stop { job: group.job.clone(), allocation: instance.id.clone() };
            stops.extend(group.live().filter(|instance| instance.is_replaced).map(stop));
        }
        stops
    }
}

impl Group {
    /// Decides which allocations to replace now. Each was outdated, and is so no longer.
    fn choose(&mut self, step: Option<StepSize>, limits: &Limits, is_at_once: bool) -> Vec<Instance> {
        let wanted = self.room(step, limits, is_at_once) as usize;
        let mut chosen = Vec::from_iter(self.instances.iter_mut().filter(|instance| is_outdated(instance)));
        // An instance that is down, or that holds a value which has not passed, is the cheapest to lose.
        chosen.sort_by_key(|one| (one.condition == Condition::Healthy, one.is_untouched, one.name.clone()));
        chosen.truncate(wanted);
        if !chosen.is_empty() {
            self.stalled_ms = 0;
        }
        let mark = |instance: &mut Instance| {
            instance.is_replaced = true;
            instance.clone()
        };
        chosen.into_iter().map(mark).collect()
    }

    /// How many allocations may be stopped now.
    fn room(&self, step: Option<StepSize>, limits: &Limits, is_at_once: bool) -> u32 {
        if !self.is_stepped || !self.is_read_since_write {
            0
        } else if is_at_once {
            self.due(None)
        } else if self.is_deploying {
            0
        } else {
            // A job whose `max_parallel` is 0 has no rolling updates. One at a time is the careful reading of that.
            self.due(step).min(self.spec.max_parallel.max(1).saturating_sub(self.under_way(limits)))
        }
    }

    /// How many instances this step has yet to stop.
    pub(super) fn due(&self, step: Option<StepSize>) -> u32 {
        let spared = count(self.live().filter(|instance| instance.has_change && instance.origin == Origin::Before));
        let size = self.owed.max(count(self.live())).saturating_sub(spared);
        let kept = size - step.map_or(size, |step| step.of(size));
        if self.is_stepped { count(self.outdated()).saturating_sub(kept) } else { 0 }
    }

    /// The replacements that have begun, and are not yet healthy for long enough.
    pub(super) fn under_way(&self, limits: &Limits) -> u32 {
        let settled_ms = self.spec.min_healthy_ms.min(limits.watch_ms);
        let is_unsettled = |instance: &&Instance| {
            let is_new = instance.origin != Origin::Before;
            let is_settling = instance.condition == Condition::Healthy && instance.healthy_ms < settled_ms;
            instance.is_replaced || (is_new && (instance.is_arriving || is_settling || instance.is_in_doubt()))
        };
        let dead = count(self.instances.iter().filter(|instance| instance.is_unreplaced_dead()));
        count(self.live().filter(is_unsettled)) + self.vacancies().saturating_sub(dead)
    }

    pub(super) fn outdated(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(|instance| is_outdated(instance))
    }
}

fn is_outdated(instance: &Instance) -> bool {
    instance.is_live() && !instance.has_change && !instance.is_replaced
}

/// The instances that have died of an earlier value, and whose places are still empty.
fn choose_dead(group: &mut Group) -> Vec<Instance> {
    let mut chosen = Vec::new();
    if group.vacancies() > 0 && !group.is_deploying {
        for instance in &mut group.instances {
            if instance.is_unreplaced_dead() && !instance.has_change && !instance.is_replaced {
                instance.is_replaced = true;
                chosen.push(instance.clone());
            }
        }
    }
    chosen
}
