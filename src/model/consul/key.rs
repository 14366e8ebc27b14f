//! Where a value lives.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

/// One flat space of paths: a datacenter, and on Consul Enterprise a partition and a namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope(Arc<ScopeNames>);

/// Keys sort by path first, which is the order that people read a plan in.
#[derive(Clone, Debug, Eq, PartialOrd, Ord, Hash)]
#[expect(clippy::derived_hash_with_manual_eq, reason = "it gives the same answers as the derived one")]
pub struct Key {
    pub path: Arc<str>,
    pub scope: Scope,
}

/// Every key of a scope whose path starts with `path`. As in Consul it is a string prefix: `n/1` holds `n/10`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Prefix {
    pub scope: Scope,
    pub path: Arc<str>,
}

/// Something to read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    Key(Key),
    Prefix(Prefix),
}

/// A union of prefixes that answers "is this under any of them?" in logarithmic time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PrefixSet {
    /// Sorted, and none inside another, so only a path's predecessor can hold it.
    outermost: Vec<Prefix>,
}

/// An unset name is not an empty string, since comparing two of those is very slow on processors with AVX-512.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct ScopeNames {
    datacenter: String,
    partition: Option<String>,
    namespace: Option<String>,
}

impl Scope {
    /// `datacenter` is the real name. An empty partition or namespace is unset.
    pub fn new(datacenter: &str, partition: &str, namespace: &str) -> Self {
        let [partition, namespace] = [partition, namespace].map(|name| (!name.is_empty()).then(|| name.to_owned()));
        Self(Arc::new(ScopeNames { datacenter: datacenter.to_owned(), partition, namespace }))
    }

    pub fn of_datacenter(datacenter: &str) -> Self {
        Self::new(datacenter, "", "")
    }

    pub fn datacenter(&self) -> &str {
        &self.0.datacenter
    }

    pub fn partition(&self) -> Option<&str> {
        self.0.partition.as_deref()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.0.namespace.as_deref()
    }

    pub fn key(&self, path: impl Into<Arc<str>>) -> Key {
        Key { path: path.into(), scope: self.clone() }
    }

    pub fn prefix(&self, path: impl Into<Arc<str>>) -> Prefix {
        Prefix { path: path.into(), scope: self.clone() }
    }

    /// Sorts before every real scope.
    fn least() -> Self {
        Self::of_datacenter("")
    }
}

impl Key {
    /// The keys of `map` that have this path, in whatever scope.
    pub fn named<'a, T>(path: &str, map: &'a BTreeMap<Key, T>) -> impl Iterator<Item = &'a Key> {
        map.range(Scope::least().key(path)..).map(|(key, _)| key).take_while(move |key| *key.path == *path)
    }
}

/// A shared path is not read, since fetching it from memory is most of what comparing many keys costs.
impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        (Arc::ptr_eq(&self.path, &other.path) || self.path == other.path) && self.scope == other.scope
    }
}

impl Prefix {
    pub fn holds(&self, key: &Key) -> bool {
        key.path.starts_with(&*self.path) && key.scope == self.scope
    }

    pub fn encloses(&self, other: &Prefix) -> bool {
        other.path.starts_with(&*self.path) && other.scope == self.scope
    }

    /// The entries of `map` that lie under this prefix, in path order.
    pub fn select<'a, T>(&self, map: &'a BTreeMap<Key, T>) -> impl Iterator<Item = (&'a Key, &'a T)> + use<'a, T> {
        let Self { scope, path } = self.clone();
        map.range((Bound::Included(Scope::least().key(path.clone())), Bound::Unbounded))
            .take_while(move |(key, _)| key.path.starts_with(&*path))
            .filter(move |(key, _)| key.scope == scope)
    }

    /// Those of `keys` that lie under this prefix, in path order.
    pub fn among<'a>(&'a self, keys: &'a BTreeSet<Key>) -> impl Iterator<Item = &'a Key> {
        keys.range(Scope::least().key(self.path.clone())..)
            .take_while(|key| key.path.starts_with(&*self.path))
            .filter(|key| key.scope == self.scope)
    }
}

impl Target {
    pub fn scope(&self) -> &Scope {
        match self {
            Self::Key(key) => &key.scope,
            Self::Prefix(prefix) => &prefix.scope,
        }
    }

