//! A transaction's first lock. A server that is paused keeps its locks for seconds, and those who wait for them must not
//! take all the connections.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use super::{Arg, Row, Tx, args};
use crate::domain::{Workspace, WorkspaceId};
use crate::model::retry::doubling;
use crate::store::{Result, Store};

const PAUSES: ExponentialBuilder = doubling(Duration::from_millis(2), Duration::from_millis(500)).with_jitter();

impl Store {
    /// Begins a transaction that has locked the workspace's row. `None` if the workspace is gone.
    pub async fn begin_on_workspace(&self, id: WorkspaceId) -> Result<Option<(Tx, Workspace)>> {
        let waiting = "SELECT record FROM workspaces WHERE id = $1 AND is_deleted = 0 {for update}";
        let trying = "SELECT (SELECT record FROM workspaces WHERE id = $1 AND is_deleted = 0 FOR UPDATE SKIP LOCKED)
                      FROM workspaces WHERE id = $1 AND is_deleted = 0";
        let (tx, row) = self.begin_locking(waiting, trying, args![id]).await?;
        let workspace = row.map(|row| tx.open(&row, 0)).transpose()?;
        Ok(workspace.map(|workspace| (tx, workspace)))
    }

    /// Begins a transaction during which no workspace or named resource comes or goes.
    pub async fn begin_on_registry(&self) -> Result<Tx> {
        if !self.read().is_postgres() {
            return self.begin().await;
        }
        let waiting = "SELECT pg_advisory_xact_lock(hashtextextended('registry', 0))";
        let trying = "SELECT CASE WHEN pg_try_advisory_xact_lock(hashtextextended('registry', 0)) THEN ''::BYTEA END";
        Ok(self.begin_locking(waiting, trying, &[]).await?.0)
    }

    /// Both queries take the same lock. `trying` gives NULL where `waiting` would wait.
    async fn begin_locking(&self, waiting: &str, trying: &str, args: &[Arg<'_>]) -> Result<(Tx, Option<Row>)> {
        let mut pauses = PAUSES.build();
        loop {
            let mut tx = self.begin().await?;
            let place = self.0.places_to_wait.try_acquire();
            if place.is_ok() || !tx.is_postgres() {
                let row = tx.run(waiting, args).await?.pop();
                return Ok((tx, row));
            }
            match tx.run(trying, args).await?.pop() {
                Some(row) if row.get::<Option<&[u8]>>(0)?.is_none() => drop(tx),
                row => return Ok((tx, row)),
            }
            tokio::time::sleep(pauses.next().unwrap_or_default()).await;
        }
    }
}
