//! Approving, rejecting and canceling. Doing any of them twice is doing it once.
//!
//! Each `may_` function gives the refusal that the action itself would, so that a page can say why a button is off.

use super::lifecycle;
use crate::domain::apply::ending::{self, Ending};
use crate::domain::{Actor, Approval, Edit, Event, Permission, Plan, PlanId, Refusal, Workspace};
use crate::model::Status;

pub fn may_approve(workspace: &Workspace, plan: &Plan, actor: &Actor) -> Result<(), Refusal> {
    plan.check_open("approved")?;
    if !plan.counts_approval_of(&actor.subject, &workspace.settings) {
        return Err(Refusal::SelfApproval);
    }
    actor.may(Permission::Approve, &workspace.name)?;
    // Someone who has since joined a group that the plan waits for may approve again, in place of the first time.
    let lacking = plan.lacking_groups(&workspace.settings);
    let adds_nothing = |given: &Approval| {
        actor.groups.iter().all(|group| given.groups.contains(group) || !lacking.contains_key(&**group))
    };
    match plan
        .approvals
        .iter()
        .any(|given| given.subject == actor.subject && !plan.is_outdated(given) && adds_nothing(given))
    {
        true => Err(Refusal::AlreadyApproved),
        false => Ok(()),
    }
}

pub fn may_reject(plan: &Plan, actor: &Actor) -> Result<(), Refusal> {
    plan.check_open("rejected")?;
    actor.may(Permission::Approve, &plan.workspace)
}

pub fn may_cancel(plan: &Plan, actor: &Actor) -> Result<(), Refusal> {
    check_cancelable(plan)?;
    actor.may(permission_to_cancel(plan), &plan.workspace)
}

pub fn permission_to_cancel(plan: &Plan) -> Permission {
    match plan.kind.goal() {
        goal if plan.status == Status::Applying => goal.permission_to_apply(),
        goal => goal.permission_to_ask(),
    }
}

pub fn may_revert(workspace: &Workspace, plan: &Plan, actor: &Actor) -> Result<(), Refusal> {
    workspace.revertible(Some(plan.id))?;
    actor.may(Permission::Revert, &workspace.name)
}

pub fn approve(edit: &mut Edit, id: PlanId, actor: &Actor, comment: String) -> Result<(), Refusal> {
    let plan = edit.plan(id)?;
    let has_gone_on = matches!(plan.status, Status::Applying | Status::Applied) && plan.is_approved_by(&actor.subject);
    match may_approve(&edit.workspace, plan, actor) {
        Err(refusal) if has_gone_on || refusal == Refusal::AlreadyApproved => return Ok(()),
        verdict => verdict?,
    }
    let was_unseen = plan.overwrites_unseen(&edit.workspace.settings);
    let approval = verdict_of(actor, &comment, edit);
    let approvals = &mut edit.plan_mut(id)?.approvals;
    approvals.retain(|earlier| earlier.subject != actor.subject);
    approvals.push(approval);
    edit.record(Event::ApprovalGiven { plan: id, comment });
    let plan = edit.plan(id)?;
    if plan.status == Status::Planned && plan.status_by_approvals(&edit.workspace.settings) == Status::Approved {
        edit.move_to(id, Status::Approved)?;
        edit.record(Event::PlanCleared(id));
    } else {
        // Whoever holds a plan back to look at it goes on to apply it themselves.
        let is_cleared = was_unseen && plan.status == Status::Approved && !plan.review_first;
        edit.record(Event::PlanProgressed(id));
        if is_cleared {
            edit.record(Event::PlanCleared(id));
        }
    }
    Ok(())
}

pub fn reject(edit: &mut Edit, id: PlanId, actor: &Actor, comment: String) -> Result<(), Refusal> {
    if edit.plan(id)?.status == Status::Rejected {
        return Ok(());
    }
    may_reject(edit.plan(id)?, actor)?;
    let rejection = verdict_of(actor, &comment, edit);
    edit.move_to(id, Status::Rejected)?.rejection = Some(rejection);
    edit.record(Event::PlanRejected { plan: id, comment });
    Ok(())
}

/// An apply that may have sent a batch goes on until it knows what it wrote, and stops before the next.
pub fn cancel(edit: &mut Edit, id: PlanId) -> Result<(), Refusal> {
    let plan = edit.plan(id)?;
    if plan.canceled_by.is_some() {
        return Ok(());
    }
    check_cancelable(plan)?;
    let was = plan.status;
    let may_have_written = plan.journal.is_some();
    edit.plan_mut(id)?.canceled_by = Some(edit.subject.clone());
    edit.record(Event::PlanCanceled { plan: id, was });
    match was {
        Status::Applying if may_have_written => edit.record(Event::PlanProgressed(id)),
        // Without a journal no batch has been sent, and once its job is revoked none can be.
        Status::Applying => ending::record_ending(edit, id, Ending::unwritten(Status::Canceled, Vec::new()))?,
        _ => drop(edit.move_to(id, Status::Canceled)?),
    }
    Ok(())
}

/// After the rules for approval have changed. It starts no apply, since nobody has approved anything just now.
pub(in crate::domain) fn recount(edit: &mut Edit) -> Result<(), Refusal> {
    for id in edit.plans_where(|plan| plan.status.is_open()) {
        let plan = edit.plan(id)?;
        let status = plan.status_by_approvals(&edit.workspace.settings);
        if status != plan.status {
            edit.move_to(id, status)?;
        }
    }
    Ok(())
}

fn verdict_of(actor: &Actor, comment: &str, edit: &Edit) -> Approval {
    Approval {
        subject: actor.subject.clone(),
        comment: comment.to_owned(),
        time: edit.now,
        groups: actor.groups.clone(),
    }
}

fn check_cancelable(plan: &Plan) -> Result<(), Refusal> {
    match lifecycle::allows(plan.status, Status::Canceled) {
        true => Ok(()),
        false => Err(Refusal::WrongStatus { status: plan.status, verb: "canceled" }),
    }
}
