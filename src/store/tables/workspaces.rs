//! Workspaces and their configuration versions.
//!
//! A deleted workspace whose history is kept is *on record*. Only the methods that say so can find it.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{Stream, stream};

use crate::domain::{ConfigVersion, Plan, Workspace, WorkspaceId};
use crate::model::State;
use crate::store::reading::BlobReader;
use crate::store::sql::{RowWrite, args, list_of};
use crate::store::{Db, Error, Result, Signal, Tx};

const RECORD_FORMAT: i64 = 3;

impl Db {
    pub async fn workspace_names(&mut self) -> Result<Vec<String>> {
        // Told by the name, so that the index of names answers alone.
        let sql = "SELECT name FROM workspaces WHERE name NOT LIKE 'deleted/%'";
        self.run(sql, args![]).await?.iter().map(|row| row.get(0)).collect()
    }

    pub async fn workspace(&mut self, id: WorkspaceId) -> Result<Option<Workspace>> {
        self.record("SELECT record FROM workspaces WHERE id = $1 AND is_deleted = 0", args![id]).await
    }

    pub async fn workspace_on_record(&mut self, id: WorkspaceId) -> Result<Option<Workspace>> {
        self.record("SELECT record FROM workspaces WHERE id = $1", args![id]).await
    }

    pub async fn workspaces_deleted(&mut self) -> Result<Vec<Workspace>> {
        self.records("SELECT record FROM workspaces WHERE is_deleted = 1 ORDER BY seq", args![]).await
    }

    pub async fn workspace_named(&mut self, name: &str) -> Result<Option<Workspace>> {
        self.record("SELECT record FROM workspaces WHERE name = $1 AND is_deleted = 0", args![name]).await
    }

    /// Those of them that exist.
    pub async fn workspaces_named(&mut self, names: &[&str]) -> Result<Vec<Arc<Workspace>>> {
        let sql = "SELECT record FROM workspaces WHERE name IN ({list}) AND is_deleted = 0";
        let rows = self.run_among(sql, &[], &list_of(names)).await?;
        self.open_shared(&rows)
    }

    /// Those of them that exist.
    pub async fn workspaces_among(&mut self, ids: &[WorkspaceId]) -> Result<Vec<Workspace>> {
        self.records_among("SELECT record FROM workspaces WHERE id IN ({list}) AND is_deleted = 0", ids).await
    }

    /// Whether any workspace holds values as failed.
    pub async fn workspaces_have_failures(&mut self) -> Result<bool> {
        Ok(self.look_up("SELECT 1 FROM workspaces WHERE has_failures = 1 LIMIT 1", args![]).await?.is_some())
    }

    /// The name and the cluster of each workspace whose drift includes its marker.
    pub async fn workspaces_lacking_markers(&mut self) -> Result<Vec<(String, String)>> {
        let sql = "SELECT name, cluster FROM workspaces WHERE lacks_marker = 1 AND is_deleted = 0 ORDER BY name";
        self.run(sql, args![]).await?.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect()
    }

    pub async fn state(&mut self, workspace: &Workspace) -> Result<Arc<State>> {
        self.blob_or_empty(workspace.id, workspace.state).await
    }

    /// One after another, in far fewer queries than one by one. It leaves out the workspaces that have no state, or
    /// have been deleted meanwhile.
    pub fn states(self, workspaces: Vec<Workspace>) -> impl Stream<Item = Result<(Workspace, Arc<State>)>> {
        let reader =
            BlobReader::of(workspaces.iter().filter_map(|workspace| Some((workspace.id, workspace.state?.digest))));
        stream::try_unfold((self, reader, workspaces.into_iter()), |(mut db, mut reader, mut rest)| async move {
            while let Some(workspace) = rest.next() {
                let Some(blob) = workspace.state else { continue };
                match db.blob_among(&mut reader, workspace.id, blob).await {
                    Err(Error::Corrupt(_)) if db.workspace(workspace.id).await?.is_none() => {}
                    state => return Ok(Some(((workspace, state?), (db, reader, rest)))),
                }
            }
            Ok(None)
        })
    }

    /// In order of name.
    pub async fn workspaces_after(&mut self, name: &str, limit: usize) -> Result<Vec<Workspace>> {
        self.records(
            "SELECT record FROM workspaces WHERE name > $1 AND is_deleted = 0 ORDER BY name LIMIT $2",
            args![name, limit],
        )
        .await
    }

    /// Each with the format of its records.
    pub async fn workspaces_to_upgrade(&mut self) -> Result<Vec<(i64, Workspace)>> {
        self.numbered("SELECT format, record FROM workspaces WHERE format < $1", args![RECORD_FORMAT]).await
    }

    pub async fn workspaces_on_cluster(&mut self, cluster: &str) -> Result<Vec<Workspace>> {
        self.records(
            "SELECT record FROM workspaces WHERE cluster = $1 AND is_deleted = 0 ORDER BY name",
            args![cluster],
        )
        .await
    }

    pub async fn workspaces_of_repository(&mut self, repository: &str) -> Result<Vec<Workspace>> {
        self.records("SELECT record FROM workspaces WHERE repository = $1 ORDER BY name", args![repository]).await
    }

