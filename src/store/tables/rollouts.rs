//! Rollouts, and the plans that belong to them.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::plans::IS_OPEN;
use crate::domain::promotion::rollout::{Plans, Rollout};
use crate::domain::{Plan, RolloutId, WorkspaceId};
use crate::store::sql::{Row, args};
use crate::store::{Db, Error, Result, Tx};

impl Db {
    pub async fn rollout(&mut self, id: RolloutId) -> Result<Option<Rollout>> {
        self.record("SELECT record FROM rollouts WHERE id = $1", args![id]).await
    }

    pub async fn rollouts_starting_with(&mut self, short_id: &str) -> Result<Vec<Rollout>> {
        self.records_starting_with("rollouts", short_id).await
    }

    /// Those of them that exist.
    pub async fn rollouts_among(&mut self, ids: &[RolloutId]) -> Result<Vec<Rollout>> {
        self.records_among("SELECT record FROM rollouts WHERE id IN ({list})", ids).await
    }

    /// Newest first, each with its place in that order.
    pub async fn rollouts_before(&mut self, seq: i64, limit: usize) -> Result<Vec<(i64, Rollout)>> {
        self.numbered("SELECT seq, record FROM rollouts WHERE seq < $1 ORDER BY seq DESC LIMIT $2", args![seq, limit])
            .await
    }

    /// Those that have been started or have open plans. `None` is there if any other plan is open.
    pub async fn rollouts_to_conduct(&mut self) -> Result<BTreeSet<Option<RolloutId>>> {
        let sql =
            format!("SELECT rollout FROM plans WHERE {IS_OPEN} UNION SELECT id FROM rollouts WHERE is_started = 1");
        let id = |row: &Row| row.get::<Option<&str>>(0)?.map(str::parse).transpose().map_err(Error::corrupt);
        self.run(&sql, args![]).await?.iter().map(id).collect()
    }

    pub async fn rollout_plans(&mut self, id: RolloutId) -> Result<Plans> {
        Ok(self.rollout_plans_ever(id).await?.into_iter().collect())
    }

    pub async fn rollout_workspaces(&mut self, id: RolloutId) -> Result<Vec<WorkspaceId>> {
        let rows = self.run("SELECT DISTINCT workspace_id FROM plans WHERE rollout = $1", args![id]).await?;
        rows.iter().map(|row| row.id(0)).collect()
    }

    /// Whether any of its plans is being made or applied. The newest is the likeliest.
    pub async fn rollout_has_running_plans(&mut self, id: RolloutId) -> Result<bool> {
        let sql = "SELECT seq FROM plans WHERE rollout = $1 AND status IN ('queued', 'planning', 'applying')
                   ORDER BY seq DESC LIMIT 1";
        Ok(!self.run(sql, args![id]).await?.is_empty())
    }

    /// Oldest first, with those that have been made again since.
    pub async fn rollout_plans_ever(&mut self, id: RolloutId) -> Result<Vec<Arc<Plan>>> {
        let rows = self.run("SELECT record FROM plans WHERE rollout = $1 ORDER BY seq", args![id]).await?;
        self.open_shared(&rows)
    }
}

impl Tx {
    /// Take it after any workspace's lock.
    pub async fn rollout_lock(&mut self, id: RolloutId) -> Result<Option<Rollout>> {
        self.record("SELECT record FROM rollouts WHERE id = $1 {for update}", args![id]).await
    }

    pub async fn rollout_put(&mut self, rollout: &Rollout) -> Result<()> {
        let sql = "INSERT INTO rollouts (id, is_started, created_at, record) VALUES ($1, $2, {now}, $3)
                   ON CONFLICT (id) DO UPDATE SET is_started = $2, record = $3";
        let sealed = self.seal(rollout);
        self.run(sql, args![rollout.id, rollout.start.is_some(), sealed]).await.map(drop)
    }

    /// A rollout goes when the first of its plans may, since its status follows from them all.
    pub async fn rollouts_prune(&mut self, before: Timestamp) -> Result<()> {
        self.run("DELETE FROM rollouts WHERE created_at < $1", args![before]).await.map(drop)
    }
}
