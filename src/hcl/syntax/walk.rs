//! Finds the references, calls and literals in an expression, without evaluating it.

use super::{Call, Expr, ExprKind, Loop, Part, Step, StepKind};
use crate::hcl::{Data, Name, Span};

pub enum Node<'a> {
    /// A name that no enclosing `for` binds, and the steps after it.
    Reference(&'a Name, &'a [Step], Span),
    Call(&'a Call),
    /// A string or a number that is spelled out as a value.
    Literal,
}

/// Calls `visit` with each node, and whether it is inside `try` or `can`.
pub fn walk<'a>(expr: &'a Expr, visit: &mut dyn FnMut(Node<'a>, bool)) {
    Walker { visit, visit_element: &mut |_, _, _| {}, bound: Vec::new(), guarded: false }.expr(expr);
}

/// Calls `visit` for each use of a `for`'s value, with the collection that it comes from and the steps after it.
pub fn walk_elements<'a>(expr: &'a Expr, visit: &mut dyn FnMut(&'a Expr, &'a [Step], Span)) {
    Walker { visit: &mut |_, _| {}, visit_element: visit, bound: Vec::new(), guarded: false }.expr(expr);
}

struct Walker<'a, 'v> {
    visit: &'v mut dyn FnMut(Node<'a>, bool),
    visit_element: &'v mut dyn FnMut(&'a Expr, &'a [Step], Span),
    /// The name of a `for`'s value comes with the collection.
    bound: Vec<(&'a Name, Option<&'a Expr>)>,
    guarded: bool,
}

impl<'a> Walker<'a, '_> {
    fn expr(&mut self, expr: &'a Expr) {
        if let Some((name, steps)) = expr.as_reference() {
            match self.bound.iter().rfind(|(bound, _)| *bound == name) {
                None => (self.visit)(Node::Reference(name, steps, expr.span), self.guarded),
                Some((_, Some(collection))) => (self.visit_element)(collection, steps, expr.span),
                Some((_, None)) => {}
            }
            return self.steps(steps);
        }
        match &expr.kind {
            ExprKind::Literal(Data::String(_) | Data::Number(_)) => (self.visit)(Node::Literal, self.guarded),
            ExprKind::Literal(_) | ExprKind::Variable(_) => {}
            ExprKind::Parentheses(inner) | ExprKind::Not(inner) | ExprKind::Negate(inner) => self.expr(inner),
            ExprKind::Template(parts) => self.parts(parts),
            ExprKind::Tuple(items) => self.all(items),
            ExprKind::Object(items) => {
                for (key, value) in items {
                    self.key(key);
                    self.expr(value);
                }
            }
            ExprKind::Traversal(traversal) => {
                self.expr(&traversal.start);
                self.steps(&traversal.steps);
            }
            ExprKind::Call(call) => {
                (self.visit)(Node::Call(call), self.guarded);
                let outer = self.guarded;
                self.guarded |= matches!(&*call.name, "try" | "can");
                self.all(&call.arguments);
                self.guarded = outer;
            }
            ExprKind::Operation(operation) => {
                self.expr(&operation.first);
                self.all(operation.rest.iter().map(|(_, operand)| operand));
            }
            ExprKind::Conditional(choice) => self.all([&choice.condition, &choice.then, &choice.otherwise]),
            ExprKind::For(each) => self.in_loop(&each.head, |walker| {
                walker.all(each.key.iter().chain([&each.value]).chain(&each.condition));
            }),
        }
    }

    fn all(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) {
        exprs.into_iter().for_each(|expr| self.expr(expr));
    }

    fn key(&mut self, key: &'a Expr) {
        if !matches!(key.kind, ExprKind::Literal(_)) {
            self.expr(key);
        }
    }

    fn steps(&mut self, steps: &'a [Step]) {
        for step in steps {
            match &step.kind {
                StepKind::Attribute(_) => {}
                StepKind::Index(key) => self.key(key),
                StepKind::Splat(each) => self.steps(each),
            }
        }
    }

    fn parts(&mut self, parts: &'a [Part]) {
        for part in parts {
            match part {
                Part::Text(_) => (self.visit)(Node::Literal, self.guarded),
                Part::Value(value) => self.expr(value),
                Part::If { condition, then, otherwise } => {
                    self.expr(condition);
                    self.parts(then);
                    self.parts(otherwise);
                }
                Part::For { head, body } => self.in_loop(head, |walker| walker.parts(body)),
            }
        }
    }

    fn in_loop(&mut self, head: &'a Loop, body: impl FnOnce(&mut Self)) {
        self.expr(&head.collection);
        let outer = self.bound.len();
        self.bound.extend(head.key_name.iter().map(|name| (name, None)));
        self.bound.push((&head.value_name, Some(&head.collection)));
        body(self);
        self.bound.truncate(outer);
    }
}
