//! From a plan's request to its blueprint: the pure core on a blocking thread, with Consul read beside it.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::instructions;
use super::reader::BlockingReader;
use crate::app::App;
use crate::app::compute::{compute, deadline};
use crate::app::configs::compiler::Compiler;
use crate::app::configs::judges::Judge;
use crate::app::consul::connection::Connection;
use crate::app::consul::withheld::SecretKeys;
use crate::app::error::{Error, Result};
use crate::config::{Compiled, Inputs};
use crate::domain::plan::hand_over::Transfer;
use crate::domain::plan::readers::Survey;
use crate::domain::policy::judgment::Judged;
use crate::domain::{Goal, Kind, OverrideRequest, Plan, PlanId, Refusal, Workspace};
use crate::features::readers::survey::Surveyor;
use crate::features::variable_sets::supply::{self, Supplied};
use crate::features::workspaces::confinement::Confinement;
use crate::model::{
    Action, Claims, Code, Declaration, Diagnostic, Key, KeyLines, Limits, Live, Reader, Resource, Rules, Script, State,
    Target, Withheld, Written,
};
use crate::planner::overrides::{self, Instruction, expiry};
use crate::planner::parcel::{self, Parcel};
use crate::planner::preview::{self, Uncompared};
use crate::planner::{self, Blueprint, Combined, Findings, Repairing, Situation, Undone};
use crate::policy::{Places, no_longer_parsing};
use crate::sharing::free_later;
use crate::store::{Db, Store};

/// Each refusal's command allows them all.
const MOST_REFUSALS: usize = 10;

pub struct Evaluated {
    pub blueprint: Blueprint,
    pub changes_nothing: bool,
    pub judged: Judged,
    pub survey: Option<Survey>,
    /// Where the workspace has keys, before or after, and whether the plan writes there.
    pub datacenters: BTreeMap<String, bool>,
    /// What it has read, if it changes nothing, and the same inputs and the same reading would give it again.
    pub quiet_reading: Option<Live>,
}

/// A plan's goal, with all that is needed to reach it.
enum Aim {
    Configuration(Arc<Compiled>, Arc<KeyLines>),
    Nothing(Option<Arc<Compiled>>),
    Before {
        script: Arc<Script>,
        written: Written,
        state: Arc<State>,
    },
    /// A rollout's revert, where another revert has come first. That is what the rollout wants, so it goes on.
    AlreadyUndone,
    WayBack(Box<Combined>),
    State(Repairing),
    Overrides {
        request: Arc<OverrideRequest>,
        renews: bool,
    },
    /// With the plan that made the overrides, and the state that it left.
    Expiry(PlanId, Arc<State>),
    Pinned {
        script: Arc<Script>,
        written: Written,
    },
}

/// It owns what it uses, since it moves to a blocking thread.
pub struct Evaluation {
    pub store: Store,
    pub limits: Limits,
    pub cluster: String,
    pub connection: Connection,
    pub plan: Plan,
    pub supplied: Arc<Supplied>,
    pub state: Arc<State>,
    pub rules: Rules,
    /// `None` if no policy judges the workspace's plans.
    pub judge: Option<Judge>,
    /// `None` if no source of readers is on the cluster.
    pub surveyor: Option<Surveyor>,
    pub unwanted: CancellationToken,
    /// The paths that were sensitive when another workspace handed them over.
    inherited_secrets: BTreeSet<String>,
    /// What it hands over and takes over. `state` is then the one after the move.
    parcels: Vec<(Transfer, Parcel)>,
}

impl Evaluation {
    /// With no judge, no surveyor and no hand-over.
    pub async fn new(app: &App, workspace: &Workspace, plan: &Plan, connection: &Connection) -> Result<Self> {
        let supplied = Arc::new(supply::for_plan(app, workspace, plan).await?);
        let mut db = app.store.read();
        Ok(Self {
            store: app.store.clone(),
            limits: app.limits,
            cluster: workspace.settings.cluster.clone(),
            connection: connection.clone(),
            plan: plan.clone(),
            supplied,
            state: db.state(workspace).await?,
            rules: connection.rules(&workspace.settings_in_force())?,
            judge: None,
            surveyor: None,
            unwanted: CancellationToken::new(),
            inherited_secrets: db.blob_or_empty(workspace.id, workspace.inheritance).await?.secrets.clone(),
            parcels: Vec::new(),
        })
    }

