//! Changing a workspace's settings, and what follows from each.

use serde_json::json;

use super::connection::globs;
use super::edit::Edit;
use super::records::{Cluster, Job, Notification, Repository, Settings, Source, SourceStatus};
use super::{Caller, Deed, Error, Result, Service, notify};
use crate::config::Selection;
use crate::git;
use crate::model::{AutoApply, Claims, Globs, OnDrift, Whitespace, path_problem};

const MOST_IN_A_LIST: usize = 1000;

/// The fields to change. Where a setting can be null, `Some(None)` unsets it.
#[derive(Default)]
pub struct SettingsPatch {
    pub cluster: Option<String>,
    pub ignore: Option<Vec<String>>,
    pub sensitive: Option<Vec<String>>,
    pub allowed_prefixes: Option<Option<Vec<String>>>,
    pub whitespace: Option<Whitespace>,
    pub required_approvals: Option<u32>,
    pub allow_self_approval: Option<bool>,
    pub auto_apply: Option<AutoApply>,
    pub on_drift: Option<OnDrift>,
    pub source: Option<Option<Source>>,
    pub notifications: Option<Vec<Notification>>,
}

impl Service {
    pub async fn settings_update(&self, caller: &Caller, name: &str, patch: SettingsPatch) -> Result<Settings> {
        caller.may(Deed::Administer, name)?;
        let mut tx = self.store().begin().await?;
        // These say what the workspace can reach, so its own admin must not be able to widen them.
        if patch.cluster.is_some()
            || patch.allowed_prefixes.is_some()
            || patch.source.is_some()
            || patch.notifications.is_some()
        {
            caller.may_run_server()?;
            tx.registry_hold().await?;
        }
        let mut edit = self.edit_in(tx, caller, Deed::Administer, name).await?;
        edit.change_settings(patch).await?;
        Ok(edit.commit().await?.settings)
    }
}

impl Edit {
    pub(super) async fn change_settings(&mut self, patch: SettingsPatch) -> Result<()> {
        let old = self.workspace.settings.clone();
        let new = patch.over(old.clone());
        check(&new, &self.service)?;
        if new.cluster != old.cluster {
            self.leave_cluster_for(&new.cluster).await?;
        }
        if new.source != old.source {
            self.follow(new.source.as_ref()).await?;
        }
        self.workspace.settings = new.clone();

        if new.ignore != old.ignore || new.sensitive != old.sensitive {
            self.refresh_claims().await?;
        }
        if what_bears_on_the_diff(&new) != what_bears_on_the_diff(&old) {
            self.next_generation("a setting that bears on it was changed").await?;
        }
        if (new.required_approvals, new.allow_self_approval) != (old.required_approvals, old.allow_self_approval) {
            self.recount_approvals().await?;
        }
        match new.on_drift {
            OnDrift::Off => self.workspace.drift = None,
            OnDrift::Plan if old.on_drift != OnDrift::Plan && self.workspace.drift.is_some() => {
                self.plan_for_drift().await?
            }
            _ => {}
        }
        let [before, after] = [&old, &new].map(without_secrets);
        let mut changed = after;
        changed.retain(|field, value| {
            before[field] != *value || (field == "notifications" && old.notifications != new.notifications)
        });
        if !changed.is_empty() {
            self.audit("settings.update", self.workspace.name.clone(), changed.into()).await?;
        }
        Ok(())
    }

    async fn leave_cluster_for(&mut self, cluster: &str) -> Result<()> {
        if cluster != Settings::DEFAULT_CLUSTER && self.tx.registry_get::<Cluster>(cluster).await?.is_none() {
            return Err(Error::Invalid(format!("cluster: there is no cluster named {cluster:?}")));
        }
        let workspace = &mut self.workspace;
        if workspace.apply.is_some() || self.tx.claims(workspace.id).await?.span().is_some() {
            let message =
                "the cluster cannot change while the workspace manages keys or a prefix; apply a destroy plan first";
            return Err(Error::conflict("workspace_not_empty", message));
        }
        // What was done on the old cluster cannot be undone on the new one.
        workspace.last_apply = None;
        let datacenters = Vec::from_iter(std::mem::take(&mut workspace.marked));
        if !datacenters.is_empty() {
            let job = Job::Unmark { workspace: workspace.id, cluster: workspace.settings.cluster.clone(), datacenters };
            self.enqueue(job).await?;
        }
        Ok(())
    }

    async fn follow(&mut self, source: Option<&Source>) -> Result<()> {
        self.workspace.source_status = SourceStatus::default();
        self.workspace.previews.clear();
        let Some(Source { repository, .. }) = source else {
            return Ok(());
        };
        if self.tx.registry_get::<Repository>(repository).await?.is_none() {
            return Err(Error::Invalid(format!("source.repository: there is no repository named {repository:?}")));
        }
        self.enqueue(Job::Sync { repository: repository.clone() }).await
    }

