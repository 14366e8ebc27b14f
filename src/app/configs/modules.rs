//! Fetches Terraform modules, but only from a saved repository that lends them to the workspace.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::runtime::Handle;

use super::mirrors::Mirrors;
use crate::app::error::Result;
use crate::clients::git::{Revision, Snapshot};
use crate::config::terraform::{GitRevision, ModuleFetcher};
use crate::model::{Code, Diagnostic, FileSource, Globs};
use crate::store::Store;
use crate::store::records::Repository;

type Fetched = std::result::Result<(String, Arc<Snapshot>), Diagnostic>;

/// It lasts for one job or request, in which a ref is fetched once for all workspaces.
pub struct ModuleShelf {
    repositories: Vec<Repository>,
    mirrors: Mirrors,
    runtime: Handle,
    /// By the repository's name and the ref.
    fetched: Mutex<HashMap<(String, Option<String>), Fetched>>,
}

pub struct WorkspaceModules<'a> {
    pub shelf: &'a ModuleShelf,
    pub workspace: &'a str,
}

impl ModuleShelf {
    pub async fn open(store: &Store, mirrors: &Mirrors) -> Result<Arc<Self>> {
        let repositories = store.read().registry_all().await?;
        Ok(Arc::new(Self {
            repositories,
            mirrors: mirrors.clone(),
            runtime: Handle::current(),
            fetched: Mutex::default(),
        }))
    }

    async fn fetch(&self, repository: &Repository, reference: Option<String>) -> Fetched {
        let remote = repository.remote().map_err(|error| Diagnostic::error(Code::SourceFailed, error.to_string()))?;
        let mirror = self.mirrors.lock_for_modules(&repository.name).await;
        let commit = mirror.fetch(&remote, &Revision::Module(reference)).await?.id;
        let snapshot = mirror.snapshot(&commit).await?;
        Ok((commit, Arc::new(snapshot)))
    }
}

impl ModuleFetcher for WorkspaceModules<'_> {
    fn fetch(&self, revision: &GitRevision) -> std::result::Result<(String, Arc<dyn FileSource>), Diagnostic> {
        let Self { shelf, workspace } = self;
        let lends = |repository: &&Repository| {
            repository.remote().is_ok_and(|remote| remote.is_named_by(&revision.url))
                && Globs::new(&repository.modules_for).is_ok_and(|globs| globs.matches(workspace))
        };
        // One answer for both causes, since only an admin may know which repositories are saved.
        let repository = shelf.repositories.iter().find(lends).ok_or_else(|| {
            let summary = format!("the workspace may not take modules from {}", revision.url);
            Diagnostic::error(Code::SourceFailed, summary).detail(format!(
                "An admin has to save a repository with that URL, and with a glob in its modules_for that matches \
                 {workspace:?}."
            ))
        })?;
        let mut fetched = shelf.fetched.lock().unwrap_or_else(PoisonError::into_inner);
        let result = fetched
            .entry((repository.name.clone(), revision.reference.clone()))
            .or_insert_with(|| shelf.runtime.block_on(shelf.fetch(repository, revision.reference.clone())));
        match result.clone() {
            Ok((commit, snapshot)) => Ok((commit, snapshot)),
            Err(failure) => {
                Err(Diagnostic { summary: format!("cannot fetch {revision}: {}", failure.summary), ..failure })
            }
        }
    }
}
