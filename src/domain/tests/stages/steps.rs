//! What can happen to a canary, and a witness that judges its steps by the allocations alone.

use std::collections::BTreeSet;

use super::Story;
use super::job::Run;
use super::stage::{Stage, is_bad, value_of};
use crate::domain::verification::proof::instance::Origin;
use crate::domain::verification::proof::orders::Order;
use crate::domain::verification::proof::reading::Condition;
use crate::domain::verification::{delivery, verdict};
use crate::domain::workspace::lock;
use crate::domain::{PlanId, Refusal};
use crate::model::VerificationStatus::Passed;

#[derive(Default)]
pub struct StepsWitness {
    pub replaced: BTreeSet<String>,
    pub spared_by_reverts: usize,
    /// A restore or a deletion has erased what was known of the instances.
    pub has_lost_records: bool,
    seen_passing: BTreeSet<PlanId>,
}

impl Story {
    /// Some seconds of watching, or something that gets in the way of the steps.
    pub(super) fn go_on_with_steps(&mut self, number: usize) -> Result<(), Refusal> {
        let stage = &mut self.fleet.stages[number];
        let delivered = stage.records.workspace.delivery.as_ref().map(|delivery| delivery.plan);
        let job = stage.job.as_mut().unwrap();
        match self.rng.u8(..60) {
            0 => job.count = self.rng.usize(2..7),
            1 => {
                let first = job.live().next().map(|run| run.allocation.id.clone());
                job.stop(&first.unwrap_or_default());
            }
            2 => job.reschedule(),
            3 => job.is_deploying = true,
            4 => delivered.map_or(Ok(()), |id| stage.run("ben", |edit| delivery::pause(edit, id, true)))?,
            5 => stage.run("ben", |edit| lock::take(edit, String::new()))?,
            6..16 => {
                self.unlock();
                self.let_steps_go_on(number);
            }
            // The server dies between its record and its request to Nomad.
            16..20 => {
                stage.watch();
                stage.unsent.clear();
            }
            // Each key gets a new value, so that one change mends the last.
            20..24 => self.fleet.head = [self.good_value() + u32::from(self.rng.bool()), self.good_value()],
            _ => {
                for _ in 0..3 {
                    self.fleet.stages[number].watch();
                    self.send_orders(number);
                    self.witness.steps[number].look_at(&self.fleet.stages[number], "while watching");
                }
            }
        }
        Ok(())
    }

    pub(super) fn let_steps_go_on(&mut self, number: usize) {
        let stage = &mut self.fleet.stages[number];
        stage.job.iter_mut().for_each(|job| job.is_deploying = false);
        if let Some(id) = stage.records.workspace.delivery.as_ref().map(|delivery| delivery.plan) {
            let _ = stage.run("ben", |edit| verdict::resume(edit, id));
        }
    }

    pub(super) fn send_orders(&mut self, number: usize) {
        let stage = &mut self.fleet.stages[number];
        for order in std::mem::take(&mut stage.unsent) {
            match order {
                Order::Stop { allocation, .. } => self.witness.steps[number].look_at_stop(stage, &allocation),
                Order::Reschedule(_) => stage.job.as_mut().unwrap().reschedule(),
            }
        }
    }
}

impl StepsWitness {
    fn look_at_stop(&mut self, stage: &mut Stage, id: &str) {
        let workspace = &stage.records.workspace;
        let delivery = workspace.delivery.as_ref().unwrap();
        assert!(workspace.lock.is_none() && delivery.paused_by.is_none(), "{id} is stopped during a pause");
        assert!(workspace.held_jobs.contains(&super::job::name()), "{id} is stopped in a job that is not held");
        let plan = stage.records.plan(delivery.plan);
        let is_vouched_for = plan.verification.as_ref().is_some_and(|found| found.ended_by.is_some());
        let consul = stage.values();
        let job = stage.job.as_mut().unwrap();
        let instances = plan.proof.iter().flat_map(|proof| &proof.groups).flat_map(|group| &group.instances);
        let ours = Vec::from_iter(instances.filter(|instance| instance.is_replaced).map(|instance| &instance.id));
        let replacements =
            || job.runs.iter().filter(|run| run.allocation.predecessor.iter().any(|old| ours.contains(&old)));
        let shows_harm = |run: &Run| run.values == consul && run.allocation.is_wanted;
        let has_shown_harm = consul.iter().copied().any(is_bad) && replacements().any(shows_harm);
        let is_starting =
            replacements().any(|run| run.allocation.is_wanted && run.allocation.condition == Condition::Starting);
        let Some(run) = job.stop(id) else { return };
        assert!(self.replaced.insert(id.to_owned()), "{id} is replaced twice");
        if run.allocation.condition == Condition::Healthy && !is_vouched_for && !self.has_lost_records {
            assert!(!has_shown_harm, "{id} is given a value that has hurt another instance");
            assert!(!is_starting, "{id} is stopped before the last replacement runs");
        }
    }

    /// A verification that passes by itself has brought what is applied to every instance.
    pub(super) fn look_at(&mut self, stage: &Stage, at: &str) {
        let Some(job) = &stage.job else { return };
        let last = stage.records.workspace.last_apply.as_ref().map(|last| stage.records.plan(last.plan));
        let Some(plan) = last.filter(|plan| plan.verification_status() == Some(Passed)) else { return };
        if !self.seen_passing.insert(plan.id) || self.has_lost_records {
            return;
        }
        let proof = plan.proof.as_ref().unwrap();
        assert!(!proof.has_steps_left(), "{at}: a plan has passed before its last step");
        let writes = stage.records.script(plan.id).writes();
        for run in job.live().filter(|run| run.allocation.condition != Condition::Starting) {
            for write in writes.iter().filter(|write| stage.consul.get(&write.key) == write.after.as_ref()) {
                let replaced = write.before.as_ref().map(value_of);
                let is_unique = replaced.is_some_and(|old| !stage.values().contains(&old));
                assert!(
                    !is_unique || !run.values.contains(&replaced.unwrap()),
                    "{at}: {} still holds {replaced:?}, though the plan that replaced it has passed",
                    run.allocation.id
                );
            }
        }
        if plan.kind.is_recovery() {
            let instances = proof.groups.iter().flat_map(|group| group.live());
            self.spared_by_reverts += instances.filter(|instance| instance.origin == Origin::Before).count();
        }
    }

    pub(super) fn look_at_the_end(&self, stage: &Stage, at: &str) {
        let Some(job) = &stage.job else { return };
        let workspace = &stage.records.workspace;
        assert!(workspace.delivery.is_none() && workspace.held_jobs.is_empty(), "{at}: the job is still held");
        assert!(job.live().all(|run| run.values == stage.values()), "{at}: an instance is left behind");
    }
}
