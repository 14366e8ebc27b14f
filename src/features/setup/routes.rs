//! A server's whole setup at once.

use axum::Json;
use axum::extract::State;

use super::json::{SetupExport, SetupPlan, SetupRequest};
use crate::app::App;
use crate::app::access::Caller;
use crate::features::setup;
use crate::http::body::Body;
use crate::http::json::raw;
use crate::http::problem::Result;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(export_setup)).routes(routes!(plan_setup)).routes(routes!(apply_setup))
}

/// Export the setup
///
/// Needs `admin` on `*`, or within a team for what is the team's. Secrets are left out.
#[utoipa::path(get, path = "/v1/setup", tag = "administration",
    responses((status = 200, description = "A setup that would change nothing.", body = SetupExport)))]
async fn export_setup(State(app): State<App>, caller: Caller) -> Result<Json<SetupExport>> {
    let (json, left_out) = setup::export(&app, &caller).await?;
    Ok(Json(SetupExport { setup: raw(&json), left_out }))
}

/// Plan a setup
///
/// Needs `admin` on `*`, or within a team for what is the team's. It checks the whole setup, and stores nothing.
#[utoipa::path(post, path = "/v1/setup/plan", tag = "administration", request_body = SetupRequest,
    responses((status = 200, description = "What an apply would change.", body = SetupPlan)))]
async fn plan_setup(State(app): State<App>, caller: Caller, body: Body) -> Result<Json<SetupPlan>> {
    caller.may_serve_a_team()?;
    let SetupRequest { setup, prune, .. } = body.json().await?;
    Ok(Json(setup::make_plan(&app, &caller, setup.0, prune).await?.into()))
}

/// Apply a setup
///
/// Needs `admin` on `*`, or within a team for what is the team's. All of it is written, or none.
#[utoipa::path(post, path = "/v1/setup/apply", tag = "administration", request_body = SetupRequest,
    responses((status = 200, description = "What was changed.", body = SetupPlan)))]
async fn apply_setup(State(app): State<App>, caller: Caller, body: Body) -> Result<Json<SetupPlan>> {
    caller.may_serve_a_team()?;
    let SetupRequest { setup, prune, approved } = body.json().await?;
    let plan = setup::make_plan(&app, &caller, setup.0, prune).await?;
    setup::apply(&app, &caller, &plan, approved.as_ref()).await?;
    Ok(Json(plan.into()))
}
