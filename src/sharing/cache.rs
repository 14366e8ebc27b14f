//! Recently used values, within a budget. Nothing renews an entry, so most are named by a digest of their content.

use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hashlink::LruCache;

use super::free_later;

/// What the smallest entry counts as, since a decoded value takes more room than its bytes.
const LEAST_WEIGHT: usize = 4096;
const SLOW_TO_FREE: usize = 1 << 20;

pub struct Cache<K, T: ?Sized> {
    budget: usize,
    entries: Mutex<Entries<K, T>>,
}

struct Entries<K, T: ?Sized> {
    by_name: LruCache<K, (Arc<T>, usize)>,
    weight: usize,
}

impl<K: Clone + Eq + Hash, T: ?Sized + Send + Sync + 'static> Cache<K, T> {
    pub fn new(budget: usize) -> Self {
        Self { budget, entries: Mutex::new(Entries { by_name: LruCache::new_unbounded(), weight: 0 }) }
    }

    pub fn get(&self, name: K) -> Option<Arc<T>> {
        self.lock().by_name.get(&name).map(|(value, _)| value.clone())
    }

    /// `weight` is in the unit of the budget. The newest entry stays, however large, and so does one that is
    /// in use: dropping it would free nothing, and the next reader would load a second copy.
    pub fn insert(&self, name: K, value: Arc<T>, weight: usize) {
        let weight = weight.max(LEAST_WEIGHT);
        let mut entries = self.lock();
        let mut evicted: Vec<_> = entries.by_name.insert(name.clone(), (value, weight)).into_iter().collect();
        entries.weight = entries.weight + weight - evicted.first().map_or(0, |(_, weight)| *weight);
        while entries.weight > self.budget {
            let is_idle =
                |(other, (value, _)): &(&K, &(Arc<T>, usize))| **other != name && Arc::strong_count(value) == 1;
            let idle = entries.by_name.iter().find(is_idle).map(|(other, _)| other.clone());
            let Some(oldest) = idle.and_then(|other| entries.by_name.remove(&other)) else { break };
            entries.weight -= oldest.1;
            evicted.push(oldest);
        }
        drop(entries);
        if evicted.iter().any(|(_, weight)| *weight >= SLOW_TO_FREE) {
            free_later(evicted);
        }
    }

    pub fn remove(&self, name: K) {
        let mut entries = self.lock();
        entries.weight -= entries.by_name.remove(&name).map_or(0, |(_, weight)| weight);
    }

    fn lock(&self) -> MutexGuard<'_, Entries<K, T>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
