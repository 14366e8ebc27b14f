//! What one resource will do, judged before the rest of the configuration is known.

use std::collections::HashSet;

use super::{Content, DeclaredKey, Key, Live, Resource, Rules, State};

/// The state and Consul as a plan finds them. `live` must have read [`Resource::targets`] and [`State::targets`].
#[derive(Clone, Copy)]
pub struct Baseline<'a> {
    pub state: &'a State,
    pub live: &'a Live,
    pub rules: &'a Rules,
}

impl Baseline<'_> {
    /// Starts at 1, and goes up by one when the declared keys differ from the state or from Consul, or the prefix
    /// holds a stray. `fingerprint` is the resource's.
    pub fn version(&self, resource: &Resource, fingerprint: u64) -> u64 {
        let Some(previous) = self.state.resources.get(resource.address_in_state()) else {
            return 1;
        };
        let changed =
            previous.fingerprint != fingerprint || self.differs(resource) || !self.strays(resource).is_empty();
        previous.version + u64::from(changed)
    }

    /// What the resource's keys will hold after the apply, and `None` for those that it deletes. `owned` lists the
    /// keys that the state gives to it.
    pub fn result(&self, resource: &Resource, owned: &[Key]) -> Vec<(Key, Option<Content>)> {
        let declared: HashSet<&str> = resource.keys.iter().map(|key| &*key.path).collect();
        let dropped = owned.iter().filter(|key| {
            let is_declared = key.scope == resource.scope && declared.contains(&*key.path);
            !is_declared
                && !self.rules.ignore.matches(&key.path)
                && self.state.keys.get(key).is_some_and(|held| held.delete)
        });
        let deleted = self.strays(resource).into_iter().chain(dropped).map(|key| (key.clone(), None));
        let written = resource.keys.iter().map(|declared| {
            let key = resource.key(declared);
            let live = self.live.content(&key);
            let stays =
                self.is_left_alone(&key, declared) || live.is_some_and(|live| self.rules.same(live, &declared.content));
            let content = if stays { live.cloned() } else { Some(declared.content.clone()) };
            (key, content)
        });
        deleted.chain(written).collect()
    }

    /// Whether `ignore_changes` has taken effect for this key.
    pub fn is_left_alone(&self, key: &Key, declared: &DeclaredKey) -> bool {
        declared.ignore_changes && self.state.keys.contains_key(key)
    }

    fn differs(&self, resource: &Resource) -> bool {
        let mut state = self.state.cursor();
        let mut live = self.live.cursor();
        resource.keys.iter().any(|declared| {
            let key = resource.key(declared);
            let same = |other: &Content| self.rules.same(other, &declared.content);
            let is_live = live.get(&key).is_some_and(|entry| same(&entry.content));
            !state.get(&key).is_some_and(|held| declared.ignore_changes || (is_live && same(&held.content)))
        })
    }

    /// A key that the state gives to another resource is not a stray, since that resource may yet declare it.
    fn strays(&self, resource: &Resource) -> Vec<&Key> {
        let Some(prefix) = resource.owned_prefix() else {
            return Vec::new();
        };
        let address = resource.address_in_state();
        if resource.keeps_strays && self.state.resources.contains_key(address) {
            return Vec::new();
        }
        let mut declared: Vec<&str> = resource.keys.iter().map(|key| &*key.path).collect();
        declared.sort_unstable();
        let mut declared = declared.into_iter().peekable();
        let mut is_declared = |path: &str| {
            while declared.next_if(|earlier| *earlier < path).is_some() {}
            declared.peek() == Some(&path)
        };
        self.live
            .under(&prefix)
            .filter(|(key, _)| !is_declared(&key.path))
            .filter(|(key, _)| !self.rules.is_fence(&key.path) && !self.rules.ignore.matches(&key.path))
            .filter(|(key, entry)| Rules::reason_to_leave(key, entry).is_none())
            .filter(|(key, _)| self.state.keys.get(key).is_none_or(|held| held.owner == *address))
            .map(|(key, _)| key)
            .collect()
    }
}
