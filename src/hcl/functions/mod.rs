//! The built-in functions, grouped by topic, and what all calls have in common.

mod collection;
mod conversion;
mod encoding;
mod file;
mod format;
mod hash;
mod network;
mod numeric;
mod pattern;
mod sequence;
mod string;
mod time;
mod yaml_decode;
mod yaml_encode;

use std::collections::HashMap;
use std::ops::{Index, RangeInclusive};
use std::sync::{Arc, LazyLock};

use super::syntax::Call;
use super::{Context, Error, Mark, Number, Result, Scope, Type, Value, convert, suggestion};
use crate::model::Code;

pub fn function_names() -> impl Iterator<Item = &'static str> {
    BY_NAME.keys().copied().chain(LAZY)
}

/// Whether the function takes the name of a file.
pub fn reads_files(name: &str) -> bool {
    name.starts_with("file") || name.starts_with("template")
}

/// Whether a template may call a function that reads files.
pub fn may_read_files(template: &[u8]) -> bool {
    static CALL: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
        regex::Regex::new(r"\b(?:file|template)[a-z0-9]*\s*[(/#]").expect("the pattern is valid")
    });
    crate::model::decode_text(template).is_some_and(|text| CALL.is_match(&text))
}

impl Context<'_> {
    /// Asks the file system what a call will, even if a template's variables are unknown. Returns whether that is all.
    pub fn ask_for_files(&self, call: &Call, scope: &dyn Scope) -> bool {
        let first = call.arguments.first().and_then(|first| self.evaluate(first, scope).ok());
        let Some(first) = first.as_ref().and_then(Value::as_string) else { return false };
        match (self::call(self, call, scope), &*call.name) {
            (Ok(_), _) => true,
            (Err(_), "templatestring") => !may_read_files(first.as_bytes()),
            (Err(_), "templatefile") => {
                let template = file::locate(self, first).and_then(|path| self.surroundings.files.read(&path).ok()?);
                template.is_none_or(|template| !may_read_files(&template))
            }
            (Err(_), _) => call.arguments.iter().all(|argument| self.evaluate(argument, scope).is_ok()),
        }
    }
}

/// Finds what is wrong with a call without evaluating it. Inside `try`, a wrong count is left to fail there.
pub fn check_call(call: &Call, guarded: bool) -> Result<()> {
    if LAZY.contains(&&*call.name) {
        return Ok(());
    }
    let function = find(call)?;
    if guarded || call.spread { Ok(()) } else { function.check_count(call, call.arguments.len()) }
}

pub(super) fn call(context: &Context<'_>, call: &Call, scope: &dyn Scope) -> Result<Value> {
    let catch = |expr| {
        let was_trying = context.is_trying.replace(true);
        let attempted = context.attempt(expr, scope);
        context.is_trying.set(was_trying);
        match attempted? {
            Err(error) if error.is_catchable() => Ok(None),
            result => result.map(Some),
        }
    };
    match (&*call.name, &call.arguments[..]) {
        ("timestamp" | "plantimestamp" | "uuid", _) if context.withholds_time_and_chance => {
            return Err(Error::unknown());
        }
        ("try", [earlier @ .., last]) => {
            for expr in earlier {
                if let Some(value) = catch(expr)? {
                    return Ok(value);
                }
            }
            return context.evaluate(last, scope);
        }
        ("can", [expr]) => return catch(expr).map(|value| value.is_some().into()),
        ("try" | "can", _) => return Err(Error::value(format!("{} has the wrong number of arguments", call.name))),
        _ => {}
    }
    let function = find(call)?;
    let mut arguments = Arguments::evaluate(context, call, scope)?;
    function.check_count(call, arguments.len())?;
    if arguments.values.iter().any(Value::holds_withheld) && !function.only_moves_withheld(&arguments.values) {
        return Err(Error::unknown());
    }
    if let Some(null) = arguments.values.iter().take(function.nullable_from).position(Value::is_null) {
        return Err(arguments.invalid(null, "It must not be null."));
    }
    let deep_mark = arguments.values.iter().map(Value::deep_mark).max().unwrap_or_default();
    let mark = arguments.take_marks(function.marks);
    let result = (function.run)(&arguments).map_err(|error| error.redacted_if(deep_mark != Mark::Plain))?;
    if function.marks == Marks::Pooled {
        context.charge(result.as_string().map_or(0, |text| text.len()))?;
    }
    context.admit(result.marked(mark))
}

/// These evaluate their own arguments.
const LAZY: [&str; 2] = ["try", "can"];
const ANY_NUMBER: usize = usize::MAX;

static BY_NAME: LazyLock<HashMap<&str, &Function>> = LazyLock::new(|| {
    let topics = [
        collection::FUNCTIONS,
        conversion::FUNCTIONS,
        encoding::FUNCTIONS,
        file::FUNCTIONS,
        format::FUNCTIONS,
        hash::FUNCTIONS,
        network::FUNCTIONS,
        numeric::FUNCTIONS,
        pattern::FUNCTIONS,
        sequence::FUNCTIONS,
        string::FUNCTIONS,
        time::FUNCTIONS,
    ];
    topics.into_iter().flatten().map(|function| (function.name, function)).collect()
});

