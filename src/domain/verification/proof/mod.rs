//! The proof that the readers have taken a change: which instances have it, and which it has hurt.

pub mod expected;
pub mod group;
pub mod instance;
pub mod judgement;
pub mod orders;
pub mod reading;
mod steps;
pub mod words;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use self::group::Group;
use self::judgement::{Limits, Standing};
use self::orders::Hold;
use self::reading::ReaderReadings;
use super::canary::StepSize;
use super::health::BLINK_MS;
use super::verify::Verify;
use crate::domain::PlanId;
use crate::readers::JobName;
use crate::readers::traefik::Loaded;

/// A plan has it from its making on. The instances are filled in from just before the first write.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    pub groups: Vec<Group>,
    pub traefiks: Vec<Traefik>,
    /// The affected readers of which nothing will show that they have the change.
    pub unproven: Vec<Unproven>,
    /// The canary's, without the last one for all the rest.
    pub steps: Vec<StepSize>,
    /// The place of the present step among those.
    pub step: usize,
    /// Why the steps do not go on now.
    pub hold: Option<Hold>,
    /// Why a reader cannot be asked now.
    pub problem: Option<String>,
    /// Why the verification can no longer pass.
    doubt: Option<String>,
    /// The `problem` of a reader that has been silent for too long. The steps have stopped, and the watch only looks
    /// for harm.
    given_up_for: Option<String>,
    blind_ms: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Traefik {
    pub name: String,
    /// The plans whose keys it must show.
    pub plans: Vec<PlanId>,
    pub instances: u32,
    pub loaded: u32,
    stalled_ms: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Unproven {
    pub name: String,
    pub reason: String,
}

impl Proof {
    pub fn jobs(&self) -> BTreeSet<JobName> {
        self.groups.iter().map(|group| group.job.clone()).collect()
    }

    pub fn stepped(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(|group| group.is_stepped)
    }

    pub fn stepped_jobs(&self) -> BTreeSet<JobName> {
        self.stepped().map(|group| group.job.clone()).collect()
    }

    /// How many instances have the change, and how many are to take it.
    pub fn progress(&self) -> (u32, u32) {
        let groups = self.groups.iter().filter(|group| group.is_proven()).map(Group::progress);
        let traefiks = self.traefiks.iter().map(|traefik| (traefik.loaded, traefik.instances));
        groups.chain(traefiks).fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1))
    }

    /// Takes in the readings from just before the first write.
    pub(super) fn note_baseline(&mut self, readings: &ReaderReadings) {
        for group in &mut self.groups {
            match readings.jobs.get(&group.job) {
                Some(Ok(reading)) => group.note_baseline(reading),
                // Only the events since the baseline tell that a task has reloaded.
                Some(Err(why)) if !group.is_stepped && !group.has_baseline() => {
                    self.doubt = Some(format!("{} could not be asked before the apply: {why}", group.job));
                }
                _ => {}
            }
        }
    }

    /// For the end of the apply. `undone` are the plans that it has taken back.
    pub(super) fn begin(&mut self, plan: PlanId, undone: &[PlanId], judges_old_instances: bool) {
        self.groups.iter_mut().for_each(|group| group.begin(plan, undone, judges_old_instances));
        self.traefiks.iter_mut().for_each(|traefik| traefik.plans.push(plan));
    }

    /// An operator vouches for all that has been seen so far.
    pub(super) fn forgive(&mut self) {
        self.groups.retain(|group| group.is_stepped);
        self.overlook_harm();
        self.traefiks.clear();
        self.ask_again();
    }

    pub(super) fn overlook_harm(&mut self) {
        self.groups.iter_mut().for_each(Group::forgive);
    }

    /// Whether it has a canary whose jobs are stopped, or scaled to nothing.
    pub(super) fn has_tried_no_instance(&self) -> bool {
        self.stepped().next().is_some() && self.stepped().all(|group| group.progress().0 == 0)
    }

    /// An operator goes on although some readers could not be asked. Those get their time afresh.
    pub(super) fn ask_again(&mut self) {
        self.doubt = None;
        self.given_up_for = None;
        self.blind_ms = 0;
    }

    pub(super) fn is_given_up(&self) -> bool {
        self.given_up_for.is_some()
    }

    pub(super) fn doubt(&self) -> Option<&String> {
        self.given_up_for.as_ref().or(self.doubt.as_ref())
    }

    /// With `never_gives_up`, a reader that cannot be asked is awaited for as long as it takes.
    pub(super) fn observe(
        &mut self,
        verify: &Verify,
        readings: &ReaderReadings,
        elapsed_ms: u64,
        never_gives_up: bool,
    ) -> Standing {
        let limits = Limits::of(verify);
        let step = self.step_size();
        let mut standing = Standing::Ready;
        let mut problem = None;
        for group in &mut self.groups {
            match readings.jobs.get(&group.job) {
                Some(Ok(reading)) => {
                    group.observe(reading, elapsed_ms);
                    standing = standing.max(group.standing(step, &limits));
                }
                Some(Err(why)) => problem = Some(format!("{} could not be asked: {why}", group.job)),
                None => standing = standing.max(Standing::Loading),
            }
        }
        for traefik in &mut self.traefiks {
            match readings.traefiks.get(&traefik.name) {
                Some(Ok(instances)) => standing = standing.max(traefik.observe(instances, elapsed_ms, &limits)),
                Some(Err(why)) => problem = Some(format!("the Traefik {:?} could not be asked: {why}", traefik.name)),
                None => standing = standing.max(Standing::Loading),
            }
        }
        self.blind_ms = if problem.is_some() && self.problem.is_some() { self.blind_ms + elapsed_ms } else { 0 };
        self.problem = problem;
        // A canary that stops leaves the instances split, so it is given longer than a watch.
        let has_steps = self.stepped().next().is_some();
        let patience_ms = BLINK_MS.max(if has_steps { limits.deadline_ms } else { limits.grace_ms });
        if self.blind_ms >= patience_ms && !never_gives_up && !self.is_given_up() {
            self.given_up_for = self.problem.clone();
        }
        match standing {
            Standing::Harmed(_) => standing,
            _ if self.is_given_up() => Standing::Ready,
            _ if self.problem.is_some() => Standing::Loading,
            _ => standing,
        }
    }
}

impl Traefik {
    fn observe(&mut self, instances: &[Loaded], elapsed_ms: u64, limits: &Limits) -> Standing {
        let name = &self.name;
        self.instances = instances.len() as u32;
        self.loaded = instances.iter().filter(|instance| !matches!(instance, Loaded::Lacks(_))).count() as u32;
        self.stalled_ms = if self.loaded < self.instances { self.stalled_ms + elapsed_ms } else { 0 };
        let standing = |(number, instance): (usize, &Loaded)| match instance {
            Loaded::All => Standing::Ready,
            Loaded::WithError(path) => {
                Standing::Harmed(format!("the Traefik {name:?} has an error in {path}, or in a router that uses it"))
            }
            Loaded::Lacks(path) if self.stalled_ms >= limits.deadline_ms => Standing::Harmed(format!(
                "the Traefik {name:?} has not taken the change in time: its address {number} does not show what the \
                 keys of {path} say"
            )),
            Loaded::Lacks(_) => Standing::Loading,
        };
        (1..).zip(instances).map(standing).max().unwrap_or(Standing::Ready)
    }
}
