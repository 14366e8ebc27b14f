//! What an apply's preflight fixed, so that any server can go on with the apply.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::model::Written;

#[derive(Clone, Serialize, Deserialize)]
pub struct Journal {
    /// The serial that the apply will produce.
    pub serial: u64,
    /// The marker in each fenced datacenter. One with another lineage has been lost and made anew.
    pub lineages: BTreeMap<String, Uuid>,
    /// The number of writes up to the end of each batch.
    pub batch_ends: Vec<u32>,
    /// The index to write each key at, by turn.
    pub indexes: Vec<u64>,
    /// By batch. Without them, each batch waits for the one before.
    #[serde(default)]
    pub needs: Vec<u32>,
    /// How many batches may be on their way at once. With 0, the marker alone records them.
    #[serde(default)]
    pub lanes: usize,
}

/// The writes of one transaction.
pub struct Batch {
    pub turns: Range<u32>,
    /// It may be sent once this many of the first writes are made.
    pub needs: u32,
}

impl Journal {
    pub fn batches(&self) -> impl Iterator<Item = Batch> {
        let starts = [0].into_iter().chain(self.batch_ends.iter().copied());
        let batch = |(number, (start, end)): (usize, (u32, &u32))| Batch {
            turns: start..*end,
            needs: self.needs.get(number).copied().unwrap_or(start),
        };
        starts.zip(&self.batch_ends).enumerate().map(batch)
    }

    /// The turns of the first `batches` batches.
    pub fn turns_of_first(&self, batches: usize) -> Range<u32> {
        0..self.batch_ends[..batches.min(self.batch_ends.len())].last().copied().unwrap_or(0)
    }

    /// How many batches come before the first that is missing.
    pub fn batches_without_gap(&self, written: &Written) -> usize {
        self.batch_ends.partition_point(|end| *end <= written.first_gap())
    }
}
