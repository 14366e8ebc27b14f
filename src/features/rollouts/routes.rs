//! Rollouts. Every route that answers with one takes `?wait=`, and gives the text form for `Accept: text/plain`.

use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::IntoParams;

use super::json::{NewRollout, Rollout, SharedChange};
use super::{changes, decisions, making, text};
use crate::app::App;
use crate::app::access::Caller;
use crate::app::paging::PageRequest;
use crate::domain::RolloutId;
use crate::features::plans::json::{NewConsent, NewReview, NewStart};
use crate::features::plans::routes::{Asker, REVIEW_BYTES};
use crate::features::rollouts;
use crate::http::answers::accepted_unless;
use crate::http::body::Body;
use crate::http::extract::{PageQuery, Path, WaitQuery};
use crate::http::json::List;
use crate::http::problem::{Problem, Result};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_rollout, list_rollouts))
        .routes(routes!(get_rollout))
        .routes(routes!(list_shared_changes))
        .routes(routes!(approve_rollout))
        .routes(routes!(start_rollout))
        .routes(routes!(unschedule_rollout))
        .routes(routes!(cancel_rollout))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct RolloutPath {
    /// The id, or a unique start of it with at least six digits.
    id: String,
}

/// The rollout that the path names.
struct Chosen(RolloutId);

impl FromRequestParts<App> for Chosen {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let caller = Caller::from_request_parts(parts, app).await?;
        let Path(RolloutPath { id }) = Path::from_request_parts(parts, app).await?;
        Ok(Self(rollouts::resolve(app, &caller, &id).await?))
    }
}

/// Make a rollout
///
/// Needs `planner` on each workspace. It plans each, in stages that follow from their `after` settings. A
/// repair and a revert go in the opposite order, and need the role that such a plan does.
#[utoipa::path(post, path = "/v1/rollouts", tag = "plans", params(WaitQuery), request_body = NewRollout, responses(
    (status = 201, description = "The rollout.", content((Rollout = "application/json"), (String = "text/plain"))),
    (status = 202, description = "It is still planning.", content((Rollout = "application/json"), (String = "text/plain")))))]
async fn create_rollout(caller: Caller, asker: Asker, body: Body) -> Result<Response> {
    let request: NewRollout = body.at_most(REVIEW_BYTES).json().await?;
    let id = making::create(&asker.app, &caller, request.into()).await?;
    answer(&asker, &caller, id, StatusCode::CREATED).await
}

/// List rollouts
///
/// Those with a workspace that the caller may view, newest first.
#[utoipa::path(get, path = "/v1/rollouts", tag = "plans", params(PageQuery),
    responses((status = 200, description = "A page of rollouts.", body = List<Rollout>)))]
async fn list_rollouts(State(app): State<App>, caller: Caller, page: PageRequest) -> Result<Json<List<Rollout>>> {
    Ok(Json(rollouts::list(&app, &caller, &page).await?.into()))
}

/// Get a rollout
///
/// Needs `viewer` on one of its workspaces, and shows only those.
#[utoipa::path(get, path = "/v1/rollouts/{id}", tag = "plans", params(RolloutPath, WaitQuery), responses(
    (status = 200, description = "The rollout.", content((Rollout = "application/json"), (String = "text/plain"))),
    (status = 202, description = "It is planning or running.", content((Rollout = "application/json"), (String = "text/plain")))))]
async fn get_rollout(caller: Caller, Chosen(id): Chosen, asker: Asker) -> Result<Response> {
    answer(&asker, &caller, id, StatusCode::OK).await
}

/// List a rollout's changes
///
/// The same change in several workspaces is listed once. The odd ones come first.
#[utoipa::path(get, path = "/v1/rollouts/{id}/changes", tag = "plans", params(RolloutPath, PageQuery),
    responses((status = 200, description = "A page of changes.", body = List<SharedChange>)))]
