//! A verification's life, from the apply that starts it to its verdict.

use super::health::{Baseline, Check, Reading, Verification};
use super::verify::Subject;
use super::watch::Watch;
use super::{Unverified, WayBack, automatic_revert, delivery};
use crate::domain::promotion::evidence::{Evidence, Touched};
use crate::domain::promotion::{RevertedFailure, passing};
use crate::domain::workspace::reverted::name_some;
use crate::domain::{Approval, Edit, Event, Goal, Plan, PlanId, Refusal, Workspace};
use crate::model::VerificationStatus::{Failed, Inconclusive, Passed, Running};
use crate::model::{Change, Status, VerificationStatus};

/// Notes the health just before the first write.
pub fn note_baseline(edit: &mut Edit, id: PlanId, readings: Vec<(Subject, Reading)>) -> Result<(), Refusal> {
    let baseline = &edit.workspace.promotion.baseline;
    let checks = readings.into_iter().map(|(subject, reading)| Check::new(subject, reading, baseline)).collect();
    edit.plan_mut(id)?.baseline = checks;
    Ok(())
}

/// Stores what the plan's job has seen. Returns false if the verification has ended or changed since the job took it
/// up, or a later plan has taken it over.
pub fn record(edit: &mut Edit, id: PlanId, seen: Watch) -> Result<bool, Refusal> {
    let plan = edit.plan(id)?;
    let is_newest = plan.only_delivers || edit.workspace.unverified.as_ref().is_some_and(|it| it.plan == id);
    let is_as_taken_up = Watch::of(plan).is_some_and(|stored| stored.is_vouched_for == seen.is_vouched_for);
    if !is_newest || !is_as_taken_up {
        return Ok(false);
    }
    edit.plan_mut(id)?.proof = seen.proof;
    store_for(edit, id, seen.verification)?;
    Ok(true)
}

/// For a verification that is about to pass. Health proves nothing of a value that someone has replaced by hand.
pub fn doubt_if_replaced(verification: &mut Verification, evidence: &Evidence, drift: &[Change]) {
    let replaced = Vec::from_iter(drift.iter().map(|change| &change.key).filter(|key| evidence.is_on_trial(key)));
    if !replaced.is_empty() {
        let why = format!("what it was to try has been changed outside kvplan: {}", name_some(replaced));
        verification.end(Inconclusive, why);
    }
}

/// Whether a person can give this verdict.
pub fn may_end<'a>(
    workspace: &Workspace,
    plan: &'a Plan,
    verdict: VerificationStatus,
) -> Result<&'a Verification, Refusal> {
    let verification = plan.verification.as_ref().ok_or(Refusal::NoOpenVerification)?;
    let is_being_reverted = workspace.apply.as_ref().is_some_and(|apply| verification.revert == Some(apply.plan));
    match (verification.status, verdict) {
        (Failed, Passed) if verification.is_reverted || is_being_reverted => Err(Refusal::VerificationReverted),
        (Running | Inconclusive, _) | (Failed, Passed) => Ok(verification),
        _ => Err(Refusal::NoOpenVerification),
    }
}

