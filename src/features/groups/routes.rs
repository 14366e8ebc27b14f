//! The grants of groups.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;

use super::json::{Group, NewGroup};
use crate::app::App;
use crate::app::access::Caller;
use crate::app::paging::PageRequest;
use crate::domain::workspace::desired::Expected;
use crate::http::answers::{IfMatch, Named, created_if, etag};
use crate::http::body::Body;
use crate::http::extract::{PageQuery, Path};
use crate::http::json::List;
use crate::http::problem::Result;
use crate::registry;
use crate::store::records;
use axum::response::IntoResponse;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_groups)).routes(routes!(put_group, get_group, delete_group))
}

/// List groups
///
/// Needs `admin` on `*`.
#[utoipa::path(get, path = "/v1/groups", tag = "administration", params(PageQuery),
    responses((status = 200, description = "A page of groups.", body = List<Group>)))]
async fn list_groups(State(app): State<App>, caller: Caller, page: PageRequest) -> Result<Json<List<Group>>> {
    Ok(Json(registry::list::<records::Group>(&app, &caller, &page).await?.into()))
}

/// Save a group
///
/// Needs `admin` on `*`. The name is the one that the provider sends. A change counts at once.
#[utoipa::path(put, path = "/v1/groups/{name}", tag = "administration", params(Named, IfMatch), request_body = NewGroup,
    responses((status = 200, description = "It was changed.", body = Group), (status = 201, description = "It is new.", body = Group)))]
async fn put_group(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    expected: Expected,
    body: Body,
) -> Result<impl IntoResponse> {
    caller.may_run_server()?;
    let saved =
        registry::put::<records::Group>(&app, &caller, &name, body.json::<NewGroup>().await?.into(), &expected).await?;
    Ok((created_if(saved.is_new), etag(saved.version), Json(Group::from(saved.record))))
}

/// Get a group
///
/// Needs `admin` on `*`.
#[utoipa::path(get, path = "/v1/groups/{name}", tag = "administration", params(Named),
    responses((status = 200, description = "The group.", body = Group)))]
async fn get_group(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
) -> Result<impl IntoResponse> {
    let record: records::Group = registry::get(&app, &caller, &name).await?;
    Ok((etag(registry::version(&app, &record)), Json(Group::from(record))))
}

/// Delete a group
///
/// Needs `admin` on `*`. Its members lose its grants at once.
#[utoipa::path(delete, path = "/v1/groups/{name}", tag = "administration", params(Named, IfMatch),
    responses((status = 204, description = "It is gone.")))]
async fn delete_group(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    expected: Expected,
) -> Result<StatusCode> {
    registry::delete::<records::Group>(&app, &caller, &name, &expected).await?;
    Ok(StatusCode::NO_CONTENT)
}
