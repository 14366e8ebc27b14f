//! Puts the features' pages together.

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use futures_util::future::BoxFuture;
use tower_http::csrf::{CsrfLayer, ProtectionError};

use super::configs::pages::{config, graph};
use super::plans::pages::{list, plan, review};
use super::sign_on::{self, login_page};
use super::state::pages::{across, keys, outputs, overrides};
use super::workspaces::pages::{create, overview, settings};
use super::{
    audit, clusters, drift, groups, history, issuers, policies, readers, repositories, rollouts, teams, tokens,
    variable_sets, variables,
};
use crate::app::App;
use crate::app::error::Error;
use crate::http::problem::Problem;
use crate::ui::forms::submit::{self, Done};
use crate::ui::forms::{self, Form};
use crate::ui::layout::{self, Page, Reader};
use crate::ui::visit::Visit;
use crate::ui::{assets, session};

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const POLICIES: [(HeaderName, HeaderValue); 2] = [
    (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(CONTENT_SECURITY_POLICY)),
    (header::REFERRER_POLICY, HeaderValue::from_static("same-origin")),
];

/// A page's `show` or its `act`. As a plain function, it shares the code around it with every other page.
type Step<T> = for<'a> fn(&'a Visit, &'a Form) -> BoxFuture<'a, Result<T, Problem>>;

/// Routes a page, given its `show`, and its `act` if it has a form.
macro_rules! page {
    ($show:path) => {
        shown_by(|visit, _| Box::pin($show(visit)))
    };
    ($show:path, $act:path) => {
        with_form(|visit, form| Box::pin($show(visit, form)), |visit, form| Box::pin($act(visit, form)))
    };
}

/// Adds the pages to the API's routes.
pub fn beside(api: Router, app: App) -> Router {
    api.merge(pages(app.clone())).layer(from_fn_with_state(app, page_not_found))
}

fn pages(app: App) -> Router {
    Router::new()
        .route("/", page!(overview::show))
        .route("/new", page!(create::show, create::act))
        .route("/search", page!(across::search))
        .route("/compare", page!(across::compare))
        .route("/rollouts", page!(rollouts::pages::list::show, rollouts::pages::list::act))
        .route("/rollouts/{name}", page!(rollouts::pages::rollout::show, rollouts::pages::rollout::act))
        .route("/plans/{name}", page!(plan::show, review::act))
        .route("/workspaces/{name}", page!(keys::show))
        .route("/workspaces/{name}/history", page!(keys::history))
        .route("/workspaces/{name}/plans", page!(list::show, list::act))
        .route("/workspaces/{name}/readers", page!(readers::pages::workspace::show))
        .route("/workspaces/{name}/drift", page!(drift::page::show))
        .route("/workspaces/{name}/overrides", page!(overrides::show))
        .route("/workspaces/{name}/key", page!(overrides::edit, overrides::act))
        .route("/workspaces/{name}/outputs", page!(outputs::show, outputs::act))
        .route("/workspaces/{name}/graph", page!(graph::show))
        .route("/workspaces/{name}/configuration", page!(config::show, config::act))
        .route("/workspaces/{name}/variables", page!(variables::page::show, variables::page::act))
        .route("/workspaces/{name}/settings", page!(settings::show, settings::act))
        .route("/policies", page!(policies::page::show, policies::page::act))
        .route("/readers", page!(readers::pages::sources::show, readers::pages::sources::act))
        .route("/tokens", page!(tokens::page::show, tokens::page::act))
        .route("/teams", page!(teams::page::show, teams::page::act))
        .route("/groups", page!(groups::page::show, groups::page::act))
        .route("/variable-sets", page!(variable_sets::page::show, variable_sets::page::act))
        .route("/issuers", page!(issuers::page::show, issuers::page::act))
        .route("/clusters", page!(clusters::page::show, clusters::page::act))
        .route("/repositories", page!(repositories::page::show, repositories::page::act))
        .route("/changes", page!(history::page::show, history::page::act))
        .route("/changes.csv", get(history::page::download))
        .route("/audit", page!(audit::page::show))
        .route("/audit.csv", get(audit::page::download))
        .route("/sign-in", get(session::show).post(session::sign_in))
        .route("/sign-in/start", get(sign_on::page::depart))
        .route("/sign-in/callback", get(sign_on::page::arrive))
        .route("/login", page!(login_page::show, login_page::act))
        .route("/sign-out", post(session::sign_out))
        .route("/events", get(session::events))
        .route("/assets/{name}", get(assets::serve))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "the page does not take this method")
        })
        .layer(CsrfLayer::new().with_rejection_response(from_another_site))
        .layer(map_response(async |response: Response| (POLICIES, response)))
        .with_state(app)
}

fn shown_by(show: Step<Page>) -> MethodRouter<App> {
    get(move |mut visit: Visit| async move {
        let problem = match show(&visit, Form::untouched()).await {
            Err(problem) if forms::is_about_input(&problem) => {
                Problem { detail: format!("The filter is left out: {}", problem.detail), ..problem }
            }
            page => return visit.show(page),
        };
        // A page whose address has a mistake is drawn without its query, under the refusal.
        visit.query = Form::default();
        let page = show(&visit, Form::untouched()).await.map(|page| page.refusing(&problem));
        (problem.status, visit.respond(page)).into_response()
    })
}

/// A page's forms post to its own address, so that a refused one comes back in place, with what was typed.
fn with_form(show: Step<Page>, act: Step<Done>) -> MethodRouter<App> {
    shown_by(show).post(move |visit: Visit, request: Request| {
        submit::whole(async move {
            match submit::read(&visit, request).await {
                Ok(form) => submit::answer(&visit, &form, act(&visit, &form), show(&visit, &form)).await,
                Err(problem) => visit.respond(Err(problem)),
            }
        })
    })
}

/// A browser that is given a wrong address gets a page. Any other client gets the API's answer.
async fn page_not_found(State(app): State<App>, request: Request, next: Next) -> Response {
    let accepted = request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_routed = request.extensions().get::<MatchedPath>().is_some() || request.uri().path().starts_with("/v1/");
    if is_routed || !accepted.contains("text/html") {
        return next.run(request).await;
    }
    let headers = request.headers().clone();
    let caller = session::caller(&app, &headers).await.ok();
    let reader = caller.as_ref().map(|caller| Reader { caller, path: "" });
    (POLICIES, layout::failure(reader, Error::NotFound("page at this address".to_owned()).into())).into_response()
}

fn from_another_site(_: ProtectionError) -> Response {
    let detail = "the form came from another site, so nothing was done; if a proxy stands in front of kvplan, it must \
        pass the Host header on";
    layout::failure(None, Problem::new(StatusCode::FORBIDDEN, "cross_site", detail))
}
