//! Seeded sequences of whatever can happen to three stages. A witness that knows nothing of the evidence checks that no
//! stage is ever given a configured value that has not passed in those before it. In some stories the stages have a
//! canary, whose promises `steps` checks.

mod fleet;
mod job;
mod stage;
mod steps;

use std::collections::BTreeSet;

use fastrand::Rng;
use jiff::Timestamp;

use self::fleet::{Fleet, NAMES};
use self::stage::{KEYS, Records, is_bad, value_of};
use self::steps::StepsWitness;
use crate::domain::apply::blockers;
use crate::domain::verification::canary::Canary;
use crate::domain::verification::verdict;
use crate::domain::verification::verify::Verify;
use crate::domain::workspace::{drift, lock};
use crate::domain::*;
use crate::model::VerificationStatus::{Passed, Running};
use crate::model::{AutoApply, Code, OnDrift, OnFailure, Status, SyncStatus};

/// A key's name below its stage's folder, and its value.
type Setting = (String, u32);

struct Story {
    fleet: Fleet,
    rng: Rng,
    /// Much happens at once. In a calm story, more changes get to their verdict.
    is_restless: bool,
    last_value: u32,
    backup: Option<([Records; 3], [bool; 3], u32)>,
    witness: Witness,
}

#[derive(Default)]
struct Witness {
    passed: [BTreeSet<Setting>; 3],
    /// Once an operator has passed harm, or the records of the healthy state are gone, health can no longer tell.
    has_lost_its_baseline: [bool; 3],
    seen_starting: BTreeSet<PlanId>,
    seen_passing: BTreeSet<PlanId>,
    /// Automatic reverts.
    left_to_a_person: BTreeSet<PlanId>,
    promotions: usize,
    steps: [StepsWitness; 3],
}

#[test]
fn no_stage_is_given_what_has_not_passed_before_it() {
    let mut promotions = 0;
    let mut reverts = 0;
    let mut reverts_left_to_a_person = 0;
    for seed in 0..60 {
        let story = Story::play(seed, Twist::None);
        promotions += story.witness.promotions;
        let plans = story.fleet.stages.iter().flat_map(|stage| &stage.records.plans);
        reverts += plans.filter(|plan| plan.kind.is_recovery() && plan.status == Status::Applied).count();
        reverts_left_to_a_person += story.witness.left_to_a_person.len();
    }
    assert!(promotions > 300 && reverts > 10, "only {promotions} values were promoted, and {reverts} reverts made");
    assert!(reverts_left_to_a_person > 0);
}

#[test]
fn a_canary_spreads_no_harm_and_leaves_no_instance_behind() {
    let mut replacements = 0;
    let mut spared = 0;
    for seed in 0..24 {
        let story = Story::play(seed, Twist::Canary);
        replacements += story.witness.steps.iter().map(|steps| steps.replaced.len()).sum::<usize>();
        spared += story.witness.steps.iter().map(|steps| steps.spared_by_reverts).sum::<usize>();
    }
    assert!(replacements > 1000 && spared > 5, "only {replacements} were replaced, and {spared} spared");
}

#[test]
#[should_panic(expected = "has not passed in")]
fn the_witness_catches_an_order_that_only_looks_for_trouble() {
    (0..60).for_each(|seed| drop(Story::play(seed, Twist::IgnoresEvidence)));
}

#[derive(Clone, Copy, PartialEq)]
enum Twist {
    None,
    IgnoresEvidence,
    Canary,
}

