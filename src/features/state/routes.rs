//! What the applies have left: in one workspace, and across several.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;

use super::json::{Differences, FoundKey, HistoryEntry, Output, Override, StateKey, StateResource};
use super::search::{self, SearchQuery};
use super::{comparison, history};
use crate::app::App;
use crate::app::access::Caller;
use crate::app::access::checked::{Checked, may};
use crate::app::error::Error;
use crate::app::paging::PageRequest;
use crate::features::state;
use crate::http::answers::Named;
use crate::http::extract::{PageQuery, Query, Under};
use crate::http::json::List;
use crate::http::problem::Result;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DiffQuery {
    /// A workspace, or `NAME@TIME` for what it had applied then.
    #[param(example = "staging")]
    left: String,
    #[param(example = "prod@2026-03-04T17:00:00Z")]
    right: String,
    /// By default, the longest folder that the side's keys have in common.
    left_prefix: Option<String>,
    right_prefix: Option<String>,
    /// Without it, a side that has keys in several datacenters is compared datacenter by datacenter.
    left_datacenter: Option<String>,
    right_datacenter: Option<String>,
}

/// Search the applied keys
///
/// In the workspaces where the caller is `viewer`. A sensitive value is never matched.
#[utoipa::path(get, path = "/v1/search", tag = "state", params(SearchQuery, PageQuery),
    responses((status = 200, description = "A page of keys, by workspace and path.", body = List<FoundKey>)))]
async fn search(
    State(app): State<App>,
    caller: Caller,
    Query(query): Query<SearchQuery>,
    page: PageRequest,
) -> Result<Json<List<FoundKey>>> {
    Ok(Json(search::find(&app, &caller, &query, &page).await?.into()))
}

/// Compare applied keys
///
/// Needs `viewer` on both sides. A key that is sensitive on either is always listed, as `not_compared`.
#[utoipa::path(get, path = "/v1/diff", tag = "state", params(DiffQuery, PageQuery),
    responses((status = 200, description = "A page of the keys that differ.", body = Differences)))]
async fn diff(
    State(app): State<App>,
    caller: Caller,
    Query(query): Query<DiffQuery>,
    page: PageRequest,
) -> Result<Json<Differences>> {
    let left = comparison::side(&app, &caller, "left", &query.left, query.left_prefix, query.left_datacenter).await?;
    let right =
        comparison::side(&app, &caller, "right", &query.right, query.right_prefix, query.right_datacenter).await?;
    Ok(Json(comparison::compare(&app, &left, &right, &page).await?.into()))
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_resources))
        .routes(routes!(list_keys))
        .routes(routes!(list_overrides))
        .routes(routes!(get_outputs))
        .routes(routes!(get_history))
        .routes(routes!(search))
        .routes(routes!(diff))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Reveal {
    /// Shows sensitive values too. It needs `admin`, and is audited.
    reveal: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Unread {
    /// Lists only the keys that have no known reader. 409 `readers_unknown` while a source of readers does not answer.
    unread: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OfPath {
    #[param(example = "web/db/host")]
    path: String,
    /// Also lists the drift that the watcher saw.
    drift: Option<bool>,
}

/// List the state's resources
///
/// Needs `viewer`.
#[utoipa::path(get, path = "/v1/workspaces/{name}/state/resources", tag = "state", params(Named, PageQuery),
    responses((status = 200, description = "A page of resources.", body = List<StateResource>)))]
async fn list_resources(
    State(app): State<App>,
    workspace: Checked<may::View>,
    page: PageRequest,
) -> Result<Json<List<StateResource>>> {
    Ok(Json(state::list_resources(&app, &workspace, &page).await?.into()))
}

/// List the managed keys
///
/// Needs `viewer`. In path order.
#[utoipa::path(get, path = "/v1/workspaces/{name}/state/keys", tag = "state", params(Named, Under, Unread, PageQuery),
    responses((status = 200, description = "A page of keys.", body = List<StateKey>)))]
async fn list_keys(
    State(app): State<App>,
    workspace: Checked<may::View>,
    Query(query): Query<Under>,
    Query(Unread { unread }): Query<Unread>,
    page: PageRequest,
) -> Result<Json<List<StateKey>>> {
    let prefix = query.prefix.unwrap_or_default();
    let keys = match (unread.unwrap_or(false), query.at) {
        (false, at) => state::list_keys(&app, &workspace, &prefix, at, &page).await?,
        (true, None) => state::list_unread_keys(&app, &workspace, &prefix, &page).await?,
        (true, Some(_)) => {
            return Err(Error::field("unread", "does not go with at, since only today's readers are known").into());
        }
    };
    Ok(Json(keys.into()))
}

/// List the overrides
///
/// Needs `viewer`. In path order. A plan with the mode `override` makes and ends them.
#[utoipa::path(get, path = "/v1/workspaces/{name}/overrides", tag = "state", params(Named, PageQuery),
    responses((status = 200, description = "A page of overrides.", body = List<Override>)))]
async fn list_overrides(
    State(app): State<App>,
    workspace: Checked<may::View>,
    page: PageRequest,
) -> Result<Json<List<Override>>> {
    Ok(Json(state::list_overrides(&app, &workspace, &page).await?.into()))
}

/// Get the outputs
///
/// Needs `viewer`.
#[utoipa::path(get, path = "/v1/workspaces/{name}/outputs", tag = "state", params(Named, Reveal),
    responses((status = 200, description = "The outputs of the last apply, by name.", body = BTreeMap<String, Output>)))]
async fn get_outputs(
    State(app): State<App>,
    workspace: Checked<may::View>,
    Query(query): Query<Reveal>,
) -> Result<Json<BTreeMap<String, Output>>> {
    let outputs = match query.reveal {
        Some(true) => {
            state::reveal_outputs(&app, &app.access.workspace(workspace.caller(), &workspace.name).await?).await?
        }
        _ => state::list_outputs(&app, &workspace).await?,
    };
    Ok(Json(outputs.iter().map(|output| (output.name.clone(), output.into())).collect()))
}

/// Get a key's history
///
/// Needs `viewer`. Its applied changes, newest first.
#[utoipa::path(get, path = "/v1/workspaces/{name}/history", tag = "state", params(Named, OfPath, PageQuery),
    responses((status = 200, description = "A page of changes.", body = List<HistoryEntry>)))]
async fn get_history(
    State(app): State<App>,
    workspace: Checked<may::View>,
    Query(query): Query<OfPath>,
    page: PageRequest,
) -> Result<Json<List<HistoryEntry>>> {
    Ok(Json(history::of_key(&app, &workspace, &query.path, query.drift.unwrap_or(false), &page).await?.into()))
}
