//! The job that makes a plan: read Consul, evaluate, diff, check, store. It takes no lock until it stores.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::reader::BlockingReader;
use crate::config::{Compiled, Inputs};
use crate::model::{
    Claims, Code, Declaration, Diagnostic, Key, Live, Made, Mode, OutputChange, Reader, Resource, Rules, Script, State,
    Status, Target, Variable,
};
use crate::planner::{self, Blueprint, Reverted, Situation};
use crate::service::apply::{read_markers, state_behind};
use crate::service::connection::Connection;
use crate::service::edit::Edit;
use crate::service::events::first_paths;
use crate::service::jobs::Next;
use crate::service::records::{Job, Outcome, Plan, PlanId, Summary, Workspace, WorkspaceVariables};
use crate::service::{Error, Result, Service};
use crate::store::{Lease, Packed};

/// How often a plan starts over because an apply ended under it, or waits for an abandoned one to be settled.
const MOST_RESTARTS: u32 = 4;

/// What a plan is to reach.
enum Goal {
    Declared(Arc<Compiled>, Arc<WorkspaceVariables>),
    Nothing(Option<Arc<Compiled>>),
    Before { script: Arc<Script>, made: Made, state: Arc<State> },
}

/// A blueprint that has passed every check, ready to be stored.
struct Finished {
    changes_nothing: bool,
    script: Packed<Script>,
    outputs: Option<Packed<Vec<OutputChange>>>,
    to_apply: Option<(Packed<State>, Packed<Claims>)>,
    atomic: bool,
    datacenters: BTreeMap<String, bool>,
    warnings: Vec<Diagnostic>,
}

impl Service {
    pub(in crate::service) async fn plan_job(&self, lease: &Lease, id: PlanId) -> Result<Next> {
        let Some(seen) = self.store().read().plan(id).await? else {
            return Ok(Next::Finish);
        };
        let (mut edit, mut plan) = self.edit_plan_for_job(lease, &seen).await?;
        let may_restart = lease.retries < MOST_RESTARTS;
        if let Some(unsettled) = edit.workspace.apply.as_ref().filter(|apply| apply.abandoned && may_restart) {
            edit.enqueue(Job::Settle { plan: unsettled.plan }).await?;
            edit.commit().await?;
            return Ok(Next::Retry(Duration::from_millis(300)));
        }
        if plan.status == Status::Queued {
            edit.transition(&mut plan, Status::Planning).await?;
        }
        let base = edit.commit().await?;

        let result = match self.make(&base, &plan).await {
            Ok(finished) => Ok(finished),
            Err(Error::Refused(diagnostics) | Error::InvalidConfig(diagnostics)) => Err(diagnostics),
            Err(error @ Error::Store(_)) => return Err(error),
            Err(other) => Err(Diagnostic::error(Code::Internal, other.to_string()).into()),
        };

        let (mut edit, mut plan) = self.edit_plan_for_job(lease, &plan).await?;
        if edit.workspace.serial != base.serial && may_restart {
            return Ok(Next::Retry(Duration::ZERO));
        }
        edit.record_planning(&mut plan, &base, result).await?;
        edit.tx.job_finish(lease).await?;
        edit.commit().await?;
        Ok(Next::Finished)
    }

    pub(in crate::service) async fn plan_give_up(&self, lease: &Lease, id: PlanId, why: Diagnostic) -> Result<Next> {
        if let Some(seen) = self.store().read().plan(id).await? {
            let (mut edit, mut plan) = self.edit_plan_for_job(lease, &seen).await?;
            plan.diagnostics = vec![why];
            edit.transition(&mut plan, Status::Errored).await?;
            edit.tx.job_finish(lease).await?;
            edit.commit().await?;
            return Ok(Next::Finished);
        }
        Ok(Next::Finish)
    }