/// A person gives the verdict. Giving the same one twice is giving it once.
pub fn end(edit: &mut Edit, id: PlanId, has_passed: bool, comment: String) -> Result<(), Refusal> {
    let verdict = if has_passed { Passed } else { Failed };
    let plan = edit.plan(id)?;
    if plan.verification_status() == Some(verdict) {
        return Ok(());
    }
    let mut verification = may_end(&edit.workspace, plan, verdict)?.clone();
    let newest = match &edit.workspace.unverified {
        _ if plan.only_delivers => Some(id),
        Some(unverified) if unverified.judged().contains(&id) => Some(unverified.plan),
        _ => None,
    };
    let is_too_late = !has_passed && newest.is_none() && !verification.is_reverted;
    let advice = if is_too_late { " (another apply has followed, so only a pinned revert undoes it)" } else { "" };
    let reason = format!("{} ended it: {comment}{advice}", edit.subject);
    let approval = Approval { subject: edit.subject.clone(), comment, time: edit.now, groups: Vec::new() };
    if let Some(newest) = newest
        && has_passed
        && edit.workspace.has_steps_left(edit.plan(newest)?)
    {
        return vouch(edit, newest, verification, approval);
    }
    verification.end(verdict, reason);
    verification.ended_by = Some(approval);
    if let Some(newest) = newest {
        return store_for(edit, newest, verification);
    }
    if has_passed {
        edit.change_evidence(|evidence| evidence.withdraw_failure(id));
    }
    if has_passed && edit.workspace.unverified.as_ref().is_some_and(|it| it.plans().contains(&id)) {
        automatic_revert::call_off(edit)?;
    }
    show_on(edit, id, verification)
}

/// A person passes a canary midway. It has passed only when its last step has, so the rest go with no watch between.
fn vouch(edit: &mut Edit, id: PlanId, mut verification: Verification, approval: Approval) -> Result<(), Refusal> {
    if verification.status == Running && verification.ended_by.is_some() {
        return Ok(());
    }
    edit.record(Event::WatchesWaived { plan: id, comment: approval.comment.clone() });
    verification.status = Running;
    verification.reason = None;
    verification.revert = None;
    verification.ended_by = Some(approval);
    if let Some(proof) = &mut edit.plan_mut(id)?.proof {
        proof.forgive();
    }
    if edit.plan(id)?.tries_values() {
        edit.change_evidence(|evidence| evidence.withdraw_failure(id));
        automatic_revert::put_off(edit)?;
    }
    store_for(edit, id, verification)?;
    edit.record(Event::VerificationStarted(id));
    delivery::pause(edit, id, false)
}

/// Whether the plan's steps have stopped with no verdict, and can be taken up again.
pub fn may_take_up(workspace: &Workspace, plan: &Plan) -> bool {
    let is_newest = plan.only_delivers || workspace.unverified.as_ref().is_some_and(|it| it.plan == plan.id);
    let can_pass = plan.verification.as_ref().is_some_and(|it| it.status == Inconclusive && !it.lacks_baseline());
    is_newest && can_pass && workspace.has_steps_left(plan)
}

/// Lets a canary go on after a pause. One that has stopped with no verdict watches its present step afresh.
pub fn resume(edit: &mut Edit, id: PlanId) -> Result<(), Refusal> {
    let plan = edit.plan(id)?;
    let Some(mut verification) = plan.verification.clone() else { return Err(Refusal::NoSteps) };
    if !may_take_up(&edit.workspace, plan) {
        return delivery::pause(edit, id, false);
    }
    verification.take_up_again();
    if let Some(proof) = &mut edit.plan_mut(id)?.proof {
        proof.ask_again();
    }
    store_for(edit, id, verification)?;
    edit.record(Event::StepsPaused { plan: id, is_paused: false });
    edit.record(Event::VerificationStarted(id));
    Ok(())
}

/// Makes each running verification inconclusive, and wants no automatic revert any more.
pub(in crate::domain) fn interrupt(edit: &mut Edit, why: String) -> Result<(), Refusal> {
    if let Some(mut verification) = running(edit) {
        verification.end(Inconclusive, why.clone());
        store(edit, verification)?;
    }
    interrupt_delivery(edit, why)?;
    automatic_revert::call_off(edit)
}

/// After a change of the settings. Steps stop at once when the right to take them is withdrawn.
pub(in crate::domain) fn stop_forbidden_steps(edit: &mut Edit) -> Result<(), Refusal> {
    match edit.workspace.forbidden_job() {
        Some(job) => interrupt_delivery(edit, format!("the workspace may no longer step through {job}")),
        None => Ok(()),
    }
}

