//! A rollout: what all its plans would do and what holds now, for someone who has to decide.

use std::collections::HashSet;
use std::time::Duration;

use maud::{Markup, html};

use super::{activity, list, review, stages};
use crate::features::plans::pages::shared;
use crate::features::readers;
use crate::features::rollouts::aftermath::{self, Aftermath};
use crate::features::rollouts::changes::{self, SharedChange, some_names};
use crate::features::rollouts::making::{self, RolloutRequest};
use crate::features::rollouts::oddities::Oddness;
use crate::features::rollouts::{self, RolloutView, decisions};
use crate::model::{Action, RolloutMode, RolloutStatus, Status};
use crate::planner::text::printable;
use crate::ui::changes::{Kind, Style};
use crate::ui::forms::Form;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::parts::{self, Tone, count, number, one_line, prose, short, with_short_ids};
use crate::ui::visit::{Visit, address};
use crate::ui::{self, Result};

const ODDITIES_NAMED: usize = 6;

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let app = &visit.app;
    let view =
        rollouts::get(app, &visit.caller, rollouts::resolve(app, &visit.caller, &visit.name).await?, Duration::ZERO)
            .await?;
    let aftermath = aftermath::of(app, &view).await?;
    let groups = changes::shared(app, &view).await?;
    let readers = readers::pages::sections::of_rollout(visit, view.plans().collect()).await?;
    let title = list::title(&view);
    let summary = html! {
        (standing(&view, &aftermath))
        (review::passed_over(&view))
        @if !groups.is_empty() { (shared::tiles(visit, &view.summary(), kind(&view))) }
        (deletes(visit, &view, &groups))
        (readers)
        @if view.turns_auto_apply_off() {
            (parts::notice(Tone::Warning, "It turns auto-apply off where it writes.", html! {
                " Otherwise the next push would write again what it undoes."
            }))
        }
        @if !view.status.is_over() { (oddities(visit, &groups)) }
        @if let Some((_, rest)) = view.rollout.comment.trim().split_once('\n') { blockquote.prose { (prose(rest.trim())) } }
        @if !view.status.is_over() { a.button.to-review href="#review" { "Go to the review" } }
        (stages::show(visit, &view, &groups)?)
    };
    let changes = changes(visit, &view, groups).await?;
    let body = html! {
        header.page #head data-live {
            nav.crumbs aria-label="Breadcrumb" { a href="/rollouts" { "Rollouts" } code { (short(&visit.name)) } }
            .heading { h1 { (title) } span #status { (parts::rollout_badge(view.status)) } }
            (list::facts(&view))
        }
        .plan {
            section #summary .stack data-live aria-label="Summary" { (summary) }
            aside #review data-live aria-label="Review" {
                (review::panel(visit, &view, form))
                .card.padded.stack { h2 { "Activity" } (activity::show(&view)) }
            }
            section.details.stack aria-label="Changes" { (shared::filter_form(visit)) #changes .stack data-live { (changes) } }
        }
    };
    Ok(Page::new(title, body).following("*"))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let Visit { app, caller, .. } = visit;
    let id = rollouts::resolve(app, caller, &visit.name).await?;
    let revision = form.given("revision");
    let comment = form.text("comment").trim().to_owned();
    match form.action() {
        "approve" => decisions::approve(app, caller, id, revision, comment).await?,
        "start" => decisions::start(app, caller, id, revision, comment, None).await?,
        "schedule" => decisions::start(app, caller, id, revision, comment, Some(shared::chosen_time(form)?)).await?,
        "unschedule" => decisions::unschedule(app, caller, id).await?,
        action @ ("revert" | "pin") => {
            let request = RolloutRequest {
                mode: RolloutMode::Revert,
                revert: Some(id.to_string()),
                pin: action == "pin",
                comment,
                ..RolloutRequest::default()
            };
            return Ok(Done::GoTo(format!("/rollouts/{}", making::create(app, caller, request).await?)));
        }
        "cancel" => decisions::cancel(app, caller, id, comment).await?,
        _ => return Err(form.unknown_action()),
    }
    Ok(Done::GoTo(visit.here()))
}

fn kind(view: &RolloutView) -> Kind {
    let has_written =
        view.plans().any(|plan| matches!(plan.status, Status::Applying | Status::Applied | Status::Failed));
    match view.status {
        RolloutStatus::Done => Kind::Applied,
        _ if has_written => Kind::PartlyApplied,
        _ => Kind::Plan,
    }
}

