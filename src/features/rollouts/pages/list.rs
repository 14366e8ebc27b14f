//! The rollouts, newest first, and planning another.

use maud::{Markup, html};

use crate::features::rollouts::{self, RolloutView, making};
use crate::model::{RolloutAction, RolloutStatus, Status, split_names};
use crate::ui::Result;
use crate::ui::forms::Form;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::parts::{self, Tone, ago, count, one_line, with_short_ids};
use crate::ui::visit::Visit;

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
                (form.line("comment", "Comment").placeholder("Optional"))
                .action { button.primary #do-create name="do" value="create" { "Plan" } }
            }
        }
    };
    Ok(Page::new("Rollouts", body).following("*"))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let globs = split_names(form.get("workspaces"));
    let id = making::create(&visit.app, &visit.caller, &globs, form.get("comment").trim().to_owned(), false).await?;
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
    words.trim().lines().next().map_or("Rollout".to_owned(), |line| one_line(line, 120))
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
            @if let Some(subject) = starter { span { "Started by " b { (subject) } } }
            @if let Some(subject) = &rollout.canceled_by { span { "Canceled by " b { (subject) } } }
        }
    }
}
