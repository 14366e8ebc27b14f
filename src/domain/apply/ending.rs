//! How an apply came out.

use crate::domain::{Edit, Event, Plan, PlanId, Refusal, Trouble};
use crate::model::{Code, Diagnostic, Status, Written};

/// How an apply came out.
pub struct Ending {
    pub status: Status,
    pub written: Written,
    diagnostics: Vec<Diagnostic>,
    /// Whether the state moves on, to `serial`.
    pub changes_state: bool,
    pub serial: u64,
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
        let by = if done > 0 { plan.canceled_by.as_ref() } else { None };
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

/// Writes the ending on the plan, and frees the workspace. The state stays as it was.
pub fn record_ending(edit: &mut Edit, id: PlanId, ending: Ending) -> Result<(), Refusal> {
    let Ending { status, written, diagnostics, .. } = ending;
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
    let status = plan.status;
    let writes = written.count();
    plan.written_turns = written.0;
    plan.waiting_for = None;
    plan.apply_ended_at = Some(plan.updated_at);

    edit.workspace.apply = None;
    edit.record(Event::ApplyEnded { plan: id, status, writes });
    Ok(())
}
