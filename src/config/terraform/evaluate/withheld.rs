//! What a preview cannot evaluate, since it is given no secret.

use super::evaluator::Evaluator;
use crate::config::terraform::Configuration;
use crate::config::terraform::module::Definition;
use crate::config::terraform::report::warning;
use crate::model::{Code, DeclaredKey, Output, Resource};

impl Evaluator<'_> {
    /// Records the resources and outputs that were skipped, so that the plan does not take them for removed.
    pub(super) fn note_withheld(&mut self) {
        let Configuration { dependencies, modules, .. } = self.configuration;
        for node in (0..self.values.len()).filter(|node| self.values[*node].is_none()) {
            let Some(item) = dependencies.item(modules, node) else { continue };
            match &item.definition {
                Definition::Resource(resource) if resource.kind.is_of_consul() && !resource.kind.is_read() => {
                    let summary = format!("{} is not compared, since a secret decides its keys", item.address());
                    let detail = "It may have new keys, which this plan does not list.";
                    self.report.add(warning(Code::NotCompared, summary).detail(detail).at(item.span));
                }
                Definition::Output(_) if dependencies.nodes[node].frame == 0 => {
                    let output = Output { json: String::new(), sensitive: true };
                    self.declaration.outputs.insert(item.name.to_string(), output);
                }
                _ => {}
            }
            self.declaration.withheld.resources.extend(self.moves.of_node(node).iter().copied().cloned());
            // An import may be meant for it.
            self.imports.clear();
        }
    }

    /// A resource's `version` tells whether its keys change.
    pub(super) fn withholds_version_of(&self, resource: &Resource) -> bool {
        let is_secret = |declared: &DeclaredKey| {
            declared.sensitive
                || self.rules.sensitive.matches(&declared.path)
                || self.state.keys.get(&resource.key(declared)).is_some_and(|held| held.sensitive)
        };
        self.context.withholds_secrets
            && self.state.resources.contains_key(resource.address_in_state())
            && resource.keys.iter().any(is_secret)
    }
}
