//! What the pages of a plan, a rollout, a workspace and a key say of readers.

use std::collections::BTreeSet;

use maud::{Markup, html};

use crate::app::error::Error;
use crate::domain::Plan;
use crate::features::readers::asking::{self, KeyReader, Readership};
use crate::features::readers::impacts::{self, MOST_SHOWN, NO_KNOWN_READER};
use crate::features::readers::survey::GLANCE;
use crate::planner::text::printable;
use crate::readers::{Effect, Impact};
use crate::ui::Result;
use crate::ui::parts::{self, Tone, count, number, one_line};
use crate::ui::visit::Visit;

const MOST_PATHS_SHOWN: usize = 5;
const MOST_BLOCKED_SHOWN: usize = 5;

pub async fn of_plan(visit: &Visit, plan: &Plan) -> Result<Markup> {
    let Some(impacts) = impacts::of_plan(&visit.app, plan).await? else { return Ok(html! {}) };
    Ok(html! {
        #readers .stack {
            h2 { "Readers" }
            @if impacts.is_empty() { p.muted { (NO_KNOWN_READER) } } @else {
                (affected(&Vec::from_iter(impacts.iter().map(|impact| (None, impact)))))
            }
        }
    })
}

/// Those of all the rollout's plans in one list, with the worst first.
pub async fn of_rollout(visit: &Visit, plans: Vec<&Plan>) -> Result<Markup> {
    // It reads them together, and the loop then finds them in memory.
    let stored = Vec::from_iter(plans.iter().filter_map(|plan| Some((plan.workspace_id, plan.readers.impacts?))));
    let _in_use = visit.app.store.read().blobs(&stored).await.map_err(Error::from)?;
    let mut all = Vec::new();
    for plan in plans {
        let impacts = impacts::of_plan(&visit.app, plan).await?.unwrap_or_default();
        all.extend(impacts.into_iter().map(|impact| (plan, impact)));
    }
    all.sort_by_key(|(_, impact)| impact.rank());
    let rows = Vec::from_iter(all.iter().map(|(plan, impact)| (Some(*plan), impact)));
    Ok(html! { @if !rows.is_empty() { #readers .stack { h2 { "Readers" } (affected(&rows)) } } })
}

/// A notice of the readers that are blocked now.
pub async fn blocked(visit: &Visit) -> Result<Markup> {
    let mut readers = asking::readership(&visit.app, &visit.workspace().await?, GLANCE).await?.of_path("");
    readers.retain(|reader| !reader.blocked_on.is_empty());
    let names = html! {
        ul.paths {
            @for reader in readers.iter().take(MOST_BLOCKED_SHOWN) {
                li { b { (one_line(&reader.name, 300)) } " needs " (paths(&reader.blocked_on)) }
            }
            li { a href={ "/workspaces/" (visit.name) "/readers" } { "See all readers" } }
        }
    };
    let title = format!("{} would hang at the next start, for want of a key", count(readers.len(), "reader"));
    Ok(html! { @if !readers.is_empty() { #blocked-readers { (parts::notice(Tone::Bad, &title, names)) } } })
}

pub async fn of_key(visit: &Visit, path: &str) -> Result<Markup> {
    let readership = asking::readership(&visit.app, &visit.workspace().await?, GLANCE).await?;
    if !readership.has_sources || path.is_empty() {
        return Ok(html! {});
    }
    let readers = readership.of_path(path);
    Ok(html! {
        section #readers .stack {
            h2 { "Who reads it" }
            (reading(&readership, &readers[..readers.len().min(MOST_SHOWN)]))
            (more(readers.len()))
        }
    })
}

pub(super) fn reading(readership: &Readership, readers: &[KeyReader]) -> Markup {
    html! {
        @for warning in readership.warnings() { (parts::notice(Tone::Warning, &parts::sentence(&warning), html! {})) }
        @if readers.is_empty() { p.muted { "No known reader." } } @else {
            ul.card.rows { @for reader in readers {
                li.row {
                    .grow {
                        b { (one_line(&reader.name, 300)) }
                        @if !reader.paths.is_empty() { p.hint { "Reads " (paths(&reader.paths)) } }
                        @if !reader.possible_paths.is_empty() { p.hint { "May read " (paths(&reader.possible_paths)) } }
                        @if !reader.blocked_on.is_empty() { p.hint { "Its next start would wait for " (paths(&reader.blocked_on)) } }
                    }
                    (instances(reader.instances))
                    @if !reader.blocked_on.is_empty() { (parts::tag(Tone::Bad, "blocked")) }
                }
            } }
        }
    }
}

fn affected(rows: &[(Option<&Plan>, &Impact)]) -> Markup {
    html! {
        ul.card.rows aria-label="Readers" { @for (plan, impact) in rows.iter().take(MOST_SHOWN) {
            @let tone = match impact.effect {
                _ if impact.breaks() => Tone::Bad,
                Effect::Blocks | Effect::Fails | Effect::Unknown => Tone::Warning,
                Effect::Restarts | Effect::Signals | Effect::Rewrites => Tone::Neutral,
            };
            li.row {
                .grow {
                    b { (one_line(&impact.name, 300)) }
                    @if let Some(plan) = plan { " " span.muted { "in " a href={ "/plans/" (plan.id) } { (plan.workspace) } } }
                    p { (one_line(&impact.reason, 1000)) }
                    p.hint { (paths(&impact.paths)) }
                }
                (instances(impact.instances))
                @if impact.already_broken { (parts::tag(Tone::Neutral, "broken already")) }
                (parts::tag(tone, impact.effect.into()))
            }
        } }
        (more(rows.len()))
    }
}

fn instances(instances: Option<u32>) -> Markup {
    html! { @if let Some(instances) = instances { span.muted { (count(instances as usize, "instance")) } } }
}

fn more(total: usize) -> Markup {
    html! { @if total > MOST_SHOWN { p.muted { "And " (number(total - MOST_SHOWN)) " more. The API lists them all." } } }
}

fn paths(paths: &BTreeSet<String>) -> Markup {
    html! {
        @for (index, path) in paths.iter().take(MOST_PATHS_SHOWN).enumerate() { @if index > 0 { ", " } code { (printable(path)) } }
        @if paths.len() > MOST_PATHS_SHOWN { " and more" }
    }
}