    /// A new `ignore` glob cedes its paths at once, but for the keys that the state still holds there. A removed one
    /// takes nothing back until a plan has checked that it may.
    async fn refresh_claims(&mut self) -> Result<()> {
        let held = self.tx.claims(self.workspace.id).await?;
        match self.workspace.apply {
            Some(_) => Ok(self.tx.claims_put(&self.workspace, &held).await?),
            None => self.claim_state_but_for(held.ignore.patterns()).await,
        }
    }

    /// Claims what the state holds, less what the state, the settings or `ceded` ignore.
    pub(super) async fn claim_state_but_for(&mut self, ceded: &[String]) -> Result<()> {
        let workspace = &self.workspace;
        let state = self.tx.blob_or_empty(workspace.id, workspace.state).await?;
        let mut ignore = [ceded, state.ignore.patterns(), &workspace.settings.ignore].concat();
        ignore.sort();
        ignore.dedup();
        Ok(self.tx.claims_put(workspace, &Claims::ignoring(&state, globs(&ignore)?)).await?)
    }
}

impl SettingsPatch {
    fn over(self, old: Settings) -> Settings {
        Settings {
            cluster: self.cluster.unwrap_or(old.cluster),
            ignore: self.ignore.unwrap_or(old.ignore),
            sensitive: self.sensitive.unwrap_or(old.sensitive),
            allowed_prefixes: self.allowed_prefixes.unwrap_or(old.allowed_prefixes),
            whitespace: self.whitespace.unwrap_or(old.whitespace),
            required_approvals: self.required_approvals.unwrap_or(old.required_approvals),
            allow_self_approval: self.allow_self_approval.unwrap_or(old.allow_self_approval),
            auto_apply: self.auto_apply.unwrap_or(old.auto_apply),
            on_drift: self.on_drift.unwrap_or(old.on_drift),
            source: self.source.unwrap_or(old.source),
            notifications: self.notifications.unwrap_or(old.notifications),
        }
    }
}

fn what_bears_on_the_diff(settings: &Settings) -> impl PartialEq {
    let Settings { cluster, ignore, sensitive, allowed_prefixes, whitespace, source, .. } = settings;
    (cluster, ignore, sensitive, allowed_prefixes, whitespace, source)
}

fn check(settings: &Settings, service: &Service) -> Result<()> {
    let invalid = |field: &str, problem: String| Error::Invalid(format!("{field}: {problem}"));
    let allowed = settings.allowed_prefixes.as_deref().unwrap_or_default();
    for (field, list) in
        [("ignore", &settings.ignore[..]), ("sensitive", &settings.sensitive), ("allowed_prefixes", allowed)]
    {
        if list.len() > MOST_IN_A_LIST || list.iter().any(|item| item.len() > service.limits().path_bytes) {
            return Err(invalid(field, format!("it may have {MOST_IN_A_LIST} entries, none longer than a path")));
        }
        if let Some(item) = list.iter().find(|item| item.starts_with('/')) {
            return Err(invalid(field, format!("{item:?} starts with a slash, and Consul's paths do not")));
        }
    }
    for (field, patterns) in [("ignore", &settings.ignore), ("sensitive", &settings.sensitive)] {
        Globs::new(patterns).map_err(|error| invalid(field, error.to_string()))?;
        // Such a glob would look as if it guarded keys, and guard none.
        if let Some(glob) = patterns.iter().find(|glob| glob.trim() != *glob) {
            return Err(invalid(field, format!("the glob {glob:?} has whitespace at an end")));
        }
    }
    for prefix in allowed {
        let problem =
            path_problem(prefix).or(prefix.contains('*').then_some("has a *, but these are prefixes, not globs"));
        problem.map_or(Ok(()), |problem| Err(invalid("allowed_prefixes", format!("{prefix:?} {problem}"))))?;
    }
    if settings.required_approvals > 100 {
        return Err(invalid("required_approvals", "it must be between 0 and 100".to_owned()));
    }
    if let Some(source) = &settings.source {
        git::validate_branch(&source.branch).map_err(|error| invalid("source.branch", error.to_string()))?;
        Selection::new(&source.fields, service.limits()).map_err(Error::InvalidConfig)?;
    }
    if settings.notifications.len() > 20 {
        return Err(invalid("notifications", "it may have 20 entries".to_owned()));
    }
    for (index, notification) in settings.notifications.iter().enumerate() {
        notify::check(notification).map_err(|problem| invalid(&format!("notifications[{index}]"), problem))?;
    }
    Ok(())
}

fn without_secrets(settings: &Settings) -> serde_json::Map<String, serde_json::Value> {
    let mut fields = json!(settings).as_object().cloned().unwrap_or_default();
    fields["notifications"] = settings.notifications.iter().map(Notification::host).collect();
    fields
}
