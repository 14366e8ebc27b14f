//! Checks a module's references, calls and moves, and records what each item uses.

use std::collections::HashSet;

use crate::config::terraform::address::Path;
use crate::config::terraform::module::{
    Call, Condition, Definition, Demand, Item, Module, Namespace, Repetition, Resource, Use,
};
use crate::config::terraform::reference::{Reference, resolve, selected, wrong};
use crate::config::terraform::report::{Report, invalid, warning};
use crate::hcl::syntax::{Expr, ExprKind, Node, Step, StepKind, walk};
use crate::hcl::{Error, Name, Result, Span, check_call, suggestion};
use crate::model::Code;

/// `modules` holds those that `module` calls.
pub fn validate(module: &mut Module, modules: &[Module], report: &mut Report) {
    for index in 0..module.items.len() {
        let mut checker = Checker { module, modules, report, uses: Vec::new() };
        let of_arguments = checker.item(index, &module.items[index]);
        module.items[index].uses = checker.take_uses();
        if let Definition::Call(call) = &mut module.items[index].definition {
            call.arguments.values_mut().zip(of_arguments).for_each(|(argument, uses)| argument.uses = uses);
        }
    }
    check_moves(module, modules, report);
}

struct Checker<'a> {
    module: &'a Module,
    modules: &'a [Module],
    report: &'a mut Report,
    uses: Vec<Use>,
}

/// The names that exist only in some places.
#[derive(Clone, Copy, Default)]
struct Allowed<'a> {
    repetition: Option<&'a Repetition>,
    iterator: Option<&'a Name>,
    own: bool,
}

