//! Parses quoted strings, heredocs and template files.

use std::borrow::Cow;

use super::lexer::{Lexer, Token, identifier_length};
use super::{Expr, ExprKind, Input, Loop, Part, nesting_limit};
use crate::hcl::{Error, Result, Span};
use crate::model::Limits;

/// Parses text that is a template from end to end.
pub fn parse_template(input: Input<'_>, limits: &Limits) -> Result<Expr> {
    let mut lexer = Lexer::new(input, nesting_limit(limits));
    let span = input.span(0, input.text.len());
    let pieces = lexer.pieces(Ending::EndOfInput, span)?;
    lexer.assemble(pieces, span)
}

#[derive(Clone, Copy, PartialEq)]
enum Ending<'a> {
    Quote,
    Marker(&'a str),
    EndOfInput,
}

/// Outside quotes, text is cut at each line, because `~` and `<<-` act on lines.
enum Piece<'a> {
    Text(Cow<'a, str>),
    Value(Expr),
    If(Expr),
    For(Box<Loop>),
    Keyword(&'static str, Span),
}

impl<'a> Lexer<'a> {
    /// Takes the next token's string, if it has no escape and no interpolation.
    pub(super) fn plain_string(&mut self) -> Result<Option<Expr>> {
        let before = self.position;
        let (_, start) = self.take()?;
        let rest = self.rest();
        if let Some(length) = memchr::memchr3(b'"', b'\\', b'{', rest.as_bytes())
            && rest.as_bytes()[length] == b'"'
            && memchr::memchr2(b'\n', b'\r', &rest.as_bytes()[..length]).is_none()
        {
            self.seek(self.position + length + 1);
            return Ok(Some(Expr::string(&rest[..length], self.since(start))));
        }
        self.seek(before);
        Ok(None)
    }

    pub(super) fn quoted(&mut self) -> Result<Expr> {
        if let Some(plain) = self.plain_string()? {
            return Ok(plain);
        }
        let (_, start) = self.take()?;
        let pieces = self.pieces(Ending::Quote, start)?;
        self.assemble(pieces, self.since(start))
    }

    pub(super) fn heredoc(&mut self) -> Result<Expr> {
        let (_, start) = self.take()?;
        let indented = self.rest().starts_with('-');
        let opening = &self.rest()[usize::from(indented)..];
        let (marker, rest) = opening.split_at(identifier_length(opening));
        let text = match rest.strip_prefix('\n').or(rest.strip_prefix("\r\n")) {
            Some(text) if !marker.is_empty() => text,
            _ => return Err(Error::syntax("A heredoc starts with a marker, such as <<EOT, that ends its line", start)),
        };
        self.seek(self.input.text.len() - text.len());
        let mut pieces = self.pieces(Ending::Marker(marker), start)?;
        if indented {
            remove_indent(&mut pieces);
        }
        self.assemble(pieces, self.since(start))
    }

    fn pieces(&mut self, ending: Ending<'_>, opening: Span) -> Result<Vec<Piece<'a>>> {
        let mut pieces = Vec::new();
        let mut strip_next = false;
        loop {
            if self.take_ending(ending, opening)? {
                return Ok(pieces);
            }
            let rest = self.rest();
            let stripped = std::mem::take(&mut strip_next);
            if !rest.starts_with("${") && !rest.starts_with("%{") {
                let mut text = self.text(ending == Ending::Quote)?;
                if stripped {
                    text = text.trim_start().to_owned().into();
                }
                pieces.push(Piece::Text(text));
                continue;
            }
            let strip_previous = rest[2..].starts_with('~');
            if strip_previous && let Some(Piece::Text(text)) = pieces.last_mut() {
                *text = text.trim_end().to_owned().into();
            }
            self.seek(self.position + 2 + usize::from(strip_previous));
            self.enclosed(true, |lexer| {
                pieces.push(if rest.starts_with('$') {
                    Piece::Value(lexer.expression()?)
                } else {
                    lexer.directive()?
                });
                strip_next = lexer.take_if(Token::StripAndClose)?;
                if strip_next { Ok(()) } else { lexer.expect(Token::Symbol(b'}'), "\"}\"").map(drop) }
            })?;
        }
    }

    fn take_ending(&mut self, ending: Ending<'_>, opening: Span) -> Result<bool> {
        let rest = self.rest();
        let length = match ending {
            Ending::EndOfInput => rest.is_empty().then_some(0),
            Ending::Quote if rest.is_empty() || rest.starts_with(['\n', '\r']) => {
                return Err(Error::syntax("The string is not closed on its line", opening)
                    .detail("For several lines, use \\n or a heredoc."));
            }
            Ending::Quote => rest.starts_with('"').then_some(1),
            Ending::Marker(_) if rest.is_empty() => {
                return Err(Error::syntax("The heredoc never ends", opening).detail("No line holds its marker alone."));
            }
            Ending::Marker(marker) if self.input.text[..self.position].ends_with('\n') => {
                let line = rest.split('\n').next().unwrap_or(rest);
                (line.trim() == marker).then_some(line.len())
            }
            Ending::Marker(_) => None,
        };
        Ok(length.inspect(|length| self.seek(self.position + length)).is_some())
    }

    /// Takes literal text, up to the next interpolation or directive, the closing quote, or the end of the line.
    fn text(&mut self, in_quotes: bool) -> Result<Cow<'a, str>> {
        let rest = self.rest();
        let mut decoded = String::new();
        let mut copied = 0;
        let mut end = 0;
        loop {
            let (character, length) = match rest.as_bytes()[end..] {
                [] | [b'$' | b'%', b'{', ..] => break,
                [b'"' | b'\n' | b'\r', ..] if in_quotes => break,
                [b'\n', ..] => {
                    end += 1;
                    break;
                }
                [sign @ (b'$' | b'%'), again, b'{', ..] if sign == again => (char::from(sign), 2),
                [b'\\', ..] if in_quotes => escape(&rest[end + 1..]).ok_or_else(|| {
                    let start = self.position + end;
                    Error::syntax("Invalid escape", self.input.span(start, start + 2))
                        .detail(r#"The escapes are \n, \r, \t, \", \\, \uNNNN and \UNNNNNNNN."#)
                })?,
                _ => {
                    end += 1;
                    continue;
                }
            };
            decoded.push_str(&rest[copied..end]);
            decoded.push(character);
            end += length;
            copied = end;
        }
        self.seek(self.position + end);
        Ok(if copied == 0 { rest[..end].into() } else { (decoded + &rest[copied..end]).into() })
    }

    fn directive(&mut self) -> Result<Piece<'a>> {
        const EXPECTED: &str = "if, else, endif, for or endfor";
        let (keyword, span) = self.expect(Token::Name, EXPECTED)?;
        match keyword {
            "if" => self.expression().map(Piece::If),
            "for" => self.loop_head().map(|head| Piece::For(Box::new(head))),
            "else" => Ok(Piece::Keyword("else", span)),
            "endif" => Ok(Piece::Keyword("endif", span)),
            "endfor" => Ok(Piece::Keyword("endfor", span)),
            _ => Err(Error::syntax(format!("Expected {EXPECTED}"), span).detail("For a literal %{, write %%{.")),
        }
    }

    fn assemble(&mut self, mut pieces: Vec<Piece<'a>>, span: Span) -> Result<Expr> {
        // A template that is one interpolation and nothing else keeps the value's type.
        if let [Piece::Value(_)] = pieces[..]
            && let Some(Piece::Value(only)) = pieces.pop()
        {
            return Ok(Expr { kind: ExprKind::Parentheses(Box::new(only)), span });
        }
        let (parts, _) = self.parts(&mut pieces.into_iter(), &[], span)?;
        Ok(match &parts[..] {
            [] => Expr::string("", span),
            [Part::Text(text)] => Expr::string(text, span),
            _ => Expr { kind: ExprKind::Template(parts), span },
        })
    }

    /// The parts up to one of the keywords `until`, and that keyword.
    fn parts(
        &mut self,
        pieces: &mut std::vec::IntoIter<Piece<'a>>,
        until: &[&str],
        opening: Span,
    ) -> Result<(Box<[Part]>, &'static str)> {
        let mut parts = Vec::new();
        let mut text = String::new();
        loop {
            let piece = pieces.next();
            if !text.is_empty() && !matches!(piece, Some(Piece::Text(_))) {
                parts.push(Part::Text(std::mem::take(&mut text).into()));
            }
            let mut inner = |until: &[&str], opening| self.nested(|lexer| lexer.parts(pieces, until, opening));
            match piece {
                Some(Piece::Text(more)) => text.push_str(&more),
                Some(Piece::Value(value)) => parts.push(Part::Value(value)),
                Some(Piece::If(condition)) => {
                    let (then, keyword) = inner(&["else", "endif"], condition.span)?;
                    let otherwise = if keyword == "else" { inner(&["endif"], condition.span)?.0 } else { [].into() };
                    parts.push(Part::If { condition, then, otherwise });
                }
                Some(Piece::For(head)) => {
                    let (body, _) = inner(&["endfor"], head.collection.span)?;
                    parts.push(Part::For { head, body });
                }
                Some(Piece::Keyword(keyword, _)) if until.contains(&keyword) => return Ok((parts.into(), keyword)),
                Some(Piece::Keyword(keyword, span)) => {
                    return Err(Error::syntax(format!("This {keyword} has nothing to end"), span));
                }
                None => match until.last() {
                    Some(keyword) => return Err(Error::syntax(format!("The directive has no {keyword}"), opening)),
                    None => return Ok((parts.into(), "")),
                },
            }
        }
    }
}

/// The character that follows a backslash, and the length of the escape with that backslash.
fn escape(rest: &str) -> Option<(char, usize)> {
    let code = |length: usize| {
        let digits = rest.get(1..=length).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
        Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, length + 2))
    };
    match rest.chars().next()? {
        'n' => Some(('\n', 2)),
        'r' => Some(('\r', 2)),
        't' => Some(('\t', 2)),
        same @ ('"' | '\\') => Some((same, 2)),
        'u' => code(4),
        'U' => code(8),
        _ => None,
    }
}

/// Takes from each line the indent that all share. Blank lines neither count nor change.
fn remove_indent(pieces: &mut [Piece<'_>]) {
    let mut lines = Vec::new();
    let mut shared = usize::MAX;
    let mut starts_line = true;
    for piece in pieces {
        let Piece::Text(text) = piece else {
            shared = if std::mem::take(&mut starts_line) { 0 } else { shared };
            continue;
        };
        let ends_line = text.ends_with('\n');
        if std::mem::replace(&mut starts_line, ends_line) && !(ends_line && text.trim_start().is_empty()) {
            shared = shared.min(text.chars().take_while(|character| character.is_whitespace()).count());
            lines.push(text);
        }
    }
    for text in lines {
        let indent: usize = text.chars().take(shared).map(char::len_utf8).sum();
        match text {
            Cow::Borrowed(line) => *line = &line[indent..],
            Cow::Owned(line) => drop(line.drain(..indent)),
        }
    }
}
