//! What a preview is not given. Its author writes the configuration, so only the workspace can say what is secret.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use bytes::Bytes;

use super::connection::globs;
use super::secrecy::ClusterSecrecy;
use crate::app::configs::compiler::Compiler;
use crate::app::error::{Error, Result};
use crate::domain::Workspace;
use crate::model::{Key, Rules, Script, State};
use crate::store::Store;

/// What the workspace's saved and applied configurations treat as secret.
#[derive(Default)]
pub struct OwnSecrets {
    pub variables: BTreeSet<String>,
    pub var_files: Vec<Bytes>,
    /// The paths that may be sensitive once the saved configuration is applied. Consul may hold their values already.
    unapplied_paths: HashSet<Arc<str>>,
}

/// The keys whose values a preview is not given.
pub struct SecretKeys {
    cluster: ClusterSecrecy,
    rules: Rules,
    paths: HashSet<Arc<str>>,
    unapplied_paths: HashSet<Arc<str>>,
}

impl OwnSecrets {
    pub async fn of(store: &Store, compiler: &Compiler, workspace: &Workspace) -> Result<Self> {
        let mut db = store.read();
        let mut secrets = Self::default();
        let sensitive = globs(&workspace.settings.sensitive)?;
        let state = db.state(workspace).await?;
        let mut paths: HashSet<Arc<str>> = state.keys.keys().map(|key| key.path.clone()).collect();
        let variables = db.blob_or_empty(workspace.id, workspace.variables).await?;
        let saved = workspace.desired().document;
        if !workspace.is_desired_applied()
            && let Some(document) = saved
        {
            let outline = compiler.outline(workspace, document, &variables).await?;
            for key in outline.resources.into_iter().flat_map(|resource| resource.keys) {
                if paths.insert(key.path.clone()) && key.sensitive {
                    secrets.unapplied_paths.insert(key.path);
                }
            }
        }
        let hidden_paths: Vec<Arc<str>> = paths.into_iter().filter(|path| sensitive.matches(path)).collect();
        let applied = workspace.applied.as_ref().and_then(|applied| applied.inputs.document);
        for document in saved.into_iter().chain(applied) {
            let compiled = match compiler.compiled(workspace.id, document).await {
                // An earlier release took it. The preview that mends it must work, and any variable may be a secret.
                Err(Error::InvalidConfig(_)) => {
                    secrets.variables.extend(variables.0.keys().cloned());
                    continue;
                }
                compiled => compiled?,
            };
            secrets.variables.extend(compiled.secret_variables(&hidden_paths));
            secrets.var_files.extend(compiled.as_terraform().into_iter().flat_map(|it| it.encrypted_var_files()));
        }
        Ok(secrets)
    }
}

impl SecretKeys {
    pub async fn of(store: &Store, cluster: &str, rules: &Rules, own: &OwnSecrets) -> Result<Self> {
        Ok(Self {
            cluster: ClusterSecrecy::of(store, cluster).await?,
            rules: rules.clone(),
            paths: HashSet::new(),
            unapplied_paths: own.unapplied_paths.clone(),
        })
    }

    pub fn add_those_of_state(&mut self, state: &State) {
        let declared = state.overrides.iter().filter_map(|(key, held)| Some((key, held.declared.as_ref()?)));
        let secret = state.keys.iter().chain(declared).filter(|(_, held)| held.sensitive);
        self.paths.extend(secret.map(|(key, _)| key.path.clone()));
    }

    pub fn add_those_of_script(&mut self, script: &Script) {
        self.paths
            .extend(script.changes.iter().filter(|change| change.sensitive).map(|change| change.key.path.clone()));
    }

    pub fn has(&self, key: &Key) -> bool {
        self.paths.contains(&key.path) || self.rules.sensitive.matches(&key.path) || self.cluster.hides(key)
    }

    /// Whether what Consul holds at the key is withheld.
    pub fn has_live(&self, key: &Key) -> bool {
        self.has(key) || self.unapplied_paths.contains(&key.path) || !self.rules.allows(&key.path)
    }
}
