//! Java's properties format. The `java-properties` crate refuses the `\uD83D\uDE00` pairs that Java's own tools write.

use std::borrow::Cow;

use super::{Broken, Member, Node, Parsed, Value, object};

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

/// An object of strings. Lines must end in `\n` alone.
pub fn parse(text: &str) -> Result<Parsed<'_>, Broken> {
    Ok(document(sections(text)?.concat()))
}

/// As Spring reads it, to which a line `#---` or `!---` starts another document, unless it is part of a comment.
pub fn parse_all(text: &str) -> Result<Vec<Parsed<'_>>, Broken> {
    Ok(sections(text)?.into_iter().filter(|members| !members.is_empty()).map(document).collect())
}

fn document(members: Vec<Member<'_>>) -> Parsed<'_> {
    let mut repeated = Vec::new();
    Parsed { root: Node { at: 0, value: object(members, &mut repeated) }, repeated }
}

fn sections(text: &str) -> Result<Vec<Vec<Member<'_>>>, Broken> {
    let mut sections = Vec::new();
    let mut members = Vec::new();
    let mut lines = text.split('\n').scan(0, |next, line| {
        let trimmed = line.trim_start_matches(BLANKS);
        *next += line.len() + 1;
        Some((*next - 1 - trimmed.len(), trimmed))
    });
    // The character that opened the line before, if that was a comment.
    let mut comment_above = None;
    while let Some((at, first)) = lines.next() {
        if let Some(opener) = first.chars().next().filter(|opener| matches!(opener, '#' | '!')) {
            let is_indented = at > 0 && !text[..at].ends_with('\n');
            let is_separator = first[1..].trim_end_matches(BLANKS) == "---" && !is_indented;
            if is_separator && comment_above != Some(opener) {
                if !members.is_empty() {
                    sections.push(std::mem::take(&mut members));
                }
                continue;
            }
            // A comment before a document's first property undoes the separator, even after blank lines.
            if members.is_empty() {
                members = sections.pop().unwrap_or_default();
            }
            comment_above = Some(opener);
            continue;
        }
        comment_above = None;
        if first.is_empty() {
            continue;
        }
        let mut line = String::new();
        let mut part = first;
        while part.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1 {
            line.push_str(&part[..part.len() - 1]);
            part = lines.next().map_or("", |(_, next)| next);
        }
        line.push_str(part);

        let (name, value) = split(&line);
        let unescaped = |text| unescape(text).map(Cow::Owned).ok_or_else(|| Broken::syntax(at, BAD_ESCAPE));
        members.push(Member { name: unescaped(name)?, at, node: Node { at, value: Value::String(unescaped(value)?) } });
    }
    sections.push(members);
    Ok(sections)
}

const BAD_ESCAPE: &str = "\\u must be followed by four hex digits that name a character; a backslash is written \\\\";

fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|character| {
        let ends_name = !escaped && (BLANKS.contains(&character) || matches!(character, '=' | ':'));
        escaped = !escaped && character == '\\';
        ends_name
    });
    let (name, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANKS);
    (name, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS))
}

fn unescape(text: &str) -> Option<String> {
    let mut units = Vec::with_capacity(text.len());
    let mut rest = text.chars();
    while let Some(next) = rest.next() {
        let character = match (next == '\\').then(|| rest.next()).flatten() {
            None => next,
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            Some('u') => {
                let unit = (0..4).try_fold(0, |unit, _| Some(unit * 16 + rest.next()?.to_digit(16)?))?;
                units.push(u16::try_from(unit).ok()?);
                continue;
            }
            Some(other) => other,
        };
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}
