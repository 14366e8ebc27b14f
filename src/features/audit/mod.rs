//! Reading the audit log: who did what.

pub mod json;
pub mod page;
pub mod routes;

use std::collections::HashMap;

use jiff::Timestamp;

use crate::app::App;
use crate::app::access::Caller;
use crate::app::error::{Error, Result};
use crate::app::names::given_workspaces;
use crate::app::paging::{Page, PageRequest};
use crate::domain::{Permission, PlanId};
use crate::store::AuditFilter;
use crate::store::records::AuditEntry;

#[derive(Clone, Default, serde::Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    pub workspace: Option<String>,
    /// A glob of workspaces' names.
    pub workspaces: Option<String>,
    pub subject: Option<String>,
    /// Such as `plan.apply`, or `plan` for all that start so.
    pub action: Option<String>,
    #[param(value_type = Option<String>, format = Uuid)]
    pub plan: Option<PlanId>,
    /// The start of an id, as the dashboard shows one.
    #[serde(skip)]
    pub short_id: Option<String>,
    #[param(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    #[param(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
}

impl AuditQuery {
    fn filter(&self) -> Result<AuditFilter> {
        let Self { workspace, subject, action, plan, short_id, since, until, workspaces: _ } = self.clone();
        if since.zip(until).is_some_and(|(since, until)| since > until) {
            return Err(Error::Unreadable("since must not be later than until".to_owned()));
        }
        let action = action.map(|action| action.trim_end_matches(".*").to_owned());
        let is_target_short = short_id.is_some();
        let target = short_id.or(plan.map(|id| id.to_string()));
        Ok(AuditFilter { workspace, subject, target, is_target_short, action, since, until })
    }
}

/// Newest first, from the workspaces where the caller is admin or auditor. That does not reach an earlier workspace
/// which had the same name.
async fn list(app: &App, caller: &Caller, query: &AuditQuery, page: &PageRequest) -> Result<Page<AuditEntry>> {
    caller.may_read_audit()?;
    let filter = &query.filter()?;
    let names = given_workspaces(query.workspaces.as_deref())?;
    let audits_server = caller.can_audit_server();
    let sees_all = audits_server && names.is_none();
    let births = if sees_all { HashMap::new() } else { app.store.read().audit_births().await? };
    let is_visible = |seq: i64, workspace: Option<&str>| {
        let is_own =
            |name: &str| caller.can(Permission::Audit, name) && births.get(name).is_none_or(|birth| seq >= *birth);
        let is_wanted = names.as_ref().is_none_or(|names| workspace.is_some_and(|name| names.matches(name)));
        is_wanted && (audits_server || workspace.is_some_and(is_own))
    };
    let mut visible = Vec::new();
    let mut before = page.before_number()?;
    while visible.len() < page.to_fetch() {
        let entries = app.store.read().audit_before(filter, before, PageRequest::MAX_LIMIT).await?;
        let Some((last, _)) = entries.last() else { break };
        before = *last;
        visible.extend(entries.into_iter().filter(|(seq, entry)| is_visible(*seq, entry.workspace.as_deref())));
    }
    let total = async {
        let mut total = 0;
        if sees_all {
            total = app.store.read().audit_count(filter, 0).await?;
        }
        for (name, birth) in births.iter().filter(|(name, birth)| is_visible(**birth, Some(name))) {
            if filter.workspace.as_ref().is_none_or(|wanted| wanted == name) {
                let own = AuditFilter { workspace: Some(name.clone()), ..filter.clone() };
                total += app.store.read().audit_count(&own, if audits_server { 0 } else { *birth }).await?;
            }
        }
        Ok(total)
    };
    page.fill_numbered(visible).counted(total).await
}
