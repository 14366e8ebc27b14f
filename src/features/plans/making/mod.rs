//! The job that makes a plan: read Consul, evaluate, diff, check, store. It takes no lock until it stores.

pub mod companions;
mod company;
pub mod evaluation;
pub mod instructions;
pub mod reader;
mod shortcut;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use self::companions::Exchange;
use self::evaluation::{Evaluated, Evaluation};
use crate::app::App;
use crate::app::compute::compute;
use crate::app::configs::compiler::modules_of;
use crate::app::configs::gathering::Regathered;
use crate::app::consul::connection::{Connection, slow_to_answer};
use crate::app::consul::secrecy::withhold_source_lines;
use crate::app::error::{Error, Result};
use crate::app::events::first_paths;
use crate::domain::jobs::follow_ups::{MakePlan, SettleApply, WatchVaults};
use crate::domain::plan::hand_over::{HandOver, Transfer};
use crate::domain::plan::planning::{self, Found};
use crate::domain::plan::readers::Survey;
use crate::domain::policy::judgment::{self, Judged};
use crate::domain::promotion::evidence::Touched;
use crate::domain::promotion::failed_upstream::{self, Comparison};
use crate::domain::{Goal, Inputs, Job as _, Outcome, Plan, PlanId, Summary, Workspace, WorkspaceId};
use crate::edit;
use crate::edit::claims::check_unclaimed;
use crate::edit::surroundings::{self, FailuresBefore};
use crate::features::apply::fence::{look_for_markers, marker_missing, state_behind};
use crate::features::configs;
use crate::features::readers::survey::{self, Surveyor};
use crate::features::variable_sets::supply::Supplied;
use crate::jobs::Run;
use crate::jobs::next::Next;
use crate::model::{Action, Change, Claims, Code, Diagnostic, Key, OutputChange, Script, Severity, State};
use crate::planner::{Blueprint, erasure};
use crate::sharing::free_later;
use crate::store::{Lease, Packed, Tx};

/// How often a plan starts over because an apply ended under it, or waits for an abandoned one to be settled.
const MOST_RESTARTS: u32 = 4;
/// Most plans are made sooner, and so need no transaction to say that they have begun.
const QUICK_PLAN: Duration = Duration::from_millis(100);

impl Run for MakePlan {
    const FAILS_AT_ONCE: bool = true;

    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        make_plan(app, lease, self.plan).await
    }

    async fn give_up(&self, app: &App, lease: &Lease, why: Diagnostic) -> Result<Next> {
        give_up(app, lease, self.plan, why).await
    }

    fn plan(&self) -> Option<PlanId> {
        Some(self.plan)
    }
}

/// A blueprint that has passed every check, ready to be stored.
struct Finished {
    changes_nothing: bool,
    script: Packed<Script>,
    outputs: Option<Packed<Vec<OutputChange>>>,
    to_apply: Option<(Packed<State>, Packed<Claims>)>,
    atomic: bool,
    folder: String,
    datacenters: BTreeMap<String, bool>,
    marker_serial: u64,
    supplied: Arc<Supplied>,
    warnings: Vec<Diagnostic>,
    judged: Judged,
    survey: Option<Survey>,
    overwrites: bool,
    touched: Vec<Touched>,
    failed_upstream: Comparison,
    /// It stops declaring a key, which another workspace may take over.
    lets_go: bool,
    transfers: Vec<Transfer>,
    /// For a plan that hands keys over, and can be applied.
    state_after_move: Option<Packed<State>>,
}

