//! Gives variables their values: from the workspace, the tfvars files, a module call, or the default.

use super::evaluator::Evaluator;
use super::scope::InstanceScope;
use crate::config::terraform::module::{Item, Variable};
use crate::config::terraform::variable_value::read_variable;
use crate::hcl::{Binding, Error, Mark, Result, Span, Type, Value, convert};
use crate::model::Code;

impl Evaluator<'_> {
    pub(super) fn warn_of_unused_variables(&mut self) {
        let Some(root) = self.configuration.modules.last() else { return };
        for name in self.variables.keys().filter(|name| root.variable(name).is_none()) {
            self.report.add(root.unused_variable(name));
        }
    }

    pub(super) fn variable(&self, frame: usize, item: &Item, variable: &Variable) -> Result<Vec<Value>> {
        // All instances are often given the same large value, which is then converted and checked once.
        let mut last: Option<(Value, Value)> = None;
        let mut value_in = |scope: &InstanceScope<'_>| {
            let (given, span) =
                self.given(scope, item, variable)?.map_or((None, item.span), |(v, span)| (Some(v), span));
            // A default or a tfvars file may spell the secret out.
            let has_value = given.is_some() || variable.default.is_some();
            if self.context.withholds_secrets && frame == 0 && variable.sensitive && has_value {
                return Ok(Value::WITHHELD);
            }
            if let (Some(given), Some((earlier, result))) = (&given, &last)
                && given.shares_with(earlier)
                && given.mark == earlier.mark
            {
                return Ok(result.clone());
            }
            let value = self.accept(item, variable, given.as_ref()).map_err(|error| error.at(span))?;
            if !variable.validations.is_empty() {
                let own = Value::object(vec![(item.name.clone(), value.clone())]);
                self.check(
                    &variable.validations,
                    &Binding { name: "var", value: &own, outer: scope },
                    &item.address(),
                )?;
            }
            last = given.map(|given| (given, value.clone()));
            Ok(value)
        };
        self.in_each(frame, |scope| self.context.or_withheld(value_in(scope)))
    }

    fn given(&self, scope: &InstanceScope<'_>, item: &Item, variable: &Variable) -> Result<Option<(Value, Span)>> {
        if let Some((call, outer)) = scope.caller() {
            let argument = call.arguments.get(&item.name).map(|argument| &argument.value);
            return argument.map(|expr| Ok((self.context.evaluate(expr, &outer)?, expr.span))).transpose();
        }
        let in_file = self.configuration.file_values.get(&item.name);
        let fallback = if in_file.is_none() { self.fallbacks.and_then(|all| all.get(&*item.name)) } else { None };
        let Some(given) = self.variables.get(&*item.name).or(fallback) else { return Ok(in_file.cloned()) };
        let blame = |error: Error| if error.is_unknown() { error } else { unsuitable(error, item).at(item.span) };
        let value = read_variable(&self.context, given, variable).map_err(blame)?;
        Ok(Some((value, item.span)))
    }

    fn accept(&self, item: &Item, variable: &Variable, given: Option<&Value>) -> Result<Value> {
        let value = match (given.filter(|given| variable.nullable || !given.is_null()), &variable.default) {
            (Some(given), _) => {
                let given = given.clone().marked_if(variable.sensitive, Mark::Sensitive);
                let converted = convert(&self.context, &given, variable.ty.as_ref().unwrap_or(&Type::Any));
                self.context.admit(converted.map_err(|error| unsuitable(error, item))?)?
            }
            (None, Some((default, _))) => default.clone(),
            (None, None) if (self.is_rehearsal || variable.is_idle) && given.is_none() => return Err(Error::unknown()),
            (None, None) => {
                let (problem, advice) = match given {
                    Some(_) => ("may not be null", ""),
                    None => ("has no value", "Set it on the workspace, in the plan's request, or in a tfvars file."),
                };
                return Err(
                    Error::new(Code::InvalidVariable, format!("The variable {:?} {problem}", item.name)).detail(advice)
                );
            }
        };
        Ok(value.marked_if(variable.sensitive, Mark::Sensitive))
    }
}

fn unsuitable(error: Error, item: &Item) -> Error {
    error.explaining(Code::InvalidVariable, format!("The value of the variable {:?} does not suit it", item.name))
}
