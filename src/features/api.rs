//! Puts the features' routes together. The router and the OpenAPI document are both made from them.

use axum::Router;
use axum::http::{Method, StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{Html, Redirect};
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusHandle;
use utoipa::OpenApi as _;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, OpenApi, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_swagger_ui::{Config, SwaggerUi};

use super::{
    audit, clusters, configs, drift, history, operations, plans, policies, readers, repositories, rollouts, setup,
    state, tokens, variable_sets, variables, workspaces,
};
use crate::app::App;
use crate::http::problem::Problem;
use crate::http::{self, query_names};

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "kvplan",
        description = "A plan and an apply for Consul KV. A JSON body is read whatever its `Content-Type`, and an empty \
                       one means `{}`. An error is `application/problem+json` with a stable `code`."
    ),
    security(("token" = [])),
    components(schemas(http::json::Problem, operations::json::Event, crate::model::Action, crate::model::Status)),
    tags(
        (name = "workspaces", description = "A workspace manages one set of keys."),
        (name = "configurations", description = "What a workspace declares."),
        (name = "plans", description = "Making, approving and applying plans."),
        (name = "state", description = "What the applies have left, and how Consul differs from it."),
        (name = "policies", description = "What plans must pass, whose approval they need, and when none is applied."),
        (name = "readers", description = "The programs that read keys, and what a plan does to them."),
        (name = "administration", description = "Tokens, groups, issuers, clusters, repositories and the audit log."),
        (name = "operations", description = "Health, metrics and events."),
    )
)]
pub struct Outline;

/// Adds what is the same for every operation: the token, and the form of an error.
fn finish(mut document: OpenApi) -> OpenApi {
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", token);
    let problem = |description: &str| {
        let content = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
        ResponseBuilder::new().description(description).content("application/problem+json", content).build()
    };
    for item in document.paths.paths.values_mut() {
        for operation in
            [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete].into_iter().flatten()
        {
            let responses = &mut operation.responses.responses;
            responses.insert("4XX".to_owned(), problem("The request was refused, and nothing has changed.").into());
            responses
                .insert("5XX".to_owned(), problem("The database or Consul is away, or the server is busy.").into());
        }
    }
    document
}

pub fn router(app: App, metrics: PrometheusHandle) -> Router {
    let (routes, document) = api_routes().split_for_parts();
    let known_names = from_fn_with_state(query_names::QueryNames::of(&document), query_names::refuse_unknown);
    // Without this the page would send the document's address to an outside validator.
    let page = SwaggerUi::new("/docs/ui")
        .url("/openapi.json", finish(document))
        .config(Config::default().validator_url("none"));
    routes
        .route_layer(known_names)
        .layer(axum::Extension(metrics))
        .with_state(app)
        .merge(page)
        .route(
            "/setup.schema.json",
            get(async || ([(header::CONTENT_TYPE, "application/json")], setup::sections::Setup::file_schema())),
        )
        .route("/docs", get(async || Redirect::to("/docs/")))
        .route("/docs/", get(async || Html(include_str!("docs.html"))))
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "not_found", "there is no such route; /docs lists them"))
        .method_not_allowed_fallback(async |method: Method| {
            let detail = format!("the route does not take the method {method}; the Allow header lists those it does");
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail)
        })
}

fn api_routes() -> OpenApiRouter<App> {
    let outline = OpenApiRouter::with_openapi(Outline::openapi());
    let with_resources = super::resources().into_iter().fold(outline, |router, kind| router.merge((kind.routes)()));
    with_resources
        .merge(audit::routes::routes())
        .merge(clusters::routes::routes())
        .merge(configs::routes::routes())
        .merge(drift::routes::routes())
        .merge(history::routes::routes())
        .merge(operations::routes::routes())
        .merge(plans::routes::routes())
        .merge(policies::routes::routes())
        .merge(readers::routes::routes())
        .merge(repositories::routes::routes())
        .merge(rollouts::routes::routes())
        .merge(setup::routes::routes())
        .merge(state::routes::routes())
        .merge(tokens::routes::routes())
        .merge(variable_sets::routes::routes())
        .merge(variables::routes::routes())
        .merge(workspaces::routes::routes())
}
