//! Looking for rotations of a variable set's secrets.

use axum::Json;
use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::json::VariableSet;
use crate::app::App;
use crate::app::access::Caller;
use crate::http::answers::Named;
use crate::http::extract::Path;
use crate::http::problem::Result;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(check_variable_set))
}

/// Look for rotations in Vault
///
/// Needs `admin` on `*`, or within its team. The server also does this every three minutes. `affected` lists the
/// workspaces that have not applied a secret's newest value.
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
