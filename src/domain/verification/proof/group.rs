//! Follows the allocations of one group of a Nomad job, until all of them have the change.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::instance::{Instance, Origin};
use super::judgement::{Limits, Standing};
use super::reading::{Condition, GroupSpec, JobReading};
use crate::domain::PlanId;
use crate::domain::verification::canary::StepSize;
use crate::readers::JobName;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub job: JobName,
    pub name: String,
    /// kvplan replaces its allocations.
    pub is_stepped: bool,
    /// The tasks that Nomad will restart or signal. With none, and no steps, the group is only watched for harm.
    pub(super) reloading_tasks: BTreeSet<String>,
    pub(super) splay_seconds: u64,
    /// This plan changes what it reads. If not, it is here because an earlier plan has not reached all of it.
    pub(super) is_affected: bool,
    /// How many instances it must have. It never passes the job's count, so that scaling down is no harm.
    pub owed: u32,
    pub instances: Vec<Instance>,
    pub is_deploying: bool,
    /// The plans that its untouched instances lack.
    plans: Vec<PlanId>,
    pub(super) spec: GroupSpec,
    /// An allocation with a later index than this is one that has not been seen yet. `None` until Nomad first answers.
    known_index: Option<u64>,
    /// From the first reading after the write on, each allocation that appears has started with the change.
    pub(super) is_read_since_write: bool,
    /// For how long nothing has moved that should have.
    pub(super) stalled_ms: u64,
}

impl Group {
    pub(super) fn new(job: JobName, name: String) -> Self {
        Self {
            job,
            name,
            is_stepped: false,
            reloading_tasks: BTreeSet::new(),
            splay_seconds: 0,
            is_affected: false,
            owed: 0,
            instances: Vec::new(),
            is_deploying: false,
            plans: Vec::new(),
            spec: GroupSpec::default(),
            known_index: None,
            is_read_since_write: false,
            stalled_ms: 0,
        }
    }

