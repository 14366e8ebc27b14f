//! Makes a whole configuration of an upload or a commit: the files and modules that the workspace's variables choose.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::compiler::{self, Compiler, PreparedConfig, Upload};
use super::mirrors::{self, Mirrors};
use super::modules::{ModuleShelf, WorkspaceModules};
use crate::app::compute::{compute, deadline};
use crate::app::consul::withheld::OwnSecrets;
use crate::app::error::{Error, Result};
use crate::clients::git::{Footprint, Revision, Snapshot};
use crate::config::{self, Margin, Rehearsal, Selection};
use crate::domain::plan::inputs::Taken;
use crate::domain::{Blob, Commit, Plan, Source, Variables, Workspace, WorkspaceId};
use crate::model::{self, Code, Diagnostic, Document, KeyLines, Limits};
use crate::store::Store;

#[derive(Clone)]
pub struct Gatherer {
    store: Store,
    compiler: Compiler,
    mirrors: Mirrors,
    limits: Limits,
    /// Only a cache, which spares reading the files of a workspace that a commit leaves alone.
    known: Arc<Mutex<HashMap<WorkspaceId, Known>>>,
}

/// With this source and these variables, any commit that has this footprint gives this document.
struct Known {
    source: Source,
    variables: Option<Blob<Variables>>,
    taken: Taken,
    footprint: Footprint,
    document: Blob<Document>,
    key_lines: Option<Blob<KeyLines>>,
}

/// A commit's files, and the modules that have been fetched for it.
pub struct Checkout {
    snapshot: Arc<Snapshot>,
    shelf: Arc<ModuleShelf>,
}

/// What a commit holds for one workspace.
pub enum Loaded {
    /// The configuration that it has already.
    Same,
    /// That configuration too, with its keys on other lines.
    Rearranged(PreparedConfig),
    Other(PreparedConfig, Footprint),
    Invalid(Vec<Diagnostic>),
}

/// Whom a configuration is gathered for. The files and modules of a preview may not depend on a secret.
#[derive(Clone, Copy)]
pub enum Purpose {
    Plan,
    Preview,
}

/// A configuration that suits a plan's variables better than the plan's own.
pub struct Regathered {
    pub config: PreparedConfig,
    pub commit: Option<Commit>,
}

impl Gatherer {
    pub fn new(store: Store, compiler: Compiler, mirrors: Mirrors, limits: Limits) -> Self {
        Self { store, compiler, mirrors, limits, known: Arc::default() }
    }

    /// The values that the command line chose sources with count over the workspace's `variables`.
    pub async fn upload(&self, workspace: &str, variables: &Variables, upload: Upload) -> Result<PreparedConfig> {
        let prepared = self.compiler.prepare_upload(upload).await?;
        let Some(configuration) = prepared.compiled.as_terraform() else { return Ok(prepared) };
        let mut variables = self.with_sets(workspace, variables).await?;
        variables.extend(configuration.source_variables());
        if configuration.has_modules_for(workspace, &variables) {
            return Ok(prepared);
        }
        self.resolve(workspace, variables, Document::clone(&prepared.document.value)).await
    }

    /// `own` over the sets' variables, with each secret unknown.
    pub async fn without_secrets(&self, workspace: &Workspace, own: &Variables) -> Result<Variables> {
        let mut variables = compiler::all_sets(&mut self.store.read()).await?.offers(&workspace.name).under(own);
        variables.withhold(&OwnSecrets::of(&self.store, &self.compiler, workspace).await?.variables);
        Ok(variables)
    }

