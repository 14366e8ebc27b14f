//! The binary operators.

use super::syntax::{Expr, Operation, Operator};
use super::{Context, Number, Result, Scope, Span, Value};

impl Context<'_> {
    pub(super) fn operation(&self, operation: &Operation, scope: &dyn Scope) -> Result<Value> {
        let mut left = self.evaluate(&operation.first, scope)?;
        let mut left_span = operation.first.span;
        for (operator, right) in &operation.rest {
            left = self.apply(*operator, &left, left_span, right, scope)?;
            left_span = left_span.to(right.span);
        }
        Ok(left)
    }

    fn apply(&self, operator: Operator, left: &Value, span: Span, expr: &Expr, scope: &dyn Scope) -> Result<Value> {
        if let Operator::And | Operator::Or = operator {
            let truth = self.truth(left).map_err(|error| error.at(span))?;
            if truth == (operator == Operator::Or) {
                return Ok(Value::from(truth).marked(left.mark));
            }
        }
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
            Operator::And | Operator::Or => self.truth(&right).map_err(|error| error.at(expr.span))?.into(),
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