    pub fn path(&self) -> &Arc<str> {
        match self {
            Self::Key(key) => &key.path,
            Self::Prefix(prefix) => &prefix.path,
        }
    }
}

impl PrefixSet {
    pub fn holds(&self, key: &Key) -> bool {
        self.around(&key.scope, &key.path).is_some()
    }

    pub fn encloses(&self, prefix: &Prefix) -> bool {
        self.around(&prefix.scope, &prefix.path).is_some()
    }

    /// The member that `path` lies under.
    pub fn around(&self, scope: &Scope, path: &str) -> Option<&Prefix> {
        let after = self.outermost.partition_point(|prefix| {
            if prefix.scope == *scope { *prefix.path <= *path } else { prefix.scope < *scope }
        });
        self.outermost[..after].last().filter(|prefix| path.starts_with(&*prefix.path) && prefix.scope == *scope)
    }

    /// The keys of `map` that lie under no member. It reads the path of few others, which is what takes the time.
    pub fn outside<'a, T>(&self, map: &'a BTreeMap<Key, T>) -> Vec<&'a Key> {
        let mut found = Vec::new();
        let mut rest = map.range::<Key, _>(..);
        while let Some((key, _)) = rest.next() {
            let Some(prefix) = self.around(&key.scope, &key.path) else {
                found.push(key);
                continue;
            };
            // No path that starts otherwise sorts between these two.
            let bound = key.scope.key(format!("{}{}", prefix.path, char::MAX));
            if *key < bound {
                let within = map.range(key..&bound).map(|(next, _)| next);
                found.extend(within.filter(|next| next.scope != key.scope && !self.holds(next)));
                rest = map.range(bound..);
            }
        }
        found
    }

    pub fn is_empty(&self) -> bool {
        self.outermost.is_empty()
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Prefix> {
        self.outermost.iter()
    }
}

/// The longest text that both paths start with.
pub fn common_start<'a>(a: &'a str, b: &str) -> &'a str {
    &a[..a.chars().zip(b.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()]
}

impl FromIterator<Prefix> for PrefixSet {
    fn from_iter<I: IntoIterator<Item = Prefix>>(prefixes: I) -> Self {
        let mut outermost: Vec<Prefix> = prefixes.into_iter().collect();
        outermost.sort();
        outermost.dedup_by(|inner, outer| outer.encloses(inner));
        Self { outermost }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.datacenter())?;
        if let Some(partition) = self.partition() {
            write!(f, ", partition {partition}")?;
        }
        if let Some(namespace) = self.namespace() {
            write!(f, ", namespace {namespace}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} in {}", self.path, self.scope)
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} in {}", self.path, self.scope)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(key) => write!(f, "the key {key}"),
            Self::Prefix(prefix) => write!(f, "the prefix {prefix}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn outside_a_set_lie_exactly_the_keys_that_it_does_not_hold(
            prefixes in proptest::collection::vec(("[xy]", "[ab/\u{10ffff}]{0,2}"), 0..4),
            keys in proptest::collection::vec(("[xy]", "[ab/\u{10ffff}]{0,4}"), 0..60),
        ) {
            let set: PrefixSet = prefixes.iter().map(|(name, path)| Scope::of_datacenter(name).prefix(&**path)).collect();
            let map = BTreeMap::from_iter(keys.iter().map(|(name, path)| (Scope::of_datacenter(name).key(&**path), ())));
            assert_eq!(set.outside(&map), Vec::from_iter(map.keys().filter(|key| !set.holds(key))));
        }
    }

    #[test]
    fn a_set_holds_what_any_member_holds() {
        let near = Scope::of_datacenter("dc1");
        let far = Scope::of_datacenter("dc2");
        let set: PrefixSet =
            [near.prefix("a/b/"), near.prefix("a/"), near.prefix("n/1"), far.prefix("z/")].into_iter().collect();
        assert_eq!(set.iter().count(), 3);
        for path in ["a/", "a/b/c", "a/z", "n/10"] {
            assert!(set.holds(&near.key(path)), "{path}");
        }
        for key in [near.key("a"), near.key("n/2"), near.key("z/1"), far.key("a/b")] {
            assert!(!set.holds(&key), "{key}");
        }
    }
}
