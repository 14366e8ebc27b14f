//! The audit log.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};

use super::AuditQuery;
use super::json::AuditEntry;
use crate::app::App;
use crate::app::access::Caller;
use crate::app::paging::PageRequest;
use crate::features::audit;
use crate::http::extract::{PageQuery, Query};
use crate::http::json::List;
use crate::http::problem::Result;
use crate::http::spreadsheet::{self, FormatQuery, WantsCsv};
use crate::store::records;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_audit))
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
    WantsCsv(wants_csv): WantsCsv,
    page: PageRequest,
) -> Result<Response> {
    if wants_csv {
        return audit_csv(app, caller, query).await;
    }
    Ok(Json(List::<AuditEntry>::from(audit::list(&app, &caller, &query, &page).await?)).into_response())
}

pub(super) async fn audit_csv(app: App, caller: Caller, query: AuditQuery) -> Result<Response> {
    let rows = move |page: PageRequest| {
        let app = app.clone();
        let caller = caller.clone();
        let query = query.clone();
        async move { Ok(audit::list(&app, &caller, &query, &page).await?.map(cells)) }
    };
    spreadsheet::download("audit.csv", ["time", "subject", "action", "workspace", "target", "detail"], rows).await
}

fn cells(records::AuditEntry { time, subject, action, workspace, target, detail }: records::AuditEntry) -> [String; 6] {
    [time.to_string(), subject, action, workspace.unwrap_or_default(), target, detail.to_string()]
}
