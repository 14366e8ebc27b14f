//! A preview is planned from inputs whose secrets are blank, so nothing that it says can depend on them. The keys
//! whose diff would need those secrets are then listed as not compared.

use std::collections::BTreeMap;

use super::Blueprint;
use crate::model::{Action, Address, Change, Code, Declaration, Diagnostic, Key, Outputs, Script, State, Withheld};

pub type IsSecret<'a> = &'a dyn Fn(&Key) -> bool;

/// The keys that a plan is about and cannot compare, each with its resource.
pub type Uncompared = BTreeMap<Key, Option<Address>>;

pub fn blank_state(state: &State, is_secret: IsSecret<'_>) -> State {
    let mut state = state.clone();
    let declared = state.overrides.iter_mut().filter_map(|(key, held)| Some((key, held.declared.as_mut()?)));
    for (_, held) in state.keys.iter_mut().chain(declared).filter(|(key, _)| is_secret(key)) {
        held.content = held.content.blank();
    }
    blank_outputs(&mut state.outputs);
    state
}

pub fn blank_script(script: &Script, is_secret: IsSecret<'_>) -> Script {
    let mut changes = script.changes.clone();
    for change in changes.iter_mut().filter(|change| is_secret(&change.key)) {
        blank_change(change);
    }
    Script { changes, recheck: script.recheck.clone(), ..Script::default() }
}

pub fn blank_declaration(declaration: &mut Declaration, is_secret: IsSecret<'_>) -> Uncompared {
    let mut uncompared = Uncompared::new();
    for resource in &declaration.resources {
        for declared in &resource.keys {
            let key = resource.key(declared);
            if declared.sensitive || is_secret(&key) || declaration.withheld.covers(&key.path) {
                uncompared.insert(key, Some(resource.address.clone()));
            }
        }
    }
    // Two resources may declare one key, and must still agree on it.
    for resource in &mut declaration.resources {
        let scope = &resource.scope;
        for declared in resource.keys.iter_mut().filter(|it| uncompared.contains_key(&scope.key(it.path.clone()))) {
            declared.content = declared.content.blank();
        }
    }
    declaration.predictions.retain(|key, _| !uncompared.contains_key(key));
    blank_outputs(&mut declaration.outputs);
    let outputs = declaration.outputs.iter().filter(|(_, output)| output.sensitive);
    declaration.warnings.extend(outputs.map(|(name, _)| {
        Diagnostic::warning(Code::NotCompared, format!("the output {name:?} is not compared, since it holds a secret"))
    }));
    uncompared
}

/// `is_blank` tells the keys whose live content was blanked. That such a key is let go of is still true.
pub fn list_uncompared(
    blueprint: &mut Blueprint,
    mut uncompared: Uncompared,
    withheld: &Withheld,
    is_blank: IsSecret<'_>,
) {
    let changes = &mut blueprint.script.changes;
    changes.retain_mut(|change| {
        let is_withheld = withheld.covers(&change.key.path)
            || change.resource.as_ref().is_some_and(|resource| withheld.resources.contains(resource));
        let was_blank = change.before.is_some() && is_blank(&change.key);
        if is_withheld || (was_blank && !matches!(change.action, Action::Delete | Action::Forget)) {
            uncompared.insert(change.key.clone(), change.resource.clone());
        }
        change.sensitive |= was_blank;
        !uncompared.contains_key(&change.key)
    });
    changes.extend(uncompared.into_iter().map(|(key, resource)| Change {
        key,
        action: Action::NotCompared,
        resource,
        moved_from: None,
        before: None,
        after: None,
        drift: false,
        sensitive: true,
        layer: None,
        turn: None,
    }));
    changes.sort_by(|a, b| a.key.cmp(&b.key));
}

fn blank_change(change: &mut Change) {
    for content in [&mut change.before, &mut change.after].into_iter().flatten() {
        *content = content.blank();
    }
}

fn blank_outputs(outputs: &mut Outputs) {
    for output in outputs.values_mut().filter(|output| output.sensitive) {
        output.json = "null".to_owned();
    }
}
