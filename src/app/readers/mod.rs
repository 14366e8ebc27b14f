//! What this server knows of the programs that read keys, from each source that an admin has named.

pub mod follower;
pub mod known;
pub mod nomad_jobs;
pub mod template_files;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use self::follower::{Follower, Patience};
use super::configs::mirrors::Mirrors;
use super::error::Result;
use crate::store::Store;
use crate::store::records::ReaderSource;

/// So that what is last known is never old, on a server that makes no plans too.
const REFRESH_EVERY: Duration = Duration::from_secs(60);

/// A follower for each source, by the source's name.
#[derive(Clone)]
pub struct Followers {
    store: Store,
    mirrors: Mirrors,
    by_name: Arc<Mutex<HashMap<String, Arc<Follower>>>>,
}

impl Followers {
    pub fn new(store: Store, mirrors: Mirrors) -> Self {
        Self { store, mirrors, by_name: Arc::default() }
    }

    /// Those of the sources that read this cluster, under any of its names.
    pub async fn of_cluster(&self, cluster: &str) -> Result<Vec<Arc<Follower>>> {
        let mut db = self.store.read();
        let mut sources: Vec<ReaderSource> = db.registry_all().await?;
        if sources.iter().any(|source| source.cluster != cluster) {
            let aliases = db.cluster_aliases(cluster).await?;
            sources.retain(|source| source.cluster == cluster || aliases.contains(&source.cluster));
        }
        let mut followers = Vec::new();
        for source in sources {
            followers.push(self.of(source).await?);
        }
        Ok(followers)
    }

    /// `source` is the record as it has just been read, since another server may have changed it.
    pub async fn of(&self, source: ReaderSource) -> Result<Arc<Follower>> {
        let mut by_name = self.by_name.lock().await;
        if let Some(follower) = by_name.get(&source.name).filter(|follower| follower.source == source) {
            return Ok(follower.clone());
        }
        let follower = Arc::new(Follower::load(source, self.store.clone(), self.mirrors.clone()).await?);
        by_name.insert(follower.source.name.clone(), follower.clone());
        Ok(follower)
    }

    pub async fn forget(&self, name: &str) {
        self.by_name.lock().await.remove(name);
    }

    /// It runs for as long as the server does.
    pub async fn keep_fresh(self) {
        loop {
            if let Err(error) = self.refresh_all().await {
                tracing::warn!(%error, "the sources of readers could not be loaded");
            }
            tokio::time::sleep(REFRESH_EVERY).await;
        }
    }

    async fn refresh_all(&self) -> Result<()> {
        let sources: Vec<ReaderSource> = self.store.read().registry_all().await?;
        self.by_name.lock().await.retain(|name, _| sources.iter().any(|source| source.name == *name));
        for source in sources {
            self.of(source).await?.ask(Patience::default());
        }
        Ok(())
    }
}
