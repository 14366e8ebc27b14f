//! From a plan's request to its blueprint: the pure core on a blocking thread, with Consul read beside it.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::reader::BlockingReader;
use crate::config::{Compiled, Inputs};
use crate::model::{
    Code, Declaration, Diagnostic, Live, Made, Mode, Reader, Resource, Rules, Script, State, Target, Variable,
};
use crate::planner::{self, Blueprint, Reverted, Situation};
use crate::service::connection::Connection;
use crate::service::records::{Plan, Workspace, WorkspaceVariables};
use crate::service::{Error, Result, Service};

pub struct Evaluated {
    pub blueprint: Blueprint,
    pub changes_nothing: bool,
    /// Where the workspace has keys, before or after, and whether the plan writes there.
    pub datacenters: BTreeMap<String, bool>,
}

/// What a plan is to reach.
enum Goal {
    Declared(Arc<Compiled>, Arc<WorkspaceVariables>),
    Nothing(Option<Arc<Compiled>>),
    Before { script: Arc<Script>, made: Made, state: Arc<State> },
}

impl Service {
    pub(super) async fn evaluate(
        &self,
        workspace: &Workspace,
        plan: &Plan,
        connection: &Connection,
    ) -> Result<Evaluated> {
        let state = self.store().read().blob_or_empty(workspace.id, workspace.state).await?;
        let work = Evaluation {
            cluster: workspace.settings.cluster.clone(),
            connection: connection.clone(),
            plan: plan.clone(),
            state: state.clone(),
            rules: connection.rules(&workspace.settings)?,
            unwanted: CancellationToken::new(),
        };
        // If this job is dropped, the evaluation notices and stops.
        let _stop_evaluation = work.unwanted.clone().drop_guard();
        let (live, first_reading) = oneshot::channel();
        let reading = async { connection.read_state(&state).await.map(|read| drop(live.send(read))) };
        let evaluating = async {
            let goal = self.goal(workspace, plan).await?;
            let evaluated = self.compute(move |service| {
                let blueprint = work.run(service, &goal, first_reading)?;
                let (changes_nothing, datacenters) =
                    (blueprint.changes_nothing(&work.state), datacenters(&blueprint, &work.state));
                Ok(Evaluated { blueprint, changes_nothing, datacenters })
            });
            evaluated.await?
        };
        Ok(tokio::try_join!(reading, evaluating)?.1)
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
    fn run(&self, service: &Service, goal: &Goal, first_reading: oneshot::Receiver<Live>) -> Result<Blueprint> {
        let mut reader = BlockingReader {
            service,
            cluster: &self.cluster,
            connection: &self.connection,
            // If the reading fails, `evaluate` has returned that failure, and what is made here goes unused.
            live: LazyCell::new(Box::new(|| first_reading.blocking_recv().unwrap_or_default())),
            secrecy: None,
        };
        let warnings = match goal {
            Goal::Declared(compiled, _) => compiled.warnings(),
            _ => &[],
        };
        let blueprint = self.blueprint(service, goal, &mut reader);
        free_later(reader.live);
        // A database that is away is no fault of the plan's, which is made again.
        reader.secrecy.transpose()?;
        match blueprint {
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
            Situation { state, live: &Live::default(), rules, limits, adopt: self.plan.adopt },
        )?;
        declaration.warnings.extend(warnings);
        let targets: Vec<Target> =
            declaration.resources.iter().flat_map(Resource::targets).chain(declaration.reads.iter().cloned()).collect();
        reader.fetch(&targets)?;
        let blueprint =
            planner::plan(&declaration, Situation { state, live: &reader.live, rules, limits, adopt: self.plan.adopt });
        free_later(declaration);
        blueprint
    }
}

/// Freeing something for each key takes a tenth of a plan's time, which nobody need wait for.
pub fn free_later(garbage: impl Send + 'static) {
    tokio::task::spawn_blocking(move || drop(garbage));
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
    let mut last = None;
    // Neighbours are nearly always alike, and scopes that are shared compare at once.
    for (scope, is_written) in held.chain(written).filter(|next| last.replace(*next) != Some(*next)) {
        *found.entry(scope.datacenter()).or_default() |= is_written;
    }
    found.into_iter().map(|(name, is_written)| (name.to_owned(), is_written)).collect()
}
