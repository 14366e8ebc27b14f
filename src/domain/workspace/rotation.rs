//! Noticing that a secret which a workspace takes from Vault has a new value. Only keyed fingerprints are kept.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::domain::plan::inputs::Taken;
use crate::domain::{Edit, Event, Workspace};
use crate::model::{Code, Diagnostic};

/// The watcher has read these values at the time `read_at`.
pub fn note_reading(edit: &mut Edit, values: &Taken, read_at: Timestamp) {
    let workspace = &mut edit.workspace;
    // A plan has read Vault since, and knows better.
    if workspace.vault_reading.at > Some(read_at) {
        return;
    }
    // An apply by an earlier version has no fingerprints, so the first reading stands for what it wrote.
    if let Some(applied) = &mut workspace.applied {
        for (name, value) in values.iter().filter(|(name, _)| applied.inputs.taken.contains_key(*name)) {
            applied.inputs.vault_values.entry(name.clone()).or_insert(*value);
        }
    }
    let rotated = differing(&workspace.vault_reading.values, values);
    workspace.vault_reading.values.extend(values.clone());
    if rotated.is_empty() {
        return;
    }
    workspace.vault_reading.at = Some(read_at);
    workspace.generation += 1;
    edit.record(Event::SecretsRotated(rotated));
}

/// Whether the watcher has anything to record.
pub fn is_news(workspace: &Workspace, values: &Taken) -> bool {
    values.iter().any(|(name, value)| workspace.vault_reading.values.get(name) != Some(value))
}

/// A warning for each secret whose value in `read` is not the applied one.
pub fn warnings(workspace: &Workspace, read: &Taken) -> Vec<Diagnostic> {
    let Some(applied) = &workspace.applied else { return Vec::new() };
    let warning = |name: String| {
        Diagnostic::warning(
            Code::SecretRotated,
            format!("the secret {name:?} has changed in Vault, and this push would write it too"),
        )
        .detail("Other workspaces may use it. To rotate all of them in order, make a rollout.")
    };
    differing(&applied.inputs.vault_values, read).into_iter().map(warning).collect()
}

fn differing(old: &Taken, new: &Taken) -> BTreeSet<String> {
    let is_changed = |(name, value): &(&String, &_)| old.get(*name).is_some_and(|old| old != *value);
    new.iter().filter(is_changed).map(|(name, _)| name.clone()).collect()
}
