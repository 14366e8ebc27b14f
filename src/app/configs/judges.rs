//! Compiled policies, and their judgment of a plan.

use std::sync::Arc;

use uuid::Uuid;

use crate::app::compute::{compute, deadline};
use crate::app::consul::secrecy::Secrecy;
use crate::app::error::{Error, Result};
use crate::domain::policy::SavedPolicy;
use crate::domain::policy::judgment::Judged;
use crate::domain::{Digest, Plan, Workspace};
use crate::model::{Change, Key, Limits, Place};
use crate::policy::{self, Bounds, Case, Compiled};
use crate::readers::Impact;
use crate::sharing::Cache;
use crate::store::Store;

const CACHE_BYTES: usize = 128 << 20;

/// Loads policies, and keeps the recent ones compiled.
#[derive(Clone)]
pub struct Judges {
    store: Store,
    limits: Limits,
    cache: Arc<Cache<Digest, Compiled>>,
}

/// One workspace's policies, ready to use on a blocking thread.
pub struct Judge {
    policies: Vec<(Uuid, Arc<Compiled>)>,
    secrecy: Secrecy,
    pub limits: Limits,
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
        let limits = self.limits;
        let compiled = compute(move || policy::compile(&saved.name, &saved.policy, &limits)).await?;
        let unusable =
            |mistake| Error::Invalid(format!("the policy {name:?} cannot be used by this server: {mistake}"));
        let compiled = Arc::new(compiled.map_err(unusable)?);
        self.cache.insert(digest, compiled.clone(), compiled.bytes);
        Ok(Some(compiled))
    }
}

impl Judge {
    pub fn judge(
        &self,
        plan: &Plan,
        changes: &[Change],
        readers: &[Impact],
        place_of: &dyn Fn(&Key) -> Option<Place>,
    ) -> Judged {
        let workspace = &plan.workspace;
        let hides = &|key: &Key| self.secrecy.hides(key);
        let case = Case { workspace, kind: plan.kind, created_at: plan.created_at, changes, readers, hides, place_of };
        let policies = self.policies.iter().map(|(revision, compiled)| (*revision, &**compiled));
        policy::judge(policies, &case, Bounds { limits: &self.limits, out_of_time: &deadline(&self.limits) })
    }
}
