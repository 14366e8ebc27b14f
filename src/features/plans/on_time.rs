//! What happens to a plan at a chosen time: its apply, and the release of its overrides.
//!
//! Each job reads the time from the plan under the workspace's lock, so it acts once however many servers run it.

use std::time::Duration;

use jiff::Timestamp;

use crate::app::App;
use crate::app::access::checked::{CheckedPlan, may};
use crate::app::error::{Error, Result};
use crate::domain::apply::gates::Applier;
use crate::domain::apply::schedule::{LONGEST_DELAY, Timing};
use crate::domain::apply::scheduling;
use crate::domain::jobs::follow_ups::{ApplyOnTime, ReleaseOnTime};
use crate::domain::workspace::expiring::{self, Release};
use crate::domain::{Plan, Refusal};
use crate::edit::{self, Locked, hand_over};
use crate::jobs::Run;
use crate::jobs::next::Next;
use crate::model::retry::{doubling, nth_pause};
use crate::store::Lease;

/// While a blocker that clears by itself holds up a scheduled start.
pub const LOOK_AGAIN: Duration = Duration::from_secs(2);

pub async fn schedule(
    app: &App,
    plan: &CheckedPlan<may::ApplyOverride>,
    revision: Option<&str>,
    at: Timestamp,
) -> Result<()> {
    let mut locked = lock_to_apply(app, plan).await?;
    check_time(app, at, locked.edit.now)?;
    locked.edit.plan(plan.id())?.check_revision(revision)?;
    scheduling::schedule(&mut locked.edit, plan.id(), at)?;
    locked.commit().await.map(drop)
}

pub async fn unschedule(app: &App, plan: &CheckedPlan<may::ApplyOverride>) -> Result<()> {
    let mut locked = lock_to_apply(app, plan).await?;
    if let Plan { rollout: Some(id), schedule: None, .. } = *locked.edit.plan(plan.id())?
        && locked.tx.rollout(id).await?.is_some_and(|rollout| rollout.scheduled.is_some())
    {
        return Err(Error::conflict(
            "wrong_status",
            format!("the time is that of rollout {id}, so unschedule the rollout"),
        ));
    }
    scheduling::unschedule(&mut locked.edit, plan.id())?;
    locked.commit().await.map(drop)
}

/// What is to be started at `at` is pruned when the retention has passed, counted from `kept_since`.
pub fn check_time(app: &App, at: Timestamp, kept_since: Timestamp) -> Result<()> {
    let pruned_at = kept_since.checked_add(app.plan_retention).unwrap_or(Timestamp::MAX);
    if at < Timestamp::now() - LONGEST_DELAY {
        Err(Error::field("at", "has passed already"))
    } else if at > pruned_at - LONGEST_DELAY {
        Err(Error::field("at", format!("is too late, since the plan is kept only until {pruned_at:.0}")))
    } else {
        Ok(())
    }
}

async fn lock_to_apply(app: &App, plan: &CheckedPlan<may::ApplyOverride>) -> Result<Locked<'static>> {
    let locked = edit::lock_plan(app, plan).await?;
    let current = locked.edit.plan(plan.id())?;
    plan.caller().may(current.kind.goal().permission_to_apply(), &current.workspace)?;
    Ok(locked)
}

impl Run for ApplyOnTime {
    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        let id = self.plan;
        let Some(seen) = app.store.read().plan(id).await? else { return Ok(Next::Done) };
        if let Some(schedule) = seen.schedule.as_ref().filter(|it| it.timing(Timestamp::now()) == Timing::Due) {
            match hand_over::move_keys(app, &seen, Applier::Schedule(&schedule.by)).await {
                // The start is then refused too, and says why.
                Ok(()) | Err(Error::Rule(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let mut locked = edit::lock_plan_for_job(app, lease, &seen).await?;
        let plan = locked.edit.plan(id)?;
        let (Some(schedule), true) = (plan.schedule.clone(), plan.status.is_open()) else { return Ok(Next::Done) };
        let mut next = Next::Done;
        match schedule.timing(locked.edit.now) {
            Timing::Early(wait) => return Ok(Next::Retry(wait)),
            Timing::Missed(why) => scheduling::miss(&mut locked.edit, id, schedule.at, &format!("The reason: {why}."))?,
            Timing::Due => {
                let around = locked.surroundings(id).await?;
                match locked.start_apply(id, &around, Applier::Schedule(&schedule.by)).await {
                    Err(Error::Rule(Refusal::Blocked(blocker))) if scheduling::waits_out(&schedule, &blocker) => {
                        next = Next::Retry(LOOK_AGAIN);
                    }
                    Err(Error::Rule(refusal)) => {
                        scheduling::miss(&mut locked.edit, id, schedule.at, &scheduling::reason(&refusal))?
                    }
                    started => started?,
                }
            }
        }
        locked.commit().await.map(|_| next)
    }
}

impl Run for ReleaseOnTime {
    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        let id = self.plan;
        let Some(seen) = app.store.read().plan(id).await? else { return Ok(Next::Done) };
        let mut locked = edit::lock_plan_for_job(app, lease, &seen).await?;
        if let Some(last) = locked.edit.plan(id)?.expiry.and_then(|expiry| expiry.release)
            && let Some(last) = locked.tx.plan(last).await?
        {
            locked.edit.include(last);
        }
        let is_held = locked.tx.state(&locked.edit.workspace).await?.overrides.values().any(|held| held.plan == id.0);
        let release = expiring::release(&mut locked.edit, id, is_held)?;
        locked.commit().await?;
        Ok(match release {
            Release::After(wait) => Next::Retry(wait),
            Release::UnderWay => {
                Next::Retry(nth_pause(doubling(Duration::from_secs(1), Duration::from_mins(5)), lease.retries))
            }
            Release::Over => Next::Done,
        })
    }
}
