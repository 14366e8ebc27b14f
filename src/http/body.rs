//! Request bodies. A handler reads one only after the caller's permission is known, and within the server's limits.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use bytes::Bytes;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

use super::limits::HttpLimits;
use super::problem::{Problem, Result};
use crate::app::App;
use crate::app::configs::compiler::Upload;
use crate::app::error::Error;
use crate::model::{Limits, decode_text};

/// A client that sends more slowly than this is only holding a connection.
const SLOWEST_BYTES_PER_SECOND: u64 = 4096;
/// A smaller body never waits for room. `KVPLAN_MAX_REQUESTS` bounds what such bodies take together.
const SMALL_BYTES: usize = 256 << 10;

/// The room for large bodies in progress, counted in KiB, and the part of it that one request holds until its answer.
#[derive(Clone)]
pub struct BodyRoom {
    pub all: Arc<Semaphore>,
    pub held: Arc<OnceLock<OwnedSemaphorePermit>>,
}

pub struct Body {
    request: Request,
    most_bytes: usize,
}

impl FromRequest<App> for Body {
    type Rejection = Infallible;

    async fn from_request(request: Request, app: &App) -> std::result::Result<Self, Infallible> {
        Ok(Self { request, most_bytes: app.limits.body_bytes })
    }
}

impl BodyRoom {
    async fn take(room: Option<Self>, bytes: usize, patience: Duration) -> Result<()> {
        let Some(Self { all, held }) = room else { return Ok(()) };
        match timeout(patience, all.acquire_many_owned(u32::try_from(bytes >> 10).unwrap_or(u32::MAX))).await {
            Ok(Ok(permit)) => held.set(permit).or(Ok(())),
            _ => {
                let detail =
                    "other large uploads take all that KVPLAN_MAX_BODY_BYTES allows at once; try again shortly";
                Err(Error::Overloaded(detail.to_owned()).into())
            }
        }
    }
}

impl Body {
    /// For a route that anyone can reach, and that has a bound of its own. A stranger must not take the users' room.
    pub fn apart(mut self) -> Self {
        self.request.extensions_mut().remove::<BodyRoom>();
        self
    }

    pub fn new(request: Request, most_bytes: usize) -> Self {
        Self { request, most_bytes }
    }

    pub fn at_most(self, bytes: usize) -> Self {
        Self { most_bytes: self.most_bytes.min(bytes), ..self }
    }

    pub async fn bytes(self) -> Result<Bytes> {
        let Self { request, most_bytes } = self;
        let too_large = || {
            Error::TooLarge(Limits::exceeded(
                "the request's body is too large",
                "body_bytes",
                format!("{most_bytes} bytes"),
            ))
        };
        let announced =
            request.headers().get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
        if announced.is_some_and(|length: usize| length > most_bytes) {
            return Err(too_large().into());
        }
        let patience =
            request.extensions().get::<HttpLimits>().map_or(Duration::from_secs(30), |limits| limits.client_timeout);
        let mut room = request.extensions().get::<BodyRoom>().cloned();
        if let Some(length) = announced.filter(|length| *length > SMALL_BYTES) {
            BodyRoom::take(room.take(), length, patience).await?;
        }
        let mut start = Instant::now();
        let mut chunks = request.into_body().into_data_stream();
        let mut bytes = Vec::with_capacity(announced.unwrap_or(0).min(16 << 20));
        loop {
            let earned = Duration::from_secs(bytes.len() as u64 / SLOWEST_BYTES_PER_SECOND);
            let next = timeout_at(Instant::now().min(start + earned) + patience, chunks.next()).await;
            match next.map_err(|_| {
                Problem::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", "the request's body came too slowly")
            })? {
                None => return Ok(bytes.into()),
                Some(Err(_)) => return Err(Problem::unreadable("the request's body broke off")),
                Some(Ok(chunk)) if bytes.len() + chunk.len() > most_bytes => return Err(too_large().into()),
                Some(Ok(chunk)) => bytes.extend_from_slice(&chunk),
            }
            // A body of unknown length may grow to the limit.
            if bytes.len() > SMALL_BYTES && room.is_some() {
                BodyRoom::take(room.take(), most_bytes, patience).await?;
                start = Instant::now();
            }
        }
    }

