//! Hands what happens to every open stream. Each event is loaded once, however many streams there are.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, broadcast};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::access::{Access, Caller};
use super::error::{Error, Result};
use super::events::announcement;
use super::links::Links;
use crate::domain::{Permission, Workspace, WorkspaceId};
use crate::store::{Signal, Store};

/// Writing to a stream costs the same for one event as for several, so with many streams events wait for company.
const GATHERING_PER_STREAM: Duration = Duration::from_micros(500);
const LONGEST_GATHERING: Duration = Duration::from_secs(1);
/// A proxy closes a connection that stays silent.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
/// A revoked token is heard of at once, and an expired one is known. This is for a session that runs out.
const RECHECK_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Feed {
    access: Access,
    stopping: CancellationToken,
    batches: broadcast::Sender<Arc<Batch>>,
    slots: Arc<Semaphore>,
}

/// Something that has happened.
pub struct Item {
    /// `None` if the workspace has been deleted, or if the caller's grants have changed.
    pub workspace: Option<String>,
    /// The event's name and JSON. `None` for a change that is not announced.
    pub event: Option<(String, String)>,
}

#[derive(Default)]
struct Batch {
    items: Vec<Arc<Item>>,
    has_revocation: bool,
    has_gap: bool,
}

/// What one caller may see, from now on.
pub struct Subscription {
    feed: Feed,
    caller: Caller,
    batches: broadcast::Receiver<Arc<Batch>>,
    next_check: Instant,
    _slot: OwnedSemaphorePermit,
}

impl Feed {
    pub fn start(store: Store, access: Access, links: Links, stopping: CancellationToken, most_streams: usize) -> Self {
        let batches = broadcast::Sender::new(1024);
        let signals = store.subscribe();
        tokio::spawn(stopping.clone().run_until_cancelled_owned(relay(store, links, signals, batches.clone())));
        Self { access, stopping, batches, slots: Arc::new(Semaphore::new(most_streams)) }
    }

    pub fn follow(&self, caller: Caller) -> Result<Subscription> {
        let full =
            |_| Error::Overloaded("the server has as many event streams as KVPLAN_MAX_STREAMS allows".to_owned());
        let slot = self.slots.clone().try_acquire_owned().map_err(full)?;
        let next_check = Instant::now() + RECHECK_EVERY;
        Ok(Subscription { feed: self.clone(), caller, batches: self.batches.subscribe(), next_check, _slot: slot })
    }
}

impl Subscription {
    /// Empty after a long silence. `None` once the caller's token has ended, the server is stopping, or events may
    /// have been missed.
    pub async fn next(&mut self) -> Option<Vec<Arc<Item>>> {
        let lifetime = self.caller.expires_at.map(|end| Duration::try_from(end.duration_since(Timestamp::now())));
        let silence =
            Instant::now() + lifetime.map_or(LONGEST_SILENCE, |left| left.unwrap_or_default().min(LONGEST_SILENCE));
        loop {
            let batch = match self.feed.stopping.run_until_cancelled(timeout_at(silence, self.batches.recv())).await? {
                Ok(batch) => Some(batch.ok().filter(|batch| !batch.has_gap)?),
                Err(_) => None,
            };
            if self.caller.expires_at.is_some_and(|end| end <= Timestamp::now()) {
                return None;
            }
            let mut items = Vec::new();
            if batch.as_ref().is_some_and(|batch| batch.has_revocation) || Instant::now() > self.next_check {
                let caller = self.feed.access.reauthenticate(&self.caller).await.ok()?;
                if caller.grants != self.caller.grants {
                    items.push(Arc::new(Item { workspace: None, event: None }));
                }
                self.caller = caller;
                self.next_check = Instant::now() + RECHECK_EVERY;
            }
            let Some(batch) = batch else { return Some(items) };
            let may_see =
                |item: &&Arc<Item>| item.workspace.as_ref().is_none_or(|name| self.caller.can(Permission::View, name));
            items.extend(batch.items.iter().filter(may_see).cloned());
            if !items.is_empty() {
                return Some(items);
            }
        }
    }
}

async fn relay(
    store: Store,
    links: Links,
    mut signals: broadcast::Receiver<Signal>,
    batches: broadcast::Sender<Arc<Batch>>,
) {
    loop {
        let mut heard = vec![signals.recv().await.unwrap_or(Signal::Missed)];
        let streams = batches.receiver_count() as u32;
        if streams == 0 || matches!(heard[0], Signal::Job(_) | Signal::JobDone(_)) {
            continue;
        }
        sleep((GATHERING_PER_STREAM * streams).min(LONGEST_GATHERING)).await;
        while !signals.is_empty() {
            heard.push(signals.try_recv().unwrap_or(Signal::Missed));
        }
        let batch = load(&store, &links, heard).await.unwrap_or(Batch { has_gap: true, ..Batch::default() });
        // It is fine that the last stream has just closed.
        let _ = batches.send(Arc::new(batch));
    }
}

async fn load(store: &Store, links: &Links, signals: Vec<Signal>) -> Result<Batch> {
    let mut batch = Batch::default();
    let mut db = store.read();
    let mut workspaces: HashMap<WorkspaceId, Option<Workspace>> = HashMap::new();
    for signal in signals {
        batch.has_gap |= signal == Signal::Missed;
        batch.has_revocation |= signal == Signal::Revoked;
        let (Signal::Workspace(id) | Signal::Event { workspace: id, .. }) = signal else { continue };
        let workspace = match workspaces.entry(id) {
            Entry::Occupied(known) => &*known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(db.workspace(id).await?),
        };
        let mut event = None;
        if let (Signal::Event { kind, plan, .. }, Some(workspace)) = (signal, workspace) {
            let plan = match plan {
                Some(id) => db.plan(id).await?,
                None => None,
            };
            metrics::counter!("kvplan_events_loaded_total").increment(1);
            event = Some((kind.name(), announcement(links, kind, workspace, plan.as_ref()).to_json().to_string()));
        }
        batch.items.push(Arc::new(Item { workspace: workspace.as_ref().map(|found| found.name.clone()), event }));
    }
    Ok(batch)
}
