//! A verification's life, from the apply that starts it to its verdict.

use super::health::{Baseline, Check, Reading, Verification};
use super::verify::Subject;
use super::{Unverified, WayBack, automatic_revert};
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

/// Stores what the plan's job has seen. Returns false if the verification has ended, or a later plan has taken it over.
pub fn record(edit: &mut Edit, id: PlanId, seen: Verification) -> Result<bool, Refusal> {
    let is_watched = edit.workspace.unverified.as_ref().is_some_and(|it| it.plan == id && it.status == Running);
    if is_watched {
        store(edit, seen)?;
    }
    Ok(is_watched)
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
    if edit.plan(id)?.verification_status() == Some(verdict) {
        return Ok(());
    }
    let mut verification = may_end(&edit.workspace, edit.plan(id)?, verdict)?.clone();
    let is_newest = edit.workspace.unverified.as_ref().is_some_and(|it| it.judged().contains(&id));
    let is_too_late = !has_passed && !is_newest && !verification.is_reverted;
    let advice = if is_too_late { " (another apply has followed, so only a pinned revert undoes it)" } else { "" };
    verification.end(verdict, format!("{} ended it: {comment}{advice}", edit.subject));
    verification.ended_by =
        Some(Approval { subject: edit.subject.clone(), comment, time: edit.now, groups: Vec::new() });
    if is_newest {
        return store(edit, verification);
    }
    if has_passed {
        edit.change_evidence(|evidence| evidence.withdraw_failure(id));
    }
    if has_passed && edit.workspace.unverified.as_ref().is_some_and(|it| it.plans().contains(&id)) {
        automatic_revert::call_off(edit)?;
    }
    show_on(edit, id, verification)
}

/// Makes a running verification inconclusive, and wants no automatic revert any more.
pub(in crate::domain) fn interrupt(edit: &mut Edit, why: String) -> Result<(), Refusal> {
    if let Some(mut verification) = running(edit) {
        verification.end(Inconclusive, why);
        store(edit, verification)?;
    }
    automatic_revert::call_off(edit)
}

/// For a plan that has just changed the state, and is the workspace's last apply.
pub(in crate::domain) fn after_apply(edit: &mut Edit, plan: &Plan, touched: &[Touched]) -> Result<(), Refusal> {
    let earlier = running(edit);
    let is_whole = plan.status == Status::Applied;
    match plan.kind.goal() {
        Goal::Nothing => interrupt(edit, format!("the destroy {} was applied before the time was up", plan.id))?,
        Goal::Before(undone) if is_whole => after_revert(edit, plan, undone, touched)?,
        Goal::Configuration => automatic_revert::include(edit, plan)?,
        _ => {}
    }
    if plan.verify.is_none() {
        return Ok(());
    }
    let checks = std::mem::take(&mut edit.plan_mut(plan.id)?.baseline);
    edit.workspace.promotion.baseline.hold(&checks);
    edit.workspace.promotion.datacenters = edit.workspace.datacenters_to_verify(plan);
    if !is_whole {
        return Ok(());
    }
    let mut verification = Verification::new(checks);
    if let Some(earlier) = &earlier {
        verification.join(earlier);
    }
    start(edit, plan, verification)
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
        if verification.status == Running && (verification.is_reverted || revert.verify.is_none()) {
            verification.end(Inconclusive, format!("the revert {} was applied before the time was up", revert.id));
            show_on(edit, id, verification)?;
        } else {
            edit.plan_mut(id)?.verification = Some(verification);
        }
    }
    if revert.verify.is_none() {
        edit.workspace.unverified = None;
    }
    Ok(())
}

fn running(edit: &Edit) -> Option<Verification> {
    let unverified = edit.workspace.unverified.as_ref().filter(|it| it.status == Running)?;
    edit.plan(unverified.plan).ok()?.verification.clone()
}

/// Stores the workspace's newest verification, and does what follows from its verdict.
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
    edit.plan_mut(id)?.verification = Some(verification);
    Ok(())
}
