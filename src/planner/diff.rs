//! The diff: for each key that is declared, in the state or under an owned prefix, what to do about it.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashSet};

use super::blueprint::Draft;
use super::declared::{Wanted, wanted_keys};
use super::drift::has_drifted;
use super::ownership::{Owners, check_protected};
use super::{Blueprint, Findings, Situation, overrides};
use crate::model::{
    Action, Address, Baseline, Change, Code, Declaration, Diagnostic, Entry, Globs, Key, Override, Prefix, PrefixSet,
    Resource, Rules, State, StateKey, StateResource,
};

/// The part of a plan's work that needs nothing of Consul, and so can be done while that is being read.
pub struct Prepared<'a> {
    declaration: &'a Declaration,
    wanted: Vec<Wanted<'a>>,
    /// A copy of the state's keys, to become the next state's. What stays the same is shared between the two.
    keys: BTreeMap<Key, StateKey>,
    /// The keys on which the declaration and the state disagree.
    pub(super) unsettled: Vec<Key>,
    /// Of each resource.
    fingerprints: Vec<u64>,
    findings: Findings,
}

/// The declaration must have passed [`check_declared`](super::check_declared).
pub fn prepare<'a>(declaration: &'a Declaration, at: Situation<'_>) -> Prepared<'a> {
    let mut findings = Findings::default();
    let wanted = wanted_keys(declaration, at, &mut findings);
    let unsettled = disagreements(at.state, wanted.iter().map(|wanted| (wanted.key(), wanted.record())), StateKey::eq);
    let fingerprints = declaration.resources.iter().map(Resource::fingerprint).collect();
    Prepared { declaration, wanted, keys: at.state.keys.clone(), unsettled, fingerprints, findings }
}

/// `at.live` must have read the targets of the state and of every resource, and the declaration's reads.
///
/// A key is settled if the declaration, the state and Consul agree on it exactly, and no override holds it. No rule asks
/// anything of such a key, so only the others are examined.
pub fn plan(prepared: Prepared<'_>, at: Situation<'_>) -> Result<Blueprint, Vec<Diagnostic>> {
    let Prepared { declaration, wanted, mut keys, mut unsettled, fingerprints, mut findings } = prepared;
    check_protected(declaration, at.state, &mut findings);
    let standing = overrides::standing(declaration, &wanted, at, &mut findings);

    unsettled.extend(disagreements(at.state, at.live.iter(), |entry, held| entry.content == held.content));
    unsettled.extend(at.state.overrides.keys().cloned());
    unsettled.sort();
    unsettled.dedup();

    let mut diff = Diff::new(declaration, at, findings);
    let is_all_settled = unsettled.is_empty();
    let mut in_state = at.state.cursor();
    let mut in_consul = at.live.cursor();
    let mut wanted = wanted.as_slice();
    let mut added = Vec::new();
    for key in unsettled {
        let held = in_state.get(&key);
        let live = in_consul.get(&key);
        let next = match (standing.get(&key), Wanted::seek(&mut wanted, &key)) {
            (Some(standing), wanted) => {
                let (next, change) = overrides::held_under(standing, key.clone(), held, live, at.rules);
                let stage = wanted.map_or(0, |wanted| wanted.stage);
                change.into_iter().for_each(|change| diff.draft.push(change, stage));
                next
            }
            (None, Some(wanted)) => Some(diff.declared(wanted, held, live)),
            (None, None) => {
                diff.undeclared(key.clone(), held, live);
                None
            }
        };
        match next {
            Some(next) if held.is_none() => added.push((key, next)),
            Some(next) => drop(keys.insert(key, next)),
            None => drop(keys.remove(&key)),
        }
    }
    // Building a map anew is several times quicker for each key than inserting it.
    if added.len() > keys.len() {
        keys.append(&mut BTreeMap::from_iter(added));
    } else {
        keys.extend(added);
    }
    diff.finish(keys, standing, fingerprints, is_all_settled)
}

/// The keys that only one side has, and those on which the two do not `agree`. `others` are in key order.
fn disagreements<K: Borrow<Key>, T>(
    state: &State,
    others: impl Iterator<Item = (K, T)>,
    agree: impl Fn(&T, &StateKey) -> bool,
) -> Vec<Key> {
    let mut found = Vec::new();
    let mut others = others.peekable();
    for (key, held) in &state.keys {
        let mut other = others.next_if(|(other, _)| other.borrow() == key);
        if other.is_none() {
            while let Some((earlier, _)) = others.next_if(|(other, _)| other.borrow() < key) {
                found.push(earlier.borrow().clone());
            }
            other = others.next_if(|(other, _)| other.borrow() == key);
        }
        if !other.is_some_and(|(_, other)| agree(&other, held)) {
            found.push(key.clone());
        }
    }
    found.extend(others.map(|(later, _)| later.borrow().clone()));
    found
}

