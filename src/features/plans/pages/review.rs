//! Deciding on a plan: its buttons, and who has done what.

use std::time::Duration;

use maud::{Markup, html};

use super::request;
use super::shared::{self, Button, activity_entry, verdict_in_words};
use crate::app::access::Caller;
use crate::domain::plan::review;
use crate::domain::{Goal, Kind, Permission, Plan, Refusal, Settings};
use crate::features::plans::requests::{self, Allowance, PlanRequest};
use crate::features::plans::views::{self, PlanView};
use crate::features::plans::{decisions, on_time};
use crate::model::{Code, Status};
use crate::ui::Result;
use crate::ui::forms::Form;
use crate::ui::forms::submit::Done;
use crate::ui::parts::{self, Icon, Tone, ago, count};
use crate::ui::visit::Visit;

const UNSENT: &str = "Done. Your comment was not sent, since only Approve and Reject take one. It is still in its box.";

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let app = &visit.app;
    let comment = form.text("comment").trim().to_owned();
    let revision = form.given("revision");
    let is_comment_left = !comment.is_empty() && !matches!(form.action(), "approve" | "reject");
    match form.action() {
        "approve" => decisions::approve(app, &visit.plan().await?, revision, comment).await?,
        "reject" => decisions::reject(app, &visit.plan().await?, comment).await?,
        "apply" => decisions::apply(app, &visit.plan().await?, revision).await?,
        "schedule" => on_time::schedule(app, &visit.plan().await?, revision, shared::chosen_time(form)?).await?,
        "unschedule" => on_time::unschedule(app, &visit.plan().await?).await?,
        "cancel" => decisions::cancel(app, &visit.plan().await?).await?,
        verdict @ ("pass" | "fail") => {
            decisions::end_verification(app, &visit.plan().await?, verdict == "pass", form.text("why")).await?
        }
        "pause" => decisions::pause(app, &visit.plan().await?).await?,
        "resume" => decisions::resume(app, &visit.plan().await?).await?,
        "abandon" => decisions::abandon(app, &visit.plan().await?).await?,
        action @ ("revert" | "pin" | "break-glass" | "again" | "adopt" | "break-readers") => {
            let view = views::get(app, &visit.plan().await?, Duration::ZERO).await?;
            if matches!(action, "revert" | "pin" | "break-glass") {
                let pin = action != "revert";
                let break_glass = action == "break-glass";
                let request = PlanRequest {
                    revert: Some(view.plan.id.to_string()),
                    pin,
                    break_glass,
                    comment,
                    ..PlanRequest::default()
                };
                return request::start(visit, &view.plan.workspace, request).await;
            }
            let workspace = visit.workspace_named(&view.plan.workspace).await?;
            let added = match action {
                "adopt" => Allowance::Adopt,
                "break-readers" => Allowance::BreakReaders,
                _ => Allowance::None,
            };
            return request::open(visit, requests::ask_again(app, &workspace, &view, added).await?).await;
        }
        _ => return Err(form.unknown_action()),
    };
    Ok(if is_comment_left { Done::Stay(UNSENT) } else { Done::GoTo(visit.here()) })
}

/// The three verdicts come first and are always there, so that no change of status puts one in another's place.
pub(super) fn panel(visit: &Visit, view: &PlanView, form: &Form) -> Markup {
    let PlanView { plan, workspace, .. } = view;
    let is_open = plan.status.is_open() && !plan.kind.is_speculative();
    let applies_itself = is_open && plan.cautions.is_empty() && plan.wants_to_apply_itself(&workspace.settings);
    let verdicts = verdicts(view, &visit.caller);
    let others = other_buttons(view, &visit.caller);
    let deleted = count(plan.summary().delete, "key");
    html! {
        form #verdict .card.padded.stack method="post" action=(visit.here()) data-saved-by="approve reject" {
            .heading {
                h2 { "Review" }
                @if is_open { span.muted { (shared::approvals(plan, &workspace.settings)) } }
            }
            @if plan.kind.is_speculative() { p.muted { "A speculative plan is only to look at." } } @else {
                (shared::verdicts(&verdicts, is_open))
            }
            .comment.closed[review::may_reject(plan, &visit.caller).is_err() && others.iter().all(|button| button.action != "break-glass")] {
                (form.area("comment", "Comment", 2).placeholder("Optional").hint(if is_open { "It is sent with Approve or Reject." } else { "It is sent with a revert." }))
            }
            @if applies_itself && plan.status == Status::Planned {
                p.hint { "Auto-apply is on, so the last approval may start the apply." }
            }
            @if let Some(expiry) = plan.expiry {
                p.hint #until { "The override ends by itself at " (format!("{:.0}", expiry.at)) ". Approving the plan approves that release too." }
            }
            @if is_open {
                (shared::scheduling(form, "apply", plan.schedule.is_some(), visit.caller.may(plan.kind.goal().permission_to_apply(), &plan.workspace)))
            }
            @for button in others { (parts::action(button.action, &button.label, button.style, button.allowed)) }
            (parts::once())
            @if let Some(revision) = plan.revision() { input type="hidden" name="revision" value=(revision); }
            (parts::ask("abandon", "Abandon the apply? It stops where it is, and its last batch may still be written."))
            @if plan.summary().delete > 0 {
                (parts::ask("apply", &format!("Apply the plan, and delete {deleted} from Consul?")))
                @if applies_itself {
                    (parts::ask("approve", &format!("Approve? With the last approval, auto-apply deletes {deleted} from Consul.")))
                }
            }
        }
        .card.padded.stack { h2 { "Activity" } (activity(plan, &workspace.settings)) }
    }
}

