//! The part of a cluster that a workspace keeps others out of.

use std::collections::BTreeSet;

use super::{Globs, Key, Prefix, PrefixSet, State, Target};

/// Far smaller than a state, so that every plan can afford to look at its neighbours'.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claims {
    pub prefixes: PrefixSet,
    /// The parts of `prefixes` that are left to others.
    pub ignore: Globs,
    /// The keys that `prefixes` does not already claim.
    pub keys: BTreeSet<Key>,
    /// With the keys that were sensitive when they left the state, since a snapshot of Consul can bring them back.
    pub sensitive: BTreeSet<Key>,
}

impl Claims {
    pub fn of(state: &State) -> Self {
        Self::ignoring(state, state.ignore.clone())
    }

    /// The claims of `state` under other `ignore` globs. Keys that the state still holds stay claimed.
    pub fn ignoring(state: &State, ignore: Globs) -> Self {
        let mut claims = Self { prefixes: state.prefixes().cloned().collect(), ignore, ..Self::default() };
        if claims.ignore.patterns().is_empty() {
            claims.keys = claims.prefixes.outside(&state.keys).into_iter().cloned().collect();
        } else {
            claims.add_keys(state.keys.keys());
        }
        claims.add_keys(state.held_absent());
        claims.sensitive = state.keys.iter().filter(|(_, held)| held.sensitive).map(|(key, _)| key.clone()).collect();
        claims
    }

    pub fn of_targets(targets: impl IntoIterator<Item = Target>, ignore: Globs) -> Self {
        let mut prefixes = Vec::new();
        let mut keys = BTreeSet::new();
        for target in targets {
            match target {
                Target::Prefix(prefix) => prefixes.push(prefix),
                Target::Key(key) => drop(keys.insert(key)),
            }
        }
        Self { prefixes: prefixes.into_iter().collect(), ignore, keys, ..Self::default() }
    }

    /// Goes on hiding each of `earlier`, unless `state` declares it as plain.
    pub fn keep_hiding(&mut self, earlier: impl IntoIterator<Item = Key>, state: &State) {
        self.sensitive.extend(earlier.into_iter().filter(|key| !state.keys.contains_key(key)));
    }

    /// Whether all of `target` is claimed.
    pub fn covers(&self, target: &Target) -> bool {
        match target {
            Target::Key(key) => self.holds(key),
            Target::Prefix(prefix) => self.prefixes.encloses(prefix) && !self.ignore.covers(&prefix.path),
        }
    }

    pub fn add_keys<'a>(&mut self, keys: impl IntoIterator<Item = &'a Key>) {
        let loose: Vec<Key> = keys.into_iter().filter(|key| !self.holds_by_prefix(key)).cloned().collect();
        self.keys.extend(loose);
    }

    /// All that either claims, which a workspace holds while an apply takes it from one to the other.
    pub fn union(&self, other: &Self) -> Self {
        let ignore = match (self.prefixes.is_empty(), other.prefixes.is_empty()) {
            (true, _) => other.ignore.clone(),
            (_, true) => self.ignore.clone(),
            _ => self.ignore.intersection(&other.ignore),
        };
        Self {
            prefixes: self.prefixes.iter().chain(other.prefixes.iter()).cloned().collect(),
            ignore,
            keys: &self.keys | &other.keys,
            sensitive: &self.sensitive | &other.sensitive,
        }
    }

    pub fn holds(&self, key: &Key) -> bool {
        self.keys.contains(key) || self.holds_by_prefix(key)
    }

    /// The places that both claim: one of `self`, and the one of `other` that it collides with.
    pub fn overlaps<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (Target, Target)> + 'a {
        let ours_inside = self.inside(other);
        let theirs_inside = other.inside(self).filter(|(inner, outer)| inner != outer);
        let same_keys = self.keys.intersection(&other.keys).cloned().map(Target::Key);
        ours_inside
            .chain(theirs_inside.map(|(inner, outer)| (outer, inner)))
            .chain(same_keys.map(|key| (key.clone(), key)))
    }

    /// The bounds, the upper one exclusive, of all paths claimed. Claims whose spans are apart cannot overlap.
    pub fn span(&self) -> Option<(Vec<u8>, Vec<u8>)> {
        let paths = || {
            let ends = self.keys.first().into_iter().chain(self.keys.last());
            self.prefixes.iter().map(|prefix| &*prefix.path).chain(ends.map(|key| &*key.path))
        };
        // No UTF-8 text holds the byte 0xff.
        let high = paths().map(|path| [path.as_bytes(), &[0xff]].concat()).max()?;
        Some((paths().min()?.into(), high))
    }

    fn holds_by_prefix(&self, key: &Key) -> bool {
        self.prefixes.holds(key) && !self.ignore.matches(&key.path)
    }

    /// What of `self` lies under a prefix of `outer`, with that prefix.
    fn inside<'a>(&'a self, outer: &'a Self) -> impl Iterator<Item = (Target, Target)> + 'a {
        let prefixes = self.prefixes.iter().filter_map(|inner: &Prefix| {
            let around = outer.prefixes.around(&inner.scope, &inner.path)?;
            let is_ceded = outer.ignore.covers(&inner.path) || (inner == around && self.ignore.covers(&inner.path));
            (!is_ceded).then(|| (Target::Prefix(inner.clone()), Target::Prefix(around.clone())))
        });
        let keys = self.keys.iter().filter_map(|key| {
            let around = outer.prefixes.around(&key.scope, &key.path)?;
            if outer.ignore.matches(&key.path) {
                return None;
            }
            Some((Target::Key(key.clone()), Target::Prefix(around.clone())))
        });
        prefixes.chain(keys)
    }
}
