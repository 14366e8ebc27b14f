//! What each workspace claims on its cluster.

use super::cluster_pairs::IS_SAME_CONSUL;
use std::collections::{BTreeSet, HashMap};

use crate::domain::verification::JobHolders;
use crate::domain::{Workspace, WorkspaceId};
use crate::model::{Claims, Key};
use crate::readers::JobName;
use crate::store::formats::Stored;
use crate::store::sql::{RowWrite, args};
use crate::store::{Db, Result, Tx};

impl Db {
    /// The workspaces that hold any of these jobs.
    pub async fn job_holders(&mut self, jobs: &BTreeSet<JobName>) -> Result<JobHolders> {
        let names = Vec::from_iter(jobs.iter().map(JobName::to_string));
        let sql =
            "SELECT record FROM workspaces WHERE id IN (SELECT workspace_id FROM held_jobs WHERE job IN ({list}))";
        let mut holders = JobHolders::new();
        for workspace in self.records_among::<Workspace, _>(sql, &Vec::from_iter(&names)).await? {
            holders.extend(workspace.held_jobs.iter().map(|job| (job.clone(), workspace.as_job_holder())));
        }
        Ok(holders)
    }

    pub async fn claims(&mut self, workspace: WorkspaceId) -> Result<Claims> {
        let row = self.look_up("SELECT claims FROM claims WHERE workspace_id = $1", args![workspace]).await?;
        row.map_or(Ok(Claims::default()), |row| Claims::decode(row.get(0)?))
    }

    /// The keys that each workspace holds as sensitive, if it has any.
    pub async fn sensitive_keys(&mut self) -> Result<HashMap<WorkspaceId, BTreeSet<Key>>> {
        let rows = self.run("SELECT workspace_id, claims FROM claims WHERE has_secrets = 1", args![]).await?;
        rows.iter().map(|row| Ok((row.id(0)?, Claims::decode(row.get(1)?)?.sensitive))).collect()
    }

    /// The name, cluster name and claims of each other workspace on the same Consul that could overlap with `claims`.
    pub async fn claims_near(
        &mut self,
        workspace: &Workspace,
        claims: &Claims,
    ) -> Result<Vec<(String, String, Claims)>> {
        let Some((low, high)) = claims.span() else {
            return Ok(Vec::new());
        };
        let sql = format!(
            "SELECT (SELECT name FROM workspaces WHERE id = c.workspace_id), c.cluster, c.claims FROM claims c
             WHERE {IS_SAME_CONSUL} AND c.workspace_id <> $2 AND c.high > $3 AND c.low < $4"
        );
        let rows = self.run(&sql, args![&workspace.settings.cluster, workspace.id, low, high]).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?, Claims::decode(row.get(2)?)?))).collect()
    }

    /// The workspaces on the cluster's Consul that hold anything as sensitive.
    pub async fn claims_with_secrets(&mut self, cluster: &str) -> Result<Vec<(Workspace, Claims)>> {
        let sql = format!(
            "SELECT w.record, c.claims FROM claims c JOIN workspaces w ON w.id = c.workspace_id
             WHERE {IS_SAME_CONSUL} AND c.has_secrets = 1 AND w.is_deleted = 0"
        );
        let rows = self.run(&sql, args![cluster]).await?;
        rows.iter().map(|row| Ok((self.open(row, 0)?, Claims::decode(row.get(1)?)?))).collect()
    }
}

impl Tx {
    /// Keeps others from claiming anything until this transaction ends. One lock serves every cluster, since two
    /// names may be one Consul.
    pub async fn claims_lock(&mut self) -> Result<()> {
        self.lock_name("claims").await
    }

    /// A job may be added only under [`Tx::claims_lock`], and after a look at its holder.
    pub async fn held_jobs_put(&mut self, workspace: &Workspace) -> Result<()> {
        self.run("DELETE FROM held_jobs WHERE workspace_id = $1", args![workspace.id]).await?;
        for job in workspace.held_jobs.iter().map(JobName::to_string) {
            self.run("INSERT INTO held_jobs (job, workspace_id) VALUES ($1, $2)", args![&job, workspace.id]).await?;
        }
        Ok(())
    }

    pub async fn claims_put(&mut self, workspace: &Workspace, claims: &Claims) -> Result<()> {
        // Paths that were sensitive are remembered also when nothing is claimed.
        let Some((low, high)) = claims.span().or((!claims.sensitive.is_empty()).then(Default::default)) else {
            return self.run("DELETE FROM claims WHERE workspace_id = $1", args![workspace.id]).await.map(drop);
        };
        let has_secrets = !claims.sensitive.is_empty() || !workspace.settings.sensitive.is_empty();
        const PUT: RowWrite = RowWrite {
            table: "claims",
            sql: "INSERT INTO claims (workspace_id, cluster, low, high, has_secrets, claims)
                  SELECT $1, $2, $3, $4, $5, $6 {for each row} WHERE TRUE
                  ON CONFLICT (workspace_id) DO UPDATE
                  SET cluster = excluded.cluster, low = excluded.low, high = excluded.high,
                      has_secrets = excluded.has_secrets, claims = excluded.claims
                  WHERE (claims.claims, claims.has_secrets, claims.cluster)
                      <> (excluded.claims, excluded.has_secrets, excluded.cluster)",
            is_keyed: true,
        };
        let cluster = &workspace.settings.cluster;
        self.write_row(&PUT, args![workspace.id, cluster, low, high, has_secrets, claims.encode()]).await
    }
}
