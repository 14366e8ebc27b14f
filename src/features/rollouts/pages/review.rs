//! Deciding on a rollout: its buttons, and what stands in their way.

use std::collections::HashSet;

use maud::{Markup, html};

use crate::domain::Permission;
use crate::domain::promotion::decision::{Decision, PassedOver};
use crate::features::plans::pages::shared::{self, Button};
use crate::features::rollouts::changes::some_names;
use crate::features::rollouts::{RolloutView, decisions};
use crate::model::{BlockerKind, RolloutAction, RolloutStatus, Status};
use crate::ui::forms::Form;
use crate::ui::parts::{self, Tone, count, prose};
use crate::ui::visit::Visit;

pub(super) fn panel(visit: &Visit, view: &RolloutView, form: &Form) -> Markup {
    let caller = &visit.caller;
    let is_open = !view.status.is_over();
    let open = Vec::from_iter(view.plans().filter(|plan| plan.status.is_open()));
    let approved = open.iter().filter(|plan| plan.status == Status::Approved).count();
    let deleted = count(view.deletes_to_come(), "key");
    let start_deletes = view.deletes_to_come() > 0 && !view.must_plan_again;
    let may_start = decisions::may_start(view, caller);
    let would_halt_at = if may_start.is_ok() && !view.must_plan_again { first_obstacle(view) } else { None };
    let label = if view.must_plan_again { "Plan again" } else { "Start" };
    let start = Button::new("start", label, if start_deletes { "primary danger" } else { "primary" }, may_start);
    let buttons = [
        Button::new("approve", "Approve", "primary", decisions::may_approve(view, caller)),
        start,
        Button::new("cancel", "Cancel", "danger", decisions::may_cancel(view, caller)),
    ];
    html! {
        form #verdict .card.padded.stack method="post" action=(visit.here()) {
            .heading {
                h2 { "Review" }
                @if !open.is_empty() { span.muted { (approved) " of " (count(open.len(), "plan")) " approved" } }
            }
            (shared::verdicts(&buttons, is_open))
            @if let Some(obstacle) = &would_halt_at {
                p.caution #obstacle { (parts::Icon::Warning) "As things stand, it would halt at " (prose(obstacle)) "." }
            }
            @if is_open { (form.area("comment", "Comment", 2).placeholder("Optional").hint("It goes with each of the buttons.")) }
            @if is_open && view.rollout.start.is_none() && !view.must_plan_again {
                (shared::scheduling(form, "start", view.rollout.scheduled.is_some(), decisions::may_apply_all(caller, &open)))
            }
            @if view.status != RolloutStatus::Running && view.plans().any(|plan| matches!(plan.status, Status::Applied | Status::Failed)) {
                @let may = |permission| view.plans().try_for_each(|plan| caller.may(permission, &plan.workspace));
                (parts::action("revert", "Plan a revert of all of it", "", may(Permission::Revert)))
                (parts::action("pin", "Plan a revert that lasts", "", may(Permission::Pin)))
            }
            (parts::once())
            input type="hidden" name="revision" value=(view.revision());
            (parts::ask("cancel", "Cancel the plans that have not started? What is applied stays."))
            @if start_deletes {
                (parts::ask("start", &format!("Start the rollout, and delete {deleted} from Consul?")))
                @if view.rollout.is_active() {
                    (parts::ask("approve", &format!("Approve? The rollout goes on by itself, and may then delete {deleted} from Consul.")))
                }
            }
        }
    }
}

/// What the newest decision, if that is an approval, has left without one.
pub(super) fn passed_over(view: &RolloutView) -> Markup {
    let Some(Decision { action: RolloutAction::Approve, by, passed_over, .. }) = view.rollout.decisions.last() else {
        return html! {};
    };
    let unapproved = view.plans().filter(|plan| plan.status == Status::Planned || plan.status.has_ended_badly());
    let unapproved = HashSet::<&String>::from_iter(unapproved.map(|plan| &plan.workspace));
    let left = Vec::from_iter(passed_over.iter().filter(|passed| unapproved.contains(&passed.workspace)));
    let title = format!("The approval of {by} passed over {}", count(left.len(), "plan"));
    html! { @if !left.is_empty() { #passed-over { (parts::notice(Tone::Warning, &title, reasons(&left))) } } }
}

/// Those with the same reason share a line.
pub(super) fn reasons(passed_over: &[&PassedOver]) -> Markup {
    let why = |passed: &PassedOver| passed.why.replace(&format!(" on workspace {:?}", passed.workspace), " there");
    let mut sorted = passed_over.to_vec();
    sorted.sort_by_cached_key(|passed| why(passed));
    html! {
        ul.paths {
            @for alike in sorted.chunk_by(|a, b| why(a) == why(b)) {
                li { b { (some_names(alike.iter().map(|passed| &*passed.workspace))) } ": " (prose(&why(alike[0]))) }
            }
        }
    }
}

/// What a person must see to in a later stage, or a start would go only that far.
fn first_obstacle(view: &RolloutView) -> Option<String> {
    view.plans().find_map(|plan| {
        let mut blockers = view.blockers_of(plan).iter();
        let blocker =
            blockers.find(|it| it.needs_person() && matches!(it.kind(), BlockerKind::Approvals | BlockerKind::Lock))?;
        Some(format!("{}: {blocker}", plan.workspace))
    })
}
