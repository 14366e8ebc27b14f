//! A policy's `rules`: conditions in Terraform's language, and what they see.

use std::cell::{Cell, OnceCell};

use jiff::Timestamp;

use super::case::{Bounds, Breaches, Case, violation};
use super::mistake::{Mistake, brief, check_words};
use crate::domain::{Goal, Kind, Summary, policy};
use crate::hcl::syntax::{Expr, Input, Node, Step, StepKind, parse_expression, walk};
use crate::hcl::{
    Context, Error, Number, Result, Scope, Source, Surroundings, Type, Value, check_call, convert, reads_files,
    suggestion,
};
use crate::model::{Change, Code, Content, Limits, PolicySeverity};
use crate::readers::Impact;

const PLAN: [&str; 5] = ["summary", "mode", "origin", "changes", "readers"];
const SUMMARY: [&str; 7] = ["create", "update", "delete", "adopt", "move", "forget", "drift"];

pub(super) struct Rule {
    written: policy::Rule,
    condition: Expr,
}

/// The names that a condition can use. The list of changes is built only if one asks for it.
pub(super) struct Facts<'a> {
    case: &'a Case<'a>,
    summary: OnceCell<Value>,
    changes: OnceCell<Value>,
    readers: OnceCell<Value>,
    /// Whether the rule at hand has seen the changes, so that its error could quote a value.
    has_shown_values: Cell<bool>,
}

impl Rule {
    pub fn compile(rule: &policy::Rule, limits: &Limits) -> Result<Self, Mistake> {
        check_words("message", &rule.message)?;
        let mistake = |error: Error| Mistake::new("condition", described(&rule.condition, error));
        let condition = parse_expression(Input::detached(&rule.condition), limits).map_err(mistake)?;
        let mut found = Ok(());
        walk(&condition, &mut |node, is_guarded| {
            if found.is_ok() {
                found = check_node(node, is_guarded);
            }
        });
        found.and_then(|()| check_type(&condition, limits)).map_err(mistake)?;
        Ok(Self { written: rule.clone(), condition })
    }

    /// A condition that cannot be evaluated is an error, whatever the rule's severity.
    pub fn check(&self, policy: &str, facts: &Facts<'_>, bounds: Bounds<'_>, breaches: &mut Breaches) {
        let policy::Rule { condition, message, severity } = &self.written;
        facts.has_shown_values.set(false);
        let now = facts.case.created_at;
        let surroundings = Surroundings { now, out_of_time: bounds.out_of_time, ..Surroundings::none() };
        let context = Context::new(bounds.limits, surroundings);
        match context.evaluate(&self.condition, facts).and_then(|value| truth(&context, value, &self.condition)) {
            Ok(true) => {}
            Ok(false) => breaches.add(*severity, || {
                let message = if message.is_empty() { "a rule does not hold" } else { message };
                violation(format!("the plan breaks the policy {policy:?}: {message}"))
                    .detail(format!("This is false: {}", brief(condition)))
            }),
            Err(error) => breaches.add(PolicySeverity::Error, || {
                let error = if facts.has_shown_values.get() && !error.is_fatal() { error.detail("") } else { error };
                violation(format!("a rule of the policy {policy:?} cannot be evaluated")).detail(format!(
                    "In {}, {}",
                    brief(condition),
                    described(condition, error)
                ))
            }),
        }
    }
}

impl<'a> Facts<'a> {
    pub fn of(case: &'a Case<'a>) -> Self {
        Self {
            case,
            summary: OnceCell::new(),
            changes: OnceCell::new(),
            readers: OnceCell::new(),
            has_shown_values: Cell::new(false),
        }
    }

    fn of_plan(&self, name: &str) -> Value {
        let Case { kind, changes, readers, .. } = self.case;
        match name {
            "mode" => Value::string(kind.mode().into()),
            "origin" => Value::string(kind.origin()),
            "summary" => self.summary.get_or_init(|| summary(Summary::of(changes))).clone(),
            "readers" => {
                self.has_shown_values.set(true);
                self.readers.get_or_init(|| Value::tuple(readers.iter().map(reader).collect())).clone()
            }
            _ => {
                self.has_shown_values.set(true);
                self.changes.get_or_init(|| Value::tuple(changes.iter().map(|it| self.change(it)).collect())).clone()
            }
        }
    }

    /// As the API has it, with null for a value that is sensitive or is not text.
    fn change(&self, change: &Change) -> Value {
        let sensitive = change.sensitive || (self.case.hides)(&change.key);
        let text = |text: Option<&str>| text.map_or(Value::null(Type::String), Value::string);
        let side = |content: &Option<Content>| {
            content.as_ref().map_or(Value::NULL, |content| {
                let value = text(if sensitive { None } else { content.text() });
                object([("value", value), ("flags", Number::from(content.flags).into())])
            })
        };
        object([
            ("path", Value::string(&change.key.path)),
            ("datacenter", Value::string(change.key.scope.datacenter())),
            ("action", Value::string(change.action.into())),
            ("resource", text(change.resource.as_ref().map(|address| address.as_str()))),
            ("before", side(&change.before)),
            ("after", side(&change.after)),
            ("drift", change.drift.into()),
            ("sensitive", sensitive.into()),
        ])
    }
}

