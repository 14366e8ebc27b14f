//! Plans that hold some keys, or give them back. They look at no configuration, and at no other key.

use std::collections::BTreeSet;
use std::sync::Arc;

use uuid::Uuid;

use super::{owner, write_for};
use crate::model::{
    Action, Change, Code, Content, DeclaredKey, Diagnostic, Key, Limits, Override, PrefixSet, Resource, Rules, State,
    StateKey, Target,
};
use crate::planner::blueprint::Draft;
use crate::planner::declared::key_finding;
use crate::planner::drift::has_drifted;
use crate::planner::revert::changed_since;
use crate::planner::{Blueprint, Findings, Situation};

pub struct Instruction {
    pub key: Key,
    pub order: Order,
    /// Known to be so from outside the state.
    pub sensitive: bool,
    /// The override becomes this plan's even if its value stays, since its time to end changes.
    pub renews: bool,
}

pub enum Order {
    /// It keeps its flags.
    Set(Arc<[u8]>),
    Remove,
    Keep,
    Release,
    /// Writes back what the state holds, and makes no override.
    Repair,
    /// Holds it at what an apply found, unless it has changed from what that apply left.
    Undo {
        found: Option<Content>,
        left: Option<Content>,
    },
}

struct Planner<'a> {
    at: Situation<'a>,
    plan: Uuid,
    prefixes: PrefixSet,
    next: State,
    /// The keys that are not written. The plan is stale if one of them changes.
    reads: BTreeSet<Target>,
    draft: Draft,
    findings: Findings,
}

/// Refuses what may not be held, whatever Consul has. It goes first, so that such paths are not even read.
pub fn check_instructions(instructions: &[Instruction], at: Situation<'_>) -> Result<(), Vec<Diagnostic>> {
    let finding = |Instruction { key, order, .. }: &Instruction| {
        let bytes = match order {
            Order::Set(bytes) => bytes.clone(),
            Order::Release if !at.state.overrides.contains_key(key) => {
                return Some(Diagnostic::error(Code::InvalidPath, format!("no override holds the key {key}")));
            }
            _ => Arc::default(),
        };
        let declared = DeclaredKey::new(key.path.clone(), Content::new(bytes, 0));
        key_finding(&Resource::new(owner(), key.scope.clone()), &declared, at)
    };
    instructions.iter().filter_map(finding).collect::<Findings>().finish().map(drop)
}

/// `instructions` are in key order, and `at.live` has read their keys.
pub fn carry_out(instructions: &[Instruction], plan: Uuid, at: Situation<'_>) -> Result<Blueprint, Vec<Diagnostic>> {
    let prefixes = at.state.prefixes().cloned().collect();
    let next = at.state.clone();
    let (reads, draft, findings) = Default::default();
    let mut planner = Planner { at, plan, prefixes, next, reads, draft, findings };
    instructions.iter().for_each(|instruction| planner.follow(instruction));
    let Planner { next, reads, draft, mut findings, .. } = planner;
    if next.keys.len() > at.limits.keys {
        findings.push(Limits::exceeded("the workspace would have too many keys", "keys", at.limits.keys));
    }
    Ok(draft.finish(next, &reads, at, findings)?.without_ceded(at.rules))
}

