//! The paths that a template may read.

use std::collections::BTreeSet;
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
    pub fn select<'a>(&'a self, keys: &'a BTreeSet<Key>) -> impl Iterator<Item = &'a Key> {
        self.among(keys.range(self.least_key()..))
    }

    /// No key that fits comes before this one.
    pub fn least_key(&self) -> Key {
        let (Self::Exact(start) | Self::Between { start, .. }) = self;
        LEAST_SCOPE.key(&**start)
    }

    /// Those that fit, of the keys in order from [`Pattern::least_key`] on.
    pub fn among<'a>(&'a self, from_start: impl Iterator<Item = &'a Key>) -> impl Iterator<Item = &'a Key> {
        let (Self::Exact(start) | Self::Between { start, .. }) = self;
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