impl Checker<'_> {
    /// Returns what each argument uses, if the item is a call.
    fn item(&mut self, index: usize, item: &Item) -> Vec<Vec<Use>> {
        let mut of_arguments = Vec::new();
        let plain = Allowed::default();
        match &item.definition {
            Definition::Resource(resource) => self.resource(index, resource),
            Definition::Call(call) => {
                self.check_arguments(item, call);
                let allowed = Allowed { repetition: Some(&call.repetition), ..plain };
                for argument in call.arguments.values() {
                    self.expression(&argument.value, allowed);
                    of_arguments.push(self.take_uses());
                }
                self.repeated(&call.repetition, call.providers.values().flat_map(|provider| &provider.key));
            }
            Definition::Provider(provider) => {
                self.repeated(&provider.repetition, provider.datacenter.iter().chain(&provider.namespace));
            }
            Definition::Import(import) => {
                self.repeated(&import.repetition, import.to.iter().flat_map(|(_, key)| key).chain([&import.id]));
            }
            Definition::Variable(_) => {
                item.expressions().into_iter().for_each(|expr| self.expression(expr, plain));
                self.uses.clear();
            }
            _ => item.expressions().into_iter().for_each(|expr| self.expression(expr, plain)),
        }
        let referred = self.uses.len();
        item.depends_on.iter().for_each(|expr| self.expression(expr, plain));
        // `depends_on` waits for all of a module, and uses no attribute.
        self.uses[referred..].iter_mut().for_each(|used| (used.output, used.demand) = (None, Demand::default()));
        of_arguments
    }

    fn take_uses(&mut self) -> Vec<Use> {
        self.uses.sort_unstable();
        self.uses.dedup();
        std::mem::take(&mut self.uses)
    }

    fn repeated<'e>(&mut self, repetition: &Repetition, inside: impl Iterator<Item = &'e Expr>) {
        repetition.expression().into_iter().for_each(|expr| self.expression(expr, Allowed::default()));
        inside.for_each(|expr| self.expression(expr, Allowed { repetition: Some(repetition), ..Allowed::default() }));
    }

    fn resource(&mut self, index: usize, resource: &Resource) {
        let arguments = resource.arguments.attributes.iter().map(|attribute| &attribute.value);
        let collections = resource.blocks.iter().flat_map(|block| &block.dynamic).map(|(_, collection)| collection);
        let preconditions = resource.lifecycle.preconditions.iter().flat_map(Condition::expressions);
        self.repeated(
            &resource.repetition,
            arguments.chain(collections).chain(preconditions).chain(&resource.provider.key),
        );
        let allowed = Allowed { repetition: Some(&resource.repetition), ..Allowed::default() };
        for block in &resource.blocks {
            let allowed = Allowed { iterator: block.dynamic.as_ref().map(|(iterator, _)| iterator), ..allowed };
            block.arguments.attributes.iter().for_each(|attribute| self.expression(&attribute.value, allowed));
        }
        let before = self.uses.len();
        for expr in resource.lifecycle.postconditions.iter().flat_map(Condition::expressions) {
            self.expression(expr, Allowed { own: true, ..allowed });
            if self.uses[before..].iter().any(|used| used.item == index) {
                self.report.add(wrong("A postcondition refers to its own resource as self").at(expr.span));
            }
        }
    }

    fn expression(&mut self, expr: &Expr, allowed: Allowed<'_>) {
        walk(expr, &mut |node, guarded| {
            let result = match node {
                _ if self.report.is_full() => Ok(()),
                Node::Literal => Ok(()),
                Node::Call(call) if matches!(&*call.name, "timestamp" | "plantimestamp" | "uuid") => {
                    let summary = format!("{}() gives a new value in every plan", call.name);
                    let detail = "A key or an output that holds it changes each time, so the workspace never settles.";
                    self.report.add(warning(Code::NeverSettles, summary).detail(detail).at(call.name_span));
                    check_call(call, guarded)
                }
                Node::Call(call)
                    if matches!(&*call.name, "basename" | "dirname" | "split")
                        && call.arguments.iter().any(is_root_on_disk) =>
                {
                    let summary = "kvplan cannot know the name of the folder that the files were in";
                    Err(Error::new(Code::Unsupported, summary).detail("Pass it as a variable.").at(call.name_span))
                }
                Node::Call(call) if &*call.name == "abspath" => {
                    self.report.add(placeless("abspath()", call.name_span));
                    check_call(call, guarded)
                }
                Node::Call(call) => check_call(call, guarded),
                Node::Reference(root, steps, span) => {
                    if let ("path", Some(StepKind::Attribute(name))) = (&**root, steps.first().map(|step| &step.kind))
                        && &**name == "cwd"
                    {
                        self.report.add(placeless("path.cwd", span));
                    }
                    self.reference(root, steps, allowed, guarded).map_err(|e| e.at(span))
                }
            };
            self.report.ok(result);
        });
    }

    fn reference(&mut self, root: &Name, steps: &[Step], allowed: Allowed<'_>, guarded: bool) -> Result<()> {
        let first = steps.first().and_then(Step::name);
        if allowed.iterator == Some(root) {
            let unknown = first.filter(|name| !guarded && !matches!(&***name, "key" | "value"));
            return unknown
                .map_or(Ok(()), |name| Err(wrong(format!("The iterator has a key and a value, but no {name}"))));
        }
        let type_name = if matches!(&**root, "data" | "ephemeral") { first } else { Some(root) };
        if self.module.incomplete || type_name.is_some_and(|name| self.module.foreign_types.contains(name)) {
            return Ok(());
        }
        let (reference, taken) = resolve(self.module, root, steps)?;
        match (reference, allowed.repetition) {
            (Reference::Item(index), _) => self.item_reference(index, &steps[taken..], guarded),
            (Reference::CountIndex, Some(Repetition::Count(_))) => Ok(()),
            (Reference::CountIndex, _) => Err(wrong("count.index exists only inside a block that has count")),
            (Reference::EachKey | Reference::EachValue, Some(Repetition::ForEach(_))) => Ok(()),
            (Reference::EachKey | Reference::EachValue, _) => {
                Err(wrong("each exists only inside a block that has for_each"))
            }
            (Reference::Own, _) if !allowed.own => Err(wrong("self exists only in a postcondition")),
            _ => Ok(()),
        }
    }

    fn item_reference(&mut self, index: usize, steps: &[Step], guarded: bool) -> Result<()> {
        let item = &self.module.items[index];
        let mut used = Use { item: index, output: None, demand: Demand::ALL };
        let (repetition, called) = match &item.definition {
            Definition::Resource(resource) => (&resource.repetition, None),
            Definition::Call(call) => (&call.repetition, call.module.map(|called| &self.modules[called])),
            _ => (&Repetition::Once, None),
        };
        if let (Repetition::Count(_), [Step { kind: StepKind::Attribute(name), .. }, ..], false) =
            (repetition, steps, guarded)
        {
            let address = item.address();
            return Err(wrong(format!("{address} has count, so it is a list of instances"))
                .detail(format!("Write {address}[0].{name}, or {address}[*].{name}.")));
        }
        match (selected(repetition, steps), item.as_resource(), called) {
            (Some(name), Some(Resource { kind, .. }), _) if kind.attributes().any(|known| known == &**name) => {
                used.demand = Demand::of_attribute(name);
            }
            (Some(name), Some(Resource { kind, .. }), _) if !guarded => {
                let error = wrong(format!("{} has no attribute {name:?}", kind.address()));
                return Err(error.detail(suggestion(name, kind.attributes())));
            }
            (Some(name), _, Some(called)) => {
                used.output = called.find(Namespace::Output, name);
                if used.output.is_none() && !guarded && !called.incomplete {
                    let known = called.all(Namespace::Output).map(|(name, _)| &**name);
                    return Err(
                        wrong(format!("{} has no output {name:?}", item.address())).detail(suggestion(name, known))
                    );
                }
            }
            _ => {}
        }
        self.uses.push(used);
        Ok(())
    }

    fn check_arguments(&mut self, item: &Item, call: &Call) {
        let called = call.module.map(|called| &self.modules[called]);
        let Some(called) = called.filter(|called| !called.incomplete && !self.report.is_full()) else { return };
        let variables = || called.all(Namespace::Variable).map(|(name, _)| &**name);
        for (name, argument) in call.arguments.iter().filter(|(name, _)| called.variable(name).is_none()) {
            let error = invalid(format!("{} has no variable {name:?}", item.address()), argument.name_span);
            self.report.add(error.detail(suggestion(name, variables())));
        }
        for name in variables().filter(|name| !call.arguments.contains_key(*name)) {
            if called.variable(name).is_some_and(|variable| variable.default.is_none()) {
                self.report.add(invalid(format!("{} needs the argument {name:?}", item.address()), item.span));
            }
        }
    }
}

