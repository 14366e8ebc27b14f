//! One allocation: whether it has the change, and whether that has hurt it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::reading::{Allocation, Condition};

/// A task that has crashed this often since the change is taken to go on crashing.
const MOST_CRASHES: usize = 2;
/// An instance that has been healthy for this long after a reload is taken to have recovered.
const STEADY_MS: u64 = 3000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub id: String,
    pub name: String,
    pub origin: Origin,
    pub condition: Condition,
    pub has_change: bool,
    /// kvplan has decided to replace it. That is on record before Nomad is asked, and is decided only once.
    pub is_replaced: bool,
    pub(super) is_wanted: bool,
    pub(super) awaits_reschedule: bool,
    /// It has run undisturbed since before the group's first plan, so it still holds the values from before that.
    pub(super) is_untouched: bool,
    /// It is new or has just been reloaded, and has until the deadline to be healthy.
    pub(super) is_arriving: bool,
    pub(super) has_been_healthy: bool,
    pub(super) healthy_ms: u64,
    /// The time from which its trouble counts as harm. `None` while its trouble may have an older cause.
    judged_from: Option<i64>,
    /// It may yet reload with an earlier plan's harmful value, since Nomad renders and restarts some seconds late.
    is_recovering: bool,
    /// The time of its last event before the write.
    baseline: i64,
    last_event: i64,
    last_reload: i64,
    /// The tasks that have restarted or been signalled since the write. Nomad keeps only ten events of each.
    reloaded_tasks: BTreeSet<String>,
    crashes: BTreeSet<i64>,
    lost_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// It may have started before the write.
    Before,
    Replacement,
    ByItself,
}

impl Instance {
    pub(super) fn new(allocation: &Allocation, origin: Origin) -> Self {
        let is_new = origin != Origin::Before;
        Self {
            id: allocation.id.clone(),
            name: allocation.name.clone(),
            origin,
            condition: allocation.condition,
            has_change: is_new,
            is_replaced: false,
            is_wanted: allocation.is_wanted,
            awaits_reschedule: allocation.awaits_reschedule,
            is_untouched: false,
            is_arriving: is_new,
            has_been_healthy: allocation.condition == Condition::Healthy,
            healthy_ms: 0,
            judged_from: is_new.then_some(0),
            is_recovering: false,
            baseline: allocation.last_event(),
            last_event: allocation.last_event(),
            last_reload: allocation.last_reload(),
            reloaded_tasks: BTreeSet::new(),
            crashes: BTreeSet::new(),
            lost_ms: None,
        }
    }

    /// It runs or is starting, and is meant to.
    pub fn is_live(&self) -> bool {
        self.is_wanted && !matches!(self.condition, Condition::Dead | Condition::Ended)
    }

    /// It has died, and nothing has taken its place.
    pub(super) fn is_unreplaced_dead(&self) -> bool {
        self.is_wanted && self.condition == Condition::Dead
    }

    /// It has been told to stop, and has not yet.
    pub(super) fn is_draining(&self) -> bool {
        !self.is_wanted && !matches!(self.condition, Condition::Dead | Condition::Ended)
    }