impl Story {
    fn play(seed: u64, twist: Twist) -> Self {
        let fleet = Fleet::new(|number| Settings {
            after: NAMES[..number]
                .last()
                .map(|name| format!("{name}{}", ["", "*"][seed as usize % 2]))
                .into_iter()
                .collect(),
            required_approvals: u32::from(seed.is_multiple_of(5)),
            auto_apply: AutoApply::Always,
            on_drift: OnDrift::Plan,
            verify: Some(Verify {
                services: vec!["web".to_owned()],
                seconds: 3,
                grace_seconds: 2,
                canary: (twist == Twist::Canary)
                    .then(|| Canary { jobs: vec!["web".to_owned()], steps: Canary::DEFAULT_STEPS.into() }),
                deadline_seconds: Some(4),
                on_failure: if seed.is_multiple_of(3) { OnFailure::Report } else { OnFailure::Revert },
                ..Verify::default()
            }),
            ..Settings::default()
        });
        let mut story = Self {
            fleet,
            rng: Rng::with_seed(seed),
            is_restless: seed % 4 < 2,
            last_value: 0,
            backup: None,
            witness: Witness::default(),
        };
        story.settle(&format!("seed {seed}, at the start"));
        story.fleet.ignores_evidence = twist == Twist::IgnoresEvidence;
        for step in 0..if twist == Twist::Canary { 900 } else { 400 } {
            // Many steps are refused, which is as much a part of the test.
            story.step(&format!("seed {seed}, step {step}"), |story| _ = story.act());
        }
        story.fleet.head = [story.good_value(), story.good_value()];
        let variable = story.good_value();
        story.fleet.set_variable(variable);
        story.settle(&format!("seed {seed}, at the end"));
        story
    }

    fn act(&mut self) -> Result<(), Refusal> {
        let number = self.rng.usize(..3);
        if self.fleet.is_deleted[number] {
            if self.rng.u8(..8) == 0 {
                self.fleet.create_again(number);
                self.witness.has_lost_its_baseline[number] = true;
                self.witness.steps[number].has_lost_records = true;
            }
            return Ok(());
        }
        match self.rng.u8(..100) {
            0..6 => self.disturb(number)?,
            6..14 if self.is_restless => self.disturb(number)?,
            6..28 => self.fleet.sync(number),
            28..44 => self.fleet.make_plans(number),
            44..54 => self.fleet.conduct(),
            54..62 => self.fleet.go_ahead(number)?,
            62..78 => self.fleet.stages[number].write(if self.rng.u8(..12) == 0 { 1 } else { usize::MAX }),
            _ if self.fleet.stages[number].job.is_some() => self.go_on_with_steps(number)?,
            _ => self.fleet.stages[number].watch(),
        }
        Ok(())
    }

    fn disturb(&mut self, number: usize) -> Result<(), Refusal> {
        let good = self.good_value();
        let any = good + u32::from(self.rng.u8(..3) == 0);
        let key = KEYS[self.rng.usize(..3)];
        let stage = &mut self.fleet.stages[number];
        match self.rng.u8(..25) {
            0..6 => self.fleet.head[self.rng.usize(..2)] = any,
            6 => self.fleet.set_variable(any),
            7 | 8 => _ = stage.request_override(key, Some(good))?,
            9..12 => {
                let held = KEYS.into_iter().find(|key| stage.records.state().overrides.contains_key(&stage.key(key)));
                stage.request_override(held.unwrap_or(key), None)?;
            }
            12 => {
                stage.consul.insert(stage.key(key), (*good.to_string()).into());
                let fingerprint = Digest([good as u8; 16]);
                let found = Drift {
                    fingerprint,
                    count: 1,
                    paths: Vec::new(),
                    since: Timestamp::UNIX_EPOCH,
                    is_marker_missing: false,
                };
                stage.run(SYSTEM, |edit| {
                    drift::record(edit, drift::Sighting::Drift(found));
                    drift::plan_repair(edit)
                })?;
            }
            13 | 14 => _ = stage.request(Goal::Before(stage.records.workspace.revertible(None)?))?,
            15 => _ = stage.request(Goal::Pinned(stage.records.workspace.revertible(None)?))?,
            16..19 => _ = stage.request(Goal::Configuration)?,
            19 | 20 => {
                let verified = stage.records.plans.iter().rev().filter(|plan| plan.verification.is_some());
                let Some(plan) = verified.take(self.rng.usize(1..3)).last().cloned() else { return Ok(()) };
                stage.run("ben", |edit| {
                    edit.include(plan.clone());
                    verdict::end(edit, plan.id, self.rng.bool(), String::new())
                })?;
            }
            21 if stage.records.workspace.lock.is_some() => self.unlock(),
            21 => self.fleet.delete(number)?,
            22 => self.unlock(),
            23 => stage.revert_warning = Some([Code::MarkerMissing, Code::ValueNoLongerParses][self.rng.usize(..2)]),
            _ => self.back_up_or_restore(),
        }
        Ok(())
    }

