//! What all expressions of one evaluation share: their surroundings, their budget, and caches.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use super::files::NoFiles;
use super::syntax::{Expr, nesting_limit};
use super::{Error, FileSystem, Mark, Name, Result, Type, Value};
use crate::model::{Limits, RegexCost};

/// All that an expression can learn of the world.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub files: &'a dyn FileSystem,
    /// The folder that relative paths start from.
    pub folder: &'a str,
    pub now: jiff::Timestamp,
    pub seed: u64,
    pub out_of_time: &'a dyn Fn() -> bool,
}

pub struct Context<'a> {
    pub(super) limits: Limits,
    pub(super) surroundings: Surroundings<'a>,
    pub(super) random: RefCell<fastrand::Rng>,
    pub(super) patterns: RefCell<HashMap<String, (Rc<regex::Regex>, RegexCost)>>,
    pub(super) templates: RefCell<HashMap<String, Rc<Expr>>>,
    /// The files read as text, so that all instances share one copy.
    pub(super) texts: RefCell<HashMap<String, Value>>,
    pub(super) expression_depth: Cell<usize>,
    pub(super) template_depth: Cell<usize>,
    /// Errors are being thrown away, so a suggestion is not worth its cost.
    pub(super) catching: Cell<bool>,
    /// `try` or `can` is asking whether an expression fails.
    pub(super) is_trying: Cell<bool>,
    pub(super) withholds_time_and_chance: bool,
    /// Another evaluation of the same inputs may then give another result.
    pub has_used_time_or_chance: Cell<bool>,
    /// Secrets are then unknown, and an unknown element of a collection leaves the others known.
    pub withholds_secrets: bool,
    spent: Cell<usize>,
    /// Work done since the clock was last asked, in bytes.
    unclocked: Cell<usize>,
}

/// A string under construction, which is paid for before it grows.
pub struct Text<'a> {
    context: &'a Context<'a>,
    text: String,
}

/// What one element of a collection counts as: the value, and its name or its share of the allocation.
const ELEMENT_BYTES: usize = 64;
/// One string may take this fraction of the budget, so that a string that doubles is stopped early.
const STRING_SHARE: usize = 8;
const WORK_BETWEEN_CLOCK_READINGS: usize = 1 << 16;

impl Surroundings<'static> {
    /// For constants, which call no function.
    pub fn none() -> Self {
        Self { files: &NoFiles, folder: "", now: jiff::Timestamp::UNIX_EPOCH, seed: 0, out_of_time: &|| false }
    }
}

impl<'a> Context<'a> {
    pub fn new(limits: &Limits, surroundings: Surroundings<'a>) -> Self {
        Self {
            limits: *limits,
            surroundings,
            random: RefCell::new(fastrand::Rng::with_seed(surroundings.seed)),
            patterns: RefCell::default(),
            templates: RefCell::default(),
            texts: RefCell::default(),
            expression_depth: Cell::new(0),
            template_depth: Cell::new(0),
            has_used_time_or_chance: Cell::new(false),
            catching: Cell::new(false),
            is_trying: Cell::new(false),
            withholds_time_and_chance: false,
            withholds_secrets: false,
            spent: Cell::new(0),
            unclocked: Cell::new(WORK_BETWEEN_CLOCK_READINGS),
        }
    }

    /// Makes `timestamp()` and `uuid()` unknown, as they are before a plan.
    pub fn withhold_time_and_chance(&mut self) {
        self.withholds_time_and_chance = true;
    }

    /// Puts a stand-in in the place of an unknown value. Inside `try` it stays unknown, since it might have failed.
    pub fn or_withheld(&self, result: Result<Value>) -> Result<Value> {
        match result {
            Err(error) if error.is_unknown() && self.withholds_secrets && !self.is_trying.get() => Ok(Value::WITHHELD),
            result => result,
        }
    }

    /// A secret as the evaluation may have it.
    pub fn secret(&self, value: Value, mark: Mark) -> Value {
        if self.withholds_secrets { Value::WITHHELD } else { value.marked(mark) }
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Pays for `bytes`, before they are allocated.
    pub fn charge(&self, bytes: usize) -> Result<()> {
        self.spent.set(self.spent.get().saturating_add(bytes));
        if self.spent.get() > self.limits.evaluation_bytes {
            return Err(self.too_much("The configuration builds too many values"));
        }
        self.work(bytes)
    }

    pub fn charge_elements(&self, count: usize) -> Result<()> {
        self.charge(count.saturating_mul(ELEMENT_BYTES))
    }

    /// Notes that about `bytes` are gone through, and looks at the clock when enough have been.
    pub fn work(&self, bytes: usize) -> Result<()> {
        self.unclocked.set(self.unclocked.get().saturating_add(bytes));
        if self.unclocked.get() >= WORK_BETWEEN_CLOCK_READINGS {
            if (self.surroundings.out_of_time)() {
                let limit = format!("{} s", self.limits.evaluation_seconds);
                return Err(Error::limit("The evaluation takes too long", "evaluation_seconds", limit));
            }
            self.unclocked.set(0);
        }
        Ok(())
    }

    /// Refuses a string of this length, before it is built.
    pub fn check_string(&self, length: usize) -> Result<()> {
        if length > self.limits.evaluation_bytes / STRING_SHARE {
            return Err(self.too_much("A string takes more than an eighth of what an evaluation may build"));
        }
        Ok(())
    }

    /// Refuses a new value that would be too much to walk or to drop. Sharing makes such a value cheap to build.
    pub fn admit(&self, value: Value) -> Result<Value> {
        if value.depth() > self.nesting() {
            return Err(Error::too_deep(self.nesting()));
        }
        self.check_weight(value.weight())?;
        Ok(value)
    }

    pub(super) fn check_weight(&self, weight: usize) -> Result<()> {
        if weight > self.limits.evaluation_bytes { Err(self.too_much("The value is too large")) } else { Ok(()) }
    }

    /// Builds a set. Sorting collections spells each one out, which has to be paid for.
    pub fn set(&self, element: Type, items: Vec<Value>) -> Result<Value> {
        if !element.is_primitive() {
            items.iter().try_for_each(|item| self.charge(item.weight()))?;
        }
        Ok(Value::set(element, items))
    }

    /// Builds an object whose names are known not to need normalizing.
    pub fn object(&self, entries: Vec<(Name, Value)>) -> Result<Value> {
        self.charge_elements(entries.len())?;
        self.admit(Value::object(entries))
    }

    pub(super) fn nesting(&self) -> usize {
        nesting_limit(&self.limits)
    }

    pub(super) fn too_much(&self, summary: &str) -> Error {
        Error::limit(summary, "evaluation_bytes", format!("{} bytes", self.limits.evaluation_bytes))
    }
}

impl<'a> Text<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, text: String::new() }
    }

    pub fn push(&mut self, more: &str) -> Result<()> {
        self.repeat(more, 1)
    }

    pub fn repeat(&mut self, more: &str, times: usize) -> Result<()> {
        let length = more.len().saturating_mul(times);
        self.context.check_string(self.text.len().saturating_add(length))?;
        self.context.charge(length)?;
        if times == 1 {
            self.text.push_str(more);
        } else {
            self.text.push_str(&more.repeat(times));
        }
        Ok(())
    }

    pub fn into_string(self) -> String {
        self.text
    }

    pub fn into_value(self) -> Value {
        self.text.into()
    }
}
