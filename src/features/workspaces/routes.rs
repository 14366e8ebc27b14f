//! Workspaces, their settings and their locks.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::IntoParams;

use super::json::{Dependents, Lock, NewLock, NewWorkspace, Settings, SettingsPatch, Workspace};
use super::renaming::{self, NewName, Renaming};
use super::settings;
use crate::app::App;
use crate::app::access::Caller;
use crate::app::access::checked::{Checked, may};
use crate::app::configs::compiler::Upload;
use crate::app::paging::PageRequest;
use crate::domain;
use crate::domain::workspace::desired::Expected;
use crate::features::{history, repositories, workspaces};
use crate::http::answers::{IfMatch, Named, accepted_unless, etag};
use crate::http::body::Body;
use crate::http::extract::{PageQuery, Path, Query, Wait, WaitQuery};
use crate::http::json::List;
use crate::http::problem::Result;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_workspace, list_workspaces))
        .routes(routes!(get_workspace, delete_workspace))
        .routes(routes!(rename_workspace))
        .routes(routes!(get_settings, change_settings))
        .routes(routes!(get_lock, put_lock, delete_lock))
        .routes(routes!(sync_workspace))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Search {
    /// Text that the name holds.
    search: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Deletion {
    /// Deletes the workspace although it manages keys. They stay in Consul.
    forget: Option<bool>,
    /// Erases its applied plans and history too, which needs `admin` on `*`. If it was deleted earlier, give the name
    /// that it had, or its id.
    purge: Option<bool>,
    /// Deletes nothing, and only says whom the deletion would block or release.
    dry_run: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DryRun {
    /// Renames nothing, and only says what would change.
    dry_run: Option<bool>,
}

/// Create a workspace
///
/// Needs `admin` on `*`, or on the name within a team. 409 if the name is taken.
#[utoipa::path(post, path = "/v1/workspaces", tag = "workspaces", request_body = NewWorkspace,
    responses((status = 201, description = "The new workspace.", body = Workspace)))]
async fn create_workspace(State(app): State<App>, caller: Caller, body: Body) -> Result<(StatusCode, Json<Workspace>)> {
    caller.may_serve_a_team()?;
    let NewWorkspace { name, config, settings } = body.json().await?;
    let config = config.map(|config| Upload::json(config.get().to_owned()));
    let view = workspaces::create(&app, &caller, &name, settings.unwrap_or_default().try_into()?, config).await?;
    Ok((StatusCode::CREATED, Json(view.into())))
}

/// List workspaces
///
/// Those that the caller may view, in order of name.
#[utoipa::path(get, path = "/v1/workspaces", tag = "workspaces", params(Search, PageQuery),
    responses((status = 200, description = "A page of workspaces.", body = List<Workspace>)))]
async fn list_workspaces(
    State(app): State<App>,
    caller: Caller,
    Query(query): Query<Search>,
    page: PageRequest,
) -> Result<Json<List<Workspace>>> {
    Ok(Json(workspaces::list(&app, &caller, &query.search.unwrap_or_default(), &page).await?.into()))
}

/// Get a workspace
///
/// Needs `viewer`.
#[utoipa::path(get, path = "/v1/workspaces/{name}", tag = "workspaces", params(Named),
    responses((status = 200, description = "The workspace, with its sync status and its latest plan.", body = Workspace)))]
async fn get_workspace(State(app): State<App>, workspace: Checked<may::View>) -> Result<Json<Workspace>> {
    Ok(Json(workspaces::get(&app, &workspace).await?.into()))
}

/// Delete a workspace
///
/// Needs `admin`. It never deletes managed keys, and works while Consul is away. 409 during an apply, while the
/// workspace holds back a change that has not passed, and while it manages keys unless `forget` is set.
#[utoipa::path(delete, path = "/v1/workspaces/{name}", tag = "workspaces", params(Named, Deletion), responses(
    (status = 204, description = "It is gone. Its applied plans are kept, unless it was purged."),
    (status = 200, description = "The same, and other workspaces came after it. Or else it was a dry run.", body = Dependents)))]
async fn delete_workspace(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    Query(query): Query<Deletion>,
) -> Result<Response> {
    let is_dry_run = query.dry_run.unwrap_or(false);
    let deletion = workspaces::Deletion { forget: query.forget.unwrap_or(false), purge: query.purge.unwrap_or(false) };
    let workspace: Checked<may::Administer> = match app.access.workspace(&caller, &name).await {
        Err(error) if error.is_not_found() && deletion.purge && !is_dry_run => {
            history::purge(&app, &caller, &name).await?;
            return Ok(StatusCode::NO_CONTENT.into_response());
        }
        found => found?,
    };
    let dependents = if is_dry_run {
        workspaces::dependents_of(&app, &workspace).await?
    } else {
        workspaces::delete(&app, &workspace, deletion).await?
    };
    if !is_dry_run && dependents.blocked.is_empty() && dependents.released.is_empty() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(Json(Dependents::seen_by(workspace.caller(), dependents)).into_response())
}