    /// `SOURCE/NAMESPACE/JOB/GROUP`.
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.job, self.name)
    }

    /// Whether anything will show that its instances have the change.
    pub fn is_proven(&self) -> bool {
        self.is_stepped || !self.reloading_tasks.is_empty()
    }

    pub fn live(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(|instance| instance.is_live())
    }

    /// How many instances have the change, and how many there should be.
    pub fn progress(&self) -> (u32, u32) {
        let have_it = count(self.live().filter(|instance| instance.has_change && !instance.is_arriving));
        (have_it, self.owed.max(have_it).max(count(self.live())))
    }

    pub(super) fn has_baseline(&self) -> bool {
        self.known_index.is_some()
    }

    /// Whether an instance lacks the change, or may, and only a replacement can bring it.
    pub(super) fn has_steps_left(&self) -> bool {
        self.is_stepped && (!self.is_read_since_write || self.outdated().next().is_some())
    }

    /// Takes in the reading from just before the first write.
    pub(super) fn note_baseline(&mut self, reading: &JobReading) {
        // One that had died before any plan wrote is no concern of this one.
        let is_first = !self.has_baseline();
        self.add_new(reading, Origin::Before);
        for instance in &mut self.instances {
            if let Some(allocation) = reading.allocations.iter().find(|one| one.id == instance.id) {
                instance.update(allocation);
                instance.is_untouched |= is_first && instance.condition != Condition::Starting;
            }
        }
        if is_first {
            self.instances.retain(Instance::is_live);
            self.owed = 0;
        }
        self.note_size(reading);
    }

    /// For the end of the apply. `undone` are the plans that it has taken back.
    pub(super) fn begin(&mut self, plan: PlanId, undone: &[PlanId], judges_old_instances: bool) {
        self.stalled_ms = 0;
        let is_undone = self.plans.iter().any(|earlier| undone.contains(earlier));
        let is_stepped = self.is_stepped;
        if !self.is_affected && !is_undone {
            // An instance that an earlier plan has hurt is tried again, and does not stand for a step that went well.
            let hurt = self.instances.iter_mut().filter(|instance| !judges_old_instances && instance.is_hurt());
            hurt.for_each(|instance| instance.try_again(is_stepped));
            self.instances.retain(|instance| instance.is_wanted || judges_old_instances);
            return;
        }
        self.plans.retain(|earlier| !undone.contains(earlier));
        if !is_undone {
            self.plans.push(plan);
        }
        // A revert that changes nothing in the files restarts no task.
        if !self.is_affected {
            self.reloading_tasks.clear();
        }
        self.is_read_since_write = false;
        self.instances.retain(|instance| instance.is_wanted);
        for instance in &mut self.instances {
            instance.await_change(judges_old_instances, is_stepped);
            // If its stop never got to Nomad, it may need none any more.
            instance.is_replaced = false;
        }
    }

    pub(super) fn forgive(&mut self) {
        self.stalled_ms = 0;
        self.instances.iter_mut().for_each(Instance::forgive);
    }

    pub(super) fn observe(&mut self, reading: &JobReading, elapsed_ms: u64) {
        let before = self.progress();
        self.add_new(reading, if self.is_read_since_write { Origin::ByItself } else { Origin::Before });
        // In a stepped group, a restart in place proves nothing: the task may keep the environment that it had.
        let reloading_tasks = if self.is_stepped { &BTreeSet::new() } else { &self.reloading_tasks };
        for instance in &mut self.instances {
            match reading.allocations.iter().find(|one| one.id == instance.id) {
                Some(allocation) => instance.observe(allocation, reloading_tasks, elapsed_ms),
                None => {
                    instance.is_wanted = false;
                    instance.condition = Condition::Ended;
                }
            }
            if !self.is_read_since_write && self.plans.is_empty() && instance.is_untouched {
                instance.has_change = true;
            }
        }
        self.is_read_since_write = true;
        self.instances.retain(|instance| instance.condition != Condition::Ended || instance.is_replaced);
        self.note_size(reading);
        if self.progress().0 > before.0 {
            self.stalled_ms = 0;
        } else if self.lateness().is_some() {
            self.stalled_ms += elapsed_ms;
        }
    }

    /// `step` is `None` for the last one.
    pub(super) fn standing(&self, step: Option<StepSize>, limits: &Limits) -> Standing {
        let name = self.full_name();
        for instance in &self.instances {
            if let Some(harm) = instance.harm(limits.grace_ms) {
                return Standing::Harmed(format!("the instance {} of {name} {harm}", instance.label()));
            }
        }
        if self.stalled_ms >= limits.deadline_ms + self.splay_seconds * 1000
            && let Some(lateness) = self.lateness()
        {
            return Standing::Harmed(format!("{name} has not taken the change in time: {lateness}"));
        }
        let is_busy = self.live().any(|instance| instance.is_arriving || instance.is_in_doubt())
            || self.lacking() > 0
            || self.vacancies() > 0
            || (self.is_stepped && (self.due(step) > 0 || self.under_way(limits) > 0));
        if is_busy { Standing::Loading } else { Standing::Ready }
    }

    /// What should have happened by now. `None` also while Nomad is about something that takes its own time.
    fn lateness(&self) -> Option<String> {
        let is_excused = |instance: &Instance| {
            instance.is_draining()
                || (instance.is_replaced && instance.is_live())
                || (instance.is_unreplaced_dead() && instance.awaits_reschedule)
        };
        if self.is_deploying || self.instances.iter().any(is_excused) {
            None
        } else if let Some(late) = self.live().find(|instance| instance.is_arriving) {
            Some(format!("the instance {} {}", late.label(), late.trouble()))
        } else if self.lacking() > 0 {
            Some(format!("Nomad has neither restarted nor signalled {} of its instances", self.lacking()))
        } else if self.vacancies() == 0 {
            None
        } else if self.instances.iter().any(Instance::is_unreplaced_dead) {
            Some("an instance is dead, and the job's `reschedule` block lets Nomad start no other".to_owned())
        } else {
            Some("a replacement stays pending".to_owned())
        }
    }

    /// The instances that Nomad has yet to restart or signal. One that has never been healthy is owed nothing.
    fn lacking(&self) -> u32 {
        let is_lacking = |instance: &&Instance| !instance.has_change && instance.has_been_healthy;
        if self.is_stepped || self.reloading_tasks.is_empty() { 0 } else { count(self.live().filter(is_lacking)) }
    }

    pub(super) fn vacancies(&self) -> u32 {
        self.owed.saturating_sub(self.present())
    }

    fn present(&self) -> u32 {
        count(self.live().filter(|instance| self.is_stepped || instance.has_been_healthy || instance.is_arriving))
    }

    fn note_size(&mut self, reading: &JobReading) {
        self.spec = reading.groups.get(&self.name).copied().unwrap_or_default();
        self.is_deploying = reading.is_deploying;
        self.owed = self.owed.max(self.present()).min(self.spec.count);
    }

    /// Adds the allocations that have appeared. One that has died between two readings counts too.
    fn add_new(&mut self, reading: &JobReading, origin: Origin) {
        let is_first = !self.has_baseline();
        let known_index = self.known_index.unwrap_or(0);
        for allocation in reading.allocations.iter().filter(|one| one.group == self.name && one.created > known_index) {
            if !allocation.is_wanted && (is_first || allocation.condition != Condition::Dead) {
                continue;
            }
            let is_ours = |old: &Instance| old.is_replaced && allocation.predecessor.as_ref() == Some(&old.id);
            let is_replacement = origin == Origin::ByItself && self.instances.iter().any(is_ours);
            let mut instance = Instance::new(allocation, if is_replacement { Origin::Replacement } else { origin });
            // One that started during the apply has the change, or else its templates reload it.
            instance.has_change |= !self.is_stepped;
            self.instances.push(instance);
        }
        self.known_index = Some(reading.allocations.iter().map(|one| one.created).fold(known_index, u64::max));
    }
}

pub(super) fn count<T>(items: impl Iterator<Item = T>) -> u32 {
    items.count() as u32
}
