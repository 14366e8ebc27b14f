//! The job that watches for drift. One server at a time runs it, and it tells each watcher its workspaces.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::Watching;
use super::queries::Queries;
use super::watcher::{Message, Watcher};
use crate::domain::drift::{self, FIRST_BACK_OFF, Repair};
use crate::domain::{Workspace, WorkspaceId};
use crate::model::OnDrift;
use crate::service::next::Next;
use crate::service::waiting::next_signal;
use crate::service::{Error, Result};
use crate::store::{Lease, Signal};

/// How often all workspaces are listed again, in case a signal was lost.
const LIST_EVERY: Duration = Duration::from_secs(30);

impl Watching {
    pub async fn watch(&self, lease: &Lease) -> Result<Next> {
        let mut signals = self.store.subscribe();
        let mut watchers = JoinSet::new();
        let mut inboxes: HashMap<String, mpsc::UnboundedSender<Message>> = HashMap::new();
        let mut queries: HashMap<String, Arc<Mutex<Queries>>> = HashMap::new();
        let mut homes: HashMap<WorkspaceId, String> = HashMap::new();
        let mut signal = Signal::Missed;
        let mut next_listing = Instant::now() + LIST_EVERY;
        loop {
            let mut db = self.store.read();
            let (ids, found) = match signal {
                Signal::Workspace(id) => (vec![id], Vec::from_iter(db.workspace(id).await?)),
                _ => (homes.keys().copied().collect(), db.workspaces_after("", usize::MAX).await?),
            };
            let found: HashMap<_, _> =
                found.into_iter().filter(is_watched).map(|workspace| (workspace.id, workspace)).collect();
            for id in ids {
                let has_left =
                    |home: &&String| found.get(&id).is_none_or(|workspace| workspace.destination() != **home);
                if let Some(inbox) = homes.get(&id).filter(has_left).and_then(|home| inboxes.get(home)) {
                    let _ = inbox.send(Message::Gone(id));
                    homes.remove(&id);
                }
            }
            for (id, workspace) in found {
                let (cluster, home) = (&workspace.settings.cluster, workspace.destination());
                let inbox = inboxes.entry(home.clone()).or_insert_with(|| {
                    let (inbox, messages) = mpsc::unbounded_channel();
                    let fresh = || Arc::new(Mutex::new(Queries::new(self.connections.clone(), cluster.clone())));
                    let queries = queries.entry(cluster.clone()).or_insert_with(fresh).clone();
                    watchers.spawn(Watcher::new(self, lease, &workspace, queries).run(messages));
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
        }
    }

    pub async fn plan_repair(&self, lease: &Lease, id: WorkspaceId) -> Result<Next> {
        if self.still_misses_consul(id).await? {
            return Ok(Next::Retry(FIRST_BACK_OFF));
        }
        let Some(mut locked) = self.editor.for_job(lease, id).await? else {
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
    async fn still_misses_consul(&self, id: WorkspaceId) -> Result<bool> {
        let mut db = self.store.read();
        let Some(Workspace { latest_plan: Some(latest), settings, .. }) = db.workspace(id).await? else {
            return Ok(false);
        };
        Ok(db.plan(latest).await?.is_some_and(|plan| plan.has_missed_consul())
            && self.connections.get(&settings.cluster).await?.client.check().await.is_err())
    }
}

fn is_watched(workspace: &Workspace) -> bool {
    workspace.state.is_some() && workspace.settings.on_drift != OnDrift::Off
}
