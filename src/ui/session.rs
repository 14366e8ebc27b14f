//! Signing in and out, and the stream that tells a signed-in page when to look again.

use std::collections::BTreeSet;

use axum::extract::{RawQuery, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, CookieBuilder, SameSite};
use maud::html;

use super::forms::Form;
use super::layout::{self, Answer, Page};
use super::parts::Tone;
use crate::app::App;
use crate::app::access::Caller;
use crate::app::error::{Error, Result};
use crate::http::problem::Problem;
use crate::http::sse::event_stream;

const COOKIE: &str = "kvplan_session";
const SIGN_IN_BYTES: usize = 16 << 10;

pub async fn caller(app: &App, headers: &HeaderMap) -> Result<Caller> {
    app.access.authenticate_session(&session(headers).ok_or(Error::Unauthorized("sign in first"))?).await
}

pub async fn show(State(app): State<App>, RawQuery(query): RawQuery) -> Response {
    let query = Form::parse(query.unwrap_or_default().as_bytes());
    layout::document(None, page(&app, query.get("next")))
}

pub async fn sign_in(State(app): State<App>, request: Request) -> Response {
    let headers = request.headers().clone();
    let form = match Form::read(request, SIGN_IN_BYTES).await {
        Ok(form) => form,
        Err(problem) => return layout::failure(None, problem),
    };
    enter(&app, &headers, app.access.session_start(form.get("token").trim()).await, form.get("next")).await
}

/// Hands the browser the session that has `started`, or says why none has.
pub async fn enter(app: &App, headers: &HeaderMap, started: Result<String>, next: &str) -> Response {
    let replace = async {
        let new = started?;
        // The browser is about to lose its cookie, and with it the means to end that session.
        if let Some(earlier) = session(headers) {
            app.access.session_end(&earlier).await?;
        }
        Result::Ok(new)
    };
    match replace.await {
        Ok(session) => (cookie(app, &session), Redirect::to(local(next))).into_response(),
        Err(error) => refusal(app, next, error),
    }
}

pub fn refusal(app: &App, next: &str, error: Error) -> Response {
    let problem = Problem::from(error);
    (problem.status, layout::document(None, page(app, next).refusing(&problem))).into_response()
}

/// The answer to a form whose session has ended. Reloading it sends the form again.
pub(super) fn ended(app: &App, next: &str) -> Response {
    let note = "Your session has ended, so nothing was done. Sign in here to go back to the form. Or sign in in another \
        tab and reload this one, which sends the form again, secrets included.";
    let page = page(app, next).noting(Tone::Warning, note).answering(Answer::Unsent);
    (StatusCode::UNAUTHORIZED, layout::document(None, page)).into_response()
}

pub async fn sign_out(State(app): State<App>, headers: HeaderMap) -> Response {
    if let Some(session) = session(&headers)
        && let Err(error) = app.access.session_end(&session).await
    {
        return layout::failure(None, error.into());
    }
    (cookie(&app, ""), Redirect::to("/sign-in")).into_response()
}

/// Each message is the name of a workspace in which something has happened, or `*` if one is gone or the
/// grants have changed.
pub async fn events(State(app): State<App>, headers: HeaderMap) -> Response {
    match caller(&app, &headers).await.and_then(|caller| app.feed.follow(caller)) {
        Ok(subscription) => event_stream(subscription, |items| {
            let names: BTreeSet<&str> = items.iter().map(|item| item.workspace.as_deref().unwrap_or("*")).collect();
            names.into_iter().flat_map(|name| ["data: ", name, "\n\n"]).collect()
        }),
        // The one answer at which a browser stops reconnecting without calling it an error.
        Err(Error::Unauthorized(_)) => StatusCode::NO_CONTENT.into_response(),
        Err(error) => Problem::from(error).into_response(),
    }
}

fn page(app: &App, next: &str) -> Page {
    let has_provider = app.provider.is_some();
    // At the public address, since the provider comes back there and the cookie must be there too.
    let query = serde_urlencoded::to_string([("next", next)]).unwrap_or_default();
    let start = format!("{}/sign-in/start?{query}", app.links.root());
    let body = html! {
        form.card.padded.stack method="post" action="/sign-in" {
            h1 { "Sign in" }
            p.muted { "Review and apply changes to Consul KV." }
            @if has_provider {
                a.button.primary #sign-on href=(start) autofocus { "Sign in with single sign-on" }
                p.muted { "Or use a token." }
            }
            input type="hidden" name="next" value=(next);
            .field {
                label for="token" { "Token" }
                input #token name="token" type="password" autocomplete="current-password" required autofocus[!has_provider];
                p.hint {
                    "An admin can issue you one. A new server keeps its first in the file "
                    code { "admin-token" } " in its data directory."
                }
            }
            button.primary[!has_provider] { "Sign in" }
        }
    };
    Page::new("Sign in", body)
}

fn session(headers: &HeaderMap) -> Option<String> {
    cookie_value(headers, COOKIE)
}

pub fn cookie_value(headers: &HeaderMap, name: &str) -> Option<String> {
    // Lossy, since another application on this host may have set a cookie that is not UTF-8.
    let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let cookie = lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == name)?;
    Some(cookie.value().to_owned())
}

/// `Lax`, so that it is sent after a link in a chat or a pull request, and on the way back from the provider.
pub fn guarded(app: &App, name: String, value: String) -> CookieBuilder<'static> {
    let cookie = Cookie::build((name, value)).http_only(true).same_site(SameSite::Lax);
    cookie.secure(app.links.root().starts_with("https:"))
}

/// An empty session removes the cookie.
fn cookie(app: &App, session: &str) -> [(header::HeaderName, String); 1] {
    let cookie = guarded(app, COOKIE.to_owned(), session.to_owned()).path("/");
    [(header::SET_COOKIE, if session.is_empty() { cookie.removal() } else { cookie }.to_string())]
}

/// Browsers read `//host` and `/\host` as another site.
fn local(next: &str) -> &str {
    let is_plain = next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && next.starts_with('/') && !next.starts_with("//") { next } else { "/" }
}
