//! Where the resources of the state are now, after `moved` and `removed` blocks.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Configuration;
use super::address::{InstanceKey, Path};
use super::module::{Item, Move};
use super::report::SpanSet;
use crate::model::{Address, Place, State};

pub struct Moves<'a> {
    configuration: &'a Configuration,
    state: &'a State,
    /// The address in the state, by the address that a `moved` block gave it.
    origins: HashMap<String, &'a Address>,
    /// The resources of the state that the configuration still has a block for, by that block's node.
    by_node: HashMap<usize, Vec<&'a Address>>,
    moved: BTreeSet<&'a Address>,
    released: BTreeSet<Address>,
}

/// Statements by the names in their full address, each with the depth of the module that holds it.
type Statements<'a, T> = HashMap<Vec<String>, Vec<(usize, &'a T)>>;

impl<'a> Moves<'a> {
    pub fn new(configuration: &'a Configuration, state: &'a State) -> Self {
        let graph = &configuration.dependencies;
        let modules = &configuration.modules;
        let (mut moves, mut kept): (Statements<Move>, Statements<_>) = Default::default();
        for (index, frame) in graph.frames.iter().enumerate() {
            let key = |path: &Path| {
                let calls = graph.calls_to(modules, index);
                (calls.len(), calls.into_iter().chain(path.names().map(str::to_owned)).collect())
            };
            for statement in &modules[frame.module].moves {
                let (depth, names) = key(&statement.from);
                moves.entry(names).or_default().push((depth, statement));
            }
            for removal in modules[frame.module].removals.iter().filter(|removal| !removal.destroy) {
                let (depth, names) = key(&removal.from);
                kept.entry(names).or_default().push((depth, removal));
            }
        }
        let (origins, by_node, moved, released) = Default::default();
        let mut this = Self { configuration, state, origins, by_node, moved, released };
        let mut destinations = Vec::new();
        for address in state.resources.keys() {
            let Some(mut path) = Path::parse(address) else { continue };
            if follow(&moves, &mut path) {
                this.moved.insert(address);
                destinations.push((path.to_string(), address));
            }
            if let Some(node) = graph.find(modules, 0, path.names()) {
                this.by_node.entry(node).or_default().push(address);
            } else if matching(&kept, &path).next().is_some() {
                this.released.insert(address.clone());
            }
        }
        // A resource that is already at the destination stays there.
        destinations.retain(|(to, _)| this.staying(to).is_none());
        this.origins = destinations.into_iter().collect();
        this
    }

    /// The address that the state has for this instance, if it is another. `unkeyed` is the address without `key`.
    pub fn origin(&self, unkeyed: &str, key: &InstanceKey) -> Option<&'a Address> {
        if self.state.resources.is_empty() {
            return None;
        }
        let address = format!("{unkeyed}{key}");
        if self.staying(&address).is_some() {
            return None;
        }
        // Adding or dropping `count` moves the first instance without a block.
        let implied = match key {
            InstanceKey::None => Some(format!("{unkeyed}[0]")),
            InstanceKey::Index(0) => Some(unkeyed.to_owned()),
            _ => None,
        };
        let known = |address: &String| self.origins.get(address).copied().or_else(|| self.staying(address));
        known(&address).or_else(|| known(&implied?))
    }

    /// The addresses in the state of the instances that belong to a node.
    pub fn of_node(&self, node: usize) -> &[&'a Address] {
        self.by_node.get(&node).map_or(&[], Vec::as_slice)
    }

    pub fn released(&self) -> BTreeSet<Address> {
        self.released.clone()
    }

    pub fn protected(&self) -> BTreeMap<Address, Option<Place>> {
        let Configuration { dependencies, modules, sources, .. } = self.configuration;
        let mut protected = BTreeMap::new();
        for (node, addresses) in &self.by_node {
            let resource = dependencies.item(modules, *node).and_then(Item::as_resource);
            if let Some(span) = resource.and_then(|resource| resource.lifecycle.prevent_destroy) {
                let place = sources.place(span, &SpanSet::default());
                protected.extend(addresses.iter().map(|address| ((*address).clone(), place.clone())));
            }
        }
        protected
    }

    fn staying(&self, address: &str) -> Option<&'a Address> {
        let (address, _) = self.state.resources.get_key_value(&Address::new(address))?;
        (!self.moved.contains(address)).then_some(address)
    }
}

/// The statements whose address, keys aside, is that of `path` or of a module around it. The most exact come first.
fn matching<'s, 'a, T>(
    statements: &'s Statements<'a, T>,
    path: &Path,
) -> impl Iterator<Item = (usize, &'a T)> + use<'s, 'a, T> {
    let names: Vec<String> = if statements.is_empty() { Vec::new() } else { path.names().map(str::to_owned).collect() };
    (1..=names.len()).rev().filter_map(move |length| statements.get(&names[..length])).flatten().copied()
}

/// Applies one move after another, each at most once, and tells whether there was any.
fn follow(moves: &Statements<'_, Move>, path: &mut Path) -> bool {
    const LONGEST_CHAIN: usize = 100;
    let mut applied: Vec<&Move> = Vec::new();
    while applied.len() < LONGEST_CHAIN {
        let mut unused =
            matching(moves, path).filter(|(_, next)| !applied.iter().any(|done| std::ptr::eq(*done, *next)));
        let Some((statement, next)) = unused.find_map(|(depth, next)| Some((next, apply(next, depth, path)?))) else {
            break;
        };
        applied.push(statement);
        *path = next;
    }
    !applied.is_empty()
}

fn apply(statement: &Move, depth: usize, path: &Path) -> Option<Path> {
    let ((from, outer), to) = (statement.from.0.split_last()?, statement.to.0.last()?);
    let (matched, rest) = path.0[depth..].split_at(outer.len() + 1);
    let key = &matched[outer.len()].key;
    // With no key on either side, all instances move, and each keeps its own.
    let is_whole = from.key == InstanceKey::None && to.key == InstanceKey::None;
    if matched[..outer.len()] != *outer || !(is_whole || *key == from.key) {
        return None;
    }
    let mut moved = [&path.0[..depth], &statement.to.0].concat();
    if is_whole {
        moved.last_mut()?.key = key.clone();
    }
    moved.extend_from_slice(rest);
    Some(Path(moved))
}
