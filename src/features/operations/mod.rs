//! Whether the server is ready, and the gauges that describe the whole installation.

pub mod json;
pub mod pruning;
pub mod restores;
pub mod routes;
pub mod upgrade;

use std::collections::HashMap;
use std::sync::PoisonError;
use std::time::Duration;

use strum::VariantArray;

use crate::app::App;
use crate::app::access::Caller;
use crate::app::error::{Error, Result};
use crate::domain::Queue;
use crate::model::SyncStatus;

/// Why the server should get no requests just now.
async fn unready(app: &App) -> Option<String> {
    if app.stopping.is_cancelled() || !app.store.has_listened() {
        return Some("the server is starting or shutting down".to_owned());
    }
    match tokio::time::timeout(Duration::from_secs(2), app.store.ping()).await.map(|ping| ping.map_err(Error::from)) {
        Ok(Ok(())) => None,
        Ok(Err(error)) if error.is_database_unwritable() || error.is_outdated_server() => Some(error.to_string()),
        _ => Some("the database does not answer".to_owned()),
    }
}

/// Sets the gauges that describe the whole installation, for a scrape that is about to happen.
async fn measure(app: &App, caller: &Caller) -> Result<()> {
    caller.may_read_metrics()?;
    let mut db = app.store.read();
    let mut waiting: HashMap<String, usize> = HashMap::new();
    for queue in Queue::VARIANTS {
        let by_destination = db.jobs_waiting(*queue).await?;
        let depth: usize = by_destination.values().sum();
        metrics::gauge!("kvplan_queue_depth", "lane" => <&str>::from(queue)).set(depth as f64);
        by_destination
            .into_iter()
            .for_each(|(destination, count)| *waiting.entry(destination.to_string()).or_default() += count);
    }
    measure_destinations(app, waiting);
    let workspaces = db.workspaces_after("", usize::MAX).await?;
    let drifted = || workspaces.iter().filter_map(|workspace| workspace.drift.as_ref());
    for (name, value) in [
        ("kvplan_workspaces", workspaces.len()),
        ("kvplan_managed_keys", workspaces.iter().map(|workspace| workspace.key_count).sum()),
        ("kvplan_applying_workspaces", workspaces.iter().filter(|workspace| workspace.apply.is_some()).count()),
        ("kvplan_unreadable_workspaces", workspaces.iter().filter(|workspace| workspace.unreadable.is_some()).count()),
        ("kvplan_overrides", workspaces.iter().map(|workspace| workspace.override_count).sum()),
        ("kvplan_drifted_workspaces", drifted().count()),
        ("kvplan_drifted_keys", drifted().map(|drift| drift.count).sum()),
    ] {
        metrics::gauge!(name).set(value as f64);
    }
    let views = super::workspaces::views_of(app, caller, workspaces).await?;
    for status in SyncStatus::VARIANTS {
        let count = views.iter().filter(|view| view.standing.status == *status).count();
        metrics::gauge!("kvplan_workspaces_by_status", "status" => <&str>::from(status)).set(count as f64);
    }
    Ok(())
}

/// A gauge keeps its value, so that of a destination which has caught up is set back to 0.
fn measure_destinations(app: &App, waiting: HashMap<String, usize>) {
    let mut known = app.destinations.lock().unwrap_or_else(PoisonError::into_inner);
    let caught_up = std::mem::replace(&mut *known, waiting.keys().cloned().collect());
    let caught_up = caught_up.into_iter().filter(|name| !known.contains(name)).map(|name| (name, 0));
    for (destination, count) in caught_up.chain(waiting) {
        metrics::gauge!("kvplan_waiting_jobs", "destination" => destination).set(count as f64);
    }
}
