//! Deciding on a plan: its buttons, and who has done what.

use maud::{Markup, html};

use crate::dashboard::parts::{self, Icon, Tone, ago, count, prose};
use crate::dashboard::{Done, Form, Result, Visit};
use crate::model::{AutoApply, Code, Mode, Status};
use crate::service::records::{Approval, Plan};
use crate::service::{Caller, Deed, PlanRequest, PlanView};

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let (Visit { service, caller, .. }, id) = (visit, super::id(visit)?);
    let (comment, revision) = (form.text("comment").trim().to_owned(), form.given("revision"));
    match form.action() {
        "approve" => service.plan_approve(caller, id, revision, comment).await?,
        "reject" => service.plan_reject(caller, id, comment).await?,
        "apply" => service.plan_apply(caller, id, revision).await?,
        "cancel" => service.plan_cancel(caller, id).await?,
        "abandon" => service.plan_abandon(caller, id).await?,
        action @ ("revert" | "again" | "adopt") => {
            let plan = service.plan(caller, id, std::time::Duration::ZERO).await?.plan;
            let request = match action {
                "revert" => PlanRequest { revert: Some(id), ..PlanRequest::default() },
                _ => PlanRequest {
                    mode: Some(plan.mode),
                    revert: plan.reverts,
                    adopt: plan.adopt || action == "adopt",
                    comment: plan.comment,
                    ..PlanRequest::default()
                },
            };
            return super::start(visit, &plan.workspace, request).await;
        }
        _ => return Err(form.unknown_action()),
    };
    Ok(Done::GoTo(visit.path.clone()))
}

pub(super) fn panel(view: &PlanView, caller: &Caller, form: &Form) -> Markup {
    let PlanView { plan, workspace, .. } = view;
    let (given, needed) = (plan.valid_approvals(&workspace.settings), workspace.settings.required_approvals as usize);
    let (likely, others): (Vec<_>, Vec<_>) = buttons(view, caller).into_iter().partition(|(is_likely, _)| *is_likely);
    html! {
        form.card.padded.stack method="post" {
            .heading {
                h2 { "Review" }
                @if plan.status.is_open() && !plan.speculative {
                    span.muted { @if needed == 0 { "No approval needed" } @else { (given) " of " (count(needed, "approval")) } }
                }
            }
            @if view.may_reject(caller).is_ok() || form.given("comment").is_some() {
                (form.area("comment", "Comment", 2).placeholder("Optional"))
            }
            @if plan.status == Status::Planned && !plan.speculative && workspace.settings.auto_apply != AutoApply::Off {
                p.hint { "Auto-apply is on, so the last approval may start the apply." }
            }
            @if let Some(revision) = plan.revision() { input type="hidden" name="revision" value=(revision); }
            @if plan.speculative { p.muted { "A speculative plan is only to look at." } }
            @for (_, button) in likely { (button) }
            details.more #more { summary { "Other actions" } .stack { @for (_, button) in others { (button) } } }
        }
        .card.padded.stack { h2 { "Activity" } (activity(plan)) }
    }
}

/// Every action, and whether it is one that comes next for a plan of this status.
fn buttons(view: &PlanView, caller: &Caller) -> Vec<(bool, Markup)> {
    use Status::*;
    let plan = &view.plan;
    let (status, deletes) = (plan.status, plan.summary().delete);
    let (apply, apply_style) = match deletes {
        0 => ("Apply".to_owned(), "primary"),
        _ => (format!("Apply, and delete {}", count(deletes, "key")), "primary danger"),
    };
    let cancel = if status == Applying { "Stop the apply" } else { "Cancel the plan" };
    let is_open = status.is_open() && !plan.speculative;
    let mut buttons = vec![
        (is_open && status == Planned, parts::action("approve", "Approve", "primary", view.may_approve(caller))),
        (is_open, parts::action("apply", &apply, apply_style, view.may_apply(caller))),
        (is_open, parts::action("reject", "Reject", "danger", view.may_reject(caller))),
        (status.is_running(), parts::action("cancel", cancel, "", view.may_cancel(caller))),
        (matches!(status, Applied | Failed), parts::action("revert", "Plan a revert", "", view.may_revert(caller))),
    ];
    if status == Applying {
        buttons.push((
            false,
            parts::action("abandon", "Abandon the apply", "danger", caller.may(Deed::Administer, &plan.workspace)),
        ));
    }
    if matches!(status, Errored | Failed | Stale | Canceled | Rejected | NoChanges) && !plan.speculative {
        let may_plan = || caller.may(Deed::Plan, &plan.workspace);
        let label = if plan.mode == Mode::Destroy { "Plan the destroy again" } else { "Plan again" };
        buttons.insert(0, (true, parts::action("again", label, "primary", may_plan())));
        if plan.diagnostics.iter().any(|diagnostic| matches!(diagnostic.code, Code::PrefixNotEmpty | Code::StateBehind))
        {
            buttons.insert(1, (true, parts::action("adopt", "Plan again, adopting what is there", "", may_plan())));
        }
    }
    buttons
}

fn activity(plan: &Plan) -> Markup {
    let entry = |tone: Tone, icon: Icon, words: Markup| html! { li { span.dot.(tone) { (icon) } div { (words) } } };
    let verdict = |verb: &str, Approval { subject, comment, time }: &Approval| {
        html! {
            b { (subject) } " " (verb) " " span.muted { (ago(*time)) }
            @if !comment.is_empty() { blockquote.prose { (prose(comment)) } }
        }
    };
    let (tone, icon, status) = parts::status_look(plan);
    html! {
        ol.activity {
            (entry(Tone::Neutral, Icon::Commit, html! { b { (plan.requested_by) } " asked " span.muted { (ago(plan.created_at)) } }))
            @for approval in &plan.approvals { (entry(Tone::Good, Icon::Check, verdict("approved", approval))) }
            @if let Some(rejection) = &plan.rejection { (entry(Tone::Bad, Icon::Cross, verdict("rejected", rejection))) }
            @if let Some(subject) = &plan.applied_by {
                (entry(Tone::Neutral, Icon::Commit, html! { b { (subject) } " started the apply" }))
            }
            @if let Some(subject) = &plan.canceled_by { (entry(Tone::Neutral, Icon::Cross, html! { b { (subject) } " canceled" })) }
            @if !plan.status.is_open() && !matches!(plan.status, Status::Rejected | Status::Canceled) {
                (entry(tone, icon, html! { (status) " " span.muted { (ago(plan.updated_at)) } }))
            }
        }
    }
}
