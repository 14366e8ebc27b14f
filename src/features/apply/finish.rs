//! Step 6. One transaction stores the state and the outcome, and frees the lease.

use crate::app::App;
use crate::app::compute::compute;
use crate::app::consul::connection::globs;
use crate::app::error::{Error, Result};
use crate::domain::apply::ending::Ending;
use crate::domain::apply::{self, NewState};
use crate::domain::promotion::evidence::Touched;
use crate::domain::{Blob, Plan, Reverted, Workspace};
use crate::edit::{self, claims};
use crate::model::{Claims, State, Status};
use crate::planner;
use crate::store::{Lease, Packed, path_hash};

/// What an apply leaves, worked out before the transaction.
struct Settled {
    state: Blob<State>,
    /// Only a failed apply leaves a state that its plan has not stored already.
    unstored: Option<Packed<State>>,
    key_count: usize,
    override_count: usize,
    touched: Vec<Touched>,
    claims: Claims,
    path_hashes: Vec<u8>,
    reverted: Option<Packed<Reverted>>,
}

pub(super) async fn finish(app: &App, lease: &Lease, workspace: &Workspace, plan: &Plan, ending: Ending) -> Result<()> {
    let writes = ending.written.count();
    let settled = match ending.changes_state {
        true => Some(settle(app, workspace, plan, &ending).await?),
        false => None,
    };
    let mut locked = edit::lock_plan_for_job(app, lease, plan).await?;
    let tx = &mut locked.tx;
    let edit = &mut locked.edit;
    match settled {
        None => apply::end(edit, plan.id, ending, None)?,
        Some(Settled { state, unstored, key_count, override_count, touched, claims, path_hashes, reverted }) => {
            if let Some(packed) = &unstored {
                tx.blob_insert(workspace.id, packed).await?;
            }
            let reverted = match &reverted {
                Some(packed) => Some(tx.blob_insert(workspace.id, packed).await?),
                None => None,
            };
            tx.history_insert(plan, ending.serial, edit.now, &path_hashes).await?;
            apply::end(edit, plan.id, ending, Some(NewState { state, key_count, override_count, touched, reverted }))?;
            let now = &edit.workspace;
            if now.generation == plan.inputs.generation && claims.ignore.patterns() == now.settings.ignore {
                tx.claims_put(now, &claims).await?;
            } else {
                claims::claim_state(tx, now, &[], claims.sensitive).await?;
            }
        }
    }
    locked.commit().await?;
    metrics::counter!("kvplan_writes_total").increment(writes as u64);
    Ok(())
}

async fn settle(app: &App, workspace: &Workspace, plan: &Plan, ending: &Ending) -> Result<Settled> {
    let stored = plan.outcome.as_ref().and_then(|outcome| Some((outcome.base_state, outcome.state?)));
    let (base, blob) = stored.ok_or_else(|| Error::Internal(format!("plan {} has no state", plan.id)))?;
    let mut db = app.store.read();
    let script = db.script(plan).await?;
    let planned = db.blob(workspace.id, blob).await?;
    let state_before =
        if workspace.keeps_evidence(plan) { Some(db.blob_or_empty(workspace.id, base).await?) } else { None };
    // One that was abandoned stays failed, however far it got.
    let base = match (plan.status, ending.status) {
        (Status::Applying, Status::Applied) => None,
        _ => Some(db.blob_or_empty(workspace.id, base).await?),
    };
    let mut undone = Vec::new();
    for id in workspace.undone_by(plan) {
        if let Some(earlier) = db.plan(id).await? {
            undone.push((db.script(&earlier).await?, earlier.written()));
        }
    }
    let sensitive_paths = globs(&workspace.settings.sensitive)?;
    let reverted = db.blob_or_empty(workspace.id, workspace.reverted).await?;
    let hidden = db.claims(workspace.id).await?.sensitive;
    let store = app.store.clone();
    let written = ending.written.clone();
    let id = plan.id;
    compute(move || {
        let mut reverted = Reverted::clone(&reverted);
        let writes = written.among(&script);
        reverted.forget(&writes);
        if !undone.is_empty() {
            let undone_writes = Vec::from_iter(undone.iter().flat_map(|(script, written)| written.among(script)));
            reverted.remember(id, &undone_writes, &writes);
        }
        let reverted = (!reverted.is_empty()).then(|| store.pack(reverted));
        let applied = script.changes.iter().filter(|change| base.is_none() || written.includes(change));
        let path_hashes = applied.flat_map(|change| path_hash(&change.key.path)).collect();
        let unstored = base.map(|base| store.pack(planner::state_after_failure(&base, &planned, &script, &written)));
        let (blob, state) = unstored.as_ref().map_or((blob, &planned), |packed| (packed.blob, &packed.value));
        let touched = state_before.map_or_else(Vec::new, |before| {
            Touched::between(&before, state, &Vec::from_iter(writes.iter().copied().cloned()), &sensitive_paths)
        });
        let mut claims = Claims::of(state);
        let sensitive = script.changes.iter().filter(|change| change.sensitive).map(|change| change.key.clone());
        claims.keep_hiding(hidden.into_iter().chain(sensitive), state);
        Settled {
            state: blob,
            key_count: state.keys.len(),
            override_count: state.overrides.len(),
            touched,
            claims,
            path_hashes,
            unstored,
            reverted,
        }
    })
    .await
}
