//! The paths that a template may read.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::model::{Key, Scope};

static LEAST_SCOPE: LazyLock<Scope> = LazyLock::new(|| Scope::of_datacenter(""));

/// A path of which parts may be unknown.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pattern {
    Exact(String),
    /// Every path with this start and this end.
    Between {
        start: String,
        end: String,
    },
}

impl Pattern {
    pub fn under(start: &str) -> Self {
        Self::Between { start: start.to_owned(), end: String::new() }
    }

    pub fn anything() -> Self {
        Self::under("")
    }

    /// Those of `keys` whose path fits, in whatever scope.
    pub fn select<'a, T>(&'a self, keys: &'a BTreeMap<Key, T>) -> impl Iterator<Item = &'a Key> {
        let (Self::Exact(start) | Self::Between { start, .. }) = self;
        let from_start = keys.range(LEAST_SCOPE.key(&**start)..).map(|(key, _)| key);
        let candidates = from_start.take_while(move |key| match self {
            Self::Exact(path) => *key.path == **path,
            Self::Between { .. } => key.path.starts_with(start),
        });
        candidates.filter(move |key| match self {
            Self::Exact(_) => true,
            Self::Between { end, .. } => key.path[start.len()..].ends_with(end),
        })
    }
}
