//! The graph that the `after` settings make of the workspaces.
//!
//! Each entry is a node between the workspaces that list it and those that it names. So 400 workspaces after
//! `staging-*` and 400 that match it make 800 edges, and not 160,000.

use std::collections::{BTreeMap, BTreeSet};

use aho_corasick::AhoCorasick;
use petgraph::Direction::{Incoming, Outgoing};
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, Walker};

use crate::model::Globs;

/// Edges lead upstream.
#[derive(Default)]
pub struct AfterGraph {
    graph: DiGraph<Node, ()>,
    workspaces: BTreeMap<String, NodeIndex>,
    /// Each workspace's entries, as it lists them.
    entries: BTreeMap<NodeIndex, Vec<NodeIndex>>,
}

pub enum Node {
    Workspace(String),
    Entry(String),
}

pub fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '[', '{'])
}

/// For each entry, the places in `names` of the workspaces that it stands for. `names` are sorted.
pub fn resolve<'a>(entries: BTreeSet<&'a str>, names: &[&str]) -> BTreeMap<&'a str, Vec<usize>> {
    let globs = entries.iter().copied().filter(|entry| is_glob(entry));
    let holders = holders_of(globs.flat_map(fixed_parts).collect(), names);
    let everyone = Vec::from_iter(0..names.len());
    let named_by = |entry: &str| {
        if !is_glob(entry) {
            return names.binary_search(&entry).into_iter().collect();
        }
        let fewest = fixed_parts(entry).filter_map(|part| holders.get(part)).min_by_key(|holders| holders.len());
        let matches = matcher(entry);
        fewest.unwrap_or(&everyone).iter().copied().filter(|place| matches(names[*place])).collect()
    };
    entries.iter().map(|entry| (*entry, named_by(entry))).collect()
}

impl AfterGraph {
    /// Takes each workspace's `after` by its name.
    pub fn new(afters: &BTreeMap<&str, &[String]>) -> Self {
        let names = Vec::from_iter(afters.keys().copied());
        let named = resolve(afters.values().copied().flatten().map(String::as_str).collect(), &names);
        let mut built = Self::default();
        for name in &names {
            let node = built.graph.add_node(Node::Workspace((*name).to_owned()));
            built.workspaces.insert((*name).to_owned(), node);
        }
        let mut entry_nodes: BTreeMap<(&str, Option<usize>), NodeIndex> = BTreeMap::new();
        for (place, after) in afters.values().enumerate() {
            for entry in *after {
                // A glob leaves out the workspace that lists it, which therefore cannot share that node.
                let left_out = (is_glob(entry) && named[&**entry].binary_search(&place).is_ok()).then_some(place);
                let node = *entry_nodes.entry((entry, left_out)).or_insert_with(|| {
                    let node = built.graph.add_node(Node::Entry(entry.clone()));
                    for upstream in named[&**entry].iter().filter(|upstream| Some(**upstream) != left_out) {
                        built.graph.add_edge(node, NodeIndex::new(*upstream), ());
                    }
                    node
                });
                built.graph.add_edge(NodeIndex::new(place), node, ());
                built.entries.entry(NodeIndex::new(place)).or_default().push(node);
            }
        }
        built
    }

    /// The names in each cycle.
    pub fn cycles(&self) -> Vec<BTreeSet<&str>> {
        let cycles = kosaraju_scc(&self.graph).into_iter().filter(|group| group.len() > 1);
        cycles.map(|group| group.into_iter().filter_map(|node| self.name_of(node)).collect()).collect()
    }

    /// The entry of the workspace's `after` that leads back to it.
    pub fn cycle_through(&self, name: &str) -> Option<&str> {
        let mut entries = self.entries_of(name);
        entries.find(|(_, node)| self.upstream_from(*node).any(|upstream| upstream == name)).map(|(entry, _)| entry)
    }

    /// Each of `members` in the first stage that comes after all the members upstream of it.
    pub fn stages(&self, members: &BTreeSet<String>) -> Vec<Vec<String>> {
        let stage_counts = self.fold(|node, upstream: Vec<&usize>| {
            let is_member = matches!(node, Node::Workspace(name) if members.contains(name));
            upstream.into_iter().max().copied().unwrap_or(0) + usize::from(is_member)
        });
        let mut stages: BTreeMap<usize, Vec<String>> = BTreeMap::new();
        for (name, node) in self.workspaces.iter().filter(|(name, _)| members.contains(*name)) {
            stages.entry(stage_counts[node.index()]).or_default().push(name.clone());
        }
        stages.into_values().collect()
    }

    /// The workspaces that list this one, each with the entry that names it.
    pub fn directly_after(&self, name: &str) -> Vec<(&str, &str)> {
        let mut found = Vec::new();
        for entry in
            self.workspaces.get(name).into_iter().flat_map(|node| self.graph.neighbors_directed(*node, Incoming))
        {
            let listing = self.graph.neighbors_directed(entry, Incoming).filter_map(|node| self.name_of(node));
            found.extend(listing.map(|name| (name, self.graph[entry].text())));
        }
        found
    }

