//! JSON with spans and exact numbers, and its reading as a body or as a value.

use super::body::check_distinct;
use super::{Attribute, Block, Body, Expr, ExprKind, Input, nesting_limit, parse_template};
use crate::hcl::{Context, Data, Error, Name, NoVariables, Number, Result, Span, Type, Value};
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

pub fn parse_value(context: &Context<'_>, input: Input<'_>) -> Result<Value> {
    // Each element takes at least two bytes of text, so this refuses what could not be paid for once it is parsed.
    context.check_weight(memchr::memchr_iter(b',', input.text.as_bytes()).count().saturating_mul(size_of::<Expr>()))?;
    context.charge(input.text.len())?;
    context.evaluate(&parse(input, context.limits())?, &NoVariables)
}

pub fn parse_body(input: Input<'_>, limits: &Limits, schema: Schema) -> Result<Body> {
    BodyReader { limits, schema, enclosing: Vec::new() }.body(parse(input, limits)?)
}

/// Parses JSON into literals, tuples and objects.
fn parse(input: Input<'_>, limits: &Limits) -> Result<Expr> {
    let mut parser = Parser { input, position: 0, nesting: nesting_limit(limits) };
    let value = parser.value(0)?;
    if parser.peek().is_some() { Err(parser.expected("the end of the JSON")) } else { Ok(value) }
}

struct Parser<'a> {
    input: Input<'a>,
    position: usize,
    nesting: usize,
}

impl Parser<'_> {
    fn value(&mut self, depth: usize) -> Result<Expr> {
        let first = self.peek();
        let start = self.position;
        let kind = match first {
            Some(b'[' | b'{') if depth >= self.nesting => {
                return Err(Error::too_deep(self.nesting).at(self.input.span(start, start + 1)));
            }
            Some(b'[') => ExprKind::Tuple(self.separated(b']', |parser| parser.value(depth + 1))?),
            Some(b'{') => ExprKind::Object(self.separated(b'}', |parser| parser.property(depth + 1))?),
            Some(b'"') => ExprKind::Literal(self.string()?),
            _ => ExprKind::Literal(self.word()?),
        };
        Ok(Expr { kind, span: self.input.span(start, self.position) })
    }

    fn property(&mut self, depth: usize) -> Result<(Expr, Expr)> {
        if self.peek() != Some(b'"') {
            return Err(self.expected("a name in double quotes"));
        }
        let name = self.value(depth)?;
        if self.take(b':') { Ok((name, self.value(depth)?)) } else { Err(self.expected("\":\"")) }
    }

    fn separated<T>(&mut self, closing: u8, item: impl Fn(&mut Self) -> Result<T>) -> Result<Box<[T]>> {
        self.position += 1;
        let mut items = Vec::new();
        while !self.take(closing) {
            if !items.is_empty() && !self.take(b',') {
                return Err(self.expected(&format!("\",\" or \"{}\"", char::from(closing))));
            }
            items.push(item(self)?);
        }
        Ok(items.into())
    }

    fn string(&mut self) -> Result<Data> {
        let rest = &self.input.text[self.position..];
        let (mut end, mut escaped) = (1, false);
        loop {
            let tail = rest.as_bytes().get(end..).unwrap_or_default();
            end += memchr::memchr2(b'"', b'\\', tail).ok_or_else(|| self.expected("a string that ends"))?;
            if rest.as_bytes()[end] == b'"' {
                break;
            }
            (end, escaped) = (end + 2, true);
        }
        let value = if escaped || rest[..end].bytes().any(|byte| byte < b' ') {
            let text = serde_json::from_str::<String>(&rest[..=end]);
            text.map_err(|_| self.expected("a string with valid escapes and no line break"))?.into()
        } else {
            Value::string(&rest[1..end])
        };
        self.position += end + 1;
        Ok(value.data)
    }

    fn word(&mut self) -> Result<Data> {
        let rest = &self.input.text[self.position..];
        let word = rest.split(|c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c)).next().unwrap_or(rest);
        let data = match word {
            "null" => Data::Null(Type::Any),
            "true" | "false" => Data::Bool(word == "true"),
            _ if serde_json::from_str::<serde::de::IgnoredAny>(word).is_err() => return Err(self.expected("a value")),
            _ => {
                let span = self.input.span(self.position, self.position + word.len());
                Data::Number(Number::parse(word).map_err(|e| e.at(span))?.ok_or_else(|| self.expected("a value"))?)
            }
        };
        self.position += word.len();
        Ok(data)
    }

    fn peek(&mut self) -> Option<u8> {
        let bytes = self.input.text.as_bytes();
        while let Some(b' ' | b'\t' | b'\r' | b'\n') = bytes.get(self.position) {
            self.position += 1;
        }
        bytes.get(self.position).copied()
    }

    fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.position += usize::from(found);
        found
    }

    fn expected(&self, what: &str) -> Error {
        Error::syntax(format!("Invalid JSON: expected {what}"), self.input.span(self.position, self.position + 1))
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
