//! What people decide about a plan. Deciding the same twice changes nothing.

use crate::domain::gates::Applier;
use crate::domain::{apply, review, verification};
use crate::model::Status;
use crate::service::editor::Editor;
use crate::service::names::check_comment;
use crate::service::{CheckedPlan, Error, Result, may};

pub struct Reviews {
    pub(in crate::service) editor: Editor,
}

impl Reviews {
    pub async fn approve(
        &self,
        plan: &CheckedPlan<may::Approve>,
        revision: Option<&str>,
        comment: String,
    ) -> Result<()> {
        check_comment("comment", &comment)?;
        let mut locked = self.editor.plan(plan).await?;
        locked.edit.plan(plan.id())?.check_revision(revision)?;
        review::approve(&mut locked.edit, plan.id(), plan.caller(), comment)?;
        locked.commit().await.map(drop)
    }

    pub async fn reject(&self, plan: &CheckedPlan<may::Approve>, comment: String) -> Result<()> {
        check_comment("comment", &comment)?;
        let mut locked = self.editor.plan(plan).await?;
        review::reject(&mut locked.edit, plan.id(), plan.caller(), comment)?;
        locked.commit().await.map(drop)
    }

    pub async fn apply(&self, plan: &CheckedPlan<may::ApplyOverride>, revision: Option<&str>) -> Result<()> {
        let mut locked = self.editor.plan(plan).await?;
        let current = locked.edit.plan(plan.id())?;
        plan.caller().may(current.kind.goal().permission_to_apply(), &current.workspace)?;
        current.check_revision(revision)?;
        if matches!(current.status, Status::Applying | Status::Applied) {
            return Ok(());
        }
        let around = locked.surroundings(plan.id()).await?;
        let started = locked.start_apply(plan.id(), &around, Applier::Person(plan.caller())).await;
        if matches!(started, Ok(()) | Err(Error::Rule(_))) {
            locked.commit().await?;
        }
        started
    }

    /// The role that it needs depends on the plan's status, and so is checked under the lock.
    pub async fn cancel(&self, plan: &CheckedPlan<may::View>) -> Result<()> {
        let mut locked = self.editor.plan(plan).await?;
        let current = locked.edit.plan(plan.id())?;
        plan.caller().may(review::permission_to_cancel(current), &current.workspace)?;
        review::cancel(&mut locked.edit, plan.id())?;
        locked.commit().await.map(drop)
    }

    /// Gives the verdict on a verification that is running or inconclusive, or passes one that has failed.
    pub async fn end_verification(
        &self,
        plan: &CheckedPlan<may::Apply>,
        has_passed: bool,
        comment: String,
    ) -> Result<()> {
        check_comment("comment", &comment)?;
        if comment.trim().is_empty() {
            return Err(Error::Invalid("comment must say why the verification is ended".to_owned()));
        }
        let mut locked = self.editor.plan(plan).await?;
        verification::end(&mut locked.edit, plan.id(), has_passed, comment)?;
        locked.commit().await.map(drop)
    }

    /// Ends an apply whose Consul will not come back.
    pub async fn abandon(&self, plan: &CheckedPlan<may::Administer>) -> Result<()> {
        let mut locked = self.editor.plan(plan).await?;
        apply::abandon(&mut locked.edit, plan.id())?;
        locked.commit().await.map(drop)
    }
}
