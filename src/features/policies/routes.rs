//! Policies.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;

use super::json::{Policy, PolicyTest};
use super::trial;
use crate::app::App;
use crate::app::access::Caller;
use crate::app::paging::PageRequest;
use crate::domain::policy::{Policy as NewPolicy, SavedPolicy};
use crate::domain::workspace::desired::Expected;
use crate::http::answers::{IfMatch, Named, created_if, etag};
use crate::http::body::Body;
use crate::http::extract::{PageQuery, Path};
use crate::http::json::List;
use crate::http::problem::Result;
use crate::registry;
use axum::response::IntoResponse;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_policies))
        .routes(routes!(put_policy, get_policy, delete_policy))
        .routes(routes!(test_policy))
}

/// List policies
///
/// Those that cover a workspace which the caller may view. `admin` on `*` sees all.
#[utoipa::path(get, path = "/v1/policies", tag = "policies", params(PageQuery),
    responses((status = 200, description = "A page of policies.", body = List<Policy>)))]
async fn list_policies(State(app): State<App>, caller: Caller, page: PageRequest) -> Result<Json<List<Policy>>> {
    Ok(Json(registry::list::<SavedPolicy>(&app, &caller, &page).await?.into()))
}

/// Save a policy
///
/// Needs `admin` on `*`. It holds at once, also for the plans that are open.
#[utoipa::path(put, path = "/v1/policies/{name}", tag = "policies", params(Named, IfMatch), request_body = NewPolicy,
    responses((status = 200, description = "It was changed.", body = Policy), (status = 201, description = "It is new.", body = Policy)))]
async fn put_policy(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    expected: Expected,
    body: Body,
) -> Result<impl IntoResponse> {
    caller.may_run_server()?;
    let policy: NewPolicy = body.json().await?;
    let saved = registry::put::<SavedPolicy>(&app, &caller, &name, policy.into(), &expected).await?;
    Ok((created_if(saved.is_new), etag(saved.version), Json(Policy::from(saved.record))))
}

/// Get a policy
///
/// Needs `viewer` on a workspace that it covers, or `admin` on `*`.
#[utoipa::path(get, path = "/v1/policies/{name}", tag = "policies", params(Named),
    responses((status = 200, description = "The policy.", body = Policy)))]
async fn get_policy(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
) -> Result<impl IntoResponse> {
    let record: SavedPolicy = registry::get(&app, &caller, &name).await?;
    Ok((etag(registry::version(&app, &record)), Json(Policy::from(record))))
}

/// Delete a policy
///
/// Needs `admin` on `*`. Its freezes end, and no workspace's lock does.
#[utoipa::path(delete, path = "/v1/policies/{name}", tag = "policies", params(Named, IfMatch),
    responses((status = 204, description = "It is gone.")))]
async fn delete_policy(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    expected: Expected,
) -> Result<StatusCode> {
    registry::delete::<SavedPolicy>(&app, &caller, &name, &expected).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Test a policy
///
/// Needs `admin` on `*`. Says which applied keys would break the `values` of the policy in the body. Nothing is saved.
#[utoipa::path(post, path = "/v1/policies/{name}/test", tag = "policies", params(Named), request_body = NewPolicy,
    responses((status = 200, description = "What was found in each workspace.", body = PolicyTest)))]
async fn test_policy(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    body: Body,
) -> Result<Json<PolicyTest>> {
    caller.may_run_server()?;
    let policy: NewPolicy = body.json().await?;
    Ok(Json(trial::try_out(&app, &caller, &name, &policy).await?.into()))
}
