//! Makes a restored database safe to serve from. All in it may have been overruled since its backup.

use super::edit::{Edit, SYSTEM};
use super::{PlanFilter, Result, Service};
use crate::model::{Code, Diagnostic, Status};

const REASON: &str = "The database was restored. Check the configuration, variables and settings before you unlock it.";

impl Service {
    /// Freezes every workspace and ends its plans, so that nothing is written before a person has looked. Returns how
    /// many workspaces there are. It takes no caller: whoever can open the database needs no token.
    pub async fn hold_after_restore(&self) -> Result<usize> {
        let workspaces = self.store().read().workspaces_after("", usize::MAX).await?;
        for workspace in &workspaces {
            if let Some(mut edit) = self.edit_as(SYSTEM, workspace.id).await? {
                edit.hold().await?;
                edit.commit().await?;
            }
        }
        Ok(workspaces.len())
    }
}

impl Edit {
    async fn hold(&mut self) -> Result<()> {
        if self.workspace.freeze.is_none() {
            self.freeze(REASON.to_owned()).await?;
        }
        self.supersede_open_plans("the database was restored").await?;
        for status in [Status::Queued, Status::Planning, Status::Applying] {
            let running = PlanFilter { status: Some(status), speculative: Some(false) };
            for (_, mut plan) in self.tx.plans_before(self.workspace.id, running, i64::MAX, usize::MAX).await? {
                // With a journal, the apply learns from the marker what it has written.
                if status == Status::Applying && plan.journal.is_none() {
                    let summary = "the apply may have written after the backup that was restored";
                    let note = Diagnostic::warning(Code::StateBehind, summary).detail("A new plan will tell.");
                    plan.diagnostics.push(note);
                }
                self.cancel(&mut plan).await?;
            }
        }
        Ok(())
    }
}
