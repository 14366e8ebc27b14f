//! What every request goes through: an id, a log line, metrics, a bound on how many run at once, and a net for panics.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use tokio::sync::Semaphore;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use tracing::Instrument;

use super::body::BodyRoom;
use super::extract::wants_text;
use super::limits::HttpLimits;
use super::problem::Problem;
use crate::app::error::Error;
use crate::planner::text;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// They must answer when the server is at its busiest, and are asked too often to be logged.
const PROBES: [&str; 3] = ["/healthz", "/readyz", "/metrics"];

pub fn with_layers(router: Router, limits: HttpLimits) -> Router {
    let panicked = |_| Problem::from(Error::Internal("a handler panicked".to_owned())).into_response();
    router
        .layer(from_fn(diagnostics_as_text))
        .layer(CatchPanicLayer::custom(panicked))
        .layer(from_fn_with_state(Arc::new(Semaphore::new(limits.body_bytes >> 10)), lend_room))
        .layer(from_fn_with_state(Arc::new(Semaphore::new(limits.requests)), shed_load))
        .layer(SetResponseHeaderLayer::overriding(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")))
        .layer(SetResponseHeaderLayer::if_not_present(header::CACHE_CONTROL, HeaderValue::from_static("no-store")))
        .layer(axum::Extension(limits))
        .layer(from_fn(observe))
}

async fn observe(request: Request, next: Next) -> Response {
    let given = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok());
    let given = given.filter(|id| (1..=128).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic()));
    let id = given.map_or_else(|| uuid::Uuid::new_v4().to_string(), str::to_owned);
    let route = request.extensions().get::<MatchedPath>().map_or("unknown", MatchedPath::as_str).to_owned();
    // Labels come from closed sets, or a stranger could grow the metrics without end.
    let known = [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
    let method = if known.contains(request.method()) { request.method().to_string() } else { "other".to_owned() };
    let span = tracing::info_span!("request", id, method, path = request.uri().path(), subject = tracing::field::Empty);

    let start = Instant::now();
    let mut response = next.run(request).instrument(span.clone()).await;
    let status = response.status().as_u16();
    if !PROBES.contains(&route.as_str()) {
        tracing::info!(parent: &span, status, milliseconds = start.elapsed().as_millis() as u64, "answered");
    }
    metrics::histogram!("kvplan_http_request_seconds", "route" => route.clone()).record(start.elapsed());
    metrics::counter!("kvplan_http_requests_total", "method" => method, "route" => route, "status" => status.to_string()).increment(1);
    response.headers_mut().extend(HeaderValue::from_str(&id).ok().map(|id| (REQUEST_ID, id)));
    response
}

async fn shed_load(State(slots): State<Arc<Semaphore>>, request: Request, next: Next) -> Response {
    let slot = slots.try_acquire();
    if slot.is_err() && !PROBES.contains(&request.uri().path()) {
        let detail = "the server has as many requests in progress as KVPLAN_MAX_REQUESTS allows; try again shortly";
        return Problem::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", detail).into_response();
    }
    next.run(request).await
}

/// What a handler takes for a large body stays taken until it has answered, since parsing takes more than the body.
async fn lend_room(State(all): State<Arc<Semaphore>>, mut request: Request, next: Next) -> Response {
    let room = BodyRoom { all, held: Arc::default() };
    request.extensions_mut().insert(room.clone());
    let response = next.run(request).await;
    drop(room);
    response
}

/// Whoever asks for text gets an invalid configuration's mistakes with their source lines.
async fn diagnostics_as_text(request: Request, next: Next) -> Response {
    let wants_text = wants_text(request.headers());
    let response = next.run(request).await;
    match response.extensions().get::<Problem>() {
        Some(problem) if wants_text && problem.code == "invalid_config" => {
            (problem.status, text::diagnostics(&problem.diagnostics)).into_response()
        }
        _ => response,
    }
}
