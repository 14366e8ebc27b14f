//! Checks a plan against its workspace's policies: as it is made, and again when one of them changes.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use crate::app::App;
use crate::app::compute::{compute, deadline};
use crate::app::configs::judges::Judge;
use crate::app::error::Result;
use crate::config::Rehearsal;
use crate::domain::jobs::follow_ups::JudgePlan;
use crate::domain::policy::judgment::{self, Judged};
use crate::domain::{Goal, Plan, PlanId, Workspace};
use crate::edit;
use crate::jobs::Run;
use crate::jobs::next::Next;
use crate::model::Variables;
use crate::policy::Places;
use crate::readers::Impact;
use crate::store::{Db, Lease};

impl Run for JudgePlan {
    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        judge_again(app, lease, self.plan).await
    }
}

async fn judge_again(app: &App, lease: &Lease, id: PlanId) -> Result<Next> {
    let Some((workspace, plan)) = find_due(&mut app.store.read(), id).await? else { return Ok(Next::Done) };
    let judged = match app.judges.of(&workspace).await? {
        Some(judge) => {
            let readers = app.store.read().blob_or_empty(workspace.id, plan.readers.impacts).await?;
            judge_stored(app, judge, plan.clone(), readers).await?
        }
        None => Judged::default(),
    };
    let mut locked = edit::lock_plan_for_job(app, lease, &plan).await?;
    let workspace = &locked.edit.workspace;
    let current = locked.edit.plan(id)?;
    if !judgment::are_current(&judged.judgments, workspace) || current.readers != plan.readers {
        return Ok(Next::Retry(Duration::ZERO));
    }
    if judgment::is_due(workspace, current) {
        judgment::replace(&mut locked.edit, id, judged)?;
    }
    locked.commit().await.map(|_| Next::Done)
}

/// A stored plan does not say where its keys are declared, so a violation has its configuration evaluated for that.
pub async fn judge_stored(app: &App, judge: Judge, plan: Plan, readers: Arc<Vec<Impact>>) -> Result<Judged> {
    let mut db = app.store.read();
    let script = db.script(&plan).await?;
    // In a preview, not even a place may depend on a secret.
    let variables = if plan.is_preview() { None } else { plan.inputs.variables };
    let variables = db.blob_or_empty(plan.workspace_id, variables).await?;
    let compiled = match (plan.kind.goal(), plan.inputs.document) {
        (Goal::Configuration, Some(document)) => Some(app.compiler.compiled(plan.workspace_id, document).await?),
        _ => None,
    };
    let key_lines = db.blob_or_empty(plan.workspace_id, plan.inputs.key_lines).await?;
    compute(move || {
        let foreseen = LazyCell::new(|| {
            let rehearsal = Rehearsal {
                workspace: Some(&plan.workspace),
                variables: &variables.to_model(),
                fallbacks: &Variables::new(),
                limits: &judge.limits,
                out_of_time: &deadline(&judge.limits),
            };
            let mut foreseen = compiled.and_then(|compiled| compiled.foresee(&rehearsal).ok()).unwrap_or_default();
            key_lines.mark(&mut foreseen.resources);
            foreseen
        });
        let places = LazyCell::new(|| Places::new(&foreseen.resources));
        judge.judge(&plan, &script.changes, &readers, &|key| places.of(key))
    })
    .await
}

/// The plan with its workspace, if it is open and a policy has changed since it was judged.
pub(super) async fn find_due(db: &mut Db, id: PlanId) -> Result<Option<(Workspace, Plan)>> {
    let Some(plan) = db.plan(id).await? else { return Ok(None) };
    let workspace = db.workspace(plan.workspace_id).await?;
    Ok(workspace.filter(|workspace| judgment::is_due(workspace, &plan)).map(|workspace| (workspace, plan)))
}
