//! Named Consul clusters.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use futures_util::future::try_join_all;

use super::json::{Cluster, NewCluster};
use crate::app::App;
use crate::app::access::Caller;
use crate::app::paging::{Page, PageRequest};
use crate::domain::workspace::desired::Expected;
use crate::features::clusters;
use crate::http::answers::{IfMatch, Named, created_if, etag};
use crate::http::body::Body;
use crate::http::extract::{PageQuery, Path};
use crate::http::json::{Check, List};
use crate::http::problem::Result;
use crate::registry;
use crate::store::records;
use axum::response::IntoResponse;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_clusters))
        .routes(routes!(put_cluster, get_cluster, delete_cluster))
        .routes(routes!(check_cluster))
}

/// List clusters
///
/// Needs `admin` on `*`.
#[utoipa::path(get, path = "/v1/clusters", tag = "administration", params(PageQuery),
    responses((status = 200, description = "A page of clusters.", body = List<Cluster>)))]
async fn list_clusters(State(app): State<App>, caller: Caller, page: PageRequest) -> Result<Json<List<Cluster>>> {
    let Page { items, next, .. } = registry::list::<records::Cluster>(&app, &caller, &page).await?;
    let items = try_join_all(items.into_iter().map(|cluster| shown(&app, cluster))).await?;
    Ok(Json(List { items, next }))
}

/// Save a cluster
///
/// Needs `admin` on `*`. 422 unless it answers. The cluster `default` comes from the server's environment.
#[utoipa::path(put, path = "/v1/clusters/{name}", tag = "administration", params(Named, IfMatch), request_body = NewCluster,
    responses((status = 200, description = "It was changed.", body = Cluster), (status = 201, description = "It is new.", body = Cluster)))]
async fn put_cluster(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    expected: Expected,
    body: Body,
) -> Result<impl IntoResponse> {
    caller.may_run_server()?;
    let saved = registry::put::<records::Cluster>(&app, &caller, &name, body.json().await?, &expected).await?;
    Ok((created_if(saved.is_new), etag(saved.version), Json(shown(&app, saved.record).await?)))
}

/// Get a cluster
///
/// Needs `admin` on `*`. Its secrets are never shown.
#[utoipa::path(get, path = "/v1/clusters/{name}", tag = "administration", params(Named),
    responses((status = 200, description = "The cluster.", body = Cluster)))]
async fn get_cluster(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
) -> Result<impl IntoResponse> {
    let record: records::Cluster = registry::get(&app, &caller, &name).await?;
    Ok((etag(registry::version(&app, &record)), Json(shown(&app, record).await?)))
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

/// Delete a cluster
///
/// Needs `admin` on `*`. 409 while a workspace uses it.
#[utoipa::path(delete, path = "/v1/clusters/{name}", tag = "administration", params(Named, IfMatch),
    responses((status = 204, description = "It is gone.")))]
async fn delete_cluster(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    expected: Expected,
) -> Result<StatusCode> {
    registry::delete::<records::Cluster>(&app, &caller, &name, &expected).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn shown(app: &App, cluster: records::Cluster) -> Result<Cluster> {
    let same_as = clusters::aliases(app, &cluster).await?;
    Ok(Cluster::new(cluster, same_as))
}