impl Scope for Facts<'_> {
    fn lookup(&self, root: &str, steps: &[Step]) -> Result<(Value, usize)> {
        Ok(match (root, attribute(steps, 0)) {
            ("workspace", name) => (Value::string(self.case.workspace), usize::from(name == Some("name"))),
            (_, Some(name)) if PLAN.contains(&name) => (self.of_plan(name), 1),
            _ => (object(PLAN.map(|name| (name, self.of_plan(name)))), 0),
        })
    }
}

fn check_node(node: Node<'_>, is_guarded: bool) -> Result<()> {
    let known = |owner: &str, name: Option<&str>, names: &[&str]| match name.filter(|name| !names.contains(name)) {
        Some(name) => Err(Error::new(Code::InvalidReference, format!("{owner} has no {name:?}"))
            .detail(format!("It has {}. {}", names.join(", "), suggestion(name, names.iter().copied())).trim_end())),
        None => Ok(()),
    };
    match node {
        Node::Literal => Ok(()),
        Node::Call(call) if reads_files(&call.name) && &*call.name != "templatestring" => {
            Err(Error::new(Code::Unsupported, "A rule has no files to read").at(call.name_span))
        }
        Node::Call(call) => check_call(call, is_guarded).map_err(|error| error.within(call.name_span)),
        Node::Reference(root, steps, span) => match (&**root, attribute(steps, 0)) {
            ("plan", Some("summary")) => known("plan.summary", attribute(steps, 1), &SUMMARY),
            ("plan", name) => known("plan", name, &PLAN),
            ("workspace", name) => known("workspace", name, &["name"]),
            (root, _) => known("A rule", Some(root), &["plan", "workspace"]),
        }
        .map_err(|error| error.at(span)),
    }
}

/// Tries the condition briefly on an empty plan. That it fails there says nothing about a real one.
fn check_type(condition: &Expr, limits: &Limits) -> Result<()> {
    let readings = Cell::new(0);
    let out_of_time = || readings.replace(readings.get() + 1) > 4;
    let limits = Limits { evaluation_bytes: limits.evaluation_bytes.min(1 << 20), ..*limits };
    let context = Context::new(&limits, Surroundings { out_of_time: &out_of_time, ..Surroundings::none() });
    let empty = Case {
        workspace: "",
        kind: Kind::Requested(Goal::Configuration),
        created_at: Timestamp::UNIX_EPOCH,
        changes: &[],
        readers: &[],
        hides: &|_| false,
        place_of: &|_| None,
    };
    match context.evaluate(condition, &Facts::of(&empty)) {
        Ok(value) if !value.is_null() => truth(&context, value, condition).map(drop),
        _ => Ok(()),
    }
}

fn truth(context: &Context<'_>, value: Value, condition: &Expr) -> Result<bool> {
    let wrong = Error::value(format!("The condition must be true or false, and is {}", value.described()));
    convert(context, &value, &Type::Bool).ok().and_then(|value| value.as_bool()).ok_or(wrong.at(condition.span))
}

fn described(condition: &str, error: Error) -> String {
    let place = Source::new("", condition.to_owned().into(), 0).place(error.span().unwrap_or_default());
    format!("at line {}, column {}: {}", place.line, place.column, brief(error.into_diagnostic()))
}

fn attribute(steps: &[Step], position: usize) -> Option<&str> {
    if let StepKind::Attribute(name) = &steps.get(position)?.kind { Some(name) } else { None }
}

fn summary(Summary { create, update, delete, adopt, r#move, forget, drift, .. }: Summary) -> Value {
    object(SUMMARY.into_iter().zip([create, update, delete, adopt, r#move, forget, drift].map(Value::from)))
}

/// As the API has it, but a reader whose instances cannot be counted has one, so that a rule can add them up.
fn reader(impact: &Impact) -> Value {
    object([
        ("name", Value::string(&impact.name)),
        ("instances", Value::from(impact.instances.unwrap_or(1) as usize)),
        ("effect", Value::string(impact.effect.into())),
        ("paths", Value::tuple(impact.paths.iter().map(|path| Value::string(path)).collect())),
        ("reason", Value::string(&impact.reason)),
        ("already_broken", impact.already_broken.into()),
    ])
}

fn object<'a>(entries: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    Value::object(entries.into_iter().map(|(name, value)| (name.into(), value)).collect())
}
