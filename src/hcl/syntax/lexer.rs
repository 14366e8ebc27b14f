//! Tokens, read one at a time, since the parser decides where a string's text resumes.

use super::{Input, Operator};
use crate::hcl::{Error, Result, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Name,
    Number,
    /// The quote that opens a string.
    Quote,
    /// The `<<` that opens a heredoc.
    Heredoc,
    Operator(Operator),
    /// One of `{}[](),.:?=!`.
    Symbol(u8),
    Arrow,
    Ellipsis,
    DoubleColon,
    /// `~}`.
    StripAndClose,
    Newline,
    End,
}

pub struct Lexer<'a> {
    pub input: Input<'a>,
    /// Where the last token that was taken ends.
    pub position: usize,
    /// Inside brackets, a line may end anywhere.
    pub skip_newlines: bool,
    /// How many more levels of nesting are allowed, and how many in all.
    room: usize,
    nesting: usize,
    ahead: Option<(Token, usize, usize)>,
}

pub fn is_identifier(text: &str) -> bool {
    !text.is_empty() && identifier_length(text) == text.len()
}

pub fn identifier_length(text: &str) -> usize {
    if !text.starts_with(|first| first == '_' || unicode_ident::is_xid_start(first)) {
        return 0;
    }
    text.find(|next| next != '-' && !unicode_ident::is_xid_continue(next)).unwrap_or(text.len())
}

impl<'a> Lexer<'a> {
    pub fn new(input: Input<'a>, nesting: usize) -> Self {
        Self { input, position: 0, skip_newlines: false, room: nesting + 1, nesting, ahead: None }
    }

    pub fn peek(&mut self) -> Result<Token> {
        self.look().map(|(token, ..)| token)
    }

    /// Takes the next token, and returns its text.
    pub fn take(&mut self) -> Result<(&'a str, Span)> {
        let (_, start, end) = self.look()?;
        self.seek(end);
        Ok((&self.input.text[start..end], self.input.span(start, end)))
    }

    pub fn take_if(&mut self, token: Token) -> Result<bool> {
        let found = self.peek()? == token;
        if found {
            self.take()?;
        }
        Ok(found)
    }

    pub fn take_keyword(&mut self, keyword: &str) -> Result<bool> {
        let (token, start, end) = self.look()?;
        Ok(token == Token::Name && &self.input.text[start..end] == keyword && self.take_if(token)?)
    }

    pub fn expect(&mut self, token: Token, expected: &str) -> Result<(&'a str, Span)> {
        if self.peek()? == token { self.take() } else { Err(self.unexpected(expected)) }
    }

    /// The error for the next token. It quotes punctuation only, since anything else may be a secret.
    pub fn unexpected(&mut self, expected: &str) -> Error {
        let (token, start, end) = match self.look() {
            Ok(found) => found,
            Err(error) => return error,
        };
        let found = match token {
            Token::Name => "a name".to_owned(),
            Token::Number => "a number".to_owned(),
            Token::Quote | Token::Heredoc => "a string".to_owned(),
            Token::Newline => "the end of the line".to_owned(),
            Token::End => "the end of the file".to_owned(),
            _ => format!("\"{}\"", &self.input.text[start..end]),
        };
        Error::syntax(format!("Expected {expected}, but found {found}"), self.input.span(start, end))
    }

    pub fn seek(&mut self, position: usize) {
        self.position = position;
        self.ahead = None;
    }

