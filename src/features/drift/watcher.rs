//! Compares workspaces with Consul: when a blocking query wakes, and every so often unasked.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::cover::cover;
use super::outline::Outline;
use super::pace::Pace;
use super::queries::{Queries, REST, Wake};
use super::reading::Reading;
use crate::app::App;
use crate::app::compute::compute;
use crate::app::consul::connection::Connection;
use crate::app::error::{Error, Result};
use crate::app::events::first_paths;
use crate::domain::workspace::drift::{self, Sighting, is_comparable};
use crate::domain::{Destination, Drift, Workspace, WorkspaceId};
use crate::edit;
use crate::features::apply::fence::look_for_markers;
use crate::jobs::next::Next;
use crate::model::{Action, Change, Code, Live, PrefixSet, Rules, Script, State, Target};
use crate::planner::{self, Situation};
use crate::store::Lease;

const ROOTS_PER_WORKSPACE: usize = 4;
/// Workspaces are read together, up to this many keys.
const KEYS_PER_READ: usize = 5000;
const OUTLINES_AT_ONCE: usize = 4;
/// Every so many sweeps, a workspace is read whatever its outline says. A rebuilt Consul could repeat an index.
const SWEEPS_PER_READ: u32 = 20;

pub enum Message {
    Changed(Box<Workspace>),
    Gone(WorkspaceId),
}

/// Watches the workspaces of one destination, so that a cluster or a datacenter that hangs holds up no other.
pub struct Watcher {
    app: App,
    lease: Lease,
    destination: Destination,
    cluster: String,
    datacenters: BTreeSet<String>,
    watched: HashMap<WorkspaceId, Watched>,
    /// Each with the time of the latest reason to look at it.
    due: HashMap<WorkspaceId, Instant>,
    queries: Arc<Mutex<Queries>>,
}

struct Watched {
    workspace: Workspace,
    /// For as long as the store keeps it in memory.
    state: Weak<State>,
    targets: Arc<[Target]>,
    roots: PrefixSet,
    /// A hash of the paths and indexes last compared. If they are the same again, so is the result.
    seen: Option<u64>,
    /// Whether that comparison found drift.
    has_drifted: bool,
    /// Whether the last try to read it failed.
    has_failed: bool,
    pace: Pace,
    last_look: Instant,
    /// Roughly how much that look read.
    bytes: usize,
    /// If the outline is still this, so is all that was read then.
    outline: Option<Outline>,
    /// One that was read before the coming look.
    next_outline: Option<Outline>,
}

impl Watcher {
    /// For the destination of `first`.
    pub fn new(app: &App, lease: &Lease, first: &Workspace, queries: Arc<Mutex<Queries>>) -> Self {
        Self {
            app: app.clone(),
            lease: lease.clone(),
            destination: first.destination(),
            cluster: first.settings.cluster.clone(),
            datacenters: first.marked.clone(),
            watched: HashMap::new(),
            due: HashMap::new(),
            queries,
        }
    }

    /// It ends only with an error of the database's.
    pub async fn run(mut self, mut messages: mpsc::UnboundedReceiver<Message>) -> Result<Next> {
        let interval = self.app.drift_interval;
        let mut wakes = self.queries().wakes();
        let mut next_sweep = Instant::now() + interval;
        loop {
            let mut waiting = Vec::new();
            let next_look = self.due.keys().filter_map(|id| self.watched.get(id)).map(|due| due.pace.next_look).min();
            tokio::select! {
                _ = messages.recv_many(&mut waiting, usize::MAX) => {}
                woken = wakes.recv() => self.wake(woken.ok()),
                () = sleep_until(next_look.map_or(next_sweep, |next_look| next_look.min(next_sweep))) => {}
            }
            // This may start queries. Their first answers then come during the pause, and cause no second look.
            self.digest(waiting).await?;
            // Lets a burst of writes end, so that it is one drift and not several.
            sleep(REST / 2).await;
            while !wakes.is_empty() {
                self.wake(wakes.try_recv().ok());
            }
            self.digest(Vec::from_iter(std::iter::from_fn(|| messages.try_recv().ok()))).await?;
            let start = Instant::now();
            if start >= next_sweep {
                self.sweep(start).await;
                next_sweep = start + interval;
            }
            self.compare_due().await?;
            // However much there is to compare, it takes at most a quarter of the time.
            sleep((start.elapsed() * 3).min(10 * REST)).await;
        }
    }

