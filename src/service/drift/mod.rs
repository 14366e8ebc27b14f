//! Drift: reading it on request, and watching for it.

mod cover;
mod job;
mod outline;
mod pace;
mod queries;
mod watcher;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::connection::Connections;
use super::editor::Editor;
use super::plans::changes_text;
use super::secrecy::Secrecy;
use super::{Checked, Error, Page, PageRequest, Result, ShownChange, compute, may};
use crate::domain::{Workspace, WorkspaceId};
use crate::model::{Change, Diagnostic, Limits};
use crate::planner::text::Tense;
use crate::planner::{self, Situation};
use crate::sharing::Keyed;
use crate::store::Store;

#[derive(Clone)]
pub struct Drifts {
    pub(super) store: Store,
    pub(super) connections: Connections,
    pub(super) limits: Limits,
    pub(super) readings: Arc<Keyed<WorkspaceId, Mutex<Option<Reading>>>>,
}

/// The jobs that watch, and that plan repairs.
#[derive(Clone)]
pub struct Watching {
    pub(super) store: Store,
    pub(super) editor: Editor,
    pub(super) connections: Connections,
    pub(super) limits: Limits,
    pub(super) drift_interval: Duration,
}

/// One comparison of a workspace with Consul. Those who ask while it is under way share the next.
pub struct Reading {
    started: Instant,
    ended: Instant,
    changes: std::result::Result<Arc<Vec<Change>>, Vec<Diagnostic>>,
}

impl Drifts {
    /// Reads Consul now, and gives the changes from the state to what is live under `prefix`.
    pub async fn list(
        &self,
        workspace: &Checked<may::View>,
        prefix: &str,
        page: &PageRequest,
    ) -> Result<Page<ShownChange>> {
        let (changes, secrecy) = self.read(workspace).await?;
        let wanted = changes.iter().filter(|change| change.key.path.starts_with(prefix));
        Ok(page.fill_keyed(wanted, |change| &change.key)?.map(|change| secrecy.show(change, false)))
    }

    /// Reads Consul now, and gives the paths that differ.
    pub async fn paths(&self, workspace: &Checked<may::View>) -> Result<std::collections::HashSet<String>> {
        Ok(self.read(workspace).await?.0.iter().map(|change| change.key.path.to_string()).collect())
    }

    pub async fn text(&self, workspace: &Checked<may::View>) -> Result<String> {
        let (changes, secrecy) = self.read(workspace).await?;
        let conclusion = match changes.len() {
            0 => "No drift. Consul holds what the last apply left.\n".to_owned(),
            1 => "Drift: 1 key differs from what the last apply left.\n".to_owned(),
            count => format!("Drift: {count} keys differ from what the last apply left.\n"),
        };
        compute(move || {
            changes_text(changes.iter().map(|change| secrecy.show(change, false)), Tense::Observed, |_| None)
                + &conclusion
        })
        .await
    }

    async fn read(&self, workspace: &Workspace) -> Result<(Arc<Vec<Change>>, Secrecy)> {
        let (asked, turn) = (Instant::now(), self.readings.get(workspace.id, Default::default));
        let mut last = turn.lock().await;
        // One that started earlier may lack an edit that the caller has just made. A failure is fresh if it is recent.
        let is_fresh = |last: &&Reading| asked <= if last.changes.is_ok() { last.started } else { last.ended };
        let changes = match last.as_ref().filter(is_fresh) {
            Some(shared) => shared.changes.clone(),
            None => {
                // The old one goes first, since it can be large.
                *last = None;
                let started = Instant::now();
                let changes = match self.compare(workspace.id).await {
                    Err(Error::Refused(diagnostics)) => Err(diagnostics),
                    compared => Ok(Arc::new(compared?)),
                };
                last.insert(Reading { started, ended: Instant::now(), changes }).changes.clone()
            }
        };
        drop(last);
        // Read after Consul, so that it covers a secret which an apply was writing meanwhile.
        Ok((changes.map_err(Error::Refused)?, Secrecy::of(&self.store, workspace).await?))
    }

    pub(super) async fn compare(&self, id: WorkspaceId) -> Result<Vec<Change>> {
        let (mut db, limits) = (self.store.read(), self.limits);
        let workspace = db.workspace(id).await?.ok_or_else(|| Error::not_found("workspace", id))?;
        let connection = self.connections.get(&workspace.settings.cluster).await?;
        let (rules, state) = (connection.rules(&workspace.settings)?, db.state(&workspace).await?);
        let live = connection.unless_hung(&workspace.marked, connection.read_state(&state)).await?;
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
}
