//! What a name in an expression refers to. Validation and evaluation both ask here.

use super::module::{Module, Namespace, Repetition};
use super::schema::{Kind, TYPES};
use crate::hcl::syntax::{Step, StepKind};
use crate::hcl::{Error, Name, Result, suggestion};
use crate::model::Code;

#[derive(Clone, Copy, PartialEq)]
pub enum Reference {
    Item(usize),
    CountIndex,
    EachKey,
    EachValue,
    /// `self`, in a postcondition.
    Own,
    ModulePath,
    RootPath,
    Workspace,
    Applying,
}

const ROOTS: [&str; 9] = ["var", "local", "module", "data", "each", "count", "path", "terraform", "self"];

/// The reference, and how many of `steps` are part of its name.
pub fn resolve(module: &Module, root: &str, steps: &[Step]) -> Result<(Reference, usize)> {
    let name = |index: usize| {
        let name = steps.get(index).and_then(Step::name);
        name.map(|name| &**name).ok_or_else(|| wrong(format!("The reference to {root} lacks a name after a dot")))
    };
    let item = |namespace: Namespace, described: &str, index: usize| {
        let name = name(index)?;
        let item = module.find(namespace, name).ok_or_else(|| {
            wrong(format!("There is no {described} {name:?} in this module"))
                .detail(suggestion(name, module.all(namespace).map(|(name, _)| &**name)))
        })?;
        Ok((Reference::Item(item), index + 1))
    };
    let fixed = |known: &[(&str, Reference)]| {
        let name = name(0)?;
        let found = known.iter().find(|(known, _)| *known == name).map(|(_, reference)| (*reference, 1));
        let hint = || suggestion(name, known.iter().map(|(name, _)| *name));
        found.ok_or_else(|| wrong(format!("There is no {root}.{name}")).detail(hint()))
    };
    match root {
        "var" => item(Namespace::Variable, "variable", 0),
        "local" => item(Namespace::Local, "local value", 0),
        "module" => item(Namespace::Call, "module call", 0),
        "self" => Ok((Reference::Own, 0)),
        "count" => fixed(&[("index", Reference::CountIndex)]),
        "each" => fixed(&[("key", Reference::EachKey), ("value", Reference::EachValue)]),
        "path" => {
            fixed(&[("module", Reference::ModulePath), ("root", Reference::RootPath), ("cwd", Reference::RootPath)])
        }
        "terraform" | "tofu" => fixed(&[("workspace", Reference::Workspace), ("applying", Reference::Applying)]),
        "data" | "resource" => match Kind::named(name(0)?, root == "data") {
            Some(kind) => item(Namespace::Resource(kind), kind.address(), 1),
            None => Err(wrong(format!("There is no {root}.{}", name(0)?)).detail(suggestion(name(0)?, TYPES))),
        },
        _ => match Kind::named(root, false) {
            Some(kind) => item(Namespace::Resource(kind), kind.address(), 0),
            // A bare word is often text that lacks its quotes, and the text may be a secret.
            None if steps.is_empty() => Err(wrong("This name is not defined").detail("Text needs double quotes.")),
            None => Err(wrong(format!("The name {root:?} is not defined"))
                .detail(suggestion(root, ROOTS.into_iter().chain(TYPES)))),
        },
    }
}

/// The attribute or output that `steps` pick from a resource or a call, past the key of an instance.
pub fn selected<'a>(repetition: &Repetition, steps: &'a [Step]) -> Option<&'a Name> {
    match (repetition, steps) {
        (Repetition::Once | Repetition::Count(_), [Step { kind: StepKind::Splat(each), .. }, ..]) => {
            each.first()?.name()
        }
        (_, [Step { kind: StepKind::Splat(_), .. }, ..]) => None,
        _ => steps.get(usize::from(repetition.is_keyed()))?.name(),
    }
}

pub fn wrong(summary: impl Into<String>) -> Error {
    Error::new(Code::InvalidReference, summary)
}
