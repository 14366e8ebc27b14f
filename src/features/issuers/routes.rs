//! The CI platforms whose jobs can trade their own token for one of kvplan's.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;

use super::json::{Issuer, NewIssuer};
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
    OpenApiRouter::new().routes(routes!(list_issuers)).routes(routes!(put_issuer, get_issuer, delete_issuer))
}

/// List issuers
///
/// Needs `admin` on `*`.
#[utoipa::path(get, path = "/v1/issuers", tag = "administration", params(PageQuery),
    responses((status = 200, description = "A page of issuers.", body = List<Issuer>)))]
async fn list_issuers(State(app): State<App>, caller: Caller, page: PageRequest) -> Result<Json<List<Issuer>>> {
    Ok(Json(registry::list::<records::Issuer>(&app, &caller, &page).await?.into()))
}

/// Save an issuer
///
/// Needs `admin` on `*`. A change ends the tokens that its jobs hold.
#[utoipa::path(put, path = "/v1/issuers/{name}", tag = "administration", params(Named, IfMatch), request_body = NewIssuer,
    responses((status = 200, description = "It was changed.", body = Issuer), (status = 201, description = "It is new.", body = Issuer)))]
async fn put_issuer(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    expected: Expected,
    body: Body,
) -> Result<impl IntoResponse> {
    caller.may_run_server()?;
    let saved = registry::put::<records::Issuer>(&app, &caller, &name, body.json().await?, &expected).await?;
    Ok((created_if(saved.is_new), etag(saved.version), Json(Issuer::from(saved.record))))
}

/// Get an issuer
///
/// Needs `admin` on `*`.
#[utoipa::path(get, path = "/v1/issuers/{name}", tag = "administration", params(Named),
    responses((status = 200, description = "The issuer.", body = Issuer)))]
async fn get_issuer(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
) -> Result<impl IntoResponse> {
    let record: records::Issuer = registry::get(&app, &caller, &name).await?;
    Ok((etag(registry::version(&app, &record)), Json(Issuer::from(record))))
}

/// Delete an issuer
///
/// Needs `admin` on `*`. The tokens that its jobs hold end with it.
#[utoipa::path(delete, path = "/v1/issuers/{name}", tag = "administration", params(Named, IfMatch),
    responses((status = 204, description = "It is gone.")))]
async fn delete_issuer(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    expected: Expected,
) -> Result<StatusCode> {
    registry::delete::<records::Issuer>(&app, &caller, &name, &expected).await?;
    Ok(StatusCode::NO_CONTENT)
}
