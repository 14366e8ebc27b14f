//! Finds a misspelled field of a change in a rule's condition. No empty plan would show it.

use super::mistake::Mistake;
use crate::hcl::suggestion;
use crate::hcl::syntax::{Expr, ExprKind, Input, Node, Step, StepKind, parse_expression, walk, walk_elements};
use crate::model::Limits;

const CHANGE: [&str; 8] = ["path", "datacenter", "action", "resource", "before", "after", "drift", "sensitive"];
const SIDE: [&str; 2] = ["value", "flags"];

/// A condition that does not parse is another check's to refuse.
pub(super) fn check(condition: &str) -> Result<(), Mistake> {
    let Ok(condition) = parse_expression(Input::detached(condition), &Limits::DEFAULT) else { return Ok(()) };
    let mut uses: Vec<&[Step]> = Vec::new();
    walk_elements(&condition, &mut |collection, steps, _| uses.extend(is_list_of_changes(collection).then_some(steps)));
    walk(&condition, &mut |node, _| {
        if let Node::Reference(root, [changes, one, rest @ ..], _) = node
            && is_changes(root, changes)
        {
            uses.push(if let StepKind::Splat(each) = &one.kind { each } else { rest });
        }
    });
    uses.into_iter().try_for_each(|steps| {
        let field = steps.first().and_then(attribute);
        known("a change", field, &CHANGE)?;
        match field {
            Some(side @ ("before" | "after")) => known(side, steps.get(1).and_then(attribute), &SIDE),
            _ => Ok(()),
        }
    })
}

/// `plan.changes`, or a `for` that picks some of them.
fn is_list_of_changes(expr: &Expr) -> bool {
    match (expr.as_reference(), &expr.kind) {
        (Some((root, [step])), _) => is_changes(root, step),
        (_, ExprKind::For(each)) => {
            let gives_element = each
                .value
                .as_reference()
                .is_some_and(|(name, steps)| *name == each.head.value_name && steps.is_empty());
            each.key.is_none() && gives_element && is_list_of_changes(&each.head.collection)
        }
        _ => false,
    }
}

fn is_changes(root: &str, step: &Step) -> bool {
    root == "plan" && attribute(step) == Some("changes")
}

fn attribute(step: &Step) -> Option<&str> {
    if let StepKind::Attribute(name) = &step.kind { Some(name) } else { None }
}

fn known(owner: &str, name: Option<&str>, names: &[&str]) -> Result<(), Mistake> {
    let Some(name) = name.filter(|name| !names.contains(name)) else { return Ok(()) };
    let hint = suggestion(name, names.iter().copied());
    Err(Mistake::new("condition", format!("{owner} has no {name:?}. It has {}. {hint}", names.join(", ")).trim_end()))
}