    /// Makes each workspace due, unless it is known to be as it was.
    async fn sweep(&mut self, now: Instant) {
        let interval = self.app.drift_interval;
        // If they cannot be read, the looks that follow say why.
        let mut outlines = self.read_outlines(now).await.unwrap_or_default();
        for (id, watched) in &mut self.watched {
            let outline = outlines.remove(id);
            // One that keeps waking the watcher has just been read.
            let is_just_read = watched.pace.next_look > now && now < watched.last_look + interval / 2;
            if !is_just_read && (outline.is_none() || outline != watched.outline) {
                watched.next_outline = outline;
                watched.pace.next_look = watched.pace.next_look.min(now);
                // Later than `now`, since the look must follow the outline.
                self.due.insert(*id, Instant::now());
            }
        }
    }

    async fn read_outlines(&self, now: Instant) -> Result<HashMap<WorkspaceId, Outline>> {
        let is_worth_it = |(id, watched): &(&WorkspaceId, &Watched)| {
            let is_cheap = watched.outline.is_some_and(|outline| outline.bytes < watched.bytes / 2);
            let is_recent = now < watched.last_look + self.app.drift_interval * SWEEPS_PER_READ;
            let is_at_rest = watched.seen.is_some() && watched.workspace.apply.is_none() && !self.due.contains_key(id);
            is_cheap && is_recent && is_at_rest
        };
        let connection = self.app.connections.get(&self.cluster).await?;
        let reads = Vec::from_iter(self.watched.iter().filter(is_worth_it).map(|(id, watched)| {
            let id = *id;
            let read = Outline::read(connection.client.clone(), watched.roots.clone());
            async move { Ok((id, read.await?)) }
        }));
        connection.unless_hung(&self.datacenters, stream::iter(reads).buffered(OUTLINES_AT_ONCE).try_collect()).await
    }

    fn queries(&self) -> MutexGuard<'_, Queries> {
        self.queries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// With `None`, wakes were missed, and anything may have changed.
    fn wake(&mut self, wake: Option<Wake>) {
        let time = wake.as_ref().map_or_else(Instant::now, |wake| wake.time);
        for (id, watched) in &self.watched {
            if watched.roots.iter().any(|root| wake.as_ref().is_none_or(|wake| wake.prefix.encloses(root))) {
                self.due.entry(*id).and_modify(|latest| *latest = time.max(*latest)).or_insert(time);
            }
        }
    }

    async fn digest(&mut self, messages: Vec<Message>) -> Result<()> {
        let mut changed: HashMap<WorkspaceId, Option<Workspace>> = HashMap::new();
        for message in messages {
            match message {
                Message::Changed(workspace) => drop(changed.insert(workspace.id, Some(*workspace))),
                Message::Gone(id) => drop(changed.insert(id, None)),
            }
        }
        let any_changed = !changed.is_empty();
        for (id, workspace) in changed {
            match (workspace, self.watched.get_mut(&id)) {
                (None, _) => drop(self.watched.remove(&id)),
                (Some(now), Some(known))
                    if (known.workspace.serial, known.workspace.state) == (now.serial, now.state) =>
                {
                    // An apply that writes nothing leaves the serial, and turning the watch off and on forgets drift.
                    let was_blind = known.workspace.apply.is_some() || (known.has_drifted && now.drift.is_none());
                    if was_blind || !is_comparable(&known.workspace, &now) {
                        known.seen = None;
                        known.pace = Pace::eager(Instant::now());
                        self.due.insert(id, Instant::now());
                    }
                    known.workspace = now;
                }
                (Some(workspace), _) => self.adopt(workspace).await?,
            }
        }
        if any_changed {
            let roots = self.watched.values().flat_map(|watched| watched.roots.iter().cloned());
            self.queries().regroup(&self.destination, roots.collect());
        }
        Ok(())
    }