/// Only what is true now. What was is in the activity.
fn standing(view: &RolloutView, aftermath: &[Aftermath]) -> Markup {
    // A message's first clause is its gist.
    let notice = |tone, message: &str, links: Markup| {
        let message = one_line(&with_short_ids(message), 500) + ".";
        let (gist, rest) = message.split_at(message.find(": ").map_or(message.len(), |at| at + 1));
        parts::notice(tone, gist, html! { (rest) (links) })
    };
    html! {
        @if let Some(wait) = view.waiting_for() { #standing { (notice(Tone::Warning, &format!("Waiting at {wait}"), html! {})) } }
        @if let Some(reason) = &view.reason { #standing { (notice(Tone::Bad, &format!("Halted at {reason}"), html! {})) } }
        @for Aftermath { workspace, plan, revert, is_live, words } in aftermath {
            .aftermath {
                (notice(if *is_live { Tone::Bad } else { Tone::Neutral }, &format!("{workspace} {words}"), html! {
                    " " a href={ "/plans/" (plan) } { "See the plan" }
                    @if let Some(revert) = revert { " and " a href={ "/plans/" (revert) } { "its revert" } }
                }))
            }
        }
    }
}

fn deletes(visit: &Visit, view: &RolloutView, groups: &[SharedChange]) -> Markup {
    let total = view.deletes_to_come();
    if total == 0 {
        return html! {};
    }
    let open =
        HashSet::<&String>::from_iter(view.plans().filter(|plan| plan.status.is_open()).map(|plan| &plan.workspace));
    let deletes = groups.iter().filter(|group| group.shown.change.action == Action::Delete);
    let deletes = Vec::from_iter(deletes.filter(|group| group.workspaces.iter().any(|name| open.contains(name))));
    let first = deletes.iter().take(shared::DELETES_NAMED).map(|group| (&group.shown.change, &*group.where_in_words));
    let first = Vec::from_iter(first);
    let verb = if total < view.summary().delete { "has yet to delete" } else { "deletes" };
    shared::deletes(visit, &format!("This rollout {verb} {}", count(total, "key")), &first, deletes.len() - first.len())
}

fn oddities(visit: &Visit, groups: &[SharedChange]) -> Markup {
    let all = groups.iter().flat_map(|group| group.odd.iter().map(move |odd| (odd, &group.shown.change.key.path)));
    let total = all.clone().count();
    let names = html! {
        ul.paths {
            @for ((workspace, oddness), path) in all.take(ODDITIES_NAMED) {
                li {
                    b { (workspace) } " " (oddness.in_words()) " "
                    a href={ (address(&visit.path, [("prefix", &**path)])) "#changes" } { code { (printable(path)) } }
                }
            }
            @if total > ODDITIES_NAMED { li { "and " (number(total - ODDITIES_NAMED)) " more, which come first among the changes" } }
        }
    };
    html! { @if total > 0 { #oddities { (parts::notice(Tone::Warning, "Not every workspace gets the same", names)) } } }
}

async fn changes(visit: &Visit, view: &RolloutView, mut groups: Vec<SharedChange>) -> Result<Markup> {
    // A shared change may be written in some workspaces and not in others, so the stages tell of that.
    let kind = if kind(view) == Kind::Applied { Kind::Applied } else { Kind::Plan };
    let style = Style { shows_scope: true, shows_folder: true, ..Style::new(visit, kind) };
    let total = groups.len();
    let filter = shared::filter(visit)?;
    groups.retain({
        let is_wanted = filter.test();
        move |group| is_wanted(&group.shown.change)
    });
    let page = style.page(visit)?.of(groups);
    let pager = visit.pager(&page);
    let captions = Vec::from_iter(page.items.iter().map(caption));
    let drawn = ui::changes::each(page.items.into_iter().map(|group| group.shown).collect(), style).await?;
    // Changes that are in the same workspaces share a card.
    let cards = Vec::from_iter(captions.into_iter().zip(drawn));
    Ok(html! {
        (shared::how_many_shown(visit, cards.len(), total, "distinct change"))
        @for card in cards.chunk_by(|a, b| a.0.0 == b.0.0) {
            .card.folder { (card[0].0) @for (_, change) in card { (change) } }
        }
        (pager)
    })
}

fn caption(group: &SharedChange) -> Markup {
    let named = |is_meant: fn(Oddness) -> bool| {
        Vec::from_iter(group.odd.iter().filter(|(_, oddness)| is_meant(*oddness)).map(|(name, _)| &**name))
    };
    let lacking = named(|oddness| oddness == Oddness::Lacks);
    let unlike = named(|oddness| oddness != Oddness::Lacks);
    html! {
        .caption {
            span.title { (group.where_in_words) }
            @if unlike.len() == group.workspaces.len() {
                " " (parts::tag(Tone::Warning, "unlike the others"))
            } @else if !unlike.is_empty() {
                " " (parts::tag(Tone::Warning, &format!("unlike the rest of its stage: {}", some_names(unlike.iter().copied()))))
            }
            @if !lacking.is_empty() { " " (parts::tag(Tone::Warning, &format!("missing in {}", some_names(lacking.iter().copied())))) }
        }
    }
}