    /// Gathers anew for a plan that has failed with these `errors`, if other files or modules could mend them.
    pub async fn gather_again(
        &self,
        workspace: &Workspace,
        plan: &Plan,
        errors: &[Diagnostic],
    ) -> Result<Option<Regathered>> {
        let Some(document) = plan.inputs.document else { return Ok(None) };
        let compiled = self.compiler.compiled(workspace.id, document).await?;
        let Some(configuration) = compiled.as_terraform() else { return Ok(None) };
        let purpose = if plan.is_preview() { Purpose::Preview } else { Purpose::Plan };
        let variables = self.variables(workspace, plan.inputs.variables, purpose).await?;
        let lacks_modules = !configuration.has_modules_for(&workspace.name, &variables);
        let lacks_files = errors.iter().any(|error| error.code == Code::FileNotSent);
        let is_newest = plan.inputs.config_version.is_some() && Some(document) == workspace.desired().document;
        // A broken head has given no configuration, so the last good one's commit still stands.
        let status = &workspace.source_status;
        let commit = if status.errors.is_empty() { status.commit.clone() } else { plan.inputs.commit.clone() };
        let regathered = match (&workspace.settings.source, commit) {
            (Some(source), Some(commit)) if is_newest && (lacks_files || lacks_modules) => {
                let remote = mirrors::find_repository(&self.store, &source.repository).await?.remote()?;
                let mirror = self.mirrors.lock(&source.repository).await;
                let mut snapshot = mirror.snapshot(&commit.id).await;
                // Another server may have been the one to fetch it.
                if snapshot.is_err() {
                    mirror.fetch(&remote, &Revision::Module(Some(commit.id.clone()))).await.map_err(refused)?;
                    snapshot = mirror.snapshot(&commit.id).await;
                }
                let checkout = self.checkout(snapshot.map_err(refused)?).await?;
                let (document, _) = self.pick(&workspace.name, source, variables, &checkout).await?;
                Regathered { config: self.compiler.prepare(|_| Ok(document)).await?, commit: Some(commit) }
            }
            _ if lacks_modules => {
                let (stored, _) = self.store.read().blob_load(workspace.id, document).await?;
                Regathered {
                    config: self.resolve(&workspace.name, variables, stored).await?,
                    commit: plan.inputs.commit.clone(),
                }
            }
            _ => return Ok(None),
        };
        Ok(Some(regathered).filter(|regathered| regathered.config.document.blob != document))
    }

    pub async fn checkout(&self, snapshot: Snapshot) -> Result<Checkout> {
        Ok(Checkout { snapshot: Arc::new(snapshot), shelf: ModuleShelf::open(&self.store, &self.mirrors).await? })
    }

    /// Takes only the files that the configuration uses, so a commit that changes others gives the same document.
    pub async fn load(
        &self,
        workspace: &Workspace,
        source: &Source,
        checkout: &Checkout,
        purpose: Purpose,
    ) -> Result<Loaded> {
        let is_same = |known: &Known| {
            (&known.source, known.variables, Some(known.document))
                == (source, workspace.variables, workspace.desired().document)
                && known.key_lines == workspace.key_lines
                && known.taken == workspace.share.taken
                && checkout.snapshot.has(&known.footprint)
        };
        if self.known.lock().unwrap_or_else(PoisonError::into_inner).get(&workspace.id).is_some_and(is_same) {
            return Ok(Loaded::Same);
        }
        match self.read(workspace, source, checkout, purpose).await {
            Err(Error::InvalidConfig(mut diagnostics)) => {
                // Viewers read these, and may not be able to read the repository.
                diagnostics
                    .iter_mut()
                    .filter_map(|diagnostic| diagnostic.place.as_mut())
                    .for_each(|place| place.source_line = None);
                Ok(Loaded::Invalid(diagnostics))
            }
            loaded => loaded,
        }
    }

