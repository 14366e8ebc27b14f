//! The job that watches for drift. One server at a time runs it, and it tells each watcher its workspaces.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{broadcast, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::queries::Queries;
use super::watcher::{Message, Watcher};
use crate::app::App;
use crate::app::error::{Error, Result};
use crate::app::waiting::next_signal;
use crate::domain::jobs::follow_ups::PlanRepair;
use crate::domain::workspace::drift::{self, FIRST_BACK_OFF, Repair};
use crate::domain::{Destination, Job, Queue, Workspace, WorkspaceId};
use crate::edit;
use crate::jobs::Run;
use crate::jobs::next::Next;
use crate::model::{Diagnostic, OnDrift};
use crate::store::{Lease, Signal, Tx};
use serde::{Deserialize, Serialize};

/// How often all workspaces are listed again, in case a signal was lost.
const LIST_EVERY: Duration = Duration::from_secs(30);
/// Workspaces change in bursts, and one query does for a whole burst.
const GATHER_SIGNALS: Duration = Duration::from_millis(100);

/// Watches for drift. It never ends, and its lease makes one server the watcher.
#[derive(Serialize, Deserialize)]
pub struct WatchDrift;

impl Job for WatchDrift {
    const KIND: &str = "watch";
    const QUEUE: Queue = Queue::Upkeep;
}

impl Run for WatchDrift {
    const IS_STANDING: bool = true;

    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        watch_drift(app, lease).await
    }

    /// This job is always running when a server dies, so the crashes are not its fault.
    async fn give_up(&self, _: &App, _: &Lease, _: Diagnostic) -> Result<Next> {
        Ok(Next::Retry(Duration::from_secs(1)))
    }

    async fn at_start(tx: &mut Tx) -> Result<()> {
        Ok(tx.job_ensure(&Self).await?)
    }
}

impl Run for PlanRepair {
    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        plan_repair(app, lease, self.workspace).await
    }
}

async fn watch_drift(app: &App, lease: &Lease) -> Result<Next> {
    let mut signals = app.store.subscribe();
    let mut watchers = JoinSet::new();
    let mut inboxes: HashMap<Destination, mpsc::UnboundedSender<Message>> = HashMap::new();
    let mut queries: HashMap<String, Arc<Mutex<Queries>>> = HashMap::new();
    let mut homes: HashMap<WorkspaceId, Destination> = HashMap::new();
    let mut signal = Signal::Missed;
    let mut next_listing = Instant::now() + LIST_EVERY;
    loop {
        let mut db = app.store.read();
        let (ids, found) = match changed_workspaces(signal, &mut signals) {
            Some(ids) => (ids.clone(), db.workspaces_among(&ids).await?),
            None => (homes.keys().copied().collect(), db.workspaces_after("", usize::MAX).await?),
        };
        let found: HashMap<_, _> =
            found.into_iter().filter(is_watched).map(|workspace| (workspace.id, workspace)).collect();
        for id in ids {
            let has_left =
                |home: &&Destination| found.get(&id).is_none_or(|workspace| workspace.destination() != **home);
            if let Some(inbox) = homes.get(&id).filter(has_left).and_then(|home| inboxes.get(home)) {
                let _ = inbox.send(Message::Gone(id));
                homes.remove(&id);
            }
        }
        for (id, workspace) in found {
            let cluster = &workspace.settings.cluster;
            let home = workspace.destination();
            let inbox = inboxes.entry(home.clone()).or_insert_with(|| {
                let (inbox, messages) = mpsc::unbounded_channel();
                let fresh = || Arc::new(Mutex::new(Queries::new(app.connections.clone(), cluster.clone())));
                let queries = queries.entry(cluster.clone()).or_insert_with(fresh).clone();
                watchers.spawn(Watcher::new(app, lease, &workspace, queries).run(messages));
                inbox
            });
            let _ = inbox.send(Message::Changed(Box::new(workspace)));
            homes.insert(id, home);
        }
        signal = tokio::select! {
            signal = next_signal(&mut signals, |signal| matches!(signal, Signal::Workspace(_))) => signal,
            () = sleep_until(next_listing) => {
                next_listing = Instant::now() + LIST_EVERY;
                Signal::Missed
            }
            Some(ended) = watchers.join_next() => return ended.map_err(|error| Error::Internal(error.to_string()))?,
        };
        sleep(GATHER_SIGNALS).await;
    }
}

/// Those that `first` and the signals behind it name. `None` if any may have changed.
fn changed_workspaces(first: Signal, signals: &mut broadcast::Receiver<Signal>) -> Option<Vec<WorkspaceId>> {
    let waiting = (0..signals.len()).map(|_| signals.try_recv().unwrap_or(Signal::Missed));
    let mut ids = HashSet::new();
    for signal in [first].into_iter().chain(waiting) {
        match signal {
            Signal::Workspace(id) => drop(ids.insert(id)),
            Signal::Missed => return None,
            _ => {}
        }
    }
    Some(ids.into_iter().collect())
}

async fn plan_repair(app: &App, lease: &Lease, id: WorkspaceId) -> Result<Next> {
    if still_misses_consul(app, id).await? {
        return Ok(Next::Retry(FIRST_BACK_OFF));
    }
    let Some(mut locked) = edit::lock_for_job(app, lease, id).await? else {
        return Ok(Next::Done);
    };
    match drift::plan_repair(&mut locked.edit)? {
        Repair::NotWanted => Ok(Next::Done),
        Repair::After(pause) => Ok(Next::Retry(pause)),
        Repair::Queued => {
            locked.tx.job_finish(lease).await?;
            locked.commit().await.map(|_| Next::Removed)
        }
    }
}

/// An outage is to cost one errored plan, however long it lasts.
async fn still_misses_consul(app: &App, id: WorkspaceId) -> Result<bool> {
    let mut db = app.store.read();
    let Some(Workspace { latest_plan: Some(latest), settings, .. }) = db.workspace(id).await? else {
        return Ok(false);
    };
    Ok(db.plan(latest).await?.is_some_and(|plan| plan.has_missed_consul())
        && app.connections.get(&settings.cluster).await?.client.check().await.is_err())
}

fn is_watched(workspace: &Workspace) -> bool {
    workspace.state.is_some() && workspace.settings.on_drift != OnDrift::Off
}
