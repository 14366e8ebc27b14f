//! One key through time, and through each workspace that has had it.

use std::sync::Arc;

use jiff::Timestamp;

use crate::app::App;
use crate::app::access::checked::{Checked, may};
use crate::app::consul::secrecy::{Secrecy, ShownChange};
use crate::app::error::Result;
use crate::app::paging::{Page, PageRequest};
use crate::domain::{Plan, Workspace};
use crate::model::Change;
use crate::store::Moment;

pub struct HistoryEntry {
    pub serial: u64,
    pub time: Timestamp,
    /// `None` for drift.
    pub plan: Option<Plan>,
    pub change: ShownChange,
}

/// A time in which one workspace had the key: the serials of its state after `since`, up to and with `until`.
struct Tenure {
    workspace: Workspace,
    since: i64,
    until: i64,
}

/// A cursor's serial is lowered by this much for each earlier tenure, so that one pair of numbers orders them all.
const SERIALS_IN_A_TENURE: i64 = 1 << 40;
const MOST_TENURES: usize = 100;

/// The changes of one path, newest first. A path that is in several datacenters has an entry for each.
pub(super) async fn of_key(
    app: &App,
    workspace: &Checked<may::View>,
    path: &str,
    with_drift: bool,
    page: &PageRequest,
) -> Result<Page<HistoryEntry>> {
    let own_secrecy = Secrecy::of(&app.store, workspace).await?;
    let cursor = page.before_pair()?;
    let mut found = Vec::new();
    for (number, Tenure { workspace, since, until }) in (0..).zip(tenures(app, workspace, path).await?) {
        let secrecy = [&own_secrecy, &Secrecy::of(&app.store, &workspace).await?];
        let offset = number * SERIALS_IN_A_TENURE;
        let mut before = (cursor.0.saturating_add(offset), cursor.1).min((until, i64::MAX));
        while found.len() < page.to_fetch() && before.0 > since {
            let moments = app.store.read().history_before(workspace.id, path, with_drift, before).await?;
            let Some(last) = moments.last() else { break };
            before = last.place;
            for moment in moments {
                if moment.may_have_touched && moment.place.0 > since && found.len() < page.to_fetch() {
                    let entries = entries_of(app, &moment, path, secrecy).await?;
                    found.extend((!entries.is_empty()).then_some(((moment.place.0 - offset, moment.place.1), entries)));
                }
            }
        }
    }
    let Page { items, next, place } = page.fill(found, |((serial, number), _)| format!("{serial} {number}"));
    Ok(Page { items: items.into_iter().flat_map(|(_, entries)| entries).collect(), next, place })
}

/// Newest first. The last is what the workspace itself had at the path before the key was handed to it, if anything.
async fn tenures(app: &App, own: &Workspace, path: &str) -> Result<Vec<Tenure>> {
    let mut db = app.store.read();
    let mut tenures = Vec::new();
    let mut next = Some((own.clone(), i64::MAX));
    while let Some((workspace, until)) = next.take()
        && tenures.len() < MOST_TENURES
    {
        let inheritance = db.blob_or_empty(workspace.id, workspace.inheritance).await?;
        let is_unfollowed =
            |serial: i64| tenures.iter().all(|it: &Tenure| (it.workspace.id, it.since) != (workspace.id, serial));
        let mut arrivals = inheritance.arrivals.iter().rev().filter(|arrival| arrival.paths.contains(path));
        let arrival = arrivals.find(|arrival| arrival.serial as i64 <= until && is_unfollowed(arrival.serial as i64));
        if let Some(arrival) = arrival {
            next = db.workspace_on_record(arrival.giver).await?.map(|giver| (giver, arrival.giver_serial as i64));
        }
        tenures.push(Tenure { since: arrival.map_or(-1, |arrival| arrival.serial as i64), until, workspace });
    }
    let earliest = tenures.iter().filter(|it| it.workspace.id == own.id).map(|it| it.since).min();
    tenures.extend(earliest.filter(|since| *since > 0).map(|until| Tenure {
        workspace: own.clone(),
        since: -1,
        until,
    }));
    Ok(tenures)
}

async fn entries_of(app: &App, moment: &Moment, path: &str, [own, theirs]: [&Secrecy; 2]) -> Result<Vec<HistoryEntry>> {
    let (mut db, (serial, number)) = (app.store.read(), moment.place);
    let plan = match moment.plan {
        Some(id) => db.plan_on_record(id).await?,
        None => None,
    };
    let script = match &plan {
        Some(plan) => db.script(plan).await?,
        None => Arc::new(db.sighting(number).await?),
    };
    let first = script.changes.partition_point(|change| *change.key.path < *path);
    let changes = script.changes[first..].iter().take_while(|change| *change.key.path == *path);
    let happened = changes.filter(|change| plan.as_ref().is_none_or(|plan| plan.has_applied(&plan.written(), change)));
    let entry = |change: &Change| HistoryEntry {
        serial: serial as u64,
        time: plan.as_ref().map_or(moment.time, Plan::ended_at),
        plan: plan.clone(),
        change: if own.hides(&change.key) { own } else { theirs }.show(change, plan.is_some()),
    };
    Ok(happened.map(entry).collect())
}
