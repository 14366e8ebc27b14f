//! Plans the undoing of drift. It looks at no configuration, so it cannot carry a change that nobody has applied.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::blueprint::Draft;
use super::ownership::Owners;
use super::{Blueprint, Findings, Situation, drift, not_allowed};
use crate::model::{Action, Change, Declaration, Diagnostic, StateKey, Target};

#[derive(Clone, Copy)]
pub struct Repairing {
    pub deletes_strays: bool,
    /// Changes to a key with `ignore_changes` are no drift, but a Consul that has lost its keys needs it back too.
    pub refills_ignored: bool,
}

/// Writes back what the state holds. The state stays as it is.
pub fn repair(repairing: Repairing, at: Situation<'_>) -> Result<Blueprint, Vec<Diagnostic>> {
    let nothing = Declaration::default();
    let owners = Owners::new(&nothing, at.state);
    let mut draft = Draft::default();
    let mut findings = Findings::default();
    let mut heeding = Cow::Borrowed(at.state);
    let lost = at
        .state
        .keys
        .iter()
        .filter(|(key, held)| repairing.refills_ignored && held.ignore_changes && at.live.get(key).is_none());
    for (key, held) in lost {
        heeding.to_mut().put(key, Some(StateKey { ignore_changes: false, ..held.clone() }));
    }
    for Change { key, resource, before: applied, after: live, sensitive, .. } in
        drift(Situation { state: &heeding, ..at })
    {
        let action = match (&live, &applied) {
            (_, None) if !repairing.deletes_strays && !at.state.overrides.contains_key(&key) => continue,
            (_, None) => Action::Delete,
            (None, _) => Action::Create,
            _ => Action::Update,
        };
        if action != Action::Delete && !at.rules.allows(&key.path) {
            findings.push(not_allowed(&Target::Key(key.clone()), at.rules));
        }
        let resource = resource.or_else(|| owners.innermost(&key).map(|owner| owner.address.clone()));
        let stage = resource.as_ref().and_then(|owner| at.state.resources.get(owner)).map_or(0, |owner| owner.stage);
        let (before, after) = (live, applied);
        let change = Change {
            key,
            action,
            resource,
            moved_from: None,
            before,
            after,
            drift: true,
            sensitive,
            layer: None,
            turn: None,
        };
        draft.push(change, stage);
    }
    Ok(draft.finish(at.state.clone(), &BTreeSet::new(), at, findings)?.without_ceded(at.rules))
}