    pub(super) fn entries_of(&self, name: &str) -> impl Iterator<Item = (&str, NodeIndex)> + use<'_> {
        let nodes = self.workspaces.get(name).and_then(|node| self.entries.get(node)).into_iter().flatten();
        nodes.map(|node| (self.graph[*node].text(), *node))
    }

    /// The workspaces that an entry leads to, however far.
    pub(super) fn upstream_from(&self, entry: NodeIndex) -> impl Iterator<Item = &str> {
        Dfs::new(&self.graph, entry).iter(&self.graph).filter_map(|node| self.name_of(node))
    }

    /// A value for each node, by its index, made from those of the nodes directly upstream. It visits each edge once.
    pub(super) fn fold<T: Default>(&self, mut combine: impl FnMut(&Node, Vec<&T>) -> T) -> Vec<T> {
        let mut values: Vec<T> = self.graph.node_indices().map(|_| T::default()).collect();
        // These come upstream first. No cycle can be saved, and in one the nodes not yet visited would count as default.
        for node in kosaraju_scc(&self.graph).into_iter().flatten() {
            let upstream = self.graph.neighbors_directed(node, Outgoing).map(|upstream| &values[upstream.index()]);
            values[node.index()] = combine(&self.graph[node], upstream.collect());
        }
        values
    }

    fn name_of(&self, node: NodeIndex) -> Option<&str> {
        match &self.graph[node] {
            Node::Workspace(name) => Some(name),
            Node::Entry(_) => None,
        }
    }
}

impl Node {
    fn text(&self) -> &str {
        let (Self::Workspace(text) | Self::Entry(text)) = self;
        text
    }
}

/// Pieces of text that every name which the glob matches must hold.
fn fixed_parts(glob: &str) -> impl Iterator<Item = &str> {
    let plain_start = glob.split(['[', '{', '\\', '/']).next().unwrap_or_default();
    plain_start.split(['*', '?']).filter(|part| !part.is_empty())
}

/// The places of the names that hold each part. One pass finds them all, so no glob is tried on every name.
fn holders_of<'a>(parts: BTreeSet<&'a str>, names: &[&str]) -> BTreeMap<&'a str, Vec<usize>> {
    let finder = if parts.is_empty() { None } else { AhoCorasick::new(&parts).ok() };
    let Some(finder) = finder else { return BTreeMap::new() };
    let mut holders = vec![Vec::new(); parts.len()];
    for (place, name) in names.iter().enumerate() {
        for found in finder.find_overlapping_iter(name) {
            holders[found.pattern().as_usize()].push(place);
        }
    }
    holders.iter_mut().for_each(Vec::dedup);
    parts.into_iter().zip(holders).collect()
}

/// Nearly every glob has only stars. Compiling thousands of those would cost more than all the rest.
fn matcher(glob: &str) -> impl Fn(&str) -> bool {
    let compiled = glob.contains(['?', '[', '{', '\\', '/']).then(|| Globs::new([glob]).unwrap_or_default());
    move |name| match &compiled {
        Some(compiled) => compiled.matches(name),
        None => matches_stars(glob, name).is_some(),
    }
}

fn matches_stars(glob: &str, name: &str) -> Option<()> {
    let mut parts = glob.split('*');
    let middle = name.strip_prefix(parts.next()?)?.strip_suffix(parts.next_back()?)?;
    parts.try_fold(middle, |rest, part| Some(rest.split_once(part)?.1)).map(drop)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn graph(afters: &[(&str, &str)]) -> AfterGraph {
        let lists =
            Vec::from_iter(afters.iter().map(|(_, after)| Vec::from_iter(after.split_whitespace().map(str::to_owned))));
        AfterGraph::new(&afters.iter().zip(&lists).map(|((name, _), list)| (*name, &list[..])).collect())
    }

    #[test]
    fn stages_follow_the_order_also_through_a_workspace_that_is_left_out() {
        let graph =
            graph(&[("dev", ""), ("free", ""), ("staging", "dev"), ("prod-a", "staging"), ("prod-b", "prod-*")]);
        let members = ["dev", "free", "prod-a", "prod-b"].map(str::to_owned).into();
        assert_eq!(graph.stages(&members), [&["dev", "free"][..], &["prod-a"], &["prod-b"]]);
    }

    #[test]
    fn a_cycle_is_found_through_names_and_globs() {
        let graph = graph(&[("a", "x c*"), ("b", "a"), ("c", "b"), ("d", "d"), ("e", "e*")]);
        assert_eq!(["a", "d", "e"].map(|name| graph.cycle_through(name)), [Some("c*"), Some("d"), None]);
        assert_eq!(BTreeSet::from_iter(graph.cycles()), [["a", "b", "c"].into(), ["d"].into()].into());
    }

    #[test]
    fn a_glob_that_many_share_is_one_node() {
        let names = Vec::from_iter((0..5000).map(|number| format!("{}-{number}", ["staging", "prod"][number % 2])));
        let after = |name: &str| if name.starts_with("prod") { "staging-*" } else { "" };
        let graph = graph(&Vec::from_iter(names.iter().map(|name| (&**name, after(name)))));
        assert_eq!((graph.graph.node_count(), graph.graph.edge_count()), (5001, 5000));
    }

    proptest! {
        #[test]
        fn an_entry_names_what_the_glob_matches(
            entries in prop::collection::btree_set(r"(a|b|-|\*|\?|\[ab\]|\{a,b-\}){1,5}", 1..4),
            names in prop::collection::btree_set("[ab][ab-]{0,5}", 0..12),
        ) {
            let names = Vec::from_iter(names.iter().map(String::as_str));
            for (entry, places) in resolve(entries.iter().map(String::as_str).collect(), &names) {
                let Ok(glob) = Globs::new([entry]) else { continue };
                prop_assert_eq!(places, Vec::from_iter((0..names.len()).filter(|place| glob.matches(names[*place]))));
            }
        }
    }
}
