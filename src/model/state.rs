//! What the last apply left.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::consul::cursor::Cursor;
use super::{Address, Change, Content, Entry, Globs, Key, Outputs, Prefix, PrefixSet, Scope, Target};

/// Decides what may be deleted and what counts as drift. Its serial is kept beside it, on the workspace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub keys: BTreeMap<Key, StateKey>,
    pub resources: BTreeMap<Address, StateResource>,
    /// The `ignore` setting that was in force.
    pub ignore: Globs,
    pub outputs: Outputs,
    /// `keys` has the value that each is held at, and lacks those that are held absent.
    pub overrides: BTreeMap<Key, Override>,
}

/// Holds a key as it is in the state, whatever the configuration says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Override {
    /// What the applied configuration says of the key.
    pub declared: Option<StateKey>,
    /// The plan that made it, which tells who, when and why.
    pub plan: Uuid,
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

    pub fn cursor(&self) -> Cursor<'_, StateKey> {
        Cursor::new(&self.keys)
    }

    /// What must be read from Consul to compare all of this with it.
    pub fn targets(&self) -> Vec<Target> {
        let prefixes: PrefixSet = self.prefixes().cloned().collect();
        let absent = self.held_absent().filter(|key| !prefixes.holds(key));
        let loose = prefixes.outside(&self.keys).into_iter().chain(absent).cloned().map(Target::Key);
        prefixes.iter().cloned().map(Target::Prefix).chain(loose).collect()
    }

    pub fn held_absent(&self) -> impl Iterator<Item = &Key> {
        self.overrides.keys().filter(|key| !self.keys.contains_key(key))
    }

    /// The scopes in which it has a key of this path. If there are none, those in which it owns a prefix of it.
    pub fn scopes_of(&self, path: &str) -> BTreeSet<&Scope> {
        let known: BTreeSet<_> = Key::named(path, &self.keys).chain(Key::named(path, &self.overrides)).collect();
        if !known.is_empty() {
            return known.into_iter().map(|key| &key.scope).collect();
        }
        self.prefixes().filter(|prefix| path.starts_with(&*prefix.path)).map(|prefix| &prefix.scope).collect()
    }

    pub fn put(&mut self, key: &Key, held: Option<StateKey>) {
        match held {
            Some(held) => self.keys.insert(key.clone(), held),
            None => self.keys.remove(key),
        };
    }

    /// What the applied configuration says of the key, whether or not an override holds it.
    pub fn configured(&self, key: &Key) -> Option<&StateKey> {
        match self.overrides.get(key) {
            Some(held) => held.declared.as_ref(),
            None => self.keys.get(key),
        }
    }

    /// The folder of all its keys and prefixes, and of the plan's `changes`. Stages are compared by the paths below it.
    pub fn common_folder(&self, changes: &[Change]) -> String {
        // The keys are in the order of their paths, so what the first and the last share, all share.
        let outermost = [self.keys.keys().next(), self.keys.keys().next_back()];
        let keys = outermost.into_iter().flatten().chain(changes.iter().map(|change| &change.key));
        common_folder(keys.map(|key| &*key.path).chain(self.prefixes().map(|prefix| &*prefix.path))).to_owned()
    }

    /// Whether the change replaces drift, or a value that no apply has written.
    pub fn is_overwritten_by(&self, change: &Change) -> bool {
        // Under `ignore_changes`, another's value is no drift.
        let is_ours = |live: &Content| {
            self.keys.get(&change.key).is_some_and(|held| !held.ignore_changes || held.content == *live)
        };
        change.action.writes() && (change.drift || change.before.as_ref().is_some_and(|live| !is_ours(live)))
    }

    /// What it would be with no override.
    pub fn as_declared(&self) -> Self {
        let mut state = Self { overrides: BTreeMap::new(), ..self.clone() };
        self.overrides.iter().for_each(|(key, held)| state.put(key, held.declared.clone()));
        state
    }

    /// What Consul would hold at each overridden key with no override, for [`Live::swap`](super::Live::swap).
    pub fn declared_entries(&self) -> Vec<(Key, Option<Entry>)> {
        let entry = |declared: &StateKey| Entry::new(declared.content.clone(), 0);
        self.overrides.iter().map(|(key, held)| (key.clone(), held.declared.as_ref().map(entry))).collect()
    }
}

/// The longest start that ends in a slash, and that all the paths share.
pub fn common_folder<'a>(paths: impl Iterator<Item = &'a str>) -> &'a str {
    let bounds = paths.map(|path| (path, path)).reduce(|(first, last), (path, _)| (first.min(path), last.max(path)));
    let (first, last) = bounds.unwrap_or_default();
    let shared = first.bytes().zip(last.bytes()).take_while(|(a, b)| a == b).count();
    &first[..first.as_bytes()[..shared].iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1)]
}