    async fn read(
        &self,
        workspace: &Workspace,
        source: &Source,
        checkout: &Checkout,
        purpose: Purpose,
    ) -> Result<Loaded> {
        let variables = self.variables(workspace, workspace.variables, purpose).await?;
        let (document, footprint) = self.pick(&workspace.name, source, variables, checkout).await?;
        let config = self.compiler.prepare(|_| Ok(document)).await?;
        let document = config.document.blob;
        let key_lines = config.key_lines.as_ref().map(|packed| packed.blob);
        let current = workspace.desired().document;
        // A module's ref can move without a change to this commit's files.
        if config.modules().is_empty() {
            let known = Known {
                source: source.clone(),
                variables: workspace.variables,
                taken: workspace.share.taken.clone(),
                footprint: footprint.clone(),
                document,
                key_lines,
            };
            self.known.lock().unwrap_or_else(PoisonError::into_inner).insert(workspace.id, known);
        } else if let Some(current) = current.filter(|current| *current != document) {
            let (current, _) = self.store.read().blob_load(workspace.id, current).await?;
            if config::is_equal_but_for_commits(&current, &config.document.value) {
                return Ok(Loaded::Same);
            }
        }
        Ok(match purpose {
            _ if Some(document) != current => Loaded::Other(config, footprint),
            Purpose::Plan if key_lines != workspace.key_lines => Loaded::Rearranged(config),
            Purpose::Plan | Purpose::Preview => Loaded::Same,
        })
    }

    async fn pick(
        &self,
        workspace: &str,
        source: &Source,
        variables: model::Variables,
        checkout: &Checkout,
    ) -> Result<(Document, Footprint)> {
        let selection = Selection::new(&source.fields, &self.limits).map_err(Error::InvalidConfig)?;
        let snapshot = checkout.snapshot.clone();
        self.rehearsing(workspace, variables, checkout.shelf.clone(), move |rehearsal, modules| {
            let (selected, footprint) =
                snapshot.tracing(|files| selection.gather(files, Some(modules), rehearsal, Margin::None));
            Ok((selected.document?, footprint))
        })
        .await
    }

    async fn resolve(
        &self,
        workspace: &str,
        variables: model::Variables,
        document: Document,
    ) -> Result<PreparedConfig> {
        let shelf = ModuleShelf::open(&self.store, &self.mirrors).await?;
        let resolving = self.rehearsing(workspace, variables, shelf, move |rehearsal, modules| {
            config::resolve_modules(&document, rehearsal, modules)
        });
        let document = resolving.await?;
        self.compiler.prepare(|_| Ok(document)).await
    }

    async fn rehearsing<T: Send + 'static>(
        &self,
        workspace: &str,
        variables: model::Variables,
        shelf: Arc<ModuleShelf>,
        work: impl FnOnce(&Rehearsal<'_>, &WorkspaceModules<'_>) -> std::result::Result<T, Vec<Diagnostic>> + Send + 'static,
    ) -> Result<T> {
        let workspace = workspace.to_owned();
        let limits = self.limits;
        let done = compute(move || {
            let rehearsal = Rehearsal {
                workspace: Some(&workspace),
                variables: &variables,
                fallbacks: &model::Variables::new(),
                limits: &limits,
                out_of_time: &deadline(&limits),
            };
            work(&rehearsal, &WorkspaceModules { shelf: &shelf, workspace: &workspace })
        });
        done.await?.map_err(Error::InvalidConfig)
    }

    async fn variables(
        &self,
        workspace: &Workspace,
        blob: Option<Blob<Variables>>,
        purpose: Purpose,
    ) -> Result<model::Variables> {
        let own = self.store.read().blob_or_empty(workspace.id, blob).await?;
        match purpose {
            Purpose::Plan => self.with_sets(&workspace.name, &own).await,
            Purpose::Preview => Ok(self.without_secrets(workspace, &own).await?.to_model()),
        }
    }

    /// Vault is not asked, so a push is never held up by it.
    async fn with_sets(&self, workspace: &str, own: &Variables) -> Result<model::Variables> {
        Ok(compiler::all_sets(&mut self.store.read()).await?.offers(workspace).under(own).to_model())
    }
}

fn refused(error: crate::clients::git::Error) -> Error {
    Error::Refused(Diagnostic::from(error).into())
}
