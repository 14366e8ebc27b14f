//! One stage with no server around it: its records, its Consul and its service. The real planner makes its plans.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::job::{Job, Run};
use crate::domain::apply::blockers::Surroundings;
use crate::domain::apply::ending::Ending;
use crate::domain::apply::gates::{self, Applier};
use crate::domain::apply::{self, NewState};
use crate::domain::plan::planning::{self, Found};
use crate::domain::plan::readers::{StoredSurvey, Survey};
use crate::domain::promotion::evidence::{Evidence, Touched};
use crate::domain::promotion::failed_upstream::{self, Comparison};
use crate::domain::verification::health::{Health, Reading};
use crate::domain::verification::proof::orders;
use crate::domain::verification::proof::reading::Condition;
use crate::domain::verification::watch::{Readings, Watch};
use crate::domain::verification::{automatic_revert, delivery, promise, verdict};
use crate::domain::*;
use crate::model::{
    Address, Code, Content, Declaration, DeclaredKey, Diagnostic, Entry, Globs, Key, Limits, Live, Resource, Rules,
    Scope, Script, State, Status, Target, VerificationStatus, Written,
};
use crate::planner::overrides::{self, Instruction, Order};
use crate::planner::{self, Blueprint, Combined, Repairing, Situation, Undone};

/// The first two come from git, and the last from a variable.
pub const KEYS: [&str; 3] = ["a", "b", "v"];

/// What a backup holds.
#[derive(Clone)]
pub struct Records {
    pub workspace: Workspace,
    /// Oldest first.
    pub plans: Vec<Plan>,
    pub evidence: Arc<Evidence>,
    state: Arc<State>,
    reverted: Reverted,
    made: BTreeMap<PlanId, Made>,
    /// What each override is to do: a key, and a value to hold it at, or none to release it.
    orders: BTreeMap<PlanId, (&'static str, Option<u32>)>,
}

#[derive(Clone)]
struct Made {
    before: Arc<State>,
    after: Arc<State>,
    script: Arc<Script>,
}

pub struct Stage {
    pub records: Records,
    pub consul: BTreeMap<Key, Content>,
    pub now: Timestamp,
    /// Only a stage with a canary has one.
    pub job: Option<Job>,
    /// What Nomad has yet to be asked. A crash loses it.
    pub unsent: Vec<orders::Order>,
    /// A warning that the next automatic revert meets.
    pub revert_warning: Option<Code>,
}

/// A document and a variable are named by the values that they give.
pub fn blob_of<T>(values: [u32; 2]) -> Blob<T> {
    Blob::named(Digest((u128::from(values[0]) << 32 | u128::from(values[1])).to_le_bytes()))
}

fn values_in<T>(blob: Option<Blob<T>>) -> [u32; 2] {
    let number = u128::from_le_bytes(blob.unwrap().digest.0);
    [(number >> 32) as u32, number as u32]
}

pub fn value_of(content: &Content) -> u32 {
    content.text().unwrap().parse().unwrap()
}

pub fn is_bad(value: u32) -> bool {
    value % 2 == 1
}

impl Records {
    pub fn new(name: &str, settings: Settings) -> Self {
        let mut workspace = Workspace::new(WorkspaceId(Uuid::new_v4()), name.to_owned(), Timestamp::UNIX_EPOCH);
        workspace.settings = settings;
        Self {
            workspace,
            plans: Vec::new(),
            evidence: Arc::default(),
            state: Arc::default(),
            reverted: Reverted::default(),
            made: BTreeMap::new(),
            orders: BTreeMap::new(),
        }
    }

    pub fn plan(&self, id: PlanId) -> &Plan {
        self.plans.iter().find(|plan| plan.id == id).unwrap()
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn script(&self, id: PlanId) -> &Script {
        &self.made[&id].script
    }
}

impl Stage {
    pub fn key(&self, name: &str) -> Key {
        Scope::of_datacenter("dc1").key(format!("{}/{name}", self.records.workspace.name))
    }