    async fn adopt(&mut self, workspace: Workspace) -> Result<()> {
        let state = match self.app.store.read().state(&workspace).await {
            Ok(state) => state,
            // Its chunks went with it, and the message that says so is on its way.
            Err(crate::store::Error::Corrupt(_)) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        let watched = compute(move || {
            let targets = state.targets();
            let roots =
                cover(targets.iter().map(|target| target.scope().prefix(target.path().clone())), ROOTS_PER_WORKSPACE);
            Watched {
                workspace,
                state: Arc::downgrade(&state),
                targets: targets.into(),
                roots,
                seen: None,
                has_drifted: false,
                has_failed: false,
                pace: Pace::eager(Instant::now()),
                last_look: Instant::now(),
                bytes: 0,
                outline: None,
                next_outline: None,
            }
        });
        let watched = watched.await?;
        self.due.insert(watched.workspace.id, Instant::now());
        self.watched.insert(watched.workspace.id, watched);
        Ok(())
    }

    async fn compare_due(&mut self) -> Result<()> {
        // One that is applying is looked at again when its apply ends.
        self.due.retain(|id, _| self.watched.get(id).is_some_and(|watched| watched.workspace.apply.is_none()));
        let now = Instant::now();
        let due = Vec::from_iter(self.due.extract_if(|id, _| self.watched[id].pace.next_look <= now));
        if due.is_empty() {
            return Ok(());
        }
        let connection = match self.app.connections.get(&self.cluster).await {
            Ok(connection) => connection,
            Err(error) if error.is_database_outage() => return Err(error),
            // The cluster may just have been deleted, which must not end the job that watches all the others.
            Err(error) => {
                tracing::warn!(cluster = self.cluster, %error, "cannot look for drift");
                return Ok(());
            }
        };
        let mut due = self.compare_with_plans_readings(&connection, due).await?;
        let size = |watcher: &Self, id: &WorkspaceId| watcher.watched[id].workspace.key_count.max(1);
        due.sort_by_key(|id| std::cmp::Reverse((size(self, id), id.0)));
        while !due.is_empty() {
            let mut keys = 0;
            let fitting = due.iter().rev().take_while(|id| {
                keys += size(self, id);
                keys <= KEYS_PER_READ
            });
            let together = due.split_off(due.len() - fitting.count().max(1));
            match self.read(&connection, &together).await {
                Ok(live) => self.compare(&connection, &together, live).await?,
                Err(error) if error.diagnostics().iter().any(|cause| cause.code == Code::ConsulUnavailable) => {
                    return self.note_unreadable(&[together, due].concat(), &error).await;
                }
                // One workspace that may not be read must not blind the others.
                Err(_) => {
                    for id in together {
                        match self.read(&connection, &[id]).await {
                            Ok(live) => self.compare(&connection, &[id], live).await?,
                            Err(error) => self.note_unreadable(&[id], &error).await?,
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// A plan that began after the reason to look has read what a look would. Returns the workspaces that have had none.
    async fn compare_with_plans_readings(
        &mut self,
        connection: &Connection,
        due: Vec<(WorkspaceId, Instant)>,
    ) -> Result<Vec<WorkspaceId>> {
        let mut unread = Vec::new();
        for (id, since) in due {
            let Watched { targets, last_look, .. } = &self.watched[&id];
            // A wake can be older than the last look, and a reading from between the two would undo what that look found.
            let reading = self.app.quiet_plans.take_reading(id, &connection.client, since.max(*last_look));
            match reading.filter(|live| targets.iter().all(|target| live.has_read(target))) {
                Some(live) => self.compare(connection, &[id], live).await?,
                None => unread.push(id),
            }
        }
        Ok(unread)
    }

    /// One failure may be an election. The second in a row is recorded.
    async fn note_unreadable(&mut self, ids: &[WorkspaceId], error: &Error) -> Result<()> {
        tracing::warn!(destination = %self.destination, workspaces = ids.len(), %error, "cannot look for drift");
        let why = error.diagnostics().first().map_or_else(|| error.to_string(), |first| first.summary.clone());
        for stored in self.app.store.read().workspaces_among(ids).await? {
            let id = &stored.id;
            let Some(watched) = self.watched.get_mut(id) else { continue };
            watched.seen = None;
            if std::mem::replace(&mut watched.has_failed, true) {
                let sighting = Sighting::Unreadable(why.clone());
                record(&self.app, &self.lease, &watched.workspace, &stored, sighting, &[]).await?;
            } else {
                self.due.insert(*id, Instant::now());
            }
        }
        Ok(())
    }

    async fn read(&self, connection: &Connection, ids: &[WorkspaceId]) -> Result<Arc<Live>> {
        let mut live = Live::default();
        let targets = live.unread(ids.iter().flat_map(|id| &*self.watched[id].targets).collect::<Vec<_>>());
        if !targets.is_empty() {
            // Workspaces that are read together are too small for their memory to matter.
            let state = if let [only] = ids { self.watched[only].state.clone() } else { Weak::new() };
            let client = connection.client.expecting(state);
            let read = async { Ok(client.read(&targets).await?) };
            live.record(&targets, connection.unless_hung(&self.datacenters, read).await?);
        }
        Ok(Arc::new(live))
    }

    /// Off the async threads, since hashing 100,000 keys would hold up requests.
    async fn sum_up(
        &self,
        connection: &Connection,
        ids: &[WorkspaceId],
        live: Arc<Live>,
    ) -> Result<Vec<(WorkspaceId, Rules, Reading)>> {
        let mut asked = Vec::new();
        for Watched { workspace, targets, roots, next_outline, .. } in ids.iter().filter_map(|id| self.watched.get(id))
        {
            asked.push((
                workspace.id,
                connection.rules(&workspace.settings_in_force())?,
                targets.clone(),
                roots.clone(),
                *next_outline,
            ));
        }
        compute(move || {
            Vec::from_iter(asked.into_iter().map(|(id, rules, targets, roots, outline)| {
                let reading = Reading::of(&live, &targets, &roots, &rules.ignore, outline);
                (id, rules, reading)
            }))
        })
        .await
    }

    async fn compare(&mut self, connection: &Connection, ids: &[WorkspaceId], live: Arc<Live>) -> Result<()> {
        let mut changed = HashMap::new();
        for (id, rules, Reading { hash, bytes, outline }) in self.sum_up(connection, ids, live.clone()).await? {
            let (Some(watched), now) = (self.watched.get_mut(&id), Instant::now()) else { continue };
            let is_fruitless = watched.seen == Some(hash);
            watched.pace = if is_fruitless { watched.pace.slowed(now, bytes) } else { Pace::eager(now) };
            watched.last_look = now;
            watched.bytes = bytes;
            (watched.outline, watched.next_outline) = (outline, None);
            if !is_fruitless {
                changed.insert(id, (hash, rules));
            }
        }
        for stored in self.app.store.read().workspaces_among(&Vec::from_iter(changed.keys().copied())).await? {
            let id = &stored.id;
            let (Some(watched), Some((hash, rules))) = (self.watched.get_mut(id), changed.remove(id)) else { continue };
            let workspace = &watched.workspace;
            let compared = async {
                let state = self.app.store.read().state(workspace).await?;
                connection.check_not_hidden(&state, &live).await?;
                let live = live.clone();
                let app = self.app.clone();
                let sighting = compute(move || {
                    let limits = &app.limits;
                    sighting_of(
                        &app,
                        planner::drift(Situation { state: &state, live: &live, rules: &rules, limits, adopt: false }),
                    )
                });
                let (mut sighting, drift) = sighting.await?;
                if let Sighting::Drift(found) = &mut sighting
                    && drift.changes.iter().any(|change| change.action == Action::Delete)
                {
                    found.is_marker_missing = is_marker_missing(&self.app, workspace).await?;
                }
                watched.has_drifted = matches!(sighting, Sighting::Drift(_));
                watched.has_failed = false;
                record(&self.app, &self.lease, workspace, &stored, sighting, &drift.changes).await
            };
            match compared.await {
                Ok(true) => watched.seen = Some(hash),
                Ok(false) => drop(self.due.insert(*id, Instant::now())),
                Err(error) if error.waits_for_database() => return Err(error),
                Err(error) => self.note_unreadable(&[*id], &error).await?,
            }
        }
        Ok(())
    }
}

async fn is_marker_missing(app: &App, workspace: &Workspace) -> Result<bool> {
    let connection = app.connections.get(&workspace.settings.cluster).await?;
    let markers = look_for_markers(&connection, workspace.id, workspace.written_to.iter()).await?;
    Ok(markers.values().any(|found| found.marker.plan.is_none()))
}

fn sighting_of(app: &App, changes: Vec<Change>) -> (Sighting, Arc<Script>) {
    let count = changes.len();
    let paths = first_paths(&changes);
    if count == 0 {
        return (Sighting::NoDrift, Arc::default());
    }
    let packed = app.store.pack(Script { changes, ..Script::default() });
    let drift = Drift {
        fingerprint: packed.blob.digest,
        count,
        paths,
        since: jiff::Timestamp::now(),
        is_marker_missing: false,
    };
    (Sighting::Drift(drift), packed.value)
}

/// Returns false if an apply or a new setting has overtaken the reading, which was made for `compared`.
/// `stored` is the workspace as it was after the reading.
async fn record(
    app: &App,
    lease: &Lease,
    compared: &Workspace,
    stored: &Workspace,
    sighting: Sighting,
    changes: &[Change],
) -> Result<bool> {
    let is_news = |workspace: &Workspace| drift::is_news(workspace, &sighting) && is_comparable(workspace, compared);
    if !is_news(stored) {
        return Ok(is_comparable(stored, compared));
    }
    let locked = edit::lock_for_job(app, lease, compared.id).await?;
    let Some(mut locked) = locked.filter(|locked| is_news(&locked.edit.workspace)) else {
        return Ok(false);
    };
    if !changes.is_empty() {
        locked.tx.sighting_insert(&locked.edit.workspace, locked.edit.now, changes).await?;
    }
    drift::record(&mut locked.edit, sighting);
    locked.commit().await.map(|_| true)
}
