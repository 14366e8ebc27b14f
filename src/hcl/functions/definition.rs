//! How a built-in function is defined, and what every call does before and after the function runs.

use std::ops::{Index, RangeInclusive};
use std::sync::Arc;

use crate::hcl::syntax::{Call, Expr};
use crate::hcl::{Context, Error, Mark, Number, Result, Scope, Type, Value, convert};
use crate::model::Code;

pub const ANY_NUMBER: usize = usize::MAX;

pub struct Function {
    pub name: &'static str,
    count: RangeInclusive<usize>,
    /// The first argument that may be null.
    nullable_from: usize,
    marks: Marks,
    run: fn(&Arguments<'_>) -> Result<Value>,
}

/// What becomes of the arguments' marks.
#[derive(Clone, Copy, PartialEq)]
pub enum Marks {
    /// A mark at any depth covers the whole result.
    Pooled,
    /// The function moves elements about, and each keeps its own. An argument's own mark covers the result.
    PerElement,
    /// The function sees to them.
    Untouched,
}

/// The evaluated arguments. Each is converted when it is asked for, and a failure points at it.
pub struct Arguments<'a> {
    pub(super) context: &'a Context<'a>,
    pub(super) call: &'a Call,
    pub(super) values: Vec<Value>,
    pub(super) evaluate: Evaluate<'a>,
}

/// The evaluator, which is handed to the functions that parse a text and evaluate it, such as `templatefile`.
pub type Evaluate<'a> = &'a dyn Fn(&Expr, &dyn Scope) -> Result<Value>;

