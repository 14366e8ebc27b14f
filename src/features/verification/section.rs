//! What a plan's page says of its verification: the promise before the apply, and the verdict after it.

use maud::{Markup, html};

use crate::domain::Permission;
use crate::domain::verification::verdict;
use crate::features::plans::views::PlanView;
use crate::model::OnFailure;
use crate::model::VerificationStatus::{Failed, Passed};
use crate::ui::forms::Form;
use crate::ui::parts::{self, Tone};
use crate::ui::visit::Visit;

pub fn section(visit: &Visit, PlanView { plan, workspace, .. }: &PlanView, form: &Form) -> Markup {
    let Some(verify) = &plan.verify else { return html! {} };
    let allowed = visit.caller.may(Permission::Apply, &plan.workspace);
    let [may_pass, may_fail] = [Passed, Failed].map(|verdict| verdict::may_end(workspace, plan, verdict).is_ok());
    let has_steps_left = workspace.has_steps_left(plan);
    let is_stepping = workspace.is_stepping(plan.id) && has_steps_left;
    let is_paused = workspace.delivery.as_ref().is_some_and(|delivery| delivery.paused_by.is_some());
    let may_resume = (is_stepping && is_paused) || verdict::may_take_up(workspace, plan);
    html! {
        @if plan.verification.is_some() {
            #verification .card.padded.stack {
                h2 { "Verification" }
                (parts::health(plan))
                @if (is_stepping || may_resume) && allowed.is_ok() {
                    form #steps method="post" action=(visit.here()) {
                        (parts::once())
                        @if may_resume { (parts::button("resume", "Go on", "primary", &allowed)) }
                        @else { (parts::button("pause", "Pause the steps", "", &allowed)) }
                    }
                }
                @if may_pass && allowed.is_ok() {
                    form #judge .stack method="post" action=(visit.here()) {
                        (parts::once())
                        (form.line("why", if may_fail { "To end it now, say why" } else { "If it did no harm after all, say why" }).required())
                        @if verify.on_failure == OnFailure::Revert { (parts::ask("fail", "End it as failed? That reverts the plan.")) }
                        @if has_steps_left { (parts::ask("pass", "Pass it? The other instances are then replaced with no watch between the steps.")) }
                        .buttons { (parts::button("pass", "It has passed", "", &allowed)) @if may_fail { (parts::button("fail", "It has failed", "danger", &allowed)) } }
                    }
                }
            }
        } @else if plan.status.is_open() || plan.status.is_running() {
            #verification { (parts::notice(Tone::Neutral, &plan.promise().join(" "), html! {})) }
        }
    }
}
