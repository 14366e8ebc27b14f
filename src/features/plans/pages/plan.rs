//! A plan: what it would do, for someone who has to decide.

use std::time::Duration;

use maud::{Markup, html};

use super::{review, shared};
use crate::app::paging::PageRequest;
use crate::domain::apply::blocker::Blocker;
use crate::domain::{self, Goal, Permission, Plan};
use crate::features::plans::views::{self, ChangeFilter, PlanView};
use crate::features::{policies, readers, verification};
use crate::model::{Action, AutoApply, Code, Content, Mode, OutputChange, Status};
use crate::planner::difference::Extent;
use crate::planner::text::printable;
use crate::ui::Result;
use crate::ui::changes::{self, Kind, Style};
use crate::ui::forms::Form;
use crate::ui::layout::Page;
use crate::ui::parts::{self, Tone, count, number, prose, short};
use crate::ui::visit::Visit;

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let Visit { app, caller, .. } = visit;
    let view = views::get(app, &visit.plan().await?, Duration::ZERO).await?;
    let plan = &view.plan;
    let deletes = deletes(visit, plan).await?;
    let outputs = outputs(&view).await?;
    let changes = changes(visit, plan).await?;
    let readers = readers::pages::sections::of_plan(visit, plan).await?;
    let title = parts::plan_title(plan);
    let revert = views::revert_of(app, plan).await?;
    let version = plan.inputs.config_version.filter(|_| caller.can(Permission::Configure, &plan.workspace));
    let editor = version.map(|version| format!("/workspaces/{}/configuration?version={version}", plan.workspace));
    let body = html! {
        header.page #head data-live {
            nav.crumbs aria-label="Breadcrumb" {
                a href={ "/workspaces/" (plan.workspace) } { (plan.workspace) }
                a href={ "/workspaces/" (plan.workspace) "/plans" } { "Plans" }
                code { (short(&plan.id.to_string())) }
            }
            .heading { h1 { (title) } span #status { (parts::status_badge(plan)) } }
            (facts(&view))
        }
        .plan {
            section #summary .stack data-live aria-label="Summary" {
                (progress(plan))
                (notices(&view, revert.as_ref()))
                @if let Some(freeze) = view.freeze() { (parts::freeze(&freeze)) }
                (blockers(&view))
                (verification::section::section(visit, &view, form))
                @if plan.outcome.is_some() && plan.status != Status::NoChanges { (shared::tiles(visit, &plan.summary(), kind(plan))) }
                (deletes)
                (readers)
                @if let Some(words) = long_words(plan, &title) { blockquote.prose { (prose(words)) } }
                (policies::section::section(&view))
                (parts::diagnostics_in(&plan.diagnostics, editor.as_deref()))
                @if plan.status.is_open() && !plan.kind.is_speculative() { a.button.to-review href="#review" { "Go to the review" } }
            }
            aside #review data-live aria-label="Review" { (review::panel(visit, &view, form)) }
            section.details.stack aria-label="Changes" {
                (shared::filter_form(visit))
                #changes .stack data-live { (changes) (outputs) }
            }
        }
    };
    Ok(Page::new(format!("{title} · {}", plan.workspace), body).following(&plan.workspace))
}

fn facts(PlanView { plan, workspace, .. }: &PlanView) -> Markup {
    html! {
        p.meta {
            (parts::plan_origin(plan))
            @if let Some(version) = plan.inputs.config_version { span { "Configuration version " (version) } }
            @if let Some(reverted) = plan.kind.reverts() {
                span { "Reverts " a href={ "/plans/" (reverted) } { code { (short(&reverted.to_string())) } } }
            }
            @if let Some(rollout) = plan.rollout { span { "Part of " a href={ "/rollouts/" (rollout) } { "a rollout" } } }
            @if let Some(outcome) = &plan.outcome {
                @let written = outcome.datacenters.iter().filter(|(_, is_written)| **is_written);
                @let written: Vec<&str> = written.map(|(name, _)| name.as_str()).collect();
                @if !written.is_empty() {
                    span {
                        @if outcome.atomic { "One transaction" } @else { "Several transactions" }
                        " in " (printable(&written.join(", "))) " on cluster " (workspace.settings.cluster)
                    }
                }
            }
            @if plan.kind.mode() == Mode::Destroy { (parts::tag(Tone::Bad, "destroy")) }
            @if plan.kind.goal().is_narrow() { (parts::tag(Tone::Neutral, "override")) }
            @if plan.break_glass { (parts::tag(Tone::Bad, "break glass")) }
            @if plan.adopt { (parts::tag(Tone::Warning, "adopts existing keys")) }
            @if plan.kind.is_speculative() { (parts::tag(Tone::Neutral, "speculative")) }
        }
    }
}

/// The comment or the commit's message, where the title does not hold it all.
fn long_words<'a>(plan: &'a Plan, title: &str) -> Option<&'a str> {
    let commit = plan.inputs.commit.as_ref().map_or("", |commit| commit.message.trim());
    let words = [plan.comment.trim(), commit].into_iter().find(|words| !words.is_empty())?;
    Some(words.strip_prefix(title).unwrap_or(words).trim()).filter(|rest| !rest.is_empty())
}