pub const fn function(
    name: &'static str,
    count: RangeInclusive<usize>,
    run: fn(&Arguments<'_>) -> Result<Value>,
) -> Function {
    Function { name, count, nullable_from: ANY_NUMBER, marks: Marks::Pooled, run }
}

impl Function {
    pub(super) const fn nullable_from(mut self, index: usize) -> Self {
        self.nullable_from = index;
        self
    }

    pub(super) const fn marks(mut self, marks: Marks) -> Self {
        self.marks = marks;
        self
    }

    pub fn apply(
        &self,
        context: &Context<'_>,
        call: &Call,
        values: Vec<Value>,
        evaluate: Evaluate<'_>,
    ) -> Result<Value> {
        let mut arguments = Arguments { context, call, values, evaluate };
        if call.spread {
            arguments.spread_last()?;
        }
        self.check_count(call, arguments.len())?;
        if arguments.values.iter().any(Value::holds_withheld) && !self.only_moves_withheld(&arguments.values) {
            return Err(Error::unknown());
        }
        if let Some(null) = arguments.values.iter().take(self.nullable_from).position(Value::is_null) {
            return Err(arguments.invalid(null, "It must not be null."));
        }
        let deep_mark = arguments.values.iter().map(Value::deep_mark).max().unwrap_or_default();
        let mark = arguments.take_marks(self.marks);
        let result = (self.run)(&arguments).map_err(|error| error.redacted_if(deep_mark != Mark::Plain))?;
        if self.marks == Marks::Pooled {
            context.charge(result.as_string().map_or(0, |text| text.len()))?;
        }
        context.admit(result.marked(mark))
    }

    /// Whether it can give its result without a look at the withheld elements of its arguments.
    fn only_moves_withheld(&self, arguments: &[Value]) -> bool {
        fn has_withheld_item(value: &Value) -> bool {
            value.is_withheld()
                || (value.holds_withheld() && value.items().into_iter().flatten().any(has_withheld_item))
        }
        match self.name {
            _ if self.marks == Marks::Pooled || arguments.iter().any(Value::is_withheld) => false,
            "setproduct" => false,
            "flatten" | "zipmap" => !has_withheld_item(&arguments[0]),
            _ => true,
        }
    }

    pub(super) fn check_count(&self, call: &Call, given: usize) -> Result<()> {
        let wanted = match (*self.count.start(), *self.count.end()) {
            _ if self.count.contains(&given) => return Ok(()),
            (1, 1) => "1 argument".to_owned(),
            (1, ANY_NUMBER) => "at least 1 argument".to_owned(),
            (least, ANY_NUMBER) => format!("at least {least} arguments"),
            (least, most) if least == most => format!("{least} arguments"),
            (least, most) => format!("{least} to {most} arguments"),
        };
        Err(Error::value(format!("{} takes {wanted}, not {given}", self.name)).at(call.name_span))
    }
}

impl Arguments<'_> {
    /// Replaces the last argument by its items, for a call that ends in `...`.
    fn spread_last(&mut self) -> Result<()> {
        let Some(last) = self.values.pop() else { return Ok(()) };
        let items = last.items().ok_or_else(|| self.invalid(self.len(), "Only a list can be spread."))?;
        self.context.charge_elements(items.len())?;
        self.values.extend(items.iter().map(|item| item.clone().marked(last.mark)));
        Ok(())
    }

    /// Removes the marks that go on the result instead, and returns the strongest.
    fn take_marks(&mut self, marks: Marks) -> Mark {
        let taken = self.values.iter_mut().map(|value| match marks {
            Marks::Pooled if value.holds_secret() => std::mem::replace(value, value.unmarked()).deep_mark(),
            Marks::PerElement => std::mem::take(&mut value.mark),
            _ => Mark::Plain,
        });
        taken.max().unwrap_or_default()
    }

    pub(super) fn len(&self) -> usize {
        self.values.len()
    }

    pub(super) fn text(&self, index: usize) -> Result<Arc<str>> {
        let text = self.context.text(&self[index]).map_err(|error| self.blame(index, error))?;
        self.context.work(text.len()).map(|()| text)
    }

    pub(super) fn number(&self, index: usize) -> Result<Number> {
        self.context.number(&self[index]).map_err(|error| self.blame(index, error))
    }

    pub(super) fn integer(&self, index: usize) -> Result<i64> {
        self.number(index)?.to_i64().ok_or_else(|| self.invalid(index, "It must be a whole number that fits 64 bits."))
    }

    pub(super) fn natural(&self, index: usize) -> Result<usize> {
        usize::try_from(self.integer(index)?).map_err(|_| self.invalid(index, "It must not be negative."))
    }

    pub(super) fn converted(&self, index: usize, to: &Type) -> Result<Value> {
        self.context.work(self[index].weight())?;
        convert(self.context, &self[index], to).map_err(|error| self.blame(index, error))
    }

    /// A list of strings, none of them null.
    pub(super) fn texts(&self, index: usize) -> Result<Vec<Arc<str>>> {
        let list = self.converted(index, &Type::list(Type::String))?;
        let texts = list.items().into_iter().flatten().map(|item| item.as_string().cloned());
        texts.collect::<Option<_>>().ok_or_else(|| self.invalid(index, "An element is null."))
    }

    /// The items of a tuple, a list or a set.
    pub(super) fn items(&self, index: usize) -> Result<&[Value]> {
        self[index].items().ok_or_else(|| self.wrong_kind(index, "a list, a set or a tuple"))
    }

    /// The items of a tuple or a list.
    pub(super) fn ordered(&self, index: usize) -> Result<&[Value]> {
        match self[index].items() {
            Some(items) if !self[index].is_set() => Ok(items),
            _ => Err(self.wrong_kind(index, "a list or a tuple")),
        }
    }

    pub(super) fn wrong_kind(&self, index: usize, wanted: &str) -> Error {
        self.invalid(index, format!("It must be {wanted}, but is {}.", self[index].described()))
    }

    pub(super) fn invalid(&self, index: usize, detail: impl Into<String>) -> Error {
        self.pointing_at(index, Error::value(self.bad_argument(index)).detail(detail))
    }

    pub(super) fn blame(&self, index: usize, error: Error) -> Error {
        self.pointing_at(index, error.explaining(Code::InvalidValue, self.bad_argument(index)))
    }

    pub(super) fn failed(&self, detail: impl Into<String>) -> Error {
        Error::value(format!("The call to {} failed", self.call.name)).detail(detail)
    }

    fn bad_argument(&self, index: usize) -> String {
        format!("Argument {} of {} is invalid", index + 1, self.call.name)
    }

    pub(super) fn pointing_at(&self, index: usize, error: Error) -> Error {
        error.at(self.call.arguments.get(index).or(self.call.arguments.last()).map_or(self.call.name_span, |e| e.span))
    }
}

impl Index<usize> for Arguments<'_> {
    type Output = Value;

    fn index(&self, index: usize) -> &Value {
        &self.values[index]
    }
}
