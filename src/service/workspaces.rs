//! Making, listing, freezing and deleting workspaces.

use jiff::Timestamp;
use serde_json::json;

use super::edit::Edit;
use super::records::{Freeze, Job, Plan, Workspace};
use super::{Caller, Deed, Error, Page, PageRequest, Result, Service, SettingsPatch, Upload};
use crate::model::{Status, SyncStatus};

pub struct WorkspaceView {
    pub workspace: Workspace,
    pub latest_plan: Option<Plan>,
    pub sync_status: SyncStatus,
}

impl Service {
    pub async fn workspace_create(
        &self,
        caller: &Caller,
        name: &str,
        settings: SettingsPatch,
        config: Option<Upload>,
    ) -> Result<WorkspaceView> {
        caller.may_run_server()?;
        check_name("workspace", name)?;
        let config = match config {
            Some(upload) => Some(self.prepare_config(upload).await?),
            None => None,
        };
        let mut tx = self.store().begin().await?;
        tx.registry_hold().await?;
        let workspace = Workspace::new(name.to_owned());
        if !tx.workspace_insert(&workspace).await? {
            return Err(Error::conflict("workspace_exists", format!("there is a workspace named {name:?} already")));
        }
        let mut edit = Edit::new(self, tx, workspace, &caller.subject);
        edit.audit("workspace.create", name, json!({})).await?;
        edit.change_settings(settings).await?;
        if let Some(config) = config {
            edit.check_no_source("a configuration")?;
            edit.save_config(&config, None).await?;
        }
        self.view(edit.commit().await?).await
    }

    pub async fn workspace(&self, caller: &Caller, name: &str) -> Result<WorkspaceView> {
        self.view(self.find_workspace(caller, Deed::View, name).await?).await
    }

    /// Those that the caller may see and whose name holds `search`, in order of name.
    pub async fn workspaces(&self, caller: &Caller, search: &str, page: &PageRequest) -> Result<Page<WorkspaceView>> {
        let search = search.to_lowercase();
        let is_wanted = |workspace: &Workspace| {
            caller.can(Deed::View, &workspace.name) && workspace.name.to_lowercase().contains(&search)
        };
        let (mut wanted, mut after) = (Vec::new(), page.after_name().to_owned());
        while wanted.len() < page.to_fetch() {
            let workspaces = self.store().read().workspaces_after(&after, page.to_fetch().max(100)).await?;
            let Some(last) = workspaces.last() else { break };
            after = last.name.clone();
            wanted.extend(workspaces.into_iter().filter(is_wanted));
        }
        let Page { items: workspaces, next } = page.fill_named(wanted, |workspace| &workspace.name);
        let mut items = Vec::new();
        for workspace in workspaces {
            items.push(self.view(workspace).await?);
        }
        Ok(Page { items, next })
    }

    /// It deletes no managed key, and needs no Consul: a job removes the markers later.
    pub async fn workspace_delete(&self, caller: &Caller, name: &str, forget: bool) -> Result<()> {
        let mut edit = self.edit(caller, Deed::Administer, name).await?;
        let Workspace { id, key_count, apply, marked, settings, .. } = edit.workspace.clone();
        if apply.as_ref().is_some_and(|apply| !apply.abandoned) {
            return Err(Error::conflict("workspace_locked", "an apply is running; wait for it, or cancel it"));
        }
        if !forget && (key_count > 0 || apply.is_some()) {
            let holds =
                if key_count > 0 { format!("manages {key_count} keys") } else { "may have written keys".to_owned() };
            let message = format!(
                "the workspace {holds}; apply a destroy plan first, or pass forget=true (--forget) to leave them in Consul"
            );
            return Err(Error::conflict("workspace_not_empty", message));
        }
        if !marked.is_empty() {
            edit.enqueue(Job::Unmark { workspace: id, cluster: settings.cluster, datacenters: Vec::from_iter(marked) })
                .await?;
        }
        edit.audit("workspace.delete", name, json!({"keys_left": key_count})).await?;
        edit.tx.workspace_delete(id).await?;
        edit.commit().await.map(drop)
    }

