//! What Consul held when it was read.

use std::collections::BTreeSet;

use crate::model::{Content, Diagnostic, Globs, Key, Prefix, PrefixSet, Scope, Target};

/// So many are inserted one by one in less time than it takes to sort all.
const FEW_ENTRIES: usize = 16;

/// The parts of Consul that have been read so far. A key in those parts that has no entry is absent.
#[derive(Clone, Debug, Default)]
pub struct Live {
    /// In key order, which is how Consul lists them. Building a map of them would take a twentieth of a large plan.
    entries: Vec<(Key, Entry)>,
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

/// Many lookups, for the price of a walk when they come in order.
pub struct LiveCursor<'a> {
    live: &'a Live,
    next: usize,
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
        self.position(key).ok().map(|position| &self.entries[position].1)
    }

    pub fn cursor(&self) -> LiveCursor<'_> {
        LiveCursor { live: self, next: 0 }
    }

    pub fn content(&self, key: &Key) -> Option<&Content> {
        self.get(key).map(|entry| &entry.content)
    }

    pub fn under(&self, prefix: &Prefix) -> impl Iterator<Item = (&Key, &Entry)> + use<'_> {
        let Prefix { scope, path } = prefix.clone();
        let first = self.entries.partition_point(|(key, _)| key.path < path);
        let from_first = self.entries[first..].iter().map(|(key, entry)| (key, entry));
        from_first.take_while(move |(key, _)| key.path.starts_with(&*path)).filter(move |(key, _)| key.scope == scope)
    }

    /// The keys that exist at a target.
    pub fn keys_at<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = &'a Key> {
        let (named, prefix) = match target {
            Target::Key(key) => (self.get(key).map(|_| key), None),
            Target::Prefix(prefix) => (None, Some(prefix)),
        };
        named.into_iter().chain(prefix.into_iter().flat_map(|prefix| self.under(prefix)).map(|(key, _)| key))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Entry)> {
        self.entries.iter().map(|(key, entry)| (key, entry))
    }

    /// About how much memory it would take if it shared none.
    pub fn bytes(&self) -> usize {
        self.iter().map(|(key, entry)| size_of::<(Key, Entry)>() + key.path.len() + entry.content.bytes.len()).sum()
    }

    /// Those of `keys` that have no entry.
    pub fn lacking<'a>(&self, keys: impl Iterator<Item = &'a Key>) -> Vec<Key> {
        let mut cursor = self.cursor();
        keys.filter(|key| cursor.get(key).is_none()).cloned().collect()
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
            self.add(found);
        } else {
            self.add(found.into_iter().filter(|(key, _)| !self.has_read_key(key)).collect());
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
        let before = Vec::from_iter(entries.iter().map(|(key, _)| (key.clone(), self.get(key).cloned())));
        let swapped = BTreeSet::from_iter(before.iter().map(|(key, _)| key));
        self.entries.retain(|(key, _)| !swapped.contains(key));
        self.add(entries.into_iter().filter_map(|(key, entry)| Some((key, entry?))).collect());
        before
    }

    fn add(&mut self, mut added: Vec<(Key, Entry)>) {
        if added.len() <= FEW_ENTRIES {
            for (key, entry) in added {
                if let Err(position) = self.position(&key) {
                    self.entries.insert(position, (key, entry));
                }
            }
            return;
        }
        added.append(&mut self.entries);
        if !added.is_sorted_by(|a, b| a.0 < b.0) {
            added.sort_by(|a, b| a.0.cmp(&b.0));
            added.dedup_by(|later, kept| later.0 == kept.0);
        }
        self.entries = added;
    }

    /// Where the key's entry is, or would be.
    fn position(&self, key: &Key) -> Result<usize, usize> {
        self.entries.binary_search_by(|(other, _)| other.cmp(key))
    }

    fn has_read_key(&self, key: &Key) -> bool {
        self.read_prefixes.holds(key) || self.read_keys.contains(key)
    }
}

impl<'a> LiveCursor<'a> {
    /// As [`Live::get`]. It searches only if `key` is not the one after the last that was found.
    pub fn get(&mut self, key: &Key) -> Option<&'a Entry> {
        let is_next = self.live.entries.get(self.next).is_some_and(|(next, _)| next == key);
        let position = if is_next { self.next } else { self.live.position(key).ok()? };
        self.next = position + 1;
        Some(&self.live.entries[position].1)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    fn keys() -> impl Strategy<Value = Vec<Key>> {
        let key = ("[xy]", "[ab/]{0,3}").prop_map(|(name, path)| Scope::of_datacenter(&name).key(path));
        prop::collection::vec(key, 0..2 * FEW_ENTRIES)
    }

    proptest! {
        #[test]
        fn it_answers_as_a_map_of_the_first_readings_would(readings in [keys(), keys(), keys()], asked in keys()) {
            let mut live = Live::default();
            let mut map = BTreeMap::new();
            for (index, keys) in (0..).zip(readings) {
                let entry = Entry::new(Content::new(&b"v"[..], 0), index);
                let targets = Vec::from_iter(keys.iter().cloned().map(Target::Key));
                live.record(&targets, keys.iter().map(|key| (key.clone(), entry.clone())).collect());
                keys.into_iter().for_each(|key| _ = map.entry(key).or_insert(entry.clone()));
            }
            let others = BTreeSet::from_iter(&asked).into_iter().zip(0..).map(|(key, index)| {
                (key.clone(), (index % 2 == 0).then(|| Entry::new(Content::new(&b"other"[..], 0), index)))
            });
            let others = Vec::from_iter(others);
            let real = live.swap(others.clone());
            prop_assert!(others.iter().all(|(key, entry)| live.get(key) == entry.as_ref()));
            live.swap(real);

            prop_assert!(live.iter().eq(&map));
            let mut cursor = live.cursor();
            for key in asked.iter().chain(map.keys()) {
                prop_assert_eq!(cursor.get(key), map.get(key));
                let prefix = key.scope.prefix(key.path.clone());
                prop_assert!(live.under(&prefix).eq(prefix.select(&map)));
            }
        }
    }
}
