//! A workspace's numbered configurations.

pub mod edited;
pub mod export;
pub mod json;
pub mod one_key;
pub mod pages;
pub mod routes;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use self::edited::Edited;
use super::variable_sets;
use crate::app::App;
use crate::app::access::checked::{Checked, may};
use crate::app::compute::compute;
use crate::app::configs::compiler::{PreparedConfig, Upload};
use crate::app::consul::connection::globs;
use crate::app::consul::secrecy;
use crate::app::error::{Error, Result};
use crate::app::paging::{Page, PageRequest};
use crate::config::{self, Graph, Masked, Original};
use crate::domain::workspace::desired::{self, Expected};
use crate::domain::{Commit, ConfigVersion, Workspace};
use crate::edit::{self, Locked};
use crate::model::Diagnostic;

pub struct SavedConfig {
    pub config: ConfigVersion,
    /// False if the workspace had this very content already.
    pub is_new: bool,
    pub warnings: Vec<Diagnostic>,
}

async fn put(
    app: &App,
    workspace: &Checked<may::Configure>,
    upload: Upload,
    expected: &Expected,
) -> Result<SavedConfig> {
    compile_upload(app, workspace, upload, expected, workspace.caller().can_vouch()).await
}

async fn compile_upload(
    app: &App,
    workspace: &Checked<may::Configure>,
    upload: Upload,
    expected: &Expected,
    is_vouched: bool,
) -> Result<SavedConfig> {
    let check = |workspace: &Workspace| workspace.check_no_source("an upload").and(expected.check_config(workspace));
    // First without the lock, so that a refusal does not wait for the parser.
    check(workspace)?;
    let variables = app.store.read().blob_or_empty(workspace.id, workspace.variables).await?;
    let prepared = app.gatherer.upload(&workspace.name, &variables, upload).await?;
    if prepared.compiled.prefixes_without_slash().next().is_some() {
        let state = app.store.read().state(workspace).await?;
        prepared.compiled.check_prefixes(&state).map_err(Error::InvalidConfig)?;
    }
    let mut locked = edit::lock_workspace(app, workspace).await?;
    check(&locked.edit.workspace)?;
    let is_new = save(&mut locked, &prepared, None, is_vouched).await?;
    let config = find_version(app, &locked.commit().await?, None).await?;
    Ok(SavedConfig { config, is_new, warnings: prepared.compiled.warnings().to_vec() })
}

/// A version, or the newest, as JSON that can be uploaded again once its hidden values are filled in.
async fn get(app: &App, workspace: &Checked<may::Configure>, version: Option<u64>) -> Result<(ConfigVersion, String)> {
    let config = find_version(app, workspace, version).await?;
    let (document, _) = app.store.read().blob_load(workspace.id, config.document).await?;
    let compiled = app.compiler.compiled(workspace.id, config.document).await?;
    let claims = app.store.read().claims(workspace.id).await?;
    let sensitive = globs(&workspace.settings.sensitive)?;
    let json = compute(move || {
        let held: HashSet<&str> = claims.sensitive.iter().map(|key| &*key.path).collect();
        config::redacted_json(&document, &compiled, &|path| held.contains(path), &sensitive)
    });
    Ok((config, json.await?))
}

/// A version for an editor.
async fn get_masked(app: &App, workspace: &Checked<may::Configure>, version: u64) -> Result<Masked> {
    let original = original_document(app, workspace, version).await?;
    compute(move || original.masked()).await
}

/// Puts back the secrets that an edit has left alone.
async fn complete(app: &App, workspace: &Checked<may::Configure>, edited: Edited) -> Result<Upload> {
    let originals = original_documents(app, workspace, edited.versions()).await?;
    compute(move || edited.completed_from(&originals)).await
}

async fn original_documents(
    app: &App,
    workspace: &Checked<may::Configure>,
    versions: BTreeSet<u64>,
) -> Result<BTreeMap<u64, Original>> {
    let mut originals = BTreeMap::new();
    for version in versions {
        originals.insert(version, original_document(app, workspace, version).await?);
    }
    Ok(originals)
}

/// What was said of a version when it was saved.
async fn warnings_of(app: &App, workspace: &Checked<may::Configure>, version: u64) -> Result<Vec<Diagnostic>> {
    let config = find_version(app, workspace, Some(version)).await?;
    let mut warnings = app.compiler.compiled(workspace.id, config.document).await?.warnings().to_vec();
    secrecy::withhold_source_lines(&workspace.settings, &mut warnings);
    Ok(warnings)
}

/// Newest first.
async fn list(app: &App, workspace: &Checked<may::Configure>, page: &PageRequest) -> Result<Page<ConfigVersion>> {
    let configs = app.store.read().configs_before(workspace.id, page.before_number()?, page.to_fetch()).await?;
    let newest = workspace.config.as_ref().map_or(0, |config| config.version as usize);
    page.fill_numbered(configs).counted(async { Ok(newest) }).await
}

async fn graph_of(app: &App, workspace: &Checked<may::View>) -> Result<Graph> {
    match &workspace.config {
        Some(config) => Ok(app.compiler.compiled(workspace.id, config.document).await?.graph()),
        None => Ok(Graph::default()),
    }
}

async fn original_document(app: &App, workspace: &Workspace, version: u64) -> Result<Original> {
    let config = find_version(app, workspace, Some(version)).await?;
    let (document, _) = app.store.read().blob_load(workspace.id, config.document).await?;
    let compiled = app.compiler.compiled(workspace.id, config.document).await?;
    let claims = app.store.read().claims(workspace.id).await?;
    let sensitive = globs(&workspace.settings.sensitive)?;
    compute(move || {
        let held: HashSet<&str> = claims.sensitive.iter().map(|key| &*key.path).collect();
        Original::new(document.into(), &compiled, &|path| held.contains(path), &sensitive)
    })
    .await
}

async fn find_version(app: &App, workspace: &Workspace, version: Option<u64>) -> Result<ConfigVersion> {
    let found = match version {
        Some(version) => app.store.read().config(workspace.id, version).await?,
        None => workspace.config.clone(),
    };
    let number = version.map(|version| format!(" version {version}")).unwrap_or_default();
    found.ok_or_else(|| Error::NotFound(format!("configuration{number} in workspace {:?}", workspace.name)))
}

/// Returns whether it made a new version.
pub async fn save(
    locked: &mut Locked<'_>,
    prepared: &PreparedConfig,
    commit: Option<Commit>,
    is_vouched: bool,
) -> Result<bool> {
    let id = locked.edit.workspace.id;
    let document = &prepared.document;
    let saved =
        desired::save_config(&mut locked.edit, document.blob, document.value.format, commit, prepared.modules());
    if is_vouched {
        locked.edit.workspace.vouch_for_config();
    }
    locked.edit.workspace.key_lines = prepared.store_key_lines(&mut locked.tx, id).await?;
    let Some(config) = saved else { return Ok(false) };
    locked.tx.blob_insert(id, document).await?;
    locked.tx.config_insert(id, &ConfigVersion { is_vouched, ..config }).await?;
    variable_sets::refresh(locked, prepared.compiled.wanted()).await?;
    Ok(true)
}