    /// Keeps applies from starting. One that is running goes on.
    pub async fn freeze(&self, caller: &Caller, name: &str, reason: String) -> Result<Workspace> {
        let mut edit = self.edit(caller, Deed::Freeze, name).await?;
        check_comment("reason", &reason)?;
        if reason.trim().is_empty() {
            return Err(Error::Invalid("reason is empty; say why, for whoever finds the workspace frozen".to_owned()));
        }
        if let Some(freeze) = edit.workspace.freeze.as_ref().filter(|freeze| freeze.holder != caller.subject) {
            return Err(frozen(freeze));
        }
        edit.freeze(reason).await?;
        edit.commit().await
    }

    pub async fn unfreeze(&self, caller: &Caller, name: &str) -> Result<()> {
        let mut edit = self.edit(caller, Deed::Freeze, name).await?;
        if let Some(freeze) = edit.workspace.freeze.take() {
            edit.audit("lock.delete", name, json!({"holder": freeze.holder})).await?;
        }
        edit.commit().await.map(drop)
    }

    pub(super) async fn view(&self, workspace: Workspace) -> Result<WorkspaceView> {
        let latest_plan = match workspace.latest_plan {
            Some(id) => self.store().read().plan(id).await?,
            None => None,
        };
        let mut status = latest_plan.as_ref().map(|plan| plan.status);
        // An earlier plan may have been applied since the newest one was made.
        let last_apply = workspace.last_apply.as_ref().zip(latest_plan.as_ref());
        if let Some((apply, _)) =
            last_apply.filter(|(apply, latest)| apply.plan != latest.id && !latest.status.is_open())
        {
            let applied = self.store().read().plan(apply.plan).await?.map(|plan| plan.status);
            let is_resolved = status == Some(Status::NoChanges);
            status = if applied == Some(Status::Failed) && !is_resolved { applied } else { status };
        }
        let sync_status = match status {
            _ if workspace.apply.as_ref().is_some_and(|apply| !apply.abandoned) => SyncStatus::Applying,
            _ if !workspace.source_status.errors.is_empty() || workspace.apply.is_some() => SyncStatus::Failing,
            Some(Status::Errored | Status::Failed) => SyncStatus::Failing,
            Some(Status::Planned | Status::Approved) => SyncStatus::WaitingForApproval,
            _ if latest_plan.as_ref().is_some_and(Plan::is_behind) => SyncStatus::Failing,
            _ if workspace.drift.is_some() => SyncStatus::Drifted,
            _ => SyncStatus::InSync,
        };
        Ok(WorkspaceView { workspace, latest_plan, sync_status })
    }
}

impl Edit {
    pub(super) async fn freeze(&mut self, reason: String) -> Result<()> {
        self.audit("lock.put", self.workspace.name.clone(), json!({"reason": reason})).await?;
        self.workspace.freeze = Some(Freeze { holder: self.subject.clone(), reason, since: Timestamp::now() });
        Ok(())
    }
}

pub(super) fn frozen(freeze: &Freeze) -> Error {
    Error::conflict("workspace_locked", format!("{} has frozen the workspace: {}", freeze.holder, freeze.reason))
}

/// Names go into URLs, file names and commit statuses as they are.
pub(super) fn check_name(kind: &str, name: &str) -> Result<()> {
    let is_valid = name.len() <= 100
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if !is_valid {
        return Err(Error::Invalid(format!(
            "a {kind}'s name has 1 to 100 letters, digits, dots, dashes and underscores, and starts with a letter or digit"
        )));
    }
    Ok(())
}

pub(super) fn check_comment(field: &str, text: &str) -> Result<()> {
    const MOST_BYTES: usize = 10_000;
    if text.len() > MOST_BYTES {
        return Err(Error::Invalid(format!("{field} is longer than {MOST_BYTES} bytes")));
    }
    Ok(())
}
