//! Making, listing, freezing and deleting workspaces.

use std::collections::BTreeSet;

use jiff::Timestamp;
use uuid::Uuid;

use super::editor::{Editor, Locked};
use super::names::{check_comment, check_name};
use super::source::Gatherer;
use super::{
    Caller, Checked, Error, Page, PageRequest, Result, Upload, compute, configs, may, order, policies, settings,
};
use crate::domain::blockers::{self, Blocker};
use crate::domain::removal::{Dependents, Removal};
use crate::domain::window::{self, InForce};
use crate::domain::{Event, Permission, Plan, SettingsPatch, Standing, Workspace, WorkspaceId, lock};
use crate::model::Limits;
use crate::store::{Db, Store, Tx};

pub struct Workspaces {
    pub(super) store: Store,
    pub(super) editor: Editor,
    pub(super) gatherer: Gatherer,
    pub(super) limits: Limits,
}

pub struct WorkspaceView {
    pub workspace: Workspace,
    pub latest_plan: Option<Plan>,
    /// The newest plan that waits for a person. It need not be the latest.
    pub open_plan: Option<Plan>,
    pub standing: Standing,
    /// Those of the open plan, or else those that the next plan would meet.
    pub blockers: Vec<Blocker>,
    /// That of a policy. The workspace's own lock is apart from it.
    pub freeze: Option<InForce>,
}

impl Workspaces {
    pub async fn create(
        &self,
        caller: &Caller,
        name: &str,
        patch: SettingsPatch,
        config: Option<Upload>,
    ) -> Result<WorkspaceView> {
        caller.may_run_server()?;
        check_name("workspace", name)?;
        let config = match config {
            Some(upload) => Some(self.gatherer.upload(name, &Default::default(), upload).await?),
            None => None,
        };
        if let Some(config) = &config {
            config.compiled.check_prefixes(&Default::default()).map_err(Error::InvalidConfig)?;
        }
        let mut tx = self.store.begin().await?;
        tx.registry_lock().await?;
        let mut locked = insert(&self.editor, tx, caller, name).await?;
        settings::save(&mut locked, patch, &self.limits).await?;
        if let Some(config) = config {
            locked.edit.workspace.check_no_source("a configuration")?;
            configs::save(&mut locked, &config, None, caller.can_vouch()).await?;
        }
        locked.edit.workspace.settings_version = 1;
        self.view_of(caller, locked.commit().await?).await
    }

    pub async fn view(&self, workspace: &Checked<may::View>) -> Result<WorkspaceView> {
        self.view_of(workspace.caller(), Workspace::clone(workspace)).await
    }

    /// Those that the caller may see and whose name holds `search`, in order of name.
    pub async fn list(&self, caller: &Caller, search: &str, page: &PageRequest) -> Result<Page<WorkspaceView>> {
        let search = search.to_lowercase();
        let is_wanted = |name: &str| caller.can(Permission::View, name) && name.to_lowercase().contains(&search);
        let (mut wanted, mut after) = (Vec::new(), page.after_name().to_owned());
        while wanted.len() < page.to_fetch() {
            let workspaces = self.store.read().workspaces_after(&after, page.to_fetch().max(100)).await?;
            let Some(last) = workspaces.last() else { break };
            after = last.name.clone();
            wanted.extend(workspaces.into_iter().filter(|workspace| is_wanted(&workspace.name)));
        }
        let total =
            async { Ok(self.store.read().workspace_names().await?.iter().filter(|name| is_wanted(name)).count()) };
        let Page { items: workspaces, next, place } =
            page.fill_named(wanted, |workspace| &workspace.name).counted(total).await?;
        Ok(Page { items: self.views_of(caller, workspaces).await?, next, place })
    }

    /// Each workspace's name, and whether it is kept from any path.
    pub async fn confinements(&self, caller: &Caller) -> Result<Vec<(String, bool)>> {
        caller.may_run_server()?;
        let all = self.store.read().workspaces_after("", usize::MAX).await?.into_iter();
        Ok(all.map(|workspace| (workspace.name, !workspace.settings.allows_every_path())).collect())
    }

    /// It deletes no managed key, and needs no Consul: a job removes the markers later.
    pub async fn delete(&self, workspace: &Checked<may::Administer>, forget: bool) -> Result<Dependents> {
        let mut tx = self.store.begin().await?;
        tx.registry_lock().await?;
        let removal = removal_of(&mut tx, [workspace.name.clone()].into()).await?;
        let locked = self.editor.workspace_in(tx, workspace).await?;
        let dependents = removal.dependents_of(&locked.edit.workspace)?;
        remove(locked, &dependents, forget).await?.commit().await?;
        Ok(dependents)
    }

