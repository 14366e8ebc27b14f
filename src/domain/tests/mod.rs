//! A workspace with no server around it. A configuration and a state are both just a number here.

mod hand_overs;
mod health;
mod readers;
mod sequences;
mod stages;
mod tables;

use std::collections::BTreeMap;

use jiff::Timestamp;
use uuid::Uuid;

use super::apply::{self, blockers, gates};
use super::plan::{planning, review};
use super::workspace::{desired, source};
use super::*;
use crate::domain::apply::NewState;
use crate::domain::apply::blockers::Surroundings;
use crate::domain::apply::ending::Ending;
use crate::domain::apply::gates::Applier;
use crate::domain::plan::planning::Found;
use crate::domain::plan::readers::StoredSurvey;
use crate::model::{Diagnostic, Format, Role, Status, Written};

#[derive(Clone)]
struct World {
    workspace: Workspace,
    /// Oldest first.
    plans: Vec<Plan>,
    /// The actions of the audit log.
    audit: Vec<&'static str>,
    now: Timestamp,
    /// What the next plan that is made will say of its changes.
    summary: Summary,
}

fn blob<T>(number: u8) -> Blob<T> {
    Blob::named(Digest([number; 16]))
}

fn admin(subject: &str) -> Actor {
    Actor::new(subject.to_owned(), vec![Grant { role: Role::Admin, workspaces: "*".to_owned() }])
}

impl World {
    fn new(settings: Settings) -> Self {
        let mut workspace = Workspace::new(WorkspaceId(Uuid::nil()), "web".to_owned(), Timestamp::UNIX_EPOCH);
        workspace.settings = settings;
        Self {
            workspace,
            plans: Vec::new(),
            audit: Vec::new(),
            now: Timestamp::UNIX_EPOCH,
            summary: Summary::default(),
        }
    }

    /// Runs a command as the service does. One that is refused leaves nothing behind.
    fn run<T>(&mut self, subject: &str, command: impl FnOnce(&mut Edit) -> Result<T, Refusal>) -> Result<T, Refusal> {
        let new_id = || PlanId(Uuid::new_v4());
        let mut edit =
            Edit::new(self.workspace.clone(), self.plans.clone(), Default::default(), subject, self.now, new_id);
        let answer = command(&mut edit)?;
        while let Some(effects) = Some(conclude(&mut edit).unwrap()).filter(|effects| !effects.is_empty()) {
            for effect in effects {
                match effect {
                    Effect::Audit { action, .. } => self.audit.push(action),
                    Effect::AutoApply(id) => {
                        let around = Surroundings::default();
                        if let Err(refusal) = apply::start(&mut edit, id, &around, Applier::AutoApply) {
                            gates::hold_back(&mut edit, id, &around, &refusal).unwrap();
                        }
                    }
                    _ => {}
                }
            }
        }
        for plan in edit.take_unsaved() {
            match self.plans.iter_mut().find(|known| known.id == plan.id) {
                Some(known) => *known = plan,
                None => self.plans.push(plan),
            }
        }
        self.workspace = edit.workspace;
        Ok(answer)
    }

    /// The same for a command that cannot be refused.
    fn change(&mut self, subject: &str, command: impl FnOnce(&mut Edit)) {
        let infallible = |edit: &mut Edit| {
            command(edit);
            Ok(())
        };
        self.run(subject, infallible).unwrap();
    }

    fn plan(&self, id: PlanId) -> &Plan {
        self.plans.iter().find(|plan| plan.id == id).unwrap()
    }

    fn standing(&self) -> Standing {
        let open = self.plans.iter().rfind(|plan| plan.status.is_open() && !plan.kind.is_speculative());
        let blockers = blockers::of_workspace(&self.workspace, open, &Surroundings::default(), Timestamp::UNIX_EPOCH);
        Standing::of(&self.workspace, self.workspace.latest_plan.map(|id| self.plan(id)), open, &blockers)
    }

    fn upload(&mut self, subject: &str, document: u8) {
        self.run(subject, |edit| Ok(desired::save_config(edit, blob(document), Format::Kv, None, Vec::new()))).unwrap();
    }

    fn push(&mut self, document: u8) {
        let text = || document.to_string();
        let head = Commit { repository: text(), id: text(), message: text(), author: text() };
        let pushed = self.run(SYSTEM, |edit| {
            let is_new =
                desired::save_config(edit, blob(document), Format::Kv, Some(head.clone()), Vec::new()).is_some();
            source::record_head(edit, head, is_new)
        });
        pushed.unwrap();
    }

    fn set_variable(&mut self, subject: &str, value: u8) {
        let set = |edit: &mut Edit| desired::save_variable(edit, Some(blob(value)), "size", Some(false));
        self.change(subject, set);
    }