    /// Those whose latest plan has errored.
    pub async fn workspaces_of_repository_in_error(&mut self, repository: &str) -> Result<Vec<Workspace>> {
        let sql = "SELECT record FROM workspaces WHERE repository = $1 AND 'errored' = (
                       SELECT status FROM plans WHERE workspace_id = workspaces.id AND speculative = 0
                       ORDER BY seq DESC LIMIT 1)";
        self.records(sql, args![repository]).await
    }

    pub async fn config(&mut self, workspace: WorkspaceId, version: u64) -> Result<Option<ConfigVersion>> {
        self.record("SELECT record FROM configs WHERE workspace_id = $1 AND version = $2", args![workspace, version])
            .await
    }

    pub async fn configs_of(&mut self, workspace: WorkspaceId) -> Result<Vec<ConfigVersion>> {
        self.records("SELECT record FROM configs WHERE workspace_id = $1", args![workspace]).await
    }

    /// Newest first.
    pub async fn configs_before(
        &mut self,
        workspace: WorkspaceId,
        version: i64,
        limit: usize,
    ) -> Result<Vec<(i64, ConfigVersion)>> {
        let sql = "SELECT version, record FROM configs WHERE workspace_id = $1 AND version < $2 ORDER BY version DESC LIMIT $3";
        self.numbered(sql, args![workspace, version, limit]).await
    }
}

impl Tx {
    pub async fn workspace_lock(&mut self, id: WorkspaceId) -> Result<Option<Workspace>> {
        Ok(self.workspace_lock_on_record(id).await?.filter(|workspace| workspace.deleted_at.is_none()))
    }

    /// Those of them that exist, in no order.
    pub async fn workspaces_lock(&mut self, ids: &[WorkspaceId]) -> Result<Vec<Workspace>> {
        self.records_among("SELECT record FROM workspaces WHERE id IN ({list}) AND is_deleted = 0 {for update}", ids)
            .await
    }

    pub async fn workspace_lock_on_record(&mut self, id: WorkspaceId) -> Result<Option<Workspace>> {
        self.record("SELECT record FROM workspaces WHERE id = $1 {for update}", args![id]).await
    }

    /// Marks the workspace's records as upgraded. Returns false if another server has done so first.
    pub async fn workspace_mark_upgraded(&mut self, id: WorkspaceId) -> Result<bool> {
        let sql = "UPDATE workspaces SET format = $2 WHERE id = $1 AND format < $2 RETURNING seq";
        Ok(!self.run(sql, args![id, RECORD_FORMAT]).await?.is_empty())
    }

    /// Returns false if the name is taken.
    pub async fn workspace_insert(&mut self, workspace: &Workspace) -> Result<bool> {
        let sql = "INSERT INTO workspaces (id, name, cluster, record, format) VALUES ($1, $2, $3, $4, $5)
                   ON CONFLICT (name) DO NOTHING RETURNING seq";
        let sealed = self.seal(workspace);
        Ok(!self
            .run(sql, args![workspace.id, &workspace.name, &workspace.settings.cluster, sealed, RECORD_FORMAT])
            .await?
            .is_empty())
    }

    pub async fn workspace_update(&mut self, workspace: &Workspace) -> Result<()> {
        self.signal(Signal::Workspace(workspace.id));
        let repository = workspace.settings.source.as_ref().map(|source| source.repository.as_str());
        let sealed = self.seal(workspace);
        let has_failures = workspace.promotion.failure_mark != 0;
        let is_deleted = workspace.deleted_at.is_some();
        let name = if is_deleted { format!("deleted/{}", workspace.id) } else { workspace.name.clone() };
        const UPDATE: RowWrite = RowWrite {
            table: "workspaces",
            sql: "UPDATE workspaces
                  SET cluster = $2, repository = $3, record = $4, has_failures = $5, name = $6, is_deleted = $7,
                      lacks_marker = $8
                  {for each row} WHERE id = $1",
            is_keyed: true,
        };
        let cluster = &workspace.settings.cluster;
        let lacks_marker = workspace.drift.as_ref().is_some_and(|drift| drift.is_marker_missing);
        let row = args![workspace.id, cluster, repository, sealed, has_failures, &name, is_deleted, lacks_marker];
        self.write_row(&UPDATE, row).await
    }

    /// Deletes the chunks that neither the workspace, its versions nor its plans need, and returns how many.
    pub async fn blobs_sweep_unused(&mut self, workspace: &Workspace) -> Result<usize> {
        let mut roots: HashSet<_> = workspace.blobs().collect();
        roots.extend(self.configs_of(workspace.id).await?.iter().flat_map(ConfigVersion::blobs));
        roots.extend(self.plans_of(workspace.id).await?.iter().flat_map(Plan::blobs));
        self.blobs_sweep(workspace.id, roots).await
    }

    pub async fn config_delete(&mut self, workspace: WorkspaceId, version: u64) -> Result<()> {
        let sql = "DELETE FROM configs WHERE workspace_id = $1 AND version = $2";
        self.run(sql, args![workspace, version]).await.map(drop)
    }

    /// Its configurations, plans, history, claims and chunks go with it.
    pub async fn workspace_delete(&mut self, id: WorkspaceId) -> Result<()> {
        self.signal(Signal::Workspace(id));
        self.run("DELETE FROM workspaces WHERE id = $1", args![id]).await.map(drop)
    }

    pub async fn config_insert(&mut self, workspace: WorkspaceId, config: &ConfigVersion) -> Result<()> {
        const INSERT: RowWrite = RowWrite {
            table: "configs",
            sql: "INSERT INTO configs (workspace_id, version, record) SELECT $1, $2, $3 {for each row}",
            is_keyed: false,
        };
        let sealed = self.seal(config);
        self.write_row(&INSERT, args![workspace, config.version, sealed]).await
    }
}
