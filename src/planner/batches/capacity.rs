//! How many writes, and how many bytes, fit one batch.

use crate::model::{Change, Operation, Rules};

/// Room for the marker's operation, apart from the fence prefix, and for the brackets around the list.
pub const MARKER_BYTES: usize = 512;

/// Likewise for a lane's operation, whose value lists at most one gap for each lane.
const LANE_BYTES: usize = 1280;

/// How much one batch can hold.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub(super) writes: usize,
    pub(super) bytes: usize,
}

impl Capacity {
    /// The batch shares its transaction with the marker's operation.
    pub fn in_a_row(rules: &Rules) -> Self {
        Self { writes: rules.transaction.operations - 1, bytes: room(rules) }
    }

    /// The batch shares its transaction with a lane's operation too.
    pub(super) fn in_a_lane(rules: &Rules) -> Self {
        let bytes = room(rules).saturating_sub(LANE_BYTES + rules.fence_prefix.len());
        Self { writes: rules.transaction.operations - 2, bytes }
    }

    /// A batch holds one datacenter's writes.
    pub fn holds<'a>(self, writes: impl Iterator<Item = &'a Change>) -> bool {
        let mut bytes = 0;
        let mut first_datacenter = None;
        writes.enumerate().all(|(count_before, write)| {
            let datacenter = write.key.scope.datacenter();
            bytes += size(write);
            count_before < self.writes
                && bytes <= self.bytes
                && *first_datacenter.get_or_insert(datacenter) == datacenter
        })
    }
}

pub fn size(write: &Change) -> usize {
    Operation::size_bound(&write.key, write.after.as_ref())
}

pub fn room(rules: &Rules) -> usize {
    rules.transaction.bytes.saturating_sub(MARKER_BYTES + rules.fence_prefix.len())
}
