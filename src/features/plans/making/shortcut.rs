//! Skips the evaluation of a plan that would find, once more, that there is nothing to do.

use std::sync::{Arc, Mutex};

use serde_json::json;
use tokio::time::Instant;

use super::evaluation::{Evaluated, Evaluation};
use crate::app::App;
use crate::app::compute::compute;
use crate::app::consul::quiet_plans::{QuietPlan, Recalled};
use crate::app::error::Result;
use crate::domain::policy::judgment::Judged;
use crate::domain::{Digest, Goal, Workspace};
use crate::planner::Blueprint;

pub(super) async fn evaluate(app: &App, workspace: &Workspace, mut evaluation: Evaluation) -> Result<Evaluated> {
    let Some(inputs) = digest_of_inputs(app, workspace, &evaluation) else {
        return evaluation.evaluate(&app.compiler, workspace).await;
    };
    let client = evaluation.connection.client.clone();
    let asked_at = Mutex::new(Instant::now());
    let transcript = match app.quiet_plans.recall(inputs, &client).await {
        Recalled::Unchanged(earlier) => return repeat(&earlier, evaluation).await,
        Recalled::ToBeMade(transcript) => transcript,
    };
    evaluation.connection.client = client.with_transcript(transcript.clone());
    let mut evaluated = evaluation.evaluate(&app.compiler, workspace).await?;
    if let Some(live) = evaluated.quiet_reading.take() {
        let blueprint = Blueprint { state: Arc::default(), ..evaluated.blueprint.clone() };
        let datacenters = evaluated.datacenters.clone();
        app.quiet_plans.remember(
            workspace,
            inputs,
            QuietPlan { client, transcript, asked_at, blueprint, datacenters },
            live,
        );
    }
    Ok(evaluated)
}

/// `None` for a plan that is always made in full.
fn digest_of_inputs(app: &App, workspace: &Workspace, evaluation: &Evaluation) -> Option<Digest> {
    let Evaluation { plan, supplied, .. } = evaluation;
    // Each of the last two can have something to apply although no key changes, and the policies must then judge it.
    let is_ordinary = plan.kind.goal() == Goal::Configuration
        && !plan.is_preview()
        && !evaluation.has_parcels()
        && !plan.adopt
        && !workspace.needs_verification_by(plan);
    // A new configuration nearly always changes something, and hashing Consul's answers would only delay its plan.
    let is_applied = workspace.applied.as_ref().is_some_and(|applied| applied.inputs.document == plan.inputs.document);
    if !is_ordinary || !is_applied {
        return None;
    }
    let of_workspace = json!([workspace.id, plan.workspace, workspace.state, workspace.inheritance]);
    let of_plan = json!([plan.inputs.document, plan.inputs.key_lines, supplied.variables, supplied.taken]);
    let inputs = json!([of_workspace, workspace.settings_in_force(), of_plan]);
    Some(app.store.read().fingerprint(inputs.to_string().as_bytes()))
}

async fn repeat(earlier: &QuietPlan, evaluation: Evaluation) -> Result<Evaluated> {
    let survey = match evaluation.surveyor {
        Some(surveyor) => Some(compute(move || surveyor.survey(&[], None)).await?),
        None => None,
    };
    Ok(Evaluated {
        blueprint: Blueprint { state: evaluation.state, ..earlier.blueprint.clone() },
        changes_nothing: true,
        judged: Judged::default(),
        survey,
        datacenters: earlier.datacenters.clone(),
        quiet_reading: None,
    })
}
