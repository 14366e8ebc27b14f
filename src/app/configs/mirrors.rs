//! This server's copies of the repositories. They are only a cache.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::OwnedMutexGuard;

use crate::app::error::{Error, Result};
use crate::clients::git::{Forge, Mirror, Remote};
use crate::model::Limits;
use crate::store::Store;
use crate::store::records::Repository;

#[derive(Clone)]
pub struct Mirrors {
    directory: PathBuf,
    limits: Limits,
    by_repository: Arc<Mutex<HashMap<String, Arc<tokio::sync::Mutex<Mirror>>>>>,
}

impl Mirrors {
    pub fn new(directory: PathBuf, limits: Limits) -> Self {
        Self { directory, limits, by_repository: Arc::default() }
    }

    /// One job at a time may use a mirror.
    pub async fn lock(&self, repository: &str) -> OwnedMutexGuard<Mirror> {
        let fresh = || Arc::new(Mirror::new(self.directory.join(repository), self.limits).into());
        let mirror = {
            let mut mirrors = self.by_repository.lock().unwrap_or_else(PoisonError::into_inner);
            mirrors.entry(repository.to_owned()).or_insert_with(fresh).clone()
        };
        mirror.lock_owned().await
    }

    /// It is a second copy, since a job may want a module of the very repository whose branch it is reading.
    pub async fn lock_for_modules(&self, repository: &str) -> OwnedMutexGuard<Mirror> {
        self.lock(&for_modules(repository)).await
    }

    /// It is a copy of its own, so that no plan waits for a sync.
    pub async fn lock_for_readers(&self, repository: &str) -> OwnedMutexGuard<Mirror> {
        self.lock(&for_readers(repository)).await
    }

    pub async fn remove(&self, repository: &str) {
        for name in [repository, &for_modules(repository), &for_readers(repository)] {
            // It is no loss if this fails.
            let _ = tokio::fs::remove_dir_all(self.directory.join(name)).await;
        }
    }
}

/// No repository can have this name.
fn for_modules(repository: &str) -> String {
    format!("{repository}@modules")
}

fn for_readers(repository: &str) -> String {
    format!("{repository}@readers")
}

pub async fn find_repository(store: &Store, name: &str) -> Result<Repository> {
    store.read().registry_get(name).await?.ok_or_else(|| Error::not_found("repository", name))
}

impl Repository {
    pub fn remote(&self) -> Result<Remote> {
        let unknown = |_| {
            Error::field("forge", format!("must be github, gitlab, gitea, forgejo or bitbucket, not {:?}", self.forge))
        };
        Ok(Remote {
            url: self.url.expose().to_owned(),
            forge: self.forge.parse::<Forge>().map_err(unknown)?,
            token: self.token.as_ref().map(|token| token.expose().into()),
            api_url: self.api_url.clone(),
        })
    }
}
