//! Making, listing, locking and deleting workspaces.

pub mod confinement;
pub mod json;
pub mod pages;
pub mod renaming;
pub mod routes;
pub mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

use super::{configs, history, policies};
use crate::app::App;
use crate::app::access::Caller;
use crate::app::access::checked::{Checked, may};
use crate::app::compute::compute;
use crate::app::configs::compiler::Upload;
use crate::app::error::{Error, Result};
use crate::app::names::{check_comment, check_name};
use crate::app::paging::{Page, PageRequest};
use crate::domain::access::team::{self, Team};
use crate::domain::apply::blocker::Blocker;
use crate::domain::apply::blockers;
use crate::domain::policy::freeze::InForce;
use crate::domain::promotion::removal::{Dependents, Removal};
use crate::domain::workspace::{lock, naming};
use crate::domain::{Event, Permission, Plan, Refusal, SettingsPatch, Standing, Workspace, WorkspaceId, policy};
use crate::edit::many::Many;
use crate::edit::{self, Locked, surroundings};
use crate::model::SyncStatus;
use crate::store::Db;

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

#[derive(Clone, Copy, Default)]
pub struct Deletion {
    /// It goes although it manages keys, which stay in Consul.
    pub forget: bool,
    /// Its applied plans and its keys' history go too.
    pub purge: bool,
}

pub async fn create(
    app: &App,
    caller: &Caller,
    name: &str,
    patch: SettingsPatch,
    config: Option<Upload>,
) -> Result<WorkspaceView> {
    settings::check_permitted(caller, name, &patch, None)?;
    check_name("workspace", name)?;
    let config = match config {
        Some(upload) => Some(app.gatherer.upload(name, &Default::default(), upload).await?),
        None => None,
    };
    if let Some(config) = &config {
        config.compiled.check_prefixes(&Default::default()).map_err(Error::InvalidConfig)?;
    }
    let mut many = Many::begin_as(app, caller).await?;
    let mut locked = insert(&mut many, name).await?;
    settings::save(&mut locked, patch, &app.limits).await?;
    if let Some(config) = config {
        locked.edit.workspace.check_no_source("a configuration")?;
        configs::save(&mut locked, &config, None, caller.can_vouch()).await?;
    }
    locked.edit.workspace.settings_version = 1;
    let workspace = locked.commit().await?;
    many.commit().await?;
    view_of(app, caller, workspace).await
}

async fn get(app: &App, workspace: &Checked<may::View>) -> Result<WorkspaceView> {
    view_of(app, workspace.caller(), Workspace::clone(workspace)).await
}

/// Those that the caller may see and whose name holds `search`, in order of name.
async fn list(app: &App, caller: &Caller, search: &str, page: &PageRequest) -> Result<Page<WorkspaceView>> {
    let search = search.to_lowercase();
    let is_wanted = |name: &str| caller.can(Permission::View, name) && name.to_lowercase().contains(&search);
    let mut wanted = Vec::new();
    let mut after = page.after_name().to_owned();
    while wanted.len() < page.to_fetch() {
        let workspaces = app.store.read().workspaces_after(&after, page.to_fetch().max(100)).await?;
        let Some(last) = workspaces.last() else { break };
        after = last.name.clone();
        wanted.extend(workspaces.into_iter().filter(|workspace| is_wanted(&workspace.name)));
    }
    let total = async { Ok(app.store.read().workspace_names().await?.iter().filter(|name| is_wanted(name)).count()) };
    let Page { items: workspaces, next, place } =
        page.fill_named(wanted, |workspace| &workspace.name).counted(total).await?;
    Ok(Page { items: views_of(app, caller, workspaces).await?, next, place })
}

