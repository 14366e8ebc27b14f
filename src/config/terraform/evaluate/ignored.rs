//! What `ignore_changes` does to the set of keys that a resource declares.

use std::collections::HashSet;
use std::sync::Arc;

use super::evaluator::Evaluator;
use crate::config::terraform::module::Lifecycle;
use crate::model::{Content, DeclaredKey, Key, Live, Resource, Rules};

impl Evaluator<'_> {
    /// The planner leaves an ignored key's content alone. This also keeps such keys from coming and going.
    pub(super) fn keep_ignored(&self, lifecycle: &Lifecycle, resource: &mut Resource, live: &Live) {
        let ignores_all = resource.keeps_strays || lifecycle.ignored.contains("key");
        let exists = self.state.resources.get(resource.address_in_state());
        if exists.is_none() && !resource.imported {
            return;
        }
        let owned = self.owned_by(resource.address_in_state());
        let prefix = resource.owned_prefix();
        let scope = resource.scope.clone();
        let stays_put = |key: &Key| prefix.as_ref().map_or(key.scope == scope, |prefix| prefix.holds(key));
        // With the same keys as before there is nothing to hold back, and a failed apply can be finished.
        let is_edited = exists.is_some_and(|previous| {
            previous.prefixes.iter().eq(&prefix)
                && owned.iter().all(stays_put)
                && previous.fingerprint != resource.fingerprint()
        });
        let mut kept: Vec<DeclaredKey> = Vec::new();
        if ignores_all && is_edited {
            resource
                .keys
                .retain(|key| !key.ignore_changes || self.state.keys.contains_key(&scope.key(key.path.clone())));
            let held = owned.iter().map(|key| (key, &self.state.keys[key]));
            kept.extend(held.map(|(key, held)| DeclaredKey {
                delete: held.delete,
                sensitive: held.sensitive,
                ..left_alone(key, &held.content)
            }));
        }
        if let Some(prefix) = &prefix {
            let is_free =
                |key: &Key| self.state.keys.get(key).is_none_or(|held| held.owner == *resource.address_in_state());
            let is_wanted = |key: &Key| {
                (ignores_all && exists.is_none()) || lifecycle.ignored_subkeys.contains(&key.path[prefix.path.len()..])
            };
            let found = live
                .under(prefix)
                .filter(|(key, entry)| is_wanted(key) && is_free(key) && Rules::reason_to_leave(key, entry).is_none());
            kept.extend(found.map(|(key, entry)| {
                left_alone(key, self.state.keys.get(key).map_or(&entry.content, |held| &held.content))
            }));
        }
        if exists.is_none() {
            for key in resource.keys.iter_mut().filter(|key| key.ignore_changes) {
                key.content = live.content(&scope.key(key.path.clone())).unwrap_or(&key.content).clone();
            }
        }
        let mut declared: HashSet<Arc<str>> = resource.keys.iter().map(|key| key.path.clone()).collect();
        let may_declare = |path: &str| {
            !self.rules.is_fence(path) && !self.rules.ignore.matches(path) && crate::model::path_problem(path).is_none()
        };
        resource
            .keys
            .extend(kept.into_iter().filter(|key| may_declare(&key.path) && declared.insert(key.path.clone())));
    }
}

fn left_alone(key: &Key, content: &Content) -> DeclaredKey {
    DeclaredKey { ignore_changes: true, ..DeclaredKey::new(key.path.clone(), content.clone()) }
}