    pub fn start_after_move(&mut self, state: Arc<State>, parcels: Vec<(Transfer, Parcel)>) {
        let taken = parcels.iter().filter(|(transfer, _)| !transfer.is_giving);
        self.inherited_secrets.extend(taken.flat_map(|(_, parcel)| parcel.secret_paths()));
        self.state = state;
        self.parcels = parcels;
    }

    pub fn has_parcels(&self) -> bool {
        !self.parcels.is_empty()
    }

    /// What the configuration declares, whether or not it may, and whether it has read Consul to tell.
    pub async fn claims(mut self, compiler: &Compiler, workspace: &Workspace) -> Result<(Claims, bool)> {
        let _stop_evaluation = self.unwanted.clone().drop_guard();
        let mut aim = self.aim(compiler, workspace).await?;
        let confinement = self.confinement(compiler, workspace).await?;
        let mut secret_keys = self.secret_keys().await?;
        let live = self.connection.read_state(&self.state, &self.state.targets()).await?;
        let claims = compute(move || {
            if let Some(secret_keys) = &mut secret_keys {
                self.blank_records(&mut aim, secret_keys);
            }
            let Aim::Configuration(compiled, _) = &aim else { return Ok((Claims::default(), false)) };
            let mut reader = self.reader(Box::new(|| live), confinement, secret_keys.as_ref());
            let declared = self.declare(compiled, &mut reader);
            reader.failure.map_or(Ok(()), Err)?;
            let Declaration { resources, reads, .. } = declared.map_err(Error::Refused)?;
            let targets = resources.iter().flat_map(Resource::targets);
            Ok((Claims::of_targets(targets, self.rules.ignore.clone()), !reads.is_empty()))
        });
        claims.await?
    }

    pub async fn evaluate(mut self, compiler: &Compiler, workspace: &Workspace) -> Result<Evaluated> {
        // If this job is dropped, the evaluation notices and stops.
        let _stop_evaluation = self.unwanted.clone().drop_guard();
        let connection = self.connection.clone();
        let state = self.state.clone();
        let held: Arc<[Target]> = state.targets().into();
        let (live, first_reading) = oneshot::channel();
        // A plan of a few keys reads only those.
        let (state, to_read) =
            if self.plan.kind.goal().is_narrow() { Default::default() } else { (state, held.clone()) };
        let reading = async { connection.read_state(&state, &to_read).await.map(|read| drop(live.send(read))) };
        let evaluating = async {
            let mut aim = self.aim(compiler, workspace).await?;
            let confinement = self.confinement(compiler, workspace).await?;
            let mut secret_keys = self.secret_keys().await?;
            let evaluated = compute(move || {
                if let Some(secret_keys) = &mut secret_keys {
                    self.blank_records(&mut aim, secret_keys);
                }
                let mut declared = Declaration::default();
                let (mut blueprint, live) =
                    self.run(&aim, first_reading, confinement, secret_keys.as_ref(), &mut declared)?;
                for (Transfer { is_giving, other_name, .. }, parcel) in &self.parcels {
                    let show = if *is_giving { Parcel::show_leaving } else { Parcel::show_arriving };
                    show(parcel, &mut blueprint.script.changes, other_name);
                }
                let is_all_compared = blueprint.warnings.iter().all(|warning| warning.code != Code::NotCompared);
                let changes_nothing = is_all_compared && blueprint.changes_nothing(&self.state);
                let datacenters = datacenters(&blueprint, &held);
                let changes = &blueprint.script.changes;
                let survey = self.surveyor.as_ref().map(|surveyor| surveyor.survey(changes, secret_keys.as_ref()));
                let judged = self.judge(&mut blueprint, &declared.resources, survey.as_ref());
                // Whether a key that it reads is sensitive depends on other workspaces.
                let is_repeatable = declared.reads.is_empty() && !declared.depends_on_time_or_chance;
                let mut live = Some(live);
                let quiet_reading = live.take_if(|_| changes_nothing && is_repeatable);
                free_later((declared, live));
                Ok(Evaluated { blueprint, changes_nothing, judged, survey, datacenters, quiet_reading })
            });
            evaluated.await?
        };
        Ok(tokio::try_join!(reading, evaluating)?.1)
    }

