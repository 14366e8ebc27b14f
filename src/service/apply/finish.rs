//! Step 6. One transaction stores the state and the outcome, and frees the lease.

use jiff::Timestamp;
use serde_json::json;

use super::run::is_waiting_note;
use crate::model::{AutoApply, Claims, Code, Diagnostic, Made, Mode, State, Status};
use crate::planner;
use crate::service::edit::Edit;
use crate::service::records::{Job, LastApply, Origin, Plan};
use crate::service::{Error, Result, Service};
use crate::store::{Blob, Lease, Packed, path_hash};

/// How an apply came out.
pub struct Ending {
    status: Status,
    made: Made,
    diagnostics: Vec<Diagnostic>,
    /// Whether the state moves on, to `serial`.
    changes_state: bool,
    serial: u64,
}

/// The state that an apply leaves, worked out before the transaction.
struct Settled {
    blob: Blob<State>,
    /// Only a failed apply leaves a state that its plan has not stored already.
    unstored: Option<Packed<State>>,
    key_count: usize,
    claims: Claims,
    touched: Vec<u8>,
}

impl Ending {
    pub fn applied(writes: usize) -> Self {
        Self {
            status: Status::Applied,
            made: Made::first(writes),
            diagnostics: Vec::new(),
            changes_state: true,
            serial: 0,
        }
    }

    /// Stopped after `done` writes. Only if there were none does it end as `unwritten` says.
    pub fn stopped(done: usize, unwritten: Status, diagnostics: Vec<Diagnostic>) -> Self {
        let status = if done == 0 { unwritten } else { Status::Failed };
        Self { status, made: Made::first(done), diagnostics, changes_state: done > 0, serial: 0 }
    }

    pub fn canceled(plan: &Plan, done: usize) -> Self {
        let by = plan.canceled_by.as_ref().filter(|_| done > 0);
        let why =
            by.map(|by| Diagnostic::error(Code::Interrupted, format!("{by} canceled the apply after {done} writes")));
        Self::stopped(done, Status::Canceled, why.into_iter().collect())
    }

    /// The serial moves on even if nothing was made, since the marker of another datacenter may have it already.
    pub fn marker_lost(made: Made, serial: u64) -> Self {
        let why =
            Diagnostic::error(Code::ConsulChanged, "the workspace's marker vanished from Consul during the apply")
                .detail("Which changes were made was settled by what the keys hold now. A new plan finishes the job.");
        Self { status: Status::Failed, made, diagnostics: vec![why], changes_state: true, serial }
    }

    pub fn at_serial(self, serial: u64) -> Self {
        Self { serial, ..self }
    }
}

impl Service {
    pub(super) async fn finish_apply(&self, lease: &Lease, seen: &Plan, mut ending: Ending) -> Result<()> {
        if seen.status == Status::Failed {
            // It was abandoned, and people have been told that it failed.
            ending.status = Status::Failed;
        }
        let settled = match ending.changes_state {
            true => Some(self.settle(seen, &ending).await?),
            false => None,
        };
        let (mut edit, mut plan) = self.edit_plan_for_job(lease, seen).await?;
        match settled {
            Some(settled) => edit.end_written(&mut plan, ending, settled).await?,
            None => edit.end_unwritten(&mut plan, ending).await?,
        }
        edit.commit().await.map(drop)
    }

    async fn settle(&self, plan: &Plan, ending: &Ending) -> Result<Settled> {
        let stored = plan.outcome.as_ref().and_then(|outcome| Some((outcome.base_state, outcome.state?)));
        let (base, blob) = stored.ok_or_else(|| Error::Internal(format!("plan {} has no state", plan.id)))?;
        let mut db = self.store().read();
        let (script, planned) = (self.script(plan).await?, db.blob(plan.workspace_id, blob).await?);
        let base = match ending.status {
            Status::Applied => None,
            _ => Some(db.blob_or_empty(plan.workspace_id, base).await?),
        };
        let made = ending.made.clone();
        self.compute(move |service| {
            let applied = script.changes.iter().filter(|change| base.is_none() || made.includes(change));
            let touched = applied.flat_map(|change| path_hash(&change.key.path)).collect();
            let unstored =
                base.map(|base| service.store().pack(planner::state_after_failure(&base, &planned, &script, &made)));
            let (blob, state) = unstored.as_ref().map_or((blob, &planned), |packed| (packed.blob, &packed.value));
            Settled { blob, key_count: state.keys.len(), claims: Claims::of(state), touched, unstored }
        })
        .await
    }
}

