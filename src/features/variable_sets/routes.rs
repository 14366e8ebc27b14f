//! Variable sets.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;

use super::json::{NewVariableSet, VariableSet};
use crate::app::App;
use crate::app::access::Caller;
use crate::app::paging::PageRequest;
use crate::domain::sets;
use crate::domain::workspace::desired::Expected;
use crate::http::answers::{IfMatch, Named, created_if, etag};
use crate::http::body::Body;
use crate::http::extract::{PageQuery, Path};
use crate::http::json::List;
use crate::http::problem::Result;
use crate::registry;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_variable_sets)).routes(routes!(check_variable_set)).routes(routes!(
        put_variable_set,
        get_variable_set,
        delete_variable_set
    ))
}

/// List variable sets
///
/// Needs `admin` on `*`. Secrets are left out.
#[utoipa::path(get, path = "/v1/variable-sets", tag = "administration", params(PageQuery),
    responses((status = 200, description = "A page of variable sets.", body = List<VariableSet>)))]
async fn list_variable_sets(
    State(app): State<App>,
    caller: Caller,
    page: PageRequest,
) -> Result<Json<List<VariableSet>>> {
    Ok(Json(registry::list::<sets::VariableSet>(&app, &caller, &page).await?.into()))
}

/// Save a variable set
///
/// Needs `admin` on `*`. The workspaces that use a variable that changes go out of sync, and their open plans go stale.
#[utoipa::path(put, path = "/v1/variable-sets/{name}", tag = "administration", params(Named, IfMatch),
    request_body = NewVariableSet, responses(
        (status = 200, description = "It was changed, or was so already.", body = VariableSet),
        (status = 201, description = "It is new.", body = VariableSet)))]
async fn put_variable_set(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    expected: Expected,
    body: Body,
) -> Result<impl IntoResponse> {
    caller.may_run_server()?;
    let saved = registry::put::<sets::VariableSet>(
        &app,
        &caller,
        &name,
        body.json::<NewVariableSet>().await?.into(),
        &expected,
    )
    .await?;
    Ok((created_if(saved.is_new), etag(saved.version), Json(VariableSet::from(saved))))
}

/// Get a variable set
///
/// Needs `admin` on `*`. Secrets are left out.
#[utoipa::path(get, path = "/v1/variable-sets/{name}", tag = "administration", params(Named),
    responses((status = 200, description = "The variable set.", body = VariableSet)))]
async fn get_variable_set(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
) -> Result<impl IntoResponse> {
    let record: sets::VariableSet = registry::get(&app, &caller, &name).await?;
    Ok((etag(registry::version(&app, &record)), Json(VariableSet::from(record))))
}

/// Look for rotations in Vault
///
/// Needs `admin` on `*`. The server also does this every three minutes. `affected` lists the workspaces that have not
/// applied a secret's newest value.
#[utoipa::path(post, path = "/v1/variable-sets/{name}/check", tag = "administration", params(Named),
    responses((status = 200, description = "The variable set.", body = VariableSet)))]
async fn check_variable_set(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
) -> Result<Json<VariableSet>> {
    let (set, affected) = super::rotations::check(&app, &caller, &name).await?;
    Ok(Json(VariableSet { affected: Some(affected), ..set.into() }))
}

/// Delete a variable set
///
/// Needs `admin` on `*`. The workspaces that use it go out of sync, and their keys stay as they are.
#[utoipa::path(delete, path = "/v1/variable-sets/{name}", tag = "administration", params(Named, IfMatch),
    responses((status = 204, description = "It is gone.")))]
async fn delete_variable_set(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    expected: Expected,
) -> Result<StatusCode> {
    registry::delete::<sets::VariableSet>(&app, &caller, &name, &expected).await?;
    Ok(StatusCode::NO_CONTENT)
}