    /// Runs a command as the service does. A plan that would apply itself is left to the fleet's conductor.
    pub fn run<T>(
        &mut self,
        subject: &str,
        command: impl FnOnce(&mut Edit) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let Records { workspace, plans, evidence, .. } = &mut self.records;
        let in_play = workspace.plans_in_play();
        let is_loaded = |plan: &&Plan| plan.status.is_running() || plan.status.is_open() || in_play.contains(&plan.id);
        let loaded = plans.iter().filter(is_loaded).cloned().collect();
        let mut edit =
            Edit::new(workspace.clone(), loaded, evidence.clone(), subject, self.now, || PlanId(Uuid::new_v4()));
        let answer = command(&mut edit)?;
        while let Some(effects) = Some(conclude(&mut edit).unwrap()).filter(|effects| !effects.is_empty()) {
            for effect in effects {
                if let Effect::AutoApply(id) = effect {
                    gates::wait_its_turn(&mut edit, id).unwrap();
                }
            }
        }
        for plan in edit.take_unsaved() {
            match plans.iter_mut().find(|known| known.id == plan.id) {
                Some(known) => *known = plan,
                None => plans.push(plan),
            }
        }
        *evidence = edit.take_unsaved_evidence().unwrap_or(evidence.clone());
        *workspace = edit.workspace;
        Ok(answer)
    }

    pub fn request(&mut self, goal: Goal) -> Result<PlanId, Refusal> {
        self.run("ana", |edit| planning::queue(edit, planning::draft(edit, Kind::Requested(goal))))
    }

    pub fn request_override(&mut self, key: &'static str, value: Option<u32>) -> Result<PlanId, Refusal> {
        let id = self.request(Goal::Overrides)?;
        self.records.orders.insert(id, (key, value));
        Ok(id)
    }

    /// Makes a queued plan. `upstream` is the evidence of the stages before this one, and `mark` sums it up.
    pub fn make(&mut self, id: PlanId, upstream: &[(&str, &Evidence)], mark: u64) -> Result<(), Refusal> {
        self.run(SYSTEM, |edit| planning::begin(edit, id))?;
        let plan = self.records.plan(id).clone();
        let blueprint = match self.blueprint(&plan) {
            Ok(blueprint) => blueprint,
            Err(errors) => return self.run(SYSTEM, |edit| planning::fail(edit, id, errors)),
        };
        let Records { workspace, state: before, reverted, .. } = &self.records;
        let changes_nothing = blueprint.changes_nothing(before) && !workspace.needs_verification_by(&plan);
        let Blueprint { script, state, mut warnings, .. } = blueprint;
        if matches!(plan.kind.goal(), Goal::Configuration | Goal::State) {
            warnings.extend(reverted.warnings(&script.changes));
        }
        let met = self.revert_warning.take_if(|_| plan.kind.is_recovery());
        warnings.extend(met.map(|code| Diagnostic::warning(code, "something is odd")));
        let summary = Summary::of(&script.changes);
        let outcome = Outcome {
            folder: String::new(),
            revision: Uuid::new_v4(),
            base_serial: workspace.serial,
            marker_serial: 0,
            base_state: None,
            script: blob_of([0, 0]),
            outputs: None,
            state: None,
            claims: None,
            summary,
            atomic: true,
            overwrites: script.changes.iter().any(|change| before.is_overwritten_by(change)),
            datacenters: [("dc1".to_owned(), summary.writes() > 0)].into(),
            paths: Vec::new(),
        };
        let touched = Touched::between(before, &state, &script.changes, &Globs::default());
        self.records.made.insert(id, Made { before: before.clone(), after: state, script: Arc::new(script) });
        let failed_upstream =
            if failed_upstream::applies_to(&plan) { self.compare(id, upstream, mark) } else { Comparison::default() };
        let found = Found {
            outcome,
            changes_nothing,
            warnings,
            judged: Default::default(),
            survey: self.survey(id).map(|survey| StoredSurvey { survey, blob: blob_of([0, 0]) }),
            touched,
            failed_upstream,
        };
        self.run(SYSTEM, |edit| planning::finish(edit, id, found))
    }

    pub fn compare(&self, id: PlanId, upstream: &[(&str, &Evidence)], mark: u64) -> Comparison {
        let Made { after, script, .. } = &self.records.made[&id];
        failed_upstream::compare(&self.records.workspace, after, &script.changes, upstream, mark)
    }

