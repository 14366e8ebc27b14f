//! Drift: reading it on request, and watching for it.

pub mod cover;
pub mod job;
pub mod outline;
pub mod pace;
pub mod page;
pub mod queries;
mod reading;
pub mod routes;
pub mod watcher;

use std::sync::Arc;
use std::time::Instant;

use super::plans::text::changes_text;
use crate::app::App;
use crate::app::access::checked::{Checked, may};
use crate::app::compute::compute;
use crate::app::consul::secrecy::{Secrecy, ShownChange};
use crate::app::error::{Error, Result};
use crate::app::paging::{Page, PageRequest};
use crate::domain::{Workspace, WorkspaceId};
use crate::model::Change;
use crate::planner::text::Tense;
use crate::planner::{self, Situation};

/// Reads Consul now, and gives the changes from the state to what is live under `prefix`.
async fn list(
    app: &App,
    workspace: &Checked<may::View>,
    prefix: &str,
    page: &PageRequest,
) -> Result<Page<ShownChange>> {
    let (changes, secrecy) = read(app, workspace).await?;
    let wanted = changes.iter().filter(|change| change.key.path.starts_with(prefix));
    Ok(page.fill_keyed(wanted, |change| &change.key)?.map(|change| secrecy.show(change, false)))
}

/// Reads Consul now, and gives the paths that differ.
pub async fn drifted_paths(app: &App, workspace: &Checked<may::View>) -> Result<std::collections::HashSet<String>> {
    Ok(read(app, workspace).await?.0.iter().map(|change| change.key.path.to_string()).collect())
}

/// Reads Consul now, and gives the drift of one path, in each datacenter where it has some.
pub async fn of_path(app: &App, workspace: &Checked<may::View>, path: &str) -> Result<Vec<ShownChange>> {
    let (changes, secrecy) = read(app, workspace).await?;
    Ok(changes.iter().filter(|change| *change.key.path == *path).map(|change| secrecy.show(change, false)).collect())
}

/// Reads Consul now, and gives the number of keys that differ, and the differences as text.
async fn render(app: &App, workspace: &Checked<may::View>) -> Result<(usize, String)> {
    let (changes, secrecy) = read(app, workspace).await?;
    let conclusion = match changes.len() {
        0 => "No drift. Consul holds what the last apply left.\n".to_owned(),
        1 => "Drift: 1 key differs from what the last apply left.\n".to_owned(),
        count => format!("Drift: {count} keys differ from what the last apply left.\n"),
    };
    compute(move || {
        let shown = changes.iter().map(|change| secrecy.show(change, false));
        (changes.len(), changes_text(shown, Tense::Observed, |_| None) + &conclusion)
    })
    .await
}

async fn read(app: &App, workspace: &Workspace) -> Result<(Arc<Vec<Change>>, Secrecy)> {
    let comparison = async {
        match compare(app, workspace.id).await {
            Ok(changes) => Ok(Ok(Arc::new(changes))),
            Err(Error::Refused(diagnostics)) => Ok(Err(diagnostics)),
            Err(error) => Err(error),
        }
    };
    // One that began earlier may lack an edit that the caller has just made.
    let changes = app.drift_readings.get(workspace.id, Default::default).since(Instant::now(), comparison).await?;
    // Read after Consul, so that it covers a secret which an apply was writing meanwhile.
    Ok((changes.map_err(Error::Refused)?, Secrecy::of(&app.store, workspace).await?))
}

pub async fn compare(app: &App, id: WorkspaceId) -> Result<Vec<Change>> {
    let mut db = app.store.read();
    let limits = app.limits;
    let workspace = db.workspace(id).await?.ok_or_else(|| Error::not_found("workspace", id))?;
    let connection = app.connections.get(&workspace.settings.cluster).await?;
    let rules = connection.rules(&workspace.settings_in_force())?;
    let state = db.state(&workspace).await?;
    let live = connection.unless_hung(&workspace.marked, connection.read_state(&state, &state.targets())).await?;
    // What a running apply writes is not drift.
    let running = match &workspace.apply {
        Some(apply) => db.plan(apply.plan).await?,
        None => None,
    };
    let own_writes = match running {
        Some(plan) => db.script(&plan).await?,
        None => Default::default(),
    };
    compute(move || {
        let is_own = |drifted: &Change| {
            let found = own_writes.changes.binary_search_by(|write| write.key.cmp(&drifted.key));
            found.is_ok_and(|index| {
                own_writes.changes[index].turn.is_some() && own_writes.changes[index].after == drifted.after
            })
        };
        let mut changes =
            planner::drift(Situation { state: &state, live: &live, rules: &rules, limits: &limits, adopt: false });
        changes.retain(|change| !is_own(change));
        changes
    })
    .await
}
