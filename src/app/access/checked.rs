//! Workspaces and plans whose type says what the caller has been found to be allowed to do with them.

use std::marker::PhantomData;
use std::ops::Deref;

use super::{Access, Caller};
use crate::app::error::Result;
use crate::app::names::only_one;
use crate::domain::{Permission, PlanId, Refusal, Workspace, WorkspaceId};
use crate::store::Db;

/// A type for each [`Permission`].
pub mod may {
    use crate::domain::Permission;

    pub trait Needed: Send + Sync + 'static {
        const PERMISSION: Permission;
    }

    macro_rules! permissions {
        ($($name:ident),+) => {$(
            pub enum $name {}

            impl Needed for $name {
                const PERMISSION: Permission = Permission::$name;
            }
        )+};
    }
    permissions!(View, Configure, Plan, Request, Override, Approve, Apply, ApplyOverride, Lock, Administer);
}

/// A workspace as it was when the permission was checked.
pub struct Checked<P> {
    workspace: Workspace,
    caller: Caller,
    permission: PhantomData<P>,
}

pub struct CheckedPlan<P> {
    id: PlanId,
    workspace: WorkspaceId,
    caller: Caller,
    permission: PhantomData<P>,
}

impl Access {
    pub async fn workspace<P: may::Needed>(&self, caller: &Caller, name: &str) -> Result<Checked<P>> {
        caller.may(P::PERMISSION, name)?;
        let workspace = self.store.read().workspace_named(name).await?;
        let workspace = workspace.ok_or_else(|| Refusal::NoWorkspace(name.to_owned()))?;
        Ok(Checked { workspace, caller: caller.clone(), permission: PhantomData })
    }

    pub async fn plan_named<P: may::Needed>(&self, caller: &Caller, text: &str) -> Result<CheckedPlan<P>> {
        self.plan(caller, self.plan_id(caller, text).await?).await
    }

    /// `text` is a plan's id, or a start of that which only one of the caller's plans has.
    pub async fn plan_id(&self, caller: &Caller, text: &str) -> Result<PlanId> {
        if let Ok(id) = text.parse() {
            return Ok(id);
        }
        let mut found = self.store.read().plans_starting_with(text).await?;
        found.retain(|plan| caller.can(Permission::View, &plan.workspace));
        Ok(only_one("plan", text, found)?.id)
    }

    pub async fn plan<P: may::Needed>(&self, caller: &Caller, id: PlanId) -> Result<CheckedPlan<P>> {
        let mut db = self.store.read();
        let plan = db.plan_on_record(id).await?;
        // Whoever knows only a plan's id must not learn its workspace's name.
        let plan = plan.filter(|plan| caller.can(Permission::View, &plan.workspace)).ok_or(Refusal::NoPlan(id))?;
        if plan.is_of_deleted_workspace
            && !(P::PERMISSION == Permission::View && may_read_deleted(&mut db, caller, &plan.workspace).await?)
        {
            return Err(Refusal::NoPlan(id).into());
        }
        caller.may(P::PERMISSION, &plan.workspace)?;
        Ok(CheckedPlan { id, workspace: plan.workspace_id, caller: caller.clone(), permission: PhantomData })
    }
}

/// Whether the caller may read what is kept of a deleted workspace of this name.
pub async fn may_read_deleted(db: &mut Db, caller: &Caller, name: &str) -> Result<bool> {
    Ok(caller.can_read_deleted(name, db.workspace_named(name).await?.is_some()))
}

impl<P> Checked<P> {
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// For a plan that has just been made in this workspace. Every permission includes viewing.
    pub fn own_plan(&self, id: PlanId) -> CheckedPlan<may::View> {
        CheckedPlan { id, workspace: self.workspace.id, caller: self.caller.clone(), permission: PhantomData }
    }
}

impl<P> Deref for Checked<P> {
    type Target = Workspace;

    fn deref(&self) -> &Workspace {
        &self.workspace
    }
}

impl<P> CheckedPlan<P> {
    pub fn id(&self) -> PlanId {
        self.id
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// Every permission includes viewing.
    pub fn viewable(self) -> CheckedPlan<may::View> {
        CheckedPlan { id: self.id, workspace: self.workspace, caller: self.caller, permission: PhantomData }
    }

    pub fn workspace(&self) -> WorkspaceId {
        self.workspace
    }
}
