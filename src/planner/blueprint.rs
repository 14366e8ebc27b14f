//! A finished plan, and the last steps that every kind of plan shares: ordering, sizes and what to read again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::batches::{Capacity, check_size, folders};
use super::{Findings, Situation, not_allowed};
use crate::model::{
    Action, Change, Claims, Code, Content, Diagnostic, Key, Live, OutputChange, Prefix, PrefixSet, Read, Rules, Script,
    State, Target,
};
use crate::readers::traefik;

/// Reading a key by name costs about as much as reading this many under a prefix.
const KEYS_PER_LOOKUP: usize = 16;

/// Every write, the resulting state and the resulting outputs.
#[derive(Clone, Debug)]
pub struct Blueprint {
    pub script: Script,
    pub state: Arc<State>,
    /// What the workspace must hold while it applies: the resulting state's claims, and each key written.
    pub claims: Claims,
    pub outputs: Vec<OutputChange>,
    /// Whether all writes fit one transaction.
    pub atomic: bool,
    pub warnings: Vec<Diagnostic>,
}

/// Changes in key order, each with the stage of its resource.
#[derive(Default)]
pub(super) struct Draft {
    changes: Vec<Change>,
    stages: Vec<u32>,
}

impl Blueprint {
    pub fn changes_nothing(&self, state: &State) -> bool {
        self.script.changes.is_empty() && *self.state == *state
    }

    /// For a plan that keeps the state's prefixes. What the settings have ceded since may be a neighbour's by now.
    pub(super) fn without_ceded(mut self, rules: &Rules) -> Self {
        self.claims = Claims::ignoring(&self.state, self.state.ignore.union(&rules.ignore));
        self.claims.add_keys(self.script.changes.iter().map(|change| &change.key));
        self
    }
}

impl Draft {
    pub fn push(&mut self, change: Change, stage: u32) {
        self.changes.push(change);
        self.stages.push(stage);
    }

    /// Warns of each key that will not hold what a read was told it would.
    pub fn contradictions(&self, predictions: &BTreeMap<Key, Option<Content>>, at: Situation<'_>) -> Vec<Diagnostic> {
        let outcome = |key: &Key| match self.changes.binary_search_by(|change| change.key.cmp(key)) {
            Ok(index) => self.changes[index].after.as_ref(),
            Err(_) => at.live.content(key),
        };
        let contradicted = predictions
            .iter()
            .filter(|(key, predicted)| predicted.as_ref() != outcome(key) && !at.state.overrides.contains_key(key));
        contradicted
            .map(|(key, _)| {
                Diagnostic::warning(Code::SecondPlanNeeded, format!("a read of {key} does not see its final value"))
                    .detail("A resource that the read does not depend on decides it. Plan again after this apply.")
            })
            .collect()
    }

    pub fn finish(
        mut self,
        state: State,
        reads: &BTreeSet<Target>,
        at: Situation<'_>,
        mut findings: Findings,
    ) -> Result<Blueprint, Vec<Diagnostic>> {
        let capacity = Capacity::in_a_row(at.rules);
        let stages = self.assign_turns(capacity);
        let reads = reads.iter().map(|target| observe(target, at)).collect();
        let mut script = Script { changes: self.changes, reads, ..Script::default() };
        let writes = script.writes();
        for write in &writes {
            findings.extend(check_size(write, at.rules));
            if write.action == Action::Delete && !at.rules.allows(&write.key.path) {
                findings.push(not_allowed(&Target::Key(write.key.clone()), at.rules));
            }
        }
        let fits = |indexes: &[usize]| capacity.holds(indexes.iter().map(|index| writes[*index]));
        findings.extend(traefik::oversized(&writes, fits).into_iter().map(parted_object));
        let warnings = findings.finish()?;
        let atomic = capacity.holds(writes.iter().copied());
        let mut claims = Claims::of(&state);
        claims.add_keys(writes.iter().map(|write| &write.key));
        script.recheck = recheck(&writes, at.state.prefixes().chain(state.prefixes()).cloned().collect(), at);
        script.stages = if atomic { Vec::new() } else { stages };
        Ok(Blueprint {
            script,
            claims,
            outputs: output_changes(at.state, &state),
            state: state.into(),
            atomic,
            warnings,
        })
    }

