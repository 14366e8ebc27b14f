//! How one value becomes another: by line, by word within a line, and with its whitespace in sight.

use std::time::Instant;

use maud::{Markup, html};
use similar::{ChangeTag, DiffOp, TextDiff};

use super::count;
use crate::model::Content;
use crate::planner::text::is_invisible;

const CONTEXT_LINES: usize = 3;
/// What is kept, in characters, at each end of a long stretch that a line has on both sides.
const CONTEXT_CHARACTERS: usize = 80;

/// How much of a long value is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Start,
    Whole,
}

pub struct Difference {
    pub markup: Markup,
    pub is_cut_short: bool,
}

enum Row {
    Line(Line),
    /// Lines that are the same on both sides.
    Gap(usize),
    /// Words about the value, in place of its text.
    Note(ChangeTag, String),
}

struct Line {
    tag: ChangeTag,
    numbers: [Option<usize>; 2],
    /// Stretches of the line, and whether each differs from the other side.
    pieces: Vec<(bool, String)>,
}

/// After `deadline`, a diff settles for a coarser answer that is still right.
pub fn difference(before: Option<&Content>, after: Option<&Content>, extent: Extent, deadline: Instant) -> Difference {
    let [old, new] = [before, after].map(|side| side.and_then(Content::text).unwrap_or_default());
    let has_lines = [old, new].iter().any(|text| text.trim_end().contains('\n'));
    let mut rows = Vec::new();
    if before.map(|content| &content.bytes) != after.map(|content| &content.bytes) {
        rows.extend(before.and_then(describe).map(|words| Row::Note(ChangeTag::Delete, words)));
        rows.extend(text_rows(old, new, deadline));
        rows.extend(after.and_then(describe).map(|words| Row::Note(ChangeTag::Insert, words)));
    }
    let [old_flags, new_flags] = [before, after].map(|side| side.map(|content| content.flags));
    if old_flags.unwrap_or(0) != new_flags.unwrap_or(0) {
        rows.extend(old_flags.map(|flags| Row::Note(ChangeTag::Delete, format!("flags {flags}"))));
        rows.extend(new_flags.map(|flags| Row::Note(ChangeTag::Insert, format!("flags {flags}"))));
    }
    let is_cut_short = extent == Extent::Start && cut(&mut rows);
    let markup = html! {
        @if !rows.is_empty() { .diff.numbered[has_lines] { @for row in &rows { (row.render(has_lines)) } } }
    };
    Difference { markup, is_cut_short }
}

/// For a value that has no text to show.
fn describe(content: &Content) -> Option<String> {
    let bytes = &content.bytes;
    match content.text() {
        Some("") => Some("empty".to_owned()),
        Some(_) => None,
        None => {
            let (start, digest) = (hex::encode(&bytes[..bytes.len().min(16)]), blake3::hash(bytes).to_hex());
            let rest = if bytes.len() > 16 { format!("…, BLAKE3 {}", &digest[..12]) } else { String::new() };
            Some(format!("binary, {}: {start}{rest}", count(bytes.len(), "byte")))
        }
    }
}

fn text_rows(old: &str, new: &str, deadline: Instant) -> Vec<Row> {
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().deadline(deadline).diff_slices(&old, &new);
    let (mut rows, mut shown) = (Vec::new(), 0);
    for operation in diff.grouped_ops(CONTEXT_LINES).into_iter().flatten() {
        let (removed, added) = (operation.old_range(), operation.new_range());
        rows.extend((removed.start > shown).then(|| Row::Gap(removed.start - shown)));
        shown = shown.max(removed.end);
        let plain = |tag, numbers, text: &str| Line { tag, numbers, pieces: vec![(false, text.to_owned())] };
        if let DiffOp::Equal { .. } = operation {
            rows.extend(
                removed.zip(added).map(|(a, b)| Row::Line(plain(ChangeTag::Equal, [Some(a), Some(b)], old[a]))),
            );
            continue;
        }
        let mut gone: Vec<Line> = removed.clone().map(|a| plain(ChangeTag::Delete, [Some(a), None], old[a])).collect();
        let mut come: Vec<Line> = added.clone().map(|b| plain(ChangeTag::Insert, [None, Some(b)], new[b])).collect();
        for ((gone, come), (a, b)) in gone.iter_mut().zip(&mut come).zip(removed.zip(added)) {
            [gone.pieces, come.pieces] = word_pieces(old[a], new[b], deadline);
        }
        rows.extend(gone.into_iter().chain(come).map(Row::Line));
    }
    rows.extend((old.len() > shown && !rows.is_empty()).then(|| Row::Gap(old.len() - shown)));
    rows
}

