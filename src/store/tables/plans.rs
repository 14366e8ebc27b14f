//! Plans.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;

use crate::domain::{Plan, PlanId, RolloutId, Workspace, WorkspaceId};
use crate::model::{Script, Status};
use crate::store::sql::{Row, RowWrite, args, list_of};
use crate::store::{Db, Error, Lease, Result, Tx};

/// These two are spelled as in the partial indexes, so that those are used.
pub(super) const IS_OPEN: &str = "status IN ('planned', 'approved') AND speculative = 0";
const IS_UNFINISHED: &str = "status IN ('queued', 'planning', 'planned', 'approved', 'applying') AND speculative = 0";
const IS_PRUNABLE: &str = "status NOT IN ('queued', 'planning', 'applying', 'applied', 'failed') AND updated_at < $1";
const IS_OLD_APPLY: &str = "status IN ('applied', 'failed') AND updated_at < $1";

#[derive(Clone, Copy, Default)]
pub struct PlanFilter {
    pub status: Option<Status>,
    pub speculative: Option<bool>,
}

pub struct OpenPlan {
    pub id: PlanId,
    pub workspace: String,
    pub is_approved: bool,
    pub rollout: Option<RolloutId>,
}

impl Db {
    pub async fn plan(&mut self, id: PlanId) -> Result<Option<Plan>> {
        Ok(self.plan_on_record(id).await?.filter(|plan| !plan.is_of_deleted_workspace))
    }

    pub async fn plan_with_workspace(&mut self, id: PlanId) -> Result<Option<(Plan, Workspace)>> {
        let sql = "SELECT p.record, w.record FROM plans p JOIN workspaces w ON w.id = p.workspace_id
                   WHERE p.id = $1 AND w.is_deleted = 0";
        self.look_up(sql, args![id]).await?.map(|row| Ok((self.open(&row, 0)?, self.open(&row, 1)?))).transpose()
    }

    /// Also one that is kept of a deleted workspace, and is only to be read.
    pub async fn plan_on_record(&mut self, id: PlanId) -> Result<Option<Plan>> {
        self.record("SELECT record FROM plans WHERE id = $1", args![id]).await
    }

    /// All of them, oldest first.
    pub async fn plans_of(&mut self, workspace: WorkspaceId) -> Result<Vec<Plan>> {
        self.records("SELECT record FROM plans WHERE workspace_id = $1 ORDER BY seq", args![workspace]).await
    }

    pub async fn plans_applied_before(&mut self, workspace: WorkspaceId, before: Timestamp) -> Result<Vec<Plan>> {
        let sql = format!("SELECT record FROM plans WHERE {IS_OLD_APPLY} AND workspace_id = $2");
        self.records(&sql, args![before, workspace]).await
    }

    /// The workspaces that have such plans, deleted or not.
    pub async fn plans_applied_before_in(&mut self, before: Timestamp) -> Result<Vec<WorkspaceId>> {
        self.workspaces_with_plans(IS_OLD_APPLY, before).await
    }

    /// Those of them that exist.
    pub async fn plans_among(&mut self, ids: &[PlanId]) -> Result<Vec<Arc<Plan>>> {
        let rows = self.run_among("SELECT record FROM plans WHERE id IN ({list})", &[], &list_of(ids)).await?;
        self.open_shared(&rows)
    }

    pub async fn plans_starting_with(&mut self, short_id: &str) -> Result<Vec<Plan>> {
        self.records_starting_with("plans", short_id).await
    }

    /// Empty until the plan is made.
    pub async fn script(&mut self, plan: &Plan) -> Result<Arc<Script>> {
        self.blob_or_empty(plan.workspace_id, plan.outcome.as_ref().map(|outcome| outcome.script)).await
    }

    /// Newest first, each with its place in that order.
    pub async fn plans_before(
        &mut self,
        workspace: WorkspaceId,
        filter: PlanFilter,
        seq: i64,
        limit: usize,
    ) -> Result<Vec<(i64, Plan)>> {
        let sql = "SELECT seq, record FROM plans
                   WHERE workspace_id = $1 AND seq < $2 AND status = COALESCE($3, status) AND speculative <> $4
                   ORDER BY seq DESC LIMIT $5";
        let unwanted = filter.speculative.map_or(-1, |wanted| i64::from(!wanted));
        self.numbered(sql, args![workspace, seq, filter.status.map(<&str>::from), unwanted, limit]).await
    }

    pub async fn plans_count(&mut self, workspace: WorkspaceId, filter: PlanFilter) -> Result<usize> {
        let sql = "SELECT COUNT(*) FROM plans WHERE workspace_id = $1 AND status = COALESCE($2, status) AND speculative <> $3";
        let unwanted = filter.speculative.map_or(-1, |wanted| i64::from(!wanted));
        self.count(sql, args![workspace, filter.status.map(<&str>::from), unwanted]).await
    }

    /// The plans that are being made, open or applying, oldest first. None is speculative.
    pub async fn plans_unfinished(&mut self, workspace: WorkspaceId) -> Result<Vec<Plan>> {
        Ok(self.plans_unfinished_in(&[workspace]).await?.into_iter().map(Arc::unwrap_or_clone).collect())
    }

    pub async fn plans_unfinished_in(&mut self, workspaces: &[WorkspaceId]) -> Result<Vec<Arc<Plan>>> {
        let sql = format!("SELECT record, seq FROM plans WHERE workspace_id IN ({{list}}) AND {IS_UNFINISHED}");
        let rows = self.run_among(&sql, &[], &list_of(workspaces)).await?;
        self.open_shared(&oldest_first(rows))
    }

