//! Workspaces and their configuration versions.

use crate::store::records::{ConfigVersion, Workspace, WorkspaceId};
use crate::store::sql::args;
use crate::store::{Db, Result, Signal, Tx};

impl Db {
    pub async fn workspace(&mut self, id: WorkspaceId) -> Result<Option<Workspace>> {
        self.record("SELECT sealed FROM workspaces WHERE id = $1", args![id]).await
    }

    pub async fn workspace_named(&mut self, name: &str) -> Result<Option<Workspace>> {
        self.record("SELECT sealed FROM workspaces WHERE name = $1", args![name]).await
    }

    /// In order of name.
    pub async fn workspaces_after(&mut self, name: &str, limit: usize) -> Result<Vec<Workspace>> {
        self.records("SELECT sealed FROM workspaces WHERE name > $1 ORDER BY name LIMIT $2", args![name, limit]).await
    }

    pub async fn workspaces_on_cluster(&mut self, cluster: &str) -> Result<Vec<Workspace>> {
        self.records("SELECT sealed FROM workspaces WHERE cluster = $1 ORDER BY name", args![cluster]).await
    }

    pub async fn workspaces_of_repository(&mut self, repository: &str) -> Result<Vec<Workspace>> {
        self.records("SELECT sealed FROM workspaces WHERE repository = $1 ORDER BY name", args![repository]).await
    }

    pub async fn config(&mut self, workspace: WorkspaceId, version: u64) -> Result<Option<ConfigVersion>> {
        self.record("SELECT sealed FROM configs WHERE workspace_id = $1 AND version = $2", args![workspace, version])
            .await
    }

    /// Newest first.
    pub async fn configs_before(
        &mut self,
        workspace: WorkspaceId,
        version: i64,
        limit: usize,
    ) -> Result<Vec<(i64, ConfigVersion)>> {
        let sql = "SELECT version, sealed FROM configs WHERE workspace_id = $1 AND version < $2 ORDER BY version DESC LIMIT $3";
        self.numbered(sql, args![workspace, version, limit]).await
    }
}

impl Tx {
    pub async fn workspace_lock(&mut self, id: WorkspaceId) -> Result<Option<Workspace>> {
        self.record("SELECT sealed FROM workspaces WHERE id = $1 {for update}", args![id]).await
    }

    pub async fn workspace_lock_named(&mut self, name: &str) -> Result<Option<Workspace>> {
        self.record("SELECT sealed FROM workspaces WHERE name = $1 {for update}", args![name]).await
    }

    /// Returns false if the name is taken.
    pub async fn workspace_insert(&mut self, workspace: &Workspace) -> Result<bool> {
        let sql = "INSERT INTO workspaces (id, name, cluster, sealed) VALUES ($1, $2, $3, $4)
                   ON CONFLICT (name) DO NOTHING RETURNING seq";
        let sealed = self.seal(workspace);
        Ok(!self.run(sql, args![workspace.id, &workspace.name, &workspace.settings.cluster, sealed]).await?.is_empty())
    }

    pub async fn workspace_update(&mut self, workspace: &Workspace) -> Result<()> {
        self.signal(Signal::Workspace(workspace.id));
        let repository = workspace.settings.source.as_ref().map(|source| source.repository.as_str());
        let sealed = self.seal(workspace);
        let sql = "UPDATE workspaces SET cluster = $2, repository = $3, sealed = $4 WHERE id = $1";
        self.run(sql, args![workspace.id, &workspace.settings.cluster, repository, sealed]).await.map(drop)
    }

    /// Its configurations, plans, history, claims and chunks go with it.
    pub async fn workspace_delete(&mut self, id: WorkspaceId) -> Result<()> {
        self.signal(Signal::Workspace(id));
        self.run("DELETE FROM workspaces WHERE id = $1", args![id]).await.map(drop)
    }

    pub async fn config_insert(&mut self, workspace: WorkspaceId, config: &ConfigVersion) -> Result<()> {
        let sealed = self.seal(config);
        let sql = "INSERT INTO configs (workspace_id, version, sealed) VALUES ($1, $2, $3)";
        self.run(sql, args![workspace, config.version, sealed]).await.map(drop)
    }
}
