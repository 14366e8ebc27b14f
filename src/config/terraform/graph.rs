//! The dependency graph. It has a node for each item of each module call, whatever `count` and `for_each` say.

use std::collections::{BTreeMap, HashSet};

use petgraph::graph::{DiGraph, NodeIndex};

use super::module::{Definition, Demand, Import, Item, Module, Namespace, ProviderReference, Use};
use super::reference::wrong;
use super::report::{Report, invalid};
use crate::config::{Graph, GraphNode};
use crate::hcl::{Error, Result, suggestion};
use crate::model::{Code, Limits};

#[derive(Default)]
pub struct Dependencies {
    /// The first is the root module.
    pub frames: Vec<Frame>,
    pub nodes: Vec<Node>,
    /// Every node, after all that it needs. The nodes of one wave do not depend on each other.
    pub waves: Vec<Vec<usize>>,
}

/// A module at one place in the tree of calls.
pub struct Frame {
    pub module: usize,
    /// The expand node of its call.
    pub caller: Option<usize>,
    /// The frames of its own calls, by item.
    pub children: BTreeMap<usize, usize>,
    /// Its items' nodes follow each other from here. After them comes the close node.
    pub first_node: usize,
    pub close_node: usize,
}

#[derive(Default)]
pub struct Node {
    pub frame: usize,
    pub needs: Vec<usize>,
    /// How many resources write before it, along the longest path.
    pub stage: u32,
    pub demand: Demand,
    /// Something that reads Consul depends on it.
    pub is_read_later: bool,
}

/// Calls multiply down the tree, so a few small files could describe an endless graph.
const GRAPH_SIZE_PER_INSTANCE: usize = 20;

impl Dependencies {
    /// The last of `modules` is the root, and each comes after those that it calls.
    pub fn build(modules: &[Module], limits: &Limits, report: &mut Report) -> Self {
        let mut graph = Self::default();
        if report.ok(check_size(modules, limits)).is_some() {
            graph.add_frame(modules, modules.len() - 1, None);
            (0..graph.nodes.len()).for_each(|node| graph.connect(modules, node, report));
            graph.nodes.iter_mut().for_each(|node| {
                node.needs.sort_unstable();
                node.needs.dedup();
            });
            graph.order(modules, report);
        }
        graph
    }

