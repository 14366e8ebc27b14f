//! Plans. Every route that answers with one takes `?wait=`, and gives the text form for `Accept: text/plain`.

use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::{IntoParams, IntoResponses};

use super::json::{Change, NewConsent, NewPlan, NewReview, NewStart, Plan};
use super::views::{self, ChangeFilter};
use super::{decisions, on_time, requests, text};
use crate::app::App;
use crate::app::access::checked::{Checked, CheckedPlan, may};
use crate::app::error::Error;
use crate::app::paging::PageRequest;
use crate::features::verification::json::NewVerdict;
use crate::http::answers::{Named, accepted_unless};
use crate::http::body::Body;
use crate::http::extract::{PageQuery, Query, Wait, WaitQuery, wants_text};
use crate::http::json::List;
use crate::http::problem::{Problem, Result};
use crate::model::{Action, Status, VerificationStatus};
use crate::store::PlanFilter;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub const REVIEW_BYTES: usize = 1 << 20;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_plan, list_plans))
        .routes(routes!(get_plan))
        .routes(routes!(list_changes))
        .routes(routes!(approve))
        .routes(routes!(reject))
        .routes(routes!(apply))
        .routes(routes!(unschedule))
        .routes(routes!(cancel))
        .routes(routes!(abandon))
        .routes(routes!(end_verification))
        .routes(routes!(pause))
        .routes(routes!(resume))
}

/// How the caller wants the plan or the rollout back.
pub struct Asker {
    pub app: App,
    pub wait: Duration,
    pub as_text: bool,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "it only describes what is read as a `CheckedPlan`")]
pub struct PlanPath {
    /// The id, or a unique start of it with at least six digits.
    id: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PlansQuery {
    status: Option<Status>,
    speculative: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ChangesQuery {
    action: Option<Action>,
    /// What the path starts with.
    prefix: Option<String>,
    /// Text that the path holds, in any letter case.
    search: Option<String>,
    drift: Option<bool>,
}

/// The answers of a route that gives a plan back, with `SETTLED` as the status once no job is at work on it.
struct PlanAnswers<const SETTLED: u16>;

/// Make a plan
///
/// Needs `planner`. An `operator` may ask for a revert, and a `responder` for an override or a pinned revert. A
/// `previewer` may ask for a speculative plan. A job makes it, so pass `wait` to get it finished.
#[utoipa::path(post, path = "/v1/workspaces/{name}/plans", tag = "plans", params(Named, WaitQuery),
    request_body = NewPlan, responses(PlanAnswers<201>))]
async fn create_plan(workspace: Checked<may::Request>, asker: Asker, body: Body) -> Result<Response> {
    let plan = requests::ask(&asker.app, &workspace, body.json::<NewPlan>().await?.try_into()?).await?;
    asker.answer(plan, StatusCode::CREATED).await
}

/// List a workspace's plans
///
/// Needs `viewer`. Newest first.
#[utoipa::path(get, path = "/v1/workspaces/{name}/plans", tag = "plans", params(Named, PlansQuery, PageQuery),
    responses((status = 200, description = "A page of plans.", body = List<Plan>)))]
async fn list_plans(
    State(app): State<App>,
    workspace: Checked<may::View>,
    Query(PlansQuery { status, speculative }): Query<PlansQuery>,
    page: PageRequest,
) -> Result<Json<List<Plan>>> {
    Ok(Json(views::list(&app, &workspace, PlanFilter { status, speculative }, &page).await?.into()))
}

/// Get a plan
///
/// Needs `viewer`. With `Accept: text/plain`, the diff as a person reads it.
#[utoipa::path(get, path = "/v1/plans/{id}", tag = "plans", params(PlanPath, WaitQuery), responses(PlanAnswers<200>))]
async fn get_plan(plan: CheckedPlan<may::View>, asker: Asker) -> Result<Response> {
    asker.answer(plan, StatusCode::OK).await
}

/// List a plan's changes
///
/// Needs `viewer`. In path order.
#[utoipa::path(get, path = "/v1/plans/{id}/changes", tag = "plans", params(PlanPath, ChangesQuery, PageQuery),
    responses((status = 200, description = "A page of changes.", body = List<Change>)))]