    /// Only a preview has any.
    async fn secret_keys(&self) -> Result<Option<SecretKeys>> {
        let Some(own) = &self.supplied.withheld else { return Ok(None) };
        Ok(Some(SecretKeys::of(&self.store, &self.cluster, &self.rules, own).await?))
    }

    async fn aim(&self, compiler: &Compiler, workspace: &Workspace) -> Result<Aim> {
        let mut db = self.store.read();
        let inputs = &self.plan.inputs;
        let compiled = match inputs.document {
            Some(document) => Some(compiler.compiled(workspace.id, document).await?),
            None => None,
        };
        Ok(match self.plan.kind.goal() {
            Goal::Configuration => {
                let compiled = compiled.ok_or_else(|| Error::Internal("the plan has no configuration".to_owned()))?;
                Aim::Configuration(compiled, db.blob_or_empty(workspace.id, inputs.key_lines).await?)
            }
            Goal::Nothing => Aim::Nothing(compiled),
            Goal::Before(id) if self.plan.kind.is_recovery() => {
                Aim::WayBack(self.way_back(workspace, id).await?.into())
            }
            Goal::Before(id) => {
                let undone = db.plan(id).await?;
                if self.plan.rollout.is_some()
                    && let Some(undone) = undone.as_ref()
                    && db.is_undone(undone).await?
                {
                    return Ok(Aim::AlreadyUndone);
                }
                let (Some(undone), Ok(_)) = (undone, workspace.revertible(Some(id))) else {
                    let summary = format!("another apply has followed plan {id}, so it can no longer be reverted");
                    return Err(Error::Refused(Diagnostic::error(Code::Superseded, summary).into()));
                };
                let state = undone.outcome.as_ref().and_then(|outcome| outcome.base_state);
                let state = db.blob_or_empty(workspace.id, state).await?;
                Aim::Before { script: to_undo(&mut db, &undone).await?, written: undone.written(), state }
            }
            Goal::State => {
                let is_requested = self.plan.kind.is_requested_repair();
                // After an apply that stopped midway, a stray may be a key that the apply was about to take over.
                let deletes_strays =
                    if is_requested { self.plan.deletes_strays } else { workspace.half_applied.is_none() };
                Aim::State(Repairing { deletes_strays, refills_ignored: is_requested })
            }
            Goal::Overrides => self.aim_of_overrides().await?,
            Goal::Pinned(id) => {
                let undone = db.plan(id).await?.ok_or(Refusal::NoPlan(id))?;
                Aim::Pinned { script: to_undo(&mut db, &undone).await?, written: undone.written() }
            }
        })
    }

    async fn aim_of_overrides(&self) -> Result<Aim> {
        let mut db = self.store.read();
        let workspace = self.plan.workspace_id;
        if let Kind::Expiry(id) = self.plan.kind {
            let outcome = db.plan(id).await?.ok_or(Refusal::NoPlan(id))?.outcome;
            return Ok(Aim::Expiry(id, db.blob_or_empty(workspace, outcome.and_then(|outcome| outcome.state)).await?));
        }
        let request: Arc<OverrideRequest> = db.blob_or_empty(workspace, self.plan.override_request).await?;
        let overrides = &self.state.overrides;
        let keys = request.paths().flat_map(|(_, path)| Key::named(path, overrides));
        let earlier: BTreeSet<PlanId> = keys.map(|key| PlanId(overrides[key].plan)).collect();
        let mut renews = self.plan.expiry.is_some();
        for id in earlier {
            renews |= db.plan(id).await?.is_some_and(|plan| plan.expiry.is_some());
        }
        Ok(Aim::Overrides { request, renews })
    }

    /// What the automatic revert of this plan undoes.
    async fn way_back(&self, workspace: &Workspace, id: PlanId) -> Result<Combined> {
        let Some(way_back) = workspace.way_back_from(id) else {
            let summary = format!("the automatic revert of plan {id} has been called off");
            return Err(Error::Refused(Diagnostic::error(Code::Superseded, summary).into()));
        };
        let mut db = self.store.read();
        let mut applies = Vec::new();
        let mut state_before = Arc::default();
        for id in &way_back.plans {
            let undone = db.plan(*id).await?.ok_or(Refusal::NoPlan(*id))?;
            if applies.is_empty() {
                let base_state = undone.outcome.as_ref().and_then(|outcome| outcome.base_state);
                state_before = db.blob_or_empty(workspace.id, base_state).await?;
            }
            applies.push((db.script(&undone).await?, undone.written()));
        }
        let state = self.state.clone();
        compute(move || {
            let applies = Vec::from_iter(applies.iter().map(|(script, written)| (&**script, written.clone())));
            Combined::new(&applies, &state_before, &state)
        })
        .await
    }

