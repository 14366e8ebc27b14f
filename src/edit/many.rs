//! One transaction on many workspaces, or on what they refer to by name.
//!
//! Locks are taken in this order: the registry, workspaces, a rollout, the running job's own row, the claims, and at
//! the commit the rows of other jobs. Only the holder of the registry's lock takes more than one workspace's, so the
//! order among workspaces does not matter.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;

use super::{Held, Locked, Transaction};
use crate::app::App;
use crate::app::access::Caller;
use crate::app::access::checked::Checked;
use crate::app::error::{Error, Result};
use crate::domain::access::team::Team;
use crate::domain::{Plan, Refusal, Workspace, WorkspaceId};
use crate::store::Tx;

/// It holds the registry's lock, so no workspace or named resource comes or goes until it ends.
pub struct Many {
    pub tx: Tx,
    pub app: App,
    pub subject: String,
}

impl Many {
    pub async fn begin(app: &App, subject: &str) -> Result<Self> {
        let tx = app.store.begin_on_registry().await?;
        Ok(Self { tx, app: app.clone(), subject: subject.to_owned() })
    }

    /// For what the caller may do only within a team. The teams stay as the caller's checks have found them.
    pub async fn begin_as(app: &App, caller: &Caller) -> Result<Self> {
        let mut many = Self::begin(app, &caller.subject).await?;
        if caller.is_admin_of_some() && many.tx.registry_all::<Team>().await? != caller.teams {
            return Err(Error::Overloaded("a team has just been changed; try again".to_owned()));
        }
        Ok(many)
    }

    /// `None` if the workspace is gone.
    pub async fn lock(&mut self, id: WorkspaceId) -> Result<Option<Locked<'_>>> {
        match self.tx.workspace_lock(id).await? {
            Some(workspace) => self.edit(workspace).await.map(Some),
            None => Ok(None),
        }
    }

    pub async fn lock_named(&mut self, name: &str) -> Result<Locked<'_>> {
        let missing = || Refusal::NoWorkspace(name.to_owned());
        let id = self.tx.workspace_named(name).await?.ok_or_else(missing)?.id;
        Ok(self.lock(id).await?.ok_or_else(missing)?)
    }

    pub async fn lock_checked<P>(&mut self, checked: &Checked<P>) -> Result<Locked<'_>> {
        Ok(self.lock(checked.id).await?.ok_or_else(|| Refusal::NoWorkspace(checked.name.clone()))?)
    }

    /// `seen` is an earlier reading of the plan.
    pub async fn lock_plan(&mut self, seen: &Plan) -> Result<Option<Locked<'_>>> {
        match self.lock(seen.workspace_id).await? {
            Some(locked) => locked.including(seen.id).await.map(Some),
            None => Ok(None),
        }
    }

    /// For a workspace that this transaction has inserted or locked.
    pub async fn edit(&mut self, workspace: Workspace) -> Result<Locked<'_>> {
        let unfinished = self.tx.plans_unfinished(workspace.id).await?;
        self.edit_held(Held { workspace, unfinished }).await
    }

    /// Locks those of them that exist, in far fewer queries than one by one. Change each only by [`Many::edit_held`].
    pub async fn hold(&mut self, ids: Vec<WorkspaceId>) -> Result<HashMap<WorkspaceId, Held>> {
        let hold = |workspace: Workspace| (workspace.id, Held { workspace, unfinished: Vec::new() });
        let mut all: HashMap<_, _> = self.tx.workspaces_lock(&ids).await?.into_iter().map(hold).collect();
        for plan in self.tx.plans_unfinished_in(&ids).await? {
            if let Some(held) = all.get_mut(&plan.workspace_id) {
                held.unfinished.push(Arc::unwrap_or_clone(plan));
            }
        }
        Ok(all)
    }

    pub async fn edit_held(&mut self, held: Held) -> Result<Locked<'_>> {
        Locked::new(&self.app, Transaction::Shared(&mut self.tx), held, &self.subject).boxed().await
    }

    pub async fn commit(self) -> Result<()> {
        Ok(self.tx.commit().await?)
    }
}
