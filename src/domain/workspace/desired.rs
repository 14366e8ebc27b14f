//! Changing what a workspace is meant to be: its configuration, its variables and its settings.

use std::collections::BTreeSet;

use crate::domain::sets::Share;
use crate::domain::{
    Blob, Commit, ConfigVersion, Edit, Event, ModuleCommit, Refusal, Settings, SourceStatus, Variables, Workspace,
};
use crate::model::{Document, Format, OnDrift};

/// The versions that a save is meant for. One that finds another would undo what its author has not seen.
#[derive(Clone, Default)]
pub enum Expected {
    #[default]
    Anything,
    /// Any version, as long as there is one.
    Existing,
    /// None at all, so the save must make something new.
    Absent,
    /// Version 0 stands for none.
    OneOf(Vec<u64>),
}

impl Expected {
    pub fn check_config(&self, workspace: &Workspace) -> Result<(), Refusal> {
        match &workspace.config {
            config if self.admits(config.as_ref().map_or(0, |config| config.version)) => Ok(()),
            Some(ConfigVersion { created_by, version, .. }) => {
                Err(Refusal::Outdated(format!("{created_by} saved version {version} while you were editing")))
            }
            None => Err(Refusal::Outdated("the workspace has no configuration yet".to_owned())),
        }
    }

    pub fn check_settings(&self, workspace: &Workspace) -> Result<(), Refusal> {
        match workspace.settings_version {
            version if self.admits(version) => Ok(()),
            version => Err(Refusal::Outdated(format!(
                "the settings were changed while you were editing, and are now at version {version}"
            ))),
        }
    }

    /// `version` is 0 if there is no such resource.
    pub fn check_resource(&self, noun: &str, name: &str, version: u64) -> Result<(), Refusal> {
        match self {
            _ if self.admits(version) => Ok(()),
            Self::Absent => Err(Refusal::Exists(format!("the {noun} {name:?} exists already"))),
            _ => Err(Refusal::Outdated(format!("the {noun} was changed while you were editing"))),
        }
    }

    fn admits(&self, version: u64) -> bool {
        match self {
            Self::Anything => true,
            Self::Existing => version > 0,
            Self::Absent => version == 0,
            Self::OneOf(versions) => versions.contains(&version),
        }
    }
}

/// Returns the new version, or `None` if the workspace has this very content already.
pub fn save_config(
    edit: &mut Edit,
    document: Blob<Document>,
    format: Format,
    commit: Option<Commit>,
    modules: Vec<ModuleCommit>,
) -> Option<ConfigVersion> {
    let current = edit.workspace.config.as_ref();
    if current.is_some_and(|current| current.document == document) {
        return None;
    }
    let version = current.map_or(1, |current| current.version + 1);
    let created_by = edit.subject.clone();
    let created_at = edit.now;
    let config = ConfigVersion {
        version,
        format: format.to_string(),
        document,
        created_by,
        created_at,
        commit,
        modules,
        is_vouched: false,
    };
    edit.workspace.config = Some(config.clone());
    edit.workspace.generation += 1;
    edit.workspace.editors.insert(edit.subject.clone(), edit.workspace.generation);
    edit.record(Event::ConfigSaved);
    Some(config)
}

/// `all` are the variables once `name` is set, or deleted if it has no `sensitive`.
pub fn save_variable(edit: &mut Edit, all: Option<Blob<Variables>>, name: &str, sensitive: Option<bool>) {
    let workspace = &mut edit.workspace;
    let name = name.to_owned();
    workspace.variables = all;
    workspace.generation += 1;
    workspace.editors.insert(edit.subject.clone(), workspace.generation);
    workspace.variable_editors.insert(name.clone(), (edit.subject.clone(), workspace.generation));
    edit.record(match sensitive {
        Some(sensitive) => Event::VariableSet { name, sensitive },
        None => Event::VariableDeleted { name },
    });
}

pub fn save_settings(edit: &mut Edit, new: Settings) {
    let workspace = &mut edit.workspace;
    if new == workspace.settings {
        return;
    }
    let old = std::mem::replace(&mut workspace.settings, new);
    let new = &workspace.settings;
    workspace.settings_version += 1;
    workspace.generation += u64::from(new.gives_other_diffs_than(&old));
    if old.ignore.iter().any(|glob| !new.ignore.contains(glob)) {
        workspace.uncovered_at = workspace.generation;
    }
    if new.cluster != old.cluster {
        // What was done on the old cluster cannot be undone on the new one.
        workspace.last_apply = None;
        workspace.applied = None;
        workspace.reverted = None;
        workspace.written_to.clear();
        workspace.promotion.baseline = Default::default();
        workspace.promotion.datacenters.clear();
        workspace.reach.applied_script = None;
    }
    if new.source != old.source {
        workspace.source_status = SourceStatus::default();
        workspace.previews.clear();
        workspace.reach.has_teams_source = workspace.team.is_some();
    }
    if new.on_drift == OnDrift::Off {
        workspace.drift = None;
    }
    if new.on_drift == OnDrift::Off || new.cluster != old.cluster {
        workspace.unreadable = None;
    }
    edit.record(Event::SettingsChanged { old: Box::new(old) });
}

/// The cluster's name now stands for another address, datacenter or limit.
pub fn note_cluster_change(edit: &mut Edit) {
    edit.workspace.generation += 1;
    edit.record(Event::ClusterChanged);
}

/// The edit's subject has changed `set`, after which the workspace's share is `new`. Returns whether that bears on it.
pub fn follow_set(edit: &mut Edit, set: &str, new: Share) -> bool {
    let workspace = &mut edit.workspace;
    let old = std::mem::replace(&mut workspace.share, new).taken;
    let new = &workspace.share.taken;
    let names: BTreeSet<String> =
        old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).cloned().collect();
    if names.is_empty() {
        return false;
    }
    // These may now come from another place in Vault.
    workspace.vault_reading.values.retain(|name, _| !names.contains(name));
    workspace.generation += 1;
    workspace.editors.insert(edit.subject.clone(), workspace.generation);
    let editor = (edit.subject.clone(), workspace.generation);
    workspace.variable_editors.extend(names.iter().map(|name| (name.clone(), editor.clone())));
    edit.record(Event::SetChanged { set: set.to_owned(), names });
    true
}
