//! What Consul held when it was read.

use std::collections::{BTreeMap, BTreeSet};

use super::cursor::Cursor;
use crate::model::{Content, Diagnostic, Globs, Key, Prefix, PrefixSet, Scope, Target};

/// The parts of Consul that have been read so far. A key in those parts that has no entry is absent.
#[derive(Clone, Debug, Default)]
pub struct Live {
    entries: BTreeMap<Key, Entry>,
    read_prefixes: PrefixSet,
    read_keys: BTreeSet<Key>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub content: Content,
    pub modify_index: u64,
    /// A Consul session holds the key as a lock.
    pub locked: bool,
    /// This Consul lists the key, but refuses to write or delete a key of its name.
    pub name_is_refused: bool,
}

/// How the pure modules see Consul. The service implements it, and blocks while it reads.
pub trait Reader {
    /// The real name of the datacenter that is meant where a configuration names none.
    fn default_datacenter(&mut self) -> Result<String, Diagnostic>;

    /// An empty partition or namespace means the cluster's own, if it has one.
    fn scope(&self, datacenter: &str, partition: &str, namespace: &str) -> Scope {
        Scope::new(datacenter, partition, namespace)
    }

    /// Adds to [`Reader::live`] whatever of `targets` it lacks. Ask for much at once: each call is a round trip.
    fn fetch(&mut self, targets: &[Target]) -> Result<(), Vec<Diagnostic>>;

    /// From the start, it holds all that the state holds or owns. The first call waits for Consul, so make it late.
    fn live(&self) -> &Live;

    /// Whether any workspace on the cluster holds this key as sensitive.
    fn is_sensitive(&mut self, key: &Key) -> Result<bool, Diagnostic>;

    /// Refuses a target that holds a key which the workspace may not see. Keys that match `unseen` do not count.
    fn check_reach(&mut self, _target: &Target, _unseen: &Globs) -> Result<(), Diagnostic> {
        Ok(())
    }
}

impl Entry {
    pub fn new(content: Content, modify_index: u64) -> Self {
        Self { content, modify_index, locked: false, name_is_refused: false }
    }
}

impl Live {
    pub fn get(&self, key: &Key) -> Option<&Entry> {
        self.entries.get(key)
    }

    pub fn cursor(&self) -> Cursor<'_, Entry> {
        Cursor::new(&self.entries)
    }

    pub fn content(&self, key: &Key) -> Option<&Content> {
        self.get(key).map(|entry| &entry.content)
    }

    pub fn under(&self, prefix: &Prefix) -> impl Iterator<Item = (&Key, &Entry)> + use<'_> {
        prefix.select(&self.entries)
    }

    /// The keys that exist at a target.
    pub fn keys_at<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = &'a Key> {
        let (named, prefix) = match target {
            Target::Key(key) => (self.entries.contains_key(key).then_some(key), None),
            Target::Prefix(prefix) => (None, Some(prefix)),
        };
        named.into_iter().chain(prefix.into_iter().flat_map(|prefix| self.under(prefix)).map(|(key, _)| key))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Entry)> {
        self.entries.iter()
    }

    /// Those of `keys`, which are in order and each there once, that have no entry.
    pub fn lacking<'a>(&self, keys: impl Iterator<Item = &'a Key>) -> Vec<Key> {
        let mut present = self.entries.keys().peekable();
        let is_lacking = |key: &&Key| {
            if present.next_if_eq(key).is_some() {
                return false;
            }
            while present.next_if(|earlier| earlier < key).is_some() {}
            present.next_if_eq(key).is_none()
        };
        keys.filter(is_lacking).cloned().collect()
    }

    pub fn has_read(&self, target: &Target) -> bool {
        match target {
            Target::Key(key) => self.has_read_key(key),
            Target::Prefix(prefix) => self.read_prefixes.encloses(prefix),
        }
    }

    /// The fewest targets that cover what of `wanted` has not been read.
    pub fn unread<'a>(&self, wanted: impl IntoIterator<Item = &'a Target>) -> Vec<Target> {
        let mut prefixes = Vec::new();
        let mut keys = BTreeSet::new();
        for target in wanted.into_iter().filter(|target| !self.has_read(target)) {
            match target {
                Target::Prefix(prefix) => prefixes.push(prefix.clone()),
                Target::Key(key) => drop(keys.insert(key)),
            }
        }
        let prefixes: PrefixSet = prefixes.into_iter().collect();
        let keys = keys.into_iter().filter(|key| !prefixes.holds(key)).cloned().map(Target::Key);
        prefixes.iter().cloned().map(Target::Prefix).chain(keys).collect()
    }

    /// Records the result of reading `targets`. A key keeps its first reading, so one plan sees one value for it.
    pub fn record(&mut self, targets: &[Target], found: Vec<(Key, Entry)>) {
        if self.read_keys.is_empty() && self.read_prefixes.is_empty() {
            self.entries = found.into_iter().collect();
        } else {
            let fresh: Vec<_> = found.into_iter().filter(|(key, _)| !self.has_read_key(key)).collect();
            self.entries.extend(fresh);
        }
        let mut prefixes = Vec::new();
        for target in targets {
            match target {
                Target::Key(key) => drop(self.read_keys.insert(key.clone())),
                Target::Prefix(prefix) => prefixes.push(prefix.clone()),
            }
        }
        if !prefixes.is_empty() {
            self.read_prefixes = self.read_prefixes.iter().cloned().chain(prefixes).collect();
        }
    }

    pub fn blank(&mut self, is_secret: impl Fn(&Key) -> bool) {
        for (_, entry) in self.entries.iter_mut().filter(|(key, _)| is_secret(key)) {
            entry.content = entry.content.blank();
        }
    }

    /// Puts other entries in place of what was read. Swapping what it returns undoes that.
    pub fn swap(&mut self, entries: Vec<(Key, Option<Entry>)>) -> Vec<(Key, Option<Entry>)> {
        let swap = |(key, entry): (Key, Option<Entry>)| match entry {
            Some(entry) => (key.clone(), self.entries.insert(key, entry)),
            None => (key.clone(), self.entries.remove(&key)),
        };
        entries.into_iter().map(swap).collect()
    }

    fn has_read_key(&self, key: &Key) -> bool {
        self.read_prefixes.holds(key) || self.read_keys.contains(key)
    }
}