struct Function {
    name: &'static str,
    count: RangeInclusive<usize>,
    /// The first argument that may be null.
    nullable_from: usize,
    marks: Marks,
    run: fn(&Arguments<'_>) -> Result<Value>,
}

/// What becomes of the arguments' marks.
#[derive(Clone, Copy, PartialEq)]
enum Marks {
    /// A mark at any depth covers the whole result.
    Pooled,
    /// The function moves elements about, and each keeps its own. An argument's own mark covers the result.
    PerElement,
    /// The function sees to them.
    Untouched,
}

/// The evaluated arguments. Each is converted when it is asked for, and a failure points at it.
struct Arguments<'a> {
    context: &'a Context<'a>,
    call: &'a Call,
    values: Vec<Value>,
}

const fn function(
    name: &'static str,
    count: RangeInclusive<usize>,
    run: fn(&Arguments<'_>) -> Result<Value>,
) -> Function {
    Function { name, count, nullable_from: ANY_NUMBER, marks: Marks::Pooled, run }
}

fn find(call: &Call) -> Result<&'static Function> {
    let name = &*call.name;
    if let Some(function) = BY_NAME.get(name) {
        return Ok(function);
    }
    let (code, summary, detail) = match name {
        "bcrypt" | "rsadecrypt" | "pathexpand" => {
            (Code::Unsupported, "is not supported", "Work the value out elsewhere, and pass it as a variable.".into())
        }
        _ if name.starts_with("provider::") => {
            (Code::Unsupported, "needs a provider", "Work the value out elsewhere, and pass it as a variable.".into())
        }
        "list" | "map" => (Code::InvalidReference, "does not exist", "Write [a, b] or { a = b }.".into()),
        _ => (Code::InvalidReference, "does not exist", suggestion(name, function_names())),
    };
    Err(Error::new(code, format!("The function {name} {summary}")).detail(detail).at(call.name_span))
}

impl Function {
    const fn nullable_from(mut self, index: usize) -> Self {
        self.nullable_from = index;
        self
    }

    const fn marks(mut self, marks: Marks) -> Self {
        self.marks = marks;
        self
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

    fn check_count(&self, call: &Call, given: usize) -> Result<()> {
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

impl<'a> Arguments<'a> {
    fn evaluate(context: &'a Context<'a>, call: &'a Call, scope: &dyn Scope) -> Result<Self> {
        let values = call.arguments.iter().map(|expr| context.evaluate(expr, scope)).collect::<Result<_>>()?;
        let mut arguments = Self { context, call, values };
        if let Some(last) = arguments.values.pop_if(|_| call.spread) {
            let items = last.items().ok_or_else(|| arguments.invalid(arguments.len(), "Only a list can be spread."))?;
            context.charge_elements(items.len())?;
            arguments.values.extend(items.iter().map(|item| item.clone().marked(last.mark)));
        }
        Ok(arguments)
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

    fn len(&self) -> usize {
        self.values.len()
    }

    fn text(&self, index: usize) -> Result<Arc<str>> {
        let text = self.context.text(&self[index]).map_err(|error| self.blame(index, error))?;
        self.context.work(text.len()).map(|()| text)
    }

    fn number(&self, index: usize) -> Result<Number> {
        self.context.number(&self[index]).map_err(|error| self.blame(index, error))
    }

    fn integer(&self, index: usize) -> Result<i64> {
        self.number(index)?.to_i64().ok_or_else(|| self.invalid(index, "It must be a whole number that fits 64 bits."))
    }

    fn natural(&self, index: usize) -> Result<usize> {
        usize::try_from(self.integer(index)?).map_err(|_| self.invalid(index, "It must not be negative."))
    }

    fn converted(&self, index: usize, to: &Type) -> Result<Value> {
        self.context.work(self[index].weight())?;
        convert(self.context, &self[index], to).map_err(|error| self.blame(index, error))
    }

    /// A list of strings, none of them null.
    fn texts(&self, index: usize) -> Result<Vec<Arc<str>>> {
        let list = self.converted(index, &Type::list(Type::String))?;
        let texts = list.items().into_iter().flatten().map(|item| item.as_string().cloned());
        texts.collect::<Option<_>>().ok_or_else(|| self.invalid(index, "An element is null."))
    }

    /// The items of a tuple, a list or a set.
    fn items(&self, index: usize) -> Result<&[Value]> {
        self[index].items().ok_or_else(|| self.wrong_kind(index, "a list, a set or a tuple"))
    }

    /// The items of a tuple or a list.
    fn ordered(&self, index: usize) -> Result<&[Value]> {
        match self[index].items() {
            Some(items) if !self[index].is_set() => Ok(items),
            _ => Err(self.wrong_kind(index, "a list or a tuple")),
        }
    }

    fn wrong_kind(&self, index: usize, wanted: &str) -> Error {
        self.invalid(index, format!("It must be {wanted}, but is {}.", self[index].described()))
    }

    fn invalid(&self, index: usize, detail: impl Into<String>) -> Error {
        self.pointing_at(index, Error::value(self.bad_argument(index)).detail(detail))
    }

    fn blame(&self, index: usize, error: Error) -> Error {
        self.pointing_at(index, error.explaining(Code::InvalidValue, self.bad_argument(index)))
    }

    fn failed(&self, detail: impl Into<String>) -> Error {
        Error::value(format!("The call to {} failed", self.call.name)).detail(detail)
    }

    fn bad_argument(&self, index: usize) -> String {
        format!("Argument {} of {} is invalid", index + 1, self.call.name)
    }

    fn pointing_at(&self, index: usize, error: Error) -> Error {
        error.at(self.call.arguments.get(index).or(self.call.arguments.last()).map_or(self.call.name_span, |e| e.span))
    }
}

impl Index<usize> for Arguments<'_> {
    type Output = Value;

    fn index(&self, index: usize) -> &Value {
        &self.values[index]
    }
}
