//! What the watcher keeps of a look at one workspace, to tell whether the next look has found anything new.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::outline::Outline;
use crate::model::{Entry, Globs, Key, Live, PrefixSet, Target};

/// The JSON around each key.
const FRAME_BYTES: usize = 100;
/// A smaller workspace is cheaper to read with others than to outline alone.
const LEAST_BYTES_TO_OUTLINE: usize = 16 << 10;

pub struct Reading {
    /// Of the paths and indexes that bear on drift.
    pub hash: u64,
    /// Roughly how much was read.
    pub bytes: usize,
    /// `None` if the workspace is not worth outlining.
    pub outline: Option<Outline>,
}

impl Reading {
    /// `outline` is one that was read before `live`.
    pub fn of(live: &Live, targets: &[Target], roots: &PrefixSet, ignore: &Globs, outline: Option<Outline>) -> Self {
        let mut hasher = DefaultHasher::new();
        let mut bytes = 0;
        for (number, target) in targets.iter().enumerate() {
            let mut count = |key: &Key, entry: &Entry| {
                bytes += FRAME_BYTES + key.path.len() + entry.content.bytes.len() * 4 / 3;
                if !ignore.matches(&key.path) {
                    // The target's number stands for the key's scope, whose names take longer to hash than all the rest.
                    (number, &key.path, entry.modify_index, entry.locked).hash(&mut hasher);
                }
            };
            match target {
                Target::Key(key) => live.get(key).into_iter().for_each(|entry| count(key, entry)),
                Target::Prefix(prefix) => live.under(prefix).for_each(|(key, entry)| count(key, entry)),
            }
        }
        let outline =
            (bytes >= LEAST_BYTES_TO_OUTLINE).then(|| outline.unwrap_or_else(|| Outline::expected(live, roots)));
        Self { hash: hasher.finish(), bytes, outline }
    }
}
