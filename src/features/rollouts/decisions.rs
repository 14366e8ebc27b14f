//! What people decide about a rollout. Each plan's own rules hold.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::making::{self, Member};
use super::on_time::StartOnTime;
use super::{RolloutView, obstacle_to_start, save, to_make_again};
use crate::app::App;
use crate::app::access::Caller;
use crate::app::error::{Error, Result};
use crate::app::names::check_comment;
use crate::domain::apply::schedule::Schedule;
use crate::domain::jobs::follow_ups::Conduct;
use crate::domain::plan::review;
use crate::domain::promotion::conducting;
use crate::domain::promotion::decision::{Decision, PassedOver};
use crate::domain::promotion::rollout::{self, Plans, Rollout, ScheduledStart, Start};
use crate::domain::{Goal, Permission, Plan, Refusal, RolloutId};
use crate::edit::many::Many;
use crate::edit::{self, surroundings};
use crate::features::plans::on_time::check_time;
use crate::features::rollouts;
use crate::model::{RolloutAction, RolloutStatus};
use crate::store::Tx;

/// Approves each plan that the caller may. It is refused only if that is none.
pub async fn approve(app: &App, caller: &Caller, id: RolloutId, revision: Option<&str>, comment: String) -> Result<()> {
    check_comment("comment", &comment)?;
    let view = rollouts::get(app, caller, id, Duration::ZERO).await?;
    check_decidable(&view, revision, "approved")?;
    if view.status == RolloutStatus::Done {
        return Err(wrong_status(view.status, "approved"));
    }
    let mut decision = Decision::new(RolloutAction::Approve, &caller.subject, comment.clone(), Timestamp::now());
    let mut refusal = None;
    for seen in view.plans().filter(|plan| plan.status.is_open() || plan.status.has_ended_badly()) {
        let Some(locked) = edit::lock_by_id(app, seen.workspace_id, &caller.subject).await? else { continue };
        let mut locked = locked.including(seen.id).await?;
        locked.edit.plan(seen.id)?.check_revision(seen.revision().as_deref())?;
        match review::approve(&mut locked.edit, seen.id, caller, comment.clone()) {
            Ok(()) => decision.workspaces.push(locked.commit().await?.name),
            Err(why) => {
                decision.passed_over.push(PassedOver { workspace: seen.workspace.clone(), why: why.to_string() });
                refusal = refusal.or(seen.status.is_open().then_some(why));
            }
        }
    }
    if decision.workspaces.is_empty() {
        return refusal.map_or(Ok(()), |refusal| Err(refusal.into()));
    }
    record_approval(app, caller, id, decision).await
}

/// Approving twice is approving once, unless the second brings a comment or reaches a plan that is new.
async fn record_approval(app: &App, caller: &Caller, id: RolloutId, decision: Decision) -> Result<()> {
    let mut many = Many::begin(app, &caller.subject).await?;
    let (mut rollout, plans) = read(&mut many.tx, caller, id).await?;
    let mut approvals = plans.iter().flat_map(|plan| &plan.approvals);
    let adds_an_approval = approvals.any(|given| given.subject == decision.by && given.time >= decision.at);
    let is_known = |earlier: &Decision| (&earlier.by, &earlier.comment) == (&decision.by, &decision.comment);
    if !adds_an_approval && (decision.comment.is_empty() || rollout.decisions.iter().any(is_known)) {
        return Ok(());
    }
    let passed_over = Vec::from_iter(decision.passed_over.iter().map(|passed| &passed.workspace));
    let detail = json!({"workspaces": decision.workspaces, "passed_over": passed_over, "comment": decision.comment});
    rollout.record(decision);
    save(many, &rollout, "rollout.approve", detail).await
}