    fn back_up_or_restore(&mut self) {
        let fleet = &mut self.fleet;
        let Some((records, is_deleted, variable)) = self.backup.take() else {
            let records = fleet.stages.each_ref().map(|stage| stage.records.clone());
            self.backup = Some((records, fleet.is_deleted, fleet.variable));
            return;
        };
        fleet.is_deleted = is_deleted;
        fleet.variable = variable;
        for (stage, records) in fleet.stages.iter_mut().zip(records) {
            stage.records = records;
            stage.run(SYSTEM, lock::take_after_restore).unwrap();
        }
        self.witness.has_lost_its_baseline = [true; 3];
        self.witness.steps.iter_mut().for_each(|steps| steps.has_lost_records = true);
    }

    fn unlock(&mut self) {
        for stage in &mut self.fleet.stages {
            let unlock = |edit: &mut Edit| {
                lock::release(edit);
                Ok(())
            };
            stage.run("ben", unlock).unwrap();
        }
    }

    /// People see to each stage in turn, which must bring the head to production whatever has happened.
    fn settle(&mut self, at: &str) {
        self.unlock();
        for number in 0..3 {
            self.let_steps_go_on(number);
            if self.fleet.is_deleted[number] {
                self.fleet.create_again(number);
                self.witness.has_lost_its_baseline[number] = true;
                self.witness.steps[number].has_lost_records = true;
            }
            self.fleet.sync(number);
        }
        for (number, name) in NAMES.iter().enumerate() {
            self.run_jobs(number, at);
            let wanted = [self.fleet.head[0], self.fleet.head[1], self.fleet.variable];
            for release in [None].into_iter().chain(KEYS.map(Some)).chain([None]) {
                let stage = &mut self.fleet.stages[number];
                release.map_or_else(|| Ok(()), |key| stage.request_override(key, None).map(drop)).unwrap();
                if release.is_none() {
                    stage.request(Goal::Configuration).unwrap();
                }
                self.fleet.make_plans(number);
                self.step(at, |story| _ = story.fleet.go_ahead(number));
                self.run_jobs(number, at);
            }
            let stage = &self.fleet.stages[number];
            assert_eq!(stage.values(), wanted, "{at}: {} is stuck", name);
            self.witness.steps[number].look_at_the_end(stage, at);
            let Records { workspace, .. } = &stage.records;
            assert!(!workspace.holds_back_a_change(), "{at}: {name} has not passed");
        }
    }

    fn run_jobs(&mut self, number: usize, at: &str) {
        for round in 0..100 {
            let stage = &self.fleet.stages[number];
            let is_delivering = stage.records.workspace.delivery.as_ref().is_some_and(|it| it.status == Running);
            if round >= 8 && !is_delivering && !stage.records.plans.iter().any(|plan| plan.status.is_running()) {
                break;
            }
            self.step(at, |story| story.fleet.make_plans(number));
            self.step(at, |story| story.fleet.stages[number].write(usize::MAX));
            self.step(at, |story| story.fleet.stages[number].watch());
            self.step(at, |story| story.send_orders(number));
        }
    }

    fn step(&mut self, at: &str, act: impl FnOnce(&mut Self)) {
        self.fleet.tick();
        let awaited =
            self.fleet.stages.each_ref().map(|stage| stage.records.workspace.unverified.as_ref().map(|it| it.plan));
        act(self);
        for number in self.fleet.existing() {
            self.witness.look_at(&self.fleet, number, awaited[number], at);
            self.witness.steps[number].look_at(&self.fleet.stages[number], at);
        }
    }

