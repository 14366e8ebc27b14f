//! Rollouts: the stages from left to right, and one review for all their plans.

use std::time::Duration;

use maud::{Markup, html};

use super::{RolloutView, changes, decisions, making};
use crate::app::error::Error;
use crate::domain::apply::blocker::Blocker;
use crate::domain::promotion::rollout;
use crate::domain::{Permission, Plan, RolloutId};
use crate::features::rollouts;
use crate::model::{RolloutStatus, Status};
use crate::ui::changes::{Kind, Style};
use crate::ui::forms::Form;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::parts::{self, Tone, ago, count, one_line, short};
use crate::ui::visit::Visit;
use crate::ui::{self, Result};

pub async fn list(visit: &Visit, form: &Form) -> Result<Page> {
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
                (form.line("workspaces", "Workspaces").placeholder("*-web").hint("Names or globs, with spaces between them.").required())
                (form.line("comment", "Comment").placeholder("Optional"))
                (parts::action("create", "Plan", "primary", Ok(())))
            }
        }
    };
    Ok(Page::new("Rollouts", body).following("*"))
}

pub async fn create(visit: &Visit, form: &Form) -> Result<Done> {
    let globs: Vec<String> = form.get("workspaces").split_whitespace().map(str::to_owned).collect();
    let id = making::create(&visit.app, &visit.caller, &globs, form.get("comment").trim().to_owned()).await?;
    Ok(Done::GoTo(format!("/rollouts/{id}")))
}

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let view = rollouts::get(&visit.app, &visit.caller, id(visit)?, Duration::ZERO).await?;
    let changes = shared_changes(visit, &view).await?;
    let title = title(&view);
    let body = html! {
        header.page #head data-live {
            nav.crumbs aria-label="Breadcrumb" { a href="/rollouts" { "Rollouts" } code { (short(&visit.name)) } }
            .heading { h1 { (title) } span #status { (parts::rollout_badge(view.status)) } }
            (facts(&view))
        }
        .stack {
            section #stages .stack data-live aria-label="Stages" {
                @if let Some(wait) = view.waiting_for() { (parts::notice(Tone::Warning, &format!("Waiting at {}", one_line(&wait, 500)), html! {})) }
                @if let Some(reason) = &view.reason { (parts::notice(Tone::Bad, &format!("Halted at {}", one_line(reason, 500)), html! {})) }
                @for halt in view.earlier_halts() {
                    p.hint.earlier-halt {
                        "Earlier it halted at " (one_line(&halt.to_string(), 500)) ". "
                        @if let Some(plan) = halt.plan { a href={ "/plans/" (plan) } { "See that plan" } " " }
                        @if let Some(at) = halt.at { span.muted { (ago(at)) } }
                    }
                }
                ol.stages {
                    @for (number, stage) in (1..).zip(&view.stages) {
                        li.stack { h2 { "Stage " (number) } @for plan in stage { (member(plan, view.blockers_of(plan))) } }
                    }
                }
            }
            .plan {
                aside #review data-live aria-label="Review" { (review(visit, &view, form)) }
                section #changes .details.stack data-live aria-label="Changes" { (changes) }
            }
        }
    };
    Ok(Page::new(title, body).following("*"))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let app = &visit.app;
    let caller = &visit.caller;
    let id = id(visit)?;
    let revision = form.given("revision");
    match form.action() {
        "approve" => decisions::approve(app, caller, id, revision, form.text("comment").trim().to_owned()).await?,
        "start" => decisions::start(app, caller, id, revision).await?,
        "cancel" => decisions::cancel(app, caller, id).await?,
        _ => return Err(form.unknown_action()),
    }
    Ok(Done::GoTo(visit.here()))
}

fn id(visit: &Visit) -> Result<RolloutId> {
    Ok(visit.name.parse().map_err(|_| Error::NotFound(format!("rollout {:?}", visit.name)))?)
}

fn title(RolloutView { rollout, .. }: &RolloutView) -> String {
    let words = rollout.commit.as_ref().map_or(&rollout.comment, |commit| &commit.message);
    words.trim().lines().next().map_or("Rollout".to_owned(), |line| one_line(line, 120))
}

