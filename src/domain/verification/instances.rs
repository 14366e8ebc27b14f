//! Follows each instance of a service through a verification, so that a new one cannot make up for a broken one.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// Whether each registered instance passes its checks, by its id.
pub type Registered = BTreeMap<String, bool>;

/// The instances that were in the baseline, or have been seen passing since. Those that left first come first.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Instances(Vec<Instance>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Instance {
    id: String,
    is_in_baseline: bool,
    state: InstanceState,
    /// It was lost before this apply, which has until the end of its verification to bring it back.
    is_awaited: bool,
    /// For how long it has been lost in all. `None` until it first is.
    lost_ms: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum InstanceState {
    Passing,
    Failing,
    /// It is no longer registered, and no new instance stands in for it.
    Gone,
    Replaced,
}

impl Instances {
    /// `before` is what was registered just before the apply.
    pub fn new(baseline: &BTreeSet<String>, before: &Registered) -> Self {
        let mut instances = Self(baseline.iter().map(|id| Instance::new(id, true)).collect());
        instances.update(before);
        for instance in &mut instances.0 {
            instance.is_awaited = instance.is_lost();
        }
        instances
    }

    /// Takes in a reading. Time counts against the lost instances only while they are more than `tolerance`.
    pub fn observe(&mut self, registered: &Registered, elapsed_ms: u64, tolerance: u32) {
        self.update(registered);
        if self.are_harmed(tolerance) {
            for instance in self.0.iter_mut().filter(|instance| instance.is_lost() && !instance.is_awaited) {
                instance.lost_ms = Some(instance.lost_ms.unwrap_or(0) + elapsed_ms);
            }
        }
    }

    /// For an apply that joins a running verification. Harm that began during that one is not waited out.
    pub fn await_only_those_of(&mut self, earlier: &Self) {
        for instance in &mut self.0 {
            instance.is_awaited &= earlier.0.iter().any(|known| known.id == instance.id && known.is_awaited);
        }
    }

    pub fn are_harmed(&self, tolerance: u32) -> bool {
        self.count(Instance::is_lost) > tolerance
    }

    pub fn have_used_up_grace(&self, grace_ms: u64, tolerance: u32) -> bool {
        let is_past_grace = |instance: &Instance| instance.lost_ms.is_some_and(|lost_ms| lost_ms >= grace_ms);
        self.are_harmed(tolerance)
            && self.0.iter().any(is_past_grace)
            && self.count(|instance| instance.is_awaited || is_past_grace(instance)) > tolerance
    }

    pub fn are_awaited(&self, tolerance: u32) -> bool {
        self.count(|instance| instance.is_awaited) > tolerance
    }

    pub fn are_all_lost_awaited(&self) -> bool {
        self.0.iter().all(|instance| instance.is_awaited || !instance.is_lost())
    }

    /// For instances that were stopped on purpose.
    pub fn forget(&mut self, is_retired: impl Fn(&str) -> bool) {
        self.0.retain(|instance| !is_retired(&instance.id));
    }

    pub fn baseline(&self) -> BTreeSet<String> {
        self.ids(|instance| instance.is_in_baseline)
    }

    pub fn passing(&self) -> BTreeSet<String> {
        self.ids(|instance| instance.state == InstanceState::Passing)
    }

    /// Those that were passing, and are still registered, but fail a check now.
    pub fn failing(&self) -> BTreeSet<String> {
        self.ids(|instance| instance.state == InstanceState::Failing)
    }

    fn update(&mut self, registered: &Registered) {
        let known = self.ids(|_| true);
        let started = registered.iter().filter(|(id, is_passing)| **is_passing && !known.contains(*id));
        self.0.extend(started.map(|(id, _)| Instance::new(id, false)));
        self.0.retain(|instance| instance.is_in_baseline || registered.contains_key(&instance.id));
        // The sort is stable, so an instance that has just left comes after those that left earlier.
        self.0.sort_by_key(|instance| !matches!(instance.state, InstanceState::Gone | InstanceState::Replaced));

        let mut stand_ins = self.count(|instance| !instance.is_in_baseline);
        for instance in &mut self.0 {
            instance.state = match registered.get(&instance.id) {
                Some(true) => InstanceState::Passing,
                Some(false) => InstanceState::Failing,
                None if stand_ins == 0 => InstanceState::Gone,
                None => {
                    stand_ins -= 1;
                    InstanceState::Replaced
                }
            };
            instance.is_awaited &= instance.is_lost();
        }
    }

    fn count(&self, is_wanted: impl Fn(&Instance) -> bool) -> u32 {
        self.0.iter().filter(|instance| is_wanted(instance)).count() as u32
    }

    fn ids(&self, is_wanted: impl Fn(&Instance) -> bool) -> BTreeSet<String> {
        self.0.iter().filter(|instance| is_wanted(instance)).map(|instance| instance.id.clone()).collect()
    }
}

impl Instance {
    fn new(id: &str, is_in_baseline: bool) -> Self {
        Self { id: id.to_owned(), is_in_baseline, state: InstanceState::Passing, is_awaited: false, lost_ms: None }
    }

    fn is_lost(&self) -> bool {
        matches!(self.state, InstanceState::Failing | InstanceState::Gone)
    }
}
