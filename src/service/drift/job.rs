//! The job that watches for drift. One server at a time runs it, and it tells each cluster's watcher its workspaces.

use std::collections::HashMap;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::watcher::{ClusterWatcher, Message};
use crate::model::OnDrift;
use crate::service::events::next_signal;
use crate::service::jobs::Next;
use crate::service::records::{Workspace, WorkspaceId};
use crate::service::{Error, Result, Service};
use crate::store::{Lease, Signal};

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

fn is_watched(workspace: &Workspace) -> bool {
    workspace.state.is_some() && workspace.settings.on_drift != OnDrift::Off
}
