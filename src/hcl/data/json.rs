//! Strict JSON. `serde_json` finds no repeated names and gives a value no position, so it only handles the strings.

use std::borrow::Cow;
use std::ops::Range;

use super::Broken;

/// `serde_json` holds a string three times over while it decodes it, so a whole file in one goes in pieces of this size.
const PIECE_BYTES: usize = 64 << 10;

/// Makes the caller's own kind of tree, from the leaves up. Each range is of bytes in the text.
pub trait Builder<'a> {
    type Node;
    type Member;

    fn scalar(&mut self, scalar: Scalar<'a>, range: Range<usize>) -> Result<Self::Node, Broken>;
    fn array(&mut self, items: Vec<Self::Node>, range: Range<usize>) -> Self::Node;
    fn member(&mut self, name: Cow<'a, str>, range: Range<usize>, value: Self::Node) -> Self::Member;
    fn object(&mut self, members: Vec<Self::Member>, range: Range<usize>) -> Self::Node;
}

pub enum Scalar<'a> {
    Null,
    Bool(bool),
    /// As typed.
    Number(&'a str),
    String(Cow<'a, str>),
}

pub fn parse<'a, B: Builder<'a>>(
    text: &'a str,
    nesting: usize,
    most_values: usize,
    builder: &mut B,
) -> Result<B::Node, Broken> {
    let mut parser = Parser { text, at: 0, values_left: most_values, builder };
    let root = parser.node(nesting)?;
    if parser.peek().is_some() { Err(parser.expected("the end of the text")) } else { Ok(root) }
}

pub fn is_number(text: &str) -> bool {
    let are_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
    [whole, fraction, exponent.strip_prefix(['+', '-']).unwrap_or(exponent)].into_iter().all(are_digits)
        && (whole == "0" || !whole.starts_with('0'))
}

struct Parser<'a, 'b, B> {
    text: &'a str,
    at: usize,
    values_left: usize,
    builder: &'b mut B,
}

impl<'a, B: Builder<'a>> Parser<'a, '_, B> {
    fn node(&mut self, depth_left: usize) -> Result<B::Node, Broken> {
        self.values_left = self.values_left.checked_sub(1).ok_or(Broken::TooLarge)?;
        let first = self.peek();
        let at = self.at;
        let scalar = match first {
            Some(b'{' | b'[') if depth_left == 0 => return Err(Broken::TooDeep { at }),
            Some(b'{') => {
                let members = self.list(b'}', |parser| parser.member(depth_left - 1))?;
                return Ok(self.builder.object(members, at..self.at));
            }
            Some(b'[') => {
                let items = self.list(b']', |parser| parser.node(depth_left - 1))?;
                return Ok(self.builder.array(items, at..self.at));
            }
            Some(b'"') => Scalar::String(self.string()?),
            _ => self.word()?,
        };
        self.builder.scalar(scalar, at..self.at)
    }

    fn list<T>(&mut self, close: u8, item: impl Fn(&mut Self) -> Result<T, Broken>) -> Result<Vec<T>, Broken> {
        self.at += 1;
        let mut items = Vec::new();
        while !self.take(close) {
            if !items.is_empty() {
                if !self.take(b',') {
                    return Err(self.expected(&format!("a comma or {}", char::from(close))));
                }
                let comma = self.at - 1;
                if self.peek() == Some(close) {
                    return Err(Broken::syntax(comma, "JSON allows no comma after the last item"));
                }
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn member(&mut self, depth_left: usize) -> Result<B::Member, Broken> {
        if self.peek() != Some(b'"') {
            return Err(self.expected("a name in double quotes"));
        }
        let at = self.at;
        let name = self.string()?;
        let range = at..self.at;
        if !self.take(b':') {
            return Err(self.expected("a colon"));
        }
        let value = self.node(depth_left)?;
        Ok(self.builder.member(name, range, value))
    }

    fn string(&mut self) -> Result<Cow<'a, str>, Broken> {
        let bytes = self.text.as_bytes();
        let start = self.at;
        let mut end = start + 1;
        let mut has_escapes = false;
        let mut pieces = Vec::new();
        let mut piece_start = end;
        loop {
            let Some(skipped) = bytes.get(end..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) else {
                self.refuse_controls(start..bytes.len())?;
                return Err(Broken::syntax(start, "this string is never closed"));
            };
            end += skipped;
            if bytes[end] == b'"' {
                break;
            }
            (end, has_escapes) = (end + 2, true);
            // A piece never ends within a `\u` escape, or between the two that make one character.
            if end - piece_start >= PIECE_BYTES && matches!(bytes.get(end - 1), Some(b'n' | b'"')) {
                pieces.push(std::mem::replace(&mut piece_start, end)..end);
            }
        }
        self.at = end + 1;
        if !has_escapes {
            self.refuse_controls(start..end)?;
            return Ok(Cow::Borrowed(&self.text[start + 1..end]));
        } else if pieces.is_empty() {
            return self.unescaped(&self.text[start..=end], start + 1..end).map(Cow::Owned);
        }
        let mut decoded = String::with_capacity(end - start);
        for piece in pieces.into_iter().chain(std::iter::once(piece_start..end)) {
            decoded += &self.unescaped(&["\"", &self.text[piece.clone()], "\""].concat(), piece)?;
        }
        Ok(Cow::Owned(decoded))
    }

    /// `quoted` is the text of `piece`, between quotes.
    fn unescaped(&self, quoted: &str, piece: Range<usize>) -> Result<String, Broken> {
        serde_json::from_str(quoted).or_else(|error| {
            self.refuse_controls(piece.clone())?;
            let at = piece.start - 1 + error.column().saturating_sub(1);
            Err(Broken::syntax(at, "invalid escape; a backslash is written \\\\"))
        })
    }

    fn refuse_controls(&self, range: Range<usize>) -> Result<(), Broken> {
        match self.text.as_bytes()[range.clone()].iter().position(|byte| *byte < b' ') {
            Some(at) => {
                Err(Broken::syntax(range.start + at, "a line break or tab in a string must be written \\n or \\t"))
            }
            None => Ok(()),
        }
    }

    fn word(&mut self) -> Result<Scalar<'a>, Broken> {
        let rest = &self.text[self.at..];
        let length = rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
        let value = match &rest[..length] {
            "null" => Scalar::Null,
            "true" => Scalar::Bool(true),
            "false" => Scalar::Bool(false),
            number if is_number(number) => Scalar::Number(number),
            "" => return Err(self.expected("a value")),
            _ => return Err(self.expected("a number, true, false, null, or text in double quotes")),
        };
        self.at += length;
        Ok(value)
    }

    /// The next byte that is not whitespace.
    fn peek(&mut self) -> Option<u8> {
        let bytes = self.text.as_bytes();
        while matches!(bytes.get(self.at), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.at += 1;
        }
        bytes.get(self.at).copied()
    }

    fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn expected(&self, wanted: &str) -> Broken {
        let hint = match self.text[self.at..].chars().next() {
            None => ", but the text ends",
            Some('/' | '#') => "; JSON has no comments",
            Some('\'' | '“' | '”') => "; JSON's quotes are straight and double",
            Some('\u{a0}') => ", and found a no-break space",
            Some(_) => "",
        };
        Broken::syntax(self.at, format!("expected {wanted}{hint}"))
    }
}
