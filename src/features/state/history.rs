//! One key through time.

use std::sync::Arc;

use jiff::Timestamp;

use crate::app::App;
use crate::app::access::checked::{Checked, may};
use crate::app::consul::secrecy::{Secrecy, ShownChange};
use crate::app::error::Result;
use crate::app::paging::{Page, PageRequest};
use crate::domain::Plan;
use crate::store::Moment;

pub struct HistoryEntry {
    pub serial: u64,
    pub time: Timestamp,
    /// `None` for drift.
    pub plan: Option<Plan>,
    pub change: ShownChange,
}

/// The changes of one path, newest first. A path that is in several datacenters has an entry for each.
pub(super) async fn of_key(
    app: &App,
    workspace: &Checked<may::View>,
    path: &str,
    with_drift: bool,
    page: &PageRequest,
) -> Result<Page<HistoryEntry>> {
    let secrecy = Secrecy::of(&app.store, workspace).await?;
    let mut found = Vec::new();
    let mut before = page.before_pair()?;
    while found.len() < page.to_fetch() {
        let moments = app.store.read().history_before(workspace.id, path, with_drift, before).await?;
        let Some(last) = moments.last() else { break };
        before = last.place;
        for moment in moments {
            if moment.may_have_touched && found.len() < page.to_fetch() {
                let entries = entries_of(app, &moment, path, &secrecy).await?;
                found.extend((!entries.is_empty()).then_some((moment.place, entries)));
            }
        }
    }
    let Page { items, next, place } = page.fill(found, |((serial, number), _)| format!("{serial} {number}"));
    Ok(Page { items: items.into_iter().flat_map(|(_, entries)| entries).collect(), next, place })
}

async fn entries_of(app: &App, moment: &Moment, path: &str, secrecy: &Secrecy) -> Result<Vec<HistoryEntry>> {
    let (mut db, (serial, number)) = (app.store.read(), moment.place);
    let plan = match moment.plan {
        Some(id) => db.plan(id).await?,
        None => None,
    };
    let script = match &plan {
        Some(plan) => db.script(plan).await?,
        None => Arc::new(db.sighting(number).await?),
    };
    let first = script.changes.partition_point(|change| *change.key.path < *path);
    let changes = script.changes[first..].iter().take_while(|change| *change.key.path == *path);
    let happened = changes.filter(|change| plan.as_ref().is_none_or(|plan| plan.has_applied(&plan.written(), change)));
    let entry = |change| HistoryEntry {
        serial: serial as u64,
        time: plan.as_ref().map_or(moment.time, Plan::ended_at),
        plan: plan.clone(),
        change: secrecy.show(change, plan.is_some()),
    };
    Ok(happened.map(entry).collect())
}