    fn set(&mut self, change: impl FnOnce(&mut Settings)) {
        let mut settings = self.workspace.settings.clone();
        change(&mut settings);
        self.change("root", |edit| desired::save_settings(edit, settings));
    }

    /// `size` is a value that the request gives for that variable.
    fn request(&mut self, subject: &str, goal: Goal, size: Option<u8>) -> Result<PlanId, Refusal> {
        self.run(subject, |edit| {
            let mut plan = planning::draft(edit, Kind::Requested(goal));
            let given: BTreeMap<_, _> = size.map(|size| ("size".to_owned(), size.to_string())).into_iter().collect();
            plan.inputs.give(Variables::default(), given);
            planning::queue(edit, plan)
        })
    }

    /// The state that a plan would leave.
    fn target(&self, plan: &Plan) -> Option<Blob<crate::model::State>> {
        match plan.kind.goal() {
            Goal::Configuration => plan.inputs.document.map(|document| Blob::named(document.digest)),
            Goal::Nothing => None,
            Goal::Before(id) => self.plan(id).outcome.as_ref().unwrap().base_state,
            Goal::State | Goal::Overrides | Goal::Pinned(_) => self.workspace.state,
        }
    }

    /// Makes a queued plan.
    fn make(&mut self, id: PlanId, changes_nothing: bool, warnings: Vec<Diagnostic>) -> Result<(), Refusal> {
        self.make_with_survey(id, changes_nothing, warnings, None)
    }

    fn make_with_survey(
        &mut self,
        id: PlanId,
        changes_nothing: bool,
        warnings: Vec<Diagnostic>,
        survey: Option<StoredSurvey>,
    ) -> Result<(), Refusal> {
        let outcome = Outcome {
            folder: String::new(),
            revision: Uuid::nil(),
            base_serial: self.workspace.serial,
            marker_serial: 0,
            base_state: self.workspace.state,
            script: blob(0),
            outputs: None,
            state: self.target(self.plan(id)),
            claims: None,
            summary: self.summary,
            atomic: true,
            overwrites: false,
            datacenters: BTreeMap::new(),
            paths: Vec::new(),
        };
        self.run(SYSTEM, |edit| planning::begin(edit, id))?;
        self.run(SYSTEM, |edit| {
            let found = Found {
                outcome,
                changes_nothing,
                warnings,
                judged: Default::default(),
                survey,
                touched: Vec::new(),
                failed_upstream: Default::default(),
            };
            planning::finish(edit, id, found)
        })
    }

    fn planned(&mut self, subject: &str, goal: Goal) -> PlanId {
        let id = self.request(subject, goal, None).unwrap();
        self.make(id, false, Vec::new()).unwrap();
        id
    }

    fn approve(&mut self, subject: &str, id: PlanId) -> Result<(), Refusal> {
        self.run(subject, |edit| review::approve(edit, id, &admin(subject), String::new()))
    }

    fn reject(&mut self, id: PlanId) -> Result<(), Refusal> {
        self.run("root", |edit| review::reject(edit, id, &admin("root"), String::new()))
    }

    fn start(&mut self, id: PlanId) -> Result<(), Refusal> {
        self.run("root", |edit| apply::start(edit, id, &Surroundings::default(), Applier::Person(&admin("root"))))
    }

    /// Ends the running apply.
    fn end(&mut self, ending: Ending) {
        let id = self.workspace.apply.as_ref().unwrap().plan;
        let planned = self.plan(id).outcome.as_ref().unwrap().state.unwrap_or(blob(0));
        // Here a repair and an override leave the state as it is, however far they get.
        let is_as_planned =
            ending.status == Status::Applied || matches!(self.plan(id).kind.goal(), Goal::State | Goal::Overrides);
        let state = if is_as_planned { planned } else { blob(u8::MAX) };
        let left = ending.changes_state.then_some(NewState {
            state,
            key_count: 1,
            override_count: 0,
            touched: Vec::new(),
            reverted: None,
        });
        let ending = ending.at_serial(self.workspace.serial + 1);
        self.run(SYSTEM, |edit| apply::end(edit, id, ending, left)).unwrap();
    }

    fn carry_out(&mut self, id: PlanId) {
        self.approve("root", id).unwrap();
        self.start(id).unwrap();
        self.end(Ending::applied(Written::first(1)));
    }

    fn converge(&mut self, goal: Goal) -> PlanId {
        let id = self.planned("ci", goal);
        self.carry_out(id);
        id
    }
}

fn from_git() -> Settings {
    let source = Source { repository: "infra".to_owned(), branch: "main".to_owned(), fields: "{}".to_owned() };
    Settings { source: Some(source), ..Settings::default() }
}
