//! Sources of readers, the readers that a plan affects, and those of a workspace's keys.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::json::{AffectedReader, KeyReaders, NewReaderSource, ReaderSource};
use super::survey::PATIENCE;
use super::{asking, impacts, sources};
use crate::app::App;
use crate::app::access::Caller;
use crate::app::access::checked::{Checked, CheckedPlan, may};
use crate::app::paging::{Page, PageRequest};
use crate::domain::workspace::desired::Expected;
use crate::features::plans::routes::PlanPath;
use crate::http::answers::{IfMatch, Named, created_if, etag};
use crate::http::body::Body;
use crate::http::extract::{PageQuery, Path, Query};
use crate::http::json::List;
use crate::http::problem::Result;
use crate::registry;
use crate::store::records;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ReadersQuery {
    /// A key or a folder of the workspace. Without it, all of its keys.
    #[param(example = "web/db/host")]
    path: Option<String>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_sources))
        .routes(routes!(put_source, get_source, delete_source))
        .routes(routes!(list_affected_readers))
        .routes(routes!(list_key_readers))
}

/// List the sources of readers
///
/// Needs `admin` on `*`.
#[utoipa::path(get, path = "/v1/readers", tag = "readers", params(PageQuery),
    responses((status = 200, description = "A page of sources.", body = List<ReaderSource>)))]
async fn list_sources(State(app): State<App>, caller: Caller, page: PageRequest) -> Result<Json<List<ReaderSource>>> {
    let Page { items, next, .. } = registry::list(&app, &caller, &page).await?;
    let items = sources::with_answers(&app, items).await?.into_iter().map(Into::into).collect();
    Ok(Json(List { items, next }))
}

/// Save a source of readers
///
/// Needs `admin` on `*`. One that does not answer is saved too, and `problem` says why.
#[utoipa::path(put, path = "/v1/readers/{name}", tag = "readers", params(Named, IfMatch), request_body = NewReaderSource,
    responses((status = 200, description = "It was changed.", body = ReaderSource), (status = 201, description = "It is new.", body = ReaderSource)))]
async fn put_source(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    expected: Expected,
    body: Body,
) -> Result<impl IntoResponse> {
    caller.may_run_server()?;
    let saved = registry::put::<records::ReaderSource>(&app, &caller, &name, body.json().await?, &expected).await?;
    Ok((created_if(saved.is_new), etag(saved.version), Json(shown(&app, saved.record).await?)))
}

/// Get a source of readers
///
/// Needs `admin` on `*`. Its secrets and its templates are never shown.
#[utoipa::path(get, path = "/v1/readers/{name}", tag = "readers", params(Named),
    responses((status = 200, description = "The source.", body = ReaderSource)))]
async fn get_source(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
) -> Result<impl IntoResponse> {
    let record: records::ReaderSource = registry::get(&app, &caller, &name).await?;
    Ok((etag(registry::version(&app, &record)), Json(shown(&app, record).await?)))
}

/// Delete a source of readers
///
/// Needs `admin` on `*`. Plans no longer heed its readers.
#[utoipa::path(delete, path = "/v1/readers/{name}", tag = "readers", params(Named, IfMatch),
    responses((status = 204, description = "It is gone.")))]
async fn delete_source(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    expected: Expected,
) -> Result<StatusCode> {
    registry::delete::<records::ReaderSource>(&app, &caller, &name, &expected).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the readers that a plan affects
///
/// Needs `viewer`. The worst come first.
#[utoipa::path(get, path = "/v1/plans/{id}/readers", tag = "readers", params(PlanPath, PageQuery),
    responses((status = 200, description = "A page of readers.", body = List<AffectedReader>)))]
async fn list_affected_readers(
    State(app): State<App>,
    plan: CheckedPlan<may::View>,
    page: PageRequest,
) -> Result<Json<List<AffectedReader>>> {
    Ok(Json(impacts::list(&app, &plan, &page).await?.into()))
}

/// List the readers of a workspace's keys
///
/// Needs `viewer`. In order of name. It also says which of them are blocked now, and on which key.
#[utoipa::path(get, path = "/v1/workspaces/{name}/readers", tag = "readers", params(Named, ReadersQuery, PageQuery),
    responses((status = 200, description = "A page of readers.", body = KeyReaders)))]
async fn list_key_readers(
    State(app): State<App>,
    workspace: Checked<may::View>,
    Query(query): Query<ReadersQuery>,
    page: PageRequest,
) -> Result<Json<KeyReaders>> {
    let readership = asking::readership(&app, &workspace, PATIENCE).await?;
    let readers = readership.of_path(&query.path.unwrap_or_default());
    let Page { items, next, .. } = page.fill_named(readers, |reader| &reader.name).map(Into::into);
    Ok(Json(KeyReaders { items, next, warnings: readership.warnings() }))
}

async fn shown(app: &App, source: records::ReaderSource) -> Result<ReaderSource> {
    let answer = app.readers.of(source.clone()).await?.ask(PATIENCE).answer().await;
    Ok((source, answer).into())
}