async fn list_changes(
    State(app): State<App>,
    plan: CheckedPlan<may::View>,
    Query(query): Query<ChangesQuery>,
    page: PageRequest,
) -> Result<Json<List<Change>>> {
    let ChangesQuery { action, prefix, search, drift } = query;
    let filter = ChangeFilter { action, prefix: prefix.unwrap_or_default(), search: search.unwrap_or_default(), drift };
    Ok(Json(views::list_changes(&app, &plan, &filter, &page).await?.into()))
}

/// Approve a plan
///
/// Needs `approver`. 403 `self_approval` where the workspace forbids it.
#[utoipa::path(post, path = "/v1/plans/{id}/approve", tag = "plans", params(PlanPath, WaitQuery),
    request_body = NewConsent, responses(PlanAnswers<200>))]
async fn approve(plan: CheckedPlan<may::Approve>, asker: Asker, body: Body) -> Result<Response> {
    let NewConsent { comment, revision } = body.at_most(REVIEW_BYTES).json().await?;
    decisions::approve(&asker.app, &plan, revision.as_deref(), comment.unwrap_or_default()).await?;
    asker.answer(plan, StatusCode::OK).await
}

/// Reject a plan
///
/// Needs `approver`. It ends the plan.
#[utoipa::path(post, path = "/v1/plans/{id}/reject", tag = "plans", params(PlanPath, WaitQuery),
    request_body = NewReview, responses(PlanAnswers<200>))]
async fn reject(plan: CheckedPlan<may::Approve>, asker: Asker, body: Body) -> Result<Response> {
    decisions::reject(&asker.app, &plan, comment(body).await?).await?;
    asker.answer(plan, StatusCode::OK).await
}

/// Apply a plan
///
/// Needs `operator`, or `responder` for an override or a pinned revert.
/// 409 `approval_required`, `workspace_locked`, `ownership_conflict`, `plan_stale`, `upstream_not_ready` or
/// `speculative_plan` leaves the plan as it was. Asking again writes nothing twice.
#[utoipa::path(post, path = "/v1/plans/{id}/apply", tag = "plans", params(PlanPath, WaitQuery),
    request_body = NewStart, responses(PlanAnswers<200>))]
async fn apply(plan: CheckedPlan<may::ApplyOverride>, asker: Asker, body: Body) -> Result<Response> {
    let NewStart { revision, at, .. } = body.at_most(REVIEW_BYTES).json().await?;
    match at {
        None => decisions::apply(&asker.app, &plan, revision.as_deref()).await?,
        Some(at) => on_time::schedule(&asker.app, &plan, revision.as_deref(), at).await?,
    }
    asker.answer(plan, StatusCode::OK).await
}

/// Call off a scheduled apply
///
/// Needs the role that the apply does. The plan stays open.
#[utoipa::path(delete, path = "/v1/plans/{id}/schedule", tag = "plans", params(PlanPath, WaitQuery), responses(PlanAnswers<200>))]
async fn unschedule(plan: CheckedPlan<may::ApplyOverride>, asker: Asker) -> Result<Response> {
    on_time::unschedule(&asker.app, &plan).await?;
    asker.answer(plan, StatusCode::OK).await
}

/// Cancel a plan
///
/// Needs `planner`, or `operator` once it is applying. An apply stops between batches.
#[utoipa::path(post, path = "/v1/plans/{id}/cancel", tag = "plans", params(PlanPath, WaitQuery), responses(PlanAnswers<200>))]
async fn cancel(plan: CheckedPlan<may::View>, asker: Asker, body: Body) -> Result<Response> {
    comment(body).await?;
    decisions::cancel(&asker.app, &plan).await?;
    asker.answer(plan, StatusCode::OK).await
}