    async fn make(&self, workspace: &Workspace, plan: &Plan) -> Result<Finished> {
        let connection = self.connection(&workspace.settings.cluster).await?;
        let rules = connection.rules(&workspace.settings)?;
        let state = self.store().read().blob_or_empty(workspace.id, workspace.state).await?;
        let (goal, live) = tokio::try_join!(self.goal(workspace, plan), connection.read_state(&state))?;

        let unwanted = CancellationToken::new();
        // If this job is dropped, the evaluation notices and stops.
        let _stop_evaluation = unwanted.clone().drop_guard();
        let work = Evaluation {
            cluster: workspace.settings.cluster.clone(),
            connection: connection.clone(),
            plan: plan.clone(),
            state,
            rules,
            unwanted,
        };
        let (mut blueprint, mut changes_nothing, datacenters) = self
            .compute(move |service| {
                let blueprint = work.run(service, &goal, live)?;
                let (changes_nothing, datacenters) =
                    (blueprint.changes_nothing(&work.state), datacenters(&blueprint, &work.state));
                Ok::<_, Error>((blueprint, changes_nothing, datacenters))
            })
            .await??;

        let written = datacenters
            .iter()
            .filter(|(_, is_written)| **is_written)
            .map(|(name, _)| connection.marker_key(workspace.id, name));
        let writes =
            blueprint.script.changes.iter().filter(|change| change.action.writes()).map(|change| change.key.clone());
        let writes: Vec<Key> = written.chain(writes).collect();
        let mut db = self.store().read();
        let (unowned, writable, markers) = tokio::join!(
            crate::service::apply::check_unclaimed(&mut db, workspace, &blueprint.claims),
            connection.check_writable(&writes),
            read_markers(&connection, workspace.id, datacenters.keys()),
        );
        unowned?.map_err(Error::Refused)?;
        writable?;
        // A marker that cannot be read is the apply's trouble. One that is ahead may be that of a running apply.
        let ahead = markers
            .unwrap_or_default()
            .values()
            .map(|found| found.serial())
            .max()
            .filter(|serial| *serial > workspace.serial);
        if let Some(serial) = ahead
            && db
                .workspace(workspace.id)
                .await?
                .is_some_and(|now| now.apply.is_none() && now.serial == workspace.serial)
        {
            changes_nothing &= !plan.adopt;
            let warning =
                Diagnostic { severity: crate::model::Severity::Warning, ..state_behind(serial, workspace.serial) };
            blueprint.warnings.extend((!plan.adopt).then_some(warning));
        }

        let can_apply = !changes_nothing && !plan.speculative;
        self.compute(move |service| {
            let Blueprint { script, state, claims, outputs, atomic, warnings } = blueprint;
            let store = service.store();
            Finished {
                changes_nothing,
                // What a plan with nothing to do has read will never be checked.
                script: store.pack(if changes_nothing { Script::default() } else { script }),
                outputs: (!outputs.is_empty()).then(|| store.pack(outputs)),
                to_apply: can_apply.then(|| (store.pack(state), store.pack(claims))),
                atomic,
                datacenters,
                warnings,
            }
        })
        .await
    }

    async fn goal(&self, workspace: &Workspace, plan: &Plan) -> Result<Goal> {
        let mut db = self.store().read();
        if let Some(id) = plan.reverts {
            let undone =
                db.plan(id).await?.filter(|_| workspace.last_apply.as_ref().is_some_and(|last| last.plan == id));
            let Some((outcome, made)) = undone.and_then(|undone| Some((undone.outcome.clone()?, undone.made()))) else {
                let summary = format!("another apply has followed plan {id}, so it can no longer be reverted");
                return Err(Error::Refused(Diagnostic::error(Code::Superseded, summary).into()));
            };
            let script = db.blob(workspace.id, outcome.script).await?;
            return Ok(Goal::Before { script, made, state: db.blob_or_empty(workspace.id, outcome.base_state).await? });
        }
        let compiled = match plan.document {
            Some(document) => Some(self.compiled(workspace.id, document).await?),
            None => None,
        };
        Ok(match compiled {
            Some(compiled) if plan.mode == Mode::Normal => {
                Goal::Declared(compiled, db.blob_or_empty(workspace.id, plan.variables).await?)
            }
            compiled => Goal::Nothing(compiled),
        })
    }
}

/// The part that runs on a blocking thread.
struct Evaluation {
    cluster: String,
    connection: Connection,
    plan: Plan,
    state: Arc<State>,
    rules: Rules,
    unwanted: CancellationToken,
}

impl Evaluation {
    fn run(&self, service: &Service, goal: &Goal, live: Live) -> Result<Blueprint> {
        let mut reader =
            BlockingReader { service, cluster: &self.cluster, connection: &self.connection, live, secrecy: None };
        let warnings = match goal {
            Goal::Declared(compiled, _) => compiled.warnings(),
            _ => &[],
        };
        match self.blueprint(service, goal, &mut reader) {
            Ok(blueprint) => Ok(Blueprint { warnings: [warnings, &blueprint.warnings].concat(), ..blueprint }),
            Err(errors) => Err(Error::Refused([&errors, warnings].concat())),
        }
    }