    async fn confinement(&self, compiler: &Compiler, workspace: &Workspace) -> Result<Option<Confinement>> {
        // A repair reads only what the workspace manages.
        if self.plan.inputs.is_vouched || self.plan.kind.goal() == Goal::State {
            return Ok(None);
        }
        let asked = self.plan.inputs.document.map(|document| (document, self.supplied.variables.clone()));
        let mut confinement = Confinement::of(&self.store, compiler, &self.connection, workspace, asked).await?;
        if let Some(confinement) = &mut confinement {
            confinement.allow(self.parcels.iter().flat_map(|(_, parcel)| parcel.keys()));
        }
        Ok(confinement)
    }

    /// Takes the secrets out of what earlier applies have recorded.
    fn blank_records(&mut self, aim: &mut Aim, secret_keys: &mut SecretKeys) {
        secret_keys.add_those_of_state(&self.state);
        if let Aim::Before { state, .. } = aim {
            secret_keys.add_those_of_state(state);
        }
        if let Aim::Before { script, .. } | Aim::Pinned { script, .. } = aim {
            secret_keys.add_those_of_script(script);
            *script = Arc::new(preview::blank_script(script, &|key| secret_keys.has(key)));
        }
        if let Aim::Before { state, .. } = aim {
            *state = Arc::new(preview::blank_state(state, &|key| secret_keys.has(key)));
        }
        self.state = Arc::new(preview::blank_state(&self.state, &|key| secret_keys.has(key)));
    }

    fn judge(&self, blueprint: &mut Blueprint, declared: &[Resource], survey: Option<&Survey>) -> Judged {
        let readers = survey.map_or(&[][..], |survey| &survey.impacts);
        let changes = &blueprint.script.changes;
        let places = Places::new(declared);
        let place_of = |key: &Key| places.of(key);
        blueprint.warnings.extend(no_longer_parsing(changes, &place_of, &self.limits));
        self.judge.as_ref().map(|judge| judge.judge(&self.plan, changes, readers, &place_of)).unwrap_or_default()
    }

    /// It leaves in `declared` what the configuration has declared.
    fn run(
        &self,
        aim: &Aim,
        first_reading: oneshot::Receiver<Live>,
        confinement: Option<Confinement>,
        secret_keys: Option<&SecretKeys>,
        declared: &mut Declaration,
    ) -> Result<(Blueprint, Live)> {
        // If the reading fails, `evaluate` has returned that failure, and what is made here goes unused.
        let live = Box::new(|| first_reading.blocking_recv().unwrap_or_default());
        let mut reader = self.reader(live, confinement, secret_keys);
        let warnings = match aim {
            Aim::Configuration(compiled, _) => compiled.warnings(),
            _ => &[],
        };
        let blueprint = self.blueprint(aim, &mut reader, declared);
        // A database that is away is no fault of the plan's, which is made again.
        reader.failure.map_or(Ok(()), Err)?;
        match blueprint {
            Ok(blueprint) => {
                let warnings = [warnings, &blueprint.warnings].concat();
                Ok((Blueprint { warnings, ..blueprint }, std::mem::take(&mut reader.live)))
            }
            Err(errors) => Err(Error::Refused([&errors, warnings].concat())),
        }
    }

