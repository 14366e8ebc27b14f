//! Plans the undoing of an apply.

use std::collections::{BTreeMap, BTreeSet};

use super::blueprint::Draft;
use super::drift::has_drifted;
use super::parcel::is_of_workspace;
use super::{Blueprint, Findings, Situation, not_allowed};
use crate::model::{
    Action, Change, Code, Diagnostic, Key, Override, PrefixSet, Rules, Script, State, StateKey, Target, Written,
};

/// The apply to undo.
#[derive(Clone, Copy)]
pub struct Undone<'a> {
    pub script: &'a Script,
    pub written: &'a Written,
    pub state_before: &'a State,
    /// Leaves alone each key that no longer holds what the apply wrote, since nobody will review this plan.
    pub spares_changes: bool,
}

impl Undone<'_> {
    /// What must be read, besides the current state's targets.
    pub fn targets(&self) -> Vec<Target> {
        self.state_before.targets().into_iter().chain(self.script.recheck.iter().cloned()).collect()
    }
}

/// Applies of the configuration that are undone together, beneath the overrides that stand now.
pub struct Combined {
    script: Script,
    written: Written,
    state_before: State,
}

impl Combined {
    /// `applies` are oldest first. `before` is the state before the first of them, and `now` the workspace's.
    pub fn new(applies: &[(&Script, Written)], before: &State, now: &State) -> Self {
        let mut state_before = before.as_declared();
        let mut left_alone: BTreeSet<&Key> = now.overrides.keys().collect();
        for (key, held) in &now.overrides {
            let declared = state_before.keys.get(key).cloned();
            state_before.overrides.insert(key.clone(), Override { declared, plan: held.plan });
            state_before.put(key, now.keys.get(key).cloned());
        }
        for (key, ended) in before.overrides.iter().filter(|(key, _)| !now.overrides.contains_key(key)) {
            // If the key still holds the override's value, the configuration has ended it by agreeing, which is undone.
            let [then, since] = [before, now].map(|state| state.keys.get(key));
            if then.map(|held| &held.content) == since.map(|held| &held.content) {
                state_before.overrides.insert(key.clone(), ended.clone());
                state_before.put(key, then.cloned());
            } else {
                state_before.put(key, since.cloned());
                left_alone.insert(key);
            }
        }

        let mut changes: BTreeMap<&Key, Change> = BTreeMap::new();
        for write in applies.iter().flat_map(|(script, written)| written.among(script)) {
            if !left_alone.contains(&write.key) {
                let combined = changes.entry(&write.key).or_insert_with(|| Change { turn: Some(0), ..write.clone() });
                combined.after = write.after.clone();
                combined.sensitive |= write.sensitive;
            }
        }
        let recheck = applies.iter().flat_map(|(script, _)| script.recheck.iter().cloned()).collect();
        let script = Script { changes: changes.into_values().collect(), recheck, ..Script::default() };
        Self { script, written: Written::first(1), state_before }
    }

    pub fn undone(&self) -> Undone<'_> {
        Undone { script: &self.script, written: &self.written, state_before: &self.state_before, spares_changes: true }
    }
}

/// Puts back what the apply overwrote or deleted, strays included, and the state from before it. Keys that the apply
/// did not write are not written now, whatever has happened to them since.
pub fn revert(reverted: Undone<'_>, at: Situation<'_>) -> Result<Blueprint, Vec<Diagnostic>> {
    let Undone { script, written, state_before, spares_changes } = reverted;
    let undone: BTreeMap<&Key, &Change> =
        script.changes.iter().filter(|change| written.includes(change)).map(|change| (&change.key, change)).collect();
    let keys: BTreeSet<&Key> =
        undone.keys().copied().chain(at.state.keys.keys()).chain(state_before.keys.keys()).collect();
    let prefixes: PrefixSet = at.state.prefixes().cloned().collect();

    let mut draft = Draft::default();
    let mut findings = Findings::default();
    for key in keys {
        let held = at.state.keys.get(key);
        // A key that was handed over stays, so a reviewer is shown no move back.
        let staying = held.zip(state_before.keys.get(key)).filter(|(_, restored)| is_of_workspace(&restored.owner));
        let staying = staying.map(|(held, restored)| StateKey { owner: held.owner.clone(), ..restored.clone() });
        let restored = staying.as_ref().or(state_before.keys.get(key));
        let entry = at.live.get(key);
        let live = entry.map(|entry| &entry.content);
        if spares_changes
            && undone
                .get(key)
                .is_some_and(|change| ![&change.before, &change.after].iter().any(|side| side.as_ref() == live))
        {
            findings.push(changed_since(key));
            continue;
        }
        let wanted = undone.get(key).map_or(live, |change| change.before.as_ref());
        let action = match (live, wanted, held, restored) {
            (None, Some(_), ..) => Action::Create,
            (Some(_), None, ..) => Action::Delete,
            _ if live != wanted => Action::Update,
            _ if held == restored => continue,
            (.., None) => Action::Forget,
            (.., Some(held), Some(restored)) if held.owner != restored.owner => Action::Move,
            _ => Action::Adopt,
        };
        if action.writes() {
            let reason_to_leave = match entry {
                Some(entry) if action == Action::Delete => Rules::reason_to_leave(key, entry),
                _ => None,
            };
            findings.extend(obstacle(key, reason_to_leave, at.rules));
        }
        let owner = restored.or(held).map(|recorded| &recorded.owner);
        let stage = owner.and_then(|owner| state_before.resources.get(owner).or(at.state.resources.get(owner)));
        let change = Change {
            key: key.clone(),
            action,
            resource: owner.cloned(),
            moved_from: held.map(|held| &held.owner).filter(|old| Some(*old) != owner).cloned(),
            before: live.cloned(),
            after: wanted.cloned(),
            drift: has_drifted(key, held, entry, &prefixes, at),
            sensitive: held.into_iter().chain(restored).any(|recorded| recorded.sensitive)
                || undone.get(key).is_some_and(|change| change.sensitive)
                || at.rules.sensitive.matches(&key.path)
                || !at.rules.allows(&key.path),
            layer: None,
            turn: None,
        };
        draft.push(change, stage.map_or(0, |resource| resource.stage));
    }
    draft.finish(state_before.clone(), &BTreeSet::new(), at, findings)
}

pub(super) fn changed_since(key: &Key) -> Diagnostic {
    Diagnostic::warning(Code::ChangedSince, format!("the key {key} has changed since that apply, and is left alone"))
        .about(&key.path)
}

fn obstacle(key: &Key, reason_to_leave: Option<&str>, rules: &Rules) -> Option<Diagnostic> {
    if !rules.allows(&key.path) {
        Some(not_allowed(&Target::Key(key.clone()), rules))
    } else if rules.ignore.matches(&key.path) {
        Some(Diagnostic::error(
            Code::IgnoredKey,
            format!("the revert would write {key}, which the workspace now ignores"),
        ))
    } else {
        reason_to_leave.map(|reason| {
            Diagnostic::error(Code::ConsulChanged, format!("the revert would delete {key}, but {reason}"))
        })
    }
}
