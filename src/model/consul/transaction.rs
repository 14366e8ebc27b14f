//! The only operations that kvplan writes with, and how many fit one Consul transaction.

use crate::model::{Content, Key};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Writes if the key's `ModifyIndex` is `index`. Index 0 means that it must be absent.
    Cas {
        key: Key,
        content: Content,
        index: u64,
    },
    DeleteCas {
        key: Key,
        index: u64,
    },
    /// Writes nothing, but fails the transaction unless the key exists at `index`.
    CheckIndex {
        key: Key,
        index: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionLimits {
    pub operations: usize,
    /// Of the JSON body, as in Consul's `txn_max_req_len`.
    pub bytes: usize,
    /// How many of one apply's transactions may be on their way at once.
    pub in_flight: usize,
}

impl Operation {
    pub fn key(&self) -> &Key {
        match self {
            Self::Cas { key, .. } | Self::DeleteCas { key, .. } | Self::CheckIndex { key, .. } => key,
        }
    }

    /// The most bytes that an operation on `key` can add to a transaction's body.
    pub fn size_bound(key: &Key, content: Option<&Content>) -> usize {
        // The field names and punctuation, and two numbers of 20 digits.
        const FRAME: usize = 160;
        let escaped = |text: &str| -> usize {
            text.bytes().map(|byte| if byte < b' ' || byte == b'"' || byte == b'\\' { 6 } else { 1 }).sum()
        };
        let names = [Some(&*key.path), key.scope.partition(), key.scope.namespace()];
        let base64 = content.map_or(0, |content| content.bytes.len().div_ceil(3) * 4);
        FRAME + names.into_iter().flatten().map(escaped).sum::<usize>() + base64
    }
}

impl TransactionLimits {
    pub const MOST_IN_FLIGHT: usize = 16;
}

impl Default for TransactionLimits {
    /// What every version of Consul accepts.
    fn default() -> Self {
        Self { operations: 64, bytes: 512 * 1024, in_flight: 8 }
    }
}
