//! Configurations: uploading them, reading them back, their graph, and making one from what is live.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::export;
use super::json::{Config, ConfigVersion, Graph, SavedConfig};
use crate::app::App;
use crate::app::access::checked::{Checked, may};
use crate::app::paging::PageRequest;
use crate::domain::workspace::desired::Expected;
use crate::features::configs;
use crate::http::answers::{IfMatch, Named, created_if, etag, json_text};
use crate::http::body::Body;
use crate::http::extract::{PageQuery, Path, Query};
use crate::http::json::List;
use crate::http::problem::Result;
use crate::model::Format;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(put_config, get_config))
        .routes(routes!(list_configs))
        .routes(routes!(get_config_version))
        .routes(routes!(get_graph))
        .routes(routes!(export))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct Numbered {
    #[expect(dead_code, reason = "it is read as a `Checked`")]
    #[param(example = "web")]
    name: String,
    #[param(example = 1)]
    version: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ExportQuery {
    /// The whole store if it is left out.
    #[param(example = "web/")]
    prefix: Option<String>,
    #[param(inline)]
    format: Option<ExportFormat>,
    datacenter: Option<String>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ExportFormat {
    Kv,
    Terraform,
}

/// Upload a configuration
///
/// Needs `planner`. The body is JSON; or the files as a tar archive, gzipped or not, or as a multipart form, with the
/// format's other fields in the query. An invalid configuration is 422 with `diagnostics`, and is not stored.
#[utoipa::path(put, path = "/v1/workspaces/{name}/config", tag = "configurations",
    params(Named, IfMatch,
        ("format" = Option<String>, Query, description = "With an archive or a form. It is detected if it is left out."),
        ("root" = Option<String>, Query, description = "With an archive or a form: the folder that holds the configuration."),
        ("prefix" = Option<String>, Query, description = "With an archive or a form, for the `tree` format.")),
    request_body(content((Config = "application/json"), ("application/x-tar"), ("application/gzip"), ("multipart/form-data"))),
    responses(
        (status = 201, description = "It is the new version.", body = SavedConfig),
        (status = 200, description = "The workspace had this content already, and nothing has changed.", body = SavedConfig)))]
async fn put_config(
    State(app): State<App>,
    workspace: Checked<may::Configure>,
    expected: Expected,
    body: Body,
) -> Result<Response> {
    let saved = configs::put(&app, &workspace, body.upload().await?, &expected).await?;
    Ok((created_if(saved.is_new), etag(saved.config.version), Json(SavedConfig::from(saved))).into_response())
}

/// Get the configuration
///
/// Needs `planner`. Values known to be sensitive are hidden, and must be filled in before it is uploaded again.
#[utoipa::path(get, path = "/v1/workspaces/{name}/config", tag = "configurations", params(Named),
    responses((status = 200, description = "The newest version.", body = Config, headers(("kvplan-config-version" = u64), ("ETag" = String)))))]
async fn get_config(State(app): State<App>, workspace: Checked<may::Configure>) -> Result<Response> {
    config(&app, &workspace, None).await
}

/// List the configuration's versions
///
/// Needs `planner`. Newest first.
#[utoipa::path(get, path = "/v1/workspaces/{name}/configs", tag = "configurations", params(Named, PageQuery),
    responses((status = 200, description = "A page of versions.", body = List<ConfigVersion>)))]
async fn list_configs(
    State(app): State<App>,
    workspace: Checked<may::Configure>,
    page: PageRequest,
) -> Result<Json<List<ConfigVersion>>> {
    Ok(Json(configs::list(&app, &workspace, &page).await?.into()))
}

/// Get one version of the configuration
///
/// Needs `planner`.
#[utoipa::path(get, path = "/v1/workspaces/{name}/configs/{version}", tag = "configurations", params(Numbered),
    responses((status = 200, description = "That version.", body = Config)))]
async fn get_config_version(
    State(app): State<App>,
    workspace: Checked<may::Configure>,
    Path(Numbered { version, .. }): Path<Numbered>,
) -> Result<Response> {
    config(&app, &workspace, Some(version)).await
}

/// Get the dependency graph
///
/// Needs `viewer`. It is that of the configuration before `count` and `for_each` expand it.
#[utoipa::path(get, path = "/v1/workspaces/{name}/graph", tag = "configurations", params(Named),
    responses((status = 200, description = "Nodes and edges.", body = Graph)))]
async fn get_graph(State(app): State<App>, workspace: Checked<may::View>) -> Result<Json<Graph>> {
    Ok(Json(configs::graph_of(&app, &workspace).await?.into()))
}

/// Export what is live
///
/// Needs `planner`. Reads Consul now. Sensitive values are left for you to fill in.
#[utoipa::path(get, path = "/v1/workspaces/{name}/export", tag = "configurations", params(Named, ExportQuery),
    responses((status = 200, description = "A configuration that owns the prefix and declares its keys.", body = Config)))]
async fn export(
    State(app): State<App>,
    workspace: Checked<may::Configure>,
    Query(query): Query<ExportQuery>,
) -> Result<Response> {
    let format = match query.format {
        None | Some(ExportFormat::Kv) => Format::Kv,
        Some(ExportFormat::Terraform) => Format::Terraform,
    };
    let prefix = query.prefix.unwrap_or_default();
    Ok(json_text(export::of_workspace(&app, &workspace, &prefix, query.datacenter.as_deref(), format).await?))
}

async fn config(app: &App, workspace: &Checked<may::Configure>, version: Option<u64>) -> Result<Response> {
    let (config, json) = configs::get(app, workspace, version).await?;
    Ok(([("kvplan-config-version", config.version.to_string())], etag(config.version), json_text(json)).into_response())
}
