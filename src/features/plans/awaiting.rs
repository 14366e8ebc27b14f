//! The plans that wait for one person. It reads them, newest first, only until a page is full.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;

use crate::app::App;
use crate::app::access::Caller;
use crate::app::error::Result;
use crate::app::paging::{Page, PageRequest};
use crate::domain::apply::gates::{self, Applier};
use crate::domain::plan::review;
use crate::domain::{Permission, Plan, PlanId};
use crate::edit::surroundings;
use crate::model::Status;
use crate::store::OpenPlan;

/// Each further reading takes four times as many, since it reads the earlier stages again.
const READ_FIRST: usize = 256;

pub struct Awaiting {
    pub page: Page<Arc<Plan>>,
    /// It also counts the older plans that were not read, and may turn out to be blocked.
    pub total: usize,
    /// How many of those there are.
    pub unread: usize,
}

/// The open plans that the caller's roles may let them approve or apply, newest first.
pub async fn candidates(app: &App, caller: &Caller) -> Result<Vec<OpenPlan>> {
    let mut open = app.store.read().plans_open_anywhere().await?;
    open.retain(|plan| {
        let can = |permission| caller.can(permission, &plan.workspace);
        if plan.is_approved {
            can(Permission::Apply) || can(Permission::ApplyOverride)
        } else {
            can(Permission::Approve)
        }
    });
    Ok(open)
}

/// Those of the `candidates` that the caller could approve or apply now, and that are wanted. Unless it
/// `is_thorough` it reads only the newest, since thousands of blocked plans may stand before the next.
pub async fn among(
    app: &App,
    caller: &Caller,
    candidates: &[PlanId],
    page: &PageRequest,
    is_thorough: bool,
    is_wanted: impl Fn(&Plan) -> bool,
) -> Result<Awaiting> {
    let mut db = app.store.read();
    let mut found = Vec::new();
    let mut unread = candidates;
    let mut read_at_once = READ_FIRST;
    while !unread.is_empty() && found.len() < page.to_fetch() {
        let ids;
        (ids, unread) = unread.split_at(read_at_once.min(unread.len()));
        read_at_once *= 4;
        let mut plans = db.plans_among(ids).await?;
        plans.retain(|plan| is_wanted(plan));
        let places: HashMap<&PlanId, usize> = ids.iter().zip(0..).collect();
        plans.sort_by_cached_key(|plan| places[&plan.id]);
        let around = surroundings::surroundings_of_all(&mut db, &Vec::from_iter(plans.iter().map(Arc::as_ref))).await?;
        found.extend(plans.into_iter().filter(|plan| {
            around.order.get(&plan.workspace).is_some_and(|workspace| match plan.status {
                Status::Planned => review::may_approve(workspace, plan, caller).is_ok(),
                _ => gates::may_apply(workspace, plan, &around, Applier::Person(caller), Timestamp::now()).is_ok(),
            })
        }));
        if !is_thorough {
            break;
        }
    }
    let total = found.len() + unread.len();
    let page = page.of(found).counted(async { Ok(total) }).await?;
    Ok(Awaiting { page, total, unread: unread.len() })
}