impl Edit {
    /// The state stays, and the claims that came to nothing are released.
    pub(super) async fn end_unwritten(&mut self, plan: &mut Plan, ending: Ending) -> Result<()> {
        // What was ceded stays ceded, since a neighbour may have moved in after the state was written.
        let ceded = self.tx.claims(self.workspace.id).await?.ignore;
        self.claim_state_but_for(ceded.patterns()).await?;
        self.end(plan, ending).await
    }

    async fn end_written(&mut self, plan: &mut Plan, ending: Ending, settled: Settled) -> Result<()> {
        if let Some(packed) = &settled.unstored {
            self.tx.blob_insert(self.workspace.id, packed).await?;
        }
        self.tx.history_insert(plan, ending.serial, &settled.touched).await?;
        let workspace = &mut self.workspace;
        (workspace.state, workspace.serial, workspace.key_count) =
            (Some(settled.blob), ending.serial, settled.key_count);
        workspace.last_apply = Some(LastApply { plan: plan.id, at: Timestamp::now() });
        if workspace.generation == plan.generation && settled.claims.ignore.patterns() == workspace.settings.ignore {
            self.tx.claims_put(workspace, &settled.claims).await?;
        } else {
            self.claim_state_but_for(&[]).await?;
        }
        self.end(plan, ending).await?;

        if plan.mode == Mode::Revert {
            // Or the next push would write again what has just been undone.
            if std::mem::replace(&mut self.workspace.settings.auto_apply, AutoApply::Off) != AutoApply::Off {
                self.audit("settings.update", &plan.workspace, json!({"auto_apply": AutoApply::Off})).await?;
            }
        } else if plan.status == Status::Applied {
            // A destroy, or a plan of an older version, has put the newest edits before nobody's eyes.
            let newest = self.workspace.config.as_ref().map(|config| config.version);
            if plan.mode == Mode::Normal && plan.config_version == newest {
                self.workspace.editors.retain(|_, generation| *generation > plan.generation);
            }
            self.clear_drift().await?;
        }
        // A commit that was pushed during this apply still has to get its turn.
        if self.supersede_open_plans(&format!("plan {} changed the state", plan.id)).await?
            && self.workspace.generation > plan.generation
        {
            self.queue_plan(&mut self.new_plan(Origin::Push)).await?;
        }
        Ok(())
    }

    async fn end(&mut self, plan: &mut Plan, ending: Ending) -> Result<()> {
        for job in [Job::Apply { plan: plan.id }, Job::Settle { plan: plan.id }] {
            self.tx.job_revoke(&job).await?;
        }
        self.workspace.apply = None;
        // What the plan warned of is not said twice when it comes true.
        let has_come_true =
            |warning: &Diagnostic| ending.diagnostics.iter().any(|error| error.summary == warning.summary);
        plan.diagnostics.retain(|diagnostic| !is_waiting_note(diagnostic) && !has_come_true(diagnostic));
        plan.diagnostics.extend(ending.diagnostics);
        let detail = json!({"status": ending.status, "writes": ending.made.count()});
        metrics::counter!("kvplan_writes_total").increment(ending.made.count() as u64);
        plan.made = ending.made.0;
        self.audit("plan.finish", plan.id, detail).await?;
        match plan.status {
            Status::Applying => self.transition(plan, ending.status).await,
            _ => self.save_progress(plan).await,
        }
    }
}
