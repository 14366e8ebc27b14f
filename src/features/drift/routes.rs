//! Drift, read from Consul on request.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};

use crate::app::App;
use crate::app::access::checked::{Checked, may};
use crate::app::paging::PageRequest;
use crate::features::drift;
use crate::features::plans::json::Change;
use crate::http::answers::Named;
use crate::http::extract::{PageQuery, WantsText};
use crate::http::json::List;
use crate::http::problem::Result;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub const DRIFTED_KEYS: &str = "x-kvplan-drifted-keys";

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(get_drift))
}

/// Read the drift
///
/// Needs `viewer`. Reads Consul now. The changes lead from the state to what is live: `before` is the state's value, a
/// stray is a `create`, and a missing key a `delete`.
#[utoipa::path(get, path = "/v1/workspaces/{name}/drift", tag = "state", params(Named, PageQuery),
    responses((status = 200, description = "A page of changes, or all of them as text.",
        headers(("X-Kvplan-Drifted-Keys" = usize, description = "With the text, how many keys differ.")),
        content((List<Change> = "application/json"), (String = "text/plain")))))]
async fn get_drift(
    State(app): State<App>,
    workspace: Checked<may::View>,
    WantsText(as_text): WantsText,
    page: PageRequest,
) -> Result<Response> {
    if as_text {
        let (count, text) = drift::render(&app, &workspace).await?;
        return Ok(([(DRIFTED_KEYS, count)], text).into_response());
    }
    Ok(Json(List::<Change>::from(drift::list(&app, &workspace, "", &page).await?)).into_response())
}
