//! How Consul differs from the state.

use super::Situation;
use crate::model::{Action, Change, Entry, Key, PrefixSet, Rules, StateKey};

/// The changes from the state to what is live, in key order: a stray is a `create`, a missing key a `delete`.
pub fn drift(at: Situation<'_>) -> Vec<Change> {
    let Situation { state, live, rules, .. } = at;
    let prefixes: PrefixSet = state.prefixes().cloned().collect();
    let tolerant = state.resources.values().filter(|resource| resource.keeps_strays);
    let tolerant: PrefixSet = tolerant.flat_map(|resource| resource.prefixes.clone()).collect();

    let mut in_consul = live.cursor();
    let mut in_state = state.cursor();
    let absent = state.held_absent().map(|key| (key, None, live.get(key)));
    let managed = state.keys.iter().map(|(key, held)| (key, Some(held), in_consul.get(key))).chain(absent);
    let strays = prefixes
        .iter()
        .flat_map(|prefix| live.under(prefix))
        .filter(|(key, _)| in_state.get(key).is_none() && !state.overrides.contains_key(key) && !tolerant.holds(key))
        .map(|(key, entry)| (key, None, Some(entry)));
    let mut changes: Vec<Change> = managed
        .chain(strays)
        .filter(|(key, held, entry)| has_drifted(key, *held, *entry, &prefixes, at))
        .filter(|(key, ..)| !rules.ignore.matches(&key.path))
        .map(|(key, held, entry)| Change {
            key: key.clone(),
            action: match (held, entry) {
                (None, _) => Action::Create,
                (_, None) => Action::Delete,
                _ => Action::Update,
            },
            resource: held.map(|held| held.owner.clone()),
            moved_from: None,
            before: held.map(|held| held.content.clone()),
            after: entry.map(|entry| entry.content.clone()),
            drift: true,
            sensitive: held.is_some_and(|held| held.sensitive)
                || rules.sensitive.matches(&key.path)
                || !rules.allows(&key.path),
            layer: None,
            turn: None,
        })
        .collect();
    changes.sort_by(|a, b| a.key.cmp(&b.key));
    changes
}

/// `prefixes` are the state's. A stray that no plan could delete is not drift, since it would never clear.
pub(super) fn has_drifted(
    key: &Key,
    held: Option<&StateKey>,
    entry: Option<&Entry>,
    prefixes: &PrefixSet,
    at: Situation<'_>,
) -> bool {
    match (held, entry) {
        (Some(held), _) if held.ignore_changes => false,
        (Some(held), Some(entry)) => !at.rules.same(&held.content, &entry.content),
        (Some(_), None) => true,
        (None, Some(entry)) => {
            let is_stray = prefixes.holds(key) && !at.rules.is_fence(&key.path) && !at.state.ignore.matches(&key.path);
            (is_stray || at.state.overrides.contains_key(key)) && Rules::reason_to_leave(key, entry).is_none()
        }
        (None, None) => false,
    }
}
