//! Parses expressions by recursive descent.

use super::lexer::{Lexer, Token};
use super::{
    Call, Conditional, Expr, ExprKind, For, Input, Loop, Operation, Operator, Step, StepKind, Traversal, nesting_limit,
};
use crate::hcl::{Data, Error, Number, Result, Span, Type};
use crate::model::Limits;

/// Parses text that is one expression.
pub fn parse_expression(input: Input<'_>, limits: &Limits) -> Result<Expr> {
    Lexer::new(input, nesting_limit(limits)).enclosed(true, |lexer| {
        let expr = lexer.expression()?;
        lexer.expect(Token::End, "the end of the expression")?;
        Ok(expr)
    })
}

impl Lexer<'_> {
    pub(super) fn expression(&mut self) -> Result<Expr> {
        self.nested(|lexer| {
            if let Some(string) = lexer.lone_string()? {
                return Ok(string);
            }
            let condition = lexer.operation(0)?;
            if !lexer.take_if(Token::Symbol(b'?'))? {
                return Ok(condition);
            }
            let then = lexer.expression()?;
            lexer.expect(Token::Symbol(b':'), "\":\" and the other result")?;
            let otherwise = lexer.expression()?;
            let span = condition.span.to(otherwise.span);
            Ok(Expr { kind: ExprKind::Conditional(Box::new(Conditional { condition, then, otherwise })), span })
        })
    }

    /// What follows the keyword `for`, up to the end of the collection.
    pub(super) fn loop_head(&mut self) -> Result<Loop> {
        let mut key_name = None;
        let mut value_name = self.expect(Token::Name, "a name after for")?.0;
        if self.take_if(Token::Symbol(b','))? {
            key_name = Some(value_name.into());
            value_name = self.expect(Token::Name, "a name for the value")?.0;
        }
        if !self.take_keyword("in")? {
            return Err(self.unexpected("\"in\""));
        }
        Ok(Loop { key_name, value_name: value_name.into(), collection: self.expression()? })
    }

    /// Takes a plain string that is a whole expression. A large map is mostly those, and the descent to each takes long.
    fn lone_string(&mut self) -> Result<Option<Expr>> {
        if self.peek()? != Token::Quote {
            return Ok(None);
        }
        let before = self.position;
        let string = self.plain_string()?;
        if matches!(self.peek()?, Token::Newline | Token::Symbol(b'=' | b',' | b':' | b')' | b']' | b'}')) {
            return Ok(string);
        }
        self.seek(before);
        Ok(None)
    }

    fn operation(&mut self, least_precedence: u8) -> Result<Expr> {
        let first = self.unary()?;
        let mut rest = Vec::new();
        while let Token::Operator(operator) = self.peek()?
            && operator.precedence() >= least_precedence
        {
            self.take()?;
            rest.push((operator, self.operation(operator.precedence() + 1)?));
        }
        if rest.is_empty() {
            return Ok(first);
        }
        Ok(Expr { span: self.since(first.span), kind: ExprKind::Operation(Box::new(Operation { first, rest })) })
    }

    fn unary(&mut self) -> Result<Expr> {
        let wrap = match self.peek()? {
            Token::Symbol(b'!') => ExprKind::Not,
            Token::Operator(Operator::Subtract) => ExprKind::Negate,
            _ => return self.traversal(),
        };
        let (_, start) = self.take()?;
        let operand = self.nested(Self::unary)?;
        Ok(Expr { span: start.to(operand.span), kind: wrap(Box::new(operand)) })
    }

    fn traversal(&mut self) -> Result<Expr> {
        let start = self.term()?;
        let steps = self.steps()?;
        if steps.is_empty() {
            return Ok(start);
        }
        Ok(Expr { span: self.since(start.span), kind: ExprKind::Traversal(Box::new(Traversal { start, steps })) })
    }

    fn steps(&mut self) -> Result<Vec<Step>> {
        const STAR: Token = Token::Operator(Operator::Multiply);
        let mut steps = Vec::new();
        while let Token::Symbol(opening @ (b'.' | b'[')) = self.peek()? {
            let (_, start) = self.take()?;
            let kind = if opening == b'[' {
                let key = self.enclosed(true, |lexer| {
                    let key = if lexer.take_if(STAR)? { None } else { Some(lexer.expression()?) };
                    lexer.expect(Token::Symbol(b']'), "\"]\"").map(|_| key)
                })?;
                match key {
                    Some(key) => StepKind::Index(key),
                    None => StepKind::Splat(self.nested(Self::steps)?),
                }
            } else if self.take_if(STAR)? {
                // The older splat reaches only as far as the dots do.
                let mut each = Vec::new();
                while self.peek()? == Token::Symbol(b'.') {
                    let (_, dot) = self.take()?;
                    self.dotted_step(dot, &mut each)?;
                }
                StepKind::Splat(each)
            } else {
                self.dotted_step(start, &mut steps)?;
                continue;
            };
            steps.push(Step { kind, span: self.since(start) });
        }
        Ok(steps)
    }

    fn dotted_step(&mut self, dot: Span, steps: &mut Vec<Step>) -> Result<()> {
        if self.peek()? != Token::Number {
            let (name, span) = self.expect(Token::Name, "a name after the dot")?;
            steps.push(Step { kind: StepKind::Attribute(crate::hcl::normalized(name).into()), span: dot.to(span) });
            return Ok(());
        }
        let (digits, span) = self.take()?;
        if digits.contains('.') {
            return Err(Error::syntax("Two indexes in a row need brackets", span).detail("Write [0][1], not .0.1."));
        }
        steps.push(Step { kind: StepKind::Index(number(digits, span)?), span: dot.to(span) });
        Ok(())
    }

    fn term(&mut self) -> Result<Expr> {
        let token = self.peek()?;
        match token {
            Token::Quote => return self.quoted(),
            Token::Heredoc => return self.heredoc(),
            Token::Number | Token::Name | Token::Symbol(b'(' | b'[' | b'{') => {}
            _ => return Err(self.unexpected("a value")),
        }
        let (text, start) = self.take()?;
        let kind = match token {
            Token::Number => return number(text, start),
            Token::Name => self.named(text, start)?,
            Token::Symbol(b'(') => self.enclosed(true, |lexer| {
                let inner = lexer.expression()?;
                lexer.expect(Token::Symbol(b')'), "\")\"").map(|_| ExprKind::Parentheses(Box::new(inner)))
            })?,
            Token::Symbol(b'[') => self.enclosed(true, Self::tuple)?,
            _ => self.enclosed(true, Self::object)?,
        };
        Ok(Expr { kind, span: self.since(start) })
    }

    fn named(&mut self, name: &str, start: Span) -> Result<ExprKind> {
        if let Token::Symbol(b'(') | Token::DoubleColon = self.peek()? {
            let mut name = name.to_owned();
            while self.take_if(Token::DoubleColon)? {
                name.extend(["::", self.expect(Token::Name, "the name of a function")?.0]);
            }
            let name = name.strip_prefix("core::").unwrap_or(&name).into();
            let call = Call { name, name_span: self.since(start), arguments: Vec::new(), spread: false };
            self.expect(Token::Symbol(b'('), "\"(\"")?;
            return self.enclosed(true, |lexer| lexer.arguments(call));
        }
        Ok(match name {
            "true" => ExprKind::Literal(Data::Bool(true)),
            "false" => ExprKind::Literal(Data::Bool(false)),
            "null" => ExprKind::Literal(Data::Null(Type::Any)),
            _ => ExprKind::Variable(name.into()),
        })
    }

    fn arguments(&mut self, mut call: Call) -> Result<ExprKind> {
        while self.peek()? != Token::Symbol(b')') {
            call.arguments.push(self.expression()?);
            call.spread = self.take_if(Token::Ellipsis)?;
            if call.spread || !self.take_if(Token::Symbol(b','))? {
                break;
            }
        }
        self.expect(Token::Symbol(b')'), if call.spread { "\")\"" } else { "\",\" or \")\"" })?;
        Ok(ExprKind::Call(Box::new(call)))
    }

    fn tuple(&mut self) -> Result<ExprKind> {
        if self.take_keyword("for")? {
            return self.for_expression(b']');
        }
        let mut items = Vec::new();
        while self.peek()? != Token::Symbol(b']') {
            items.push(self.expression()?);
            if !self.take_if(Token::Symbol(b','))? {
                break;
            }
        }
        self.expect(Token::Symbol(b']'), "\",\" or \"]\"")?;
        Ok(ExprKind::Tuple(items.into()))
    }

    fn object(&mut self) -> Result<ExprKind> {
        if self.take_keyword("for")? {
            return self.for_expression(b'}');
        }
        self.skip_newlines = false;
        let mut items = Vec::new();
        loop {
            while self.take_if(Token::Newline)? {}
            if self.take_if(Token::Symbol(b'}'))? {
                return Ok(ExprKind::Object(items.into()));
            }
            let key = object_key(self.expression()?);
            if !self.take_if(Token::Symbol(b':'))? {
                self.expect(Token::Symbol(b'='), "\"=\" after the key")?;
            }
            items.push((key, self.expression()?));
            match self.peek()? {
                Token::Newline | Token::Symbol(b',') => drop(self.take()?),
                Token::Symbol(b'}') => {}
                _ => return Err(self.unexpected("\",\", \"}\" or a new line")),
            }
        }
    }

    fn for_expression(&mut self, closing: u8) -> Result<ExprKind> {
        let head = self.loop_head()?;
        self.expect(Token::Symbol(b':'), "\":\" after the collection")?;
        let mut key = None;
        let mut value = self.expression()?;
        let mut grouped = false;
        if closing == b'}' {
            self.expect(Token::Arrow, "\"=>\" after the key")?;
            key = Some(std::mem::replace(&mut value, self.expression()?));
            grouped = self.take_if(Token::Ellipsis)?;
        }
        let condition = if self.take_keyword("if")? { Some(self.expression()?) } else { None };
        self.expect(Token::Symbol(closing), if closing == b'}' { "\"}\"" } else { "\"]\"" })?;
        Ok(ExprKind::For(Box::new(For { head, key, value, grouped, condition })))
    }
}

fn number(text: &str, span: Span) -> Result<Expr> {
    let number = Number::parse(text).map_err(|error| error.at(span))?;
    let number = number.ok_or_else(|| Error::syntax("This is not a number", span))?;
    Ok(Expr { kind: ExprKind::Literal(Data::Number(number)), span })
}

fn object_key(key: Expr) -> Expr {
    match &key.kind {
        ExprKind::Variable(name) => Expr::string(name, key.span),
        ExprKind::Literal(Data::Null(_)) => Expr::string("null", key.span),
        _ => key,
    }
}