impl Planner<'_> {
    fn follow(&mut self, instruction: &Instruction) {
        let (Situation { state, rules, .. }, key) = (self.at, &instruction.key);
        let held = state.keys.get(key);
        let entry = self.at.live.get(key);
        let live = entry.map(|entry| &entry.content);
        let declared = state.overrides.get(key).map_or(held, |old| old.declared.as_ref());
        let sensitive = instruction.sensitive || held.into_iter().chain(declared).any(|known| known.sensitive);
        let drift = has_drifted(key, held, entry, &self.prefixes, self.at);
        let wanted = match &instruction.order {
            Order::Set(bytes) => {
                let flags = live.or(held.or(declared).map(|known| &known.content)).map_or(0, |content| content.flags);
                self.hold(instruction, Some(Content::new(bytes.clone(), flags)), sensitive)
            }
            Order::Remove => self.hold(instruction, None, sensitive),
            Order::Keep => self.hold(instruction, live.cloned(), sensitive),
            Order::Undo { found, left } if live == left.as_ref() || live == found.as_ref() => {
                self.hold(instruction, found.clone(), sensitive)
            }
            Order::Undo { .. } => return self.findings.push(changed_since(key)),
            Order::Repair if drift => held.map(|held| held.content.clone()),
            Order::Repair => return,
            Order::Release => {
                self.next.overrides.remove(key);
                self.next.put(key, declared.cloned());
                let is_ours_to_delete = self.prefixes.holds(key) || held.is_some_and(|held| held.delete);
                match declared {
                    Some(declared) => Some(declared.content.clone()),
                    None if is_ours_to_delete => None,
                    None => live.cloned(),
                }
            }
        };

        let now = self.next.keys.get(key);
        let overridden = self.next.overrides.get(key);
        let action = match write_for(live, wanted.as_ref()) {
            Some(write) => write,
            None if (now, overridden) == (held, state.overrides.get(key)) => return,
            None if now.is_none() && overridden.is_none() => Action::Forget,
            None => Action::Adopt,
        };
        if wanted.is_none()
            && let Some(reason) = entry.and_then(|entry| Rules::reason_to_leave(key, entry))
        {
            self.findings.push(Diagnostic::error(Code::ConsulChanged, format!("{key} cannot be deleted: {reason}")));
        }
        self.reads.extend((!action.writes()).then(|| Target::Key(key.clone())));
        let resource = now.or(held).or(declared).map(|known| known.owner.clone());
        let stage = resource.as_ref().and_then(|owner| state.resources.get(owner)).map_or(0, |owner| owner.stage);
        let change = Change {
            key: key.clone(),
            action,
            resource,
            moved_from: None,
            before: live.cloned(),
            after: wanted,
            drift,
            sensitive: sensitive || rules.sensitive.matches(&key.path),
            layer: None,
            turn: None,
        };
        self.draft.push(change, stage);
    }

    /// Records the override, and gives `content` back.
    fn hold(&mut self, instruction: &Instruction, content: Option<Content>, sensitive: bool) -> Option<Content> {
        let key = &instruction.key;
        let held = self.at.state.keys.get(key);
        let old = self.at.state.overrides.get(key);
        if old.is_some()
            && !instruction.renews
            && held.map(|held| (&held.content, held.sensitive)) == content.as_ref().map(|new| (new, sensitive))
        {
            return content;
        }
        let declared = old.map_or(held, |old| old.declared.as_ref());
        let known = held.or(declared);
        if known.is_none() && content.is_none() && self.at.live.get(key).is_none() {
            let summary = format!("the key {key} is not in Consul, and is not declared");
            self.findings.push(
                Diagnostic::warning(Code::MissingKey, summary)
                    .detail("It is held absent. Check that the path is spelled right."),
            );
        } else if old.is_none() && held.is_none() && !self.prefixes.holds(key) {
            let summary = format!("the key {key} is neither declared nor under one of the workspace's prefixes");
            let detail = "The override makes the workspace its owner. Check that the path is spelled right.";
            self.findings.push(Diagnostic::warning(Code::NewlyManaged, summary).detail(detail));
        }
        let record = |content| StateKey {
            owner: known.map_or_else(owner, |known| known.owner.clone()),
            content,
            // A key that was there before the workspace knew of it outlives the override.
            delete: known.map_or(self.prefixes.holds(key) || self.at.live.get(key).is_none(), |known| known.delete),
            sensitive,
            ignore_changes: false,
        };
        self.next.put(key, content.clone().map(record));
        self.next.overrides.insert(key.clone(), Override { declared: declared.cloned(), plan: self.plan });
        content
    }
}