fn progress(plan: &Plan) -> Markup {
    let done = plan.written().count();
    let total = plan.summary().writes();
    html! {
        @match plan.status {
            Status::Queued | Status::Planning => .card.padded.progress role="status" {
                strong { "Comparing the configuration with Consul…" }
                progress aria-label="Planning" {}
            },
            Status::Applying | Status::Failed => .card.padded.progress role="status" {
                strong {
                    @if plan.status == Status::Failed { "Stopped" } @else if plan.canceled_by.is_some() { "Stopping" } @else { "Applying" }
                }
                span.muted { (number(done)) " of " (count(total, "write")) " made" }
                progress value=(done) max=(total.max(1)) aria-label="Writes made" {}
            },
            Status::NoChanges => (parts::empty("Nothing to change", html! {
                p {
                    @match plan.kind.goal() {
                        Goal::Overrides | Goal::Pinned(_) => "No key needs a change.",
                        Goal::Configuration if plan.diagnostics.iter().any(|warning| warning.code == Code::Overridden) => {
                            "Consul matches the configuration, but for the overrides."
                        }
                        Goal::Configuration => "Consul matches the configuration.",
                        Goal::Nothing => "The workspace manages no keys, so there is nothing to destroy.",
                        Goal::Before(_) => "Consul already holds what it held before that apply.",
                        Goal::State => "Consul holds what the last apply left.",
                    }
                }
            })),
            _ => {}
        }
    }
}

/// A freeze has its own notice, and the review counts the approvals.
fn blockers(view: &PlanView) -> Markup {
    let is_shown_elsewhere =
        |blocker: &&Blocker| matches!(blocker, Blocker::Freeze(_) | Blocker::Approvals(_) | Blocker::GroupApprovals(_));
    let shown = Vec::from_iter(view.blockers.iter().filter(|blocker| !is_shown_elsewhere(blocker)));
    html! { @if !shown.is_empty() { #blockers .card.padded.stack { h2 { "Why it is not applied" } (parts::blockers(shown)) } } }
}

/// What a reader could not tell from the changes.
fn notices(PlanView { plan, workspace, .. }: &PlanView, revert: Option<&Plan>) -> Markup {
    let has_ended_unapplied = matches!(plan.status, Status::Stale | Status::Canceled | Status::Rejected);
    let can_apply = plan.status.is_open() && !plan.kind.is_speculative();
    html! {
        @if has_ended_unapplied && !plan.is_behind() {
            (parts::notice(Tone::Neutral, &format!("This plan is {}. Nothing was written.", plan.status), html! {}))
        }
        @if let Some(sentence) = plan.hand_over_in_words() { #hand-over { (parts::notice(Tone::Neutral, &sentence, html! {})) } }
        @if let Some(revert) = revert {
            @let title = if revert.status == Status::Applied { "This plan was reverted:" } else { "This plan has a revert:" };
            (parts::notice(Tone::Warning, title, html! {
                " " a #reverted-by href={ "/plans/" (revert.id) } { (parts::plan_title(revert)) } " " (parts::status_badge(revert))
            }))
        }
        @if can_apply && matches!(plan.kind, domain::Kind::Requested(Goal::Before(_))) && workspace.settings.auto_apply != AutoApply::Off {
            (parts::notice(Tone::Warning, "Applying this revert turns auto-apply off.", html! {
                " Otherwise the next plan would write again what it undoes."
            }))
        }
    }
}

fn kind(plan: &Plan) -> Kind {
    match plan.status {
        Status::Applying | Status::Failed => Kind::PartlyApplied,
        Status::Applied => Kind::Applied,
        _ => Kind::Plan,
    }
}

async fn deletes(visit: &Visit, plan: &Plan) -> Result<Markup> {
    let total = plan.summary().delete;
    if total == 0 || !plan.status.is_open() {
        return Ok(html! {});
    }
    let filter = ChangeFilter { action: Some(Action::Delete), ..ChangeFilter::default() };
    let first = PageRequest::new(Some(shared::DELETES_NAMED), None)?;
    let first = views::list_changes(&visit.app, &visit.plan().await?, &filter, &first).await?.items;
    let first = Vec::from_iter(first.iter().map(|shown| (&shown.change, "")));
    Ok(shared::deletes(visit, &format!("This plan deletes {}", count(total, "key")), &first, total - first.len()))
}

async fn changes(visit: &Visit, plan: &Plan) -> Result<Markup> {
    let filter = shared::filter(visit)?;
    let shows_scope = plan.outcome.as_ref().is_some_and(|outcome| outcome.datacenters.len() > 1);
    let style = Style { shows_scope, history_in: Some(plan.workspace.clone()), ..Style::new(visit, kind(plan)) };
    let page = views::list_changes(&visit.app, &visit.plan().await?, &filter, &style.page(visit)?).await?;
    let shown = page.items.len();
    let total = plan.summary().by_action().iter().map(|(_, count)| count).sum();
    let pager = visit.pager(&page);
    let list = changes::by_folder(page.items, style).await?;
    Ok(html! { (shared::how_many_shown(visit, shown, total, "change")) (list) (pager) })
}

async fn outputs(view: &PlanView) -> Result<Markup> {
    let changed: Vec<OutputChange> =
        view.outputs.iter().filter(|output| output.before != output.after).cloned().collect();
    changes::compute(move |deadline| {
        html! {
            @if !changed.is_empty() {
                details.card.folder #outputs open {
                    summary { "Outputs" span.muted { (count(changed.len(), "change")) } }
                    @for OutputChange { name, before, after, sensitive } in &changed {
                        article.change {
                            header { code.name { (printable(name)) } }
                            @if *sensitive { (changes::hidden()) } @else {
                                @let [before, after] = [before, after].map(|json| json.as_deref().map(Content::from));
                                @let difference = parts::difference(before.as_ref(), after.as_ref(), Extent::Brief, deadline);
                                (difference.markup)
                                @if difference.is_cut_short { p.remark { "This is cut short. The API gives all of it." } }
                            }
                        }
                    }
                }
            }
        }
    })
    .await
}
