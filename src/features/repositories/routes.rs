//! Checking and fetching repositories, and their forges' deliveries.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_LENGTH;
use axum::http::{HeaderMap, StatusCode};
use tokio::sync::Semaphore;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::json::Receipt;
use crate::app::App;
use crate::app::access::Caller;
use crate::features::repositories;
use crate::http::answers::{Named, accepted_unless};
use crate::http::body::Body;
use crate::http::extract::{Path, Wait, WaitQuery};
use crate::http::json::Check;
use crate::http::problem::Result;

/// The most that any of the forges sends. Anyone can reach this route, so it takes no more.
const DELIVERY_BYTES: usize = 25 << 20;
const SMALL_DELIVERY_BYTES: usize = 256 << 10;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(check_repository)).routes(routes!(sync_repository)).routes(routes!(deliver))
}

/// Anyone can send a delivery, and it is held whole before its signature can be checked.
static LARGE_DELIVERIES: Semaphore = Semaphore::const_new(8);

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
