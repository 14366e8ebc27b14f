//! Steps 2 to 5 in their order, and the preflight and the doubt themselves.
//!
//! A first run, a retry after a lost reply and a takeover after a crash are all the same attempt: take the fence, ask
//! the markers how far the apply got, and go on from there. Nothing that matters lives only in this server's memory.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::ExponentialBuilder;
use tokio::sync::broadcast::error::TryRecvError;
use tokio::sync::{broadcast, watch};
use tokio::time::timeout;

use super::fence::{Fence, Marker, read_markers, state_behind};
use super::in_flight::InFlightLimit;
use super::{baseline, finish, marker_place};
use crate::app::App;
use crate::app::compute::compute;
use crate::app::consul::connection::{Connection, SLOW, slow_to_answer};
use crate::app::error::{Error, Result};
use crate::clients::consul;
use crate::domain::apply::ending::Ending;
use crate::domain::jobs::follow_ups::{ApplyPlan, SettleApply};
use crate::domain::plan::planning;
use crate::domain::{Journal, Plan, PlanId, Refusal, Settings, Workspace, apply};
use crate::edit;
use crate::jobs::Run;
use crate::jobs::next::Next;
use crate::model::retry::{doubling, nth_pause};
use crate::model::{Code, Diagnostic, Key, Live, Rules, Script, Status, Target, Written};
use crate::planner::{self, Batches};
use crate::store::{self, Lease, Signal};

/// After this many attempts in a row without progress, the job gives its worker to others for a while.
const QUICK_RETRIES: u32 = 5;
/// Jitter lengthens each by up to as much again.
const PAUSES: ExponentialBuilder = doubling(Duration::from_millis(16), Duration::from_millis(1300)).with_jitter();
/// Most applies are over before that, and so need no transaction for it.
const PROGRESS_EVERY: Duration = Duration::from_millis(500);
/// How often an apply looks for a cancel itself, in case its signal was lost.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

impl Run for ApplyPlan {
    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        run_apply(app, lease, self.plan).await
    }

    async fn give_up(&self, app: &App, lease: &Lease, why: Diagnostic) -> Result<Next> {
        give_up(app, lease, self.plan, why).await
    }

    fn plan(&self) -> Option<PlanId> {
        Some(self.plan)
    }
}

impl Run for SettleApply {
    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        run_apply(app, lease, self.plan).await
    }

    /// The workspace stays locked until this is done, so it only rests.
    async fn give_up(&self, _: &App, _: &Lease, _: Diagnostic) -> Result<Next> {
        Ok(Next::Retry(Duration::from_secs(60)))
    }
}

pub type Fences = BTreeMap<String, Fence>;

pub struct Apply<'a> {
    app: &'a App,
    lease: &'a Lease,
    pub plan: Plan,
    workspace: Workspace,
    pub connection: Connection,
    rules: Rules,
    pub script: Arc<Script>,
    journal: Option<Arc<Journal>>,
    signals: broadcast::Receiver<Signal>,
    /// When `plan` was last read for a cancel.
    last_look: Instant,
    /// The writes known to be made.
    pub done: watch::Sender<Written>,
    pub in_flight: InFlightLimit,
    /// It outlives an attempt, so that a doubt about another batch does not make the apply go on.
    pub rejection: Option<Rejection>,
}

/// Why an attempt came to no ending.
pub enum Setback {
    Consul(consul::Error),
    /// The marker moved under us: an earlier request has landed, or another server has taken over.
    Fenced,
    Other(Error),
}

/// How a run of the job stops.
enum Stop {
    Ended(Ending),
    /// With the reason why Consul could not be got to answer.
    Waiting(Diagnostic),
}

/// What one step of an attempt says.
enum Step<T> {
    GoOn(T),
    End(Ending),
}

pub type Attempt<T> = std::result::Result<T, Setback>;