    fn reader<'a>(
        &'a self,
        live: Box<dyn FnOnce() -> Live + Send>,
        confinement: Option<Confinement>,
        secret_keys: Option<&'a SecretKeys>,
    ) -> BlockingReader<'a> {
        let mut reader = BlockingReader {
            store: &self.store,
            cluster: &self.cluster,
            connection: &self.connection,
            live: LazyCell::new(live),
            secrecy: None,
            confinement,
            secret_keys,
            failure: None,
        };
        reader.blank_secrets();
        reader
    }

    fn blueprint(
        &self,
        aim: &Aim,
        reader: &mut BlockingReader<'_>,
        declared: &mut Declaration,
    ) -> std::result::Result<Blueprint, Vec<Diagnostic>> {
        let state = &*self.state;
        let rules = &self.rules;
        let limits = &self.limits;
        let mut declaration = match aim {
            Aim::State(repairing) => {
                return planner::repair(
                    *repairing,
                    Situation { state, live: &reader.live, rules, limits, adopt: false },
                );
            }
            Aim::Before { script, written, state: state_before } => {
                return self.revert(Undone { script, written, state_before, spares_changes: false }, reader);
            }
            Aim::AlreadyUndone => return self.narrow(&[], reader),
            Aim::WayBack(combined) => return self.revert(combined.undone(), reader),
            Aim::Overrides { request, renews } => {
                let mut blueprint =
                    self.narrow(&instructions::of_override(request, *renews, state, reader)?, reader)?;
                if self.plan.expiry.is_some() {
                    blueprint.warnings.extend(expiry::warnings(&blueprint.script.changes, state, &blueprint.state));
                }
                return Ok(blueprint);
            }
            Aim::Expiry(made_by, then) => {
                let releases = expiry::releases(state, made_by.0);
                let blueprint = self.narrow(&releases, reader)?;
                return expiry::check_unchanged(&releases, then, state, &reader.live).map(|()| blueprint);
            }
            Aim::Pinned { script, written } => {
                return self.narrow(&instructions::of_undone(&written.among(script), reader)?, reader);
            }
            Aim::Nothing(compiled) => {
                let protected = compiled.as_ref().map(|compiled| compiled.protected(state)).unwrap_or_default();
                Declaration { protected, ..Declaration::default() }
            }
            Aim::Configuration(compiled, key_lines) => {
                let mut declaration = self.declare(compiled, reader)?;
                key_lines.mark(&mut declaration.resources);
                parcel::keep_secret(&mut declaration, state, &self.inherited_secrets);
                declaration
            }
        };
        let uncompared =
            reader.secret_keys.map(|keys| preview::blank_declaration(&mut declaration, &|key| keys.has(key)));
        let unread = Situation { state, live: &Live::default(), rules, limits, adopt: self.plan.adopt };
        let warnings = planner::check_declared(&declaration, unread)?;
        declaration.warnings.extend(warnings);
        let prepared = planner::prepare(&declaration, unread);
        let targets: Vec<Target> =
            declaration.resources.iter().flat_map(Resource::targets).chain(declaration.reads.iter().cloned()).collect();
        reader.fetch(&targets)?;
        // The strays under a prefix that is given up are shown too.
        let held = state.prefixes().cloned().map(Target::Prefix);
        self.check_reach(declaration.resources.iter().flat_map(Resource::targets).chain(held), reader)?;
        // A destroy ends every override.
        let freed = matches!(aim, Aim::Nothing(..)).then(|| State { overrides: BTreeMap::new(), ..state.clone() });
        let state = freed.as_ref().unwrap_or(state);
        let mut blueprint = planner::plan(prepared, Situation { state, live: &reader.live, ..unread });
        if let (Ok(blueprint), Some(uncompared), Some(keys)) = (&mut blueprint, uncompared, reader.secret_keys) {
            preview::list_uncompared(blueprint, uncompared, &declaration.withheld, &|key| keys.has_live(key));
        }
        *declared = declaration;
        if let (Aim::Nothing(Some(compiled)), Ok(blueprint)) = (aim, &mut blueprint) {
            hide_declared_secrets(blueprint, self.declare(compiled, reader).ok());
        }
        blueprint
    }

    fn revert(
        &self,
        undone: Undone<'_>,
        reader: &mut BlockingReader<'_>,
    ) -> std::result::Result<Blueprint, Vec<Diagnostic>> {
        reader.fetch(&undone.targets())?;
        let Self { state, rules, limits, .. } = self;
        let at = Situation { state, live: &reader.live, rules, limits, adopt: self.plan.adopt };
        let keys = undone.written.among(undone.script).into_iter().map(|write| &write.key);
        Ok(without_secret_keys(planner::revert(undone, at)?, keys, reader.secret_keys))
    }

    fn narrow(
        &self,
        instructions: &[Instruction],
        reader: &mut BlockingReader<'_>,
    ) -> std::result::Result<Blueprint, Vec<Diagnostic>> {
        let unread = Live::default();
        let at =
            Situation { state: &self.state, live: &unread, rules: &self.rules, limits: &self.limits, adopt: false };
        overrides::check_instructions(instructions, at)?;
        let targets = Vec::from_iter(instructions.iter().map(|instruction| Target::Key(instruction.key.clone())));
        reader.fetch(&targets)?;
        // A pinned revert shows only values that its apply has shown.
        if self.plan.kind.goal() == Goal::Overrides {
            self.check_reach(targets.into_iter(), reader)?;
        }
        let blueprint = overrides::carry_out(instructions, self.plan.id.0, Situation { live: &reader.live, ..at })?;
        Ok(without_secret_keys(blueprint, instructions.iter().map(|instruction| &instruction.key), reader.secret_keys))
    }

    /// A plan shows what Consul holds at each of `owned`, but for the keys that the workspace ignores.
    fn check_reach(
        &self,
        owned: impl Iterator<Item = Target>,
        reader: &mut BlockingReader<'_>,
    ) -> std::result::Result<(), Vec<Diagnostic>> {
        if reader.confinement.is_none() {
            return Ok(());
        }
        let owned: BTreeSet<Target> = owned.collect();
        let refusals = owned.iter().filter_map(|target| reader.check_reach(target, &self.rules.ignore).err());
        refusals.take(MOST_REFUSALS).collect::<Findings>().finish().map(drop)
    }

    fn declare(
        &self,
        compiled: &Compiled,
        reader: &mut BlockingReader<'_>,
    ) -> std::result::Result<Declaration, Vec<Diagnostic>> {
        let out_of_time = deadline(&self.limits);
        // Nothing that the configuration derives may depend on an override, so it is shown none.
        let as_declared = (!self.state.overrides.is_empty()).then(|| self.state.as_declared());
        let real = as_declared.is_some().then(|| reader.live.swap(self.state.declared_entries()));
        let declaration = compiled.declare(&mut Inputs {
            workspace: &self.plan.workspace,
            variables: &self.supplied.variables.to_model(),
            secrets: self.supplied.secrets(),
            state: as_declared.as_ref().unwrap_or(&self.state),
            rules: &self.rules,
            limits: &self.limits,
            adopt: self.plan.adopt,
            now: self.plan.created_at,
            seed: self.plan.id.0.as_u64_pair().1,
            out_of_time: &|| self.unwanted.is_cancelled() || out_of_time(),
            consul: reader,
        });
        if let Some(real) = real {
            reader.live.swap(real);
        }
        declaration
    }
}

