//! Walks the graph for one plan. Each node is evaluated once, for all its instances.

mod arguments;
mod attributes;
mod evaluator;
mod expander;
mod ignored;
mod nodes;
mod origins;
mod prepared;
mod reads;
mod rehearsal;
mod resource;
mod scope;
mod sops;
mod variables;
mod withheld;

pub use rehearsal::{outline, rehearse};

use self::evaluator::Evaluator;
use super::Configuration;
use crate::config::Inputs;
use crate::hcl::{Error, Result};
use crate::model::{Code, Declaration, Diagnostic};

pub fn declare(configuration: &Configuration, inputs: &mut Inputs<'_>) -> Result<Declaration, Vec<Diagnostic>> {
    let variables = sops::with_var_files(configuration, inputs)?;
    let inputs = &mut Inputs { variables: &variables, consul: &mut *inputs.consul, ..*inputs };
    let mut evaluator = Evaluator::new(configuration, &configuration.sent, inputs);
    evaluator.warn_of_unused_variables();
    configuration.deferred.iter().for_each(|error| evaluator.report.add(error.clone()));
    if let Some(name) = configuration.other_choice(inputs.workspace, inputs.variables) {
        let summary = format!("{name:?} chooses a module's source, and has changed since the modules were taken");
        evaluator.report.add(Error::new(Code::InvalidVariable, summary).detail("Make a new plan."));
    }
    if evaluator.report.has_errors() {
        return evaluator.finish();
    }
    for wave in &configuration.dependencies.waves {
        if evaluator.wave(wave, inputs.consul).is_err() {
            break;
        }
    }
    evaluator.finish()
}
