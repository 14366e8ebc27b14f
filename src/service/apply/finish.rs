//! Step 6. One transaction stores the state and the outcome, and frees the lease.

use super::Applying;
use crate::domain::apply::{self, Ending, Left};
use crate::domain::evidence::Touched;
use crate::domain::{Blob, Plan, Reverted, Workspace};
use crate::model::{Claims, State, Status};
use crate::planner;
use crate::service::connection::globs;
use crate::service::{Error, Result, claims, compute};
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

impl Applying {
    pub(super) async fn finish(&self, lease: &Lease, workspace: &Workspace, plan: &Plan, ending: Ending) -> Result<()> {
        let writes = ending.written.count();
        let settled = match ending.changes_state {
            true => Some(self.settle(workspace, plan, &ending).await?),
            false => None,
        };
        let mut locked = self.editor.plan_for_job(lease, plan).await?;
        let (tx, edit) = (&mut locked.tx, &mut locked.edit);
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
                apply::end(edit, plan.id, ending, Some(Left { state, key_count, override_count, touched, reverted }))?;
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

    async fn settle(&self, workspace: &Workspace, plan: &Plan, ending: &Ending) -> Result<Settled> {
        let stored = plan.outcome.as_ref().and_then(|outcome| Some((outcome.base_state, outcome.state?)));
        let (base, blob) = stored.ok_or_else(|| Error::Internal(format!("plan {} has no state", plan.id)))?;
        let mut db = self.store.read();
        let (script, planned) = (db.script(plan).await?, db.blob(workspace.id, blob).await?);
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
        let (store, written, id) = (self.store.clone(), ending.written.clone(), plan.id);
        compute(move || {
            let (mut reverted, writes) = (Reverted::clone(&reverted), written.among(&script));
            reverted.forget(&writes);
            if !undone.is_empty() {
                let undone_writes = Vec::from_iter(undone.iter().flat_map(|(script, written)| written.among(script)));
                reverted.remember(id, &undone_writes, &writes);
            }
            let reverted = (!reverted.is_empty()).then(|| store.pack(reverted));
            let applied = script.changes.iter().filter(|change| base.is_none() || written.includes(change));
            let path_hashes = applied.flat_map(|change| path_hash(&change.key.path)).collect();
            let unstored =
                base.map(|base| store.pack(planner::state_after_failure(&base, &planned, &script, &written)));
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
}
