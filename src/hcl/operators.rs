//! The binary operators.

use super::syntax::{Expr, Operation, Operator};
use super::{Context, Number, Result, Scope, Span, Type, Value, convert};

impl Context<'_> {
    pub(super) fn operation(&self, operation: &Operation, scope: &dyn Scope) -> Result<Value> {
        let mut left = match self.evaluate(&operation.first, scope) {
            Err(error) if error.is_fatal() => return Err(error),
            first => first,
        };
        let mut span = operation.first.span;
        for (operator, expr) in &operation.rest {
            left = match (operator, left) {
                (Operator::And | Operator::Or, left) => {
                    self.logic(*operator == Operator::Or, [(left, span), (self.attempt(expr, scope)?, expr.span)])
                }
                (_, Ok(left)) => self.apply(*operator, &left, span, expr, scope),
                (_, failure) => failure,
            };
            if left.as_ref().is_err_and(|error| error.is_fatal()) {
                break;
            }
            span = span.to(expr.span);
        }
        left
    }

    /// As in OpenTofu, an operand that settles the result excuses a failure of the other, and null counts as false.
    fn logic(&self, settling: bool, operands: [(Result<Value>, Span); 2]) -> Result<Value> {
        let mut settled = false;
        let mut failure = None;
        let mut mark = Default::default();
        for (operand, span) in operands {
            match operand {
                Ok(value) => {
                    let truth = convert(self, &value, &Type::Bool).map_err(|error| error.at(span))?.as_bool();
                    settled |= truth.unwrap_or(false) == settling;
                    failure = failure.or(self.truth(&value).err().map(|error| error.at(span)));
                    mark = value.mark.max(mark);
                }
                // A secret might settle the result, and would make it sensitive.
                Err(error) if error.is_unknown() && self.withholds_secrets => return Err(error),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        if !settled && let Some(failure) = failure {
            return Err(failure);
        }
        Ok(Value::from(settled == settling).marked(mark))
    }

    fn apply(&self, operator: Operator, left: &Value, span: Span, expr: &Expr, scope: &dyn Scope) -> Result<Value> {
        let right = self.evaluate(expr, scope)?;
        let numbers = || -> Result<(Number, Number)> {
            Ok((self.number(left).map_err(|e| e.at(span))?, self.number(&right).map_err(|e| e.at(expr.span))?))
        };
        let compute = |with: fn(&Number, &Number) -> Result<Number>| -> Result<Value> {
            let (a, b) = numbers()?;
            let result = with(&a, &b)?;
            self.charge(result.weight())?;
            Ok(result.into())
        };
        let compare = |with: fn(&Number, &Number) -> bool| numbers().map(|(a, b)| Value::from(with(&a, &b)));
        let result = match operator {
            Operator::And | Operator::Or => {
                return self.logic(operator == Operator::Or, [(Ok(left.clone()), span), (Ok(right), expr.span)]);
            }
            Operator::Equal | Operator::NotEqual => {
                self.work(left.weight().min(right.weight()))?;
                ((*left == right) == (operator == Operator::Equal)).into()
            }
            Operator::Less => compare(Number::lt)?,
            Operator::LessOrEqual => compare(Number::le)?,
            Operator::Greater => compare(Number::gt)?,
            Operator::GreaterOrEqual => compare(Number::ge)?,
            Operator::Add => compute(Number::add)?,
            Operator::Subtract => compute(Number::subtract)?,
            Operator::Multiply => compute(Number::multiply)?,
            Operator::Divide => compute(Number::divide)?,
            Operator::Remainder => compute(Number::remainder)?,
        };
        Ok(result.marked(left.deep_mark()).marked(right.deep_mark()))
    }
}
