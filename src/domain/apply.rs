//! What an apply does to the records: its start, its progress and its end.

use super::blockers::Surroundings;
use super::evidence::Touched;
use super::gates::{self, Applier};
use super::{
    Blob, Edit, Event, Journal, Plan, PlanId, Refusal, Reverted, RunningApply, SYSTEM, Trouble, promotion, verification,
};
use crate::model::{Code, Diagnostic, State, Status, Written};

/// How an apply came out.
pub struct Ending {
    pub status: Status,
    pub written: Written,
    diagnostics: Vec<Diagnostic>,
    /// Whether the state moves on, to `serial`.
    pub changes_state: bool,
    pub serial: u64,
}

/// What an apply that changes the state leaves behind.
pub struct Left {
    pub state: Blob<State>,
    pub key_count: usize,
    pub override_count: usize,
    /// Empty unless the workspace keeps evidence.
    pub touched: Vec<Touched>,
    pub reverted: Option<Blob<Reverted>>,
}

impl Ending {
    pub fn applied(written: Written) -> Self {
        Self { written, changes_state: true, ..Self::unwritten(Status::Applied, Vec::new()) }
    }

    pub fn unwritten(status: Status, diagnostics: Vec<Diagnostic>) -> Self {
        Self { status, written: Written::default(), diagnostics, changes_state: false, serial: 0 }
    }

    /// Stopped partway. It is `failed` if anything was written, and else has the status `unwritten`.
    pub fn stopped(written: Written, unwritten: Status, diagnostics: Vec<Diagnostic>) -> Self {
        match written.count() {
            0 => Self::unwritten(unwritten, diagnostics),
            _ => Self { written, changes_state: true, ..Self::unwritten(Status::Failed, diagnostics) },
        }
    }

    pub fn canceled(plan: &Plan, written: Written) -> Self {
        let done = written.count();
        let by = plan.canceled_by.as_ref().filter(|_| done > 0);
        let why =
            by.map(|by| Diagnostic::error(Code::Interrupted, format!("{by} canceled the apply after {done} writes")));
        Self::stopped(written, Status::Canceled, why.into_iter().collect())
    }

    /// The serial moves on even if nothing was written, since the marker of another datacenter may have it already.
    pub fn marker_lost(written: Written, serial: u64) -> Self {
        let why =
            Diagnostic::error(Code::ConsulChanged, "the workspace's marker vanished from Consul during the apply")
                .detail("Which changes were made was settled by what the keys hold now. A new plan finishes the job.");
        Self { status: Status::Failed, written, diagnostics: vec![why], changes_state: true, serial }
    }

    pub fn at_serial(self, serial: u64) -> Self {
        Self { serial, ..self }
    }
}

/// The workspace must hold the plan's claims by the end of the transaction.
pub fn start(edit: &mut Edit, id: PlanId, around: &Surroundings, by: Applier<'_>) -> Result<(), Refusal> {
    gates::may_apply(&edit.workspace, edit.plan(id)?, around, by, edit.now)?;
    let by = match by {
        Applier::Person(actor) => actor.subject.clone(),
        Applier::Rollout(subject) => subject.to_owned(),
        Applier::AutoApply => SYSTEM.to_owned(),
    };
    let plan = edit.move_to(id, Status::Applying)?;
    plan.applied_by = Some(by.clone());
    let datacenters: Vec<String> = plan.outcome.iter().flat_map(|found| found.datacenters.keys().cloned()).collect();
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
    let (plan, turns) = (edit.plan(id)?, written.0);
    if (&plan.written_turns, &plan.waiting_for) != (&turns, &waiting_for) {
        let plan = edit.plan_mut(id)?;
        (plan.written_turns, plan.waiting_for) = (turns, waiting_for);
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

/// `left` is `None` if the state stays as it was.
pub fn end(edit: &mut Edit, id: PlanId, ending: Ending, left: Option<Left>) -> Result<(), Refusal> {
    let Ending { status, written, diagnostics, serial, .. } = ending;
    match edit.plan(id)?.status {
        Status::Applying => drop(edit.move_to(id, status)?),
        // It was abandoned, and people have been told that it failed.
        _ => edit.record(Event::PlanProgressed(id)),
    }
    let plan = edit.plan_mut(id)?;
    // What the plan warned of is not said twice when it comes true.
    plan.diagnostics.retain(|warning| diagnostics.iter().all(|error| error.summary != warning.summary));
    plan.trouble = Trouble::among(&diagnostics).or(plan.trouble);
    plan.diagnostics.extend(diagnostics);
    let (status, writes) = (plan.status, written.count());
    (plan.written_turns, plan.waiting_for, plan.apply_ended_at) = (written.0, None, Some(plan.updated_at));
    let plan = plan.clone();

    edit.workspace.apply = None;
    edit.record(Event::ApplyEnded { plan: id, status, writes });
    if let Some(Left { state, key_count, override_count, touched, reverted }) = left {
        let workspace = &mut edit.workspace;
        (workspace.state, workspace.serial) = (Some(state), serial);
        (workspace.key_count, workspace.override_count, workspace.reverted) = (key_count, override_count, reverted);
        let had_all_passed = workspace.unverified.is_none() && !workspace.promotion.has_unpassed_values();
        promotion::note_apply(edit, &plan, &touched);
        edit.workspace.note_apply(&plan, edit.now, had_all_passed);
        verification::after_apply(edit, &plan, &touched)?;
        edit.record(Event::StateChanged(id));
    }
    Ok(())
}
