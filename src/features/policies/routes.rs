//! Testing a policy.

use axum::Json;
use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::json::{PolicyTest, TestedWorkspace};
use super::trial::{self, Trial, TriedWorkspace};
use crate::app::App;
use crate::app::access::Caller;
use crate::domain::policy::Policy as NewPolicy;
use crate::http::answers::Named;
use crate::http::body::Body;
use crate::http::extract::Path;
use crate::http::problem::Result;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(test_policy))
}

/// Test a policy
///
/// Needs the right to save it. Says which applied keys would break the `values` of the policy in the body. Nothing is
/// saved.
#[utoipa::path(post, path = "/v1/policies/{name}/test", tag = "policies", params(Named), request_body = NewPolicy,
    responses((status = 200, description = "What was found in each workspace.", body = PolicyTest)))]
async fn test_policy(
    State(app): State<App>,
    caller: Caller,
    Path(Named { name }): Path<Named>,
    body: Body,
) -> Result<Json<PolicyTest>> {
    caller.may_serve_a_team()?;
    let policy: NewPolicy = body.json().await?;
    Ok(Json(trial::try_out(&app, &caller, &name, &policy).await?.into()))
}

impl From<Trial> for PolicyTest {
    fn from(trial: Trial) -> Self {
        let tested = |TriedWorkspace { name, checked, errors, warnings, diagnostics }| TestedWorkspace {
            name,
            checked,
            errors,
            warnings,
            diagnostics: diagnostics.iter().map(Into::into).collect(),
        };
        Self { workspaces: trial.workspaces.into_iter().map(tested).collect() }
    }
}
