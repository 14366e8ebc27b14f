//! Keeps one sick destination from holding up work for the others, and many callers from repeating one piece of work.

mod cache;

use std::any::Any;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Instant;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::JoinError;

pub use self::cache::Cache;

/// One value for each key, for as long as somebody holds it.
pub struct Keyed<K, V>(Mutex<HashMap<K, Weak<V>>>);

/// The last reading of one thing. Callers that ask while a reading is under way share the next.
pub struct SharedReading<T, E>(tokio::sync::Mutex<Option<(Instant, Result<T, E>)>>);

/// Gives each destination the same number of slots, so that one which hangs can use up only its own.
pub struct Shares<K> {
    each: usize,
    slots: Keyed<K, Semaphore>,
}

/// A fixed number of slots for any number of destinations. A destination gets one only while it holds fewer than are
/// free, so each that hangs leaves half of what it found.
pub struct Budget<K> {
    total: usize,
    held: watch::Sender<HashMap<K, usize>>,
}

/// It is free again when dropped.
pub struct BudgetSlot<K: Eq + Hash> {
    destination: K,
    held: watch::Sender<HashMap<K, usize>>,
}

/// Runs `work` on a thread that may block, so that it holds up no other task.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, JoinError> {
    // Boxed, or the compiler would make all of tokio's code for a task anew for each caller.
    let work: Box<dyn FnOnce() -> Box<dyn Any + Send> + Send> = Box::new(|| Box::new(work()));
    Ok(*tokio::task::spawn_blocking(work).await?.downcast().expect("it is what the work returned"))
}

/// Freeing something for each of many keys takes a tenth of a plan's time, which nobody need wait for.
pub fn free_later(garbage: impl Send + 'static) {
    let garbage: Box<dyn Send> = Box::new(garbage);
    tokio::task::spawn_blocking(move || drop(garbage));
}

impl<K: Eq + Hash, V> Keyed<K, V> {
    pub fn get(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut values = self.lock();
        if let Some(value) = values.get(&key).and_then(Weak::upgrade) {
            return value;
        }
        values.retain(|_, value| value.strong_count() > 0);
        let value = Arc::new(make());
        values.insert(key, Arc::downgrade(&value));
        value
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<K, Weak<V>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K, V> Default for Keyed<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone, E: Clone> SharedReading<T, E> {
    /// A reading that was begun after `time`, or a failure that came after it. Only if there is none does `read` run.
    /// Its outer error is the caller's own, and is not shared.
    pub async fn since<Own>(
        &self,
        time: Instant,
        read: impl Future<Output = Result<Result<T, E>, Own>>,
    ) -> Result<Result<T, E>, Own> {
        let mut last = self.0.lock().await;
        if let Some((_, reading)) = last.as_ref().filter(|(made, _)| *made >= time) {
            return Ok(reading.clone());
        }
        // The old one goes first, since it can be large.
        *last = None;
        let begun = Instant::now();
        let reading = read.await?;
        *last = Some((if reading.is_ok() { begun } else { Instant::now() }, reading.clone()));
        Ok(reading)
    }
}

impl<T, E> Default for SharedReading<T, E> {
    fn default() -> Self {
        Self(tokio::sync::Mutex::default())
    }
}

impl<K: Clone + Eq + Hash> Shares<K> {
    pub fn new(each: usize) -> Self {
        Self { each, slots: Keyed::default() }
    }

    /// Waits for one of the destination's slots, which is free again when the permit is dropped.
    pub async fn take(&self, destination: K) -> OwnedSemaphorePermit {
        let slots = self.slots.get(destination, || Semaphore::new(self.each));
        slots.acquire_owned().await.expect("the slots are never closed")
    }

    /// `None` if the destination has no free slot.
    pub fn try_take(&self, destination: K) -> Option<OwnedSemaphorePermit> {
        self.slots.get(destination, || Semaphore::new(self.each)).try_acquire_owned().ok()
    }
}

impl<K: Clone + Eq + Hash> Budget<K> {
    pub fn new(total: usize) -> Self {
        Self { total, held: watch::Sender::default() }
    }

    pub async fn take(&self, destination: K) -> BudgetSlot<K> {
        let mut releases = self.held.subscribe();
        while !self.try_take(&destination) {
            releases.changed().await.expect("the budget holds the sender");
        }
        BudgetSlot { destination, held: self.held.clone() }
    }

    fn try_take(&self, destination: &K) -> bool {
        let mut is_taken = false;
        self.held.send_if_modified(|held| {
            let free = self.total - held.values().sum::<usize>();
            is_taken = held.get(destination).copied().unwrap_or(0) < free;
            if is_taken {
                *held.entry(destination.clone()).or_default() += 1;
            }
            // Only a release is news to those who wait.
            false
        });
        is_taken
    }
}

impl<K: Eq + Hash> Drop for BudgetSlot<K> {
    fn drop(&mut self) {
        self.held.send_modify(|held| match held.get_mut(&self.destination) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(held.remove(&self.destination)),
        });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_destination_uses_up_only_its_own_share() {
        let shares = Shares::new(2);
        let held = [shares.take("sick").await, shares.take("sick").await];
        assert!(shares.take("sick").now_or_never().is_none() && shares.take("well").now_or_never().is_some());
        assert!(shares.try_take("sick").is_none());
        drop(held);
        assert!(shares.try_take("sick").is_some());
    }

    #[tokio::test]
    async fn each_destination_that_hangs_leaves_half_of_the_budget_that_it_found() {
        let budget = Budget::new(16);
        let take_all = |destination| Vec::from_iter(std::iter::from_fn(|| budget.take(destination).now_or_never()));
        let mut held = ["a", "b", "c", "d", "e", "f"].map(take_all);
        assert_eq!(held.each_ref().map(Vec::len), [8, 4, 2, 1, 1, 0]);

        let mut waiting = Box::pin(budget.take("f"));
        assert!((&mut waiting).now_or_never().is_none());
        held[0].pop();
        assert!(waiting.now_or_never().is_some());
    }
}
