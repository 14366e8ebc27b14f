//! What a request for an override plan asks for.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct OverrideRequest {
    /// Needed only for a path that the workspace has in several, or in none.
    pub datacenter: Option<String>,
    /// Marks the keys as sensitive, although they were not.
    pub sensitive: bool,
    pub set: BTreeMap<String, String>,
    pub remove: BTreeSet<String>,
    pub keep: BTreeSet<String>,
    pub release: BTreeSet<String>,
    pub repair: BTreeSet<String>,
}

impl OverrideRequest {
    /// Each path, with the field that names it.
    pub fn paths(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let lists =
            [("remove", &self.remove), ("keep", &self.keep), ("release", &self.release), ("repair", &self.repair)];
        let listed = lists.into_iter().flat_map(|(field, paths)| paths.iter().map(move |path| (field, path)));
        self.set.keys().map(|path| ("set", path)).chain(listed)
    }

    pub fn holds_any(&self) -> bool {
        !(self.set.is_empty() && self.remove.is_empty() && self.keep.is_empty())
    }

    /// What is wrong with it, whatever the workspace holds.
    pub fn problem(&self) -> Option<String> {
        let mut fields = BTreeMap::new();
        for (field, path) in self.paths() {
            if let Some(other) = fields.insert(path, field) {
                return Some(format!("the path {path:?} is in both {other} and {field}"));
            }
        }
        fields.is_empty().then(|| "an override needs a path in set, remove, keep, release or repair".to_owned())
    }
}
