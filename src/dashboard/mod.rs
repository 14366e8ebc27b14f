//! The dashboard: pages rendered on the server. It calls the service as the API does, and decides no permission.

mod admin;
mod assets;
mod form;
mod layout;
mod overview;
mod parts;
mod plan;
mod session;
mod visit;
mod workspace;

use axum::Router;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use tower_http::csrf::{CsrfLayer, ProtectionError};
use tower_http::set_header::SetResponseHeaderLayer;

use self::form::Form;
use self::layout::Page;
use self::visit::Visit;
use crate::api::Problem;
use crate::service::Service;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

type Result<T> = std::result::Result<T, Problem>;

/// What follows a form that was accepted.
enum Done {
    GoTo(String),
    /// For a secret that is shown once, and so cannot wait behind a redirect.
    Show(Page),
}

/// Routes a page. Its forms post to its own address, so that a refused one comes back in place, with what was typed.
macro_rules! page {
    ($show:path) => {
        get(|visit: Visit| async move { visit.respond($show(&visit).await) })
    };
    ($show:path, $act:path) => {
        get(|visit: Visit| async move { visit.respond($show(&visit, &Form::default()).await) }).post(
            |visit: Visit, form: Form| async move {
                match $act(&visit, &form).await {
                    Ok(Done::GoTo(address)) => Redirect::to(&address).into_response(),
                    Ok(Done::Show(page)) => visit.respond(Ok(page)),
                    Err(problem) => {
                        let status = problem.status;
                        let page = $show(&visit, &form).await.map(|page| page.refusing(problem));
                        (status, visit.respond(page)).into_response()
                    }
                }
            },
        )
    };
}

pub fn router(service: Service) -> Router {
    use workspace::{config, create, drift, graph, keys, outputs, plans, settings, variables};

    let always = |name, value| SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value));
    Router::new()
        .route("/", page!(overview::show))
        .route("/new", page!(create::show, create::act))
        .route("/plans/{name}", page!(plan::show, plan::act))
        .route("/workspaces/{name}", page!(keys::show))
        .route("/workspaces/{name}/history", page!(keys::history))
        .route("/workspaces/{name}/plans", page!(plans::show, plans::act))
        .route("/workspaces/{name}/drift", page!(drift::show))
        .route("/workspaces/{name}/outputs", page!(outputs::show, outputs::act))
        .route("/workspaces/{name}/graph", page!(graph::show))
        .route("/workspaces/{name}/configuration", page!(config::show, config::act))
        .route("/workspaces/{name}/variables", page!(variables::show, variables::act))
        .route("/workspaces/{name}/settings", page!(settings::show, settings::act))
        .route("/tokens", page!(admin::tokens::show, admin::tokens::act))
        .route("/clusters", page!(admin::clusters::show, admin::clusters::act))
        .route("/repositories", page!(admin::repositories::show, admin::repositories::act))
        .route("/audit", page!(admin::audit::show))
        .route("/sign-in", get(session::show).post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route("/events", get(session::events))
        .route("/assets/{name}", get(assets::serve))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "the page does not take this method")
        })
        .layer(CsrfLayer::new().with_rejection_response(from_another_site))
        .layer(always(header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY))
        .layer(always(header::REFERRER_POLICY, "same-origin"))
        .with_state(service)
}

fn from_another_site(_: ProtectionError) -> Response {
    let detail = "the form came from another site, so nothing was done; if a proxy stands in front of kvplan, it must \
        pass the Host header on";
    layout::failure(None, Problem::new(StatusCode::FORBIDDEN, "cross_site", detail))
}