fn word_pieces(old: &str, new: &str, deadline: Instant) -> [Vec<(bool, String)>; 2] {
    let (old, new) = (words(old), words(new));
    let diff = TextDiff::configure().deadline(deadline).diff_slices(&old, &new);
    let mut sides = [Vec::new(), Vec::new()];
    for operation in diff.ops() {
        let differs = !matches!(operation, DiffOp::Equal { .. });
        for (side, words) in sides.iter_mut().zip([&old[operation.old_range()], &new[operation.new_range()]]) {
            side.extend((!words.is_empty()).then(|| (differs, words.concat())));
        }
    }
    sides
}

/// Runs of letters and digits, and each other character alone, so that one number of an address or a version stands out.
fn words(text: &str) -> Vec<&str> {
    let (mut words, mut rest) = (Vec::new(), text);
    while let Some(first) = rest.chars().next() {
        let end = rest.find(|c: char| !c.is_alphanumeric()).unwrap_or(rest.len()).max(first.len_utf8());
        words.push(&rest[..end]);
        rest = &rest[end..];
    }
    words
}

/// Shortens the rows to what a list of changes has room for. Returns whether anything went.
fn cut(rows: &mut Vec<Row>) -> bool {
    const MOST_ROWS: usize = 40;
    const MOST_CHARACTERS: usize = 600;
    let mut has_cut = rows.len() > MOST_ROWS;
    rows.truncate(MOST_ROWS);
    for row in rows {
        let Row::Line(Line { pieces, .. }) = row else { continue };
        let (mut room, has_several) = (MOST_CHARACTERS, pieces.len() > 1);
        for (differs, text) in pieces {
            let mut characters: Vec<char> = text.chars().collect();
            if has_several && !*differs && characters.len() > 3 * CONTEXT_CHARACTERS {
                characters.splice(CONTEXT_CHARACTERS..characters.len() - CONTEXT_CHARACTERS, ['…']);
                has_cut = true;
            }
            if characters.len() > room {
                characters.splice(room.., (room > 0).then_some('…'));
                has_cut = true;
            }
            room = room.saturating_sub(characters.len());
            *text = characters.into_iter().collect();
        }
    }
    has_cut
}

impl Row {
    fn render(&self, has_lines: bool) -> Markup {
        let (tag, numbers, text) = match self {
            Self::Gap(lines) => return html! { .gap { (count(*lines, "unchanged line")) } },
            Self::Note(tag, words) => (*tag, [None; 2], html! { span.aside { (words) } }),
            Self::Line(line) => (line.tag, line.numbers, line.render(has_lines)),
        };
        let (class, sign) = match tag {
            ChangeTag::Delete => ("removed", "−"),
            ChangeTag::Insert => ("added", "+"),
            ChangeTag::Equal => ("kept", ""),
        };
        html! {
            .line.(class) {
                @if has_lines {
                    @for index in numbers { span.line-number aria-hidden="true" { @if let Some(index) = index { (index + 1) } } }
                }
                span.sign { (sign) }
                span.text { (text) }
            }
        }
    }
}