fn interrupt_delivery(edit: &mut Edit, why: String) -> Result<(), Refusal> {
    let Some(id) = edit.workspace.delivery.as_ref().map(|delivery| delivery.plan) else { return Ok(()) };
    let Some(Watch { mut verification, .. }) = Watch::of(edit.plan(id)?) else { return Ok(()) };
    verification.end(Inconclusive, why);
    verification.ended_by = None;
    store_for(edit, id, verification)
}

/// For a plan that has just changed the state, and is the workspace's last apply.
pub(in crate::domain) fn after_apply(edit: &mut Edit, plan: &Plan, touched: &[Touched]) -> Result<(), Refusal> {
    let earlier = running(edit);
    let is_whole = plan.status == Status::Applied;
    let undone = match plan.kind.goal() {
        Goal::Pinned(pinned) if is_whole => vec![pinned],
        _ if is_whole => edit.workspace.undone_by(plan),
        _ => Vec::new(),
    };
    match plan.kind.goal() {
        Goal::Nothing => interrupt(edit, format!("the destroy {} was applied before the time was up", plan.id))?,
        Goal::Before(named) if is_whole => after_revert(edit, plan, named, touched)?,
        Goal::Configuration => automatic_revert::include(edit, plan)?,
        _ => {}
    }
    take_over_delivery(edit, plan, &undone)?;
    if plan.verify.is_none() {
        return Ok(());
    }
    let checks = std::mem::take(&mut edit.plan_mut(plan.id)?.baseline);
    if plan.tries_values() {
        edit.workspace.promotion.baseline.hold(&checks);
        edit.workspace.promotion.datacenters = edit.workspace.datacenters_to_verify(plan);
    }
    if !is_whole {
        return Ok(());
    }
    let mut verification = Verification::new(checks, plan.proof.is_some());
    if plan.only_delivers {
        edit.record(Event::VerificationStarted(plan.id));
        return show_on(edit, plan.id, verification);
    }
    if let Some(earlier) = &earlier {
        verification.join(earlier);
    }
    start(edit, plan, verification)
}

/// A workspace delivers one plan at a time, so a plan that follows readers takes the unfinished work of the last.
fn take_over_delivery(edit: &mut Edit, plan: &Plan, undone: &[PlanId]) -> Result<(), Refusal> {
    let delivers = plan.proof.is_some() || plan.only_delivers;
    if let Some(earlier) = edit.workspace.delivery.as_ref().map(|delivery| delivery.plan) {
        let is_moot = undone.contains(&earlier) || matches!(plan.kind.goal(), Goal::Configuration | Goal::Nothing);
        if !delivers && !is_moot && !plan.tries_values() {
            return Ok(());
        }
        let earlier = edit.plan(earlier)?.clone();
        let is_joined = earlier.tries_values() && plan.tries_values() && plan.status == Status::Applied;
        if let Some(mut watch) = Watch::of(&earlier)
            && !is_joined
        {
            watch.cut_short(format!("plan {} was applied before it was over", plan.id));
            // The plan that takes over must still learn of a pause.
            let delivery = edit.workspace.delivery.take();
            store_for(edit, earlier.id, watch.verification)?;
            edit.workspace.delivery = delivery;
        }
    }
    if delivers {
        return delivery::begin(edit, plan, undone);
    }
    edit.workspace.delivery = None;
    Ok(())
}

fn start(edit: &mut Edit, plan: &Plan, verification: Verification) -> Result<(), Refusal> {
    let mut unverified =
        Unverified { plan: plan.id, status: Running, joined: Vec::new(), way_back: None, revert_tries: None };
    if let Some(earlier) = edit.workspace.unverified.take().filter(Unverified::is_under_way) {
        let is_running = |id: &PlanId| edit.plan(*id).is_ok_and(|plan| plan.verification_status() == Some(Running));
        unverified.joined = earlier.judged().into_iter().filter(is_running).collect();
        unverified.way_back = earlier.way_back;
        // A plan of the configuration may be the mend, so it gets its chance. Nothing else calls off a revert.
        if plan.kind.applies_configuration() {
            automatic_revert::cancel_unstarted(edit)?;
        } else {
            unverified.revert_tries = earlier.revert_tries;
        }
    }
    unverified.way_back = unverified.way_back.or_else(|| WayBack::from_last_apply(&edit.workspace, plan));
    edit.workspace.unverified = Some(unverified);
    store(edit, verification)?;
    edit.record(Event::VerificationStarted(plan.id));
    Ok(())
}