    /// What `delete` would answer about the stages after the workspace.
    pub async fn dependents(&self, workspace: &Checked<may::Administer>) -> Result<Dependents> {
        Ok(removal_of(&mut self.store.read(), [workspace.name.clone()].into()).await?.dependents_of(workspace)?)
    }

    pub async fn freeze(&self, workspace: &Checked<may::Freeze>, reason: String) -> Result<Workspace> {
        check_comment("reason", &reason)?;
        if reason.trim().is_empty() {
            return Err(Error::Invalid("reason is empty; say why, for whoever finds the workspace locked".to_owned()));
        }
        let mut locked = self.editor.workspace(workspace).await?;
        lock::freeze(&mut locked.edit, reason)?;
        locked.commit().await
    }

    pub async fn unfreeze(&self, workspace: &Checked<may::Freeze>) -> Result<()> {
        let mut locked = self.editor.workspace(workspace).await?;
        lock::unfreeze(&mut locked.edit);
        locked.commit().await.map(drop)
    }

    async fn view_of(&self, caller: &Caller, workspace: Workspace) -> Result<WorkspaceView> {
        Ok(self.views_of(caller, vec![workspace]).await?.remove(0))
    }

    async fn views_of(&self, caller: &Caller, workspaces: Vec<Workspace>) -> Result<Vec<WorkspaceView>> {
        let mut db = self.store.read();
        let unfinished =
            db.plans_unfinished_in(&Vec::from_iter(workspaces.iter().map(|workspace| workspace.id))).await?;
        let open_in = |workspace: &Workspace| {
            let open = unfinished.iter().filter(|plan| plan.workspace_id == workspace.id && plan.status.is_open());
            open.max_by_key(|plan| plan.created_at)
        };
        // The order has nothing to say of a workspace that has nothing to apply.
        let waiting =
            workspaces.iter().filter(|workspace| !workspace.is_desired_applied() || open_in(workspace).is_some());
        let waiting = waiting.cloned().collect();
        let around = order::surroundings(&mut db, waiting, &Vec::from_iter(&unfinished)).await?;

        let now = Timestamp::now();
        let mut views = Vec::new();
        for workspace in workspaces {
            let mut latest_plan = unfinished.iter().find(|plan| Some(plan.id) == workspace.latest_plan).cloned();
            if let (None, Some(id)) = (&latest_plan, workspace.latest_plan) {
                latest_plan = db.plan(id).await?;
            }
            let open_plan = open_in(&workspace).cloned();
            let blockers = blockers::of_workspace(&workspace, open_plan.as_ref(), &around, now);
            let blockers = Vec::from_iter(blockers.into_iter().map(|blocker| blocker.seen_by(caller)));
            let standing = Standing::of(&workspace, latest_plan.as_ref(), open_plan.as_ref(), &blockers);
            let freeze = window::in_force(&workspace.policies, now);
            views.push(WorkspaceView { workspace, latest_plan, open_plan, standing, blockers, freeze });
        }
        Ok(views)
    }
}

pub(super) async fn removal_of(db: &mut Db, names: BTreeSet<String>) -> Result<Removal> {
    let all = db.workspaces_after("", usize::MAX).await?;
    compute(move || Removal::new(all, &names)).await
}

/// The registry must be locked.
pub(super) async fn insert(editor: &Editor, mut tx: Tx, caller: &Caller, name: &str) -> Result<Locked> {
    let mut workspace = Workspace::new(WorkspaceId(Uuid::new_v4()), name.to_owned(), Timestamp::now());
    workspace.policies = policies::covers_of(&mut tx, name).await?;
    if !tx.workspace_insert(&workspace).await? {
        return Err(Error::conflict("workspace_exists", format!("there is a workspace named {name:?} already")));
    }
    let mut locked = editor.locked(tx, workspace, &caller.subject).await?;
    locked.edit.record(Event::WorkspaceCreated);
    Ok(locked)
}

pub(super) async fn remove(mut locked: Locked, dependents: &Dependents, forget: bool) -> Result<Tx> {
    let Workspace { id, key_count, apply, .. } = &locked.edit.workspace.clone();
    if apply.as_ref().is_some_and(|apply| !apply.abandoned) {
        return Err(Error::conflict("workspace_locked", "an apply is running; wait for it, or cancel it"));
    }
    if !forget && (*key_count > 0 || apply.is_some()) {
        let holds =
            if *key_count > 0 { format!("manages {key_count} keys") } else { "may have written keys".to_owned() };
        let message = format!(
            "the workspace {holds}; apply a destroy plan first, or pass forget=true (--forget) to leave them in Consul"
        );
        return Err(Error::conflict("workspace_not_empty", message));
    }
    let dependents = dependents.blocked.union(&dependents.released).cloned().collect();
    locked.edit.record(Event::WorkspaceDeleted { dependents });
    let mut tx = locked.into_tx().await?;
    tx.workspace_delete(*id).await?;
    Ok(tx)
}