impl Line {
    /// Whitespace is drawn where it could be missed: at the end of a line, at the start of a value, and where it is
    /// all that changes.
    fn render(&self, has_lines: bool) -> Markup {
        let whole: String = self.pieces.iter().map(|(_, text)| text.as_str()).collect();
        let start = if has_lines { 0 } else { whole.len() - whole.trim_start().len() };
        let body = start..whole.trim_end().len();
        let mut offset = 0;
        html! {
            @for (differs, text) in self.pieces.iter().filter(|(_, text)| !text.is_empty()) {
                @let is_blank = *differs && text.trim().is_empty();
                @let drawn = spell_out(text, |at, character| match character {
                    '\n' => *differs || !has_lines,
                    _ => is_blank || !body.contains(&(offset + at)),
                });
                @if *differs { mark { (drawn) } } @else { (drawn) }
                @let () = offset += text.len();
            }
        }
    }
}

fn spell_out(text: &str, is_drawn: impl Fn(usize, char) -> bool) -> Markup {
    let is_special = |character: char| character == ' ' || is_invisible(character);
    let mut offset = 0;
    html! {
        @for run in text.split_inclusive(is_special) {
            @let plain = run.strip_suffix(is_special).unwrap_or(run);
            (plain)
            @if let Some(character) = run[plain.len()..].chars().next() {
                @match (character, is_drawn(offset + plain.len(), character)) {
                    ('\n', false) => {}
                    (' ' | '\t', false) => (character),
                    (' ', true) => span.blank title="space" { "·" },
                    ('\t', true) => span.blank title="tab" { "→" },
                    ('\n', true) => span.blank title="newline" { "↵" },
                    _ => span.escape { (character.escape_default()) },
                }
            }
            @let () = offset += run.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// A row a line, with what is marked in brackets.
    fn shown(before: &[u8], after: &[u8]) -> String {
        let [before, after] = [before, after].map(|bytes| Content::new(bytes, 0));
        let deadline = Instant::now() + Duration::from_secs(60);
        let page = difference(Some(&before), Some(&after), Extent::Start, deadline).markup.into_string();
        let page = page.replace("<mark>", "[").replace("</mark>", "]").replace("</div>", "\n");
        let tags = regex::Regex::new(r#"<span class="line-number"[^>]*>\d*|<[^>]*>"#).unwrap();
        tags.replace_all(&page, "").trim_end().to_owned()
    }

    #[test]
    fn what_differs_is_marked_and_nothing_is_invisible() {
        let cases: [(&[u8], &[u8], &str); 8] = [
            (b"10.0.0.9", b"10.0.0.15", "−10.0.0.[9]\n+10.0.0.[15]"),
            (b"on", b"on\n", "−on\n+on[↵]"),
            (b" a b", b" a  b\t", "−·a b\n+·a [·]b[→]"),
            (b"", b"<b>", "−empty\n+&lt;b&gt;"),
            (b"\xff\x00", b"a", "−binary, 2 bytes: ff00\n+a"),
            (b"a", "a\u{202e}\x1b".as_bytes(), "−a\n+a[\\u{202e}\\u{1b}]"),
            (b"a\nb\n", b"a\r\nb", "−a\n−b[↵]\n+a[\\r]\n+b"),
            (b"1\n2\n3\n4\n5\n6\n", b"1\n2\n3\n4\n5\nsix\n", "2 unchanged lines\n3\n4\n5\n−[6]\n+[six]"),
        ];
        for (before, after, expected) in cases {
            assert_eq!(shown(before, after), expected);
        }
    }

    #[test]
    fn a_change_deep_in_a_long_line_stays_in_sight() {
        let [before, after] = ["old", "new"].map(|word| format!("{0}{word} {0}", "filler ".repeat(5000)));
        let shown = shown(before.as_bytes(), after.as_bytes());
        assert!(shown.contains("[old]") && shown.contains("[new]") && shown.len() < 1500, "{shown}");
    }
}
