//! What every posted form goes through. It asks first if it says so, and then takes effect once, and whole.

use axum::extract::Request;
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;
use tracing::Instrument;

use super::submissions::{self, Submission};
use super::{Form, conflict};
use crate::app::error::Error;
use crate::http::problem::Problem;
use crate::ui::layout::{self, Answer, Page};
use crate::ui::parts::{Tone, prose};
use crate::ui::visit::Visit;

/// Room for the largest configuration that the editor opens, once it is encoded.
const MOST_BYTES: usize = 16 << 20;

type Result<T> = std::result::Result<T, Problem>;

/// What follows a form that was not refused.
pub enum Done {
    GoTo(String),
    /// For a secret that is shown once, and so cannot wait behind a redirect.
    Show(Page),
    /// The page comes back with what was typed, which is not saved, and with this note.
    Stay(&'static str),
}

/// Runs `work` to its end even if the browser hangs up, as it does at a second click.
pub async fn whole(work: impl Future<Output = Response> + Send + 'static) -> Response {
    let ended = tokio::spawn(work.in_current_span()).await;
    ended.unwrap_or_else(|error| layout::failure(None, Error::Internal(error.to_string()).into()))
}

pub async fn read(visit: &Visit, request: Request) -> Result<Form> {
    Form::read(request, MOST_BYTES.min(visit.app.limits.body_bytes)).await
}

/// `act` carries the form out. `show` draws its page again, with what was typed.
pub async fn answer(
    visit: &Visit,
    form: &Form,
    act: impl Future<Output = Result<Done>>,
    show: impl Future<Output = Result<Page>>,
) -> Response {
    if !form.has("confirmed")
        && let Some(question) = form.given(&format!("ask-{}", form.action()))
    {
        return visit.respond(Ok(ask(visit, form, question)));
    }
    match once(visit, form, act).await {
        Ok(Done::GoTo(address)) => Redirect::to(&address).into_response(),
        Ok(Done::Show(page)) => visit.respond(Ok(page.answering(Answer::Accepted))),
        Ok(Done::Stay(note)) => {
            visit.respond(show.await.map(|page| page.noting(Tone::Neutral, note).answering(Answer::Unsent)))
        }
        Err(mut problem) => {
            let page = show.await;
            problem.detail = form.labelled(&problem).unwrap_or(problem.detail);
            (problem.status, visit.respond(page.map(|page| page.refusing(&problem)))).into_response()
        }
    }
}

/// The same fields, sent again from the same drawing of a form, get the first answer and do nothing more.
async fn once(visit: &Visit, form: &Form, act: impl Future<Output = Result<Done>>) -> Result<Done> {
    if !form.has("once") {
        return act.await;
    }
    let fields = form.fields().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
    let files = form.uploads().iter().flat_map(|file| [file.path.as_bytes(), &file.bytes]);
    let mut digest = blake3::Hasher::new();
    for part in [visit.path.as_bytes()].into_iter().chain(fields).chain(files) {
        digest.update(&part.len().to_le_bytes()).update(part);
    }
    let first = match submissions::begin(&visit.app, &visit.caller, &digest.finalize().to_hex()).await? {
        Submission::First(first) => first,
        Submission::Repeat(address) if !address.is_empty() => return Ok(Done::GoTo(address)),
        Submission::Repeat(_) => {
            let note = "This form was sent before, and has taken effect once. Its answer is not shown a second time: \
                if you have missed it, go on from what the page shows now.";
            let body =
                html! { .card.empty { h1 { "Done already" } p { (note) } a.button href=(visit.here()) { "Go back" } } };
            return Ok(Done::Show(Page::new("Done already", body)));
        }
        Submission::Unfinished => {
            return Err(conflict("this form was sent before, and it is not known yet what came of that"));
        }
    };
    let done = act.await;
    let answer = match &done {
        Ok(Done::GoTo(address)) => Some(address.as_str()),
        Ok(Done::Show(_)) => Some(""),
        Ok(Done::Stay(_)) | Err(_) => None,
    };
    submissions::end(&visit.app, first, answer).await;
    done
}

/// The script asks in a dialog. This is for a browser without it.
fn ask(visit: &Visit, form: &Form, question: &str) -> Page {
    let body = html! {
        form.card.padded.stack.narrow method="post" action=(visit.here()) {
            h1 { "Are you sure?" }
            p.prose { (prose(question)) }
            @for (name, value) in form.fields() { input type="hidden" name=(name) value=(value); }
            .buttons {
                button.primary.danger #confirm name="confirmed" value="true" { "Yes, go on" }
                a.button href=(visit.here()) { "No, go back" }
            }
        }
    };
    Page::new("Are you sure?", body).answering(Answer::Unsent)
}
