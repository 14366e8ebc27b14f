//! The names of the chunks that this server has packed lately. They are only a guess at which chunks are stored.

use std::sync::{Mutex, PoisonError};

use hashlink::LruCache;

use crate::domain::Digest;

/// This many chunks hold 2 GB of values, and their names take 4 MB of memory.
const MOST_NAMES: usize = 1 << 16;

pub(super) struct RecentNames(Mutex<LruCache<Digest, ()>>);

impl RecentNames {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(MOST_NAMES)))
    }

    /// Returns whether the name was not among them.
    pub fn insert(&self, name: Digest) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(name, ()).is_none()
    }
}