    /// It is down, and has yet to come back or to use up its grace.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.is_judged() && self.is_live() && !self.is_arriving && self.condition != Condition::Healthy
    }

    pub(super) fn is_hurt(&self) -> bool {
        self.condition != Condition::Healthy || !self.crashes.is_empty()
    }

    /// Makes it one that lacks the change which has just been written.
    pub(super) fn await_change(&mut self, is_judged: bool, is_stepped: bool) {
        self.try_again(is_stepped);
        self.origin = Origin::Before;
        self.has_change = false;
        self.baseline = self.last_event;
        self.reloaded_tasks.clear();
        self.is_recovering = !is_judged && !is_stepped;
        self.judged_from = (is_judged && self.condition == Condition::Healthy).then_some(self.last_event);
    }

    /// A stepped one is to be replaced. Any other has until the deadline to be healthy again.
    pub(super) fn try_again(&mut self, is_stepped: bool) {
        let is_owed = self.is_arriving || self.has_been_healthy;
        self.forgive();
        if is_stepped {
            self.origin = Origin::Before;
            self.has_change = false;
        } else {
            self.is_arriving = is_owed && self.condition != Condition::Healthy;
        }
    }

    /// Its trouble so far counts for nothing.
    pub(super) fn forgive(&mut self) {
        self.judged_from = None;
        self.is_arriving = false;
        self.crashes.clear();
        self.lost_ms = None;
    }

    /// Takes in what Nomad says, without judging it.
    pub(super) fn update(&mut self, allocation: &Allocation) {
        self.condition = allocation.condition;
        self.is_wanted = allocation.is_wanted;
        self.awaits_reschedule = allocation.awaits_reschedule;
        self.is_untouched &= allocation.last_event() <= self.last_event;
        self.last_event = self.last_event.max(allocation.last_event());
        self.last_reload = self.last_reload.max(allocation.last_reload());
        self.has_been_healthy |= self.condition == Condition::Healthy;
    }

    /// It has the change once all of `reloading_tasks` have reloaded, if there are any.
    pub(super) fn observe(&mut self, allocation: &Allocation, reloading_tasks: &BTreeSet<String>, elapsed_ms: u64) {
        if allocation.last_reload() > self.last_reload {
            self.is_arriving = true;
            if !self.is_recovering {
                self.judged_from.get_or_insert(allocation.last_reload());
            }
        }
        if self.is_recovering && allocation.last_event() > self.last_event {
            self.healthy_ms = 0;
        }
        self.update(allocation);
        for (name, task) in &allocation.tasks {
            if task.started.max(task.reloaded) > self.baseline {
                self.reloaded_tasks.insert(name.clone());
            }
            self.crashes.extend(task.crashes.iter().filter(|time| self.judged_from.is_some_and(|from| **time > from)));
        }
        if !self.has_change && !reloading_tasks.is_empty() && reloading_tasks.is_subset(&self.reloaded_tasks) {
            self.has_change = true;
            self.is_arriving = true;
        }
        if self.condition == Condition::Healthy {
            self.healthy_ms += elapsed_ms;
            self.arrive();
        } else if self.is_in_doubt() {
            self.lost_ms = Some(self.lost_ms.unwrap_or(0) + elapsed_ms);
        }
    }

    /// For one that is healthy. The trouble of one that was recovering counts from now on.
    fn arrive(&mut self) {
        if self.is_recovering && self.is_arriving {
            if self.healthy_ms < STEADY_MS {
                return;
            }
            self.is_recovering = false;
            self.judged_from = Some(self.last_event);
        }
        self.is_arriving = false;
    }

    /// Goes on from the instance's name.
    pub(super) fn harm(&self, grace_ms: u64) -> Option<&'static str> {
        if !self.is_judged() {
            None
        } else if self.condition == Condition::Dead {
            Some("has died")
        } else if self.crashes.len() >= MOST_CRASHES {
            Some("restarts again and again")
        } else if self.is_in_doubt() && self.lost_ms.is_some_and(|lost_ms| lost_ms >= grace_ms) {
            Some(self.trouble())
        } else {
            None
        }
    }

    /// For one that is not healthy, or not for long. It goes on from the instance's name.
    pub(super) fn trouble(&self) -> &'static str {
        match self.condition {
            Condition::FailingChecks => "fails its checks",
            Condition::Healthy => "restarts again and again",
            _ if self.has_been_healthy => "does not run",
            _ => "stays pending",
        }
    }

    /// Such as `web.app[2] (4c340c1e)`.
    pub fn label(&self) -> String {
        format!("{} ({:.8})", self.name, self.id)
    }

    fn is_judged(&self) -> bool {
        self.judged_from.is_some() && !self.is_replaced
    }
}

#[cfg(test)]
mod tests {
    use super::super::reading::TaskEvents;
    use super::*;

    /// An allocation whose one task was last reloaded, and started, at `reloaded`.
    fn allocation(condition: Condition, reloaded: i64) -> Allocation {
        Allocation {
            id: "a".to_owned(),
            name: "web.app[0]".to_owned(),
            group: "app".to_owned(),
            created: 1,
            predecessor: None,
            is_wanted: true,
            condition,
            awaits_reschedule: false,
            tasks: [("main".to_owned(), TaskEvents { started: reloaded, reloaded, crashes: Vec::new() })].into(),
        }
    }

    /// The harm after these readings, which are a second apart.
    fn harm_after(follows_failure: bool, readings: &[(Condition, i64)]) -> Option<&'static str> {
        let mut instance = Instance::new(&allocation(Condition::Healthy, 1), Origin::Before);
        instance.await_change(!follows_failure, false);
        for (condition, reloaded) in readings {
            instance.observe(&allocation(*condition, *reloaded), &["main".to_owned()].into(), 1000);
        }
        instance.harm(0)
    }

    #[test]
    fn a_death_counts_against_a_revert_only_once_the_instance_has_recovered() {
        let dies_at_once = [(Condition::Healthy, 2), (Condition::Dead, 2)];
        assert_eq!(harm_after(false, &dies_at_once), Some("has died"));
        assert_eq!(harm_after(true, &dies_at_once), None);
        let dies_later = [&[(Condition::Healthy, 2); 4][..], &[(Condition::Dead, 2)]].concat();
        assert_eq!(harm_after(true, &dies_later), Some("has died"));
    }
}
