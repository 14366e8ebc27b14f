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
        // While `value` is held here, it counts as in use.
        let replaced = entries.by_name.insert(name, (value.clone(), weight));
        entries.weight = entries.weight + weight - replaced.as_ref().map_or(0, |(_, weight)| *weight);
        Self::shrink(entries, self.budget, Vec::from_iter(replaced));
    }

    /// Lets go now of what inserting so much would drop, so that its memory is freed while the new value is being built.
    pub fn make_room(&self, weight: usize) {
        Self::shrink(self.lock(), self.budget.saturating_sub(weight), Vec::new());
    }

    fn shrink(mut entries: MutexGuard<'_, Entries<K, T>>, most_weight: usize, mut evicted: Vec<(Arc<T>, usize)>) {
        while entries.weight > most_weight {
            let idle = entries.by_name.iter().find(|(_, (value, _))| Arc::strong_count(value) == 1);
            let Some(oldest) = idle.map(|(name, _)| name.clone()).and_then(|name| entries.by_name.remove(&name)) else {
                break;
            };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_idle_entries_go_to_make_room() {
        let cache = Cache::new(3 * LEAST_WEIGHT);
        let names = || Vec::from_iter(cache.lock().by_name.iter().map(|(name, _)| *name));
        let in_use = Arc::new(());
        cache.insert("in use", in_use.clone(), 0);
        for name in ["oldest", "older", "newest"] {
            cache.insert(name, Arc::new(()), 0);
        }
        assert_eq!(names(), ["in use", "older", "newest"]);
        cache.make_room(1);
        assert_eq!(names(), ["in use", "newest"]);
        cache.insert("too large", Arc::new(()), 4 * LEAST_WEIGHT);
        assert_eq!(names(), ["in use", "too large"]);
    }
}
