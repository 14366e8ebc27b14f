//! The values of references, in one instance of a module.

use super::evaluator::{Evaluator, naming};
use super::expander::{Instance, check_count, expand, gather};
use crate::config::terraform::address::InstanceKey;
use crate::config::terraform::module::{Call, Namespace, ProviderReference, Repetition};
use crate::config::terraform::reference::{Reference, resolve, selected, wrong};
use crate::hcl::syntax::Step;
use crate::hcl::{Error, Result, Scope, Value};

#[derive(Clone, Copy)]
pub struct InstanceScope<'a> {
    evaluator: &'a Evaluator<'a>,
    frame: usize,
    /// Among the frame's instances.
    pub index: usize,
    /// The instance of the block, for `count` and `each`.
    instance: Option<&'a Instance>,
}

impl Evaluator<'_> {
    pub(super) fn scope(&self, frame: usize, index: usize) -> InstanceScope<'_> {
        InstanceScope { evaluator: self, frame, index, instance: None }
    }

    /// Evaluates something in each instance of a module.
    pub(super) fn in_each<T>(
        &self,
        frame: usize,
        mut evaluate: impl FnMut(&InstanceScope<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let instances = self.expander.instances(frame).iter().enumerate();
        instances
            .map(|(index, module)| evaluate(&self.scope(frame, index)).map_err(|e| naming(e, &module.prefix)))
            .collect()
    }

    /// The instances of a block, under each instance of its module.
    pub(super) fn expand(&mut self, frame: usize, repetition: &Repetition) -> Result<Vec<Vec<Instance>>> {
        let mut total = self.expander.total;
        let expansions = self.in_each(frame, |scope| {
            let instances = expand(&self.context, repetition, scope)?;
            total += instances.len();
            check_count(&self.context, total)
                .map_err(|e| repetition.expression().into_iter().fold(e, |e, x| e.at(x.span)))?;
            Ok(instances)
        })?;
        self.expander.total = total;
        Ok(expansions)
    }
}

impl<'a> InstanceScope<'a> {
    pub fn with<'b>(&self, instance: &'b Instance) -> InstanceScope<'b>
    where
        'a: 'b,
    {
        InstanceScope { instance: Some(instance), ..*self }
    }

    /// The call that made this instance, and the scope of its arguments. `None` in the root module.
    pub fn caller(&self) -> Option<(&'a Call, InstanceScope<'a>)> {
        let graph = &self.evaluator.configuration.dependencies;
        let modules = &self.evaluator.configuration.modules;
        let node = graph.frames[self.frame].caller?;
        let module = &self.evaluator.expander.instances(self.frame)[self.index];
        let scope = self.evaluator.scope(graph.nodes[node].frame, module.parent).with(&module.instance);
        Some((graph.item(modules, node)?.as_call()?, scope))
    }

    /// The settings of the provider that `reference` leads to, here or in a calling module.
    pub fn provider(&self, reference: &ProviderReference) -> Result<Option<Value>> {
        let context = &self.evaluator.context;
        let mut scope = *self;
        let mut reference = Some(reference);
        let mut key = None;
        loop {
            if let Some(expr) = reference.and_then(|reference| reference.key.as_ref()) {
                key = Some((context.text(&context.evaluate(expr, &scope)?)?, expr.span));
            }
            let alias = reference.map_or("", |reference| &reference.alias);
            if let Some(item) = scope.module().find(Namespace::Provider, alias) {
                let settings = scope.value(scope.frame, item, scope.index)?;
                let settings = key.as_ref().map_or(Some(&settings), |(key, _)| settings.get(key));
                let settings = settings.filter(|one| one.get("datacenter").is_some_and(|dc| dc.as_string().is_some()));
                let error = || wrong(format!("The provider consul.{alias} has no such instance"));
                return settings
                    .cloned()
                    .map(Some)
                    .ok_or_else(|| key.into_iter().fold(error(), |e, (_, span)| e.at(span)));
            }
            let Some((call, outer)) = scope.caller() else { return Ok(None) };
            scope = outer;
            reference = call.providers.get(alias);
        }
    }

    pub(super) fn module(&self) -> &'a crate::config::terraform::module::Module {
        let configuration = self.evaluator.configuration;
        &configuration.modules[configuration.dependencies.frames[self.frame].module]
    }

    fn value(&self, frame: usize, item: usize, index: usize) -> Result<Value> {
        let node = self.evaluator.configuration.dependencies.frames[frame].first_node + item;
        self.evaluator.values[node].as_ref().and_then(|values| values.get(index)).cloned().ok_or_else(Error::unknown)
    }

    /// A reference to one output sees only that, since the others may not be evaluated yet.
    fn call_value(&self, item: usize, call: &Call, steps: &[Step]) -> Result<Value> {
        let Evaluator { configuration, expander, call_values, context, .. } = self.evaluator;
        let frame = *configuration.dependencies.frames[self.frame].children.get(&item).ok_or_else(Error::unknown)?;
        if self.evaluator.values[configuration.dependencies.frames[self.frame].first_node + item].is_none() {
            return Err(Error::unknown());
        }
        let called = &configuration.modules[configuration.dependencies.frames[frame].module];
        let only = selected(&call.repetition, steps).and_then(|name| called.find(Namespace::Output, name));
        if let Some(known) = call_values.borrow().get(&(frame, self.index, only)) {
            return Ok(known.clone());
        }
        let outputs: Vec<_> = match only {
            Some(output) => vec![(&called.items[output].name, output)],
            None => called.all(Namespace::Output).collect(),
        };
        // OpenTofu finds a call's instances by their outputs, so with `count` or `for_each` it sees none here.
        let is_seen = |_: &usize| !outputs.is_empty() || !call.repetition.is_keyed();
        let instances = expander.children(frame, self.index).filter(is_seen).map(|index| {
            context.charge_elements(outputs.len() + 1)?;
            let values = outputs.iter().map(|(name, output)| Ok(((*name).clone(), self.value(frame, *output, index)?)));
            Ok((&expander.instances(frame)[index].instance.key, Value::object(values.collect::<Result<_>>()?)))
        });
        let value = gather(&call.repetition, instances.collect::<Result<_>>()?);
        let value = if only.is_some() && !steps.is_empty() { value } else { context.admit(value)? };
        call_values.borrow_mut().insert((frame, self.index, only), value.clone());
        Ok(value)
    }
}

impl Scope for InstanceScope<'_> {
    fn lookup(&self, root: &str, steps: &[Step]) -> Result<(Value, usize)> {
        let evaluator = self.evaluator;
        let module = self.module();
        let (reference, taken) = resolve(module, root, steps)?;
        let value = match (reference, self.instance) {
            (Reference::Item(item), _) => match module.items[item].as_call() {
                Some(call) => self.call_value(item, call, &steps[taken..])?,
                None => self.value(self.frame, item, self.index)?,
            },
            (Reference::CountIndex, Some(Instance { key: InstanceKey::Index(index), .. })) => (*index).into(),
            (Reference::EachKey, Some(Instance { key: InstanceKey::Name(name), .. })) => name.clone().into(),
            (Reference::EachValue, Some(Instance { each_value: Some(value), .. })) => value.clone(),
            (Reference::ModulePath, _) => {
                evaluator.module_paths[evaluator.configuration.dependencies.frames[self.frame].module].clone()
            }
            (Reference::RootPath, _) => Value::string("."),
            (Reference::Workspace, _) => evaluator.workspace.clone().ok_or_else(Error::unknown)?,
            (Reference::Applying, _) => false.into(),
            _ => return Err(Error::unknown()),
        };
        Ok((value, taken))
    }
}