async fn list_shared_changes(
    State(app): State<App>,
    caller: Caller,
    Chosen(id): Chosen,
    page: PageRequest,
) -> Result<Json<List<SharedChange>>> {
    let view = rollouts::get(&app, &caller, id, Duration::ZERO).await?;
    Ok(Json(page.of(changes::shared(&app, &view).await?).into()))
}

/// Approve a rollout
///
/// Approves each open plan that the caller may approve, under its workspace's rules. 403 if that is none.
#[utoipa::path(post, path = "/v1/rollouts/{id}/approve", tag = "plans", params(RolloutPath, WaitQuery), request_body = NewConsent, responses(
    (status = 200, description = "The rollout.", content((Rollout = "application/json"), (String = "text/plain"))),
    (status = 202, description = "It is running.", content((Rollout = "application/json"), (String = "text/plain")))))]
async fn approve_rollout(caller: Caller, Chosen(id): Chosen, asker: Asker, body: Body) -> Result<Response> {
    let NewConsent { comment, revision } = body.at_most(REVIEW_BYTES).json().await?;
    decisions::approve(&asker.app, &caller, id, revision.as_deref(), comment.unwrap_or_default()).await?;
    answer(&asker, &caller, id, StatusCode::OK).await
}

/// Start a rollout, or go on with a halted one
///
/// Needs `operator` on each workspace that is not done. If a plan has to be made again, this only does that, and the
/// rollout is `planned` again: review it, and start it once more.
#[utoipa::path(post, path = "/v1/rollouts/{id}/start", tag = "plans", params(RolloutPath, WaitQuery), request_body = NewStart, responses(
    (status = 200, description = "The rollout.", content((Rollout = "application/json"), (String = "text/plain"))),
    (status = 202, description = "It is planning or running.", content((Rollout = "application/json"), (String = "text/plain")))))]
async fn start_rollout(caller: Caller, Chosen(id): Chosen, asker: Asker, body: Body) -> Result<Response> {
    let NewStart { comment, revision, at } = body.at_most(REVIEW_BYTES).json().await?;
    decisions::start(&asker.app, &caller, id, revision.as_deref(), comment.unwrap_or_default(), at).await?;
    answer(&asker, &caller, id, StatusCode::OK).await
}

/// Call off a scheduled start
///
/// Needs the role that the start does. The rollout then waits for a person.
#[utoipa::path(delete, path = "/v1/rollouts/{id}/schedule", tag = "plans", params(RolloutPath, WaitQuery), responses(
    (status = 200, description = "The rollout.", content((Rollout = "application/json"), (String = "text/plain")))))]
async fn unschedule_rollout(caller: Caller, Chosen(id): Chosen, asker: Asker) -> Result<Response> {
    decisions::unschedule(&asker.app, &caller, id).await?;
    answer(&asker, &caller, id, StatusCode::OK).await
}

/// Cancel a rollout
///
/// Needs `planner` or `operator` on each workspace that is not done. An apply that has started goes on.
#[utoipa::path(post, path = "/v1/rollouts/{id}/cancel", tag = "plans", params(RolloutPath, WaitQuery), request_body = NewReview, responses(
    (status = 200, description = "The rollout.", content((Rollout = "application/json"), (String = "text/plain")))))]
async fn cancel_rollout(caller: Caller, Chosen(id): Chosen, asker: Asker, body: Body) -> Result<Response> {
    let NewReview { comment } = body.at_most(REVIEW_BYTES).json().await?;
    decisions::cancel(&asker.app, &caller, id, comment.unwrap_or_default()).await?;
    answer(&asker, &caller, id, StatusCode::OK).await
}

async fn answer(asker: &Asker, caller: &Caller, id: RolloutId, settled: StatusCode) -> Result<Response> {
    let view = rollouts::get(&asker.app, caller, id, asker.wait).await?;
    let status = accepted_unless(!view.status.is_running(), settled);
    Ok(match asker.as_text {
        true => (status, text::render(&asker.app, &view).await?).into_response(),
        false => (status, Json(Rollout::from(view))).into_response(),
    })
}
