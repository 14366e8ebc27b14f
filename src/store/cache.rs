//! Recently used values by the digest of their content. Such a value never changes, so no entry can be out of date.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hashlink::LruCache;

use crate::domain::Digest;
use crate::sharing::free_later;

/// What the smallest entry counts as, since a decoded value takes more room than its bytes.
const LEAST_WEIGHT: usize = 4096;
const SLOW_TO_FREE: usize = 1 << 20;

pub struct Cache<T: ?Sized> {
    budget: usize,
    entries: Mutex<Entries<T>>,
}

struct Entries<T: ?Sized> {
    by_digest: LruCache<Digest, (Arc<T>, usize)>,
    weight: usize,
}

impl<T: ?Sized + Send + Sync + 'static> Cache<T> {
    pub fn new(budget: usize) -> Self {
        Self { budget, entries: Mutex::new(Entries { by_digest: LruCache::new_unbounded(), weight: 0 }) }
    }

    pub fn get(&self, digest: Digest) -> Option<Arc<T>> {
        self.lock().by_digest.get(&digest).map(|(value, _)| value.clone())
    }

    /// `weight` is in the unit of the budget. The newest entry stays, however large, and so does one that is
    /// in use: dropping it would free nothing, and the next reader would load a second copy.
    pub fn insert(&self, digest: Digest, value: Arc<T>, weight: usize) {
        let weight = weight.max(LEAST_WEIGHT);
        let mut entries = self.lock();
        let mut evicted: Vec<_> = entries.by_digest.insert(digest, (value, weight)).into_iter().collect();
        entries.weight = entries.weight + weight - evicted.first().map_or(0, |(_, weight)| *weight);
        while entries.weight > self.budget {
            let is_idle =
                |(name, (value, _)): &(&Digest, &(Arc<T>, usize))| **name != digest && Arc::strong_count(value) == 1;
            let idle = entries.by_digest.iter().find(is_idle).map(|(name, _)| *name);
            let Some(oldest) = idle.and_then(|name| entries.by_digest.remove(&name)) else { break };
            entries.weight -= oldest.1;
            evicted.push(oldest);
        }
        drop(entries);
        if evicted.iter().any(|(_, weight)| *weight >= SLOW_TO_FREE) {
            free_later(evicted);
        }
    }

    pub fn remove(&self, digest: Digest) {
        let mut entries = self.lock();
        entries.weight -= entries.by_digest.remove(&digest).map_or(0, |(_, weight)| weight);
    }

    fn lock(&self) -> MutexGuard<'_, Entries<T>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
