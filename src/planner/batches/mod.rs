//! Cuts a plan's writes into Consul transactions, and says which of those may overlap.

mod capacity;
pub mod folders;

pub use capacity::{Capacity, MARKER_BYTES};

use self::capacity::{room, size};
use self::folders::possible_ends;
use crate::model::{Change, Code, Diagnostic, Operation, Rules, Script};

pub struct Batches {
    /// The number of writes up to the end of each batch.
    pub ends: Vec<u32>,
    /// For each batch, how many of the first writes must be made before it is sent. Empty if none may overlap.
    pub needs: Vec<u32>,
    /// How many may be on their way at once, or 0 if none may overlap.
    pub lanes: usize,
}

pub fn batches(script: &Script, rules: &Rules) -> Batches {
    let writes = script.writes();
    let capacity = Capacity::in_a_row(rules);
    let possible_ends = possible_ends(&writes, capacity);
    let ends = cut(&writes, &possible_ends, capacity);
    // Opening and closing lanes takes two transactions already.
    if ends.len() > 2
        && let Some(in_lanes) = overlapping(&writes, &possible_ends, &script.stages, rules)
    {
        return in_lanes;
    }
    Batches { ends, needs: Vec::new(), lanes: 0 }
}

/// None if lanes would gain nothing, or leave no room for a value or a whole folder.
fn overlapping(writes: &[&Change], possible_ends: &[usize], stages: &[u32], rules: &Rules) -> Option<Batches> {
    let capacity = Capacity::in_a_lane(rules);
    // One transaction has to close them all.
    let lanes = rules.transaction.in_flight.min(rules.transaction.operations - 1);
    let all_fit = || pieces(writes, possible_ends).all(|piece| capacity.holds(piece.iter().copied()));
    if lanes < 2 || stages.is_empty() || !all_fit() {
        return None;
    }
    let ends = cut(writes, possible_ends, capacity);
    let starts = || [0].into_iter().chain(ends.iter().copied());
    // A batch may span stages, since it commits whole. It then waits for every write before it.
    let stage_before = |end: u32| stages[..stages.partition_point(|start| *start < end)].last().copied().unwrap_or(0);
    let needs: Vec<u32> = starts().zip(&ends).map(|(start, end)| stage_before(*end).min(start)).collect();
    // The first batch opens the lanes, so nothing overlaps it.
    let any_overlap = starts().zip(&needs).skip(2).any(|(start, needs)| *needs < start);
    any_overlap.then(|| Batches { lanes: lanes.min(ends.len() - 1), ends, needs })
}

/// Fills each batch with as many pieces as it holds.
fn cut(writes: &[&Change], possible_ends: &[usize], capacity: Capacity) -> Vec<u32> {
    let mut ends = Vec::new();
    let mut batch = 0..0;
    let mut bytes = 0;
    for piece in pieces(writes, possible_ends) {
        let piece_bytes: usize = piece.iter().copied().map(size).sum();
        let fits = batch.len() + piece.len() <= capacity.writes
            && bytes + piece_bytes <= capacity.bytes
            && writes[batch.start].key.scope.datacenter() == piece[0].key.scope.datacenter();
        if !fits && !batch.is_empty() {
            ends.push(batch.end as u32);
            batch.start = batch.end;
            bytes = 0;
        }
        batch.end += piece.len();
        bytes += piece_bytes;
    }
    if !batch.is_empty() {
        ends.push(batch.end as u32);
    }
    ends
}

/// The runs of writes that no batch may part.
fn pieces<'a>(writes: &'a [&'a Change], possible_ends: &'a [usize]) -> impl Iterator<Item = &'a [&'a Change]> {
    let starts = [0].into_iter().chain(possible_ends.iter().copied());
    starts.zip(possible_ends).map(|(start, end)| &writes[start..*end])
}

pub(super) fn check_size(write: &Change, rules: &Rules) -> Option<Diagnostic> {
    (size(write) > room(rules)).then(|| {
        let most = room(rules).saturating_sub(Operation::size_bound(&write.key, None)) / 4 * 3;
        let length = write.after.as_ref().map_or(0, |content| content.bytes.len());
        Diagnostic::error(Code::ValueTooLarge, format!("the value of {} is too large for a transaction", write.key))
            .detail(format!(
                "It has {length} bytes, and {most} fit. To write it, raise limits.txn_max_req_len and \
                 limits.kv_max_value_size on the Consul agents, and then the cluster's txn_max_req_len \
                 (KVPLAN_TXN_MAX_REQ_LEN for the default cluster)."
            ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Action, Content, Scope, TransactionLimits};

    /// `count` writes of `bytes` each, five to a batch in a row and four in a lane.
    fn check(count: u32, bytes: usize, stages: &[u32], in_flight: usize) -> (Vec<u32>, Vec<u32>, usize) {
        let write = |turn: u32| Change {
            key: Scope::of_datacenter("dc1").key(format!("{turn:03}")),
            action: Action::Create,
            resource: None,
            moved_from: None,
            before: None,
            after: Some(Content::new(vec![0; bytes], 0)),
            drift: false,
            sensitive: false,
            layer: None,
            turn: Some(turn),
        };
        let script = Script { changes: (0..count).map(write).collect(), stages: stages.into(), ..Script::default() };
        let transaction = TransactionLimits { operations: 6, in_flight, ..TransactionLimits::default() };
        let Batches { ends, needs, lanes } = batches(&script, &Rules { transaction, ..Rules::default() });
        (ends, needs, lanes)
    }

    #[test]
    fn only_batches_within_one_stage_overlap() {
        assert_eq!(check(14, 1, &[0], 8), (vec![4, 8, 12, 14], vec![0, 0, 0, 0], 3));
        assert_eq!(check(24, 1, &[0, 14], 8), (vec![4, 8, 12, 16, 20, 24], vec![0, 0, 0, 12, 14, 14], 5));
        assert_eq!(check(20, 1, &[0, 12], 2), (vec![4, 8, 12, 16, 20], vec![0, 0, 0, 12, 12], 2));
    }

    #[test]
    fn batches_go_in_a_row_where_lanes_cannot_help() {
        let in_a_row = (vec![5, 10, 12], vec![], 0);
        assert_eq!(check(12, 1, &[0], 1), in_a_row, "the setting");
        assert_eq!(check(12, 1, &[], 8), in_a_row, "a plan of format 1");
        assert_eq!(check(12, 1, &[0, 3, 6, 9], 8), in_a_row, "a chain");
        assert_eq!(check(10, 1, &[0], 8), (vec![5, 10], vec![], 0), "two batches");
        assert_eq!(check(3, 392_500, &[0], 8), (vec![1, 2, 3], vec![], 0), "no room for a lane");
    }
}
