//! Evaluates all that needs no Consul. What a resource or a variable without a value would give is unknown.

use std::collections::BTreeMap;

use super::evaluator::Evaluator;
use super::expander;
use super::nodes::Stopped;
use super::scope::InstanceScope;
use crate::config::Inputs;
use crate::config::terraform::Configuration;
use crate::config::terraform::load::{NamedPath, file_calls, named_path};
use crate::config::terraform::module::{Definition, Item, Module, Namespace};
use crate::config::terraform::rehearsal::{Foreseen, NoConsul, Rehearsal};
use crate::hcl::FileSystem;
use crate::hcl::syntax::Expr;
use crate::model::{Diagnostic, Resource};

pub struct Rehearsed {
    /// Whatever Consul holds, a plan with these variables either fails or asks nothing more about files.
    pub asked_for_all_files: bool,
    pub diagnostics: Vec<Diagnostic>,
    pub foreseen: Foreseen,
}

pub fn rehearse(configuration: &Configuration, files: &dyn FileSystem, rehearsal: &Rehearsal<'_>) -> Rehearsed {
    rehearsal.with_inputs(|inputs| rehearse_with(configuration, files, rehearsal, inputs))
}

/// As in a preview, a key whose value is unknown is still declared, as sensitive and empty.
pub fn outline(configuration: &Configuration, rehearsal: &Rehearsal<'_>) -> Foreseen {
    rehearsal.with_inputs(|inputs| {
        inputs.secrets.are_withheld = true;
        rehearse_with(configuration, &configuration.sent, rehearsal, inputs).foreseen
    })
}

fn rehearse_with(
    configuration: &Configuration,
    files: &dyn FileSystem,
    Rehearsal { workspace, fallbacks, .. }: &Rehearsal<'_>,
    inputs: &Inputs<'_>,
) -> Rehearsed {
    let mut consul = NoConsul::default();
    let mut declared = BTreeMap::new();
    let mut evaluator = Evaluator::new(configuration, files, inputs);
    evaluator.is_rehearsal = true;
    evaluator.fallbacks = Some(*fallbacks);
    evaluator.workspace.take_if(|_| workspace.is_none());
    evaluator.context.withhold_time_and_chance();
    let mut is_done = vec![false; configuration.dependencies.nodes.len()];
    for node in configuration.dependencies.waves.iter().flatten().copied() {
        match evaluator.rehearse_node(node, &mut consul, &mut declared) {
            Ok(done) => is_done[node] = done,
            Err(Stopped) => break,
        }
    }
    let root = configuration.modules.last().into_iter().flat_map(|root| &root.items);
    let may_come_later =
        |name: &str| evaluator.variables.contains_key(name) || !configuration.encrypted_var_files.is_empty();
    let lacks_variable = root.zip(&is_done).any(|(item, is_done)| {
        !is_done && matches!(&item.definition, Definition::Variable(variable) if !variable.is_idle && !may_come_later(&item.name))
    });
    // Each node is asked, since a caller that knows too few variables still sends what they name.
    let unanswered = (0..is_done.len()).filter(|node| !evaluator.ask_for_files(*node, &is_done, files)).count();
    let asked_for_all_files = unanswered == 0 || lacks_variable || evaluator.report.has_errors();
    let unknown = (0..is_done.len())
        .filter(|node| !declared.contains_key(node))
        .filter_map(|node| configuration.dependencies.item(&configuration.modules, node))
        .filter(|item| item.as_resource().is_some_and(|resource| !resource.kind.is_read()));
    let unknown = unknown.map(|item| item.address().to_string()).collect();
    let reads = evaluator.declaration.reads.into_iter().collect();
    Rehearsed {
        asked_for_all_files,
        diagnostics: evaluator.report.finish(&configuration.sources, &evaluator.hidden),
        foreseen: Foreseen { resources: declared.into_values().flatten().collect(), reads, unknown },
    }
}

impl Evaluator<'_> {
    /// Returns whether all of its expressions were evaluated.
    fn rehearse_node(
        &mut self,
        node: usize,
        consul: &mut NoConsul,
        declared: &mut BTreeMap<usize, Vec<Resource>>,
    ) -> Result<bool, Stopped> {
        let Configuration { dependencies, modules, .. } = self.configuration;
        if dependencies.nodes[node].needs.iter().any(|need| self.values[*need].is_none()) {
            return Ok(false);
        }
        // With no value for its instances, a reference to the node is unknown, while `depends_on` is met.
        self.values[node] = Some(Vec::new());
        let Some(item) = dependencies.item(modules, node) else { return Ok(true) };
        let result = match item.as_resource() {
            Some(resource) => self.prepare(node, item, resource, consul).map(|prepared| {
                self.declaration.reads.extend(prepared.reads().cloned());
                declared.insert(node, prepared.into_written().collect());
                resource.lifecycle.postconditions.is_empty()
            }),
            None => self.node(node, item).map(|values| self.values[node] = Some(values)).map(|()| true),
        };
        let Err(error) = result else { return Ok(matches!(result, Ok(true))) };
        if !error.is_unknown() {
            self.settle(node, item, Err(error))?;
        }
        self.values[node] = item.as_call().is_none().then(Vec::new);
        Ok(false)
    }

    /// Asks what the node's file functions will, if its evaluation stopped short. Returns whether that could be told.
    fn ask_for_files(&self, node: usize, is_done: &[bool], files: &dyn FileSystem) -> bool {
        let Configuration { root, dependencies, modules, .. } = self.configuration;
        let (Some(item), frame) = (dependencies.item(modules, node), dependencies.nodes[node].frame) else {
            return true;
        };
        // The arguments of a call are evaluated as the variables of its module.
        let called = dependencies.called_frame(node).map(|called| &dependencies.frames[called]);
        let inside = called.map_or(0..0, |called| called.first_node..called.close_node);
        let may_stop_short = item.namespace == Namespace::Check || (item.as_call().is_some() && called.is_none());
        if is_done[node] && !may_stop_short && is_done[inside].iter().all(|done| *done) {
            return true;
        }
        let module = &modules[dependencies.frames[frame].module];
        let is_computed = |call| matches!(named_path(root, module, call, files), NamedPath::Computed { .. });
        let mut open = item.expressions();
        open.retain(|expr| file_calls(expr).into_iter().any(is_computed));
        let is_expanded = dependencies.frames[frame].caller.is_none_or(|caller| is_done[caller]);
        open.is_empty()
            || (is_expanded
                && (0..self.expander.instances(frame).len())
                    .all(|index| self.ask_in_instances(module, item, &open, &self.scope(frame, index), files)))
    }

    fn ask_in_instances(
        &self,
        module: &Module,
        item: &Item,
        exprs: &[&Expr],
        scope: &InstanceScope<'_>,
        files: &dyn FileSystem,
    ) -> bool {
        let ask = |expr: &Expr, scope: &InstanceScope<'_>| {
            let ask_one = |call| match named_path(&self.configuration.root, module, call, files) {
                NamedPath::File(_) => true,
                NamedPath::Computed { .. } => self.context.ask_for_files(call, scope),
            };
            self.context.evaluate(expr, scope).is_ok() || file_calls(expr).into_iter().all(ask_one)
        };
        let instances =
            item.repetition().and_then(|repetition| expander::expand(&self.context, repetition, scope).ok());
        exprs.iter().all(|expr| match &instances {
            Some(instances) => instances.iter().all(|instance| ask(expr, &scope.with(instance))),
            None => ask(expr, scope),
        })
    }
}