fn after_revert(edit: &mut Edit, revert: &Plan, named: PlanId, touched: &[Touched]) -> Result<(), Refusal> {
    let Some(unverified) = edit.workspace.unverified.clone() else { return Ok(()) };
    if !unverified.plans().contains(&named) {
        // The way back starts from the configured values that its plans left.
        if touched.iter().any(Touched::changes_configured_value) {
            automatic_revert::call_off(edit)?;
        }
        return Ok(());
    }
    let is_automatic = revert.kind.is_recovery();
    let undone = edit.workspace.undone_by(revert);
    if unverified.status == Failed || is_automatic {
        edit.workspace.promotion.reverted_failure =
            Some(RevertedFailure { plan: named, revert: revert.id, is_automatic });
    }
    automatic_revert::exclude(edit, &undone);
    for id in unverified.plans() {
        let Some(mut verification) = edit.plan(id)?.verification.clone() else { continue };
        verification.is_reverted |= undone.contains(&id);
        // What the revert has left in Consul goes on being watched, with the revert itself.
        if verification.status == Running && (verification.is_reverted || !revert.tries_values()) {
            verification.end(Inconclusive, format!("the revert {} was applied before the time was up", revert.id));
            show_on(edit, id, verification)?;
        } else {
            edit.plan_mut(id)?.verification = Some(verification);
        }
    }
    if !revert.tries_values() {
        edit.workspace.unverified = None;
    }
    Ok(())
}

fn running(edit: &Edit) -> Option<Verification> {
    let unverified = edit.workspace.unverified.as_ref().filter(|it| it.status == Running)?;
    edit.plan(unverified.plan).ok()?.verification.clone()
}

/// `id` is the plan whose job does the watching.
fn store_for(edit: &mut Edit, id: PlanId, verification: Verification) -> Result<(), Refusal> {
    if edit.plan(id)?.only_delivers { show_on(edit, id, verification) } else { store(edit, verification) }
}

/// Stores the workspace's newest verification of values, and does what follows from its verdict.
fn store(edit: &mut Edit, verification: Verification) -> Result<(), Refusal> {
    let Some(unverified) = &mut edit.workspace.unverified else { return Ok(()) };
    unverified.status = verification.status;
    let newest = unverified.plan;
    let now = edit.now;
    for id in unverified.judged() {
        show_on(edit, id, verification.clone())?;
    }
    match verification.status {
        Running | Inconclusive => {}
        Failed => {
            edit.change_evidence(|evidence| evidence.fail(newest, now));
            automatic_revert::begin(edit)?;
        }
        Passed => {
            automatic_revert::call_off(edit)?;
            edit.workspace.unverified = None;
            // An operator vouches for the health as it is, so the next apply measures it afresh.
            let baseline = match verification.ended_by {
                Some(_) => Baseline::default(),
                None => Baseline::passed_with(&verification.checks),
            };
            passing::note_pass(edit, newest, baseline);
        }
    }
    Ok(())
}

fn show_on(edit: &mut Edit, id: PlanId, verification: Verification) -> Result<(), Refusal> {
    edit.record(match verification.status {
        Running => Event::PlanProgressed(id),
        verdict => Event::VerificationEnded(id, verdict),
    });
    delivery::note_status(edit, id, verification.status);
    edit.plan_mut(id)?.verification = Some(verification);
    Ok(())
}