    pub fn rest(&self) -> &'a str {
        &self.input.text[self.position..]
    }

    /// From `start` to the end of the last token that was taken.
    pub fn since(&self, start: Span) -> Span {
        start.to(self.input.span(self.position, self.position))
    }

    /// Runs `parse` one level deeper.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.room == 0 {
            return Err(self.too_deep());
        }
        self.room -= 1;
        let result = parse(self);
        self.room += 1;
        result
    }

    pub fn too_deep(&self) -> Error {
        Error::too_deep(self.nesting).at(self.input.span(self.position, self.position))
    }

    /// Runs `parse`, which must take its closing token, with newlines skipped or not.
    pub fn enclosed<T>(&mut self, skip_newlines: bool, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.skip_newlines, skip_newlines);
        let result = parse(self);
        self.skip_newlines = outer;
        result
    }

    /// The parser looks at each token several times.
    #[inline]
    fn look(&mut self) -> Result<(Token, usize, usize)> {
        match self.ahead {
            Some((Token::Newline, _, end)) if self.skip_newlines => self.look_from(end),
            Some(found) => Ok(found),
            None => self.look_from(self.position),
        }
    }

    fn look_from(&mut self, position: usize) -> Result<(Token, usize, usize)> {
        let mut found = self.scan(position)?;
        while self.skip_newlines && found.0 == Token::Newline {
            found = self.scan(found.2)?;
        }
        self.ahead = Some(found);
        Ok(found)
    }

    fn scan(&self, from: usize) -> Result<(Token, usize, usize)> {
        let start = self.skip_blanks(from)?;
        let rest = &self.input.text[start..];
        let (token, length) = match rest.as_bytes() {
            [] => (Token::End, 0),
            [b'\n', ..] => (Token::Newline, 1),
            [b'"', ..] => (Token::Quote, 1),
            [b'0'..=b'9', ..] => (Token::Number, number_length(rest.as_bytes())),
            [b'.', b'.', b'.', ..] => (Token::Ellipsis, 3),
            [b'<', b'<', ..] => (Token::Heredoc, 2),
            [b'=', b'>', ..] => (Token::Arrow, 2),
            [b':', b':', ..] => (Token::DoubleColon, 2),
            [b'~', b'}', ..] => (Token::StripAndClose, 2),
            [b'|', b'|', ..] => (Token::Operator(Operator::Or), 2),
            [b'&', b'&', ..] => (Token::Operator(Operator::And), 2),
            [b'=', b'=', ..] => (Token::Operator(Operator::Equal), 2),
            [b'!', b'=', ..] => (Token::Operator(Operator::NotEqual), 2),
            [b'<', b'=', ..] => (Token::Operator(Operator::LessOrEqual), 2),
            [b'>', b'=', ..] => (Token::Operator(Operator::GreaterOrEqual), 2),
            [b'<', ..] => (Token::Operator(Operator::Less), 1),
            [b'>', ..] => (Token::Operator(Operator::Greater), 1),
            [b'+', ..] => (Token::Operator(Operator::Add), 1),
            [b'-', ..] => (Token::Operator(Operator::Subtract), 1),
            [b'*', ..] => (Token::Operator(Operator::Multiply), 1),
            [b'/', ..] => (Token::Operator(Operator::Divide), 1),
            [b'%', ..] => (Token::Operator(Operator::Remainder), 1),
            [symbol, ..] if b"{}[](),.:?=!".contains(symbol) => (Token::Symbol(*symbol), 1),
            _ => match identifier_length(rest) {
                0 => return Err(stray_character(rest, self.input.span(start, start + 1))),
                length => (Token::Name, length),
            },
        };
        Ok((token, start, start + length))
    }

    fn bare_return(&self, position: usize) -> Error {
        Error::syntax("A line ends in a bare carriage return (CR)", self.input.span(position, position + 1))
            .detail("Terraform's lines end in LF or CRLF. Save the file with one of those.")
    }

    fn skip_blanks(&self, mut position: usize) -> Result<usize> {
        loop {
            let rest = &self.input.text.as_bytes()[position..];
            position += match rest {
                [b' ' | b'\t', ..] | [b'\r', b'\n', ..] => 1,
                [b'\r', ..] => return Err(self.bare_return(position)),
                [b'#', ..] | [b'/', b'/', ..] => {
                    let comment = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
                    // An editor shows what follows as lines of their own, which the comment would swallow.
                    if let Some(at) = memchr::memchr(b'\r', comment.trim_ascii_end()) {
                        return Err(self.bare_return(position + at));
                    }
                    comment.len()
                }
                [b'/', b'*', comment @ ..] => match memchr::memmem::find(comment, b"*/") {
                    Some(length) => length + 4,
                    None => {
                        return Err(Error::syntax("The comment never ends", self.input.span(position, position + 2)));
                    }
                },
                _ => return Ok(position),
            };
        }
    }
}

fn number_length(bytes: &[u8]) -> usize {
    let digits_end = |from: usize| from + bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let mut end = digits_end(0);
    if let [b'.', b'0'..=b'9', ..] = bytes[end..] {
        end = digits_end(end + 1);
    }
    match bytes[end..] {
        [b'e' | b'E', b'0'..=b'9', ..] => digits_end(end + 1),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => digits_end(end + 2),
        _ => end,
    }
}

fn stray_character(rest: &str, span: Span) -> Error {
    Error::syntax("This character is not allowed here", span).detail(match rest.chars().next() {
        Some('\'' | '`' | '“' | '”' | '‘' | '’') => "Strings take straight double quotes.",
        Some(';') => "A new line, not a semicolon, separates arguments.",
        Some('$') => "Outside a string, write the expression without ${ }.",
        Some('&' | '|') => "The logical operators are && and ||.",
        Some(blank) if blank.is_whitespace() => "It looks like a space, but is another character.",
        _ => "",
    })
}
