//! What surrounds every page.

use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::assets;
use super::parts::{self, Tone};
use crate::app::access::Caller;
use crate::http::problem::Problem;

pub struct Page {
    title: String,
    body: Markup,
    /// The workspace whose changes renew the parts marked `data-live`, or `*` for all.
    follows: String,
    message: Markup,
    /// It has the files of a configuration, so that an error can link to its line.
    is_editor: bool,
    answer: Option<Answer>,
}

/// What became of the form that a page answers. The script keeps the draft of one that is unsent.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Answer {
    Accepted,
    Unsent,
}

/// Who reads a page, and where it is.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub caller: &'a Caller,
    pub path: &'a str,
}

impl Page {
    pub fn new(title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), body, follows: String::new(), message: html! {}, is_editor: false, answer: None }
    }

    pub fn following(self, workspace: &str) -> Self {
        Self { follows: workspace.to_owned(), ..self }
    }

    pub fn with_editor(self) -> Self {
        Self { is_editor: true, ..self }
    }

    pub fn answering(self, answer: Answer) -> Self {
        Self { answer: Some(answer), ..self }
    }

    pub fn refusing(self, problem: &Problem) -> Self {
        let message = html! { #refusal role="alert" { (parts::problem_in(problem, self.is_editor.then_some(""))) } };
        Self { message, ..self.answering(Answer::Unsent) }
    }

    pub fn noting(self, tone: Tone, note: &str) -> Self {
        Self { message: html! { #saved role="status" { (parts::notice(tone, note, html! {})) } }, ..self }
    }
}

pub(super) fn document(reader: Option<Reader<'_>>, page: Page) -> Response {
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
            body.outside[reader.is_none()] data-subject=[reader.map(|reader| &reader.caller.subject)]
                data-follows=(page.follows) data-answer=[page.answer.map(<&str>::from)] {
                a.skip href="#main" { "Skip to the content" }
                header.top {
                    a.brand href="/" { img src=(assets::address("icon.svg")) alt="" width="24" height="24"; "kvplan" }
                    @if let Some(reader) = reader { (navigation(reader)) }
                }
                @if reader.is_some() { (alarms()) }
                main #main { (page.message) #drafts .stack role="status" {} (page.body) }
            }
        }
    };
    Html(document.into_string()).into_response()
}

pub fn failure(reader: Option<Reader<'_>>, problem: Problem) -> Response {
    let title = match problem.status.as_u16() {
        403 => "Not allowed",
        404 => "Not Found",
        400..500 => "That did not work",
        _ => "Something went wrong",
    };
    let body = html! {
        .card.empty {
            h1 { (title) }
            p { (parts::sentence(&parts::messages::reworded(&problem.detail))) }
            a.button href="/" { "Go to the workspaces" }
        }
    };
    (problem.status, document(reader, Page::new(title, body))).into_response()
}

/// The script shows one of these when it cannot renew the page.
fn alarms() -> Markup {
    html! {
        .alarms role="status" {
            p #offline hidden { "This page may be out of date: the server does not answer." }
            p #signed-out hidden {
                "Your session has ended. What you typed is still here: "
                a href="/sign-in" target="_blank" { "sign in" } " in a new tab, and come back."
            }
            p #gone hidden { "What this page shows has been deleted, or is no longer yours to see." }
        }
    }
}

fn navigation(Reader { caller, path }: Reader<'_>) -> Markup {
    let runs_server = caller.may_run_server().is_ok();
    let serves_team = caller.may_serve_a_team().is_ok();
    let sections = [
        ("/rollouts", "Rollouts", true),
        ("/compare", "Compare", true),
        ("/changes", "Changes", true),
        ("/policies", "Policies", true),
        ("/readers", "Readers", runs_server),
        ("/variable-sets", "Variable sets", serves_team),
        ("/teams", "Teams", serves_team),
        ("/tokens", "Tokens", runs_server),
        ("/groups", "Groups", runs_server),
        ("/issuers", "Issuers", runs_server),
        ("/clusters", "Clusters", runs_server),
        ("/repositories", "Repositories", runs_server),
        ("/audit", "Audit log", caller.may_read_audit().is_ok()),
    ];
    let is_in_workspaces = sections.iter().all(|(address, ..)| !path.starts_with(address));
    html! {
        nav #sections data-live aria-label="Sections" {
            a href="/" aria-current=[is_in_workspaces.then_some("true")] { "Workspaces" }
            @for (address, label, is_open) in sections {
                @if is_open { a href=(address) aria-current=[path.starts_with(address).then_some("page")] { (label) } }
            }
            a href="/docs/" { "API" }
        }
        form.find role="search" aria-label="All workspaces" action="/search" {
            input type="search" name="text" placeholder="Search keys and values" aria-label="Search keys and values"
                autocomplete="off" autocapitalize="off";
        }
        form.account method="post" action="/sign-out" {
            span { (caller.subject) }
            button.quiet { "Sign out" }
        }
    }
}