    fn blueprint(
        &self,
        service: &Service,
        goal: &Goal,
        reader: &mut BlockingReader<'_>,
    ) -> std::result::Result<Blueprint, Vec<Diagnostic>> {
        let (state, rules, limits) = (&*self.state, &self.rules, service.limits());
        let mut declaration = match goal {
            Goal::Before { script, made, state: state_before } => {
                let reverted = Reverted { script, made, state_before };
                reader.fetch(&reverted.targets())?;
                return planner::revert(
                    reverted,
                    Situation { state, live: &reader.live, rules, limits, adopt: self.plan.adopt },
                );
            }
            Goal::Nothing(compiled) => {
                let protected = compiled.as_ref().map(|compiled| compiled.protected(state)).unwrap_or_default();
                Declaration { protected, ..Declaration::default() }
            }
            Goal::Declared(compiled, variables) => {
                let given = variables
                    .0
                    .iter()
                    .map(|(name, own)| (name.clone(), Variable { json: own.json.clone(), sensitive: own.sensitive }));
                let deadline = Instant::now() + Duration::from_secs(limits.evaluation_seconds);
                compiled.declare(&mut Inputs {
                    workspace: &self.plan.workspace,
                    variables: &given.collect(),
                    state,
                    rules,
                    limits,
                    adopt: self.plan.adopt,
                    now: self.plan.created_at,
                    seed: self.plan.id.0.as_u64_pair().1,
                    out_of_time: &|| self.unwanted.is_cancelled() || Instant::now() > deadline,
                    consul: reader,
                })?
            }
        };
        let warnings = planner::check_declared(
            &declaration,
            Situation { state, live: &reader.live, rules, limits, adopt: self.plan.adopt },
        )?;
        declaration.warnings.extend(warnings);
        let targets: Vec<Target> =
            declaration.resources.iter().flat_map(Resource::targets).chain(declaration.reads.iter().cloned()).collect();
        reader.fetch(&targets)?;
        planner::plan(&declaration, Situation { state, live: &reader.live, rules, limits, adopt: self.plan.adopt })
    }
}

impl Edit {
    async fn record_planning(
        &mut self,
        plan: &mut Plan,
        base: &Workspace,
        result: std::result::Result<Finished, Vec<Diagnostic>>,
    ) -> Result<()> {
        let (finished, diagnostics) = match result {
            Ok(mut finished) => {
                let warnings = std::mem::take(&mut finished.warnings);
                (Some(finished), warnings)
            }
            Err(diagnostics) => (None, diagnostics),
        };
        plan.diagnostics = diagnostics;
        crate::service::secrecy::withhold_source_lines(&base.settings, &mut plan.diagnostics);
        let Some(finished) = finished else {
            return self.transition(plan, Status::Errored).await;
        };
        plan.outcome = Some(self.store_outcome(base, &finished).await?);
        if finished.changes_nothing {
            self.transition(plan, Status::NoChanges).await
        } else if plan.speculative {
            self.transition(plan, Status::Planned).await
        } else if (plan.generation, base.serial) != (self.workspace.generation, self.workspace.serial) {
            self.supersede(plan, "the workspace changed while it was being made").await
        } else if self.is_approved(plan) {
            self.approve_and_go_on(plan).await
        } else {
            self.transition(plan, Status::Planned).await
        }
    }

    async fn store_outcome(&mut self, base: &Workspace, finished: &Finished) -> Result<Outcome> {
        let (store, changes) = (self.service.store(), &finished.script.value.changes);
        store.keep_warm(&finished.script);
        let mut outcome = Outcome {
            base_serial: base.serial,
            base_state: base.state,
            script: self.tx.blob_insert(base.id, &finished.script).await?,
            outputs: None,
            state: None,
            claims: None,
            summary: Summary::of(changes),
            atomic: finished.atomic,
            datacenters: finished.datacenters.clone(),
            paths: first_paths(changes),
        };
        if let Some(outputs) = &finished.outputs {
            outcome.outputs = Some(self.tx.blob_insert(base.id, outputs).await?);
        }
        if let Some((state, claims)) = &finished.to_apply {
            store.keep_warm(state);
            store.keep_warm(claims);
            outcome.state = Some(self.tx.blob_insert(base.id, state).await?);
            outcome.claims = Some(self.tx.blob_insert(base.id, claims).await?);
        }
        Ok(outcome)
    }
}

fn datacenters(blueprint: &Blueprint, old: &State) -> BTreeMap<String, bool> {
    let held = [old, &blueprint.state].into_iter().flat_map(|state| {
        state
            .keys
            .keys()
            .map(|key| &key.scope)
            .chain(state.prefixes().map(|prefix| &prefix.scope))
            .map(|scope| (scope, false))
    });
    let written =
        blueprint.script.changes.iter().filter(|change| change.action.writes()).map(|change| (&change.key.scope, true));
    let mut found: BTreeMap<&str, bool> = BTreeMap::new();
    for (scope, is_written) in held.chain(written) {
        *found.entry(scope.datacenter()).or_default() |= is_written;
    }
    found.into_iter().map(|(name, is_written)| (name.to_owned(), is_written)).collect()
}
