//! The rollouts, newest first, and planning another.

use maud::{Markup, html};

use crate::features::rollouts::making::{self, RolloutRequest};
use crate::features::rollouts::{self, RolloutView};
use crate::model::{RolloutAction, RolloutMode, RolloutStatus, Status, split_names};
use crate::ui::Result;
use crate::ui::forms::Form;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::parts::{self, Tone, ago, count, one_line, with_short_ids};
use crate::ui::visit::Visit;

const MODES: [(&str, &str); 2] =
    [("normal", "Apply each configuration, stage by stage"), ("repair", "Repair: put back what was applied")];

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let page = rollouts::list(&visit.app, &visit.caller, &visit.page(30)?).await?;
    let body = html! {
        header.page { h1 { "Rollouts" } p.muted { "A rollout takes one change through several workspaces, stage by stage." } }
        .with-side {
            section #rollouts .stack data-live {
                @if page.items.is_empty() {
                    (parts::empty("No rollouts", html! { p { "Plan one here, or push a change to workspaces that have an order." } }))
                } @else {
                    ul.card.rows { @for view in &page.items { (row(view)) } }
                }
                (visit.pager(&page))
            }
            form #create .card.padded.stack method="post" {
                h2 { "Plan a rollout" }
                (parts::once())
                (form.line("workspaces", "Workspaces").placeholder("*-web").hint("Names or globs.").required())
                (form.choice("mode", "What to do", MODES))
                (form.check("delete_strays", "In a repair, delete strays too"))
                (form.check("break_glass", "In a repair, break the glass").hint("No plan needs approval. It takes the responder role and a comment, and is announced."))
                (form.line("comment", "Comment").placeholder("Optional"))
                .action { button.primary #do-create name="do" value="create" { "Plan" } }
            }
        }
    };
    Ok(Page::new("Rollouts", body).following("*"))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let request = RolloutRequest {
        mode: form.parsed("mode")?.unwrap_or_default(),
        workspaces: split_names(form.get("workspaces")),
        comment: form.get("comment").trim().to_owned(),
        deletes_strays: form.has("delete_strays"),
        break_glass: form.has("break_glass"),
        ..RolloutRequest::default()
    };
    let id = making::create(&visit.app, &visit.caller, request).await?;
    Ok(Done::GoTo(format!("/rollouts/{id}")))
}

/// One line of a list of rollouts.
pub fn row(view: &RolloutView) -> Markup {
    let unapproved = view.plans().filter(|plan| plan.status == Status::Planned).count();
    html! {
        li.row.halted[view.status == RolloutStatus::Halted] {
            .grow {
                a.title href={ "/rollouts/" (view.rollout.id) } { (title(view)) }
                (facts(view))
                @if let Some(reason) = &view.reason { p.why { "Halted at " (one_line(&with_short_ids(reason), 300)) "." } }
            }
            (parts::counts(&view.summary()))
            @if unapproved > 0 { (parts::tag(Tone::Active, &format!("{} to approve", count(unapproved, "plan")))) }
            (parts::rollout_badge(view.status))
        }
    }
}

pub fn title(RolloutView { rollout, .. }: &RolloutView) -> String {
    let words = rollout.commit.as_ref().map_or(&rollout.comment, |commit| &commit.message);
    let words = words.trim().lines().next().map(|line| one_line(line, 120));
    let kind = match rollout.mode {
        RolloutMode::Normal => return words.unwrap_or_else(|| "Rollout".to_owned()),
        RolloutMode::Repair => "Repair",
        RolloutMode::Revert => "Revert of a rollout",
    };
    words.map_or_else(|| kind.to_owned(), |words| format!("{kind}: {words}"))
}

pub(super) fn facts(view: &RolloutView) -> Markup {
    let rollout = &view.rollout;
    let last_start = rollout.decisions.iter().rfind(|decision| decision.action == RolloutAction::Start);
    let starter = rollout.start.as_ref().map(|start| &start.by).or(last_start.map(|decision| &decision.by));
    html! {
        p.meta {
            @match &rollout.commit {
                Some(commit) => { span { "Made by a push " (ago(rollout.created_at)) } (parts::commit(commit)) }
                None => span { "Asked for by " b { (rollout.requested_by) } " " (ago(rollout.created_at)) },
            }
            span { (count(view.plans().count(), "workspace")) " in " (count(view.stages.len(), "stage")) }
            @if let Some(undone) = rollout.reverts { span { "Undoes " a href={ "/rollouts/" (undone) } { (parts::short(&undone.to_string())) } } }
            @if let Some(scheduled) = &rollout.scheduled { span { "Starts at " b { (format!("{:.0}", scheduled.schedule.at)) } } }
            @if let Some(subject) = starter { span { "Started by " b { (subject) } } }
            @if let Some(subject) = &rollout.canceled_by { span { "Canceled by " b { (subject) } } }
        }
    }
}
