//! Parses a file of attributes and blocks.

use std::collections::HashSet;

use super::lexer::{Lexer, Token, identifier_length};
use super::{Attribute, Block, Body, Input, nesting_limit};
use crate::hcl::{Error, Name, Result, Span};
use crate::model::Limits;

const MOST_ERRORS: usize = 20;

/// Returns what could be parsed. After an error it goes on at the next block that starts a line.
pub fn parse_body(input: Input<'_>, limits: &Limits) -> (Body, Vec<Error>) {
    let mut lexer = Lexer::new(input, nesting_limit(limits));
    let mut body = Body::default();
    let mut errors = Vec::new();
    while let Err(error) = lexer.items(&mut body, Token::End) {
        let failed_at = error.span().map_or(0, |span| (span.start - input.base) as usize);
        let resume = if error.is_fatal() { None } else { next_block(input.text, failed_at.max(lexer.position)) };
        errors.push(error);
        match resume {
            Some(position) if errors.len() < MOST_ERRORS => lexer.seek(position),
            _ => break,
        }
    }
    (body, errors)
}

impl Lexer<'_> {
    fn items(&mut self, body: &mut Body, closing: Token) -> Result<()> {
        loop {
            while self.take_if(Token::Newline)? {}
            if self.peek()? == closing || self.peek()? == Token::End {
                return check_distinct(body);
            }
            let (name, span) = self.expect(Token::Name, "an argument or a block")?;
            if self.take_if(Token::Symbol(b'='))? {
                body.attributes.push(Attribute { name: name.into(), name_span: span, value: self.expression()? });
            } else {
                body.blocks.push(self.block(name.into(), span)?);
            }
            if self.peek()? != Token::End {
                self.expect(Token::Newline, "the end of the line")?;
            }
        }
    }

    fn block(&mut self, kind: Name, start: Span) -> Result<Block> {
        let mut labels = Vec::new();
        loop {
            match self.peek()? {
                Token::Name => labels.push(self.take()?.0.into()),
                Token::Quote => {
                    let label = self.quoted()?;
                    let text = label.as_string().ok_or_else(|| Error::syntax("A label must be constant", label.span));
                    labels.push(text?.clone());
                }
                _ => break,
            }
        }
        let span = self.since(start);
        self.expect(Token::Symbol(b'{'), if labels.is_empty() { "\"=\" or \"{\"" } else { "\"{\"" })?;
        let mut body = Body::default();
        if self.peek()? == Token::Name {
            let (name, name_span) = self.take()?;
            let advice = "A block on one line holds one argument. Give each argument and block a line of its own.";
            self.expect(Token::Symbol(b'='), "\"=\"").map_err(|error| error.detail(advice))?;
            body.attributes.push(Attribute { name: name.into(), name_span, value: self.expression()? });
            self.expect(Token::Symbol(b'}'), "\"}\"").map_err(|error| error.detail(advice))?;
        } else {
            self.nested(|lexer| lexer.items(&mut body, Token::Symbol(b'}')))?;
            if !self.take_if(Token::Symbol(b'}'))? {
                return Err(Error::syntax("The block is never closed", span).detail("A \"}\" is missing."));
            }
        }
        Ok(Block { kind, labels, span, body })
    }
}

pub(super) fn check_distinct(body: &Body) -> Result<()> {
    let mut seen = HashSet::with_capacity(body.attributes.len());
    match body.attributes.iter().find(|attribute| !seen.insert(&attribute.name)) {
        Some(again) => Err(Error::syntax(format!("The argument {:?} is set twice", again.name), again.name_span)),
        None => Ok(()),
    }
}

/// The start of the first line after `from` that looks like the head of a block.
fn next_block(text: &str, from: usize) -> Option<usize> {
    let starts = memchr::memchr_iter(b'\n', text.as_bytes().get(from..)?).map(|newline| from + newline + 1);
    starts.into_iter().find(|start| {
        let (name, rest) = text[*start..].split_at(identifier_length(&text[*start..]));
        !name.is_empty() && (rest.starts_with(" \"") || rest.starts_with(" {"))
    })
}
