//! A workspace's variables.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;

use super::json::{NewVariable, Variable};
use crate::app::App;
use crate::app::access::checked::{Checked, may};
use crate::app::paging::PageRequest;
use crate::features::variables;
use crate::http::answers::Named;
use crate::http::body::Body;
use crate::http::extract::{PageQuery, Path};
use crate::http::json::List;
use crate::http::problem::Result;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_variables)).routes(routes!(put_variable, delete_variable))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct VariablePath {
    #[expect(dead_code, reason = "it is read as a `Checked`")]
    #[param(example = "web")]
    name: String,
    #[param(example = "db_password")]
    variable: String,
}

/// List variables
///
/// Needs `planner`. It has the workspace's own, and those of its variable sets. Sensitive values are left out.
#[utoipa::path(get, path = "/v1/workspaces/{name}/variables", tag = "configurations", params(Named, PageQuery),
    responses((status = 200, description = "A page of variables.", body = List<Variable>)))]
async fn list_variables(
    State(app): State<App>,
    workspace: Checked<may::Configure>,
    page: PageRequest,
) -> Result<Json<List<Variable>>> {
    Ok(Json(variables::list(&app, &workspace, &page).await?.into()))
}

/// Set a variable
///
/// Needs `planner`. A new value makes the open plans stale.
#[utoipa::path(put, path = "/v1/workspaces/{name}/variables/{variable}", tag = "configurations", params(VariablePath),
    request_body = NewVariable, responses((status = 200, description = "The variable, without its value.", body = Variable)))]
async fn put_variable(
    State(app): State<App>,
    workspace: Checked<may::Configure>,
    Path(path): Path<VariablePath>,
    body: Body,
) -> Result<Json<Variable>> {
    let NewVariable { value, sensitive } = body.json().await?;
    let sensitive = variables::put(&app, &workspace, &path.variable, value.get().to_owned(), sensitive).await?;
    Ok(Json(Variable { name: path.variable, sensitive, ..Variable::default() }))
}

/// Delete a variable
///
/// Needs `planner`.
#[utoipa::path(delete, path = "/v1/workspaces/{name}/variables/{variable}", tag = "configurations", params(VariablePath),
    responses((status = 204, description = "It is gone.")))]
async fn delete_variable(
    State(app): State<App>,
    workspace: Checked<may::Configure>,
    Path(path): Path<VariablePath>,
) -> Result<StatusCode> {
    variables::delete(&app, &workspace, &path.variable).await?;
    Ok(StatusCode::NO_CONTENT)
}
