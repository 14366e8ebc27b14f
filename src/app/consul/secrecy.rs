//! Takes sensitive values out before they leave the service, so that no page or route can show one by mistake.

use std::collections::{BTreeSet, HashMap};

use super::connection::globs;
use crate::app::error::Result;
use crate::domain::{Settings, Workspace, WorkspaceId};
use crate::model::{Change, Claims, Diagnostic, Globs, Key, OutputChange, StateKey};
use crate::store::Store;

/// A change whose bytes are empty if it is sensitive.
pub struct ShownChange {
    pub change: Change,
    pub whitespace_only: bool,
    pub applied: bool,
}

/// What a workspace holds as sensitive today. That also hides what an older plan once showed.
pub struct Secrecy {
    patterns: Globs,
    keys: BTreeSet<Key>,
    /// For the keys that it has handed over.
    of_takers: ClusterSecrecy,
}

/// What any workspace on a cluster holds as sensitive.
#[derive(Default)]
pub struct ClusterSecrecy(Vec<(Globs, Claims)>);

impl Secrecy {
    pub async fn of(store: &Store, workspace: &Workspace) -> Result<Self> {
        let keys = store.read().claims(workspace.id).await?.sensitive;
        let of_takers = match workspace.has_given_keys_away {
            true => ClusterSecrecy::of(store, &workspace.settings.cluster).await?,
            false => ClusterSecrecy::default(),
        };
        Ok(Self { patterns: globs(&workspace.settings.sensitive)?, keys, of_takers })
    }

    /// That of each of many workspaces, in few queries.
    pub async fn of_each(store: &Store, workspaces: &[&Workspace]) -> Result<HashMap<WorkspaceId, Self>> {
        let mut sensitive_keys = store.read().sensitive_keys().await?;
        // Most workspaces of a fleet have the same globs.
        let lists = BTreeSet::from_iter(workspaces.iter().map(|workspace| &workspace.settings.sensitive));
        let compiled: HashMap<_, _> = lists.into_iter().map(|list| Ok((list, globs(list)?))).collect::<Result<_>>()?;
        let mut all = HashMap::new();
        for workspace in workspaces {
            let patterns = compiled[&workspace.settings.sensitive].clone();
            let keys = sensitive_keys.remove(&workspace.id).unwrap_or_default();
            let secrecy = match workspace.has_given_keys_away {
                true => Self::of(store, workspace).await?,
                false => Self { patterns, keys, of_takers: ClusterSecrecy::default() },
            };
            all.insert(workspace.id, secrecy);
        }
        Ok(all)
    }

    pub fn hides(&self, key: &Key) -> bool {
        self.keys.contains(key) || self.patterns.matches(&key.path) || self.of_takers.hides(key)
    }

    pub fn show_key(&self, key: &Key, held: &StateKey) -> ShownKey {
        let sensitive = held.sensitive || self.hides(key);
        let content = if sensitive { held.content.blank() } else { held.content.clone() };
        ShownKey { key: key.clone(), held: StateKey { content, sensitive, ..held.clone() } }
    }

    /// Tells whether a path is hidden in any datacenter.
    pub fn hider_of_paths(&self) -> impl Fn(&str) -> bool {
        let paths: BTreeSet<&str> = self.keys.iter().map(|key| &*key.path).collect();
        move |path: &str| paths.contains(path) || self.patterns.matches(path)
    }

    /// A diagnostic's detail may quote a value that was plain when it was written.
    pub fn withhold_details(&self, diagnostics: &mut [Diagnostic]) {
        let is_hidden = self.hider_of_paths();
        for diagnostic in diagnostics
            .iter_mut()
            .filter(|diagnostic| diagnostic.path.as_deref().is_some_and(&is_hidden) && !diagnostic.detail.is_empty())
        {
            diagnostic.detail = "Its value is sensitive.".to_owned();
        }
    }

    pub fn show(&self, change: &Change, applied: bool) -> ShownChange {
        let mut shown = ShownChange { change: change.clone(), whitespace_only: change.is_whitespace_only(), applied };
        if change.sensitive || self.hides(&change.key) {
            let Change { before, after, sensitive, .. } = &mut shown.change;
            *sensitive = true;
            [before, after].into_iter().flatten().for_each(|content| *content = content.blank());
        }
        shown
    }
}

impl ClusterSecrecy {
    pub async fn of(store: &Store, cluster: &str) -> Result<Self> {
        let holders = store.read().claims_with_secrets(cluster).await?.into_iter();
        let holders = holders.map(|(workspace, claims)| Ok((globs(&workspace.settings.sensitive)?, claims)));
        Ok(Self(holders.collect::<Result<_>>()?))
    }

    pub fn hides(&self, key: &Key) -> bool {
        self.0.iter().any(|(patterns, claims)| {
            claims.sensitive.contains(key) || (claims.holds(key) && patterns.matches(&key.path))
        })
    }
}

/// With `sensitive` globs, any line might spell out the value of a path that is to stay hidden.
pub fn withhold_source_lines(settings: &Settings, diagnostics: &mut [Diagnostic]) {
    if !settings.sensitive.is_empty() {
        let places = diagnostics.iter_mut().filter_map(|diagnostic| diagnostic.place.as_mut());
        places.for_each(|place| place.source_line = None);
    }
}

/// Keeps, of a sensitive output, only whether it is there and whether it changes.
pub fn show_output(output: &OutputChange) -> OutputChange {
    if !output.sensitive {
        return output.clone();
    }
    let after = if output.before == output.after { "null" } else { "\"\"" };
    OutputChange {
        before: output.before.as_ref().map(|_| "null".to_owned()),
        after: output.after.as_ref().map(|_| after.to_owned()),
        ..output.clone()
    }
}

/// Its bytes are empty if it is sensitive.
pub struct ShownKey {
    pub key: Key,
    pub held: StateKey,
}
