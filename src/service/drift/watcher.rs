//! Notices drift in seconds. One server at a time runs this, under a job's lease.
//!
//! Blocking queries only say when to look, since Consul's index can miss a change. What decides is a comparison of
//! content, which is also made every so often unasked.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::cover::cover;
use super::is_comparable;
use crate::model::{Live, OnDrift, Prefix, PrefixSet, Target};
use crate::planner::{self, Situation};
use crate::service::connection::Connection;
use crate::service::events::next_signal;
use crate::service::jobs::Next;
use crate::service::records::{Workspace, WorkspaceId};
use crate::service::{Error, Result, Service};
use crate::store::{Lease, Signal};

/// Blocking queries on one cluster: how many after regrouping, how many before it, and how many with those that are
/// running out. A query is never cut short, because Consul would count its connection until the wait was over anyway.
const FEWEST_WATCHES: usize = 12;
const MOST_WATCHES: usize = 20;
const MOST_CONNECTIONS: usize = 28;
const WATCHES_PER_WORKSPACE: usize = 4;
const BLOCK_FOR: Duration = Duration::from_secs(20);
/// The least time between two looks at the same thing, so that a busy prefix is not read in a tight loop.
const REST: Duration = Duration::from_millis(500);
/// Workspaces are read together, up to this many keys.
const KEYS_PER_READ: usize = 5000;

enum Message {
    Changed(Box<Workspace>),
    Gone(WorkspaceId),
    Woke(Prefix),
}

/// Watches the workspaces of one cluster, so that a cluster that hangs holds up no other.
struct ClusterWatcher {
    service: Service,
    lease: Lease,
    cluster: String,
    inbox: mpsc::UnboundedSender<Message>,
    watched: HashMap<WorkspaceId, Watched>,
    due: HashSet<WorkspaceId>,
    /// Dropping the guard retires the watch.
    watches: HashMap<Prefix, DropGuard>,
    connections: Arc<Semaphore>,
}

struct Watched {
    workspace: Workspace,
    targets: Vec<Target>,
    roots: PrefixSet,
    /// A hash of the paths and indexes last compared. If they are the same again, so is the result.
    seen: Option<u64>,
    /// Whether that comparison found drift.
    has_drifted: bool,
}

impl Service {
    pub(in crate::service) async fn watch_job(&self, lease: &Lease) -> Result<Next> {
        let mut signals = self.store().subscribe();
        let mut watchers = JoinSet::new();
        let mut inboxes: HashMap<String, mpsc::UnboundedSender<Message>> = HashMap::new();
        let mut homes: HashMap<WorkspaceId, String> = HashMap::new();
        let mut signal = Signal::Missed;
        loop {
            let mut db = self.store().read();
            let (ids, found) = match signal {
                Signal::Workspace(id) => (vec![id], Vec::from_iter(db.workspace(id).await?)),
                _ => (homes.keys().copied().collect(), db.workspaces_after("", usize::MAX).await?),
            };
            let found: HashMap<_, _> =
                found.into_iter().filter(is_watched).map(|workspace| (workspace.id, workspace)).collect();
            for id in ids {
                let has_left =
                    |home: &&String| found.get(&id).is_none_or(|workspace| workspace.settings.cluster != **home);
                if let Some(inbox) = homes.get(&id).filter(has_left).and_then(|home| inboxes.get(home)) {
                    let _ = inbox.send(Message::Gone(id));
                    homes.remove(&id);
                }
            }
            for (id, workspace) in found {
                let cluster = workspace.settings.cluster.clone();
                let inbox = inboxes.entry(cluster.clone()).or_insert_with(|| {
                    let (inbox, messages) = mpsc::unbounded_channel();
                    watchers.spawn(ClusterWatcher::new(self, lease, &cluster, inbox.clone()).run(messages));
                    inbox
                });
                let _ = inbox.send(Message::Changed(Box::new(workspace)));
                homes.insert(id, cluster);
            }
            signal = tokio::select! {
                signal = next_signal(&mut signals, |signal| matches!(signal, Signal::Workspace(_))) => signal,
                Some(ended) = watchers.join_next() => return ended.map_err(|error| Error::Internal(error.to_string()))?,
            };
        }
    }
}

impl ClusterWatcher {
    fn new(service: &Service, lease: &Lease, cluster: &str, inbox: mpsc::UnboundedSender<Message>) -> Self {
        Self {
            service: service.clone(),
            lease: lease.clone(),
            cluster: cluster.to_owned(),
            inbox,
            watched: HashMap::new(),
            due: HashSet::new(),
            watches: HashMap::new(),
            connections: Arc::new(Semaphore::new(MOST_CONNECTIONS)),
        }
    }