async fn make_plan(app: &App, lease: &Lease, id: PlanId) -> Result<Next> {
    let Some((plan, base)) = app.store.read().plan_with_workspace(id).await? else { return Ok(Next::Done) };
    let may_restart = lease.retries < MOST_RESTARTS;
    if let Some(unsettled) = base.apply.as_ref().filter(|apply| apply.abandoned && may_restart) {
        let mut locked = edit::lock_plan_for_job(app, lease, &plan).await?;
        locked.tx.job_insert(SettleApply { plan: unsettled.plan }.request(Some(&base)));
        locked.commit().await?;
        return Ok(Next::Retry(Duration::from_millis(300)));
    }
    let mut made = tokio::select! {
        made = make_or_say_why(app, lease, &base, &plan) => made,
        Err(error) = show_as_planning(app, lease, &plan) => return Err(error),
    };
    if let (Err(error), Goal::Configuration, true) = (&made, plan.kind.goal(), may_restart) {
        match app.gatherer.gather_again(&base, &plan, error.diagnostics()).await {
            Ok(Some(regathered)) => return go_on_with(app, lease, &base, &plan, regathered).await,
            Ok(None) => {}
            Err(error) => made = Err(error),
        }
    }
    if let Err(error @ Error::Store(_)) = made {
        return Err(error);
    }

    let mut locked = edit::lock_plan_for_job(app, lease, &plan).await?;
    if locked.edit.workspace.serial != base.serial && may_restart {
        return Ok(Next::Retry(Duration::ZERO));
    }
    planning::begin(&mut locked.edit, id)?;
    match made {
        Ok(Finished { changes_nothing: false, judged, .. })
            if !judgment::are_current(&judged.judgments, &locked.edit.workspace) =>
        {
            return Ok(Next::Retry(Duration::ZERO));
        }
        Ok(finished) => {
            let outcome = store_outcome(app, &mut locked.tx, &base, &finished).await?;
            let transfers = finished.transfers.clone();
            let hand_over =
                (!transfers.is_empty()).then_some(HandOver { transfers, state_before: base.state, has_moved: false });
            planning::note_hand_over(&mut locked.edit, id, hand_over)?;
            let Finished { changes_nothing, mut warnings, supplied, judged, survey, touched, failed_upstream, .. } =
                finished;
            let survey = match survey {
                Some(survey) => Some(survey::store(app, &mut locked.tx, base.id, survey).await?),
                None => None,
            };
            // The others that use the secret are to hear of it now. Any sooner, the news would outdate this plan too.
            if warnings.iter().any(|warning| warning.code == Code::SecretRotated) {
                locked.tx.job_enqueue(&WatchVaults);
            }
            planning::note_sets(
                &mut locked.edit,
                id,
                supplied.taken.clone(),
                supplied.editors.clone(),
                supplied.vault_reading.clone(),
            )?;
            withhold_source_lines(&base.settings, &mut warnings);
            let found = Found { outcome, changes_nothing, warnings, judged, survey, touched, failed_upstream };
            planning::finish(&mut locked.edit, id, found)?;
        }
        Err(error) => {
            let mut diagnostics = match error.diagnostics() {
                [] => Diagnostic::error(Code::Internal, error.to_string()).into(),
                diagnostics => diagnostics.to_vec(),
            };
            withhold_source_lines(&base.settings, &mut diagnostics);
            planning::fail(&mut locked.edit, id, diagnostics)?;
        }
    }
    locked.tx.job_finish(lease).await?;
    locked.commit().await?;
    Ok(Next::Removed)
}

async fn show_as_planning(app: &App, lease: &Lease, plan: &Plan) -> Result<()> {
    tokio::time::sleep(QUICK_PLAN).await;
    let mut locked = edit::lock_plan_for_job(app, lease, plan).await?;
    planning::begin(&mut locked.edit, plan.id)?;
    locked.commit().await.map(drop)
}

/// Starts the plan over, with the files and modules that its variables choose.
async fn go_on_with(app: &App, lease: &Lease, base: &Workspace, plan: &Plan, regathered: Regathered) -> Result<Next> {
    let (mut locked, Regathered { config, commit }) = (edit::lock_plan_for_job(app, lease, plan).await?, regathered);
    // If the branch has moved meanwhile, those files may have changed unseen.
    if locked.edit.workspace.source_status.commit == base.source_status.commit {
        let is_saved = planning::should_save_as_new_version(&locked.edit.workspace, plan)
            && configs::save(&mut locked, &config, commit.clone(), plan.inputs.is_vouched).await?;
        let document = locked.tx.blob_insert(base.id, &config.document).await?;
        planning::use_regathered(&mut locked.edit, plan.id, document, commit, is_saved)?;
        locked.commit().await?;
    }
    Ok(Next::Retry(Duration::ZERO))
}

async fn modules_changed(
    app: &App,
    workspace: WorkspaceId,
    applied: &Inputs,
    plan: &Inputs,
) -> Result<Vec<Diagnostic>> {
    let (Some(then), Some(now)) = (applied.document, plan.document) else { return Ok(Vec::new()) };
    let planned = modules_of(&*app.compiler.compiled(workspace, now).await?);
    if planned.is_empty() {
        return Ok(Vec::new());
    }
    Ok(planning::modules_changed(&modules_of(&*app.compiler.compiled(workspace, then).await?), &planned))
}

async fn give_up(app: &App, lease: &Lease, id: PlanId, why: Diagnostic) -> Result<Next> {
    let Some(seen) = app.store.read().plan(id).await? else {
        return Ok(Next::Done);
    };
    let mut locked = edit::lock_plan_for_job(app, lease, &seen).await?;
    planning::fail(&mut locked.edit, id, vec![why])?;
    locked.tx.job_finish(lease).await?;
    locked.commit().await?;
    Ok(Next::Removed)
}

