//! Values, with nothing in them invisible and nothing that a terminal would obey.

use std::collections::VecDeque;
use std::fmt::Write;
use std::time::Duration;

use crate::model::Content;
use crate::planner::difference::{Difference, Extent, Field, Fields, Glyph, Row, Sign, cut_around_changes, pieces};

const LONGEST_WHOLE_LINE: usize = 400;
/// A change that lies further into a word than this is not found by eye.
const LONGEST_SEARCHED_WORD: usize = 24;
/// Of a binary value that is created or deleted, in which no row is more news than another.
const MOST_ROWS_OF_ONE_SIDE: usize = 8;
/// Past this a line diff settles for a longer answer that is still right.
const DIFF_PATIENCE: Duration = Duration::from_millis(200);

/// `text` on one line, with control, direction and zero-width characters spelled as escapes.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    text.chars().for_each(|character| push_printable(&mut out, character));
    out
}

pub fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(&text.replace('\\', "\\\\").replace('"', "\\\"")))
}

/// Returns whether a field of JSON or YAML changes.
pub(super) fn difference(out: &mut String, before: Option<&Content>, after: Option<&Content>) -> bool {
    let [old, new] = [before, after].map(|side| side.map(|content| &*content.bytes));
    let mut changes_a_field = false;
    if old != new {
        let difference = Difference::of(old, new, Extent::Brief, DIFF_PATIENCE);
        fields(out, &difference);
        one_line(out, &difference, Sign::Removed, old, new);
        rows(out, &difference, old, new);
        one_line(out, &difference, Sign::Added, new, old);
        changes_a_field = difference.changes_a_field();
    }
    let [old, new] = [before, after].map(|side| side.map(|content| content.flags));
    let _ = match (old, new) {
        (Some(old), Some(new)) if old != new => writeln!(out, "    ~ flags {old} -> {new}"),
        (None, Some(new @ 1..)) => writeln!(out, "    + flags {new}"),
        (Some(old @ 1..), None) => writeln!(out, "    - flags {old}"),
        _ => Ok(()),
    };
    changes_a_field
}

/// An output's JSON, on one line for each side.
pub(super) fn output(out: &mut String, before: Option<&str>, after: Option<&str>) {
    let [old, new] = [before, after].map(|side| side.map(str::as_bytes));
    let difference = Difference::of(old, new, Extent::Brief, DIFF_PATIENCE);
    for (sign, side, other) in [(Sign::Removed, old, new), (Sign::Added, new, old)] {
        if let Some(side) = side {
            let json = spell(&around_change(&difference, side, other), |_| None);
            let _ = writeln!(out, "    {} {json}", symbol(sign));
        }
    }
}

pub fn is_invisible(character: char) -> bool {
    character.is_control()
        || (character.is_whitespace() && character != ' ')
        || matches!(character, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

fn fields(out: &mut String, difference: &Difference<'_>) {
    let spelled = |text: &String, other: &Option<String>| {
        spell(&around_change(difference, text.as_bytes(), other.as_ref().map(String::as_bytes)), |_| None)
    };
    let changed = match &difference.fields {
        Some(Fields::Changed(changed)) => changed,
        Some(Fields::Same(words)) => return out.extend(["    (", words, ")\n"]),
        None => return,
    };
    for Field { path, before, after } in changed {
        let old = before.as_ref().map(|old| spelled(old, after));
        let new = after.as_ref().map(|new| spelled(new, before));
        let _ = match (spelled(path, &None), old, new) {
            (path, Some(old), Some(new)) => writeln!(out, "    ~ {path}: {old} -> {new}"),
            (path, Some(old), None) => writeln!(out, "    - {path}: {old}"),
            (path, None, new) => writeln!(out, "    + {path}: {}", new.unwrap_or_default()),
        };
    }
}

/// A value of one line is quoted whole, with whatever whitespace follows the line.
fn one_line(out: &mut String, difference: &Difference<'_>, sign: Sign, side: Option<&[u8]>, other: Option<&[u8]>) {
    let is_binary = difference.rows.iter().any(|row| matches!(row, Row::Binary { sign: of, .. } if *of == sign));
    if !difference.has_lines
        && !is_binary
        && let Some(side) = side
    {
        let escape = |character| matches!(character, '"' | '\\').then(|| format!("\\{character}"));
        let text = spell(&around_change(difference, side, other), escape);
        let _ = writeln!(out, "    {} \"{text}\"", symbol(sign));
        if sign == Sign::Added {
            point_at_change(out, difference, side, other);
        }
    }
}

fn rows(out: &mut String, difference: &Difference<'_>, old: Option<&[u8]>, new: Option<&[u8]>) {
    let rows = &difference.rows[..];
    let counterparts = counterparts(rows);
    let is_one_sided = old.is_none() || new.is_none();
    let [old, new] = [old, new].map(Option::unwrap_or_default);
    let ends_differ = !old.is_empty() && !new.is_empty() && old.ends_with(b"\n") != new.ends_with(b"\n");
    for (index, row) in rows.iter().enumerate() {
        let _ = match *row {
            Row::Binary { sign, length } => writeln!(out, "    {} binary, {length} bytes", symbol(sign)),
            Row::Bytes { sign, .. } if is_one_sided && index > MOST_ROWS_OF_ONE_SIDE => {
                return out.extend(["    ", symbol(sign), " …\n"]);
            }
            Row::Bytes { sign, offset, bytes, .. } => {
                writeln!(out, "    {} {offset:08x}  {}", symbol(sign), in_hex(bytes))
            }
            Row::Line { .. } | Row::Gap { .. } if !difference.has_lines => Ok(()),
            Row::Gap { respaced, .. } => {
                if respaced > 0 {
                    let _ = writeln!(out, "      ({respaced} lines {})", difference.respacing_in_words());
                }
                match rows.get(index + 1) {
                    Some(Row::Line { numbers: [a, b], .. }) => {
                        writeln!(out, "    @ line {}", b.or(*a).unwrap_or(0) + 1)
                    }
                    _ => Ok(()),
                }
            }
            Row::Line { sign, text, .. } => {
                let line = text.strip_suffix(b"\n");
                let other = counterparts[index].map(|other| other.strip_suffix(b"\n").unwrap_or(other));
                let glyphs = around_change(difference, line.unwrap_or(text), other);
                let _ = writeln!(out, "    {} | {}", symbol(sign), with_visible_end(&glyphs));
                if sign == Sign::Added {
                    point_at_change(out, difference, line.unwrap_or(text), other);
                }
                if line.is_none() && sign != Sign::Kept && ends_differ {
                    out.push_str("      (no newline at the end)\n");
                }
                Ok(())
            }
        };
    }
}

fn in_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
}

fn symbol(sign: Sign) -> &'static str {
    match sign {
        Sign::Kept => " ",
        Sign::Removed => "-",
        Sign::Added => "+",
    }
}

