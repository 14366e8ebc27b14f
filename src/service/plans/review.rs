//! Approving, rejecting and canceling.

use jiff::Timestamp;
use serde_json::json;

use crate::model::{AutoApply, Code, Diagnostic, Mode, Status};
use crate::service::edit::Edit;
use crate::service::records::{Approval, Job, Plan, PlanId, Settings};
use crate::service::workspaces::check_comment;
use crate::service::{Caller, Deed, Error, Result, Service};

impl Service {
    /// Approving twice is approving once.
    pub async fn plan_approve(
        &self,
        caller: &Caller,
        id: PlanId,
        revision: Option<&str>,
        comment: String,
    ) -> Result<Plan> {
        let (mut edit, mut plan) = self.edit_plan(caller, Deed::Approve, id).await?;
        check_comment("comment", &comment)?;
        plan.check_revision(revision)?;
        let has_approved = plan.approvals.iter().any(|approval| approval.subject == caller.subject);
        if has_approved && matches!(plan.status, Status::Applying | Status::Applied) {
            return Ok(plan);
        }
        plan.check_approvable(&edit.workspace.settings, &caller.subject)?;
        if has_approved {
            return Ok(plan);
        }
        edit.audit("plan.approve", id, json!({"comment": comment})).await?;
        plan.approvals.push(Approval { subject: caller.subject.clone(), comment, time: Timestamp::now() });
        if plan.status == Status::Planned && edit.is_approved(&plan) {
            edit.approve_and_go_on(&mut plan).await?;
        } else {
            edit.save_progress(&mut plan).await?;
        }
        edit.commit().await?;
        Ok(plan)
    }

    pub async fn plan_reject(&self, caller: &Caller, id: PlanId, comment: String) -> Result<Plan> {
        let (mut edit, mut plan) = self.edit_plan(caller, Deed::Approve, id).await?;
        check_comment("comment", &comment)?;
        if plan.status == Status::Rejected {
            return Ok(plan);
        }
        plan.check_open("rejected")?;
        edit.audit("plan.reject", id, json!({"comment": comment})).await?;
        plan.rejection = Some(Approval { subject: caller.subject.clone(), comment, time: Timestamp::now() });
        edit.transition(&mut plan, Status::Rejected).await?;
        edit.commit().await?;
        Ok(plan)
    }

    /// An apply that may have sent a batch goes on until it knows what it wrote, and stops before the next.
    pub async fn plan_cancel(&self, caller: &Caller, id: PlanId) -> Result<Plan> {
        let (mut edit, mut plan) = self.edit_plan(caller, Deed::View, id).await?;
        caller.may_on_plan(plan.deed_to_cancel(), &plan)?;
        edit.cancel(&mut plan).await?;
        edit.commit().await?;
        Ok(plan)
    }
}

impl Plan {
    /// The approvals that count under today's settings.
    pub fn valid_approvals(&self, settings: &Settings) -> usize {
        self.approvals
            .iter()
            .filter(|approval| settings.allow_self_approval || !self.authors.contains(&approval.subject))
            .count()
    }

    pub(in crate::service) fn deed_to_cancel(&self) -> Deed {
        if self.status == Status::Applying { Deed::Apply } else { Deed::Plan }
    }

    /// `read` is the revision that the caller has looked at, if they say.
    pub(in crate::service) fn check_revision(&self, read: Option<&str>) -> Result<()> {
        if read.is_none() || read == self.revision().as_deref() {
            return Ok(());
        }
        let message = "the plan is not at that revision, as happens when the database is restored; read it again";
        Err(Error::conflict("revision_mismatch", message))
    }

    pub(in crate::service) fn check_approvable(&self, settings: &Settings, subject: &str) -> Result<()> {
        self.check_open("approved")?;
        if !settings.allow_self_approval && self.authors.contains(subject) {
            return Err(Error::SelfApproval);
        }
        Ok(())
    }

    pub(in crate::service) fn check_cancelable(&self) -> Result<()> {
        if self.status.is_running() || self.status.is_open() { Ok(()) } else { Err(self.wrong_status("canceled")) }
    }

    /// `verb` is what is to be done to it: "approved".
    pub(in crate::service) fn check_open(&self, verb: &str) -> Result<()> {
        match self.status {
            _ if self.speculative => Err(Error::conflict(
                "speculative_plan",
                format!("a speculative plan is only to look at, and cannot be {verb}"),
            )),
            Status::Planned | Status::Approved => Ok(()),
            Status::Stale => Err(Error::Conflict {
                code: "plan_stale",
                message: format!("the plan is stale, so it cannot be {verb}; make a new one"),
                diagnostics: self.diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).cloned().collect(),
            }),
            _ => Err(self.wrong_status(verb)),
        }
    }

    pub(in crate::service) fn wrong_status(&self, verb: &str) -> Error {
        Error::conflict("wrong_status", format!("the plan's status is {}, so it cannot be {verb}", self.status))
    }

    fn applies_itself(&self, setting: AutoApply) -> bool {
        let is_wanted =
            setting == AutoApply::Always || (setting == AutoApply::WithoutDeletes && self.summary().delete == 0);
        is_wanted && self.mode == Mode::Normal && !self.adopt && !(self.hold && self.approvals.is_empty())
    }
}

impl Edit {
    pub(in crate::service) fn is_approved(&self, plan: &Plan) -> bool {
        plan.valid_approvals(&self.workspace.settings) >= self.workspace.settings.required_approvals as usize
    }

    /// Canceling twice is canceling once.
    pub(in crate::service) async fn cancel(&mut self, plan: &mut Plan) -> Result<()> {
        if plan.canceled_by.is_some() {
            return Ok(());
        }
        plan.check_cancelable()?;
        plan.canceled_by = Some(self.subject.clone());
        self.audit("plan.cancel", plan.id, json!({"status": plan.status})).await?;
        if plan.status == Status::Applying {
            return self.cancel_apply(plan).await;
        }
        self.tx.job_revoke(&Job::Plan { plan: plan.id }).await?;
        self.transition(plan, Status::Canceled).await
    }

    /// Marks the plan approved, and starts its apply if `auto_apply` says so.
    pub(super) async fn approve_and_go_on(&mut self, plan: &mut Plan) -> Result<()> {
        self.transition(plan, Status::Approved).await?;
        if !plan.applies_itself(self.workspace.settings.auto_apply) {
            return Ok(());
        }
        match self.start_apply(plan, crate::service::edit::SYSTEM.to_owned()).await {
            Err(refusal @ Error::Conflict { .. }) => {
                let warning = Diagnostic::warning(Code::Interrupted, "the plan did not start to apply by itself");
                plan.diagnostics.push(warning.detail(format!("At the time, {refusal}")));
                self.save(plan).await
            }
            started => started,
        }
    }

    /// After the rules for approval have changed. It starts no apply: nobody has approved anything just now.
    pub(in crate::service) async fn recount_approvals(&mut self) -> Result<()> {
        for mut plan in self.tx.plans_open(self.workspace.id).await? {
            let status = if self.is_approved(&plan) { Status::Approved } else { Status::Planned };
            if status != plan.status {
                self.transition(&mut plan, status).await?;
            }
        }
        Ok(())
    }
}
