//! How a question about many keys is split into requests.

use crate::model::{Key, Operation};

/// For one caller, so that a large read leaves connections to the others.
pub(super) const CONCURRENT_REQUESTS: usize = 8;

/// One less than any Consul accepts, which leaves room for the operation that ends a probe.
pub(super) const BATCH_OPERATIONS: usize = 63;
const BATCH_BYTES: usize = 128 * 1024;

/// Splits `keys` into groups that each share a scope and fit one transaction. None is empty.
pub(super) fn batches(mut keys: Vec<Key>) -> Vec<Vec<Key>> {
    keys.sort_by(|a, b| a.scope.cmp(&b.scope));
    let mut batches: Vec<Vec<Key>> = Vec::new();
    let mut bytes = 0;
    for key in keys {
        let size = Operation::size_bound(&key, None);
        bytes += size;
        match batches.last_mut() {
            Some(last) if last.len() < BATCH_OPERATIONS && bytes <= BATCH_BYTES && last[0].scope == key.scope => {
                last.push(key);
            }
            _ => {
                bytes = size;
                batches.push(vec![key]);
            }
        }
    }
    batches
}
