//! Finds the variables that serve only settings which kvplan passes over, such as a provider's token.

use std::collections::HashSet;

use crate::config::terraform::module::{Definition, Module, Namespace};
use crate::config::terraform::reference::{Reference, resolve};
use crate::hcl::syntax::{Node, walk};

/// The uses of `module` must be known, and `modules` holds those that it calls.
pub fn mark_idle_variables(module: &mut Module, modules: &[Module]) {
    let mut needed = Vec::new();
    let mut ignored = Vec::new();
    for expr in &module.ignored {
        walk(expr, &mut |node, _| {
            if let Node::Reference(root, steps, _) = node
                && let Ok((Reference::Item(index), _)) = resolve(module, root, steps)
            {
                ignored.push(index);
            }
        });
    }
    for item in &module.items {
        if !matches!(item.namespace, Namespace::Variable | Namespace::Local | Namespace::Validation) {
            needed.extend(item.uses.iter().map(|used| used.item));
        }
        let Some(call) = item.as_call() else { continue };
        for (name, argument) in &call.arguments {
            let is_idle = call.module.and_then(|called| modules[called].variable(name)).is_some_and(|v| v.is_idle);
            if is_idle { &mut ignored } else { &mut needed }.extend(argument.uses.iter().map(|used| used.item));
        }
    }
    let needed = reached(module, needed);
    for index in reached(module, ignored).difference(&needed) {
        if let Definition::Variable(variable) = &mut module.items[*index].definition {
            variable.is_idle = true;
        }
    }
}

/// The items, and what their values and validations use in turn.
fn reached(module: &Module, mut pending: Vec<usize>) -> HashSet<usize> {
    let mut found = HashSet::new();
    while let Some(index) = pending.pop() {
        let item = &module.items[index];
        if found.insert(index) {
            pending.extend(item.uses.iter().map(|used| used.item));
            if item.namespace == Namespace::Variable {
                pending.extend(module.find(Namespace::Validation, &item.name));
            }
        }
    }
    found
}