async fn make_or_say_why(app: &App, lease: &Lease, workspace: &Workspace, plan: &Plan) -> Result<Finished> {
    let connection = app.connections.for_plan(workspace, plan).await?;
    let say_why = async {
        connection.slow.notified().await;
        // It is only a courtesy, so the plan does not fail with it.
        let _ = edit::note_wait(app, lease, plan.id, slow_to_answer(&workspace.destination())).await;
        std::future::pending().await
    };
    tokio::select! {
        made = make_in_company(app, workspace, plan, &connection) => made,
        never = say_why => never,
    }
}

/// The plan is first made alone, which nearly always does. Only one that lets go of keys, or meets another workspace's,
/// looks at the rest of its push or rollout.
async fn make_in_company(app: &App, workspace: &Workspace, plan: &Plan, connection: &Connection) -> Result<Finished> {
    let alone = evaluate_and_check(app, workspace, plan, connection, None).await;
    let may_concern_others = match &alone {
        Ok(finished) => finished.lets_go,
        Err(error) => error.diagnostics().iter().any(|found| Code::ABOUT_FOREIGN_KEYS.contains(&found.code)),
    };
    if !may_concern_others || !companions::may_have_any(workspace, plan) {
        return alone;
    }
    let companions = companions::find(app, workspace, plan).await?;
    let mut finished = match companions::exchange(app, workspace, plan, &companions).await? {
        Some(exchange) => Box::pin(evaluate_and_check(app, workspace, plan, connection, Some(exchange))).await?,
        None => alone?,
    };
    // A stray is nobody's to hand over, and what the plan has taken over is in no other state.
    let state = app.store.read().state(workspace).await?;
    let deletes = finished.script.value.changes.iter().filter(|change| change.action == Action::Delete);
    let deleted = Vec::from_iter(deletes.map(|change| &change.key).filter(|key| state.keys.contains_key(key)));
    let warning = companions::check_deletes(plan, &deleted, &companions)?;
    finished.warnings.extend(warning);
    Ok(finished)
}

