//! Asking for a plan, from whichever page.

use std::time::Duration;

use crate::app::access::checked::{CheckedPlan, may};
use crate::features::plans::requests::{self, PlanRequest};
use crate::features::plans::views;
use crate::ui::Result;
use crate::ui::forms::submit::Done;
use crate::ui::visit::Visit;

pub async fn start(visit: &Visit, workspace: &str, request: PlanRequest) -> Result<Done> {
    let request = PlanRequest { review_first: true, ..request };
    open(visit, requests::ask(&visit.app, &visit.workspace_named(workspace).await?, request).await?).await
}

/// Most plans are made within the short wait, and so open complete.
pub(super) async fn open(visit: &Visit, plan: CheckedPlan<may::View>) -> Result<Done> {
    // The plan exists, so a failure here must not make the form look unsent.
    let _ = views::get(&visit.app, &plan, Duration::from_millis(500)).await;
    Ok(Done::GoTo(format!("/plans/{}", plan.id())))
}
