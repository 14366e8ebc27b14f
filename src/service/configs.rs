//! A workspace's numbered configurations.

use std::collections::{BTreeMap, HashSet};

use super::compiler::{Compiler, PreparedConfig};
use super::connection::globs;
use super::editor::{Editor, Locked};
use super::source::Gatherer;
use super::{Checked, Edited, Error, Graph, Page, PageRequest, Result, Upload, compute, may, sets};
use crate::config::{self, Masked, Original};
use crate::domain::desired::{self, Expected};
use crate::domain::{Commit, ConfigVersion, Workspace};
use crate::model::Diagnostic;
use crate::store::Store;

pub struct Configs {
    pub(super) store: Store,
    pub(super) editor: Editor,
    pub(super) compiler: Compiler,
    pub(super) gatherer: Gatherer,
}

pub struct SavedConfig {
    pub config: ConfigVersion,
    /// False if the workspace had this very content already.
    pub is_new: bool,
    pub warnings: Vec<Diagnostic>,
}

impl Configs {
    pub async fn put(
        &self,
        workspace: &Checked<may::Configure>,
        upload: Upload,
        expected: &Expected,
    ) -> Result<SavedConfig> {
        self.upload(workspace, upload, expected, workspace.caller().can_vouch()).await
    }

    async fn upload(
        &self,
        workspace: &Checked<may::Configure>,
        upload: Upload,
        expected: &Expected,
        is_vouched: bool,
    ) -> Result<SavedConfig> {
        let check =
            |workspace: &Workspace| workspace.check_no_source("an upload").and(expected.check_config(workspace));
        // First without the lock, so that a refusal does not wait for the parser.
        check(workspace)?;
        let variables = self.store.read().blob_or_empty(workspace.id, workspace.variables).await?;
        let prepared = self.gatherer.upload(&workspace.name, &variables, upload).await?;
        if prepared.compiled.prefixes_without_slash().next().is_some() {
            let state = self.store.read().state(workspace).await?;
            prepared.compiled.check_prefixes(&state).map_err(Error::InvalidConfig)?;
        }
        let mut locked = self.editor.workspace(workspace).await?;
        check(&locked.edit.workspace)?;
        let is_new = save(&mut locked, &prepared, None, is_vouched).await?;
        let config = self.version(&locked.commit().await?, None).await?;
        Ok(SavedConfig { config, is_new, warnings: prepared.compiled.warnings().to_vec() })
    }

    /// Saves the newest version of a kv configuration again, with one key set or taken out.
    pub async fn put_key(
        &self,
        workspace: &Checked<may::Configure>,
        path: String,
        value: Option<String>,
    ) -> Result<SavedConfig> {
        let config = self.version(workspace, None).await?;
        let (document, _) = self.store.read().blob_load(workspace.id, config.document).await?;
        let json = compute(move || config::with_key(&document, &path, value.as_deref())).await?;
        let json =
            json.ok_or_else(|| Error::Invalid("only a kv configuration can be changed key by key".to_owned()))?;
        // Whoever changes one key has not looked at the others.
        let is_vouched = config.is_vouched && workspace.caller().can_vouch();
        self.upload(workspace, Upload::json(json), &Expected::OneOf(vec![config.version]), is_vouched).await
    }

    /// A version, or the newest, as JSON that can be uploaded again once its hidden values are filled in.
    pub async fn get(
        &self,
        workspace: &Checked<may::Configure>,
        version: Option<u64>,
    ) -> Result<(ConfigVersion, String)> {
        let config = self.version(workspace, version).await?;
        let (document, _) = self.store.read().blob_load(workspace.id, config.document).await?;
        let compiled = self.compiler.compiled(workspace.id, config.document).await?;
        let claims = self.store.read().claims(workspace.id).await?;
        let sensitive = globs(&workspace.settings.sensitive)?;
        let json = compute(move || {
            let held: HashSet<&str> = claims.sensitive.iter().map(|key| &*key.path).collect();
            config::redacted_json(&document, &compiled, &|path| held.contains(path), &sensitive)
        });
        Ok((config, json.await?))
    }

    /// A version for an editor.
    pub async fn masked(&self, workspace: &Checked<may::Configure>, version: u64) -> Result<Masked> {
        let original = self.original(workspace, version).await?;
        compute(move || original.masked()).await
    }

    /// Puts back the secrets that an edit has left alone.
    pub async fn complete(&self, workspace: &Checked<may::Configure>, edited: Edited) -> Result<Upload> {
        let mut originals = BTreeMap::new();
        for version in edited.versions() {
            originals.insert(version, self.original(workspace, version).await?);
        }
        compute(move || edited.completed_from(&originals)).await
    }

    /// What was said of a version when it was saved.
    pub async fn warnings(&self, workspace: &Checked<may::Configure>, version: u64) -> Result<Vec<Diagnostic>> {
        let config = self.version(workspace, Some(version)).await?;
        let mut warnings = self.compiler.compiled(workspace.id, config.document).await?.warnings().to_vec();
        super::secrecy::withhold_source_lines(&workspace.settings, &mut warnings);
        Ok(warnings)
    }

    /// Newest first.
    pub async fn list(&self, workspace: &Checked<may::Configure>, page: &PageRequest) -> Result<Page<ConfigVersion>> {
        let configs = self.store.read().configs_before(workspace.id, page.before_number()?, page.to_fetch()).await?;
        let newest = workspace.config.as_ref().map_or(0, |config| config.version as usize);
        page.fill_numbered(configs).counted(async { Ok(newest) }).await
    }

    pub async fn graph(&self, workspace: &Checked<may::View>) -> Result<Graph> {
        match &workspace.config {
            Some(config) => Ok(self.compiler.compiled(workspace.id, config.document).await?.graph()),
            None => Ok(Graph::default()),
        }
    }

    async fn original(&self, workspace: &Workspace, version: u64) -> Result<Original> {
        let config = self.version(workspace, Some(version)).await?;
        let (document, _) = self.store.read().blob_load(workspace.id, config.document).await?;
        let compiled = self.compiler.compiled(workspace.id, config.document).await?;
        let claims = self.store.read().claims(workspace.id).await?;
        let sensitive = globs(&workspace.settings.sensitive)?;
        compute(move || {
            let held: HashSet<&str> = claims.sensitive.iter().map(|key| &*key.path).collect();
            Original::new(document.into(), &compiled, &|path| held.contains(path), &sensitive)
        })
        .await
    }

    async fn version(&self, workspace: &Workspace, version: Option<u64>) -> Result<ConfigVersion> {
        let found = match version {
            Some(version) => self.store.read().config(workspace.id, version).await?,
            None => workspace.config.clone(),
        };
        let number = version.map(|version| format!(" version {version}")).unwrap_or_default();
        found.ok_or_else(|| Error::NotFound(format!("configuration{number} in workspace {:?}", workspace.name)))
    }
}

/// Returns whether it made a new version.
pub(super) async fn save(
    locked: &mut Locked,
    prepared: &PreparedConfig,
    commit: Option<Commit>,
    is_vouched: bool,
) -> Result<bool> {
    let (id, document) = (locked.edit.workspace.id, &prepared.document);
    let saved =
        desired::save_config(&mut locked.edit, document.blob, document.value.format, commit, prepared.modules());
    if is_vouched {
        locked.edit.workspace.vouch_for_config();
    }
    let Some(config) = saved else { return Ok(false) };
    locked.tx.blob_insert(id, document).await?;
    locked.tx.config_insert(id, &ConfigVersion { is_vouched, ..config }).await?;
    sets::refresh(locked, prepared.compiled.wanted()).await?;
    Ok(true)
}
