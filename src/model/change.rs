//! What a plan will do, key by key.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Action, Address, Content, Key, Target};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub key: Key,
    pub action: Action,
    pub resource: Option<Address>,
    /// The owner in the state, where that is another resource.
    pub moved_from: Option<Address>,
    /// What Consul held when the plan was made.
    pub before: Option<Content>,
    /// What Consul will hold.
    pub after: Option<Content>,
    /// Consul differed from the state.
    pub drift: bool,
    pub sensitive: bool,
    /// The layer of a tree that gave the value.
    pub layer: Option<Arc<str>>,
    /// For a write, its place in the order in which the apply sends them.
    pub turn: Option<u32>,
}

/// All that an apply needs in order to write. It leaves the apply nothing to decide.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Script {
    /// In key order.
    pub changes: Vec<Change>,
    /// What the configuration read from Consul.
    pub reads: Vec<Read>,
    /// The cheapest way to read the written keys again.
    pub recheck: Vec<Target>,
    /// The first turn of each run of writes that need no order among them. With none, every write keeps its turn.
    pub stages: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    pub target: Target,
    /// In key order.
    pub found: Vec<(Key, Content)>,
}

/// The writes that have reached Consul, as sorted ranges of turns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written(pub Vec<Range<u32>>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutputChange {
    pub name: String,
    /// JSON text.
    pub before: Option<String>,
    pub after: Option<String>,
    pub sensitive: bool,
}

impl Change {
    /// The key is as declared already, and was not written outside kvplan.
    pub fn is_only_adopted(&self) -> bool {
        self.action == Action::Adopt && !self.drift
    }

    /// Whether it accepts a value that was written by hand, which its reviewer then has to see.
    pub fn keeps_drift(&self) -> bool {
        self.action == Action::Adopt && self.drift && self.after.is_some()
    }

    pub fn is_whitespace_only(&self) -> bool {
        self.before.as_ref().zip(self.after.as_ref()).is_some_and(|(before, after)| {
            before != after && before.flags == after.flags && before.trimmed() == after.trimmed()
        })
    }
}

impl Script {
    /// The changes that write, by turn.
    pub fn writes(&self) -> Vec<&Change> {
        let mut writes: Vec<&Change> = self.changes.iter().filter(|change| change.turn.is_some()).collect();
        writes.sort_by_key(|change| change.turn);
        writes
    }
}

impl Written {
    pub fn first(count: usize) -> Self {
        Self::default().with(Some(0..count as u32))
    }

    /// These, and the `turns` too.
    pub fn with(&self, turns: impl IntoIterator<Item = Range<u32>>) -> Self {
        let mut ranges: Vec<_> = self.0.iter().cloned().chain(turns).filter(|range| !range.is_empty()).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
        Self(ranges)
    }

    /// The first turn that is missing.
    pub fn first_gap(&self) -> u32 {
        self.0.first().filter(|range| range.start == 0).map_or(0, |range| range.end)
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(ExactSizeIterator::len).sum()
    }

    /// In key order.
    pub fn among<'a>(&self, script: &'a Script) -> Vec<&'a Change> {
        script.changes.iter().filter(|change| self.includes(change)).collect()
    }

    pub fn includes(&self, change: &Change) -> bool {
        change.turn.is_some_and(|turn| self.has_turn(turn))
    }

    pub fn has_turn(&self, turn: u32) -> bool {
        let candidate = self.0.partition_point(|range| range.end <= turn);
        self.0.get(candidate).is_some_and(|range| range.contains(&turn))
    }
}

/// Collects turns given in ascending order.
impl FromIterator<u32> for Written {
    fn from_iter<I: IntoIterator<Item = u32>>(turns: I) -> Self {
        let mut ranges: Vec<Range<u32>> = Vec::new();
        for turn in turns {
            match ranges.last_mut() {
                Some(last) if last.end == turn => last.end += 1,
                _ => ranges.push(turn..turn + 1),
            }
        }
        Self(ranges)
    }
}
