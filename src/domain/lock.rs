//! A workspace's lock, which keeps applies from starting. One that is running goes on.
//!
//! The stored record calls it `freeze`. To users that word means only a policy's freeze.

use super::{Edit, Event, Freeze, Refusal, Trouble, review};
use crate::model::{Code, Diagnostic, Status};

pub const AFTER_RESTORE: &str =
    "The database was restored. Check the configuration, variables and settings before you unlock it.";

pub fn freeze(edit: &mut Edit, reason: String) -> Result<(), Refusal> {
    if let Some(freeze) = edit.workspace.freeze.as_ref().filter(|freeze| freeze.holder != edit.subject) {
        return Err(Refusal::Blocked(freeze.blocker()));
    }
    edit.workspace.freeze = Some(Freeze { holder: edit.subject.clone(), reason: reason.clone(), since: edit.now });
    edit.record(Event::Frozen { reason });
    Ok(())
}

pub fn unfreeze(edit: &mut Edit) {
    if let Some(Freeze { holder, .. }) = edit.workspace.freeze.take() {
        edit.record(Event::Unfrozen { holder });
    }
}

/// Freezes the workspace and ends its plans, since any of them may have been overruled after the backup was taken.
pub fn freeze_after_restore(edit: &mut Edit) -> Result<(), Refusal> {
    if edit.workspace.freeze.is_none() {
        freeze(edit, AFTER_RESTORE.to_owned())?;
    }
    edit.record(Event::DatabaseRestored);
    for id in edit.plans_where(|plan| plan.status.is_running()) {
        let plan = edit.plan_mut(id)?;
        // With a journal, the apply learns from the marker what it has written.
        if plan.status == Status::Applying && plan.journal.is_none() {
            let summary = "the apply may have written after the backup that was restored";
            plan.diagnostics.push(Diagnostic::warning(Code::StateBehind, summary).detail("A new plan will tell."));
            plan.trouble = Some(Trouble::StateBehind);
        }
        review::cancel(edit, id)?;
    }
    Ok(())
}
