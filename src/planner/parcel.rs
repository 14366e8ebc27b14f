//! The part of a state that one workspace hands to another.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use crate::model::{Action, Address, Change, Claims, Declaration, Key, Override, Prefix, State, StateKey, Target};

/// Only keys and their overrides. A prefix is not handed over, so its taker must adopt any stray under it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parcel(pub State);

impl Parcel {
    /// What the giver's `state` holds, its configuration no longer `keeps`, and the taker's configuration `takes`.
    pub fn between(state: &State, keeps: &Claims, takes: &Claims, is_hidden: impl Fn(&Key) -> bool) -> Self {
        let mut parcel = State::default();
        for key in state.keys.keys().chain(state.held_absent()).filter(|key| takes.holds(key) && !keeps.holds(key)) {
            let moved = |held: &StateKey| StateKey { sensitive: held.sensitive || is_hidden(key), ..held.clone() };
            parcel.put(key, state.keys.get(key).map(moved));
            if let Some(Override { declared, plan }) = state.overrides.get(key) {
                parcel.overrides.insert(key.clone(), Override { declared: declared.as_ref().map(moved), plan: *plan });
            }
        }
        Self(parcel)
    }

    /// What `taker` has of the keys that `giver` holds.
    pub fn taken_from(giver: &State, taker: &State) -> Self {
        let mut parcel = State { keys: taker.keys.clone(), overrides: taker.overrides.clone(), ..State::default() };
        let is_given = |key: &Key| giver.keys.contains_key(key) || giver.overrides.contains_key(key);
        parcel.keys.retain(|key, _| is_given(key));
        parcel.overrides.retain(|key, _| is_given(key));
        Self(parcel)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.0.keys.keys().chain(self.0.held_absent())
    }

    pub fn secret_paths(&self) -> impl Iterator<Item = String> {
        self.keys().filter(|key| is_secret(&self.0, key)).map(|key| key.path.to_string())
    }

    /// Takes it out of the giver's state, with each prefix under which the giver would delete the taker's keys.
    pub fn leave(&self, state: &mut State, keeps: &Claims, takes: &Claims) {
        for key in self.keys() {
            state.keys.remove(key);
            state.overrides.remove(key);
        }
        let is_in_the_way = |prefix: &Prefix| {
            let alone = Claims::of_targets([Target::Prefix(prefix.clone())], Default::default());
            !keeps.prefixes.encloses(prefix)
                && (alone.overlaps(takes).next().is_some() || self.keys().any(|key| prefix.holds(key)))
        };
        for resource in state.resources.values_mut() {
            for lost in Vec::from_iter(resource.prefixes.extract_if(.., |prefix| is_in_the_way(prefix))) {
                resource.prefixes.extend(keeps.prefixes.iter().filter(|kept| lost.encloses(kept)).cloned());
            }
        }
        state.ignore = state.ignore.union(&keeps.ignore);
    }

    /// Puts it into the taker's state. Each override gets a plan of the taker's own, whose id follows from `plan`.
    pub fn arrive(&self, state: &mut State, giver: &str, plan: Uuid) {
        let owner = address_of(giver);
        let owned = |held: &StateKey| StateKey { owner: owner.clone(), ..held.clone() };
        state.keys.extend(self.0.keys.iter().map(|(key, held)| (key.clone(), owned(held))));
        for (key, held) in &self.0.overrides {
            let id = uuid::Builder::from_random_bytes((held.plan.as_u128() ^ plan.as_u128()).to_be_bytes());
            let held = Override { declared: held.declared.as_ref().map(owned), plan: id.into_uuid() };
            state.overrides.insert(key.clone(), held);
        }
    }

    /// Adds a move for each key to the giver's `changes`.
    pub fn show_leaving(&self, changes: &mut Vec<Change>, taker: &str) {
        let taker = address_of(taker);
        changes.extend(self.keys().map(|key| Change { resource: Some(taker.clone()), ..self.move_of(key) }));
        changes.sort_by(|a, b| a.key.cmp(&b.key));
    }

    /// Has the taker's `changes` say of each key where it comes from. One that an override holds had no change so far.
    pub fn show_arriving(&self, changes: &mut Vec<Change>, giver: &str) {
        let giver = address_of(giver);
        let mut unlisted: BTreeSet<&Key> = self.keys().collect();
        for change in changes.iter_mut().filter(|change| unlisted.remove(&change.key)) {
            change.moved_from = Some(giver.clone());
        }
        changes.extend(unlisted.into_iter().map(|key| Change { moved_from: Some(giver.clone()), ..self.move_of(key) }));
        changes.sort_by(|a, b| a.key.cmp(&b.key));
    }

    /// The keys of each plan that has made overrides.
    pub fn overridden_by_plan(&self) -> BTreeMap<Uuid, BTreeSet<&Key>> {
        let mut by_plan: BTreeMap<Uuid, BTreeSet<&Key>> = BTreeMap::new();
        for (key, held) in &self.0.overrides {
            by_plan.entry(held.plan).or_default().insert(key);
        }
        by_plan
    }

    fn move_of(&self, key: &Key) -> Change {
        let held = self.0.keys.get(key);
        let sensitive = is_secret(&self.0, key);
        // A preview must hold no secret.
        let content = held.map(|held| if sensitive { held.content.blank() } else { held.content.clone() });
        Change {
            key: key.clone(),
            action: Action::Move,
            resource: None,
            moved_from: held.map(|held| held.owner.clone()),
            before: content.clone(),
            after: content,
            drift: false,
            sensitive,
            layer: None,
            turn: None,
        }
    }
}

/// A key that came as a secret stays one for as long as the state holds it, whatever the configuration says.
pub fn keep_secret(declaration: &mut Declaration, state: &State, paths: &BTreeSet<String>) {
    if paths.is_empty() {
        return;
    }
    for resource in &mut declaration.resources {
        for declared in resource.keys.iter_mut().filter(|declared| paths.contains(&*declared.path)) {
            declared.sensitive |= is_secret(state, &resource.scope.key(declared.path.clone()));
        }
    }
}

/// The other workspace of a change that hands its key over, and whether the key goes there.
pub fn other_workspace(change: &Change) -> Option<(&str, bool)> {
    let [to, from] = [&change.resource, &change.moved_from].map(|side| side.as_ref()?.as_str().strip_prefix(WORKSPACE));
    match (from, to) {
        (Some(giver), _) => Some((giver, false)),
        (None, Some(taker)) if change.action == Action::Move => Some((taker, true)),
        _ => None,
    }
}

/// No format's address has a space after its first word.
const WORKSPACE: &str = "workspace ";

/// Whether it stands for the workspace that a key has come from, and not for a resource.
pub(super) fn is_of_workspace(address: &Address) -> bool {
    address.to_string().starts_with(WORKSPACE)
}

fn address_of(workspace: &str) -> Address {
    Address::new(format!("{WORKSPACE}{workspace}"))
}

fn is_secret(state: &State, key: &Key) -> bool {
    state.keys.get(key).into_iter().chain(state.configured(key)).any(|held| held.sensitive)
}
