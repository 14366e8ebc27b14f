//! Which of a workspace's configured values have not passed a verification, and which have failed one.
//!
//! A value that is not listed has passed, or was applied before the workspace had `verify`. Only digests are kept.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::workspace::reverted::fingerprint;
use crate::domain::{Digest, PlanId};
use crate::model::{Change, Content, Globs, Key, Scope, State, StateKey};

const MOST_FAILURES: usize = 20;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// By the digest of the key.
    unpassed: BTreeMap<Digest, Unpassed>,
    /// Oldest first. A value leaves them when it passes after all.
    failures: Vec<Failure>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Unpassed {
    /// The key's last value that did pass.
    passed: Digest,
    value: Value,
    /// An override keeps the value out of Consul, so no verification can try it.
    is_hidden: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub plan: PlanId,
    pub at: Timestamp,
    pub values: Vec<Value>,
}

/// A key's value, or its absence.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Value {
    /// Of the whole key with its content.
    exact: Digest,
    /// Of the path below the workspace's common folder, which is the same in each stage.
    pub path: Digest,
    /// Of that path with the content. A sensitive value has none, so that nobody can test a guess.
    pub content: Option<Digest>,
}

/// What an apply does to one key's configured value, or to the override on it.
pub struct Touched {
    key: Digest,
    was: Digest,
    value: Value,
    /// What an override holds the key at.
    held: Option<Digest>,
}

/// How far an apply vouches for the values that it touches.
#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    /// A value has passed if it is the key's last one that did.
    AsRecorded,
    /// It goes back to a state in which all had passed.
    Passed,
    /// Its overrides answer harm, so what they hide must be tried again.
    Doubted,
}

impl Evidence {
    /// How many values are in Consul, and have not passed.
    pub fn live_count(&self) -> usize {
        self.unpassed.len() - self.hidden_count()
    }

    /// How many values have not passed, and are kept out of Consul by overrides.
    pub fn hidden_count(&self) -> usize {
        self.unpassed.values().filter(|unpassed| unpassed.is_hidden).count()
    }

    pub fn failures(&self) -> &[Failure] {
        &self.failures
    }

    /// Whether any of these keys has a value in Consul that has not passed.
    pub fn has_live_among(&self, touched: &[Touched]) -> bool {
        touched.iter().any(|touched| self.unpassed.get(&touched.key).is_some_and(|unpassed| !unpassed.is_hidden))
    }

    /// Whether the key has a value that is meant to be in Consul, and has not passed.
    pub fn is_on_trial(&self, key: &Key) -> bool {
        self.unpassed.get(&fingerprint(key, None)).is_some_and(|unpassed| !unpassed.is_hidden)
    }

    pub fn note_apply(&mut self, touched: &[Touched], trust: Trust) {
        for &Touched { key, was, value, held } in touched {
            let passed = match (trust, self.unpassed.get(&key), held) {
                (Trust::Passed, ..) => value.exact,
                (_, Some(known), _) => known.passed,
                (Trust::Doubted, None, Some(held)) => held,
                _ => was,
            };
            if passed == value.exact {
                self.unpassed.remove(&key);
            } else {
                let is_hidden = held.is_some_and(|held| held != value.exact);
                self.unpassed.insert(key, Unpassed { passed, value, is_hidden });
            }
        }
    }

    /// Each value that is in Consul has passed.
    pub fn pass(&mut self) {
        let live = self.unpassed.extract_if(.., |_, unpassed| !unpassed.is_hidden);
        let passed: BTreeSet<Digest> = live.map(|(_, unpassed)| unpassed.value.exact).collect();
        for failure in &mut self.failures {
            failure.values.retain(|value| !passed.contains(&value.exact));
        }
        self.failures.retain(|failure| !failure.values.is_empty());
    }

    /// Any value that has not passed may be the cause, even one that an override has hidden since.
    pub fn fail(&mut self, plan: PlanId, at: Timestamp) {
        let values: Vec<Value> = self.unpassed.values().map(|unpassed| unpassed.value).collect();
        if !values.is_empty() {
            self.failures.push(Failure { plan, at, values });
            self.failures.drain(..self.failures.len().saturating_sub(MOST_FAILURES));
        }
    }

    /// An operator says that this plan did no harm after all.
    pub fn withdraw_failure(&mut self, plan: PlanId) {
        self.failures.retain(|failure| failure.plan != plan);
    }

    /// What it knows of the values of these keys, which go to another workspace.
    pub fn about<'a>(&self, keys: impl Iterator<Item = &'a Key>) -> Self {
        let entry = |key| self.unpassed.get_key_value(&fingerprint(key, None)).map(|(key, it)| (*key, it.clone()));
        Self { unpassed: keys.filter_map(entry).collect(), failures: Vec::new() }
    }

    /// A value that has not passed has not passed in its new workspace either.
    pub fn exchange(&mut self, given: &[Key], arriving: Self) {
        for key in given {
            self.unpassed.remove(&fingerprint(key, None));
        }
        self.unpassed.extend(arriving.unpassed);
    }

    /// The workspace has no keys left to try.
    pub fn note_destroy(&mut self) {
        self.unpassed.clear();
    }

    /// Changes whenever the failures do, and is 0 if there are none.
    pub fn failure_mark(&self) -> u64 {
        let mark = |failure: &Failure| failure.plan.0.as_u64_pair().1.wrapping_add(failure.values.len() as u64);
        self.failures.iter().map(mark).fold(0, u64::wrapping_add)
    }
}

impl Value {
    /// `folder` is the workspace's common folder.
    pub fn new(key: &Key, content: Option<&Content>, folder: &str, is_sensitive: bool) -> Self {
        let relative = Scope::of_datacenter("").key(key.path.strip_prefix(folder).unwrap_or(&key.path));
        Self {
            exact: fingerprint(key, content),
            path: fingerprint(&relative, None),
            content: (!is_sensitive).then(|| fingerprint(&relative, content)),
        }
    }
}

impl Touched {
    /// Each key that `changes` write, or whose configured value or override differs between the two states.
    pub fn between(before: &State, after: &State, changes: &[Change], sensitive: &Globs) -> Vec<Self> {
        let folder = after.common_folder(changes);
        let written: BTreeSet<&Key> =
            changes.iter().filter(|change| change.action.writes()).map(|change| &change.key).collect();
        let keys: BTreeSet<&Key> =
            [before, after].into_iter().flat_map(|state| state.keys.keys().chain(state.overrides.keys())).collect();
        let mut touched = Vec::new();
        for key in keys {
            let (old, new) = (before.configured(key), after.configured(key));
            let held = held_in(after, key);
            if content(old) == content(new) && held_in(before, key) == held && !written.contains(key) {
                continue;
            }
            let is_sensitive = new.is_some_and(|new| new.sensitive) || sensitive.matches(&key.path);
            touched.push(Self {
                key: fingerprint(key, None),
                was: fingerprint(key, content(old)),
                value: Value::new(key, content(new), &folder, is_sensitive),
                held: held.map(|held| fingerprint(key, held)),
            });
        }
        touched
    }

    pub fn changes_configured_value(&self) -> bool {
        self.was != self.value.exact
    }
}

fn content(recorded: Option<&StateKey>) -> Option<&Content> {
    recorded.map(|recorded| &recorded.content)
}

/// What an override holds the key at, which may be absent. `None` if it has no override.
fn held_in<'a>(state: &'a State, key: &Key) -> Option<Option<&'a Content>> {
    state.overrides.contains_key(key).then(|| content(state.keys.get(key)))
}