fn verdicts(view: &PlanView, caller: &Caller) -> [Button; 3] {
    let (apply, style) = match view.plan.summary().delete {
        0 => ("Apply".to_owned(), "primary"),
        deletes => (format!("Apply, and delete {}", count(deletes, "key")), "primary danger"),
    };
    [
        Button::new("approve", "Approve", "primary", view.may_approve(caller)),
        Button::new("apply", &apply, style, view.may_apply(caller)),
        Button::new("reject", "Reject", "danger", review::may_reject(&view.plan, caller)),
    ]
}

/// Those that make sense for a plan of this status.
fn other_buttons(PlanView { plan, workspace, .. }: &PlanView, caller: &Caller) -> Vec<Button> {
    use Status::*;
    let status = plan.status;
    let mut buttons = Vec::new();
    if matches!(status, Errored | Failed | Stale | Canceled | Rejected | NoChanges)
        && !plan.kind.is_speculative()
        && !matches!(plan.kind, Kind::Expiry(_))
    {
        let label = match plan.kind.goal() {
            Goal::Configuration | Goal::Overrides => "Plan again",
            Goal::Nothing => "Plan the destroy again",
            Goal::Before(_) | Goal::Pinned(_) => "Plan the revert again",
            Goal::State if plan.kind.is_requested_repair() => "Plan the repair again",
            Goal::State => "Plan the newest configuration",
        };
        let may_plan = || caller.may(plan.kind.goal().permission_to_ask(), &plan.workspace);
        buttons.push(Button::new("again", label, "primary", may_plan()));
        if plan.diagnostics.iter().any(|diagnostic| matches!(diagnostic.code, Code::PrefixNotEmpty | Code::StateBehind))
        {
            buttons.push(Button::new("adopt", "Plan again, adopting what is there", "", may_plan()));
        }
        if plan.readers.is_stopped && !plan.break_readers {
            buttons.push(Button::new(
                "break-readers",
                "Plan again, and allow it to break readers",
                "danger",
                may_plan(),
            ));
        }
    }
    if matches!(status, Applied | Failed) {
        buttons.push(Button::new("revert", "Plan a revert", "", review::may_revert(workspace, plan, caller)));
        if plan.summary().writes() > 0 {
            buttons.push(Button::new(
                "pin",
                "Plan a revert that lasts",
                "",
                caller.may(Permission::Pin, &plan.workspace),
            ));
            if caller.can(Permission::BreakGlass, &plan.workspace) {
                buttons.push(Button::new(
                    "break-glass",
                    "The same, breaking the glass",
                    "danger",
                    Ok::<_, Refusal>(()),
                ));
            }
        }
    }
    if status.is_running() || status.is_open() {
        let label = if status == Applying { "Stop the apply" } else { "Cancel the plan" };
        buttons.push(Button::new("cancel", label, "", review::may_cancel(plan, caller)));
    }
    if status == Applying {
        buttons.push(Button::new(
            "abandon",
            "Abandon the apply",
            "danger",
            caller.may(Permission::Administer, &plan.workspace),
        ));
    }
    buttons
}

fn activity(plan: &Plan, settings: &Settings) -> Markup {
    let (tone, icon, status) = parts::status_look(plan);
    html! {
        ol.activity {
            (activity_entry(Tone::Neutral, Icon::Commit, html! { b { (plan.requested_by) } " asked " span.muted { (ago(plan.created_at)) } }))
            @for approval in &plan.approvals {
                @if plan.is_outdated(approval) {
                    (activity_entry(Tone::Warning, Icon::Warning, html! {
                        (verdict_in_words("approved", approval)) p.hint { "It no longer counts: the change has failed in an earlier stage since." }
                    }))
                } @else if plan.status.is_open() && !plan.counts_approval_of(&approval.subject, settings) {
                    (activity_entry(Tone::Warning, Icon::Warning, html! {
                        (verdict_in_words("approved", approval)) p.hint { "It no longer counts: authors may not approve their own plans." }
                    }))
                } @else {
                    (activity_entry(Tone::Good, Icon::Check, verdict_in_words("approved", approval)))
                }
            }
            @if let Some(rejection) = &plan.rejection { (activity_entry(Tone::Bad, Icon::Cross, verdict_in_words("rejected", rejection))) }
            @if let Some(subject) = &plan.applied_by {
                (activity_entry(Tone::Neutral, Icon::Commit, html! { b { (subject) } " started the apply" }))
            }
            @if let Some(subject) = &plan.canceled_by { (activity_entry(Tone::Neutral, Icon::Cross, html! { b { (subject) } " canceled" })) }
            @if !plan.status.is_open() && !matches!(plan.status, Status::Rejected | Status::Canceled) {
                (activity_entry(tone, icon, html! { (status) " " span.muted { (ago(plan.ended_at())) } }))
            }
        }
    }
}