/// Rename a workspace
///
/// Needs `admin` on both names. It writes nothing to Consul, and keeps the plans and the history. 409 if the name is
/// taken, or if a policy would stop covering the workspace.
#[utoipa::path(post, path = "/v1/workspaces/{name}/rename", tag = "workspaces", params(Named, DryRun), request_body = NewName,
    responses((status = 200, description = "What the new name has changed, or would.", body = Renaming)))]
async fn rename_workspace(
    State(app): State<App>,
    workspace: Checked<may::Administer>,
    Query(query): Query<DryRun>,
    body: Body,
) -> Result<Json<Renaming>> {
    let NewName { name } = body.json().await?;
    Ok(Json(if query.dry_run.unwrap_or(false) {
        renaming::preview(&app, &workspace, &name).await?
    } else {
        renaming::rename(&app, &workspace, &name).await?
    }))
}

/// Get the settings
///
/// Needs `viewer`.
#[utoipa::path(get, path = "/v1/workspaces/{name}/settings", tag = "workspaces", params(Named),
    responses((status = 200, description = "The settings.", body = Settings, headers(("ETag" = String)))))]
async fn get_settings(workspace: Checked<may::View>) -> Response {
    settings(&workspace)
}

/// Change settings
///
/// Needs `admin`. It must be on `*` for `notifications`, and for a `cluster`, `allowed_prefixes` or `source` outside
/// the workspace's team. A change that bears on the diff makes the open plans stale.
#[utoipa::path(patch, path = "/v1/workspaces/{name}/settings", tag = "workspaces", params(Named, IfMatch), request_body = SettingsPatch,
    responses((status = 200, description = "All the settings, as they now are.", body = Settings)))]
async fn change_settings(
    State(app): State<App>,
    workspace: Checked<may::Administer>,
    expected: Expected,
    body: Body,
) -> Result<Response> {
    let patch: SettingsPatch = body.json().await?;
    Ok(settings(&settings::update(&app, &workspace, patch.try_into()?, &expected).await?))
}

/// Get the lock
///
/// Needs `viewer`.
#[utoipa::path(get, path = "/v1/workspaces/{name}/lock", tag = "workspaces", params(Named),
    responses((status = 200, description = "The lock and the running apply, if any.", body = Lock)))]
async fn get_lock(workspace: Checked<may::View>) -> Json<Lock> {
    Json((&*workspace).into())
}

/// Lock a workspace
///
/// Needs `operator`. No apply starts until it is unlocked; planning goes on. 409 if someone else has locked it.
#[utoipa::path(put, path = "/v1/workspaces/{name}/lock", operation_id = "freeze", tag = "workspaces", params(Named), request_body = NewLock,
    responses((status = 200, description = "The lock.", body = Lock)))]
async fn put_lock(State(app): State<App>, workspace: Checked<may::Lock>, body: Body) -> Result<Json<Lock>> {
    let NewLock { reason } = body.json().await?;
    Ok(Json((&workspaces::lock(&app, &workspace, reason).await?).into()))
}

/// Unlock a workspace
///
/// Needs `operator`.
#[utoipa::path(delete, path = "/v1/workspaces/{name}/lock", operation_id = "unfreeze", tag = "workspaces", params(Named),
    responses((status = 204, description = "It is not locked.")))]
async fn delete_lock(State(app): State<App>, workspace: Checked<may::Lock>) -> Result<StatusCode> {
    workspaces::unlock(&app, &workspace).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Fetch the workspace's branch now
///
/// Needs `planner`. If the files that it uses have changed, they become a new configuration and a plan.
#[utoipa::path(post, path = "/v1/workspaces/{name}/sync", tag = "workspaces", params(Named, WaitQuery), responses(
    (status = 200, description = "The fetch is over. `source_status` tells how it went.", body = Workspace),
    (status = 202, description = "The fetch is under way.", body = Workspace)))]
async fn sync_workspace(
    State(app): State<App>,
    workspace: Checked<may::Plan>,
    Wait(wait): Wait,
) -> Result<(StatusCode, Json<Workspace>)> {
    let is_over = repositories::sync_source(&app, &workspace, wait).await?;
    let view = workspaces::get(&app, &app.access.workspace(workspace.caller(), &workspace.name).await?).await?;
    Ok((accepted_unless(is_over, StatusCode::OK), Json(view.into())))
}

fn settings(workspace: &domain::Workspace) -> Response {
    (etag(workspace.settings_version), Json(Settings::from(workspace.settings.clone()))).into_response()
}