/// For each row, the line that replaces it or that it replaces: the first removed one goes with the first added one.
fn counterparts<'a>(rows: &[Row<'a>]) -> Vec<Option<&'a [u8]>> {
    let mut counterparts = vec![None; rows.len()];
    let mut removed = VecDeque::new();
    let mut is_adding = false;
    for (index, row) in rows.iter().enumerate() {
        match *row {
            Row::Line { sign: Sign::Removed, text, .. } => {
                if std::mem::take(&mut is_adding) {
                    removed.clear();
                }
                removed.push_back((index, text));
            }
            Row::Line { sign: Sign::Added, text, .. } => {
                is_adding = true;
                if let Some((replaced, old)) = removed.pop_front() {
                    counterparts[replaced] = Some(text);
                    counterparts[index] = Some(old);
                }
            }
            _ => removed.clear(),
        }
    }
    counterparts
}

/// A long line without most of what it shares with `other`.
fn around_change(difference: &Difference<'_>, line: &[u8], other: Option<&[u8]>) -> Vec<Glyph> {
    let glyphs = difference.spelling.glyphs(line);
    let Some(other) = other.filter(|other| glyphs.len() > LONGEST_WHOLE_LINE && *other != line) else { return glyphs };
    let [mut own, _] = pieces(&glyphs, &difference.spelling.glyphs(other), DIFF_PATIENCE);
    cut_around_changes(&mut own);
    own.into_iter().flat_map(|(_, glyphs)| glyphs).collect()
}

/// Text has no marks, so it says where a long word starts to differ, and how.
fn point_at_change(out: &mut String, difference: &Difference<'_>, line: &[u8], other: Option<&[u8]>) {
    let Some(other) = other else { return };
    if line.len() <= LONGEST_SEARCHED_WORD {
        return;
    }
    let [old, new] = [other, line].map(|side| difference.spelling.glyphs(side));
    let start = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
    let is_in_word = |glyph: &&Glyph| matches!(glyph, Glyph::Character(character) if character.is_alphanumeric());
    if new[..start].iter().rev().take_while(is_in_word).count() > LONGEST_SEARCHED_WORD && old != new {
        let [old, new] = [old, new].map(|side| spell(&side[start..side.len().min(start + 8)], |_| None));
        let _ = writeln!(out, "      (from character {}: \"{old}\" becomes \"{new}\")", start + 1);
    }
}

/// `special` may give another spelling for a character.
fn spell(glyphs: &[Glyph], special: impl Fn(char) -> Option<String>) -> String {
    let mut out = String::with_capacity(glyphs.len());
    for glyph in glyphs {
        match *glyph {
            Glyph::Character(character) => match special(character) {
                Some(spelling) => out += &spelling,
                None => push_printable(&mut out, character),
            },
            Glyph::Spelled(character) => out.extend(character.escape_unicode()),
            Glyph::Byte(byte) => out += &format!("\\x{byte:02x}"),
        }
    }
    out
}

fn push_printable(out: &mut String, character: char) {
    match character {
        '\n' | '\r' | '\t' => out.extend(character.escape_default()),
        _ if is_invisible(character) => out.extend(character.escape_unicode()),
        _ => out.push(character),
    }
}

fn with_visible_end(line: &[Glyph]) -> String {
    let is_blank = |glyph: &Glyph| matches!(glyph, Glyph::Character(character) if character.is_whitespace());
    let (body, end) = line.split_at(line.iter().rposition(|glyph| !is_blank(glyph)).map_or(0, |last| last + 1));
    spell(body, |_| None) + &spell(end, |character| (character == ' ').then(|| "·".to_owned()))
}