    /// `None` for a close node.
    pub fn item<'a>(&self, modules: &'a [Module], node: usize) -> Option<&'a Item> {
        let frame = &self.frames[self.nodes[node].frame];
        modules[frame.module].items.get(node - frame.first_node)
    }

    /// The node that an address names, from `frame`.
    pub fn find<'a>(&self, modules: &[Module], frame: usize, steps: impl Iterator<Item = &'a str>) -> Option<usize> {
        let mut next = Some(frame);
        let mut node = None;
        for step in steps {
            let frame = &self.frames[next?];
            let item = modules[frame.module].find_step(step)?;
            next = frame.children.get(&item).copied();
            node = Some(frame.first_node + item);
        }
        node
    }

    /// The frame of a call, by its expand node.
    pub fn called_frame(&self, node: usize) -> Option<usize> {
        let frame = &self.frames[self.nodes[node].frame];
        frame.children.get(&(node - frame.first_node)).copied()
    }

    /// All that `node` depends on, at any distance.
    pub fn ancestors(&self, node: usize) -> HashSet<usize> {
        let mut found = HashSet::new();
        let mut pending = vec![node];
        while let Some(next) = pending.pop() {
            pending.extend(self.nodes[next].needs.iter().filter(|need| found.insert(**need)));
        }
        found
    }

    /// The steps of the calls that lead to `frame`, such as `module.db`.
    pub fn calls_to(&self, modules: &[Module], frame: usize) -> Vec<String> {
        let Some(caller) = self.frames[frame].caller else { return Vec::new() };
        let mut calls = self.calls_to(modules, self.nodes[caller].frame);
        calls.extend(self.item(modules, caller).map(Item::address));
        calls
    }

    pub fn picture(&self, modules: &[Module]) -> Graph {
        // The root module has no call, so its close node is left out.
        let unused = self.frames[0].close_node;
        let position = |node: usize| node - usize::from(node > unused);
        let mut graph = Graph::default();
        for node in (0..self.nodes.len()).filter(|node| *node != unused) {
            let kind = match self.item(modules, node).map(|item| item.namespace) {
                None => "module_close",
                Some(Namespace::Call) => "module_expand",
                Some(Namespace::Variable) => "variable",
                Some(Namespace::Local) => "local",
                Some(Namespace::Output) => "output",
                Some(Namespace::Resource(kind)) if kind.is_read() => "data",
                Some(Namespace::Resource(_)) => "resource",
                Some(Namespace::Provider) => "provider",
                Some(Namespace::Check | Namespace::Validation | Namespace::Import) => "check",
            };
            graph.nodes.push(GraphNode { id: self.label(modules, node), kind });
            graph.edges.extend(self.nodes[node].needs.iter().map(|need| (position(node), position(*need))));
        }
        graph
    }

    fn label(&self, modules: &[Module], node: usize) -> String {
        let mut steps = self.calls_to(modules, self.nodes[node].frame);
        let item = self.item(modules, node);
        steps.extend(item.map(Item::address));
        steps.join(".")
            + item.map_or(" (close)", |item| if item.namespace == Namespace::Call { " (expand)" } else { "" })
    }

    fn add_frame(&mut self, modules: &[Module], module: usize, caller: Option<usize>) -> usize {
        let frame = self.frames.len();
        let first_node = self.nodes.len();
        let items = &modules[module].items;
        let close_node = first_node + items.len();
        self.frames.push(Frame { module, caller, children: BTreeMap::new(), first_node, close_node });
        self.nodes.resize_with(close_node + 1, || Node { frame, ..Node::default() });
        for (index, item) in items.iter().enumerate() {
            if let Some(called) = item.as_call().and_then(|call| call.module) {
                let child = self.add_frame(modules, called, Some(first_node + index));
                self.frames[frame].children.insert(index, child);
            }
        }
        frame
    }

    fn connect(&mut self, modules: &[Module], node: usize, report: &mut Report) {
        let frame = self.nodes[node].frame;
        let Frame { caller, first_node, close_node, .. } = self.frames[frame];
        self.nodes[node].needs.extend(caller);
        let Some(item) = self.item(modules, node) else {
            let nested: Vec<_> =
                self.frames[frame].children.values().map(|child| self.frames[*child].close_node).collect();
            return self.nodes[node].needs.extend((first_node..close_node).chain(nested));
        };
        self.add_uses(node, frame, &item.uses);
        match &item.definition {
            Definition::Variable(_) => {
                let call = caller.and_then(|caller| self.item(modules, caller)?.as_call());
                if let (Some(caller), Some(argument)) = (caller, call.and_then(|call| call.arguments.get(&item.name))) {
                    self.add_uses(node, self.nodes[caller].frame, &argument.uses);
                }
            }
            Definition::Resource(resource) => {
                let provider = report.ok(self.provider(modules, frame, &resource.provider)).flatten();
                self.nodes[node].needs.extend(provider);
                if !resource.lifecycle.postconditions.is_empty() {
                    self.nodes[node].demand = Demand::ALL;
                }
            }
            Definition::Call(call) => {
                call.providers.values().for_each(|passed| _ = report.ok(self.provider(modules, frame, passed)));
            }
            Definition::Import(import) => {
                let target = self.find(modules, frame, import.to.iter().map(|(step, _)| step.as_str()));
                match target.filter(|target| self.item(modules, *target).is_some_and(|i| i.as_resource().is_some())) {
                    Some(target) => self.nodes[target].needs.push(node),
                    None if self.leads_to_unloaded_call(modules, import) => {}
                    None => report.add(invalid("The resource to import is not declared", item.span)),
                }
            }
            _ => {}
        }
    }

    fn leads_to_unloaded_call(&self, modules: &[Module], import: &Import) -> bool {
        let call_at = |length: usize| {
            let node = self.find(modules, 0, import.to[..length].iter().map(|(step, _)| step.as_str()))?;
            self.item(modules, node)?.as_call()
        };
        (1..import.to.len()).filter_map(call_at).any(|call| call.module.is_none())
    }

    fn add_uses(&mut self, node: usize, frame: usize, uses: &[Use]) {
        for used in uses {
            let frame = &self.frames[frame];
            let target = match frame.children.get(&used.item).map(|child| &self.frames[*child]) {
                Some(child) => used.output.map_or(child.close_node, |output| child.first_node + output),
                None => frame.first_node + used.item,
            };
            self.nodes[node].needs.push(target);
            self.nodes[target].demand.add(used.demand);
        }
    }

    /// The node of the `provider` block that a reference in `frame` leads to. The default provider needs no block.
    fn provider(&self, modules: &[Module], frame: usize, reference: &ProviderReference) -> Result<Option<usize>> {
        let mut frame = &self.frames[frame];
        let mut alias = &reference.alias;
        loop {
            let module = &modules[frame.module];
            if let Some(item) = module.find(Namespace::Provider, alias) {
                return Ok(Some(frame.first_node + item));
            }
            match frame.caller.and_then(|caller| self.item(modules, caller)?.as_call()?.providers.get(alias)) {
                Some(passed) => alias = &passed.alias,
                None if alias.is_empty() => {}
                None => {
                    let known = module.all(Namespace::Provider).map(|(name, _)| &**name);
                    let error = wrong(format!("The provider consul.{alias} is neither declared nor passed in"));
                    return Err(error.detail(suggestion(alias, known)).at(reference.span));
                }
            }
            let Some(caller) = frame.caller else { return Ok(None) };
            frame = &self.frames[self.nodes[caller].frame];
        }
    }

    fn order(&mut self, modules: &[Module], report: &mut Report) {
        let mut graph = DiGraph::<(), ()>::with_capacity(self.nodes.len(), 0);
        self.nodes.iter().for_each(|_| _ = graph.add_node(()));
        for (index, node) in self.nodes.iter().enumerate() {
            graph.extend_with_edges(node.needs.iter().map(|need| (NodeIndex::new(index), NodeIndex::new(*need))));
        }
        let mut wave_of = vec![0; self.nodes.len()];
        // Each component comes after those that it points to.
        for component in petgraph::algo::kosaraju_scc(&graph) {
            let node = component[0].index();
            if component.len() > 1 || self.nodes[node].needs.contains(&node) {
                report.add(self.cycle(modules, component.iter().map(|member| member.index()).collect()));
                continue;
            }
            let needs = &self.nodes[node].needs;
            let resource = |node: usize| self.item(modules, node).and_then(Item::as_resource);
            let writes = |node: usize| u32::from(resource(node).is_some_and(|resource| !resource.kind.is_read()));
            wave_of[node] = needs.iter().map(|need| wave_of[*need] + 1).max().unwrap_or(0);
            self.nodes[node].stage =
                needs.iter().map(|need| self.nodes[*need].stage + writes(*need)).max().unwrap_or(0);
            self.waves.resize_with(self.waves.len().max(wave_of[node] + 1), Vec::new);
            self.waves[wave_of[node]].push(node);
        }
        self.waves.iter_mut().for_each(|wave| wave.sort_unstable());
        for node in self.waves.concat().into_iter().rev() {
            let reads = self.item(modules, node).and_then(Item::as_resource).is_some_and(|resource| resource.reads());
            if reads || self.nodes[node].is_read_later {
                self.nodes[node].needs.clone().into_iter().for_each(|need| self.nodes[need].is_read_later = true);
            }
        }
    }

    /// Names one round through `members`, which all depend on each other.
    fn cycle(&self, modules: &[Module], members: HashSet<usize>) -> Error {
        const MOST_NAMED: usize = 30;
        let mut round = Vec::new();
        let mut seen = HashSet::new();
        let mut next = members.iter().min().copied();
        while let Some(node) = next.filter(|node| seen.insert(*node)) {
            round.push(node);
            next = self.nodes[node].needs.iter().copied().find(|need| members.contains(need));
        }
        round.drain(..round.iter().position(|node| Some(*node) == next).unwrap_or(0));
        let labels: Vec<_> =
            round.iter().chain(&next).take(MOST_NAMED).map(|node| self.label(modules, *node)).collect();
        let error = Error::new(Code::Cycle, "The configuration has a cycle")
            .detail(format!("Each depends on the next: {}.", labels.join(" → ")));
        round
            .iter()
            .find_map(|node| self.item(modules, *node))
            .into_iter()
            .fold(error, |error, item| error.at(item.span))
    }
}

fn check_size(modules: &[Module], limits: &Limits) -> Result<()> {
    let mut sizes: Vec<(usize, usize)> = Vec::new();
    for module in modules {
        let mut calls = 0usize;
        let mut size = 1usize;
        for item in &module.items {
            let arguments = item.as_call().into_iter().flat_map(|call| call.arguments.values());
            size = size.saturating_add(2 + item.uses.len() + arguments.map(|given| given.uses.len()).sum::<usize>());
            if let Some((inner_calls, inner_size)) = item.as_call().and_then(|call| Some(sizes[call.module?])) {
                calls = calls.saturating_add(inner_calls + 1);
                size = size.saturating_add(inner_size);
            }
            if calls > limits.instances || size / GRAPH_SIZE_PER_INSTANCE > limits.instances {
                let summary = "The module calls add up to too large a configuration";
                return Err(Error::limit(summary, "instances", limits.instances).at(item.span));
            }
        }
        sizes.push((calls, size));
    }
    Ok(())
}
