//! Walks the graph for one plan. Each node is evaluated once, for all its instances.

mod arguments;
mod attributes;
mod expander;
mod ignored;
mod reads;
mod rehearsal;
mod resource;
mod scope;
mod sops;
mod variables;
mod withheld;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

pub use rehearsal::{Foreseen, Rehearsal, outline, rehearse};
pub use variables::read_variable;

use self::expander::Expander;
use self::reads::Planned;
use self::scope::InstanceScope;
use super::Configuration;
use super::address::{InstanceKey, Path, Step};
use super::module::{Condition, Definition, Import, Item, Namespace, Output, Provider};
use super::moves::Moves;
use super::report::{Report, SpanSet, invalid, warning};
use super::secrets::Secrets;
use crate::config::Inputs;
use crate::hcl::{Context, Error, FileSystem, Mark, Name, Result, Scope, Span, Surroundings, Value, path, to_json};
use crate::model::{self, Address, Code, Declaration, Diagnostic, Key, Reader, Rules, State, Variables};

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

/// A call's frame, the instance of the calling module, and the one output that is wanted.
type CallUse = (usize, usize, Option<usize>);

struct Evaluator<'a> {
    configuration: &'a Configuration,
    /// A value that is not there is unknown, and no mistake.
    is_rehearsal: bool,
    workspace: Option<Value>,
    fallbacks: Option<&'a Variables>,
    variables: &'a Variables,
    secrets: crate::config::Secrets<'a>,
    state: &'a State,
    rules: &'a Rules,
    adopt: bool,
    context: Context<'a>,
    moves: Moves<'a>,
    expander: Expander,
    /// `path.module`, by module.
    module_paths: Vec<Value>,
    /// By node, one for each instance of its module. `None` until it is evaluated, and if that fails.
    values: Vec<Option<Vec<Value>>>,
    call_values: RefCell<HashMap<CallUse, Value>>,
    /// The `id` and the place of the `import` blocks whose resource has not come up yet, by address.
    imports: HashMap<String, (Name, Span)>,
    scopes: HashMap<[Name; 3], model::Scope>,
    owned_keys: std::cell::OnceCell<HashMap<Address, Vec<Key>>>,
    planned: Planned,
    key_count: usize,
    /// The lines that the workspace's settings make secret.
    hidden: SpanSet,
    declaration: Declaration,
    report: Report,
}

/// The evaluation cannot go on. The report says why.
struct Stopped;

impl<'a> Evaluator<'a> {
    fn new<'i: 'a>(configuration: &'a Configuration, files: &'a dyn FileSystem, inputs: &Inputs<'i>) -> Self {
        let Configuration { root, modules, dependencies, .. } = configuration;
        let Inputs { variables, state, rules, limits, now, seed, out_of_time, .. } = *inputs;
        let mut imposed =
            variables.iter().filter(|(_, given)| given.sensitive).map(|(name, _)| name.as_str()).peekable();
        let has_secrets = imposed.peek().is_some() || !rules.sensitive.is_empty();
        let hidden = has_secrets.then(|| Secrets::find(modules, &rules.sensitive).with_variables(imposed).spans);
        let mut context = Context::new(limits, Surroundings { files, folder: root, now, seed, out_of_time });
        context.withholds_secrets = inputs.secrets.are_withheld;
        Self {
            configuration,
            secrets: inputs.secrets,
            is_rehearsal: false,
            fallbacks: None,
            workspace: Some(Value::string(inputs.workspace)),
            variables,
            state,
            rules,
            adopt: inputs.adopt,
            context,
            moves: Moves::new(configuration, state),
            expander: Expander::new(dependencies.frames.len()),
            module_paths: modules.iter().map(|module| path::relative(root, &module.folder).into()).collect(),
            values: vec![None; dependencies.nodes.len()],
            call_values: RefCell::default(),
            imports: HashMap::new(),
            scopes: HashMap::new(),
            owned_keys: Default::default(),
            planned: Planned::default(),
            key_count: 0,
            hidden: hidden.into_iter().flatten().collect(),
            declaration: Declaration::default(),
            report: Report::default(),
        }
    }

    /// Evaluates nodes that do not depend on each other, with one request to Consul for all of them.
    fn wave(&mut self, nodes: &[usize], consul: &mut dyn Reader) -> Result<(), Stopped> {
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

    fn settle(&mut self, node: usize, item: &Item, result: Result<()>) -> Result<(), Stopped> {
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

    fn node(&mut self, node: usize, item: &'a Item) -> Result<Vec<Value>> {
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

    /// Evaluates something in each instance of a module.
    fn in_each<T>(&self, frame: usize, mut evaluate: impl FnMut(&InstanceScope<'_>) -> Result<T>) -> Result<Vec<T>> {
        let instances = self.expander.instances(frame).iter().enumerate();
        instances
            .map(|(index, module)| evaluate(&self.scope(frame, index)).map_err(|e| naming(e, &module.prefix)))
            .collect()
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

    /// Fails with the messages of all the conditions that do not hold.
    fn check(&self, conditions: &[Condition], scope: &dyn Scope, subject: &str) -> Result<()> {
        let mut messages = Vec::new();
        let mut first = None;
        for Condition { condition, message } in conditions {
            let value = self.context.evaluate(condition, scope);
            match value.and_then(|value| self.context.truth(&value).map_err(|error| error.at(condition.span))) {
                Ok(true) => continue,
                Ok(false) => first.get_or_insert(condition.span),
                Err(error) if error.is_unknown() && self.context.withholds_secrets => continue,
                // An earlier condition is often the guard of this one.
                Err(error) if first.is_some() && !error.is_fatal() => continue,
                Err(error) => return Err(error),
            };
            let text = self.context.evaluate_held(message, scope)?;
            messages.push(match text.holds_secret() {
                true => "The message is hidden, because it holds a sensitive value.".to_owned(),
                false => self.context.text(&text).map_err(|error| error.at(message.span))?.trim().to_owned(),
            });
        }
        let Some(span) = first else { return Ok(()) };
        Err(Error::new(Code::ConditionFailed, format!("A condition of {subject} fails"))
            .detail(messages.join(" "))
            .at(span))
    }

    fn finish(mut self) -> Result<Declaration, Vec<Diagnostic>> {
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
        Ok(Declaration { warnings, released: self.moves.released(), protected, ..self.declaration })
    }
}

/// Says which instance an error is about, since its place is the same in all of them.
fn naming(error: Error, address: &str) -> Error {
    if !address.contains('[') && !address.starts_with("module.") {
        return error;
    }
    let detail = format!("{} This is in {}.", error.diagnostic().detail, address.trim_end_matches('.'));
    error.detail(detail.trim_start())
}

fn as_warning(error: &Error) -> Error {
    let Diagnostic { code, summary, detail, .. } = error.diagnostic();
    error.span().into_iter().fold(warning(*code, summary).detail(detail), Error::at)
}