    pub fn start(&mut self, id: PlanId, around: &Surroundings, by: Applier<'_>) -> Result<(), Refusal> {
        self.run("ana", |edit| match (apply::start(edit, id, around, by), by) {
            (Err(refusal), Applier::AutoApply) => gates::hold_back(edit, id, around, &refusal),
            (started, _) => started,
        })
    }

    /// Runs the apply that has been started. It stops after `most_writes`.
    pub fn write(&mut self, most_writes: usize) {
        let Some(id) = self.records.workspace.apply.as_ref().map(|apply| apply.plan) else { return };
        let Made { before, after, script } = self.records.made[&id].clone();
        if let Err(causes) = planner::preflight(&script, &self.live(), &Rules::default()) {
            return self
                .run(SYSTEM, |edit| apply::end(edit, id, Ending::unwritten(Status::Stale, causes), None))
                .unwrap();
        }
        if let Some(job) = &self.job {
            let survey = self.survey(id);
            let readings = job.readings();
            let stale = self.run(SYSTEM, |edit| promise::renew_at_apply(edit, id, survey.as_ref())).unwrap();
            assert!(stale.is_none());
            self.run(SYSTEM, |edit| promise::note_readers(edit, id, &readings)).unwrap();
        }
        if let Some(verify) = &self.records.plan(id).verify {
            let subjects = verify.subjects([&"dc1".to_owned()]);
            let readings = Vec::from_iter(subjects.into_iter().map(|subject| (subject, self.health())));
            self.run(SYSTEM, |edit| verdict::note_baseline(edit, id, readings)).unwrap();
        }
        let written = Written::first(most_writes.min(script.writes().len()));
        let writes = written.among(&script);
        for write in &writes {
            self.consul.remove(&write.key);
            self.consul.extend(write.after.clone().map(|content| (write.key.clone(), content)));
        }
        let (ending, state) = if writes.len() == script.writes().len() {
            (Ending::applied(written.clone()), after)
        } else {
            let state = planner::state_after_failure(&before, &after, &script, &written);
            (Ending::stopped(written.clone(), Status::Failed, Vec::new()), Arc::new(state))
        };
        let Records { workspace, reverted, made, plans, .. } = &mut self.records;
        let plan = |id: PlanId| plans.iter().find(|plan| plan.id == id).unwrap();
        reverted.forget(&writes);
        for undone in workspace.undone_by(plan(id)) {
            reverted.remember(id, &plan(undone).written().among(&made[&undone].script), &writes);
        }
        let touched =
            Touched::between(&before, &state, &Vec::from_iter(writes.into_iter().cloned()), &Globs::default());
        let left = ending.changes_state.then(|| NewState {
            state: blob_of([0, 0]),
            key_count: state.keys.len(),
            override_count: state.overrides.len(),
            touched,
            reverted: None,
        });
        let ending = ending.at_serial(workspace.serial + 1);
        if left.is_some() {
            self.records.state = state;
        }
        self.run(SYSTEM, |edit| apply::end(edit, id, ending, left)).unwrap();
    }

    /// One second of each running verification, or else another try at the automatic revert.
    pub fn watch(&mut self) {
        let values = self.values();
        self.job.iter_mut().for_each(|job| job.tick(&values));
        if self.records.workspace.unverified.as_ref().is_some_and(|it| it.status != VerificationStatus::Running) {
            self.run(SYSTEM, automatic_revert::plan).unwrap();
        }
        let Workspace { unverified, delivery, .. } = &self.records.workspace;
        let watched = unverified.iter().map(|it| it.plan).chain(delivery.iter().map(|it| it.plan));
        for id in BTreeSet::from_iter(watched) {
            let Some(mut watch) = Watch::of(self.records.plan(id)) else { continue };
            let health = watch.verification.checks.iter().map(|_| self.health()).collect();
            let readers = self.job.as_ref().map(Job::readings).unwrap_or_default();
            watch.observe(Readings { health, readers }, Duration::from_secs(1));
            if watch.is_passing_values() {
                let drift = self.with_situation(planner::drift);
                verdict::doubt_if_replaced(&mut watch.verification, &self.records.evidence, &drift);
            }
            let record = |edit: &mut Edit| {
                verdict::record(edit, id, watch)?;
                delivery::order(edit, id, &Default::default())
            };
            let orders = self.run(SYSTEM, record).unwrap();
            self.unsent.extend(orders);
        }
    }

