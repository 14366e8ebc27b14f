//! The way to the identity provider, and back.

use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use cookie::time::Duration;

use super::Departure;
use crate::app::App;
use crate::app::error::Error;
use crate::features::sign_on;
use crate::ui::forms::Form;
use crate::ui::session;

const TIME_TO_SIGN_IN: Duration = Duration::minutes(15);
/// It must fit in a cookie.
const LONGEST_NEXT: usize = 2000;

pub async fn depart(State(app): State<App>, RawQuery(query): RawQuery) -> Response {
    let query = Form::parse(query.unwrap_or_default().as_bytes());
    let next = Some(query.get("next")).filter(|next| next.len() <= LONGEST_NEXT).unwrap_or_default();
    to_provider(&app, sign_on::begin(&app).await, next)
}

pub async fn arrive(State(app): State<App>, RawQuery(query): RawQuery, headers: HeaderMap) -> Response {
    let query = Form::parse(query.unwrap_or_default().as_bytes());
    let name = cookie_name(query.get("state"));
    let kept = session::cookie_value(&headers, &name).unwrap_or_default();
    let (seed, next) = kept.split_once('.').unwrap_or_default();
    let next = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(next).unwrap_or_default()).unwrap_or_default();
    let used = session::guarded(&app, name, String::new()).path("/sign-in").removal().to_string();
    let forget = AppendHeaders([(header::SET_COOKIE, used)]);
    let started = match query.given("error") {
        Some(error) if sign_on::may_begin_again(&app, seed, error) => {
            return (forget, to_provider(&app, sign_on::begin_again(&app).await, &next)).into_response();
        }
        // Without the cookie, anyone could put their words on this page by a link.
        Some(error) if !seed.is_empty() => {
            let said = query.given("error_description").unwrap_or(error);
            Err(Error::Unproven(format!("the provider did not sign you in: {said:.300}")))
        }
        _ => sign_on::finish(&app, seed, query.get("state"), query.get("code")).await,
    };
    (forget, session::enter(&app, &headers, started, &next).await).into_response()
}

fn to_provider(app: &App, departure: Result<Departure, Error>, next: &str) -> Response {
    match departure {
        Ok(departure) => {
            let kept = format!("{}.{}", departure.seed, BASE64_URL_SAFE_NO_PAD.encode(next));
            let cookie = session::guarded(app, cookie_name(&departure.state), kept);
            let cookie = cookie.path("/sign-in").max_age(TIME_TO_SIGN_IN).to_string();
            ([(header::SET_COOKIE, cookie)], Redirect::to(&departure.url)).into_response()
        }
        Err(error) => session::refusal(app, next, error),
    }
}

/// Each attempt has a cookie of its own, so that several tabs can sign in at once.
fn cookie_name(state: &str) -> String {
    "kvplan_sign_in_".chars().chain(state.chars().filter(char::is_ascii_hexdigit).take(8)).collect()
}
