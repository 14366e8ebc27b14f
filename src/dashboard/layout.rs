//! What surrounds every page.

use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::assets;
use super::parts::{self, Tone};
use super::visit::Visit;
use crate::api::Problem;

pub struct Page {
    title: String,
    body: Markup,
    /// The workspace whose events renew the parts marked `data-live`, or `*` for all.
    follows: Option<String>,
    refusal: Option<Problem>,
}

impl Page {
    pub fn new(title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), body, follows: None, refusal: None }
    }

    pub fn following(self, workspace: &str) -> Self {
        Self { follows: Some(workspace.to_owned()), ..self }
    }

    pub fn refusing(self, problem: Problem) -> Self {
        Self { refusal: Some(problem), ..self }
    }
}

pub fn document(visit: Option<&Visit>, page: Page) -> Response {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (page.title) " · kvplan" }
                link rel="icon" href=(assets::address("icon.svg"));
                link rel="stylesheet" href=(assets::address("style.css"));
                script type="module" src=(assets::address("script.js")) {}
            }
            body.outside[visit.is_none()] data-follows=[page.follows] {
                a.skip href="#main" { "Skip to the content" }
                header.top {
                    a.brand href="/" { img src=(assets::address("icon.svg")) alt="" width="24" height="24"; "kvplan" }
                    @if let Some(visit) = visit { (navigation(visit)) }
                }
                p #offline role="status" hidden { "This page may be out of date: the server does not answer, or you are signed out." }
                main #main {
                    @if let Some(problem) = &page.refusal {
                        #refusal role="alert" { (parts::problem(problem)) }
                    } @else if visit.is_some_and(|visit| visit.query.has("saved")) {
                        #saved role="status" { (parts::notice(Tone::Good, "Saved.", html! {})) }
                    }
                    (page.body)
                }
            }
        }
    };
    Html(document.into_string()).into_response()
}

pub fn failure(visit: Option<&Visit>, problem: Problem) -> Response {
    let title = problem.status.canonical_reason().unwrap_or("Error");
    let body = html! {
        .card.empty {
            h1 { (title) }
            p { (parts::sentence(&problem.detail)) }
            a.button href="/" { "Go to the workspaces" }
        }
    };
    (problem.status, document(visit, Page::new(title, body))).into_response()
}

fn navigation(Visit { caller, path, .. }: &Visit) -> Markup {
    let runs_server = caller.may_run_server().is_ok();
    let sections = [
        ("/tokens", "Tokens", runs_server),
        ("/clusters", "Clusters", runs_server),
        ("/repositories", "Repositories", runs_server),
        ("/audit", "Audit log", caller.may_read_audit().is_ok()),
    ];
    let is_in_workspaces = sections.iter().all(|(address, ..)| address != path);
    html! {
        nav aria-label="Sections" {
            a href="/" aria-current=[is_in_workspaces.then_some("true")] { "Workspaces" }
            @for (address, label, is_open) in sections {
                @if is_open { a href=(address) aria-current=[(address == path).then_some("page")] { (label) } }
            }
            a href="/docs/" { "API" }
        }
        form.account method="post" action="/sign-out" {
            span { (caller.subject) }
            button.quiet { "Sign out" }
        }
    }
}
