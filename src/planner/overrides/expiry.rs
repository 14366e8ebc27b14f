//! Overrides that end at a chosen time. The release writes only what the plan that made them has shown.

use uuid::Uuid;

use super::in_words;
use super::instructions::{Instruction, Order};
use crate::model::{Change, Code, Content, Diagnostic, Key, Live, State};

/// The release of each override that `plan` made, and that no other plan has taken over.
pub fn releases(state: &State, plan: Uuid) -> Vec<Instruction> {
    let own = state.overrides.iter().filter(|(_, held)| held.plan == plan);
    own.map(|(key, _)| Instruction { key: key.clone(), order: Order::Release, sensitive: false, renews: false })
        .collect()
}

/// Refuses the release if a key, or its configuration, is no longer as in `then`, the state that the overrides' plan left.
pub fn check_unchanged(
    releases: &[Instruction],
    then: &State,
    now: &State,
    live: &Live,
) -> Result<(), Vec<Diagnostic>> {
    let change = |Instruction { key, .. }: &Instruction| {
        let (what, remedy) =
            if live.get(key).map(|entry| &entry.content) != then.keys.get(key).map(|held| &held.content) {
                ("has changed outside kvplan", "Repair the key, and it is released then. Or keep it as it is.")
            } else if declared(now, key) != declared(then, key) {
                ("has another value in the configuration", "Release it yourself, or keep it.")
            } else {
                return None;
            };
        let summary = format!("the key {key} {what} since it was overridden, so the override stays");
        Some(Diagnostic::error(Code::ChangedSince, summary).detail(remedy).about(&key.path))
    };
    let changes = Vec::from_iter(releases.iter().filter_map(change));
    if changes.is_empty() { Ok(()) } else { Err(changes) }
}

/// Says what the release will write, wherever that is not the value which the plan replaces. `next` is the plan's state.
pub fn warnings(changes: &[Change], now: &State, next: &State) -> Vec<Diagnostic> {
    let warning = |change: &Change| {
        let key = &change.key;
        let declared = declared(next, key);
        let is_only_extended = now.overrides.contains_key(key) && change.before == change.after && !change.drift;
        if !next.overrides.contains_key(key) || declared == change.before.as_ref() || is_only_extended {
            return None;
        }
        let detail = match declared {
            None => "The configuration does not declare it, so it is deleted if it is the workspace's own.".to_owned(),
            Some(_) if change.sensitive => "It gets the configuration's sensitive value.".to_owned(),
            Some(content) => format!("It gets the configuration's value, {}.", in_words(content)),
        };
        let summary = format!("when its time is up, the key {key} does not go back to what it holds now");
        Some(Diagnostic::warning(Code::OverrideExpires, summary).detail(detail).about(&key.path))
    };
    changes.iter().filter_map(warning).collect()
}

fn declared<'a>(state: &'a State, key: &Key) -> Option<&'a Content> {
    state.overrides.get(key)?.declared.as_ref().map(|declared| &declared.content)
}
