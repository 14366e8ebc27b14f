//! Values, with nothing in them invisible and nothing that a terminal would obey.

use std::fmt::Write;
use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use crate::model::Content;

const CONTEXT_LINES: usize = 3;
/// Past this a line diff settles for a longer answer that is still right.
const DIFF_PATIENCE: Duration = Duration::from_millis(200);

/// `text` on one line, with control, direction and zero-width characters spelled as escapes.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\r' | '\t' => out.extend(character.escape_default()),
            _ if is_invisible(character) => out.extend(character.escape_unicode()),
            _ => out.push(character),
        }
    }
    out
}

pub fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(&text.replace('\\', "\\\\").replace('"', "\\\"")))
}

pub(super) fn difference(out: &mut String, before: Option<&Content>, after: Option<&Content>) {
    let [old, new] = [before, after].map(|side| side.map_or(Some(""), Content::text));
    match old.zip(new) {
        _ if before.map(|content| &content.bytes) == after.map(|content| &content.bytes) => {}
        Some((old, new)) if has_lines(old) || has_lines(new) => line_diff(out, old, new),
        _ => {
            for (sign, content) in [('-', before), ('+', after)] {
                if let Some(content) = content {
                    let _ = writeln!(out, "    {sign} {}", one_line(content));
                }
            }
        }
    }
    let [old, new] = [before, after].map(|side| side.map(|content| content.flags));
    let _ = match (old, new) {
        (Some(old), Some(new)) if old != new => writeln!(out, "    ~ flags {old} -> {new}"),
        (None, Some(new @ 1..)) => writeln!(out, "    + flags {new}"),
        (Some(old @ 1..), None) => writeln!(out, "    - flags {old}"),
        _ => Ok(()),
    };
}

pub fn is_invisible(character: char) -> bool {
    character.is_control()
        || (character.is_whitespace() && character != ' ')
        || matches!(character, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

fn has_lines(text: &str) -> bool {
    text.trim_end().contains('\n')
}

fn one_line(content: &Content) -> String {
    if let Some(text) = content.text() {
        return quoted(text);
    }
    let start = &content.bytes[..content.bytes.len().min(32)];
    let more = if start.len() < content.bytes.len() { "…" } else { "" };
    format!("binary, {} bytes: {}{more}", content.bytes.len(), hex::encode(start))
}

fn line_diff(out: &mut String, old: &str, new: &str) {
    let [old_lines, new_lines] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(DIFF_PATIENCE).diff_slices(&old_lines, &new_lines);
    for hunk in diff.grouped_ops(CONTEXT_LINES) {
        if let Some(start) = hunk.first().map(|first| first.new_range().start).filter(|start| *start > 0) {
            let _ = writeln!(out, "    @ line {}", start + 1);
        }
        for line in hunk.iter().flat_map(|operation| diff.iter_changes(operation)) {
            let sign = match line.tag() {
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
                ChangeTag::Equal => ' ',
            };
            let text = line.value().strip_suffix('\n');
            let _ = writeln!(out, "    {sign} | {}", with_visible_end(text.unwrap_or(line.value())));
            if text.is_none()
                && sign != ' '
                && old.ends_with('\n') != new.ends_with('\n')
                && !old.is_empty()
                && !new.is_empty()
            {
                out.push_str("      (no newline at the end)\n");
            }
        }
    }
}

fn with_visible_end(line: &str) -> String {
    let body = line.trim_end();
    printable(body) + &printable(&line[body.len()..]).replace(' ', "·")
}
