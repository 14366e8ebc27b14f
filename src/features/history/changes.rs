//! Every key that an apply has written, in any workspace, newest first.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

use crate::app::App;
use crate::app::access::Caller;
use crate::app::access::checked::may_read_deleted;
use crate::app::consul::secrecy::{Secrecy, ShownChange};
use crate::app::error::{Error, Result};
use crate::app::names::given_workspaces;
use crate::app::paging::{Page, PageRequest};
use crate::domain::{Permission, Plan, PlanId, Workspace, WorkspaceId};
use crate::store::AppliedAt;

#[derive(Clone, Default, serde::Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ChangesQuery {
    /// Names or globs, with commas between. A renamed workspace matches by today's name, and by the one it had then.
    pub workspaces: Option<String>,
    /// What the path starts with.
    pub prefix: Option<String>,
    #[param(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    #[param(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
}

pub struct WrittenKey {
    pub time: Timestamp,
    pub workspace: Arc<Workspace>,
    pub plan: Arc<Plan>,
    pub change: ShownChange,
    /// Its place among the plan's changes.
    index: usize,
}

/// From the workspaces that the caller may view, and the deleted ones that they may audit.
pub async fn list(app: &App, caller: &Caller, query: &ChangesQuery, page: &PageRequest) -> Result<Page<WrittenKey>> {
    let since = query.since.unwrap_or(Timestamp::MIN);
    let until = query.until.unwrap_or(Timestamp::MAX);
    if since > until {
        return Err(Error::Unreadable("since must not be later than until".to_owned()));
    }
    let names = given_workspaces(query.workspaces.as_deref())?;
    let prefix = query.prefix.as_deref().unwrap_or_default();
    let mut db = app.store.read();
    let mut known: HashMap<WorkspaceId, Option<(Arc<Workspace>, Secrecy)>> = HashMap::new();
    let mut found = Vec::new();
    // The page before may have ended within a plan.
    let mut applies = Vec::new();
    let mut last = (until, PlanId(Uuid::max()));
    if let Some((time, plan, index)) = page.after_written_key()? {
        applies.extend(db.history_entry(time, plan).await?.map(|applied| (applied, index + 1)));
        last = (time, plan);
    }
    loop {
        for (AppliedAt { time, workspace: id, plan }, first) in applies {
            if found.len() >= page.to_fetch() {
                break;
            }
            if let Entry::Vacant(unknown) = known.entry(id) {
                unknown.insert(readable(app, caller, id).await?);
            }
            let Some((workspace, secrecy)) = &known[&id] else { continue };
            if names.as_ref().is_some_and(|it| !it.matches(&workspace.name) && !it.matches(workspace.name_at(time))) {
                continue;
            }
            let Some(plan) = db.plan_on_record(plan).await?.map(Arc::new) else { continue };
            let script = db.script(&plan).await?;
            let written = plan.written();
            let changes = script.changes.iter().enumerate().skip(first).filter(|(_, change)| {
                change.action.writes() && plan.has_applied(&written, change) && change.key.path.starts_with(prefix)
            });
            for (index, change) in changes.take(page.to_fetch() - found.len()) {
                let change = secrecy.show(change, true);
                found.push(WrittenKey { time, workspace: workspace.clone(), plan: plan.clone(), change, index });
            }
        }
        if found.len() >= page.to_fetch() {
            break;
        }
        let next = db.history_anywhere_before(since, last.0, last.1).await?;
        let Some(oldest) = next.last() else { break };
        last = (oldest.time, oldest.plan);
        applies = next.into_iter().map(|applied| (applied, 0)).collect();
    }
    Ok(page.fill(found, |key| format!("{} {} {}", key.time.as_millisecond(), key.plan.id, key.index)))
}

async fn readable(app: &App, caller: &Caller, id: WorkspaceId) -> Result<Option<(Arc<Workspace>, Secrecy)>> {
    let mut db = app.store.read();
    let Some(workspace) = db.workspace_on_record(id).await? else { return Ok(None) };
    let may_read = match workspace.deleted_at {
        Some(_) => may_read_deleted(&mut db, caller, &workspace.name).await?,
        None => caller.can(Permission::View, &workspace.name),
    };
    if !may_read {
        return Ok(None);
    }
    let secrecy = Secrecy::of(&app.store, &workspace).await?;
    Ok(Some((workspace.into(), secrecy)))
}