    /// It ends only with an error of the database's.
    async fn run(mut self, mut messages: mpsc::UnboundedReceiver<Message>) -> Result<Next> {
        let interval = self.service.0.options.drift_interval;
        let mut next_sweep = Instant::now() + interval;
        loop {
            let mut waiting = Vec::new();
            if self.due.is_empty() {
                tokio::select! {
                    _ = messages.recv_many(&mut waiting, usize::MAX) => {}
                    () = sleep_until(next_sweep) => {}
                }
            }
            // Lets a burst of writes end, so that it is one drift and not several.
            sleep(REST / 2).await;
            waiting.extend(std::iter::from_fn(|| messages.try_recv().ok()));
            self.digest(waiting).await?;
            if Instant::now() >= next_sweep {
                self.due.extend(self.watched.keys());
                next_sweep = Instant::now() + interval;
            }
            let start = Instant::now();
            self.compare_due().await?;
            // However much there is to compare, it takes at most a quarter of the time.
            sleep((start.elapsed() * 3).min(10 * REST)).await;
        }
    }

    async fn digest(&mut self, messages: Vec<Message>) -> Result<()> {
        let mut changed: HashMap<WorkspaceId, Option<Workspace>> = HashMap::new();
        for message in messages {
            match message {
                Message::Changed(workspace) => drop(changed.insert(workspace.id, Some(*workspace))),
                Message::Gone(id) => drop(changed.insert(id, None)),
                Message::Woke(prefix) => {
                    let is_under = |watched: &&Watched| watched.roots.iter().any(|root| prefix.encloses(root));
                    self.due.extend(self.watched.values().filter(is_under).map(|watched| watched.workspace.id));
                }
            }
        }
        let any_changed = !changed.is_empty();
        for (id, workspace) in changed {
            match (workspace, self.watched.get_mut(&id)) {
                (None, _) => drop(self.watched.remove(&id)),
                (Some(now), Some(known)) if known.workspace.serial == now.serial => {
                    // An apply that writes nothing leaves the serial, and turning the watch off and on forgets drift.
                    let was_blind = known.workspace.apply.is_some() || (known.has_drifted && now.drift.is_none());
                    if was_blind || !is_comparable(&known.workspace, &now) {
                        known.seen = None;
                        self.due.insert(id);
                    }
                    known.workspace = now;
                }
                (Some(workspace), _) => self.adopt(workspace).await?,
            }
        }
        if any_changed {
            self.regroup();
        }
        Ok(())
    }