/// Abandon an apply
///
/// Needs `admin`. Ends an apply whose Consul will not come back. If it does come back, what was written is recorded.
#[utoipa::path(post, path = "/v1/plans/{id}/abandon", tag = "plans", params(PlanPath, WaitQuery), responses(PlanAnswers<200>))]
async fn abandon(plan: CheckedPlan<may::Administer>, asker: Asker, body: Body) -> Result<Response> {
    comment(body).await?;
    decisions::abandon(&asker.app, &plan).await?;
    asker.answer(plan, StatusCode::OK).await
}

/// End a verification
///
/// Needs `operator`. It must be running or inconclusive. `failed` reverts the plan, if the plan said that it would.
/// A canary that is passed midway takes its remaining steps with no watch between, and runs until then.
#[utoipa::path(post, path = "/v1/plans/{id}/verification", tag = "plans", params(PlanPath, WaitQuery),
    request_body = NewVerdict, responses(PlanAnswers<200>))]
async fn end_verification(plan: CheckedPlan<may::Apply>, asker: Asker, body: Body) -> Result<Response> {
    let NewVerdict { status, comment } = body.at_most(REVIEW_BYTES).json().await?;
    if !matches!(status, VerificationStatus::Passed | VerificationStatus::Failed) {
        return Err(Error::field("status", "must be passed or failed").into());
    }
    decisions::end_verification(&asker.app, &plan, status == VerificationStatus::Passed, comment).await?;
    asker.answer(plan, StatusCode::OK).await
}

/// Pause a canary
///
/// Needs `operator`. No further allocation is replaced. The watch goes on, so harm still fails the verification.
#[utoipa::path(post, path = "/v1/plans/{id}/pause", tag = "plans", params(PlanPath, WaitQuery), responses(PlanAnswers<200>))]
async fn pause(plan: CheckedPlan<may::Apply>, asker: Asker, body: Body) -> Result<Response> {
    comment(body).await?;
    decisions::pause(&asker.app, &plan).await?;
    asker.answer(plan, StatusCode::OK).await
}

/// Let a canary go on
///
/// Needs `operator`. It ends a pause, or takes up the steps of a verification that is inconclusive.
#[utoipa::path(post, path = "/v1/plans/{id}/resume", tag = "plans", params(PlanPath, WaitQuery), responses(PlanAnswers<200>))]
async fn resume(plan: CheckedPlan<may::Apply>, asker: Asker, body: Body) -> Result<Response> {
    comment(body).await?;
    decisions::resume(&asker.app, &plan).await?;
    asker.answer(plan, StatusCode::OK).await
}

/// Routes that take no field read their body too: `{"dry_run": true}` must be refused, not applied.
async fn comment(body: Body) -> Result<String> {
    Ok(body.at_most(REVIEW_BYTES).json::<NewReview>().await?.comment.unwrap_or_default())
}

impl Asker {
    async fn answer<P>(&self, plan: CheckedPlan<P>, settled: StatusCode) -> Result<Response> {
        let view = views::get(&self.app, &plan.viewable(), self.wait).await?;
        let status = accepted_unless(!view.plan.status.is_running(), settled);
        Ok(match self.as_text {
            true => (status, text::render(&self.app, view).await?).into_response(),
            false => (status, Json(Plan::from(view))).into_response(),
        })
    }
}

impl FromRequestParts<App> for Asker {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let Wait(wait) = Wait::from_request_parts(parts, app).await?;
        Ok(Self { app: app.clone(), wait, as_text: wants_text(&parts.headers) })
    }
}

impl<const SETTLED: u16> IntoResponses for PlanAnswers<SETTLED> {
    fn responses() -> std::collections::BTreeMap<String, utoipa::openapi::RefOr<utoipa::openapi::Response>> {
        use utoipa::PartialSchema;
        use utoipa::openapi::{Content, Ref, ResponseBuilder};

        let answer = |(status, description): (u16, &str)| {
            let response = ResponseBuilder::new()
                .description(description)
                .content("application/json", Content::new(Some(Ref::from_schema_name("Plan"))))
                .content("text/plain", Content::new(Some(String::schema())));
            (status.to_string(), response.build().into())
        };
        [
            (SETTLED, "The plan. Its `status` tells the outcome."),
            (202, "The plan, still `queued`, `planning` or `applying`."),
        ]
        .map(answer)
        .into()
    }
}
