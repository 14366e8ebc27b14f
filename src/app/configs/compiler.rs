//! Turns uploads and stored documents into compiled configurations, and keeps the recent ones.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Semaphore;

use crate::app::compute::{compute, deadline};
use crate::app::error::{Error, Result};
use crate::config::terraform::FetchedModule;
use crate::config::{self, Compiled, Foreseen, Rehearsal};
use crate::domain::sets::Sets;
use crate::domain::{Blob, Digest, ModuleCommit, Variables, Workspace, WorkspaceId};
use crate::model::{Document, KeyLines, Limits};
use crate::sharing::Cache;
use crate::store::{Db, Packed, Store, Tx};

const CACHE_BYTES: usize = 24 << 20;
/// How many uploads are parsed at once, which bounds the memory that they take.
const PARSERS: usize = 4;

#[derive(Clone)]
pub struct Compiler {
    store: Store,
    limits: Limits,
    cache: Arc<Cache<Digest, Compiled>>,
    parsers: Arc<Semaphore>,
}

/// A configuration as it arrives. `fields` are the format's options, from the query.
#[derive(Clone)]
pub enum Upload {
    /// JSON, or a tar archive.
    Body {
        body: Bytes,
        fields: Vec<(String, String)>,
    },
    Files {
        files: Vec<(String, Bytes)>,
        fields: Vec<(String, String)>,
    },
}

/// A valid configuration that is not stored yet.
pub struct PreparedConfig {
    pub document: Packed<Document>,
    pub key_lines: Option<Packed<KeyLines>>,
    pub compiled: Arc<Compiled>,
}

impl Upload {
    pub fn json(body: impl Into<Bytes>) -> Self {
        Self::Body { body: body.into(), fields: Vec::new() }
    }

    fn into_document(self, limits: &Limits) -> Result<Document> {
        Ok(match self {
            Self::Body { body, fields } if config::is_archive(&body) => {
                config::from_files(&fields, config::unpack(&body, limits)?, limits)?
            }
            Self::Body { fields, .. } if !fields.is_empty() => {
                let name = &fields[0].0;
                let rest = "with JSON, a format's fields go in the body";
                return Err(Error::Unreadable(format!("the query gives {name:?}, but the body is no archive; {rest}")));
            }
            Self::Body { body, .. } => config::from_json(if body.is_empty() { b"{}" } else { &body }, limits)?,
            Self::Files { files, fields } => config::from_files(&fields, files, limits)?,
        })
    }
}

impl PreparedConfig {
    pub async fn store_key_lines(&self, tx: &mut Tx, workspace: WorkspaceId) -> Result<Option<Blob<KeyLines>>> {
        let Some(packed) = &self.key_lines else { return Ok(None) };
        Ok(Some(tx.blob_insert(workspace, packed).await?))
    }

    pub fn modules(&self) -> Vec<ModuleCommit> {
        modules_of(&self.compiled)
    }
}

pub fn modules_of(compiled: &Compiled) -> Vec<ModuleCommit> {
    let fetched =
        compiled.as_terraform().into_iter().flat_map(|configuration| configuration.fetched_modules()).cloned();
    let record =
        |FetchedModule { revision, commit }| ModuleCommit { url: revision.url, reference: revision.reference, commit };
    fetched.map(record).collect()
}

impl Compiler {
    pub fn new(store: Store, limits: Limits) -> Self {
        Self { store, limits, cache: Arc::new(Cache::new(CACHE_BYTES)), parsers: Arc::new(Semaphore::new(PARSERS)) }
    }

    pub async fn prepare_upload(&self, upload: Upload) -> Result<PreparedConfig> {
        self.prepare(move |limits| upload.into_document(limits)).await
    }

    pub async fn prepare(
        &self,
        read: impl FnOnce(&Limits) -> Result<Document> + Send + 'static,
    ) -> Result<PreparedConfig> {
        let _turn = self.parsers.acquire().await;
        let compiler = self.clone();
        compute(move || {
            let document = compiler.store.pack(read(&compiler.limits)?);
            let compiled = compiler.compile(document.blob, &document.value, document.size())?;
            let key_lines = document.value.key_lines.clone().map(|key_lines| compiler.store.pack(key_lines));
            key_lines.iter().for_each(|packed| compiler.store.keep_warm(packed));
            Ok(PreparedConfig { document, key_lines, compiled })
        })
        .await?
    }

    /// A configuration is parsed when it is uploaded, and not again while it stays in the cache.
    pub async fn compiled(&self, workspace: WorkspaceId, blob: Blob<Document>) -> Result<Arc<Compiled>> {
        self.compiled_in(&mut self.store.read(), workspace, blob).await
    }

    /// For a transaction, which must not wait for a second connection.
    pub async fn compiled_in(
        &self,
        db: &mut Db,
        workspace: WorkspaceId,
        blob: Blob<Document>,
    ) -> Result<Arc<Compiled>> {
        if let Some(compiled) = self.cache.get(blob.digest) {
            return Ok(compiled);
        }
        let ((document, size), compiler) = (db.blob_load(workspace, blob).await?, self.clone());
        compute(move || compiler.compile(blob, &document, size)).await?
    }

    /// The paths that a configuration names, as far as `own` and the workspace's sets tell them, without any secret.
    pub async fn outline(&self, workspace: &Workspace, document: Blob<Document>, own: &Variables) -> Result<Foreseen> {
        let compiled = match self.compiled(workspace.id, document).await {
            // An earlier release took it, and this one cannot tell what it names.
            Err(Error::InvalidConfig(_)) => return Ok(Foreseen::default()),
            compiled => compiled?,
        };
        let mut variables = all_sets(&mut self.store.read()).await?.offers(&workspace.name).under(own);
        variables.withhold(&Default::default());
        let name = workspace.name.clone();
        let limits = self.limits;
        compute(move || {
            compiled.outline(&Rehearsal {
                workspace: Some(&name),
                variables: &variables.to_model(),
                fallbacks: &Default::default(),
                limits: &limits,
                out_of_time: &deadline(&limits),
            })
        })
        .await
    }

    fn compile(&self, blob: Blob<Document>, document: &Document, size: usize) -> Result<Arc<Compiled>> {
        if let Some(compiled) = self.cache.get(blob.digest) {
            return Ok(compiled);
        }
        self.cache.make_room(size);
        let compiled = config::compile_in_time(document, &self.limits, &deadline(&self.limits));
        let compiled = Arc::new(compiled.map_err(Error::InvalidConfig)?);
        self.cache.insert(blob.digest, compiled.clone(), size);
        Ok(compiled)
    }
}

pub async fn all_sets(db: &mut Db) -> Result<Sets> {
    Ok(Sets::new(db.registry_all().await?))
}