    async fn adopt(&mut self, workspace: Workspace) -> Result<()> {
        let state = match self.service.store().read().blob_or_empty(workspace.id, workspace.state).await {
            Ok(state) => state,
            // Its chunks went with it, and the message that says so is on its way.
            Err(crate::store::Error::Corrupt(_)) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        let watched = self.service.compute(move |_| {
            let targets = state.targets();
            let roots =
                cover(targets.iter().map(|target| target.scope().prefix(target.path().clone())), WATCHES_PER_WORKSPACE);
            Watched { workspace, targets, roots, seen: None, has_drifted: false }
        });
        let watched = watched.await?;
        self.due.insert(watched.workspace.id);
        self.watched.insert(watched.workspace.id, watched);
        Ok(())
    }

    /// Keeps the watches that are of use, and starts over only when there would be too many.
    fn regroup(&mut self) {
        let current: PrefixSet = self.watches.keys().cloned().collect();
        let roots = || self.watched.values().flat_map(|watched| watched.roots.iter());
        let mut wanted: PrefixSet =
            roots().map(|root| current.around(&root.scope, &root.path).unwrap_or(root).clone()).collect();
        if wanted.iter().len() > MOST_WATCHES {
            wanted = cover(roots().cloned(), FEWEST_WATCHES);
        }
        self.watches.retain(|prefix, _| wanted.iter().any(|kept| kept == prefix));
        for prefix in wanted.iter().filter(|prefix| !current.iter().any(|running| running == *prefix)) {
            let retired = CancellationToken::new();
            self.watches.insert(prefix.clone(), retired.clone().drop_guard());
            let (service, cluster, inbox) = (self.service.clone(), self.cluster.clone(), self.inbox.clone());
            tokio::spawn(watch(service, cluster, prefix.clone(), self.connections.clone(), inbox, retired));
        }
    }

    async fn compare_due(&mut self) -> Result<()> {
        // One that is applying is looked at again when its apply ends.
        let is_idle = |id: &WorkspaceId| self.watched.get(id).is_some_and(|watched| watched.workspace.apply.is_none());
        let mut due: Vec<WorkspaceId> = std::mem::take(&mut self.due).into_iter().filter(is_idle).collect();
        if due.is_empty() {
            return Ok(());
        }
        let connection = self.service.connection(&self.cluster).await?;
        let size = |watcher: &Self, id: &WorkspaceId| watcher.watched[id].workspace.key_count.max(1);
        due.sort_by_key(|id| std::cmp::Reverse(size(self, id)));
        while !due.is_empty() {
            let mut keys = 0;
            let fitting = due.iter().rev().take_while(|id| {
                keys += size(self, id);
                keys <= KEYS_PER_READ
            });
            let together = due.split_off(due.len() - fitting.count().max(1));
            match self.read(&connection, &together).await {
                Ok(live) => self.compare(&connection, &together, live).await?,
                Err(error) if error.is_transient() => {
                    tracing::warn!(cluster = self.cluster, %error, "cannot look for drift");
                    return Ok(());
                }
                // One workspace that may not be read must not blind the others.
                Err(_) => {
                    for id in together {
                        match self.read(&connection, &[id]).await {
                            Ok(live) => self.compare(&connection, &[id], live).await?,
                            Err(error) => {
                                tracing::warn!(workspace = self.watched[&id].workspace.name, %error, "cannot look for drift")
                            }
                        }
                    }
                }
            }
        }
        Ok(())
    }

    async fn read(
        &self,
        connection: &Connection,
        ids: &[WorkspaceId],
    ) -> std::result::Result<Arc<Live>, crate::consul::Error> {
        let mut live = Live::default();
        let wanted: Vec<&Target> = ids.iter().flat_map(|id| &self.watched[id].targets).collect();
        let targets = live.unread(wanted);
        if !targets.is_empty() {
            live.record(&targets, connection.client.read(&targets).await?);
        }
        Ok(Arc::new(live))
    }

    async fn compare(&mut self, connection: &Connection, ids: &[WorkspaceId], live: Arc<Live>) -> Result<()> {
        for id in ids {
            let Some(watched) = self.watched.get_mut(id) else { continue };
            let seen = Some(indexes_hash(&watched.targets, &live));
            if watched.seen == seen {
                continue;
            }
            let workspace = &watched.workspace;
            let compared = async {
                let state = self.service.store().read().blob_or_empty(workspace.id, workspace.state).await?;
                connection.check_not_hidden(&state, &live).await?;
                let (rules, live) = (connection.rules(&workspace.settings)?, live.clone());
                let changes = self.service.compute(move |service| {
                    planner::drift(Situation {
                        state: &state,
                        live: &live,
                        rules: &rules,
                        limits: service.limits(),
                        adopt: false,
                    })
                });
                let changes = changes.await?;
                watched.has_drifted = !changes.is_empty();
                self.service.record_drift(&self.lease, workspace, changes).await
            };
            match compared.await {
                Ok(true) => watched.seen = seen,
                Ok(false) => drop(self.due.insert(*id)),
                Err(error) if error.is_database_outage() => return Err(error),
                Err(error) => tracing::warn!(workspace = workspace.name, %error, "cannot look for drift"),
            }
        }
        Ok(())
    }
}

fn is_watched(workspace: &Workspace) -> bool {
    workspace.state.is_some() && workspace.settings.on_drift != OnDrift::Off
}

/// Says whenever the index under `prefix` moves, in either direction. Where it cannot block, it polls.
async fn watch(
    service: Service,
    cluster: String,
    prefix: Prefix,
    connections: Arc<Semaphore>,
    inbox: mpsc::UnboundedSender<Message>,
    retired: CancellationToken,
) {
    let mut index = 0;
    while !retired.is_cancelled() {
        let answer = match (connections.try_acquire(), service.connection(&cluster).await) {
            (Ok(_slot), Ok(connection)) => connection.client.watch(&prefix, index, BLOCK_FOR).await.ok(),
            _ => None,
        };
        if answer != Some(index) && inbox.send(Message::Woke(prefix.clone())).is_err() {
            return;
        }
        index = answer.unwrap_or(0);
        sleep(if answer.is_some() { REST } else { 4 * REST }).await;
    }
}

fn indexes_hash(targets: &[Target], live: &Live) -> u64 {
    let mut hasher = DefaultHasher::new();
    for target in targets {
        match target {
            Target::Key(key) => live.get(key).map(|entry| (entry.modify_index, entry.locked)).hash(&mut hasher),
            Target::Prefix(prefix) => {
                live.under(prefix)
                    .for_each(|(key, entry)| (&key.path, entry.modify_index, entry.locked).hash(&mut hasher));
            }
        }
    }
    hasher.finish()
}
