//! The audit log.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::AuditQuery;
use super::json::AuditEntry;
use super::spreadsheet::audit_csv;
use crate::app::App;
use crate::app::access::Caller;
use crate::app::paging::PageRequest;
use crate::features::audit;
use crate::http::extract::{PageQuery, Query};
use crate::http::json::List;
use crate::http::problem::Result;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_audit))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FormatQuery {
    /// `csv` gives every entry at once, as `Accept: text/csv` does.
    #[param(inline)]
    format: Option<Format>,
}

#[derive(PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    Json,
    Csv,
}

/// Read the audit log
///
/// Newest first, from the workspaces where the caller is `admin`. Entries of no workspace need `admin` on `*`.
#[utoipa::path(get, path = "/v1/audit", tag = "administration", params(AuditQuery, FormatQuery, PageQuery),
    responses((status = 200, description = "A page of entries, or all of them as CSV.",
        content((List<AuditEntry> = "application/json"), (String = "text/csv")))))]
async fn list_audit(
    State(app): State<App>,
    caller: Caller,
    Query(query): Query<AuditQuery>,
    Query(FormatQuery { format }): Query<FormatQuery>,
    headers: HeaderMap,
    page: PageRequest,
) -> Result<Response> {
    let accepted = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if format.map_or(accepted.contains("text/csv"), |format| format == Format::Csv) {
        return audit_csv(app, caller, query).await;
    }
    Ok(Json(List::<AuditEntry>::from(audit::list(&app, &caller, &query, &page).await?)).into_response())
}
