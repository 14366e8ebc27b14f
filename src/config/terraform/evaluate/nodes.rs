//! Evaluates the nodes of the graph, wave by wave, and turns the result into a declaration.

use std::collections::HashSet;

use super::evaluator::Evaluator;
use super::expander;
use super::scope::InstanceScope;
use crate::config::terraform::Configuration;
use crate::config::terraform::address::{InstanceKey, Path, Step};
use crate::config::terraform::module::{Condition, Definition, Import, Item, Namespace, Output, Provider};
use crate::config::terraform::report::{invalid, warning};
use crate::hcl::{Error, Mark, Result, Value, to_json};
use crate::model::{self, Declaration, Diagnostic, Reader};

/// The evaluation cannot go on. The report says why.
pub struct Stopped;

impl<'a> Evaluator<'a> {
    /// Evaluates nodes that do not depend on each other, with one request to Consul for all of them.
    pub(super) fn wave(&mut self, nodes: &[usize], consul: &mut dyn Reader) -> Result<(), Stopped> {
        let Configuration { dependencies, modules, .. } = self.configuration;
        let mut waiting = Vec::new();
        let mut targets = Vec::new();
        for node in nodes.iter().copied() {
            // What depends on a failure is skipped, so that one mistake makes one error.
            if dependencies.nodes[node].needs.iter().any(|need| self.values[*need].is_none()) {
                continue;
            }
            let Some(item) = dependencies.item(modules, node) else {
                self.values[node] = Some(Vec::new());
                continue;
            };
            let result = match item.as_resource() {
                Some(resource) => self.prepare(node, item, resource, consul).map(|prepared| {
                    prepared.add_targets(&mut targets);
                    waiting.push((node, item, prepared));
                }),
                None => self.node(node, item).map(|values| self.values[node] = Some(values)),
            };
            self.settle(node, item, result)?;
        }
        if let Err(failures) = if targets.is_empty() { Ok(()) } else { consul.fetch(&targets) } {
            failures.into_iter().for_each(|failure| self.report.add(failure.into()));
            return Err(Stopped);
        }
        for (node, item, prepared) in waiting {
            let result = self.complete(prepared, consul).map(|values| self.values[node] = Some(values));
            self.settle(node, item, result)?;
        }
        Ok(())
    }

    pub(super) fn settle(&mut self, node: usize, item: &Item, result: Result<()>) -> Result<(), Stopped> {
        let Err(error) = result else { return Ok(()) };
        // It comes from a variable that needs no value, and only settings that are passed over lead here.
        if error.is_unknown()
            && matches!(item.namespace, Namespace::Variable | Namespace::Local | Namespace::Validation)
        {
            self.values[node] = Some(Vec::new());
            return Ok(());
        }
        // A secret decides what it is. All that depends on it is skipped too, and `note_withheld` lists that.
        if error.is_unknown() && self.context.withholds_secrets {
            self.values[node] = None;
            return Ok(());
        }
        let (error, is_fatal) = (error.clone().within(item.span), error.is_fatal());
        let is_advisory = item.namespace == Namespace::Check || item.as_resource().is_some_and(|r| r.in_check);
        self.values[node] = None;
        self.report.add(if is_advisory && !is_fatal { as_warning(&error) } else { error });
        if is_fatal || self.report.is_full() { Err(Stopped) } else { Ok(()) }
    }

    pub(super) fn node(&mut self, node: usize, item: &'a Item) -> Result<Vec<Value>> {
        let frame = self.configuration.dependencies.nodes[node].frame;
        self.context.charge_elements(self.expander.instances(frame).len())?;
        match &item.definition {
            Definition::Variable(variable) => self.variable(frame, item, variable),
            Definition::Local(value) => self.in_each(frame, |scope| self.context.evaluate_held(value, scope)),
            Definition::Output(output) => self.output(frame, item, output),
            Definition::Provider(provider) => self.in_each(frame, |scope| self.provider(provider, scope)),
            Definition::Conditions(conditions) if item.namespace == Namespace::Check => {
                self.assert(frame, item, conditions)
            }
            Definition::Conditions(conditions) => {
                self.in_each(frame, |scope| self.check(conditions, scope, &item.address()).map(|()| Value::NULL))
            }
            Definition::Import(import) => self.import(item, import).map(|()| Vec::new()),
            Definition::Call(call) => {
                let expansions = self.expand(frame, &call.repetition)?;
                if let Some(called) = self.configuration.dependencies.called_frame(node) {
                    self.expander.record(frame, called, &item.address(), expansions, &self.context)?;
                }
                Ok(Vec::new())
            }
            Definition::Resource(_) => Ok(Vec::new()),
        }
    }