/// If some plans have to be made again, it only does that, and the next start follows their review.
/// With `at`, the start waits for that time, and the gates are checked then.
pub async fn start(
    app: &App,
    caller: &Caller,
    id: RolloutId,
    revision: Option<&str>,
    comment: String,
    at: Option<Timestamp>,
) -> Result<()> {
    check_comment("comment", &comment)?;
    let mut many = Many::begin(app, &caller.subject).await?;
    let (mut rollout, plans) = read(&mut many.tx, caller, id).await?;
    let view = rollouts::as_seen_by(app, caller, rollout.clone(), plans.clone());
    check_decidable(&view, revision, "started")?;
    let now = Timestamp::now();
    let all = Vec::from_iter(plans.iter());
    let left = Vec::from_iter(plans.iter().filter(|plan| !rollout::is_through(plan)));
    if view.status == RolloutStatus::Done || (view.status == RolloutStatus::Running && rollout.start.is_some()) {
        may_apply_all(caller, &left)?;
        return if at.is_some() { Err(wrong_status(view.status, "scheduled")) } else { Ok(()) };
    }
    let around = surroundings::surroundings_of_all(&mut many.tx, &all).await?;
    rollout.end_halt(&plans, now);
    rollout.scheduled = None;
    let spoiled = to_make_again(&view, &all, &around);
    if !spoiled.is_empty() {
        may_plan_or_apply_all(caller, &spoiled)?;
        let members = spoiled.iter().map(|plan| Member::again(plan, caller)).collect();
        making::plan_members(&mut many, &rollout, members).await?;
        let workspaces = Vec::from_iter(spoiled.iter().map(|plan| plan.workspace.clone()));
        let detail = json!({"workspaces": workspaces, "comment": comment});
        rollout.record(Decision { workspaces, ..Decision::new(RolloutAction::Replan, &caller.subject, comment, now) });
        return save(many, &rollout, "rollout.replan", detail).await;
    }

    may_apply_all(caller, if left.is_empty() { &all } else { &left })?;
    if let Some(halt) = rollout.why_halted(&plans) {
        return Err(Error::conflict("wrong_status", halt.seen_by(caller).to_string()));
    }
    let start = Start::new(&caller.subject, &plans, now);
    if let Some(at) = at {
        check_time(app, at, rollout.created_at)?;
        let schedule = Schedule { at, by: caller.subject.clone(), since: now };
        rollout.scheduled = Some(ScheduledStart { schedule, start });
        many.tx.job_enqueue(&StartOnTime { rollout: id });
        rollout.record(Decision::new(RolloutAction::Schedule, &caller.subject, comment.clone(), now));
        return save(many, &rollout, "rollout.schedule", json!({"at": at, "comment": comment})).await;
    }
    if let Some((plan, blocker)) = obstacle_to_start(&rollout, &plans, &around) {
        return Err(Error::conflict(blocker.code(), format!("{}: {}", plan.workspace, blocker.seen_by(caller))));
    }
    rollout.start = Some(start);
    many.tx.job_enqueue(&Conduct);
    rollout.record(Decision::new(RolloutAction::Start, &caller.subject, comment.clone(), now));
    save(many, &rollout, "rollout.start", json!({"comment": comment})).await
}

/// Calls off a start that waits for its time. The rollout then waits for a person.
pub async fn unschedule(app: &App, caller: &Caller, id: RolloutId) -> Result<()> {
    let mut many = Many::begin(app, &caller.subject).await?;
    let (mut rollout, plans) = read(&mut many.tx, caller, id).await?;
    may_apply_all(caller, &Vec::from_iter(plans.iter().filter(|plan| !rollout::is_through(plan))))?;
    if rollout.start.is_some() {
        return Err(wrong_status(RolloutStatus::Running, "unscheduled"));
    }
    let Some(ScheduledStart { schedule, .. }) = rollout.scheduled.take() else { return Ok(()) };
    rollout.record(Decision::new(RolloutAction::Unschedule, &caller.subject, String::new(), Timestamp::now()));
    save(many, &rollout, "rollout.unschedule", json!({"at": schedule.at})).await
}

/// Cancels the plans that have not started. An apply or a verification that has started goes on.
pub(super) async fn cancel(app: &App, caller: &Caller, id: RolloutId, comment: String) -> Result<()> {
    check_comment("comment", &comment)?;
    let mut many = Many::begin(app, &caller.subject).await?;
    let (mut rollout, plans) = read(&mut many.tx, caller, id).await?;
    if rollout.status(&plans) == RolloutStatus::Done {
        return Err(wrong_status(RolloutStatus::Done, "canceled"));
    }
    let left: Vec<&Plan> = plans.iter().filter(|plan| !rollout::is_through(plan)).collect();
    may_plan_or_apply_all(caller, &left)?;
    if rollout.canceled_by.is_some() {
        return Ok(());
    }
    for plan in left {
        let Some(mut locked) = many.lock_plan(plan).await? else { continue };
        let status = locked.edit.plan(plan.id)?.status;
        if status.is_being_made() || status.is_open() {
            review::cancel(&mut locked.edit, plan.id)?;
        }
        locked.commit().await?;
    }
    let now = Timestamp::now();
    // A failure that nobody has recorded yet must not go with the rollout.
    if let Some(halt) = rollout.halt_at_a_plan(&plans) {
        rollout.halt(halt, now);
    }
    rollout.cancel(Decision::new(RolloutAction::Cancel, &caller.subject, comment.clone(), now));
    save(many, &rollout, "rollout.cancel", json!({"comment": comment})).await
}

