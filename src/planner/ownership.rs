//! Who owns a path: which resource within a workspace, and which workspace within a cluster.

use std::collections::{BTreeSet, HashMap};

use super::Findings;
use crate::model::{
    Address, Claims, Code, Declaration, Diagnostic, Key, Resource, Rules, Scope, Script, State, Target,
};

/// Another workspace on the same Consul.
pub struct Neighbour {
    pub name: String,
    /// Its name for that Consul, if it has another.
    pub alias: Option<String>,
    pub claims: Claims,
}

/// Refuses `wanted` where it overlaps a neighbour's claims. Under two cluster names an overlap may have been `held`
/// since before they were known to be one Consul. That is only a warning, so that a plan can end it.
pub fn check_neighbours(
    wanted: &Claims,
    held: &Claims,
    neighbours: &[Neighbour],
) -> Result<Vec<Diagnostic>, Vec<Diagnostic>> {
    let conflicts = neighbours.iter().flat_map(|Neighbour { name, alias, claims: theirs }| {
        wanted.overlaps(theirs).map(move |(ours, theirs)| {
            let is_old = alias.is_some() && held.covers(&ours);
            let cluster = alias.as_ref().map(|alias| format!(", on cluster {alias:?}, which is the same Consul"));
            let conflict = if is_old { Diagnostic::warning } else { Diagnostic::error };
            conflict(Code::OwnershipConflict, format!("{ours} overlaps with workspace {name:?}")).detail(format!(
                "That workspace owns {theirs}{}. Workspaces may nest only where the outer one's `ignore` setting covers \
                 the inner one's paths, and it no longer manages keys there.",
                cluster.unwrap_or_default()
            ))
        })
    });
    conflicts.collect::<Findings>().finish()
}

/// Checks all that a plan writes or rests on against `allowed_prefixes`.
pub fn check_allowed(script: &Script, rules: &Rules) -> Result<(), Vec<Diagnostic>> {
    let writes = script.changes.iter().filter(|change| change.action.writes() && !rules.allows(&change.key.path));
    let reads = script.reads.iter().filter(|read| !rules.allows_target(&read.target));
    let outside = writes.map(|write| Target::Key(write.key.clone())).chain(reads.map(|read| read.target.clone()));
    outside.map(|target| not_allowed(&target, rules)).collect::<Findings>().finish().map(drop)
}

pub fn not_allowed(target: &Target, rules: &Rules) -> Diagnostic {
    let allowed = rules.allowed_prefixes.as_deref().unwrap_or_default();
    Diagnostic::error(Code::PathNotAllowed, format!("{target} is outside what the workspace may use"))
        .detail(format!("Its `allowed_prefixes` setting is {allowed:?}."))
}

pub(super) fn check_protected(declaration: &Declaration, state: &State, findings: &mut Findings) {
    if declaration.protected.is_empty() {
        return;
    }
    let declared: HashMap<&Address, &Resource> =
        declaration.resources.iter().map(|resource| (resource.address_in_state(), resource)).collect();
    for (address, place) in &declaration.protected {
        if declaration.released.contains(address) {
            continue;
        }
        let Some(held) = state.resources.get(address) else { continue };
        let keeps_prefix =
            |resource: &&Resource| resource.owned_prefix().is_none_or(|now| held.prefixes.contains(&now));
        if !declared.get(address).is_some_and(keeps_prefix) {
            findings.push(
                Diagnostic::error(Code::PreventDestroy, format!("the plan would destroy {address}"))
                    .detail("Its lifecycle sets prevent_destroy. Unset that to go ahead.")
                    .at(place.clone()),
            );
        }
    }
}

/// The prefixes that a workspace owns during one plan: those declared, and those of the state that are not released.
pub(super) struct Owners<'a> {
    by_prefix: HashMap<&'a str, Vec<(&'a Scope, Owner<'a>)>>,
    lengths: BTreeSet<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Owner<'a> {
    pub prefix: &'a str,
    pub address: &'a Address,
    pub stage: u32,
    declared: Option<&'a Resource>,
}

impl<'a> Owners<'a> {
    pub fn new(declaration: &'a Declaration, state: &'a State) -> Self {
        let declared = declaration.resources.iter().filter_map(|resource| {
            let prefix = resource.prefix.as_deref()?;
            Some((
                &resource.scope,
                Owner { prefix, address: &resource.address, stage: resource.stage, declared: Some(resource) },
            ))
        });
        let kept = state.resources.iter().filter(|(address, _)| !declaration.released.contains(address));
        let held = kept.flat_map(|(address, resource)| {
            let owner = move |prefix| Owner { prefix, address, stage: resource.stage, declared: None };
            resource.prefixes.iter().map(move |prefix| (&prefix.scope, owner(&prefix.path)))
        });
        let mut owners = Self { by_prefix: HashMap::new(), lengths: BTreeSet::new() };
        for (scope, owner) in declared.chain(held) {
            owners.lengths.insert(owner.prefix.len());
            owners.by_prefix.entry(owner.prefix).or_default().push((scope, owner));
        }
        owners
    }

    pub fn innermost(&self, key: &Key) -> Option<Owner<'a>> {
        self.around(key).next()
    }

    /// The innermost resource around `key` that is still declared.
    pub fn declared_around(&self, key: &Key) -> Option<&'a Resource> {
        self.around(key).find_map(|owner| owner.declared)
    }

    pub fn imports(&self, key: &Key) -> bool {
        self.around(key).any(|owner| owner.declared.is_some_and(|resource| resource.imported))
    }

    fn around(&self, key: &Key) -> impl Iterator<Item = Owner<'a>> {
        let starts = self.lengths.range(..=key.path.len()).rev().filter_map(|length| key.path.get(..*length));
        let owners = starts.filter_map(|start| self.by_prefix.get(start)).flatten();
        owners.filter(|(scope, _)| **scope == key.scope).map(|(_, owner)| *owner)
    }
}