fn check_moves(module: &Module, modules: &[Module], report: &mut Report) {
    let is_declared = |path: &Path| {
        let mut next = Some(module);
        path.names().all(|step| {
            let item = next.and_then(|module| Some(&module.items[module.find_step(step)?]));
            next = item.and_then(|item| Some(&modules[item.as_call()?.module?]));
            item.is_some()
        })
    };
    let mut origins = HashSet::new();
    let mut destinations = HashSet::new();
    let mut seen = HashSet::new();
    for statement in module.moves.iter().filter(|statement| seen.insert((&statement.from, &statement.to))) {
        let (from, to) = (&statement.from, &statement.to);
        let summary = if from.is_module() != to.is_module() {
            "A resource can only move to a resource, and a module to a module".to_owned()
        } else if !origins.insert(from) {
            format!("{from} is moved to two places")
        } else if !destinations.insert(to) {
            format!("Two things are moved to {to}")
        } else if from == to || (!from.has_keys() && !to.has_keys() && is_declared(from)) {
            format!("{from} is moved away, but is still declared")
        } else {
            continue;
        };
        report.add(invalid(summary, statement.span));
    }
    for removal in &module.removals {
        if removal.from.has_keys() {
            report.add(invalid("A removed block names a whole resource or module, without keys", removal.span));
        } else if is_declared(&removal.from) {
            report.add(invalid(format!("{} is removed, but is still declared", removal.from), removal.span));
        }
    }
}

/// `basename(path.cwd)` is a common way to name an environment, and would silently name other keys.
/// `path.cwd`, or `abspath` of the root module's folder.
fn is_root_on_disk(expr: &Expr) -> bool {
    let is_path = |expr: &Expr, wanted: &str| matches!(expr.as_reference(), Some((root, [step])) if &**root == "path" && step.name().is_some_and(|name| &**name == wanted));
    match &expr.kind {
        ExprKind::Call(call) if &*call.name == "abspath" => {
            call.arguments.iter().any(|inner| is_path(inner, "root") || is_path(inner, "cwd"))
        }
        _ => is_path(expr, "cwd"),
    }
}

fn placeless(what: &str, span: Span) -> Error {
    let detail = "It finds files as usual, but a name taken from it differs from Terraform's. Use a variable for that.";
    warning(Code::Unsupported, format!("{what} does not tell where the files were on disk")).detail(detail).at(span)
}
