//! Three stages that follow one branch and share one variable, and the conductor that moves them.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::job::Job;
use super::stage::{Records, Stage, blob_of};
use crate::domain::apply::blockers::Surroundings;
use crate::domain::apply::gates::{self, Applier};
use crate::domain::plan::review;
use crate::domain::promotion::evidence::Evidence;
use crate::domain::promotion::failed_upstream;
use crate::domain::promotion::order::{Order, PendingPlans};
use crate::domain::promotion::removal::Removal;
use crate::domain::tests::{admin, from_git};
use crate::domain::workspace::{desired, source};
use crate::domain::*;
use crate::model::{Format, Status};

pub const NAMES: [&str; 3] = ["dev", "staging", "prod"];

pub struct Fleet {
    pub stages: [Stage; 3],
    pub is_deleted: [bool; 3],
    /// The values at the head of the branch.
    pub head: [u32; 2],
    pub variable: u32,
    /// Has the order forget what has not passed, so that a stage is ready whenever it shows no trouble.
    pub ignores_evidence: bool,
}

impl Fleet {
    pub fn new(settings: impl Fn(usize) -> Settings) -> Self {
        let stages = std::array::from_fn(|number| Stage {
            records: Records::new(NAMES[number], Settings { source: from_git().source, ..settings(number) }),
            consul: BTreeMap::new(),
            revert_warning: None,
            now: Timestamp::UNIX_EPOCH,
            job: settings(number).verify.and_then(|verify| verify.canary).map(|_| Job::new(4)),
            unsent: Vec::new(),
        });
        let mut fleet = Self { stages, is_deleted: [false; 3], head: [0, 0], variable: 0, ignores_evidence: false };
        fleet.set_variable(0);
        fleet
    }

    pub fn existing(&self) -> Vec<usize> {
        (0..3).filter(|number| !self.is_deleted[*number]).collect()
    }

    pub fn tick(&mut self) {
        self.stages.iter_mut().for_each(|stage| stage.now += SignedDuration::from_secs(1));
    }

    /// A push reaches the stages one by one.
    pub fn sync(&mut self, number: usize) {
        let id = format!("{:?}", self.head);
        let head = Commit { repository: "infra".to_owned(), id, message: String::new(), author: String::new() };
        let document = blob_of(self.head);
        let synced = self.stages[number].run(SYSTEM, |edit| {
            let is_new = desired::save_config(edit, document, Format::Kv, Some(head.clone()), Vec::new()).is_some();
            source::record_head(edit, head, is_new)
        });
        synced.unwrap();
    }

    pub fn set_variable(&mut self, value: u32) {
        self.variable = value;
        for number in self.existing() {
            self.give_variable(number);
        }
    }

    pub fn delete(&mut self, number: usize) -> Result<(), Refusal> {
        let workspace = &self.stages[number].records.workspace;
        Removal::new(self.workspaces(), &[workspace.name.clone()].into()).dependents_of(workspace)?;
        workspace.check_no_steps_under_way()?;
        self.is_deleted[number] = workspace.apply.is_none();
        Ok(())
    }

    /// Under the same name, and over the keys that the deleted one has left.
    pub fn create_again(&mut self, number: usize) {
        let records = &mut self.stages[number].records;
        *records = Records::new(NAMES[number], records.workspace.settings.clone());
        self.is_deleted[number] = false;
        self.give_variable(number);
    }

    pub fn make_plans(&mut self, number: usize) {
        let queued = self.stages[number].records.plans.iter().filter(|plan| plan.status == Status::Queued);
        for id in Vec::from_iter(queued.map(|plan| plan.id)) {
            let (evidence, mark) = self.evidence_before(number, &self.surroundings().order);
            let upstream = Vec::from_iter(evidence.iter().map(|evidence| ("", evidence)));
            // Making one plan can cancel another.
            let _ = self.stages[number].make(id, &upstream, mark);
        }
    }

    pub fn conduct(&mut self) {
        for number in self.existing() {
            let open = self.stages[number].records.plans.iter().filter(|plan| plan.status.is_open());
            for id in Vec::from_iter(open.map(|plan| plan.id)) {
                let around = self.surroundings();
                self.compare_with_failures(number, id, &around.order);
                let stage = &mut self.stages[number];
                let (workspace, plan) = (&stage.records.workspace, stage.records.plan(id));
                if !plan.waits_its_turn || gates::keeps_waiting(workspace, plan, &around, stage.now) {
                    continue;
                } else if plan.wants_to_apply_itself(&workspace.settings) {
                    stage.start(id, &around, Applier::AutoApply).unwrap();
                } else {
                    stage.run(SYSTEM, |edit| gates::stop_waiting(edit, id)).unwrap();
                }
            }
        }
    }

    /// Approves the stage's newest open plan, and applies it unless that has started by itself.
    pub fn go_ahead(&mut self, number: usize) -> Result<(), Refusal> {
        let open = self.stages[number].records.plans.iter().rfind(|plan| plan.status.is_open());
        let Some(id) = open.map(|plan| plan.id) else { return Ok(()) };
        let around = self.surroundings();
        self.compare_with_failures(number, id, &around.order);
        self.stages[number].run("ben", |edit| review::approve(edit, id, &admin("ben"), String::new()))?;
        self.stages[number].start(id, &around, Applier::Person(&admin("ben")))
    }

    pub fn surroundings(&self) -> Surroundings {
        let mut workspaces = self.workspaces();
        if self.ignores_evidence {
            workspaces.iter_mut().for_each(|workspace| workspace.promotion = Default::default());
        }
        let plans = self.existing().into_iter().flat_map(|number| &self.stages[number].records.plans);
        let unfinished = Vec::from_iter(
            plans.filter(|plan| plan.status.is_running() || plan.status.is_open()).cloned().map(Into::into),
        );
        let workspaces = workspaces.into_iter().map(Into::into).collect();
        let order = Order::new(workspaces, &PendingPlans::among(&unfinished, &BTreeMap::new()));
        Surroundings { order, ..Surroundings::default() }
    }

    fn compare_with_failures(&mut self, number: usize, id: PlanId, order: &Order) {
        let Records { workspace, .. } = &self.stages[number].records;
        if failed_upstream::is_due(workspace, self.stages[number].records.plan(id), order) {
            let (evidence, mark) = self.evidence_before(number, order);
            let upstream = Vec::from_iter(evidence.iter().map(|evidence| ("", evidence)));
            let comparison = self.stages[number].compare(id, &upstream, mark);
            self.stages[number].run(SYSTEM, |edit| failed_upstream::update(edit, id, comparison)).unwrap();
        }
    }

    fn evidence_before(&self, number: usize, order: &Order) -> (Vec<Evidence>, u64) {
        let upstream = order.upstream_of(NAMES[number]);
        let earlier =
            self.stages.iter().filter(|stage| upstream.iter().any(|(_, it)| it.id == stage.records.workspace.id));
        (earlier.map(|stage| Evidence::clone(&stage.records.evidence)).collect(), order.failure_mark(NAMES[number]))
    }

    fn give_variable(&mut self, number: usize) {
        let variables = Some(blob_of([self.variable, 0]));
        let save = |edit: &mut Edit| {
            desired::save_variable(edit, variables, "v", Some(false));
            Ok(())
        };
        self.stages[number].run("ana", save).unwrap();
    }

    fn workspaces(&self) -> Vec<Workspace> {
        self.existing().into_iter().map(|number| self.stages[number].records.workspace.clone()).collect()
    }
}
