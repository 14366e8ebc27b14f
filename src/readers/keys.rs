//! The keys as a reader finds them, before a change or after it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::pattern::Pattern;
use crate::model::{Content, Key, Live, Prefix, Scope, Target, common_start};

/// What each written key holds before and after.
#[derive(Default)]
pub struct Changes(BTreeMap<Key, [Option<Content>; 2]>);

/// What has been read of Consul. An answer is final only if [`Keys::into_unread`] is then empty: otherwise, read those
/// targets and ask again.
pub struct Keys<'a> {
    live: &'a Live,
    changes: &'a Changes,
    privacy: Privacy<'a>,
    unread: RefCell<BTreeSet<Target>>,
}

/// Which values an answer has to keep to itself.
#[derive(Clone, Copy)]
pub struct Privacy<'a> {
    /// No answer quotes any part of such a key's value.
    pub is_private: &'a dyn Fn(&Key) -> bool,
    /// No answer depends on such a key's value.
    pub is_withheld: &'a dyn Fn(&Key) -> bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Before,
    After,
}

#[derive(Clone, Copy)]
pub enum Found<'a> {
    Absent,
    Value(&'a [u8]),
    /// It is a secret that is withheld, or has not been read yet.
    Hidden,
}

impl Changes {
    pub fn insert(&mut self, key: Key, before: Option<Content>, after: Option<Content>) {
        self.0.insert(key, [before, after]);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.0.keys()
    }

    /// What all of their paths start with.
    pub fn common_start(&self) -> &str {
        let ends = self.0.first_key_value().zip(self.0.last_key_value());
        ends.map_or("", |((first, _), (last, _))| common_start(&first.path, &last.path))
    }

    pub fn has(&self, key: &Key) -> bool {
        self.0.contains_key(key)
    }

    /// In whatever scope.
    pub(super) fn matching<'a>(&'a self, pattern: &'a Pattern) -> impl Iterator<Item = &'a Key> {
        pattern.among(self.0.range(pattern.least_key()..).map(|(key, _)| key))
    }

    pub(super) fn at<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = &'a Key> {
        let (named, under) = match target {
            Target::Key(key) => (self.0.get_key_value(key), None),
            Target::Prefix(prefix) => (None, Some(prefix.select(&self.0))),
        };
        named.into_iter().chain(under.into_iter().flatten()).map(|(key, _)| key)
    }
}

impl<'a> Keys<'a> {
    pub fn new(live: &'a Live, changes: &'a Changes, privacy: Privacy<'a>) -> Self {
        Self { live, changes, privacy, unread: RefCell::default() }
    }

    pub fn into_unread(self) -> Vec<Target> {
        self.unread.into_inner().into_iter().collect()
    }

    pub(super) fn changes(&self) -> &'a Changes {
        self.changes
    }

    pub(super) fn is_private(&self, key: &Key) -> bool {
        (self.privacy.is_private)(key)
    }

    pub(super) fn is_withheld(&self, key: &Key) -> bool {
        (self.privacy.is_withheld)(key)
    }

    /// Those of the paths that are known to be absent.
    pub(super) fn absent(&self, paths: &[String], home: &Scope, moment: Moment) -> Vec<Key> {
        let all = paths.iter().map(|path| home.key(&**path));
        all.filter(|key| matches!(self.get(key, moment), Found::Absent)).collect()
    }

    pub(super) fn get(&self, key: &Key, moment: Moment) -> Found<'a> {
        let content = match self.changes.0.get(key) {
            Some(contents) => contents[moment as usize].as_ref(),
            None if self.has_read(Target::Key(key.clone())) => self.live.content(key),
            None => return Found::Hidden,
        };
        match content {
            None => Found::Absent,
            Some(_) if self.is_withheld(key) => Found::Hidden,
            Some(content) => Found::Value(&content.bytes),
        }
    }

    /// The keys that are present, in order. `None` if the prefix has not been read yet.
    pub(super) fn under(&self, prefix: &Prefix, moment: Moment) -> Option<Vec<(&'a Key, Found<'a>)>> {
        if !self.has_read(Target::Prefix(prefix.clone())) {
            return None;
        }
        let changed = prefix.select(&self.changes.0).map(|(key, _)| key);
        let keys: BTreeSet<&Key> = self.live.under(prefix).map(|(key, _)| key).chain(changed).collect();
        let found = keys.into_iter().map(|key| (key, self.get(key, moment)));
        Some(found.filter(|(_, found)| !matches!(found, Found::Absent)).collect())
    }

    fn has_read(&self, target: Target) -> bool {
        let has_read = self.live.has_read(&target);
        if !has_read {
            self.unread.borrow_mut().insert(target);
        }
        has_read
    }
}
