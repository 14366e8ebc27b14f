//! The readers that a plan affects, and those of a workspace's keys.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::json::{AffectedReader, KeyReaders};
use super::survey::PATIENCE;
use super::{asking, impacts};
use crate::app::App;
use crate::app::access::checked::{Checked, CheckedPlan, may};
use crate::app::paging::{Page, PageRequest};
use crate::features::plans::routes::PlanPath;
use crate::http::answers::Named;
use crate::http::extract::{PageQuery, Query};
use crate::http::json::List;
use crate::http::problem::Result;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ReadersQuery {
    /// A key or a folder of the workspace. Without it, all of its keys.
    #[param(example = "web/db/host")]
    path: Option<String>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_affected_readers)).routes(routes!(list_key_readers))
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
