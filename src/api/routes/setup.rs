//! A server's whole setup at once.

use axum::Json;
use axum::extract::State;

use crate::api::Result;
use crate::api::body::Body;
use crate::api::wire::{SetupExport, SetupPlan, SetupRequest, raw};
use crate::service::{Caller, Service};

/// Export the setup
///
/// Needs `admin` on `*`. Secrets are left out.
#[utoipa::path(get, path = "/v1/setup", tag = "administration",
    responses((status = 200, description = "A setup that would change nothing.", body = SetupExport)))]
pub(super) async fn export_setup(State(service): State<Service>, caller: Caller) -> Result<Json<SetupExport>> {
    let (json, left_out) = service.setups.export(&caller).await?;
    Ok(Json(SetupExport { setup: raw(&json), left_out }))
}

/// Plan a setup
///
/// Needs `admin` on `*`. It checks the whole setup, and stores nothing.
#[utoipa::path(post, path = "/v1/setup/plan", tag = "administration", request_body = SetupRequest,
    responses((status = 200, description = "What an apply would change.", body = SetupPlan)))]
pub(super) async fn plan_setup(State(service): State<Service>, caller: Caller, body: Body) -> Result<Json<SetupPlan>> {
    caller.may_run_server()?;
    let SetupRequest { setup, prune, .. } = body.json().await?;
    let pruned = prune.then(|| setup.sections());
    Ok(Json(service.setups.plan(&caller, setup.into_inputs(), pruned).await?.into()))
}

/// Apply a setup
///
/// Needs `admin` on `*`. All of it is written, or none.
#[utoipa::path(post, path = "/v1/setup/apply", tag = "administration", request_body = SetupRequest,
    responses((status = 200, description = "What was changed.", body = SetupPlan)))]
pub(super) async fn apply_setup(State(service): State<Service>, caller: Caller, body: Body) -> Result<Json<SetupPlan>> {
    caller.may_run_server()?;
    let SetupRequest { setup, prune, approved } = body.json().await?;
    let pruned = prune.then(|| setup.sections());
    let plan = service.setups.plan(&caller, setup.into_inputs(), pruned).await?;
    service.setups.apply(&caller, &plan, approved.as_ref()).await?;
    Ok(Json(plan.into()))
}
