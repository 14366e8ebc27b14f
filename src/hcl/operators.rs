//! The binary operators, on operands that are evaluated already.

use super::syntax::Operator;
use super::{Context, Number, Result, Span, Type, Value, convert};

impl Context<'_> {
    /// As in OpenTofu, an operand that settles the result excuses a failure of the other, and null counts as false.
    pub(super) fn logic(&self, settling: bool, operands: [(Result<Value>, Span); 2]) -> Result<Value> {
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

    pub(super) fn apply(
        &self,
        operator: Operator,
        (left, left_span): (Value, Span),
        (right, right_span): (Value, Span),
    ) -> Result<Value> {
        let numbers = || -> Result<(Number, Number)> {
            Ok((self.number(&left).map_err(|e| e.at(left_span))?, self.number(&right).map_err(|e| e.at(right_span))?))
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
                return self.logic(operator == Operator::Or, [(Ok(left), left_span), (Ok(right), right_span)]);
            }
            Operator::Equal | Operator::NotEqual => {
                self.work(left.weight().min(right.weight()))?;
                ((left == right) == (operator == Operator::Equal)).into()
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
