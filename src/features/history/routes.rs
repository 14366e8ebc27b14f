//! Every key written, deleted workspaces, and erasing.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::changes::{self, ChangesQuery};
use super::erasing;
use super::json::{DeletedWorkspace, ErasureRequest, ErasureResult, WrittenKey};
use crate::app::App;
use crate::app::access::Caller;
use crate::app::paging::PageRequest;
use crate::features::history;
use crate::http::body::Body;
use crate::http::extract::{PageQuery, Query};
use crate::http::json::List;
use crate::http::problem::Result;
use crate::http::spreadsheet::{self, FormatQuery, WantsCsv};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_written_keys))
        .routes(routes!(list_deleted_workspaces))
        .routes(routes!(erase_past_values))
}

/// List every key written
///
/// Newest first, from the workspaces that the caller may view, and the deleted ones that they may audit.
#[utoipa::path(get, path = "/v1/changes", tag = "state", params(ChangesQuery, FormatQuery, PageQuery),
    responses((status = 200, description = "A page of writes, or all of them as CSV.",
        content((List<WrittenKey> = "application/json"), (String = "text/csv")))))]
async fn list_written_keys(
    State(app): State<App>,
    caller: Caller,
    Query(query): Query<ChangesQuery>,
    WantsCsv(wants_csv): WantsCsv,
    page: PageRequest,
) -> Result<Response> {
    if wants_csv {
        return changes_csv(app, caller, query).await;
    }
    Ok(Json(List::<WrittenKey>::from(changes::list(&app, &caller, &query, &page).await?)).into_response())
}

/// List deleted workspaces
///
/// Needs `auditor` or `admin`. Those whose applied plans are kept, in order of name.
#[utoipa::path(get, path = "/v1/deleted-workspaces", tag = "workspaces", params(PageQuery),
    responses((status = 200, description = "A page of deleted workspaces.", body = List<DeletedWorkspace>)))]
async fn list_deleted_workspaces(
    State(app): State<App>,
    caller: Caller,
    page: PageRequest,
) -> Result<Json<List<DeletedWorkspace>>> {
    Ok(Json(page.of(history::list_deleted(&app, &caller).await?).into()))
}

/// Erase a path's past values
///
/// Needs `admin` on `*`. It rewrites plans, states and old configurations, and cannot be undone. 409 while a workspace
/// that has had the path is applying or verifying.
#[utoipa::path(post, path = "/v1/erasures", tag = "administration", request_body = ErasureRequest,
    responses((status = 200, description = "What was erased, and what remains.", body = ErasureResult)))]
async fn erase_past_values(State(app): State<App>, caller: Caller, body: Body) -> Result<Json<ErasureResult>> {
    caller.may_run_server()?;
    Ok(Json(erasing::erase(&app, &caller, body.json().await?).await?))
}

pub(super) async fn changes_csv(app: App, caller: Caller, query: ChangesQuery) -> Result<Response> {
    let rows = move |page: PageRequest| {
        let app = app.clone();
        let caller = caller.clone();
        let query = query.clone();
        async move { Ok(changes::list(&app, &caller, &query, &page).await?.map(|key| WrittenKey::from(key).cells())) }
    };
    spreadsheet::download("changes.csv", WrittenKey::COLUMNS, rows).await
}
