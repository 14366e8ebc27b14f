//! A workspace's lock, which keeps applies from starting. One that is running goes on.

use crate::domain::plan::review;
use crate::domain::{Edit, Event, Lock, Refusal, Trouble};
use crate::model::{Code, Diagnostic, Status};

pub const AFTER_RESTORE: &str =
    "The database was restored. Check the configuration, variables and settings before you unlock it.";

pub fn take(edit: &mut Edit, reason: String) -> Result<(), Refusal> {
    if let Some(lock) = edit.workspace.lock.as_ref().filter(|lock| lock.holder != edit.subject) {
        return Err(Refusal::Blocked(lock.blocker()));
    }
    edit.workspace.lock = Some(Lock { holder: edit.subject.clone(), reason: reason.clone(), since: edit.now });
    edit.record(Event::Locked { reason });
    Ok(())
}

pub fn release(edit: &mut Edit) {
    if let Some(Lock { holder, .. }) = edit.workspace.lock.take() {
        edit.record(Event::Unlocked { holder });
    }
}

/// Locks the workspace and ends its plans, since any of them may have been overruled after the backup was taken.
pub fn take_after_restore(edit: &mut Edit) -> Result<(), Refusal> {
    if edit.workspace.lock.is_none() {
        take(edit, AFTER_RESTORE.to_owned())?;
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