struct Diff<'a> {
    declaration: &'a Declaration,
    at: Situation<'a>,
    owners: Owners<'a>,
    /// The prefixes that the state owns.
    held_prefixes: PrefixSet,
    /// Those of them that `removed` blocks let go of.
    released_prefixes: PrefixSet,
    /// The declared prefixes whose strays stay, by `ignore_changes`, and the resources that own them.
    tolerant_prefixes: PrefixSet,
    tolerant_resources: HashSet<&'a Address>,
    /// Keys in the way of a new claim, by the prefix that claims them.
    foreign: BTreeMap<Prefix, Vec<Key>>,
    draft: Draft,
    findings: Findings,
}

impl<'a> Diff<'a> {
    fn new(declaration: &'a Declaration, at: Situation<'a>, findings: Findings) -> Self {
        let released = at.state.resources.iter().filter(|(address, _)| declaration.released.contains(address));
        let exists = |resource: &Resource| {
            let held = at.state.resources.get(resource.address_in_state());
            held.is_some_and(|held| held.prefixes.iter().any(|prefix| Some(prefix) == resource.owned_prefix().as_ref()))
        };
        let tolerant = || {
            let is_tolerant =
                move |resource: &&Resource| resource.keeps_strays && (exists(resource) || adopts(resource, at));
            declaration.resources.iter().filter(is_tolerant)
        };
        Self {
            declaration,
            at,
            owners: Owners::new(declaration, at.state),
            held_prefixes: at.state.prefixes().cloned().collect(),
            released_prefixes: released.flat_map(|(_, resource)| resource.prefixes.clone()).collect(),
            tolerant_prefixes: tolerant().filter_map(Resource::owned_prefix).collect(),
            tolerant_resources: tolerant().map(Resource::address_in_state).collect(),
            foreign: BTreeMap::new(),
            draft: Draft::default(),
            findings,
        }
    }

    /// Records the change to a declared key, if there is one, and returns what the state will say of it.
    fn declared(&mut self, wanted: &Wanted<'_>, held: Option<&StateKey>, entry: Option<&Entry>) -> StateKey {
        let mut next = wanted.record();
        let key = wanted.key();
        let Wanted { owner, declared, stage, .. } = *wanted;
        let rules = self.at.rules;
        let live = entry.map(|entry| &entry.content);
        if next.ignore_changes
            && let Some(held) = held
        {
            // The old value stays, and so must its secrecy.
            return StateKey { content: held.content.clone(), sensitive: held.sensitive || next.sensitive, ..next };
        }
        // Whoever takes over a key under `ignore_changes` means to keep what it has become.
        let keeps_live = next.ignore_changes && adopts(owner, self.at);
        let action = match (live, held) {
            (None, _) => Action::Create,
            (Some(live), _) if !keeps_live && !rules.same(live, &next.content) => Action::Update,
            (_, Some(held)) if held.owner != next.owner => Action::Move,
            (_, Some(held)) if records_alike(held, &next, rules) && !self.at.state.overrides.contains_key(&key) => {
                next.content = held.content.clone();
                return next;
            }
            _ => Action::Adopt,
        };
        let change = Change {
            action,
            resource: Some(next.owner.clone()),
            moved_from: held.map(|held| &held.owner).filter(|old| **old != next.owner).cloned(),
            before: live.cloned(),
            after: if action.writes() { Some(next.content.clone()) } else { live.cloned() },
            drift: has_drifted(&key, held, entry, &self.held_prefixes, self.at),
            sensitive: next.sensitive || held.is_some_and(|held| held.sensitive) || rules.sensitive.matches(&key.path),
            layer: declared.layer.clone(),
            turn: None,
            key,
        };
        self.draft.push(change, stage);
        next
    }

    fn undeclared(&mut self, key: Key, held: Option<&StateKey>, entry: Option<&Entry>) {
        let deletes = entry.is_some_and(|entry| self.deletes(&key, held, entry));
        if !deletes && held.is_none() {
            return;
        }
        let (resource, stage) = match (held, self.owners.innermost(&key)) {
            (Some(held), _) => (Some(&held.owner), self.at.state.resources.get(&held.owner).map_or(0, |old| old.stage)),
            (None, owner) => (owner.map(|owner| owner.address), owner.map_or(0, |owner| owner.stage)),
        };
        let live = entry.map(|entry| entry.content.clone());
        let is_hidden = self.at.rules.sensitive.matches(&key.path) || !self.at.rules.allows(&key.path);
        let change = Change {
            action: if deletes { Action::Delete } else { Action::Forget },
            resource: resource.cloned(),
            moved_from: None,
            after: if deletes { None } else { live.clone() },
            before: live,
            drift: has_drifted(&key, held, entry, &self.held_prefixes, self.at),
            sensitive: is_hidden || held.is_some_and(|held| held.sensitive),
            layer: None,
            turn: None,
            key,
        };
        self.draft.push(change, stage);
    }