    fn output(&mut self, frame: usize, item: &Item, output: &Output) -> Result<Vec<Value>> {
        let values = self.in_each(frame, |scope| {
            self.check(&output.preconditions, scope, &item.address())?;
            Ok(self.context.evaluate_held(&output.value, scope)?.marked_if(output.sensitive, Mark::Sensitive))
        })?;
        if let (0, [value]) = (frame, &values[..]) {
            if value.deep_mark() >= Mark::Sensitive && !output.sensitive && !value.holds_withheld() {
                return Err(Error::value(format!("The output {:?} holds a sensitive value", item.name))
                    .detail("Add sensitive = true to it, or use nonsensitive if the value may be shown."));
            }
            if !value.is_null() {
                let output = model::Output { json: to_json(&self.context, value)?, sensitive: value.holds_secret() };
                self.declaration.outputs.insert(item.name.to_string(), output);
            }
        }
        Ok(values)
    }

    /// The provider's settings as an object, or with `for_each` an object of those.
    fn provider(&self, provider: &Provider, scope: &InstanceScope<'_>) -> Result<Value> {
        let instances = expander::expand(&self.context, &provider.repetition, scope)?;
        let settings = instances.iter().map(|instance| {
            let scope = scope.with(instance);
            let setting =
                |name: &str, expr| Ok((name.into(), self.shown_text(expr, name, &scope)?.unwrap_or_default().into()));
            let settings = [
                setting("datacenter", provider.datacenter.as_ref()),
                setting("namespace", provider.namespace.as_ref()),
            ];
            Ok((&instance.key, Value::object(settings.into_iter().collect::<Result<_>>()?)))
        });
        Ok(expander::gather(&provider.repetition, settings.collect::<Result<_>>()?))
    }

    fn import(&mut self, item: &Item, import: &Import) -> Result<()> {
        let scope = self.scope(0, 0);
        let mut found = Vec::new();
        for instance in expander::expand(&self.context, &import.repetition, &scope)? {
            let scope = scope.with(&instance);
            let steps = import.to.iter().map(|(name, key)| {
                let key = key.as_ref().map(|key| {
                    let value = self.shown(key, "address", &scope)?;
                    InstanceKey::of(&value).ok_or_else(|| invalid("A key is a string or a whole number", key.span))
                });
                Ok(Step { name: name.clone(), key: key.transpose()?.unwrap_or_default() })
            });
            let address = Path(steps.collect::<Result<_>>()?).to_string();
            found.push((address, (self.shown_text(Some(&import.id), "id", &scope)?.unwrap_or_default(), item.span)));
        }
        self.imports.extend(found);
        Ok(())
    }

    /// A `check` block only warns, and does so for each assertion that fails.
    fn assert(&mut self, frame: usize, item: &Item, conditions: &[Condition]) -> Result<Vec<Value>> {
        for condition in conditions {
            match self.in_each(frame, |scope| self.check(std::slice::from_ref(condition), scope, &item.address())) {
                Err(error) if error.is_fatal() => return Err(error),
                Err(error) if error.is_unknown() => {}
                Err(error) => self.report.add(as_warning(&error)),
                Ok(_) => {}
            }
        }
        Ok(Vec::new())
    }

    pub(super) fn finish(mut self) -> Result<Declaration, Vec<Diagnostic>> {
        if !self.report.has_errors() && self.context.withholds_secrets {
            self.note_withheld();
        }
        if !self.report.has_errors() {
            let unmatched: HashSet<_> = self.imports.drain().collect();
            for (address, (_, span)) in unmatched {
                self.report.add(invalid(format!("There is no instance {address} to import"), span));
            }
        }
        let failed = self.report.has_errors();
        let warnings = self.report.finish(&self.configuration.sources, &self.hidden);
        if failed {
            return Err(warnings);
        }
        let mut protected = self.moves.protected();
        protected.retain(|address, _| !self.declaration.withheld.resources.contains(address));
        let depends_on_time_or_chance = self.context.has_used_time_or_chance.get();
        Ok(Declaration {
            warnings,
            released: self.moves.released(),
            protected,
            depends_on_time_or_chance,
            ..self.declaration
        })
    }
}

fn as_warning(error: &Error) -> Error {
    let Diagnostic { code, summary, detail, .. } = error.diagnostic();
    error.span().into_iter().fold(warning(*code, summary).detail(detail), Error::at)
}