/// Runs an apply, or settles an abandoned one, which is the same but for sending nothing new.
async fn run_apply(app: &App, lease: &Lease, id: PlanId) -> Result<Next> {
    let signals = app.store.subscribe();
    let mut db = app.store.read();
    let Some((plan, workspace)) = db.plan_with_workspace(id).await? else { return Ok(Next::Done) };
    if workspace.apply.as_ref().is_none_or(|apply| apply.plan != id) {
        return Ok(Next::Done);
    }
    let connection = app.connections.for_plan(&workspace, &plan).await?;
    if workspace.settings.cluster == Settings::DEFAULT_CLUSTER
        && let Some(mismatch) = marker_place::claim(&app.store, &connection).await?
    {
        tracing::error!("this server cannot apply: {mismatch}");
        // An apply that has begun is left to a server that can find its marker.
        return match plan.journal {
            Some(_) => Ok(Next::Retry(LOOK_AGAIN)),
            None => give_up(app, lease, id, Diagnostic::error(Code::InvalidConfig, mismatch)).await,
        };
    }
    let journal = match plan.journal {
        Some(blob) => Some(db.blob(workspace.id, blob).await?),
        None => None,
    };
    let (done, progress) = watch::channel(plan.written());
    let rules = connection.rules(&workspace.settings_in_force())?;
    let script = db.script(&plan).await?;
    // A job that is tried again has met a Consul in trouble.
    let most = connection.transaction.in_flight;
    let in_flight = InFlightLimit::new(if lease.retries > 0 { 1 } else { most }, most);
    let mut apply = Apply {
        app,
        lease,
        plan: plan.clone(),
        workspace,
        connection,
        rules,
        script,
        journal,
        signals,
        last_look: Instant::now(),
        done,
        in_flight,
        rejection: None,
    };
    let run = tokio::select! {
        run = apply.attempts() => run?,
        Err(error) = record_progress(app, lease, &plan, progress) => return Err(error),
    };
    match run {
        Stop::Ended(ending) => {
            finish::finish(app, lease, &apply.workspace, &apply.plan, ending).await.map(|()| Next::Removed)
        }
        Stop::Waiting(why) => apply.wait_for_consul(why).await,
    }
}

async fn give_up(app: &App, lease: &Lease, id: PlanId, why: Diagnostic) -> Result<Next> {
    let Some(seen) = app.store.read().plan(id).await? else {
        return Ok(Next::Done);
    };
    let mut locked = edit::lock_plan_for_job(app, lease, &seen).await?;
    apply::give_up(&mut locked.edit, id, why)?;
    locked.commit().await?;
    Ok(Next::Removed)
}

/// Beside the batches and not between them, so that they never wait for the database.
async fn record_progress(
    app: &App,
    lease: &Lease,
    seen: &Plan,
    mut done: watch::Receiver<Written>,
) -> Result<Infallible> {
    loop {
        if timeout(SLOW, done.changed()).await.is_err() {
            let mut locked = edit::lock_plan_for_job(app, lease, seen).await?;
            // An attempt that has failed knows better what is wrong.
            if locked.edit.plan(seen.id)?.waiting_for.is_none() {
                planning::note_wait(&mut locked.edit, seen.id, slow_to_answer(&lease.destination))?;
            }
            locked.commit().await?;
            let _ = done.changed().await;
        }
        tokio::time::sleep(PROGRESS_EVERY).await;
        let mut locked = edit::lock_plan_for_job(app, lease, seen).await?;
        apply::progress(&mut locked.edit, seen.id, done.borrow_and_update().clone(), None)?;
        locked.tx.job_forgive_crashes(lease).await?;
        locked.commit().await?;
    }
}

