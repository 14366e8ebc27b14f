//! The functions with regular expressions. Compiling one and searching with it are both paid for as work.

use std::collections::HashMap;
use std::rc::Rc;

use regex::{Regex, RegexBuilder};

use super::functions::{Problem, fits};
use super::value::Value::{self, Bool, Text};
use crate::model::RegexCost;

pub const FUNCTIONS: [&str; 2] = ["regexMatch", "regexReplaceAll"];

const LONGEST_EXPRESSION: usize = 16 << 10;
/// Most expressions fit the first, and so cost little.
const PROGRAM_SIZES: [usize; 2] = [16 << 10, 1 << 20];
const WORK_OF_A_FOLDED_CLASS: usize = 1 << 20;
const STEPS_IN_A_BYTE_OF_WORK: usize = 8;

/// The expressions of one rendering.
#[derive(Default)]
pub struct Regexes {
    /// `None` for one that does not compile.
    compiled: HashMap<Rc<str>, Option<(Regex, RegexCost)>>,
}

impl Regexes {
    /// Calls one of [`FUNCTIONS`], and takes what that costs from `work_left`.
    pub fn call(&mut self, name: &str, arguments: &[Value], work_left: &mut usize) -> Result<Value, Problem> {
        let (expression, replacement, text) = match (name, arguments) {
            ("regexMatch", [Text(expression), Text(text)]) => (expression, None, text),
            ("regexReplaceAll", [Text(expression), Text(new), Text(text)]) => (expression, Some(new), text),
            _ => return Err(Problem::CannotTell),
        };
        if !self.compiled.contains_key(expression) {
            self.compiled.insert(expression.clone(), compile(expression, work_left)?);
        }
        // Go's expressions are nearly Rust's, so one that does not compile here may do so there.
        let (regex, cost) = self.compiled[expression].as_ref().ok_or(Problem::CannotTell)?;
        let search = cost.steps(text.len()) / STEPS_IN_A_BYTE_OF_WORK;
        pay(search, work_left)?;
        let Some(replacement) = replacement else { return Ok(Bool(regex.is_match(text))) };
        fits(text.len().saturating_mul(replacement.len()))?;
        // Each match starts a search, which may run to the end of the text.
        regex.find_iter(text).try_for_each(|_| pay(search, work_left))?;
        Ok(Value::text(regex.replace_all(text, &**replacement)))
    }
}

fn compile(expression: &str, work_left: &mut usize) -> Result<Option<(Regex, RegexCost)>, Problem> {
    if expression.len() > LONGEST_EXPRESSION {
        return Err(Problem::TooLarge);
    }
    let cost = RegexCost::of(expression);
    for size in PROGRAM_SIZES {
        let memory = size * cost.memory_factor();
        pay(memory.max(64 * expression.len()) + cost.folded_classes * WORK_OF_A_FOLDED_CLASS, work_left)?;
        if let Ok(regex) = RegexBuilder::new(expression).size_limit(size).dfa_size_limit(4 * size).build() {
            return Ok(Some((regex, cost)));
        }
    }
    Ok(None)
}

fn pay(work: usize, work_left: &mut usize) -> Result<(), Problem> {
    *work_left = work_left.checked_sub(work).ok_or(Problem::TooLarge)?;
    Ok(())
}
