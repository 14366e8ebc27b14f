//! Health, metrics and the event stream.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use metrics_exporter_prometheus::PrometheusHandle;

use super::json::Health;
use crate::app::App;
use crate::app::access::Caller;
use crate::features::operations;
use crate::http::problem::{Problem, Result};
use crate::http::sse::event_stream;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

const HEALTHY: Health = Health { status: "ok", version: env!("CARGO_PKG_VERSION") };

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(health))
        .routes(routes!(ready))
        .routes(routes!(get_metrics))
        .routes(routes!(stream_events))
}

/// Ask whether the process runs
#[utoipa::path(get, path = "/healthz", tag = "operations", security(()), responses((status = 200, description = "It does.", body = Health)))]
async fn health() -> Json<Health> {
    Json(HEALTHY)
}

/// Ask whether the database answers
///
/// 503 if it does not, if it cannot be written, or if the server is shutting down.
#[utoipa::path(get, path = "/readyz", tag = "operations", security(()), responses((status = 200, description = "It does.", body = Health)))]
async fn ready(State(app): State<App>) -> Result<Json<Health>> {
    match operations::unready(&app).await {
        None => Ok(Json(HEALTHY)),
        Some(why) => Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "not_ready", why)),
    }
}

/// Scrape the metrics
///
/// Needs `viewer` on `*`.
#[utoipa::path(get, path = "/metrics", tag = "operations",
    responses((status = 200, description = "Prometheus' text format.", body = String, content_type = "text/plain")))]
async fn get_metrics(
    State(app): State<App>,
    Extension(metrics): Extension<PrometheusHandle>,
    caller: Caller,
) -> Result<Response> {
    match operations::measure(&app, &caller).await {
        // The server's own counters matter most when the database is away.
        Err(error) if !error.is_database_outage() => Err(error.into()),
        _ => {
            Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics.render()).into_response())
        }
    }
}

/// Follow events
///
/// Server-sent events from now on, for the workspaces that the caller may view. Each `data` is an `Event`. 503 past
/// `KVPLAN_MAX_STREAMS`.
#[utoipa::path(get, path = "/v1/events", tag = "operations",
    responses((status = 200, description = "The stream. It ends with the token.", body = String, content_type = "text/event-stream")))]
async fn stream_events(State(app): State<App>, caller: Caller) -> Result<Response> {
    Ok(event_stream(app.feed.follow(caller)?, |items| {
        let events = items.iter().filter_map(|item| item.event.as_ref());
        events.flat_map(|(name, json)| ["event: ", name, "\ndata: ", json, "\n\n"]).collect()
    }))
}
