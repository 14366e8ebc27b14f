//! Keeps the default cluster's markers in one place. A server that looked elsewhere would fence no other server's apply,
//! and notice no restored database. A named cluster's place is in its record, and `clusters` guards that.

use crate::app::consul::connection::Connection;
use crate::app::error::{Error, Result};
use crate::domain::Settings;
use crate::store::Store;
use crate::store::records::MarkerPlace;

/// Refuses a server whose settings name another place than the recorded one, while any workspace has a marker there.
pub async fn check_at_start(store: &Store, default: &Connection) -> Result<()> {
    let mut tx = store.begin_on_registry().await?;
    let workspaces = tx.workspaces_on_cluster(Settings::DEFAULT_CLUSTER).await?;
    let has_markers = workspaces.iter().any(|workspace| !workspace.marked.is_empty());
    let own = place_of(default);
    match tx.marker_place().await? {
        Some(recorded) if recorded == own => {}
        Some(recorded) if has_markers => return Err(Error::Invalid(mismatch(&recorded, &own))),
        Some(_) => tx.marker_place_set(None).await?,
        // The applies were made by a version that recorded no place.
        None if has_markers => tx.marker_place_set(Some(&own)).await?,
        None => {}
    }
    Ok(tx.commit().await?)
}

/// Records the place at the first apply. Returns why this server may not apply, if another has recorded a different one.
/// Each apply asks anew, since another server can start and move the place whenever no workspace has a marker.
pub(super) async fn claim(store: &Store, default: &Connection) -> Result<Option<String>> {
    let own = place_of(default);
    let mut recorded = store.read().marker_place().await?;
    if recorded.is_none() {
        let mut tx = store.begin_on_registry().await?;
        recorded = tx.marker_place().await?;
        if recorded.is_none() {
            tx.marker_place_set(Some(&own)).await?;
        }
        tx.commit().await?;
    }
    Ok(recorded.filter(|recorded| *recorded != own).map(|other| mismatch(&other, &own)))
}

fn place_of(connection: &Connection) -> MarkerPlace {
    let scope = connection.client.scope("", "", "");
    MarkerPlace {
        fence_prefix: connection.fence_prefix.clone(),
        namespace: scope.namespace().unwrap_or_default().to_owned(),
        partition: scope.partition().unwrap_or_default().to_owned(),
    }
}

fn mismatch(recorded: &MarkerPlace, own: &MarkerPlace) -> String {
    let settings = [
        ("KVPLAN_FENCE_PREFIX", &recorded.fence_prefix, &own.fence_prefix),
        ("CONSUL_NAMESPACE", &recorded.namespace, &own.namespace),
        ("CONSUL_PARTITION", &recorded.partition, &own.partition),
    ];
    let differences: Vec<String> = (settings.into_iter())
        .filter(|(_, recorded, own)| recorded != own)
        .map(|(name, recorded, own)| format!("{name} is {own:?}, and was {recorded:?} at the first apply"))
        .collect();
    format!("{}; set it back, since the workspaces' markers are there", differences.join("; "))
}
