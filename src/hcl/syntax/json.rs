//! JSON with spans and exact numbers, and its reading as a body or as a value.

use std::borrow::Cow;
use std::ops::Range;

use super::body::check_distinct;
use super::{Attribute, Block, Body, Expr, ExprKind, Input, nesting_limit, parse_template};
use crate::hcl::data::Broken;
use crate::hcl::data::json::{self, Builder, Scalar};
use crate::hcl::{Context, Data, Error, Name, Number, Result, Span, Type, Value};
use crate::model::Limits;

/// What a property of a body is. JSON does not tell a block from an attribute; only a schema does.
pub enum Role {
    Block {
        labels: usize,
    },
    /// An attribute whose strings are templates.
    Expression,
    /// An attribute whose strings are taken as they are.
    Constant,
}

/// Gives the role of a property, from the kinds of the blocks around it and its name.
pub type Schema = fn(&[Name], &str) -> Role;

/// Parses JSON into a constant expression, and charges the evaluation's budget for it.
pub fn parse_expression(context: &Context<'_>, input: Input<'_>) -> Result<Expr> {
    context.charge(input.text.len())?;
    parse(input, context.limits())
}

pub fn parse_body(input: Input<'_>, limits: &Limits, schema: Schema) -> Result<Body> {
    BodyReader { limits, schema, enclosing: Vec::new() }.body(parse(input, limits)?)
}

/// Parses JSON into literals, tuples and objects.
fn parse(input: Input<'_>, limits: &Limits) -> Result<Expr> {
    let nesting = nesting_limit(limits);
    let mut literals = Literals { input, long_number: None };
    // Each value is held as an expression, twice while its list grows, and then as a value.
    let most_values = limits.evaluation_bytes / (4 * size_of::<Expr>());
    json::parse(input.text, nesting, most_values, &mut literals).map_err(|broken| match broken {
        Broken::Syntax { at, problem } => Error::syntax(format!("Invalid JSON: {problem}"), input.span(at, at + 1)),
        Broken::TooDeep { at } => Error::too_deep(nesting).at(input.span(at, at + 1)),
        Broken::TooLarge => match literals.long_number {
            Some(span) => Number::too_long().at(span),
            None => Error::limit("The JSON has too many values", "evaluation_bytes", limits.evaluation_bytes)
                .at(input.span(0, 1)),
        },
    })
}

struct Literals<'a> {
    input: Input<'a>,
    /// Where a number is, if that is what was too large.
    long_number: Option<Span>,
}

impl Literals<'_> {
    fn expr(&self, kind: ExprKind, range: Range<usize>) -> Expr {
        Expr { kind, span: self.input.span(range.start, range.end) }
    }
}

impl<'a> Builder<'a> for Literals<'a> {
    type Node = Expr;
    type Member = (Expr, Expr);

    fn scalar(&mut self, scalar: Scalar<'a>, range: Range<usize>) -> Result<Expr, Broken> {
        let data = match scalar {
            Scalar::Null => Data::Null(Type::Any),
            Scalar::Bool(truth) => Data::Bool(truth),
            Scalar::Number(text) => {
                let Ok(Some(number)) = Number::parse(text) else {
                    self.long_number = Some(self.input.span(range.start, range.end));
                    return Err(Broken::TooLarge);
                };
                Data::Number(number)
            }
            Scalar::String(text) => Value::string(&text).data,
        };
        Ok(self.expr(ExprKind::Literal(data), range))
    }

    fn array(&mut self, items: Vec<Expr>, range: Range<usize>) -> Expr {
        self.expr(ExprKind::Tuple(items.into()), range)
    }

    fn member(&mut self, name: Cow<'a, str>, range: Range<usize>, value: Expr) -> (Expr, Expr) {
        (self.expr(ExprKind::Literal(Value::string(&name).data), range), value)
    }

    fn object(&mut self, members: Vec<(Expr, Expr)>, range: Range<usize>) -> Expr {
        self.expr(ExprKind::Object(members.into()), range)
    }
}

struct BodyReader<'a> {
    limits: &'a Limits,
    schema: Schema,
    enclosing: Vec<Name>,
}

impl BodyReader<'_> {
    fn body(&mut self, json: Expr) -> Result<Body> {
        let mut body = Body::default();
        for (name, name_span, mut value) in properties(json)? {
            match (self.schema)(&self.enclosing, &name) {
                _ if &*name == "//" => {}
                Role::Block { labels } => {
                    self.enclosing.push(name.clone());
                    self.blocks(&name, &[], labels, name_span, value, &mut body.blocks)?;
                    self.enclosing.pop();
                }
                role => {
                    if let Role::Expression = role {
                        self.read_templates(&mut value)?;
                    }
                    body.attributes.push(Attribute { name, name_span, value });
                }
            }
        }
        check_distinct(&body).map(|()| body)
    }

    fn blocks(
        &mut self,
        kind: &Name,
        labels: &[Name],
        wanted: usize,
        span: Span,
        json: Expr,
        out: &mut Vec<Block>,
    ) -> Result<()> {
        if labels.len() < wanted {
            for (label, span, inner) in properties(json)? {
                if &*label != "//" {
                    self.blocks(kind, &[labels, &[label]].concat(), wanted, span, inner, out)?;
                }
            }
            return Ok(());
        }
        let bodies = match json.kind {
            ExprKind::Literal(Data::Null(_)) => Vec::new(),
            ExprKind::Tuple(items) => items.into_vec(),
            _ => vec![json],
        };
        for json in bodies {
            out.push(Block { kind: kind.clone(), labels: labels.to_vec(), span, body: self.body(json)? });
        }
        Ok(())
    }

    /// Spans inside a string are exact up to its first escape, and stay within it after that.
    fn read_templates(&self, expr: &mut Expr) -> Result<()> {
        match &mut expr.kind {
            ExprKind::Literal(Data::String(text)) if text.contains("${") || text.contains("%{") => {
                expr.kind = parse_template(Input { text, base: expr.span.start + 1 }, self.limits)?.kind;
            }
            ExprKind::Tuple(items) => items.iter_mut().try_for_each(|item| self.read_templates(item))?,
            ExprKind::Object(items) => {
                items.iter_mut().flat_map(|(key, value)| [key, value]).try_for_each(|e| self.read_templates(e))?;
            }
            _ => {}
        }
        Ok(())
    }
}

/// The properties of an object, or of each object in an array.
fn properties(json: Expr) -> Result<Vec<(Name, Span, Expr)>> {
    let objects = if let ExprKind::Tuple(items) = json.kind { items.into_vec() } else { vec![json] };
    let mut properties = Vec::new();
    for object in objects {
        let ExprKind::Object(items) = object.kind else {
            return Err(Error::syntax("Expected a JSON object", object.span));
        };
        let named = |(name, value): (Expr, Expr)| Some((name.as_string()?.clone(), name.span, value));
        properties.extend(items.into_iter().filter_map(named));
    }
    Ok(properties)
}
