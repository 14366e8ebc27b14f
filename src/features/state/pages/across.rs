//! The pages that read across workspaces: searching, and comparing.

use maud::{Markup, html};

use crate::app::consul::secrecy::ShownKey;
use crate::features::state::comparison::{self, Comparison, Difference, Disagreement};
use crate::features::state::search::{self, Found, SearchQuery};
use crate::planner::difference::Extent;
use crate::planner::text::printable;
use crate::ui::Result;
use crate::ui::changes::{compute, hidden};
use crate::ui::layout::Page;
use crate::ui::parts::{self, Tone};
use crate::ui::visit::{Visit, address};

pub async fn search(visit: &Visit) -> Result<Page> {
    let query = &visit.query;
    let [text, path, workspaces] = ["text", "path", "workspaces"].map(|name| query.owned(name));
    let found = match text.is_some() || path.is_some() {
        true => {
            let wanted = SearchQuery { text, path, workspaces, value: None };
            Some(search::find(&visit.app, &visit.caller, &wanted, &visit.page(100)?).await)
        }
        false => None,
    };
    let body = html! {
        header.page { h1 { "Search" } p.muted { "The applied keys of every workspace that you may view. A sensitive value is never matched." } }
        form.filters role="search" data-filter {
            (query.input("search", "text", "Part of a path or a value"))
            (query.input("search", "path", "Paths").placeholder("**/db/host"))
            (query.input("search", "workspaces", "Workspaces").placeholder("prod-*"))
            button { "Search" }
        }
        section #found .stack data-live {
            @match found {
                None => {}
                Some(Err(error)) => (query.refusal(&error.into())),
                Some(Ok(page)) if page.items.is_empty() => (parts::empty("No key matches", html! { p { "Letter case counts." } })),
                Some(Ok(page)) => { .card.tree { @for found in &page.items { (found_key(found)) } } (visit.pager(&page)) }
            }
        }
    };
    Ok(Page::new("Search", body))
}

pub async fn compare(visit: &Visit) -> Result<Page> {
    let query = &visit.query;
    let differences = match query.given("left").and(query.given("right")) {
        Some(_) => differences(visit).await,
        None => Ok(html! {}),
    };
    let body = html! {
        header.page { h1 { "Compare" } p.muted { "The applied keys of two workspaces. For an earlier time, write prod@2h, prod@2026-03-04 or prod@2026-03-04T17:00:00Z." } }
        form.filters {
            (query.line("left", "Left").placeholder("staging").required())
            (query.line("right", "Right").placeholder("prod@2h").required())
            (query.line("left_prefix", "Left prefix").placeholder("The common folder"))
            (query.line("right_prefix", "Right prefix").placeholder("The common folder"))
            (query.line("left_datacenter", "Left datacenter").placeholder("All"))
            (query.line("right_datacenter", "Right datacenter").placeholder("All"))
            button.primary { "Compare" }
        }
        section #differences .stack { (differences.unwrap_or_else(|problem| query.refusal(&problem))) }
    };
    Ok(Page::new("Compare", body))
}

async fn differences(visit: &Visit) -> Result<Markup> {
    let Visit { app, caller, query, .. } = visit;
    let side = |field: &'static str| {
        let [prefix, datacenter] = ["prefix", "datacenter"].map(|part| query.owned(&format!("{field}_{part}")));
        comparison::side(app, caller, field, query.get(field).trim(), prefix, datacenter)
    };
    let (left, right) = (side("left").await?, side("right").await?);
    let Comparison { prefixes, page } = comparison::compare(app, &left, &right, &visit.page(100)?).await?;
    if page.items.is_empty() {
        return Ok(parts::empty("No differences", html! {}));
    }
    let pager = visit.pager(&page);
    compute(move |deadline| {
        html! {
            p.muted { "From " code { (printable(&prefixes[0])) "…" } " on the left to " code { (printable(&prefixes[1])) "…" } " on the right." }
            .card.folder {
                @for Difference { key, verdict, sides } in &page.items {
                    @let [left, right] = sides.each_ref().map(|side| side.as_ref().map(|side| &side.held.content));
                    article.change {
                        header {
                            code.name { (printable(&key.path)) }
                            @if !key.scope.datacenter().is_empty() { (parts::tag(Tone::Neutral, &printable(&key.scope.to_string()))) }
                            (parts::tag(Tone::Neutral, in_words(*verdict)))
                        }
                        @if sides.iter().flatten().any(|side| side.held.sensitive) { (hidden()) } @else {
                            @let difference = parts::difference(left, right, Extent::Brief, deadline);
                            (difference.markup)
                            @if difference.is_cut_short { p.remark { "This is cut short. The API gives all of it." } }
                        }
                    }
                }
            }
            (pager)
        }
    })
    .await
}

fn found_key(Found { workspace, key: ShownKey { key, held } }: &Found) -> Markup {
    html! {
        a.leaf href=(address(&format!("/workspaces/{workspace}"), [("prefix", &*key.path)])) {
            span { b { (workspace) } " " code.name { (printable(&key.path)) } " " span.muted { (printable(&key.scope.to_string())) } }
            span.value { (parts::preview((!held.sensitive).then_some(&held.content))) }
        }
    }
}

fn in_words(verdict: Disagreement) -> &'static str {
    match verdict {
        Disagreement::Different => "differs",
        Disagreement::OnlyLeft => "only on the left",
        Disagreement::OnlyRight => "only on the right",
        Disagreement::NotCompared => "not compared",
    }
}
