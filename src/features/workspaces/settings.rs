//! Checking and saving a workspace's settings.

use crate::app::App;
use crate::app::access::checked::{Checked, may};
use crate::app::error::{Error, Result};
use crate::clients::git;
use crate::config::Selection;
use crate::domain::promotion::after::is_glob;
use crate::domain::verification::verify::Verify;
use crate::domain::workspace::desired::{self, Expected};
use crate::domain::{Actor, Settings, SettingsPatch, Workspace};
use crate::edit::many::Many;
use crate::edit::{Locked, surroundings};
use crate::features::notifications;
use crate::model::{Globs, Limits, path_problem};
use crate::store::Db;
use crate::store::records::{Cluster, Repository};

const MOST_IN_A_LIST: usize = 1000;

pub async fn update(
    app: &App,
    workspace: &Checked<may::Administer>,
    patch: SettingsPatch,
    expected: &Expected,
) -> Result<Workspace> {
    // The patch may name a cluster, a repository or another workspace, which must stay until the commit.
    let mut many = Many::begin_as(app, workspace.caller()).await?;
    let mut locked = many.lock_checked(workspace).await?;
    let Workspace { name, settings, .. } = &locked.edit.workspace;
    if patch.sets_reach(settings) {
        check_permitted(workspace.caller(), name, &patch, Some(settings))?;
    }
    expected.check_settings(&locked.edit.workspace)?;
    save(&mut locked, patch, &app.limits).await?;
    let saved = locked.commit().await?;
    many.commit().await?;
    Ok(saved)
}

/// For a patch that makes a workspace, where `old` is `None`, or that says what one may reach.
pub fn check_permitted(actor: &Actor, name: &str, patch: &SettingsPatch, old: Option<&Settings>) -> Result<()> {
    if actor.may_run_server().is_err() {
        actor.team_of(name)?.check_settings(patch, old)?;
    }
    Ok(())
}

/// `locked` must be one of a `Many`.
pub(super) async fn save(locked: &mut Locked<'_>, patch: SettingsPatch, limits: &Limits) -> Result<()> {
    let tx = &mut locked.tx;
    let workspace = &locked.edit.workspace;
    let (old, new) = (&workspace.settings, patch.over(workspace.settings.clone()));
    check(old, &new, limits)?;
    let is_named_cluster = new.cluster != old.cluster && new.cluster != Settings::DEFAULT_CLUSTER;
    if is_named_cluster && tx.registry_get::<Cluster>(&new.cluster).await?.is_none() {
        return Err(Error::in_field("cluster", format!("there is no cluster named {:?}", new.cluster)));
    }
    check_move(tx, workspace, &new).await?;
    if new.source != old.source
        && let Some(source) = new.source.as_ref()
        && tx.registry_get::<Repository>(&source.repository).await?.is_none()
    {
        return Err(Error::in_field(
            "source.repository",
            format!("there is no repository named {:?}", source.repository),
        ));
    }
    if new.after != old.after {
        check_after(tx, workspace, &new).await?;
    }
    desired::save_settings(&mut locked.edit, new);
    Ok(())
}

/// A name that is there already may stay although its workspace is gone, so that the other entries can be changed.
async fn check_after(db: &mut Db, workspace: &Workspace, new: &Settings) -> Result<()> {
    let mut changed = workspace.clone();
    changed.settings = new.clone();
    let order = surroundings::load(db, vec![changed.into()]).await?;
    let mut added = new.after.iter().filter(|entry| !workspace.settings.after.contains(entry));
    if let Some(name) = added.find(|entry| !is_glob(entry) && order.get(entry).is_none()) {
        return Err(Error::in_field("after", format!("there is no workspace {name:?}")));
    }
    match order.graph().cycle_through(&workspace.name) {
        Some(entry) => {
            Err(Error::in_field("after", format!("{entry:?} makes a cycle, which leads back to {:?}", workspace.name)))
        }
        None => Ok(()),
    }
}

pub async fn check_move(db: &mut Db, workspace: &Workspace, new: &Settings) -> Result<()> {
    if new.cluster != workspace.settings.cluster
        && (workspace.apply.is_some() || db.claims(workspace.id).await?.span().is_some())
    {
        let message =
            "the cluster cannot change while the workspace manages keys or a prefix; apply a destroy plan first";
        return Err(Error::conflict("workspace_not_empty", message));
    }
    Ok(())
}

pub fn check(old: &Settings, settings: &Settings, limits: &Limits) -> Result<()> {
    // Every field is named, so that a new one cannot go unchecked by oversight.
    let Settings {
        ignore,
        sensitive,
        allowed_prefixes,
        required_approvals,
        source,
        notifications,
        verify,
        after,
        cluster: _,
        whitespace: _,
        allow_self_approval: _,
        auto_apply: _,
        on_drift: _,
    } = settings;
    let allowed = allowed_prefixes.as_deref().unwrap_or_default();
    for (field, list) in
        [("ignore", &ignore[..]), ("sensitive", sensitive), ("allowed_prefixes", allowed), ("after", after)]
    {
        if list.len() > MOST_IN_A_LIST || list.iter().any(|item| item.len() > limits.path_bytes) {
            return Err(Error::in_field(
                field,
                format!("it may have {MOST_IN_A_LIST} entries, none longer than a path"),
            ));
        }
        if let Some(item) = list.iter().find(|item| item.starts_with('/')) {
            return Err(Error::in_field(field, format!("{item:?} starts with a slash, and Consul's paths do not")));
        }
    }
    for (field, patterns) in [("ignore", ignore), ("sensitive", sensitive), ("after", after)] {
        Globs::new(patterns).map_err(|error| Error::in_field(field, error))?;
        // Such a glob would look as if it guarded keys, and guard none.
        if let Some(glob) = patterns.iter().find(|glob| glob.trim() != *glob) {
            return Err(Error::in_field(field, format!("the glob {glob:?} has whitespace at an end")));
        }
    }
    for prefix in allowed.iter().filter(|prefix| !prefix.is_empty()) {
        let problem =
            path_problem(prefix).or(prefix.contains('*').then_some("has a *, but these are prefixes, not globs"));
        problem.map_or(Ok(()), |problem| Err(Error::in_field("allowed_prefixes", format!("{prefix:?} {problem}"))))?;
    }
    if *required_approvals > 100 {
        return Err(Error::in_field("required_approvals", "it must be between 0 and 100"));
    }
    if let Some(source) = source {
        git::validate_branch(&source.branch).map_err(|error| Error::in_field("source.branch", error))?;
        Selection::new(&source.fields, limits).map_err(Error::InvalidConfig)?;
    }
    // A `verify` that an earlier release took stays valid until it is changed.
    if *verify != old.verify
        && let Some((field, problem)) = verify.as_ref().and_then(Verify::problem)
    {
        return Err(Error::in_field(format!("verify{field}"), problem));
    }
    if notifications.len() > 20 {
        return Err(Error::in_field("notifications", "it may have 20 entries"));
    }
    for (index, notification) in notifications.iter().enumerate() {
        notifications::check(notification)
            .map_err(|problem| Error::in_field(format!("notifications[{index}]"), problem))?;
    }
    Ok(())
}
