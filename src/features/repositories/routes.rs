//! Git repositories, and their forges' deliveries.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_LENGTH;
use axum::http::{HeaderMap, StatusCode};
use tokio::sync::Semaphore;

use super::json::{NewRepository, Receipt, Repository};
use crate::app::App;
use crate::app::access::Caller;
use crate::app::paging::PageRequest;
use crate::domain::workspace::desired::Expected;
use crate::features::repositories;
use crate::http::answers::{IfMatch, Named, accepted_unless, created_if, etag};
use crate::http::body::Body;
use crate::http::extract::{PageQuery, Path, Wait, WaitQuery};
use crate::http::json::{Check, List};
use crate::http::problem::Result;
use crate::registry;
use crate::store::records;
use axum::response::IntoResponse;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

/// The most that any of the forges sends. Anyone can reach this route, so it takes no more.
const DELIVERY_BYTES: usize = 25 << 20;
const SMALL_DELIVERY_BYTES: usize = 256 << 10;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_repositories))
        .routes(routes!(put_repository, get_repository, delete_repository))
        .routes(routes!(check_repository))
        .routes(routes!(sync_repository))
        .routes(routes!(deliver))
}

/// Anyone can send a delivery, and it is held whole before its signature can be checked.
static LARGE_DELIVERIES: Semaphore = Semaphore::const_new(8);

/// List repositories
///
/// Needs `admin` on `*`.
#[utoipa::path(get, path = "/v1/repositories", tag = "administration", params(PageQuery),
    responses((status = 200, description = "A page of repositories.", body = List<Repository>)))]
async fn list_repositories(
    State(app): State<App>,
    caller: Caller,
    page: PageRequest,
) -> Result<Json<List<Repository>>> {
    Ok(Json(
        registry::list::<records::Repository>(&app, &caller, &page)
            .await?
            .map(|repository| Repository::new(repository, &app))
            .into(),
    ))
}

/// Save a repository
///
/// Needs `admin` on `*`.
#[utoipa::path(put, path = "/v1/repositories/{name}", tag = "administration", params(Named, IfMatch), request_body = NewRepository,
    responses((status = 200, description = "It was changed.", body = Repository), (status = 201, description = "It is new.", body = Repository)))]
async fn put_repository(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    expected: Expected,
    body: Body,
) -> Result<impl IntoResponse> {
    caller.may_run_server()?;
    let saved = registry::put::<records::Repository>(&app, &caller, &name, body.json().await?, &expected).await?;
    Ok((created_if(saved.is_new), etag(saved.version), Json(Repository::new(saved.record, &app))))
}

/// Get a repository
///
/// Needs `admin` on `*`. Its secrets are never shown.
#[utoipa::path(get, path = "/v1/repositories/{name}", tag = "administration", params(Named),
    responses((status = 200, description = "The repository.", body = Repository)))]
async fn get_repository(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
) -> Result<impl IntoResponse> {
    let record: records::Repository = registry::get(&app, &caller, &name).await?;
    Ok((etag(registry::version(&app, &record)), Json(Repository::new(record, &app))))
}

/// Check a repository
///
/// Needs `admin` on `*`. Says whether its branches can be listed.
#[utoipa::path(post, path = "/v1/repositories/{name}/check", tag = "administration", params(Named),
    responses((status = 200, description = "What came of it.", body = Check)))]
async fn check_repository(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
) -> Result<Json<Check>> {
    Ok(Json(repositories::check_repository(&app, &caller, &name).await?.into()))
}

/// Delete a repository
///
/// Needs `admin` on `*`. 409 while a workspace takes its configuration from it.
#[utoipa::path(delete, path = "/v1/repositories/{name}", tag = "administration", params(Named, IfMatch),
    responses((status = 204, description = "It is gone.")))]
async fn delete_repository(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    expected: Expected,
) -> Result<StatusCode> {
    registry::delete::<records::Repository>(&app, &caller, &name, &expected).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Fetch a repository now
///
/// Needs `admin` on `*`. Each workspace whose files have changed plans.
#[utoipa::path(post, path = "/v1/repositories/{name}/sync", tag = "administration", params(Named, WaitQuery), responses(
    (status = 200, description = "The fetch is over.", body = Receipt), (status = 202, description = "The fetch is under way.", body = Receipt)))]
async fn sync_repository(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    Wait(wait): Wait,
) -> Result<(StatusCode, Json<Receipt>)> {
    let is_over = repositories::sync(&app, &caller, &name, wait).await?;
    Ok((accepted_unless(is_over, StatusCode::OK), Json(Receipt { queued: !is_over })))
}

/// Receive a webhook delivery
///
/// It proves itself by the forge's signature, not by a token: 401 if that is wrong. It is only a hint to fetch.
#[utoipa::path(post, path = "/v1/repositories/{name}/hook", tag = "administration", params(Named), security(()),
    request_body(content = Object, description = "Whatever the forge sends."),
    responses((status = 202, description = "It is verified, even if it is of no interest.", body = Receipt)))]
async fn deliver(
    State(app): State<App>,
    Path(Named { name }): Path<Named>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Receipt>)> {
    let header = |name: &str| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let length = header(CONTENT_LENGTH.as_str()).and_then(|length| length.parse::<usize>().ok());
    let _turn = match length {
        Some(..=SMALL_DELIVERY_BYTES) => None,
        _ => Some(LARGE_DELIVERIES.acquire().await),
    };
    let queued =
        repositories::receive_delivery(&app, &name, header, &body.apart().at_most(DELIVERY_BYTES).bytes().await?)
            .await?;
    Ok((StatusCode::ACCEPTED, Json(Receipt { queued })))
}
