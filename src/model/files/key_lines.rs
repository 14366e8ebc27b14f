//! Where a file in JSON declares each of its keys.
//!
//! A document is stored in canonical form, so that a new layout of its file is no new version. This is kept beside it.

use std::sync::Arc;

use crate::model::Resource;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct KeyLines {
    pub file: Arc<str>,
    /// In order of path. A key that is declared twice has the first of its lines.
    lines: Vec<(Arc<str>, u32)>,
}

impl KeyLines {
    pub fn new(file: Arc<str>, mut lines: Vec<(Arc<str>, u32)>) -> Self {
        lines.sort_unstable();
        lines.dedup_by(|later, first| later.0 == first.0);
        Self { file, lines }
    }

    pub fn lines(&self) -> &[(Arc<str>, u32)] {
        &self.lines
    }

    /// Gives each key its origin.
    pub fn mark(&self, resources: &mut [Resource]) {
        if self.lines.is_empty() {
            return;
        }
        let mut next = 0;
        for key in resources.iter_mut().flat_map(|resource| &mut resource.keys) {
            // Keys come mostly in order, so a search is seldom needed.
            if self.lines.get(next).is_none_or(|(path, _)| *path != key.path) {
                let Ok(found) = self.lines.binary_search_by(|(path, _)| path.cmp(&key.path)) else { continue };
                next = found;
            }
            key.origin = Some((self.file.clone(), self.lines[next].1));
            next += 1;
        }
    }
}