    /// Whether a live key that nothing declares is to go.
    fn deletes(&mut self, key: &Key, held: Option<&StateKey>, entry: &Entry) -> bool {
        let rules = self.at.rules;
        if rules.is_fence(&key.path) || rules.ignore.matches(&key.path) {
            return false;
        }
        let owner = if self.tolerant_prefixes.holds(key) { None } else { self.owners.innermost(key) };
        let declared_around = owner.and_then(|_| self.owners.declared_around(key));
        let goes = match held {
            Some(held) if self.declaration.released.contains(&held.owner) => {
                self.findings.extend(declared_around.map(|around| release_conflict(key, &held.owner, around)));
                false
            }
            Some(held) => owner.is_some() || (held.delete && !self.tolerant_resources.contains(&held.owner)),
            None => declared_around.is_some() || (owner.is_some() && !self.released_prefixes.holds(key)),
        };
        if !goes {
            return false;
        }
        let was_owned = held.is_some() || (self.held_prefixes.holds(key) && !self.at.state.ignore.matches(&key.path));
        if let Some(owner) = owner
            && !was_owned
            && !self.at.adopt
            && !self.owners.imports(key)
        {
            self.foreign.entry(key.scope.prefix(owner.prefix)).or_default().push(key.clone());
        }
        let reason = Rules::reason_to_leave(key, entry);
        self.findings.extend(reason.map(|reason| {
            Diagnostic::warning(Code::StrayLeft, format!("the key {key} is left in Consul"))
                .detail(format!("It would be deleted, but {reason}."))
        }));
        reason.is_none()
    }

    fn finish(
        mut self,
        keys: BTreeMap<Key, StateKey>,
        overrides: BTreeMap<Key, Override>,
        fingerprints: Vec<u64>,
        is_all_settled: bool,
    ) -> Result<Blueprint, Vec<Diagnostic>> {
        let Situation { state, live, rules, .. } = self.at;
        for (prefix, foreign) in &self.foreign {
            let place = self.owners.declared_around(&foreign[0]).and_then(|resource| resource.place.clone());
            self.findings.push(prefix_not_empty(prefix, foreign).at(place));
        }
        // An override is no change of the resource that declares its key.
        let as_declared = overrides::as_declared(self.at);
        let (state, live) = as_declared.as_ref().map_or((state, live), |(state, live)| (state, live));
        let baseline = Baseline { state, live, rules };
        let version = |resource: &Resource, fingerprint: u64| match state.resources.get(resource.address_in_state()) {
            Some(held) if is_all_settled && held.fingerprint == fingerprint => held.version,
            _ => baseline.version(resource, fingerprint),
        };
        let record = |resource: &Resource, fingerprint: u64| StateResource {
            prefixes: resource.owned_prefix().into_iter().collect(),
            keeps_strays: resource.keeps_strays,
            version: resource.version.unwrap_or_else(|| version(resource, fingerprint)),
            fingerprint,
            comment: resource.comment.clone(),
            stage: resource.stage,
        };
        let resources = self.declaration.resources.iter().zip(fingerprints);
        let resources =
            resources.map(|(resource, fingerprint)| (resource.address.clone(), record(resource, fingerprint)));
        let mut next = State {
            keys,
            resources: resources.collect(),
            ignore: Globs::default(),
            outputs: self.declaration.outputs.clone(),
            overrides,
        };
        if next.prefixes().next().is_some() {
            next.ignore = rules.ignore.clone();
        }
        self.findings.extend(self.declaration.warnings.iter().cloned());
        self.findings.extend(self.draft.contradictions(&self.declaration.predictions, self.at));
        self.draft.finish(next, &self.declaration.reads, self.at, self.findings)
    }
}

fn adopts(resource: &Resource, at: Situation<'_>) -> bool {
    at.adopt || resource.imported
}

fn records_alike(held: &StateKey, next: &StateKey, rules: &Rules) -> bool {
    (held.delete, held.sensitive, held.ignore_changes) == (next.delete, next.sensitive, next.ignore_changes)
        && rules.same(&held.content, &next.content)
}

fn release_conflict(key: &Key, released: &Address, around: &Resource) -> Diagnostic {
    Diagnostic::error(Code::OwnershipConflict, format!("the key {key} of {released} cannot be left in Consul"))
        .detail(format!(
            "It lies under the prefix of {}, which would delete it as a stray. Add it to the `ignore` setting.",
            around.address
        ))
        .at(around.place.clone())
}

fn prefix_not_empty(prefix: &Prefix, foreign: &[Key]) -> Diagnostic {
    let mut examples: Vec<String> = foreign.iter().take(5).map(|key| format!("{:?}", key.path)).collect();
    if foreign.len() > examples.len() {
        examples.push(format!("and {} more", foreign.len() - examples.len()));
    }
    Diagnostic::error(
        Code::PrefixNotEmpty,
        format!("the prefix {prefix} holds keys that the workspace does not manage"),
    )
    .detail(format!(
        "Found {}. Declare them, add them to the `ignore` setting, or plan with \"adopt\": true to take the prefix \
             over and see each key that would be deleted.",
        examples.join(", ")
    ))
}
