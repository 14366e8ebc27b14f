//! What the last apply left.

use std::collections::BTreeMap;

use super::{Address, Content, Globs, Key, Outputs, Prefix, PrefixSet, Target};

/// Decides what may be deleted and what counts as drift. Its serial is kept beside it, on the workspace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub keys: BTreeMap<Key, StateKey>,
    pub resources: BTreeMap<Address, StateResource>,
    /// The `ignore` setting that was in force.
    pub ignore: Globs,
    pub outputs: Outputs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateKey {
    pub owner: Address,
    /// As declared, which under `whitespace = "ignore"` or `ignore_changes` need not be what Consul holds.
    pub content: Content,
    pub delete: bool,
    pub sensitive: bool,
    pub ignore_changes: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateResource {
    /// One at most, but after a failed apply that moved the prefix it has the old one too.
    pub prefixes: Vec<Prefix>,
    pub keeps_strays: bool,
    pub version: u64,
    /// See [`Resource::fingerprint`](super::Resource::fingerprint).
    pub fingerprint: u64,
    pub comment: String,
    pub stage: u32,
}

impl State {
    pub fn prefixes(&self) -> impl Iterator<Item = &Prefix> {
        self.resources.values().flat_map(|resource| &resource.prefixes)
    }

    /// What must be read from Consul to compare all of this with it.
    pub fn targets(&self) -> Vec<Target> {
        let prefixes: PrefixSet = self.prefixes().cloned().collect();
        let loose = self.keys.keys().filter(|key| !prefixes.holds(key)).cloned().map(Target::Key);
        prefixes.iter().cloned().map(Target::Prefix).chain(loose).collect()
    }
}
