//! Compares the workspaces of one cluster with Consul: when a blocking query wakes, and every so often unasked.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::cover::cover;
use super::is_comparable;
use super::queries::Queries;
use crate::model::{Live, Prefix, PrefixSet, Target};
use crate::planner::{self, Situation};
use crate::service::connection::Connection;
use crate::service::jobs::Next;
use crate::service::records::{Workspace, WorkspaceId};
use crate::service::{Result, Service};
use crate::store::Lease;

const ROOTS_PER_WORKSPACE: usize = 4;
/// The least time between two looks at the same thing, so that a busy prefix is not read in a tight loop.
pub const REST: Duration = Duration::from_millis(500);
/// Workspaces are read together, up to this many keys.
const KEYS_PER_READ: usize = 5000;

pub enum Message {
    Changed(Box<Workspace>),
    Gone(WorkspaceId),
    Woke(Prefix),
}

/// Watches the workspaces of one cluster, so that a cluster that hangs holds up no other.
pub struct ClusterWatcher {
    service: Service,
    lease: Lease,
    cluster: String,
    watched: HashMap<WorkspaceId, Watched>,
    due: HashSet<WorkspaceId>,
    queries: Queries,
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

impl ClusterWatcher {
    pub fn new(service: &Service, lease: &Lease, cluster: &str, inbox: mpsc::UnboundedSender<Message>) -> Self {
        Self {
            service: service.clone(),
            lease: lease.clone(),
            cluster: cluster.to_owned(),
            watched: HashMap::new(),
            due: HashSet::new(),
            queries: Queries::new(service.clone(), cluster.to_owned(), inbox),
        }
    }

    /// It ends only with an error of the database's.
    pub async fn run(mut self, mut messages: mpsc::UnboundedReceiver<Message>) -> Result<Next> {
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
            self.queries.regroup(self.watched.values().flat_map(|watched| watched.roots.iter()));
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
                cover(targets.iter().map(|target| target.scope().prefix(target.path().clone())), ROOTS_PER_WORKSPACE);
            Watched { workspace, targets, roots, seen: None, has_drifted: false }
        });
        let watched = watched.await?;
        self.due.insert(watched.workspace.id);
        self.watched.insert(watched.workspace.id, watched);
        Ok(())
    }

    async fn compare_due(&mut self) -> Result<()> {
        // One that is applying is looked at again when its apply ends.
        let is_idle = |id: &WorkspaceId| self.watched.get(id).is_some_and(|watched| watched.workspace.apply.is_none());
        let mut due: Vec<WorkspaceId> = std::mem::take(&mut self.due).into_iter().filter(is_idle).collect();
        if due.is_empty() {
            return Ok(());
        }
        let connection = match self.service.connection(&self.cluster).await {
            Ok(connection) => connection,
            Err(error) if error.is_database_outage() => return Err(error),
            // The cluster may just have been deleted, which must not end the job that watches all the others.
            Err(error) => {
                tracing::warn!(cluster = self.cluster, %error, "cannot look for drift");
                return Ok(());
            }
        };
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
