//! Checks a plan against its workspace's policies: as it is made, and again when one of them changes.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::deadline;
use crate::config::Rehearsal;
use crate::domain::judgment::{self, Judged};
use crate::domain::policy::SavedPolicy;
use crate::domain::{Digest, Goal, Plan, PlanId, Workspace};
use crate::model::{Change, Key, Limits, Place, Variables};
use crate::policy::{self, Bounds, Case, Compiled, Places};
use crate::service::compiler::Compiler;
use crate::service::editor::Editor;
use crate::service::next::Next;
use crate::service::secrecy::Secrecy;
use crate::service::{Error, Result, compute};
use crate::store::{Cache, Db, Lease, Store};

const CACHE_BYTES: usize = 8 << 20;

/// Loads policies, and keeps the recent ones compiled.
#[derive(Clone)]
pub struct Judges {
    store: Store,
    limits: Limits,
    cache: Arc<Cache<Compiled>>,
}

/// One workspace's policies, ready to use on a blocking thread.
pub struct Judge {
    policies: Vec<(Uuid, Arc<Compiled>)>,
    secrecy: Secrecy,
    limits: Limits,
}

pub struct Judging {
    pub(in crate::service) store: Store,
    pub(in crate::service) editor: Editor,
    pub(in crate::service) compiler: Compiler,
    pub(in crate::service) judges: Judges,
}

impl Judges {
    pub fn new(store: Store, limits: Limits) -> Self {
        Self { store, limits, cache: Arc::new(Cache::new(CACHE_BYTES)) }
    }

    /// A policy may change meanwhile, so whoever stores a judgment first asks whether it is current.
    pub async fn of(&self, workspace: &Workspace) -> Result<Option<Judge>> {
        let mut policies = Vec::new();
        for cover in &workspace.policies {
            let Some(revision) = cover.revision else { continue };
            policies.extend(self.compiled(&cover.policy, revision).await?.map(|compiled| (revision, compiled)));
        }
        if policies.is_empty() {
            return Ok(None);
        }
        Ok(Some(Judge { policies, secrecy: Secrecy::of(&self.store, workspace).await?, limits: self.limits }))
    }

    async fn compiled(&self, name: &str, revision: Uuid) -> Result<Option<Arc<Compiled>>> {
        let digest = Digest(revision.into_bytes());
        if let Some(compiled) = self.cache.get(digest) {
            return Ok(Some(compiled));
        }
        let saved: Option<SavedPolicy> = self.store.read().registry_get(name).await?;
        let Some(saved) = saved.filter(|saved| saved.revision == Some(revision)) else { return Ok(None) };
        let (limits, size) = (self.limits, serde_json::to_vec(&saved.policy).map_or(0, |json| json.len()));
        let compiled = compute(move || policy::compile(&saved.name, &saved.policy, &limits)).await?;
        let unusable =
            |mistake| Error::Invalid(format!("the policy {name:?} cannot be used by this server: {mistake}"));
        let compiled = Arc::new(compiled.map_err(unusable)?);
        self.cache.insert(digest, compiled.clone(), size);
        Ok(Some(compiled))
    }
}

impl Judge {
    pub fn judge(&self, plan: &Plan, changes: &[Change], place_of: &dyn Fn(&Key) -> Option<Place>) -> Judged {
        let (workspace, hides) = (&plan.workspace, &|key: &Key| self.secrecy.hides(key));
        let case = Case { workspace, kind: plan.kind, created_at: plan.created_at, changes, hides, place_of };
        let policies = self.policies.iter().map(|(revision, compiled)| (*revision, &**compiled));
        policy::judge(policies, &case, Bounds { limits: &self.limits, out_of_time: &deadline(&self.limits) })
    }
}

impl Judging {
    pub async fn judge(&self, lease: &Lease, id: PlanId) -> Result<Next> {
        let Some((workspace, plan)) = find_due(&mut self.store.read(), id).await? else { return Ok(Next::Done) };
        let judged = match self.judges.of(&workspace).await? {
            Some(judge) => self.judge_stored(judge, plan.clone()).await?,
            None => Judged::default(),
        };
        let mut locked = self.editor.plan_for_job(lease, &plan).await?;
        let (workspace, current) = (&locked.edit.workspace, locked.edit.plan(id)?);
        if !judgment::are_current(&judged.judgments, workspace) {
            return Ok(Next::Retry(Duration::ZERO));
        }
        if judgment::is_due(workspace, current) {
            judgment::replace(&mut locked.edit, id, judged)?;
        }
        locked.commit().await.map(|_| Next::Done)
    }

    /// A stored plan does not say where its keys are declared, so a violation has its configuration evaluated for that.
    async fn judge_stored(&self, judge: Judge, plan: Plan) -> Result<Judged> {
        let mut db = self.store.read();
        let script = db.script(&plan).await?;
        // In a preview, not even a place may depend on a secret.
        let variables = if plan.is_preview() { None } else { plan.inputs.variables };
        let variables = db.blob_or_empty(plan.workspace_id, variables).await?;
        let compiled = match plan.inputs.document.filter(|_| plan.kind.goal() == Goal::Configuration) {
            Some(document) => Some(self.compiler.compiled(plan.workspace_id, document).await?),
            None => None,
        };
        compute(move || {
            let foreseen = LazyCell::new(|| {
                let rehearsal = Rehearsal {
                    workspace: Some(&plan.workspace),
                    variables: &variables.to_model(),
                    fallbacks: &Variables::new(),
                    limits: &judge.limits,
                    out_of_time: &deadline(&judge.limits),
                };
                compiled.and_then(|compiled| compiled.foresee(&rehearsal).ok()).unwrap_or_default()
            });
            let places = LazyCell::new(|| Places::new(&foreseen.resources));
            judge.judge(&plan, &script.changes, &|key| places.of(key))
        })
        .await
    }
}

/// The plan with its workspace, if it is open and a policy has changed since it was judged.
pub(super) async fn find_due(db: &mut Db, id: PlanId) -> Result<Option<(Workspace, Plan)>> {
    let Some(plan) = db.plan(id).await? else { return Ok(None) };
    let workspace = db.workspace(plan.workspace_id).await?;
    Ok(workspace.filter(|workspace| judgment::is_due(workspace, &plan)).map(|workspace| (workspace, plan)))
}