/// As [`list`], but only those of one status. That is not stored, so it has to look at them all.
async fn list_by_status(
    app: &App,
    caller: &Caller,
    search: &str,
    status: SyncStatus,
    page: &PageRequest,
) -> Result<Page<WorkspaceView>> {
    let search = search.to_lowercase();
    let mut all = app.store.read().workspaces_after("", usize::MAX).await?;
    all.retain(|it| caller.can(Permission::View, &it.name) && it.name.to_lowercase().contains(&search));
    let mut views = views_of(app, caller, all).await?;
    // A drifted workspace may have a status that matters more.
    views.retain(|it| it.standing.status == status || (status == SyncStatus::Drifted && it.workspace.drift.is_some()));
    Ok(page.of(views))
}

/// By cluster, the caller's workspaces whose drift includes their markers.
async fn without_markers(app: &App, caller: &Caller) -> Result<BTreeMap<String, Vec<String>>> {
    let mut lost: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, cluster) in app.store.read().workspaces_lacking_markers().await? {
        if caller.can(Permission::View, &name) {
            lost.entry(cluster).or_default().push(name);
        }
    }
    Ok(lost)
}

/// Each workspace's name, and whether it is kept from any path.
pub async fn confinements(app: &App, caller: &Caller) -> Result<Vec<(String, bool)>> {
    caller.may_run_server()?;
    let all = app.store.read().workspaces_after("", usize::MAX).await?.into_iter();
    Ok(all.map(|workspace| (workspace.name, !workspace.settings.allows_every_path())).collect())
}

/// It deletes no managed key, and needs no Consul: a job removes the markers later.
async fn delete(app: &App, workspace: &Checked<may::Administer>, deletion: Deletion) -> Result<Dependents> {
    if deletion.purge {
        workspace.caller().may_run_server()?;
    }
    let mut many = Many::begin(app, &workspace.caller().subject).await?;
    if let Some(now) = many.tx.workspace_lock(workspace.id).await?
        && deletion.forget
        && (now.key_count > 0 || now.apply.is_some())
    {
        naming::check_leaves_no_policy_behind(&now, workspace.caller(), Timestamp::now())?;
    }
    let removal = removal_of(&mut many.tx, [workspace.name.clone()].into()).await?;
    let dependents = remove(&mut many, workspace, &removal, deletion).await?;
    many.commit().await?;
    Ok(dependents)
}

/// What `delete` would answer about the stages after the workspace.
async fn dependents_of(app: &App, workspace: &Checked<may::Administer>) -> Result<Dependents> {
    Ok(removal_of(&mut app.store.read(), [workspace.name.clone()].into()).await?.dependents_of(workspace)?)
}

async fn lock(app: &App, workspace: &Checked<may::Lock>, reason: String) -> Result<Workspace> {
    check_comment("reason", &reason)?;
    if reason.trim().is_empty() {
        return Err(Error::field("reason", "is empty; say why, for whoever finds the workspace locked"));
    }
    let mut locked = edit::lock_workspace(app, workspace).await?;
    lock::take(&mut locked.edit, reason)?;
    locked.commit().await
}

async fn unlock(app: &App, workspace: &Checked<may::Lock>) -> Result<()> {
    let mut locked = edit::lock_workspace(app, workspace).await?;
    lock::release(&mut locked.edit);
    locked.commit().await.map(drop)
}

async fn view_of(app: &App, caller: &Caller, workspace: Workspace) -> Result<WorkspaceView> {
    Ok(views_of(app, caller, vec![workspace]).await?.remove(0))
}