    /// Whatever the `Content-Type` says, since `curl -d` sends a form's. An empty body is `{}`.
    pub async fn json<T: DeserializeOwned>(self) -> Result<T> {
        let bytes = self.bytes().await?;
        let text = decode_text(&bytes).ok_or_else(|| Problem::unreadable("the body is not UTF-8"))?;
        let text = if text.trim().is_empty() { "{}" } else { &text };
        serde_json::from_str::<serde::de::IgnoredAny>(text)
            .map_err(|error| Problem::unreadable(format!("the body is not JSON: {error}")))?;
        if !text.trim_start().starts_with('{') {
            return Err(Error::Invalid("the body must be a JSON object".to_owned()).into());
        }
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))
            .map_err(|error| mismatch(&error).into())
    }

    /// A configuration as JSON, a tar archive, or a multipart form.
    pub async fn upload(self) -> Result<Upload> {
        let query = self.request.uri().query().unwrap_or_default();
        let mut fields: Vec<(String, String)> =
            serde_urlencoded::from_str(query).map_err(|error| Problem::unreadable(error.to_string()))?;
        let content_type = self.request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let boundary = content_type.and_then(|value| multer::parse_boundary(value).ok());
        let body = self.bytes().await?;
        let Some(boundary) = boundary else {
            return Ok(Upload::Body { body, fields });
        };
        let broken = |error: multer::Error| Problem::unreadable(format!("the multipart form cannot be read: {error}"));
        let mut form = multer::Multipart::new(futures_util::stream::iter([Ok::<_, Infallible>(body)]), boundary);
        let mut files = Vec::new();
        while let Some(part) = form.next_field().await.map_err(broken)? {
            let name = part.name().unwrap_or_default().to_owned();
            match path_of_part(&name, part.file_name()) {
                // A copy, or a file that is kept would hold on to the whole body.
                Some(path) => files.push((path, Bytes::copy_from_slice(&part.bytes().await.map_err(broken)?))),
                None => fields.push((name, part.text().await.map_err(broken)?)),
            }
        }
        Ok(Upload::Files { files, fields })
    }
}

/// curl sends only the last segment as the file name, so `-F modules/db/main.tf=@…` puts the path in the part's name.
fn path_of_part(name: &str, file_name: Option<&str>) -> Option<String> {
    let is_path = name.contains(['/', '.']) && file_name.is_none_or(|file_name| !file_name.contains('/'));
    if is_path { Some(name) } else { file_name }.map(str::to_owned)
}

/// serde quotes a value of the wrong type, and that may be a secret that was put in the wrong field.
pub fn mismatch(error: &serde_path_to_error::Error<serde_json::Error>) -> Error {
    let inner = error.inner();
    let message = error.inner().to_string();
    // The path names the place, also for a client that wrote the JSON on the user's behalf.
    let message = message.trim_end_matches(&format!(" at line {} column {}", inner.line(), inner.column()));
    let is_mismatch = message.starts_with("invalid type: ") || message.starts_with("invalid value: ");
    let sides = if is_mismatch { message.rsplit_once(", expected ") } else { None };
    let message = match sides {
        Some((_, "u32" | "u64" | "usize")) => "expected a whole number that is not negative".to_owned(),
        Some((_, "a sequence")) => r#"expected a list, such as ["a", "b"]"#.to_owned(),
        Some((_, expected)) => format!("expected {expected}"),
        // All that serde_json says when an enum is given no string.
        None if message == "expected value" => "expected one of its choices, as a string".to_owned(),
        None => message.to_owned(),
    };
    match error.path().to_string().as_str() {
        "." => Error::Invalid(message),
        path => Error::in_field(path, message),
    }
}