async fn read(tx: &mut Tx, caller: &Caller, id: RolloutId) -> Result<(Rollout, Plans)> {
    let rollout = tx.rollout(id).await?;
    let plans = tx.rollout_plans(id).await?;
    match rollout {
        Some(rollout) if rollouts::is_visible(caller, &plans) => Ok((rollout, plans)),
        _ => Err(Error::not_found("rollout", id)),
    }
}

/// These three say why a button is off, as far as the plans that the caller may view can tell.
pub(super) fn may_approve(view: &RolloutView, caller: &Caller) -> Result<()> {
    check_decidable(view, None, "approved")?;
    let open = view.plans().filter(|plan| plan.status.is_open());
    let verdicts = open.filter_map(|plan| Some(review::may_approve(view.workspace_of(plan)?, plan, caller)));
    let mut refusals = Vec::new();
    for verdict in verdicts {
        let Err(refusal) = verdict else { return Ok(()) };
        refusals.push(refusal);
    }
    if refusals.contains(&Refusal::AlreadyApproved) {
        return Err(Error::conflict("wrong_status", "you have approved each plan that you may"));
    }
    Err(refusals.into_iter().next().map_or(Error::conflict("wrong_status", "no plan is open"), Error::from))
}

pub(super) fn may_start(view: &RolloutView, caller: &Caller) -> Result<()> {
    check_decidable(view, None, "started")?;
    if view.status == RolloutStatus::Done || view.rollout.start.is_some() {
        return Err(wrong_status(view.status, "started"));
    }
    let left = Vec::from_iter(view.plans().filter(|plan| !rollout::is_through(plan)));
    if view.must_plan_again {
        return may_plan_or_apply_all(caller, &left);
    }
    may_apply_all(caller, &left)?;
    if view.has_failed_plan {
        return Err(Error::conflict("wrong_status", "the plan that has halted it must be seen to first"));
    }
    match conducting::obstacle_to_start(view.rollout.mode, &view.next_stage()) {
        Some((plan, blocker)) => Err(Error::conflict(blocker.code(), format!("{}: {blocker}", plan.workspace))),
        None => Ok(()),
    }
}

pub(super) fn may_cancel(view: &RolloutView, caller: &Caller) -> Result<()> {
    if view.status.is_over() {
        return Err(wrong_status(view.status, "canceled"));
    }
    let left = Vec::from_iter(view.plans().filter(|plan| !rollout::is_through(plan)));
    may_plan_or_apply_all(caller, &left)
}

fn check_decidable(view: &RolloutView, revision: Option<&str>, verb: &str) -> Result<()> {
    match view.status {
        RolloutStatus::Planning | RolloutStatus::Canceled => Err(wrong_status(view.status, verb)),
        _ if revision.is_some_and(|read| read != view.revision()) => {
            Err(Error::conflict("revision_mismatch", "a plan of the rollout has been made again since you read it"))
        }
        _ => Ok(()),
    }
}

pub(super) fn may_apply_all(caller: &Caller, plans: &[&Plan]) -> Result<()> {
    may_all(caller, plans, |goal| vec![goal.permission_to_apply()])
}

fn may_plan_or_apply_all(caller: &Caller, plans: &[&Plan]) -> Result<()> {
    may_all(caller, plans, |goal| vec![goal.permission_to_ask(), goal.permission_to_apply()])
}

/// The caller needs one of the permissions for each plan. The refusal names no workspace that they may not view.
fn may_all(caller: &Caller, plans: &[&Plan], permissions: impl Fn(Goal) -> Vec<Permission>) -> Result<()> {
    for plan in plans {
        let needed = permissions(plan.kind.goal());
        if !needed.iter().any(|permission| caller.can(*permission, &plan.workspace)) {
            return Err(needed[0].refusal("each workspace of the rollout that is not done".to_owned()).into());
        }
    }
    Ok(())
}

fn wrong_status(status: RolloutStatus, verb: &str) -> Error {
    Error::conflict("wrong_status", format!("the rollout's status is {status}, so it cannot be {verb}"))
}