impl Apply<'_> {
    async fn attempts(&mut self) -> Result<Stop> {
        let mut failures = 0;
        loop {
            let done_before = self.done.borrow().count();
            let why = match self.attempt().await {
                Ok(ending) => return Ok(Stop::Ended(ending)),
                Err(Setback::Other(error)) => return Err(error),
                // Once there is a journal, a batch may be in doubt, and only the marker can say.
                Err(Setback::Consul(error)) if !error.is_transient() && self.journal.is_none() => {
                    return Ok(Stop::Ended(Ending::unwritten(Status::Failed, vec![error.to_diagnostic()])));
                }
                Err(Setback::Consul(error)) => error.to_diagnostic(),
                Err(Setback::Fenced) => {
                    Diagnostic::error(Code::ConsulChanged, "something keeps rewriting the workspace's marker")
                }
            };
            tracing::warn!(plan = %self.plan.id, cause = why.summary, "the apply will take the fence again");
            metrics::counter!("kvplan_apply_retries_total").increment(1);
            failures = if self.done.borrow().count() > done_before { 0 } else { failures + 1 };
            if failures == 1 {
                self.say_why(&why).await?;
            }
            if failures > QUICK_RETRIES || (failures > 0 && self.lease.retries > 0) {
                return Ok(Stop::Waiting(why));
            }
            tokio::time::sleep(nth_pause(PAUSES, failures)).await;
        }
    }

    async fn attempt(&mut self) -> Attempt<Ending> {
        let mut fences = self.fence().await?;
        let journal = match self.journal.clone() {
            Some(journal) => journal,
            None => match self.preflight(&fences).await? {
                Step::GoOn(journal) => journal,
                Step::End(ending) => return Ok(ending),
            },
        };
        match self.position(&journal, &fences).await? {
            Step::GoOn(written) => self.send_batches(&journal, &mut fences, written).await,
            Step::End(ending) => Ok(ending),
        }
    }

    /// Step 2. The lease is confirmed between the read and the write, so a holder that has lost it read the marker
    /// before its successor did, and cannot undo the successor's fence.
    async fn fence(&mut self) -> Attempt<Fences> {
        let datacenters = self.plan.outcome.as_ref().map(|outcome| outcome.datacenters.clone()).unwrap_or_default();
        let is_needed =
            |name: &&String| self.journal.as_ref().is_none_or(|journal| journal.lineages.contains_key(*name));
        let wanted: Vec<&String> = datacenters.keys().filter(is_needed).collect();
        let mut fences = read_markers(&self.connection, self.workspace.id, wanted.into_iter()).await?;
        // Lanes can outlast their marker, if someone deletes it.
        let may_have_lanes = self.journal.as_ref().is_some_and(|journal| journal.lanes > 0);
        for fence in fences.values_mut().filter(|fence| may_have_lanes || fence.has_lanes()) {
            fence.read_lanes(&self.connection).await?;
        }
        self.app.store.read().lease_confirm(self.lease).await?;
        // Elsewhere the marker is only read, to learn whether the state is behind.
        fences.retain(|name, fence| {
            self.journal.is_some() || datacenters[name] || fence.serial() > self.workspace.serial
        });
        for fence in fences.values_mut() {
            if !fence.take(&self.connection).await? {
                return Err(Setback::Fenced);
            }
        }
        Ok(fences)
    }

    /// Step 3. It stores the journal, after which a batch may be sent.
    async fn preflight(&mut self, fences: &Fences) -> Attempt<Step<Arc<Journal>>> {
        let stale = |diagnostics| Ok(Step::End(Ending::unwritten(Status::Stale, diagnostics)));
        let serial = fences.values().map(Fence::serial).fold(self.workspace.serial, u64::max);
        let adopted = match &self.plan.outcome {
            Some(outcome) if self.plan.adopt => outcome.marker_serial,
            _ => 0,
        };
        if serial > self.workspace.serial.max(adopted) {
            return stale(vec![state_behind(serial, self.workspace.serial)]);
        }
        if let Err(diagnostics) = planner::check_allowed(&self.script, &self.rules) {
            return stale(diagnostics);
        }
        // Consul may have been upgraded since the plan, and would then refuse a batch midway.
        let keys: Vec<Key> = self.script.writes().iter().map(|write| write.key.clone()).collect();
        self.connection.client.check_names(&keys).await?;
        if let Some(ending) =
            baseline::take(self.app, self.lease, &self.workspace, &self.plan, &self.connection).await?
        {
            return Ok(Step::End(ending));
        }
        let reads = self.script.reads.iter().map(|read| &read.target);
        let live = self.read(self.script.recheck.iter().chain(reads).collect()).await?;
        let lineages = fences.iter().map(|(name, fence)| (name.clone(), fence.marker.lineage)).collect();
        let script = self.script.clone();
        let rules = self.rules.clone();
        let store = self.app.store.clone();
        let journal = compute(move || {
            let indexes = planner::preflight(&script, &live, &rules)?;
            let Batches { ends: batch_ends, needs, lanes } = planner::batches(&script, &rules);
            Ok(store.pack(Journal { serial: serial.saturating_add(1), lineages, batch_ends, indexes, needs, lanes }))
        });
        let journal = match journal.await? {
            Ok(journal) => journal,
            Err(diagnostics) => return stale(diagnostics),
        };
        if !journal.value.batch_ends.is_empty() {
            let mut locked = edit::lock_plan_for_job(self.app, self.lease, &self.plan).await?;
            let blob = locked.tx.blob_insert(self.workspace.id, &journal).await?;
            apply::open_journal(&mut locked.edit, self.plan.id, blob)?;
            let plan = locked.edit.plan(self.plan.id)?.clone();
            locked.tx.job_forgive_crashes(self.lease).await?;
            locked.commit().await?;
            self.plan = plan;
            self.journal = Some(journal.value.clone());
        }
        Ok(Step::GoOn(journal.value))
    }

    /// Step 5. What has committed, by the markers; or the ending, if they can no longer tell.
    async fn position(&mut self, journal: &Journal, fences: &Fences) -> Attempt<Step<Written>> {
        let is_ours = |marker: &Marker| marker.plan == Some(self.plan.id) && marker.serial == journal.serial;
        let markers = || fences.values().map(|fence| &fence.marker);
        let known = self.done.borrow().clone();
        if let Some(later) = markers().find(|marker| !is_ours(marker) && marker.serial >= journal.serial) {
            // The marker no longer tells of this plan, so only the writes that the backup knew of are recorded.
            let why = vec![state_behind(later.serial, self.workspace.serial)];
            return Ok(Step::End(Ending::stopped(known, Status::Stale, why).at_serial(journal.serial)));
        }
        let turns = |marker: &Marker| marker.written.with([journal.turns_of_first(marker.batch)]).0;
        let written = Written::default().with(markers().filter(|marker| is_ours(marker)).flat_map(turns));
        if fences.iter().all(|(name, fence)| journal.lineages.get(name) == Some(&fence.marker.lineage)) {
            return Ok(Step::GoOn(written));
        }
        let live = self.read(self.script.recheck.iter().collect()).await?;
        let written = planner::written_by_content(&self.script, &live, &written.with(known.0));
        Ok(Step::End(Ending::marker_lost(written, journal.serial)))
    }

    /// Looks at the database when a signal says that the plan has changed, and now and then without one.
    pub async fn is_told_to_stop(&mut self) -> Result<bool> {
        let mut has_changed = self.last_look.elapsed() >= LOOK_AGAIN;
        loop {
            match self.signals.try_recv() {
                Ok(signal) => has_changed |= signal.is_about(self.plan.id),
                Err(TryRecvError::Lagged(_)) => has_changed = true,
                Err(_) => break,
            }
        }
        if has_changed {
            let mut db = self.app.store.read();
            self.plan = db.plan(self.plan.id).await?.ok_or(store::Error::LeaseLost)?;
            db.lease_confirm(self.lease).await?;
            self.last_look = Instant::now();
        }
        Ok(self.plan.canceled_by.is_some() || self.plan.status != Status::Applying)
    }

    async fn read(&self, wanted: Vec<&Target>) -> Attempt<Live> {
        let mut live = Live::default();
        let targets = live.unread(wanted);
        if !targets.is_empty() {
            live.record(&targets, self.connection.client.read(&targets).await?);
        }
        Ok(live)
    }

    async fn wait_for_consul(&self, why: Diagnostic) -> Result<Next> {
        self.say_why(&why).await?;
        Ok(Next::Retry(nth_pause(PAUSES, self.lease.retries.saturating_add(QUICK_RETRIES - 1))))
    }

    async fn say_why(&self, why: &Diagnostic) -> Result<()> {
        let note = Diagnostic::warning(Code::ConsulUnavailable, format!("waiting for Consul: {}", why.summary))
            .detail(why.detail.clone());
        let mut locked = edit::lock_plan_for_job(self.app, self.lease, &self.plan).await?;
        apply::progress(&mut locked.edit, self.plan.id, self.done.borrow().clone(), Some(note))?;
        locked.commit().await.map(drop)
    }
}

impl From<consul::Error> for Setback {
    fn from(error: consul::Error) -> Self {
        Self::Consul(error)
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Refusal> for Setback {
    fn from(refusal: Refusal) -> Self {
        Self::Other(refusal.into())
    }
}

impl From<store::Error> for Setback {
    fn from(error: store::Error) -> Self {
        Self::Other(error.into())
    }
}

/// Why Consul did not take a batch. The apply then sends no other.
pub struct Rejection {
    /// The plan's, if nothing was written.
    pub status: Status,
    pub reasons: Vec<Diagnostic>,
}