    /// Writes go by stage, then deletes in reverse, so a reader may see a key too many but never one too few.
    /// Within a stage, a folder's writes go together. Traefik's objects go one by one at the end of their last stage.
    /// Returns the first turn of each stage.
    fn assign_turns(&mut self, capacity: Capacity) -> Vec<u32> {
        let indexes: Vec<usize> =
            (0..self.changes.len()).filter(|index| self.changes[*index].action.writes()).collect();
        let rank = |index: &usize| {
            let deletes = self.changes[*index].action == Action::Delete;
            let stage = i64::from(self.stages[*index]);
            (deletes, if deletes { -stage } else { stage }, 0)
        };
        let mut ranks: Vec<_> = indexes.iter().map(rank).collect();
        let writes: Vec<&Change> = indexes.iter().map(|index| &self.changes[*index]).collect();
        let of_traefik = traefik::safe_order(&writes);
        let own_ranks = of_traefik.iter().map(|write| ranks[*write]);
        let last_put = own_ranks.clone().filter(|(deletes, ..)| !deletes).max();
        if let Some((deletes, stage, _)) = last_put.or(own_ranks.min()) {
            for (position, write) in (1..).zip(of_traefik) {
                ranks[write] = (deletes, stage, position);
            }
        }
        let places = folders::places(&writes, &ranks, capacity);
        let mut order: Vec<usize> = (0..writes.len()).collect();
        order.sort_by_key(|write| (ranks[*write], places[*write]));

        let starts = (0..order.len()).filter(|turn| *turn == 0 || ranks[order[turn - 1]] != ranks[order[*turn]]);
        let starts = starts.map(|turn| turn as u32).collect();
        for (turn, write) in (0..).zip(order) {
            self.changes[indexes[write]].turn = Some(turn);
        }
        starts
    }
}

fn parted_object(folder: &str) -> Diagnostic {
    Diagnostic::warning(Code::PartedObject, format!("the changes to {folder:?} do not fit one transaction"))
        .detail("Traefik may see a part of them. Change fewer of its keys at once, or raise the cluster's txn_max_ops.")
}

/// What is live at `target`. Markers move with every apply, and no read sees them.
pub(super) fn found_at(target: &Target, live: &Live, rules: &Rules) -> Vec<(Key, Content)> {
    match target {
        Target::Key(key) => live.content(key).map(|content| (key.clone(), content.clone())).into_iter().collect(),
        Target::Prefix(prefix) => live
            .under(prefix)
            .filter(|(key, _)| !rules.is_fence(&key.path))
            .map(|(key, entry)| (key.clone(), entry.content.clone()))
            .collect(),
    }
}

fn observe(target: &Target, at: Situation<'_>) -> Read {
    Read { target: target.clone(), found: found_at(target, at.live, at.rules) }
}

fn recheck(writes: &[&Change], prefixes: PrefixSet, at: Situation<'_>) -> Vec<Target> {
    let mut targets = Vec::new();
    let mut by_prefix: BTreeMap<&Prefix, Vec<&Key>> = BTreeMap::new();
    for Change { key, .. } in writes {
        match prefixes.around(&key.scope, &key.path) {
            Some(prefix) => by_prefix.entry(prefix).or_default().push(key),
            None => targets.push(Target::Key(key.clone())),
        }
    }
    for (prefix, keys) in by_prefix {
        let prefix_is_larger = at.live.under(prefix).nth(keys.len() * KEYS_PER_LOOKUP).is_some();
        if prefix_is_larger || !at.live.has_read(&Target::Prefix(prefix.clone())) {
            targets.extend(keys.into_iter().cloned().map(Target::Key));
        } else {
            targets.push(Target::Prefix(prefix.clone()));
        }
    }
    targets
}

fn output_changes(old: &State, new: &State) -> Vec<OutputChange> {
    let names: BTreeSet<&String> = old.outputs.keys().chain(new.outputs.keys()).collect();
    let change = |name: &String| {
        let before = old.outputs.get(name);
        let after = new.outputs.get(name);
        OutputChange {
            name: name.clone(),
            before: before.map(|output| output.json.clone()),
            after: after.map(|output| output.json.clone()),
            sensitive: before.into_iter().chain(after).any(|output| output.sensitive),
        }
    };
    names.into_iter().map(change).collect()
}
