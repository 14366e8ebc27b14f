//! Step 1, the lease, and the two ways in which a person ends an apply early.

use jiff::Timestamp;
use serde_json::json;

use super::finish::Ending;
use crate::model::{Claims, Code, Diagnostic, Status};
use crate::planner::{self, Neighbour};
use crate::service::edit::Edit;
use crate::service::records::{Job, Plan, PlanId, RunningApply, Workspace};
use crate::service::workspaces::frozen;
use crate::service::{Caller, Deed, Error, Result, Service, audit};
use crate::store::Db;

impl Service {
    /// A refusal leaves the plan as it was. Asking again for an apply that has started writes nothing twice.
    pub async fn plan_apply(&self, caller: &Caller, id: PlanId, revision: Option<&str>) -> Result<Plan> {
        let (mut edit, mut plan) = self.edit_plan(caller, Deed::Apply, id).await?;
        plan.check_revision(revision)?;
        if !matches!(plan.status, Status::Applying | Status::Applied) {
            edit.start_apply(&mut plan, caller.subject.clone()).await?;
            edit.commit().await?;
        }
        Ok(plan)
    }

    /// Ends an apply whose Consul will not come back.
    pub async fn plan_abandon(&self, caller: &Caller, id: PlanId) -> Result<Plan> {
        let (mut edit, mut plan) = self.edit_plan(caller, Deed::Administer, id).await?;
        if plan.status != Status::Applying {
            return Err(plan.wrong_status("abandoned"));
        }
        edit.audit("plan.abandon", id, json!({})).await?;
        let why = Diagnostic::error(Code::Interrupted, format!("{} abandoned the apply", caller.subject));
        edit.abandon(&mut plan, why).await?;
        edit.commit().await?;
        Ok(plan)
    }
}

impl Plan {
    pub(in crate::service) fn check_appliable(&self, workspace: &Workspace) -> Result<()> {
        self.check_open("applied")?;
        let (given, needed) =
            (self.valid_approvals(&workspace.settings), workspace.settings.required_approvals as usize);
        if self.status != Status::Approved || given < needed {
            return Err(Error::conflict(
                "approval_required",
                match needed.saturating_sub(given) {
                    0 | 1 => "the plan needs 1 more approval".to_owned(),
                    lacking => format!("the plan needs {lacking} more approvals"),
                },
            ));
        }
        if let Some(freeze) = &workspace.freeze {
            return Err(frozen(freeze));
        }
        if let Some(RunningApply { plan, by, abandoned, .. }) = &workspace.apply {
            let message = match abandoned {
                true => format!("plan {plan} was abandoned, and what it wrote is unknown until Consul answers"),
                false => format!("{by} is applying plan {plan}"),
            };
            return Err(Error::conflict("workspace_locked", message));
        }
        // Whatever changes these two makes the open plans stale at once. This is the check that the promise rests on.
        let base_serial = self.outcome.as_ref().map(|outcome| outcome.base_serial);
        if (self.generation, base_serial) != (workspace.generation, Some(workspace.serial)) {
            return Err(Error::conflict(
                "plan_stale",
                "the workspace has changed since the plan was made; make a new one",
            ));
        }
        Ok(())
    }
}

impl Edit {
    /// Every refusal comes before the first write, so a caller may go on with the transaction after one.
    pub(in crate::service) async fn start_apply(&mut self, plan: &mut Plan, by: String) -> Result<()> {
        plan.check_appliable(&self.workspace)?;
        let workspace = &self.workspace;
        let wanted =
            self.tx.blob_or_empty(workspace.id, plan.outcome.as_ref().and_then(|outcome| outcome.claims)).await?;
        self.tx.claims_hold(&workspace.settings.cluster).await?;
        check_unclaimed(&mut self.tx, workspace, &wanted).await?.map_err(|diagnostics| Error::Conflict {
            code: "ownership_conflict",
            message: diagnostics[0].to_string(),
            diagnostics,
        })?;
        let held = self.tx.claims(workspace.id).await?;
        self.tx.claims_put(workspace, &held.union(&wanted)).await?;

        let datacenters = plan.outcome.iter().flat_map(|outcome| outcome.datacenters.keys().cloned());
        self.workspace.marked.extend(datacenters);
        self.workspace.apply =
            Some(RunningApply { plan: plan.id, by: by.clone(), since: Timestamp::now(), abandoned: false });
        let approvers: Vec<&str> = plan.approvals.iter().map(|approval| &*approval.subject).collect();
        let detail = json!({"approvers": approvers, "summary": plan.summary()});
        audit::record(&mut self.tx, &by, "plan.apply", Some(&plan.workspace), plan.id.to_string(), detail).await?;
        plan.applied_by = Some(by);
        plan.diagnostics.retain(|diagnostic| diagnostic.code != Code::Interrupted);
        self.transition(plan, Status::Applying).await?;
        self.enqueue(Job::Apply { plan: plan.id }).await
    }

    pub(in crate::service) async fn cancel_apply(&mut self, plan: &mut Plan) -> Result<()> {
        // Without a journal no batch has been sent, and once its job is revoked none can be.
        if plan.journal.is_none() {
            return self.end_unwritten(plan, Ending::canceled(plan, 0)).await;
        }
        self.save_progress(plan).await?;
        self.enqueue(Job::Apply { plan: plan.id }).await
    }

    /// Fails the plan now. If a batch may be in doubt, the claims and the lock stay until a job has settled it.
    pub(super) async fn abandon(&mut self, plan: &mut Plan, why: Diagnostic) -> Result<()> {
        if plan.journal.is_none() {
            return self.end_unwritten(plan, Ending::stopped(0, Status::Failed, vec![why])).await;
        }
        self.tx.job_revoke(&Job::Apply { plan: plan.id }).await?;
        self.workspace.apply.iter_mut().for_each(|apply| apply.abandoned = true);
        plan.diagnostics
            .push(why.detail("When Consul answers again, kvplan finds out what was written, and records it here."));
        self.transition(plan, Status::Failed).await?;
        self.enqueue(Job::Settle { plan: plan.id }).await
    }
}

/// The inner error lists what other workspaces on the cluster own of `claims`.
pub(in crate::service) async fn check_unclaimed(
    db: &mut Db,
    workspace: &Workspace,
    claims: &Claims,
) -> Result<std::result::Result<(), Vec<Diagnostic>>> {
    let neighbours =
        db.claims_near(workspace, claims).await?.into_iter().map(|(name, claims)| Neighbour { name, claims });
    Ok(planner::check_neighbours(claims, &neighbours.collect::<Vec<_>>()))
}
