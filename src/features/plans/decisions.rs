//! What people decide about a plan. Deciding the same twice changes nothing.

use crate::app::App;
use crate::app::access::checked::{CheckedPlan, may};
use crate::app::error::{Error, Result};
use crate::app::names::check_comment;
use crate::domain::apply;
use crate::domain::apply::gates::Applier;
use crate::domain::plan::review;
use crate::domain::verification::{delivery, verdict};
use crate::edit::{self, hand_over};
use crate::model::Status;

pub async fn approve(
    app: &App,
    plan: &CheckedPlan<may::Approve>,
    revision: Option<&str>,
    comment: String,
) -> Result<()> {
    check_comment("comment", &comment)?;
    let mut locked = edit::lock_plan(app, plan).await?;
    locked.edit.plan(plan.id())?.check_revision(revision)?;
    review::approve(&mut locked.edit, plan.id(), plan.caller(), comment)?;
    locked.commit().await.map(drop)
}

pub(super) async fn reject(app: &App, plan: &CheckedPlan<may::Approve>, comment: String) -> Result<()> {
    check_comment("comment", &comment)?;
    let mut locked = edit::lock_plan(app, plan).await?;
    review::reject(&mut locked.edit, plan.id(), plan.caller(), comment)?;
    locked.commit().await.map(drop)
}

pub async fn apply(app: &App, plan: &CheckedPlan<may::ApplyOverride>, revision: Option<&str>) -> Result<()> {
    let mut locked = edit::lock_plan(app, plan).await?;
    if locked.edit.plan(plan.id())?.awaits_move() {
        let seen = locked.edit.plan(plan.id())?.clone();
        seen.check_revision(revision)?;
        // The move takes the locks of all its workspaces, in their order.
        locked.commit().await?;
        hand_over::move_keys(app, &seen, Applier::Person(plan.caller())).await?;
        locked = edit::lock_plan(app, plan).await?;
    }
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
pub(super) async fn cancel(app: &App, plan: &CheckedPlan<may::View>) -> Result<()> {
    let mut locked = edit::lock_plan(app, plan).await?;
    let current = locked.edit.plan(plan.id())?;
    plan.caller().may(review::permission_to_cancel(current), &current.workspace)?;
    review::cancel(&mut locked.edit, plan.id())?;
    locked.commit().await.map(drop)
}

/// Gives the verdict on a verification that is running or inconclusive, or passes one that has failed.
pub(super) async fn end_verification(
    app: &App,
    plan: &CheckedPlan<may::Apply>,
    has_passed: bool,
    comment: String,
) -> Result<()> {
    check_comment("comment", &comment)?;
    if comment.trim().is_empty() {
        return Err(Error::field("comment", "must say why the verification is ended"));
    }
    let mut locked = edit::lock_plan(app, plan).await?;
    verdict::end(&mut locked.edit, plan.id(), has_passed, comment)?;
    locked.commit().await.map(drop)
}

/// Pauses a canary's steps.
pub(super) async fn pause(app: &App, plan: &CheckedPlan<may::Apply>) -> Result<()> {
    let mut locked = edit::lock_plan(app, plan).await?;
    delivery::pause(&mut locked.edit, plan.id(), true)?;
    locked.commit().await.map(drop)
}

/// Lets a canary's steps go on.
pub(super) async fn resume(app: &App, plan: &CheckedPlan<may::Apply>) -> Result<()> {
    let mut locked = edit::lock_plan(app, plan).await?;
    verdict::resume(&mut locked.edit, plan.id())?;
    locked.commit().await.map(drop)
}

/// Ends an apply whose Consul will not come back.
pub(super) async fn abandon(app: &App, plan: &CheckedPlan<may::Administer>) -> Result<()> {
    let mut locked = edit::lock_plan(app, plan).await?;
    apply::abandon(&mut locked.edit, plan.id())?;
    locked.commit().await.map(drop)
}
