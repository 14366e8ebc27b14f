//! The values that reverts have taken away, so that a plan which would bring one back can say so.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::domain::{Digest, PlanId};
use crate::model::{Change, Code, Content, Diagnostic, Key, first_names};

const MOST_REVERTS: usize = 20;
const KEYS_NAMED: usize = 3;

/// Oldest first. A value is forgotten once a plan has written it again, since a person has then chosen it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Reverted(Vec<Revert>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Revert {
    plan: PlanId,
    values: BTreeSet<Digest>,
}

impl Reverted {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `undone` are the writes of the plan that was reverted, and `written` those of the revert.
    pub fn remember(&mut self, revert: PlanId, undone: &[&Change], written: &[&Change]) {
        let values = undone.iter().map(|change| fingerprint(&change.key, change.after.as_ref()));
        let overwritten = written.iter().map(|change| fingerprint(&change.key, change.before.as_ref()));
        self.0.push(Revert { plan: revert, values: values.chain(overwritten).collect() });
        self.0.drain(..self.0.len().saturating_sub(MOST_REVERTS));
    }

    pub fn forget(&mut self, written: &[&Change]) {
        if self.is_empty() {
            return;
        }
        for value in written.iter().map(|change| fingerprint(&change.key, change.after.as_ref())) {
            self.0.iter_mut().for_each(|revert| _ = revert.values.remove(&value));
        }
        self.0.retain(|revert| !revert.values.is_empty());
    }

    /// One for each revert that `changes` would redo a part of.
    pub fn warnings(&self, changes: &[Change]) -> Vec<Diagnostic> {
        if self.is_empty() {
            return Vec::new();
        }
        let writes = changes.iter().filter(|change| change.action.writes());
        let writes: Vec<_> =
            writes.map(|change| (&change.key, fingerprint(&change.key, change.after.as_ref()))).collect();
        let warning = |Revert { plan, values }: &Revert| {
            let keys = Vec::from_iter(writes.iter().filter(|(_, value)| values.contains(value)).map(|(key, _)| *key));
            if keys.is_empty() {
                return None;
            }
            let summary = format!("this plan writes again what the revert {plan} took away");
            let detail = format!("See {}. Mend the configuration, or apply the plan by hand.", name_some(keys));
            Some(Diagnostic::warning(Code::RedoesRevertedChange, summary).detail(detail))
        };
        self.0.iter().filter_map(warning).collect()
    }
}

/// The first few keys, and how many more there are.
pub(in crate::domain) fn name_some<'a>(keys: impl IntoIterator<Item = &'a Key>) -> String {
    first_names(keys, KEYS_NAMED)
}

/// It is stored, so it must never change. An absent key counts as a value, since a delete can be reverted too.
pub(in crate::domain) fn fingerprint(Key { scope, path }: &Key, content: Option<&Content>) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for name in [scope.datacenter(), scope.partition().unwrap_or(""), scope.namespace().unwrap_or(""), path] {
        // No UTF-8 text holds the byte 0xff.
        hasher.update(name.as_bytes()).update(&[0xff]);
    }
    if let Some(Content { bytes, flags }) = content {
        hasher.update(&flags.to_le_bytes()).update(bytes);
    }
    let hash = hasher.finalize();
    Digest(std::array::from_fn(|index| hash.as_bytes()[index]))
}
