//! What an apply does to the records: its start, its progress and its end.

pub mod blocker;
pub mod blockers;
pub mod ending;
pub mod gates;
pub mod journal;
pub mod partner_not_ready;
pub mod partners;
pub mod schedule;
pub mod scheduling;

use self::blockers::Surroundings;
use self::ending::{Ending, record_ending};
use self::gates::Applier;
use super::promotion::evidence::Touched;
use super::promotion::passing;
use super::verification::verdict;
use super::{Blob, Edit, Event, Journal, PlanId, Refusal, Reverted, RunningApply};
use crate::model::{Code, Diagnostic, State, Status, Written};

/// What an apply that changes the state leaves behind.
pub struct NewState {
    pub state: Blob<State>,
    pub key_count: usize,
    pub override_count: usize,
    /// Empty unless the workspace keeps evidence.
    pub touched: Vec<Touched>,
    pub reverted: Option<Blob<Reverted>>,
}

/// The workspace must hold the plan's claims by the end of the transaction.
pub fn start(edit: &mut Edit, id: PlanId, around: &Surroundings, by: Applier<'_>) -> Result<(), Refusal> {
    gates::may_apply(&edit.workspace, edit.plan(id)?, around, by, edit.now)?;
    partners::check_moved(edit.plan(id)?)?;
    if !matches!(by, Applier::Schedule(_)) {
        edit.plan_mut(id)?.schedule = None;
    }
    let by = by.subject().to_owned();
    let plan = edit.move_to(id, Status::Applying)?;
    plan.applied_by = Some(by.clone());
    let datacenters: Vec<String> = plan.outcome.iter().flat_map(|found| found.datacenters.keys().cloned()).collect();
    let jobs = plan.jobs_needed_to_apply();
    edit.workspace.held_jobs.extend(jobs);
    edit.workspace.marked.extend(datacenters);
    edit.workspace.apply = Some(RunningApply { plan: id, by, since: edit.now, abandoned: false });
    edit.record(Event::ApplyStarted(id));
    Ok(())
}

/// From here on a batch may be sent.
pub fn open_journal(edit: &mut Edit, id: PlanId, journal: Blob<Journal>) -> Result<(), Refusal> {
    edit.plan_mut(id)?.journal = Some(journal);
    Ok(())
}

/// Notes which writes are made, and what keeps the apply from making more.
pub fn progress(edit: &mut Edit, id: PlanId, written: Written, waiting_for: Option<Diagnostic>) -> Result<(), Refusal> {
    let plan = edit.plan(id)?;
    let turns = written.0;
    if (&plan.written_turns, &plan.waiting_for) != (&turns, &waiting_for) {
        let plan = edit.plan_mut(id)?;
        plan.written_turns = turns;
        plan.waiting_for = waiting_for;
        edit.record(Event::PlanProgressed(id));
    }
    Ok(())
}

/// A person ends an apply whose Consul will not come back.
pub fn abandon(edit: &mut Edit, id: PlanId) -> Result<(), Refusal> {
    let status = edit.plan(id)?.status;
    if status != Status::Applying {
        return Err(Refusal::WrongStatus { status, verb: "abandoned" });
    }
    edit.record(Event::ApplyAbandoned(id));
    let why = Diagnostic::error(Code::Interrupted, format!("{} abandoned the apply", edit.subject));
    give_up(edit, id, why)
}

/// Fails the plan now. If a batch may be in doubt, the claims and the lock stay until a job has settled it.
pub fn give_up(edit: &mut Edit, id: PlanId, why: Diagnostic) -> Result<(), Refusal> {
    if edit.plan(id)?.journal.is_none() {
        return end(edit, id, Ending::unwritten(Status::Failed, vec![why]), None);
    }
    let why = why.detail("When Consul answers again, kvplan finds out what was written, and records it here.");
    edit.move_to(id, Status::Failed)?.diagnostics.push(why);
    edit.workspace.apply.iter_mut().for_each(|apply| apply.abandoned = true);
    edit.record(Event::ApplyUnsettled(id));
    Ok(())
}

/// `new_state` is `None` if the state stays as it was.
pub fn end(edit: &mut Edit, id: PlanId, ending: Ending, new_state: Option<NewState>) -> Result<(), Refusal> {
    let serial = ending.serial;
    record_ending(edit, id, ending)?;
    let plan = edit.plan(id)?.clone();
    if let Some(NewState { state, key_count, override_count, touched, reverted }) = new_state {
        let workspace = &mut edit.workspace;
        workspace.state = Some(state);
        workspace.serial = serial;
        workspace.key_count = key_count;
        workspace.override_count = override_count;
        workspace.reverted = reverted;
        let had_all_passed = workspace.unverified.is_none() && !workspace.promotion.has_unpassed_values();
        passing::note_apply(edit, &plan, &touched);
        edit.workspace.note_apply(&plan, edit.now, had_all_passed);
        verdict::after_apply(edit, &plan, &touched)?;
        edit.record(Event::StateChanged(id));
    }
    Ok(())
}