    fn good_value(&mut self) -> u32 {
        self.last_value += 2;
        self.last_value
    }
}

impl Witness {
    /// `awaited` is the plan whose verdict the stage was waiting for before the step.
    fn look_at(&mut self, fleet: &Fleet, number: usize, awaited: Option<PlanId>, at: &str) {
        let stage = &fleet.stages[number];
        let Records { workspace, plans, .. } = &stage.records;
        let setting =
            |key: &crate::model::Key, content| (key.path.rsplit('/').next().unwrap().to_owned(), value_of(content));

        let verification =
            plans.iter().find(|plan| Some(plan.id) == awaited).and_then(|plan| plan.verification.as_ref());
        if let Some(found) =
            verification.filter(|found| found.status == Passed && self.seen_passing.insert(awaited.unwrap()))
        {
            if found.ended_by.is_some() {
                self.has_lost_its_baseline[number] = true;
                self.passed[number]
                    .extend(stage.records.state().keys.iter().map(|(key, held)| setting(key, &held.content)));
            } else {
                let is_harmed = stage.consul.values().map(value_of).any(is_bad);
                assert!(!is_harmed || self.has_lost_its_baseline[number], "{at}: harm has passed in {}", NAMES[number]);
                self.passed[number].extend(stage.consul.iter().map(|(key, content)| setting(key, content)));
            }
        }

        let applying = workspace.apply.as_ref().map(|apply| stage.records.plan(apply.plan));
        if let Some(plan) =
            applying.filter(|plan| plan.kind.applies_configuration() && self.seen_starting.insert(plan.id))
        {
            let earlier = Vec::from_iter((0..number).rev().take_while(|earlier| !fleet.is_deleted[*earlier]));
            for write in stage.records.script(plan.id).writes() {
                // An override's value is not a configured one.
                let Some(after) =
                    write.after.as_ref().filter(|_| !stage.records.state().overrides.contains_key(&write.key))
                else {
                    continue;
                };
                let given = setting(&write.key, after);
                for earlier in &earlier {
                    let has_passed = self.passed[*earlier].contains(&given);
                    assert!(
                        has_passed,
                        "{at}: {} is given {given:?}, which has not passed in {}",
                        NAMES[number], NAMES[*earlier]
                    );
                }
                self.promotions += usize::from(!earlier.is_empty());
            }
        }

        let open = plans.iter().rfind(|plan| plan.status.is_open());
        let blockers = blockers::of_workspace(workspace, open, &Default::default(), stage.now);
        let standing = Standing::of(workspace, workspace.latest_plan.map(|id| stage.records.plan(id)), open, &blockers);
        let needs_a_reason =
            matches!(standing.status, SyncStatus::Failing | SyncStatus::OutOfSync | SyncStatus::WaitingForApproval);
        assert!(!needs_a_reason || standing.reason.is_some(), "{at}");
        let is_left_to_a_person = |plan: &&Plan| plan.waiting_for.is_some() && !plan.waits_its_turn;
        for revert in
            plans.iter().filter(|plan| plan.kind.is_recovery() && plan.status.is_open()).filter(is_left_to_a_person)
        {
            let has_reason = revert.diagnostics.iter().any(|warning| warning.code == Code::MarkerMissing);
            let is_awaited = workspace.unverified.as_ref().is_some_and(|it| it.revert_tries.is_some());
            assert!(has_reason, "{at}: an automatic revert waits for a person with no reason");
            assert!(!is_awaited, "{at}: other plans wait for a revert that will not apply itself");
            self.left_to_a_person.insert(revert.id);
        }
        let awaits_verdict = |plan: &&Plan| plan.verification_status() == Some(Running);
        let mut judged = workspace.unverified.as_ref().map(|unverified| unverified.judged()).unwrap_or_default();
        judged.extend(workspace.delivery.as_ref().map(|delivery| delivery.plan));
        assert!(
            plans.iter().filter(awaits_verdict).all(|plan| judged.contains(&plan.id)),
            "{at}: nobody watches a running verification"
        );
    }
}
