//! Reading plans, and waiting for them.

use std::sync::Arc;
use std::time::Duration;

use crate::model::{Action, Change, OutputChange, Script, Status};
use crate::service::records::{Plan, PlanId, Workspace};
use crate::service::secrecy::{show_output, withhold_source_lines};
use crate::service::{Caller, Deed, Error, Page, PageRequest, PlanFilter, Result, Service, ShownChange};
use crate::store::Signal;

pub struct PlanView {
    pub plan: Plan,
    pub workspace: Workspace,
    /// Every output, changed or not. A sensitive one has stand-ins for its values.
    pub outputs: Vec<OutputChange>,
    pub url: String,
}

#[derive(Clone, Default)]
pub struct ChangeFilter {
    pub action: Option<Action>,
    pub prefix: String,
    /// Text that the path holds, in any letter case.
    pub search: String,
    pub drift: Option<bool>,
}

impl Service {
    /// Holds the answer for up to `wait` while the plan is queued, planning or applying.
    pub async fn plan(&self, caller: &Caller, id: PlanId, wait: Duration) -> Result<PlanView> {
        let concerns_plan = |signal: &Signal| signal.is_about(id);
        let has_settled = || async { Ok(!self.find_plan(caller, Deed::View, id).await?.status.is_running()) };
        self.wait_until(wait, concerns_plan, has_settled).await?;
        self.plan_view(self.find_plan(caller, Deed::View, id).await?).await
    }

    /// Newest first.
    pub async fn plans(
        &self,
        caller: &Caller,
        name: &str,
        filter: PlanFilter,
        page: &PageRequest,
    ) -> Result<Page<PlanView>> {
        let workspace = self.find_workspace(caller, Deed::View, name).await?;
        let plans =
            self.store().read().plans_before(workspace.id, filter, page.before_number()?, page.to_fetch()).await?;
        let Page { items: plans, next } = page.fill_numbered(plans);
        let mut items = Vec::new();
        for plan in plans {
            items.push(self.plan_view_in(workspace.clone(), plan).await?);
        }
        Ok(Page { items, next })
    }

    /// The plans that lack an approval which the caller could give, newest first.
    pub async fn plans_awaiting(&self, caller: &Caller) -> Result<Vec<PlanView>> {
        let mut views = Vec::new();
        for plan in self.store().read().plans_open_anywhere().await? {
            if plan.status == Status::Planned && caller.can(Deed::Approve, &plan.workspace) {
                views.push(self.plan_view(plan).await?);
            }
        }
        views.retain(|view| view.may_approve(caller).is_ok());
        Ok(views)
    }

    /// In path order.
    pub async fn plan_changes(
        &self,
        caller: &Caller,
        id: PlanId,
        filter: &ChangeFilter,
        page: &PageRequest,
    ) -> Result<Page<ShownChange>> {
        let plan = self.find_plan(caller, Deed::View, id).await?;
        let (script, made) = (self.script(&plan).await?, plan.made());
        let secrecy = self.secrecy(&self.workspace_of(&plan).await?).await?;
        let start = page.after_key()?.map_or(0, |after| script.changes.partition_point(|change| change.key <= after));
        let changes = page.fill_keyed(filter.select(&script.changes[start..]), |change| &change.key)?;
        Ok(changes.map(|change| secrecy.show(change, plan.has_applied(&made, change))))
    }

    pub async fn plan_view(&self, plan: Plan) -> Result<PlanView> {
        self.plan_view_in(self.workspace_of(&plan).await?, plan).await
    }

    pub async fn plan_view_in(&self, workspace: Workspace, mut plan: Plan) -> Result<PlanView> {
        // The globs may be newer than the plan.
        withhold_source_lines(&workspace.settings, &mut plan.diagnostics);
        let outputs = plan.outcome.as_ref().and_then(|outcome| outcome.outputs);
        let outputs = self.store().read().blob_or_empty(workspace.id, outputs).await?;
        Ok(PlanView {
            url: self.plan_url(plan.id),
            plan,
            workspace,
            outputs: outputs.iter().map(show_output).collect(),
        })
    }

    pub(in crate::service) async fn script(&self, plan: &Plan) -> Result<Arc<Script>> {
        Ok(self
            .store()
            .read()
            .blob_or_empty(plan.workspace_id, plan.outcome.as_ref().map(|outcome| outcome.script))
            .await?)
    }

    pub(in crate::service) async fn workspace_of(&self, plan: &Plan) -> Result<Workspace> {
        self.store().read().workspace(plan.workspace_id).await?.ok_or_else(|| Error::not_found("plan", plan.id))
    }
}

/// Each of these gives the refusal that the action itself would, so a page can say why a button is off.
impl PlanView {
    pub fn may_approve(&self, caller: &Caller) -> Result<()> {
        self.plan
            .check_approvable(&self.workspace.settings, &caller.subject)
            .and(caller.may_on_plan(Deed::Approve, &self.plan))?;
        if self.plan.approvals.iter().any(|approval| approval.subject == caller.subject) {
            return Err(Error::conflict("wrong_status", "you have approved this plan"));
        }
        Ok(())
    }

    pub fn may_reject(&self, caller: &Caller) -> Result<()> {
        self.plan.check_open("rejected").and(caller.may_on_plan(Deed::Approve, &self.plan))
    }

    pub fn may_apply(&self, caller: &Caller) -> Result<()> {
        self.plan.check_open("applied").and(caller.may_on_plan(Deed::Apply, &self.plan))?;
        self.plan.check_appliable(&self.workspace)
    }

    pub fn may_cancel(&self, caller: &Caller) -> Result<()> {
        self.plan.check_cancelable().and(caller.may_on_plan(self.plan.deed_to_cancel(), &self.plan))
    }

    pub fn may_revert(&self, caller: &Caller) -> Result<()> {
        if self.workspace.last_apply.as_ref().is_none_or(|last| last.plan != self.plan.id) {
            return Err(Error::conflict("not_revertible", "only the workspace's last apply can be reverted"));
        }
        caller.may_on_plan(Deed::Plan, &self.plan)
    }
}

impl ChangeFilter {
    pub(in crate::service) fn select<'a>(&self, changes: &'a [Change]) -> impl Iterator<Item = &'a Change> {
        let search = self.search.to_lowercase();
        changes.iter().filter(move |change| {
            self.action.is_none_or(|action| action == change.action)
                && self.drift.is_none_or(|drift| drift == change.drift)
                && change.key.path.starts_with(&self.prefix)
                && (search.is_empty() || change.key.path.to_lowercase().contains(&search))
        })
    }
}
