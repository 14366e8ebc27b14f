//! Records that were read in bulk, as they were decoded. A page or a pass over a large rollout reads thousands, of which
//! few have changed since the last. Each writing of a record has a nonce of its own, so no entry can be out of date.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hashlink::LruCache;
use serde::de::DeserializeOwned;

use super::Result;
use super::keyring::{Keyring, Nonce, nonce_of};

/// The workspaces and the plans of the largest rollout, with some to spare. Each takes about 4 KB.
const MOST_RECORDS: usize = 24_000;
/// A smaller reading is quick anyway, so a small installation keeps none.
const FEWEST_READ: usize = 64;
const LARGEST_RECORD: usize = 8 << 10;

type Records = LruCache<Nonce, Arc<dyn Any + Send + Sync>>;

pub(super) struct RecentRecords(Mutex<Records>);

impl RecentRecords {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(MOST_RECORDS)))
    }

    pub fn open_all<T>(&self, keyring: &Keyring, all: &[&[u8]]) -> Result<Vec<Arc<T>>>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        let open = |sealed: &&[u8]| {
            let nonce = nonce_of(sealed)?;
            if let Some(known) = self.lock().get(&nonce).and_then(|known| known.clone().downcast().ok()) {
                return Ok(known);
            }
            let record = Arc::new(keyring.open_record::<T>(sealed)?);
            if all.len() >= FEWEST_READ && sealed.len() <= LARGEST_RECORD {
                self.lock().insert(nonce, record.clone());
            }
            Ok(record)
        };
        all.iter().map(open).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Records> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::EncryptionKey;

    #[test]
    fn only_a_record_that_was_written_again_is_decoded_again() {
        let keyring = Keyring { key: EncryptionKey::generate(), hash_key: [0; 32] };
        let recent = RecentRecords::new();
        let read = |rows: &[Vec<u8>]| {
            recent.open_all::<usize>(&keyring, &Vec::from_iter(rows.iter().map(Vec::as_slice))).unwrap()
        };
        let mut rows = Vec::from_iter((0..FEWEST_READ).map(|number| keyring.seal_record(&number)));
        let before = read(&rows);
        rows[0] = keyring.seal_record(&1000);
        let after = read(&rows);
        assert_eq!((*before[0], *after[0]), (0, 1000));
        assert!(before.iter().zip(&after).skip(1).all(|(before, after)| Arc::ptr_eq(before, after)));
    }
}
