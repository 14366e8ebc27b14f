//! Where the names in an expression get their values.

use super::syntax::Step;
use super::{Error, Result, Value};
use crate::model::Code;

/// Gives names their values.
pub trait Scope {
    /// The value of a reference that starts with `root`, and how many of `steps` were part of its name.
    fn lookup(&self, root: &str, steps: &[Step]) -> Result<(Value, usize)>;
}

/// One more name, in front of another scope.
pub struct Binding<'a> {
    pub name: &'a str,
    pub value: &'a Value,
    pub outer: &'a dyn Scope,
}

pub struct NoVariables;

impl Scope for Binding<'_> {
    fn lookup(&self, root: &str, steps: &[Step]) -> Result<(Value, usize)> {
        if root == self.name { Ok((self.value.clone(), 0)) } else { self.outer.lookup(root, steps) }
    }
}

impl Scope for NoVariables {
    fn lookup(&self, _: &str, _: &[Step]) -> Result<(Value, usize)> {
        Err(Error::new(Code::InvalidReference, "Only a constant is allowed here").detail("Text needs double quotes."))
    }
}