    pub fn values(&self) -> Vec<u32> {
        self.consul.values().map(value_of).collect()
    }

    fn survey(&self, id: PlanId) -> Option<Survey> {
        Some(self.job.as_ref()?.survey(!self.records.script(id).writes().is_empty()))
    }

    /// Of three instances, a bad value takes one down. A job's instances are its allocations.
    fn health(&self) -> Reading {
        if let Some(job) = &self.job {
            let instance = |run: &Run| (run.allocation.id.clone(), run.allocation.condition == Condition::Healthy);
            return Ok(Health::Instances(job.live().map(instance).collect()));
        }
        let is_harmed = self.values().into_iter().any(is_bad);
        Ok(Health::Instances((0..3).map(|number| (number.to_string(), number > 0 || !is_harmed)).collect()))
    }

    fn blueprint(&self, plan: &Plan) -> Result<Blueprint, Vec<Diagnostic>> {
        let Records { workspace, made, orders, state, .. } = &self.records;
        let written_by = |id: PlanId| self.records.plan(id).written();
        self.with_situation(|at| match plan.kind.goal() {
            Goal::Configuration => {
                let [a, b] = values_in(plan.inputs.document);
                let values = KEYS.into_iter().zip([a, b, values_in(plan.inputs.variables)[0]]);
                let keys =
                    values.map(|(name, value)| DeclaredKey::new(self.key(name).path, (*value.to_string()).into()));
                let folder = self.key("");
                let resource = Resource::new(Address::new("all"), folder.scope);
                let resources = vec![Resource { prefix: Some(folder.path), keys: keys.collect(), ..resource }];
                planner::plan(planner::prepare(&Declaration { resources, ..Declaration::default() }, at), at)
            }
            Goal::Before(id) if plan.kind.is_recovery() => {
                let undone = &workspace.way_back_from(id).ok_or_else(Vec::new)?.plans;
                let applies = Vec::from_iter(undone.iter().map(|id| (&*made[id].script, written_by(*id))));
                planner::revert(Combined::new(&applies, &made[&undone[0]].before, state).undone(), at)
            }
            Goal::Before(id) => {
                workspace.revertible(Some(id)).map_err(|_| Vec::new())?;
                let Made { before, script, .. } = &made[&id];
                planner::revert(
                    Undone { script, written: &written_by(id), state_before: before, spares_changes: false },
                    at,
                )
            }
            Goal::State => planner::repair(Repairing { deletes_strays: false, refills_ignored: false }, at),
            Goal::Overrides => {
                let (name, value) = orders[&plan.id];
                let order = value.map_or(Order::Release, |value| Order::Set(value.to_string().as_bytes().into()));
                let instructions = [Instruction { key: self.key(name), order, sensitive: false, renews: false }];
                overrides::check_instructions(&instructions, at)?;
                overrides::carry_out(&instructions, plan.id.0, at)
            }
            Goal::Pinned(id) => {
                let instructions = written_by(id).among(&made[&id].script).into_iter().map(|write| Instruction {
                    key: write.key.clone(),
                    order: Order::Undo { found: write.before.clone(), left: write.after.clone() },
                    sensitive: false,
                    renews: false,
                });
                overrides::carry_out(&Vec::from_iter(instructions), plan.id.0, at)
            }
            Goal::Nothing => unreachable!("no stage is destroyed"),
        })
    }

    fn with_situation<T>(&self, job: impl FnOnce(Situation<'_>) -> T) -> T {
        let state = &self.records.state;
        job(Situation { state, live: &self.live(), rules: &Rules::default(), limits: &Limits::DEFAULT, adopt: true })
    }

    fn live(&self) -> Live {
        let entry = |content: &Content| Entry::new(content.clone(), 1);
        let entries = self.consul.iter().map(|(key, content)| (key.clone(), entry(content))).collect();
        let mut live = Live::default();
        live.record(&[Target::Prefix(Scope::of_datacenter("dc1").prefix(""))], entries);
        live
    }
}
