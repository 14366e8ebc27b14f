//! The addresses of modules and resources, and of their instances.

use std::fmt;

use super::report::invalid;
use crate::hcl::syntax::{Expr, ExprKind, Input, StepKind, parse_expression};
use crate::hcl::{Data, Name, Result, Value, quoted};
use crate::model::{Address, Limits};

/// Module calls, and perhaps a resource at the end: `module.db["eu"].consul_keys.this[0]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Path(pub Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    /// `module.db` or `consul_keys.this`.
    pub name: String,
    pub key: InstanceKey,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum InstanceKey {
    #[default]
    None,
    Index(usize),
    Name(Name),
}

impl Path {
    /// `None` for an address that another format made.
    pub fn parse(address: &Address) -> Option<Self> {
        Self::of(parse_expression(Input::detached(address.as_str()), &Limits::DEFAULT).ok()?).ok()
    }

    /// Reads an address whose keys are constants.
    pub fn of(expr: Expr) -> Result<Self> {
        let steps = steps(expr)?.into_iter().map(|(name, key)| {
            let constant = |key: Expr| {
                let literal = if let ExprKind::Literal(data) = key.kind { Some(data.into()) } else { None };
                literal.as_ref().and_then(InstanceKey::of).ok_or_else(|| invalid("The key must be constant", key.span))
            };
            Ok(Step { name, key: key.map(constant).transpose()?.unwrap_or_default() })
        });
        steps.collect::<Result<_>>().map(Self)
    }

    pub fn is_module(&self) -> bool {
        self.0.last().is_some_and(|step| step.name.starts_with("module."))
    }

    pub fn has_keys(&self) -> bool {
        self.0.iter().any(|step| step.key != InstanceKey::None)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|step| step.name.as_str())
    }
}

/// Takes an address apart into its steps, each with the expression of its key.
pub fn steps(expr: Expr) -> Result<Vec<(String, Option<Expr>)>> {
    let error = invalid("This is not the address of a resource or a module", expr.span)
        .detail("Write one such as consul_keys.app or module.db[\"eu\"].");
    let ExprKind::Traversal(traversal) = expr.kind else { return Err(error) };
    let ExprKind::Variable(first) = traversal.start.kind else { return Err(error) };
    let mut kind = Some(first);
    let mut steps = Vec::<(String, Option<Expr>)>::new();
    for step in traversal.steps {
        match (step.kind, kind.take(), steps.last_mut()) {
            (StepKind::Attribute(name), Some(kind), _) => steps.push((format!("{kind}.{name}"), None)),
            (StepKind::Attribute(next), None, Some((last, _))) if last.starts_with("module.") => kind = Some(next),
            (StepKind::Index(expr), None, Some((_, key @ None))) => *key = Some(expr),
            _ => return Err(error),
        }
    }
    if kind.is_some() { Err(error) } else { Ok(steps) }
}

impl InstanceKey {
    pub fn of(value: &Value) -> Option<Self> {
        match &value.data {
            Data::String(name) => Some(Self::Name(name.clone())),
            Data::Number(number) => number.to_u64().map(|index| Self::Index(index as usize)),
            _ => None,
        }
    }
}

impl fmt::Display for InstanceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => Ok(()),
            Self::Index(index) => write!(f, "[{index}]"),
            Self::Name(name) => write!(f, "[{}]", quoted(name)),
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, step) in self.0.iter().enumerate() {
            write!(f, "{}{}{}", if index > 0 { "." } else { "" }, step.name, step.key)?;
        }
        Ok(())
    }
}
