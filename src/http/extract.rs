//! What handlers take from a request's head. Each refuses with a problem, where axum's own would answer in plain text.

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use super::problem::{Problem, Result};
use crate::app::App;
use crate::app::access::Caller;
use crate::app::access::checked::{Checked, CheckedPlan, may};
use crate::app::error::Error;
use crate::app::paging::PageRequest;
use crate::domain::workspace::desired::Expected;

const LONGEST_WAIT: f64 = 300.0;

pub struct Path<T>(pub T);

pub struct Query<T>(pub T);

pub struct Wait(pub Duration);

/// The caller would rather have text than JSON.
pub struct WantsText(pub bool);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// How many items a page holds.
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<usize>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// Holds the answer for up to this many seconds, until the work is done.
    #[param(minimum = 0, maximum = 300, example = 60)]
    wait: Option<f64>,
}

impl FromRequestParts<App> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let credentials =
            parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token =
            credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
        let caller = app
            .access
            .authenticate(token.ok_or(Error::Unauthorized("send a token, as `Authorization: Bearer TOKEN`"))?)
            .await?;
        tracing::Span::current().record("subject", &caller.subject);
        Ok(caller)
    }
}

impl<S: Sync + Send, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|_| Error::NotFound(format!("such thing as {}", parts.uri.path())).into())
    }
}

/// The workspace that the path names.
impl<P: may::Needed> FromRequestParts<App> for Checked<P> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        let caller = Caller::from_request_parts(parts, app).await?;
        let Path(Named { name }) = Path::from_request_parts(parts, app).await?;
        Ok(app.access.workspace(&caller, &name).await?)
    }
}

impl<P: may::Needed> FromRequestParts<App> for CheckedPlan<P> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let caller = Caller::from_request_parts(parts, app).await?;
        let Path::<String>(id) = Path::from_request_parts(parts, app).await?;
        Ok(app.access.plan_named(&caller, &id).await?)
    }
}

/// From `If-Match`. A weak tag counts too, since a proxy that compresses answers weakens their tags.
impl<S: Sync> FromRequestParts<S> for Expected {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let lines = parts.headers.get_all(header::IF_MATCH).iter().map(|line| line.to_str().unwrap_or_default());
        let tags: Vec<&str> = lines.flat_map(|line| line.split(',')).map(str::trim).collect();
        let version = |tag: &&str| tag.trim_start_matches("W/").trim_matches('"').parse().ok();
        Ok(match tags[..] {
            [] => Self::Anything,
            ["*"] => Self::Existing,
            // A tag that kvplan never gave out matches nothing.
            _ => Self::OneOf(tags.iter().filter_map(version).collect()),
        })
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|rejection| {
            Problem::unreadable(
                rejection.body_text().replace("Failed to deserialize query string", "the query is wrong"),
            )
        })
    }
}

impl<S: Sync> FromRequestParts<S> for PageRequest {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Query(PageQuery { limit, cursor }) = Query::from_request_parts(parts, state).await?;
        Ok(Self::new(limit, cursor.as_deref())?)
    }
}

impl<S: Sync> FromRequestParts<S> for Wait {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Query(WaitQuery { wait }) = Query::from_request_parts(parts, state).await?;
        let seconds = Some(wait.unwrap_or(0.0)).filter(|seconds| (0.0..=LONGEST_WAIT).contains(seconds));
        let too_long = || Problem::unreadable(format!("wait must be between 0 and {LONGEST_WAIT} seconds"));
        seconds.map(|seconds| Self(Duration::from_secs_f64(seconds.abs()))).ok_or_else(too_long)
    }
}

impl<S: Sync> FromRequestParts<S> for WantsText {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> std::result::Result<Self, Infallible> {
        Ok(Self(wants_text(&parts.headers)))
    }
}

/// Some clients list `text/plain` beside JSON by default, and they mean JSON.
pub fn wants_text(headers: &HeaderMap) -> bool {
    let accept = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default().to_lowercase();
    accept.contains("text/plain") && !accept.contains("json")
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Under {
    /// What the path starts with.
    pub prefix: Option<String>,
    /// Gives what was applied at this time.
    #[param(value_type = Option<String>, format = DateTime)]
    pub at: Option<Timestamp>,
}
