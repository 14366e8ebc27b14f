//! What a plan of the configuration does about the overrides.

use std::collections::BTreeMap;

use super::{in_words, owner, write_for};
use crate::model::{Action, Change, Code, Declaration, Diagnostic, Entry, Key, Live, Override, Rules, State, StateKey};
use crate::planner::declared::Wanted;
use crate::planner::{Findings, Situation};

/// The overrides that go on, each with what is declared now. `wanted` is in key order.
pub fn standing(
    declaration: &Declaration,
    mut wanted: &[Wanted<'_>],
    at: Situation<'_>,
    findings: &mut Findings,
) -> BTreeMap<Key, Override> {
    let mut standing = BTreeMap::new();
    for (key, old) in &at.state.overrides {
        let wanted = Wanted::seek(&mut wanted, key);
        let held = at.state.keys.get(key);
        let is_released = |known: &StateKey| declaration.released.contains(&known.owner);
        let end = match (wanted, held) {
            _ if at.rules.ignore.matches(&key.path) => Some("the workspace ignores the key"),
            (None, _) if old.declared.as_ref().is_some_and(is_released) => Some("a removed block lets go of the key"),
            (None, None) => Some("the configuration agrees with it"),
            (Some(wanted), Some(held)) if at.rules.same(&wanted.declared.content, &held.content) => {
                Some("the configuration agrees with it")
            }
            _ => None,
        };
        if let Some(why) = end {
            findings.push(Diagnostic::warning(Code::OverrideEnds, format!("the override of {key} ends, since {why}")));
            continue;
        }
        let is_secret = held.is_some_and(|held| held.sensitive) || at.rules.sensitive.matches(&key.path);
        findings.push(overridden(key, wanted, is_secret));
        standing.insert(key.clone(), Override { declared: wanted.map(Wanted::record), plan: old.plan });
    }
    standing
}

/// What the state will say of a key whose override goes on, and the write that undoes its drift, if it has any.
pub fn held_under(
    standing: &Override,
    key: Key,
    held: Option<&StateKey>,
    entry: Option<&Entry>,
    rules: &Rules,
) -> (Option<StateKey>, Option<Change>) {
    let declared = standing.declared.as_ref();
    let sensitive = held.into_iter().chain(declared).any(|known| known.sensitive);
    let resource = declared.map_or_else(owner, |declared| declared.owner.clone());
    let next = held.map(|held| {
        let delete = declared.unwrap_or(held).delete;
        StateKey { owner: resource.clone(), delete, sensitive, ..held.clone() }
    });
    let live = entry.map(|entry| &entry.content);
    let wanted = held.map(|held| &held.content);
    let is_needed = |action: &Action| match (live, wanted) {
        (Some(live), Some(wanted)) => !rules.same(live, wanted),
        _ => *action != Action::Delete || entry.is_none_or(|entry| Rules::reason_to_leave(&key, entry).is_none()),
    };
    let change = write_for(live, wanted).filter(is_needed).map(|action| Change {
        action,
        resource: Some(resource),
        moved_from: None,
        before: live.cloned(),
        after: wanted.cloned(),
        drift: true,
        sensitive: sensitive || rules.sensitive.matches(&key.path),
        layer: None,
        turn: None,
        key: key.clone(),
    });
    (next, change)
}

/// The state and Consul as they would be with no override, if there is any.
pub fn as_declared(at: Situation<'_>) -> Option<(State, Live)> {
    (!at.state.overrides.is_empty()).then(|| {
        let mut live = at.live.clone();
        live.swap(at.state.declared_entries());
        (at.state.as_declared(), live)
    })
}

fn overridden(key: &Key, wanted: Option<&Wanted<'_>>, is_secret: bool) -> Diagnostic {
    let would = match wanted {
        None => "does not declare it".to_owned(),
        Some(wanted) if is_secret || wanted.sensitive => "would write another sensitive value".to_owned(),
        Some(wanted) => format!("would write {}", in_words(&wanted.declared.content)),
    };
    Diagnostic::warning(Code::Overridden, format!("an override holds the key {key}"))
        .detail(format!("The configuration {would}. Make it agree, or release the override."))
        .at(wanted.and_then(|wanted| wanted.owner.place_of(wanted.declared)))
        .about(&key.path)
}
