//! Checking a cluster.

use axum::Json;
use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::app::access::Caller;
use crate::features::clusters;
use crate::http::answers::Named;
use crate::http::extract::Path;
use crate::http::json::Check;
use crate::http::problem::Result;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(check_cluster))
}

/// Check a cluster
///
/// Needs `admin` on `*`. Says whether Consul answers, and whether the token may write the markers.
#[utoipa::path(post, path = "/v1/clusters/{name}/check", tag = "administration", params(Named),
    responses((status = 200, description = "What came of it.", body = Check)))]
async fn check_cluster(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
) -> Result<Json<Check>> {
    Ok(Json(clusters::check_cluster(&app, &caller, &name).await?.into()))
}