    /// The plans that could still be applied, in every workspace, newest first. No record is read.
    pub async fn plans_open_anywhere(&mut self) -> Result<Vec<OpenPlan>> {
        let sql = format!("SELECT workspace_id, seq, id, status, rollout FROM plans WHERE {IS_OPEN}");
        let rows = oldest_first(self.run(&sql, args![]).await?);
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        // One pass over the workspaces is quicker than thousands of looks by id.
        let workspaces = self.run("SELECT id, name FROM workspaces", args![]).await?;
        let names = workspaces.iter().map(|row| Ok((row.get(0)?, row.get(1)?)));
        let names: HashMap<&str, &str> = names.collect::<Result<_>>()?;
        let mut open = Vec::new();
        for row in rows.iter().rev() {
            let Some(name) = names.get(row.get::<&str>(0)?) else { continue };
            open.push(OpenPlan {
                id: row.id(2)?,
                workspace: (*name).to_owned(),
                is_approved: row.get::<&str>(3)? == <&str>::from(Status::Approved),
                rollout: row.get::<Option<&str>>(4)?.map(str::parse).transpose().map_err(Error::corrupt)?,
            });
        }
        Ok(open)
    }

    pub async fn plans_open_outside_rollouts(&mut self) -> Result<Vec<Arc<Plan>>> {
        let rows = self.run(&format!("SELECT record FROM plans WHERE {IS_OPEN} AND rollout IS NULL"), args![]).await?;
        self.open_shared(&rows)
    }

    /// The workspaces that have plans to prune.
    pub async fn plans_prunable_in(&mut self, before: Timestamp) -> Result<Vec<WorkspaceId>> {
        self.workspaces_with_plans(IS_PRUNABLE, before).await
    }

    async fn workspaces_with_plans(&mut self, condition: &str, before: Timestamp) -> Result<Vec<WorkspaceId>> {
        let rows =
            self.run(&format!("SELECT DISTINCT workspace_id FROM plans WHERE {condition}"), args![before]).await?;
        rows.iter().map(|row| row.id(0)).collect()
    }
}

impl Tx {
    /// [`Db::plans_unfinished`] for a job. It fails unless the lease is still held, and keeps it until the commit.
    pub async fn plans_unfinished_under(&mut self, lease: &Lease, workspace: WorkspaceId) -> Result<Vec<Plan>> {
        let sql = format!(
            "SELECT record, seq FROM plans WHERE workspace_id = $1 AND {IS_UNFINISHED}
             UNION ALL SELECT NULL, seq FROM (SELECT seq FROM jobs WHERE seq = $2 AND lease = $3 {{for update}}) AS held"
        );
        let mut rows = self.run(&sql, args![workspace, lease.seq, &lease.token]).await?;
        let own_row = rows.iter().position(|row| matches!(row.get::<Option<&[u8]>>(0), Ok(None)));
        rows.swap_remove(own_row.ok_or(Error::LeaseLost)?);
        oldest_first(rows).iter().map(|row| self.open(row, 0)).collect()
    }

    /// Inserts or updates it. Its workspace must be locked.
    pub async fn plan_put(&mut self, plan: &Plan) -> Result<()> {
        const PUT: RowWrite = RowWrite {
            table: "plans",
            sql: "INSERT INTO plans (id, workspace_id, status, speculative, updated_at, record, rollout)
                  SELECT $1, $2, $3, $4, $5, $6, $7 {for each row} WHERE TRUE
                  ON CONFLICT (id) DO UPDATE
                  SET status = excluded.status, updated_at = excluded.updated_at, record = excluded.record,
                      rollout = excluded.rollout",
            is_keyed: true,
        };
        let rollout = plan.rollout.map(|id| id.to_string());
        let status = <&str>::from(plan.status);
        let is_speculative = plan.kind.is_speculative();
        let sealed = self.seal(plan);
        let row =
            args![plan.id, plan.workspace_id, status, is_speculative, plan.updated_at, sealed, rollout.as_deref()];
        self.write_row(&PUT, row).await
    }

    /// With its place in the history. Its workspace must be locked.
    pub async fn plan_delete(&mut self, workspace: WorkspaceId, id: PlanId) -> Result<()> {
        self.run("DELETE FROM history WHERE workspace_id = $1 AND plan_id = $2", args![workspace, id]).await?;
        self.run("DELETE FROM plans WHERE id = $1", args![id]).await.map(drop)
    }

    /// Deletes the plans that were never applied and have not changed since `before`, and returns how many. The one
    /// that the applied side names is kept, although it may have found no changes.
    pub async fn plans_prune(&mut self, workspace: &Workspace, before: Timestamp) -> Result<usize> {
        let sql = format!("DELETE FROM plans WHERE {IS_PRUNABLE} AND workspace_id = $2 AND id <> $3 RETURNING seq");
        let kept = workspace.applied.as_ref().map(|applied| applied.plan.to_string()).unwrap_or_default();
        Ok(self.run(&sql, args![before, workspace.id, &kept]).await?.len())
    }
}

/// By the `seq` in the second column. Sorted here, or SQLite would rather walk all plans in order.
fn oldest_first(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by_cached_key(|row| row.get::<i64>(1).ok());
    rows
}