/// For a plan of these `keys` that has no configuration. If it is a preview, the secret ones are not compared.
fn without_secret_keys<'a>(
    mut blueprint: Blueprint,
    keys: impl Iterator<Item = &'a Key>,
    secret_keys: Option<&SecretKeys>,
) -> Blueprint {
    if let Some(secret_keys) = secret_keys {
        let uncompared: Uncompared =
            keys.filter(|key| secret_keys.has_live(key)).map(|key| (key.clone(), None)).collect();
        preview::list_uncompared(&mut blueprint, uncompared, &Withheld::default(), &|key| secret_keys.has_live(key));
    }
    blueprint
}

/// The keys that a requested repair has refilled are left out, or its revert would empty Consul again.
async fn to_undo(db: &mut Db, undone: &Plan) -> Result<Arc<Script>> {
    let mut script = db.script(undone).await?;
    if undone.kind.is_requested_repair() {
        Arc::make_mut(&mut script).changes.retain(|change| change.action != Action::Create);
    }
    Ok(script)
}

/// A destroy hides what the configuration marks as sensitive, applied or not. If that cannot be evaluated, it may be any.
fn hide_declared_secrets(blueprint: &mut Blueprint, declared: Option<Declaration>) {
    let declared = declared.filter(|declared| declared.withheld == Withheld::default());
    let secrets: Option<HashSet<&str>> = declared.as_ref().map(|declared| {
        let keys = declared.resources.iter().flat_map(|resource| &resource.keys);
        keys.filter(|key| key.sensitive).map(|key| &*key.path).collect()
    });
    for change in &mut blueprint.script.changes {
        change.sensitive |= secrets.as_ref().is_none_or(|secrets| secrets.contains(&*change.key.path));
    }
}

fn datacenters(blueprint: &Blueprint, held_before: &[Target]) -> BTreeMap<String, bool> {
    let Claims { prefixes, keys, .. } = &blueprint.claims;
    let claimed = prefixes.iter().map(|prefix| &prefix.scope).chain(keys.iter().map(|key| &key.scope));
    let held = claimed.chain(held_before.iter().map(Target::scope)).map(|scope| (scope, false));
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