pub async fn views_of(app: &App, caller: &Caller, workspaces: Vec<Workspace>) -> Result<Vec<WorkspaceView>> {
    let mut db = app.store.read();
    let unfinished = db.plans_unfinished_in(&Vec::from_iter(workspaces.iter().map(|workspace| workspace.id))).await?;
    let unfinished = Vec::from_iter(unfinished.iter().map(Arc::as_ref));
    let mut open = Vec::from_iter(unfinished.iter().copied().filter(|plan| plan.status.is_open()));
    open.sort_by_key(|plan| plan.created_at);
    let newest_open: BTreeMap<WorkspaceId, &Plan> = open.into_iter().map(|plan| (plan.workspace_id, plan)).collect();
    let open_in = |workspace: &Workspace| newest_open.get(&workspace.id).copied();
    let latest =
        db.plans_among(&Vec::from_iter(workspaces.iter().filter_map(|workspace| workspace.latest_plan))).await?;
    let mut latest: BTreeMap<WorkspaceId, Arc<Plan>> =
        latest.into_iter().map(|plan| (plan.workspace_id, plan)).collect();
    // The order has nothing to say of a workspace that has nothing to apply.
    let waiting = workspaces.iter().filter(|workspace| !workspace.is_desired_applied() || open_in(workspace).is_some());
    let waiting = waiting.cloned().map(Arc::new).collect();
    let around = surroundings::surroundings(&mut db, waiting, &unfinished).await?;

    let now = Timestamp::now();
    let mut views = Vec::new();
    for workspace in workspaces {
        let latest_plan = latest.remove(&workspace.id).map(Arc::unwrap_or_clone);
        let open_plan = open_in(&workspace).cloned();
        let blockers = blockers::of_workspace(&workspace, open_plan.as_ref(), &around, now);
        let blockers = Vec::from_iter(blockers.into_iter().map(|blocker| blocker.seen_by(caller)));
        let standing = Standing::of(&workspace, latest_plan.as_ref(), open_plan.as_ref(), &blockers);
        let freeze = policy::in_force(&workspace.policies, now);
        views.push(WorkspaceView { workspace, latest_plan, open_plan, standing, blockers, freeze });
    }
    Ok(views)
}

pub async fn removal_of(db: &mut Db, names: BTreeSet<String>) -> Result<Removal> {
    let all = db.workspaces_after("", usize::MAX).await?;
    compute(move || Removal::new(all, &names)).await
}

pub async fn insert<'a>(many: &'a mut Many, name: &str) -> Result<Locked<'a>> {
    let mut workspace = Workspace::new(WorkspaceId(Uuid::new_v4()), name.to_owned(), Timestamp::now());
    workspace.policies = policies::covers_of(&mut many.tx, name).await?;
    workspace.team = team::claiming(&many.tx.registry_all::<Team>().await?, name)?.map(Team::membership);
    if !many.tx.workspace_insert(&workspace).await? {
        return Err(Error::conflict("workspace_exists", format!("there is a workspace named {name:?} already")));
    }
    let mut locked = many.edit(workspace).await?;
    locked.edit.record(Event::WorkspaceCreated);
    Ok(locked)
}

pub async fn remove(many: &mut Many, seen: &Workspace, removal: &Removal, deletion: Deletion) -> Result<Dependents> {
    let mut locked = many
        .lock(seen.id)
        .await?
        .filter(|locked| locked.edit.workspace.name == seen.name)
        .ok_or_else(|| Refusal::NoWorkspace(seen.name.clone()))?;
    let dependents = removal.dependents_of(&locked.edit.workspace)?;
    locked.edit.workspace.check_no_steps_under_way()?;
    let Workspace { key_count, apply, .. } = &locked.edit.workspace.clone();
    if apply.as_ref().is_some_and(|apply| !apply.abandoned) {
        return Err(Error::conflict("workspace_locked", "an apply is running; wait for it, or cancel it"));
    }
    if !deletion.forget && (*key_count > 0 || apply.is_some()) {
        let holds =
            if *key_count > 0 { format!("manages {key_count} keys") } else { "may have written keys".to_owned() };
        let message = format!(
            "the workspace {holds}; apply a destroy plan first, or pass forget=true (--forget) to leave them in Consul"
        );
        return Err(Error::conflict("workspace_not_empty", message));
    }
    let names = dependents.blocked.union(&dependents.released).cloned().collect();
    locked.edit.record(Event::WorkspaceDeleted { dependents: names });
    let workspace = locked.commit().await?;
    if deletion.purge {
        history::erase_whole(many, &workspace).await?;
    } else {
        history::keep_remains(&mut many.tx, &workspace).await?;
    }
    Ok(dependents)
}