fn facts(view: &RolloutView) -> Markup {
    let rollout = &view.rollout;
    html! {
        p.meta {
            @match &rollout.commit {
                Some(commit) => { span { "Started by a push " (ago(rollout.created_at)) } (parts::commit(commit)) }
                None => span { "Asked for by " b { (rollout.requested_by) } " " (ago(rollout.created_at)) },
            }
            span { (count(view.plans().count(), "workspace")) " in " (count(view.stages.len(), "stage")) }
            @if let Some(start) = &rollout.start { span { "Started by " b { (start.by) } } }
            @if let Some(subject) = &rollout.canceled_by { span { "Canceled by " b { (subject) } } }
        }
    }
}

fn row(view: &RolloutView) -> Markup {
    html! {
        li.row {
            .grow { a.title href={ "/rollouts/" (view.rollout.id) } { (title(view)) } (facts(view)) }
            (parts::rollout_badge(view.status))
        }
    }
}

fn member(plan: &Plan, blockers: &[Blocker]) -> Markup {
    html! {
        .card.padded.stack.member {
            .heading { a.title href={ "/plans/" (plan.id) } { b { (plan.workspace) } } (parts::status_badge(plan)) }
            (parts::counts(&plan.summary()))
            @for found in plan.diagnostics.iter().take(3) { p.hint { (parts::sentence(&one_line(&found.summary, 200))) } }
            (parts::blockers(blockers))
            @if plan.status.is_open() { p { "Nothing is written here yet." } }
            @if let Some(verify) = plan.verify.as_ref().filter(|_| plan.status.is_open()) { p.hint { (verify.in_words()) } }
            (parts::health(plan))
        }
    }
}

/// The buttons are always there, so that no change of status puts one in another's place.
fn review(visit: &Visit, view: &RolloutView, form: &Form) -> Markup {
    let caller = &visit.caller;
    let left = || view.plans().filter(|plan| !rollout::is_through(plan));
    let may = |permission| left().all(|plan| caller.can(permission, &plan.workspace));
    let is_over = view.status.is_over();
    let is_resting = matches!(view.status, RolloutStatus::Planned | RolloutStatus::Halted);
    let awaits_caller = |plan: &Plan| {
        plan.status == Status::Planned
            && !plan.is_approved_by(&caller.subject)
            && caller.can(Permission::Approve, &plan.workspace)
    };
    let must_replan = view.must_plan_again;
    let deletes: usize = left().map(|plan| plan.summary().delete).sum();
    let buttons = [
        (
            "approve",
            "Approve",
            "primary",
            !is_over && view.status != RolloutStatus::Planning && left().any(awaits_caller),
        ),
        ("start", if must_replan { "Plan again" } else { "Start" }, "primary", is_resting && may(Permission::Apply)),
        ("cancel", "Cancel", "danger", !is_over && (may(Permission::Plan) || may(Permission::Apply))),
    ];
    html! {
        form #verdict .card.padded.stack method="post" action=(visit.here()) {
            h2 { "Review" }
            .verdicts {
                @for (action, label, style, is_on) in buttons {
                    button id={ "do-" (action) } class=(style) name="do" value=(action) disabled[!is_on] { (label) }
                }
            }
            @if !is_over {
                (form.area("comment", "Comment", 2).placeholder("Optional").hint("Approve gives each plan your approval, where you may."))
            }
            (parts::once())
            input type="hidden" name="revision" value=(view.revision());
            (parts::ask("cancel", "Cancel the plans that have not started? What is applied stays."))
            @if deletes > 0 && !must_replan {
                (parts::ask("start", &format!("Start the rollout, and delete {} from Consul?", count(deletes, "key"))))
            }
        }
    }
}

async fn shared_changes(visit: &Visit, view: &RolloutView) -> Result<Markup> {
    let style = Style { shows_scope: true, shows_folder: true, ..Style::new(visit, Kind::Plan) };
    let mut groups = changes::shared(&visit.app, view).await?;
    groups.retain(|group| group.shown.change.key.path.starts_with(visit.query.get("prefix")));
    let page = style.page(visit)?.of(groups);
    let pager = visit.pager(&page);
    let (captions, shown): (Vec<_>, Vec<_>) =
        page.items.into_iter().map(|group| ((group.where_in_words(), group.is_odd), group.shown)).unzip();
    let drawn = ui::changes::each(shown, style).await?;
    Ok(html! {
        @for ((caption, is_odd), change) in captions.iter().zip(drawn) {
            .card.folder {
                .caption { span.title { (caption) @if *is_odd { " " (parts::tag(Tone::Warning, "unlike the others")) } } }
                (change)
            }
        }
        (pager)
    })
}
