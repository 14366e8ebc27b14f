//! Finds the line of a tfvars file that a key's value comes straight from, so that a breach can point at it.

use super::evaluator::Evaluator;
use super::scope::InstanceScope;
use crate::config::terraform::module::{Definition, Namespace, Resource};
use crate::hcl::syntax::{Expr, ExprKind, Step, StepKind};
use crate::hcl::{Data, Name, Span, Value};
use crate::model;

/// A longer object is not searched, since that would be done for each of its keys.
const MOST_ITEMS: usize = 256;
const MOST_HOPS: usize = 32;

impl Evaluator<'_> {
    pub(super) fn note_origins(&self, resource: &Resource, scope: &InstanceScope<'_>, written: &mut model::Resource) {
        if self.configuration.file_values.is_empty() || written.keys.len() > MOST_ITEMS {
            return;
        }
        let prefix = written.prefix.clone().unwrap_or_default();
        for key in &mut written.keys {
            let name = key.path.strip_prefix(&*prefix).unwrap_or(&key.path);
            let subkeys = resource.arguments.get("subkeys").and_then(|expr| self.trace(expr, scope, &[name.into()], 0));
            let own_block = resource.blocks.iter().filter(|block| block.dynamic.is_none()).find(|block| {
                let path = self.shown_text(block.arguments.get("path"), "path", scope);
                path.is_ok_and(|path| path.as_deref() == Some(name))
            });
            let block = own_block.and_then(|block| self.trace(block.arguments.get("value")?, scope, &[], 0));
            // The trace passes over what it cannot follow, so the value has to confirm it.
            let is_its_value = |(value, _): &(&Value, Span)| {
                self.context.text(value).is_ok_and(|text| text.as_bytes() == &*key.content.bytes)
            };
            let place = subkeys
                .or(block)
                .filter(is_its_value)
                .and_then(|(_, span)| self.configuration.sources.place(span, &self.hidden));
            key.origin = place.map(|place| (place.file, place.line));
        }
    }

    /// The value in a tfvars file that `expr` leads to, after taking the attributes in `path`.
    fn trace(&self, expr: &Expr, scope: &InstanceScope<'_>, path: &[Name], hops: usize) -> Option<(&Value, Span)> {
        let follow = |expr: &Expr, scope: &InstanceScope<'_>, path: &[Name]| self.trace(expr, scope, path, hops + 1);
        if hops > MOST_HOPS {
            return None;
        }
        if let Some((root, steps)) = expr.as_reference() {
            let names =
                steps.iter().map(name_of).chain(path.iter().cloned().map(Some)).collect::<Option<Vec<Name>>>()?;
            let (name, path) = names.split_first()?;
            return match (&**root, scope.caller()) {
                ("var", Some((call, outer))) => follow(&call.arguments.get(name)?.value, &outer, path),
                ("var", None) if !self.variables.contains_key(&**name) => {
                    let (whole, span) = self.configuration.file_values.get(name)?;
                    Some((path.iter().try_fold(whole, |value, name| value.get(name))?, *span))
                }
                ("local", _) => match &scope.module().items[scope.module().find(Namespace::Local, name)?].definition {
                    Definition::Local(value) => follow(value, scope, path),
                    _ => None,
                },
                _ => None,
            };
        }
        match (&expr.kind, path) {
            (ExprKind::Parentheses(inner), _) => follow(inner, scope, path),
            (ExprKind::Object(items), [name, rest @ ..]) if items.len() <= MOST_ITEMS => {
                follow(&items.iter().rfind(|(key, _)| literal(key).as_ref() == Some(name))?.1, scope, rest)
            }
            (ExprKind::Call(call), _) if matches!(&*call.name, "tostring" | "tomap") => {
                follow(call.arguments.first()?, scope, path)
            }
            // Only the last argument that has the name is followed, or a chain of merges would multiply the work.
            (ExprKind::Call(call), [name, ..]) if &*call.name == "merge" => {
                let has_name = |argument: &&Expr| match &argument.kind {
                    ExprKind::Object(items) => {
                        items.iter().take(MOST_ITEMS).any(|(key, _)| literal(key).as_ref() == Some(name))
                    }
                    _ => {
                        argument.as_reference().is_some()
                            && self.context.evaluate(argument, scope).is_ok_and(|map| map.get(name).is_some())
                    }
                };
                follow(call.arguments.iter().rfind(has_name)?, scope, path)
            }
            _ => None,
        }
    }
}

fn name_of(step: &Step) -> Option<Name> {
    match &step.kind {
        StepKind::Attribute(name) => Some(name.clone()),
        StepKind::Index(key) => literal(key),
        StepKind::Splat(_) => None,
    }
}

fn literal(expr: &Expr) -> Option<Name> {
    if let ExprKind::Literal(Data::String(text)) = &expr.kind { Some(text.clone()) } else { None }
}
