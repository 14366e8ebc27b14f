//! The job that deletes the markers of a workspace that has left a cluster.

use super::fence::read_markers;
use crate::app::App;
use crate::app::error::Result;
use crate::domain::WorkspaceId;
use crate::domain::jobs::follow_ups::DeleteMarkers;
use crate::jobs::Run;
use crate::jobs::next::Next;
use crate::store::Lease;

/// With the back-off, about a day.
const UNMARK_TRIES: u32 = 36;

impl Run for DeleteMarkers {
    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        unmark(app, lease, self.workspace, &self.cluster, &self.datacenters).await
    }
}

async fn unmark(app: &App, lease: &Lease, id: WorkspaceId, cluster: &str, datacenters: &[String]) -> Result<Next> {
    let connection = app.connections.get(cluster).await?;
    for datacenter in datacenters {
        let markers = read_markers(&connection, id, [datacenter].into_iter()).await;
        // A workspace that has come back to the cluster needs its marker. Asked after the read, as in a fence.
        if app.store.read().workspace(id).await?.is_some_and(|workspace| workspace.settings.cluster == cluster) {
            break;
        }
        let removed = async {
            match markers?.get_mut(datacenter) {
                Some(fence) => fence.remove(&connection).await,
                None => Ok(true),
            }
        };
        match removed.await {
            Ok(true) => {}
            Ok(false) => return Ok(Next::back_off(lease, UNMARK_TRIES, "the marker moved")),
            Err(error) => return Ok(Next::back_off(lease, UNMARK_TRIES, error)),
        }
    }
    Ok(Next::Done)
}