async fn evaluate_and_check(
    app: &App,
    workspace: &Workspace,
    plan: &Plan,
    connection: &Connection,
    exchange: Option<Exchange>,
) -> Result<Finished> {
    let surveyor = Surveyor::start(app, workspace, plan).await?;
    let mut evaluation = Evaluation::new(app, workspace, plan, connection).await?;
    evaluation.surveyor = surveyor;
    evaluation.judge = app.judges.of(workspace).await?;
    let mut transfers = Vec::new();
    let mut givers = BTreeMap::new();
    if let Some(exchange) = exchange {
        transfers.extend(exchange.parcels.iter().map(|(transfer, _)| transfer.clone()));
        givers = exchange.givers;
        evaluation.start_after_move(exchange.state, exchange.parcels);
    }
    let supplied = evaluation.supplied.clone();
    let base_state = evaluation.state.clone();
    let rules = evaluation.rules.clone();
    let Evaluated { mut blueprint, mut changes_nothing, mut judged, survey, datacenters, .. } =
        shortcut::evaluate(app, workspace, evaluation).await?;

    erasure::check_writes_no_mark(&blueprint.script.changes).map_err(|why| Error::Refused(why.into()))?;
    let written = datacenters
        .iter()
        .filter(|(_, is_written)| **is_written)
        .map(|(name, _)| connection.marker_key(workspace.id, name));
    let writes =
        blueprint.script.changes.iter().filter(|change| change.action.writes()).map(|change| change.key.clone());
    let writes: Vec<Key> = written.chain(writes).collect();
    let mut db = app.store.read();
    let (unowned, writable, markers) = tokio::join!(
        check_unclaimed(&mut db, workspace, &blueprint.claims, &givers),
        connection.check_writable(&writes),
        look_for_markers(connection, workspace.id, datacenters.keys()),
    );
    blueprint.warnings.extend(unowned?.into_iter().chain(supplied.warnings.clone()));
    writable?;
    connection.check_sizes(&blueprint.script.changes).await?;
    let markers = markers?;
    let marker_serial = markers.values().map(|found| found.serial()).max().unwrap_or(0);
    let is_gone = |name: &&String| markers.get(*name).is_none_or(|found| found.marker.plan.is_none());
    let gone = workspace.written_to.iter().filter(|name| datacenters.contains_key(*name)).find(is_gone);
    blueprint.warnings.extend(gone.map(|datacenter| marker_missing(datacenter)));
    // A marker that is ahead may be that of a running apply.
    if marker_serial > workspace.serial
        && db.workspace(workspace.id).await?.is_some_and(|now| now.apply.is_none() && now.serial == workspace.serial)
    {
        tracing::warn!(workspace = workspace.name, marker_serial, serial = workspace.serial, "state_behind");
        changes_nothing &= !plan.adopt;
        let warning = Diagnostic { severity: Severity::Warning, ..state_behind(marker_serial, workspace.serial) };
        blueprint.warnings.extend((!plan.adopt).then_some(warning));
    }

    if plan.kind.goal() == Goal::Configuration
        && let Some(applied) = workspace.applied.as_ref()
    {
        let then = db.blob_or_empty(workspace.id, applied.inputs.variables).await?;
        let now = db.blob_or_empty(workspace.id, plan.inputs.variables).await?;
        // The warning tells whether two values are equal, and they may be secrets.
        if !plan.is_preview() {
            blueprint.warnings.extend(planning::variables_not_repeated(applied, &then, plan, &now));
        }
        blueprint.warnings.extend(modules_changed(app, workspace.id, &applied.inputs, &plan.inputs).await?);
    }
    // Whoever asks for a destroy or a revert means to go against what was applied.
    let heeds_reverts = matches!(plan.kind.goal(), Goal::Configuration | Goal::State);
    let reverted = if heeds_reverts { workspace.reverted } else { None };
    let reverted = db.blob_or_empty(workspace.id, reverted).await?;

    changes_nothing &= !workspace.needs_verification_by(plan);
    let mut failures = FailuresBefore::default();
    if changes_nothing {
        judged = Judged::default();
    } else if !workspace.settings.after.is_empty()
        && failed_upstream::applies_to(plan)
        && db.workspaces_have_failures().await?
    {
        let order = surroundings::load(&mut db, vec![Arc::new(workspace.clone())]).await?;
        failures = FailuresBefore::load(&mut db, &order, &workspace.name).await?;
    }
    let is_stopped = judged.has_failed() || survey.as_ref().is_some_and(|survey| plan.would_be_stopped_by(survey));
    let can_apply = !changes_nothing && !plan.kind.is_speculative() && !is_stopped;
    let keeps_evidence = can_apply && workspace.keeps_evidence(plan);
    let store = app.store.clone();
    let workspace = workspace.clone();
    compute(move || {
        let Blueprint { script, state, claims, outputs, atomic, mut warnings } = blueprint;
        warnings.extend(reverted.warnings(&script.changes));
        let overwrites = script.changes.iter().any(|change| base_state.is_overwritten_by(change));
        let failed_upstream = failures.compare(&workspace, &state, &script.changes);
        let touched = if keeps_evidence {
            Touched::between(&base_state, &state, &script.changes, &rules.sensitive)
        } else {
            Vec::new()
        };
        let is_let_go = |change: &Change| matches!(change.action, Action::Delete | Action::Forget);
        let lets_go = script.changes.iter().any(is_let_go) || state.overrides.values().any(|it| it.declared.is_none());
        let state_after_move = (can_apply && !transfers.is_empty()).then(|| store.pack(base_state));
        let folder = if changes_nothing { String::new() } else { state.common_folder(&script.changes) };
        let to_apply = if can_apply {
            Some((store.pack(state), store.pack(claims)))
        } else {
            free_later(state);
            None
        };
        Finished {
            changes_nothing,
            // What a plan with nothing to do has read will never be checked.
            script: store.pack(if changes_nothing { Script::default() } else { script }),
            outputs: (!outputs.is_empty()).then(|| store.pack(outputs)),
            to_apply,
            atomic,
            folder,
            datacenters,
            marker_serial,
            supplied,
            warnings,
            judged,
            survey,
            overwrites,
            touched,
            failed_upstream,
            lets_go,
            transfers,
            state_after_move,
        }
    })
    .await
}

async fn store_outcome(app: &App, tx: &mut Tx, base: &Workspace, finished: &Finished) -> Result<Outcome> {
    let store = &app.store;
    let changes = &finished.script.value.changes;
    store.keep_warm(&finished.script);
    let mut outcome = Outcome {
        revision: Uuid::new_v4(),
        base_serial: base.serial,
        marker_serial: finished.marker_serial,
        base_state: base.state,
        script: tx.blob_insert(base.id, &finished.script).await?,
        outputs: None,
        state: None,
        claims: None,
        summary: Summary::of(changes),
        atomic: finished.atomic,
        overwrites: finished.overwrites,
        datacenters: finished.datacenters.clone(),
        paths: first_paths(changes),
        folder: finished.folder.clone(),
    };
    if let Some(state) = &finished.state_after_move {
        outcome.base_state = Some(tx.blob_insert(base.id, state).await?);
    }
    if let Some(outputs) = &finished.outputs {
        outcome.outputs = Some(tx.blob_insert(base.id, outputs).await?);
    }
    if let Some((state, claims)) = &finished.to_apply {
        store.keep_warm(state);
        store.keep_warm(claims);
        outcome.state = Some(tx.blob_insert(base.id, state).await?);
        outcome.claims = Some(tx.blob_insert(base.id, claims).await?);
    }
    Ok(outcome)
}
