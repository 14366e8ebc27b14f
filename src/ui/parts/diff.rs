//! Draws how one value becomes another: with the words that differ marked, and its whitespace in sight.

use std::time::Instant;

use maud::{Markup, html};

use super::count;
use crate::model::Content;
use crate::planner::difference::{
    Difference, Extent, Field, Fields, Glyph, Pieces, Row, Sign, Spelling, cut_around_changes, pieces,
};
use crate::planner::text::is_invisible;

/// What a list of changes has room for, of each change.
const MOST_ROWS: usize = 48;
const MOST_FIELDS: usize = 12;
const MOST_GLYPHS: usize = 600;
/// Of lines in a row that are all removed or all added, so that they leave room for the other side and later changes.
const LONGEST_RUN: usize = 10;

pub struct Drawn {
    pub markup: Markup,
    pub is_cut_short: bool,
    pub changes_a_field: bool,
}

struct Drawing<'a> {
    spelling: &'a Spelling,
    /// What is said of lines that were indented anew, and are left out.
    respacing: &'static str,
    has_lines: bool,
    is_brief: bool,
    deadline: Instant,
    is_cut_short: bool,
}

/// After `deadline`, a diff settles for a coarser answer that is still right.
pub fn difference(before: Option<&Content>, after: Option<&Content>, extent: Extent, deadline: Instant) -> Drawn {
    let [old, new] = [before, after].map(|side| side.map(|content| &*content.bytes));
    let difference = Difference::of(old, new, extent, deadline.saturating_duration_since(Instant::now()));
    let changes_a_field = difference.changes_a_field();
    let respacing = difference.respacing_in_words();
    let Difference { fields, rows, has_lines, spelling, .. } = difference;
    let is_brief = extent == Extent::Brief;
    let mut drawing =
        Drawing { spelling: &spelling, respacing, has_lines: false, is_brief, deadline, is_cut_short: false };
    let fields = fields.map(|fields| drawing.fields(&fields));
    drawing.has_lines = has_lines;
    let [old_flags, new_flags] = [before, after].map(|side| side.map(|content| content.flags));
    let markup = html! {
        @if let Some(fields) = fields { (fields) }
        .diff.numbered[has_lines] {
            @if old != new && old.is_some_and(<[u8]>::is_empty) { (drawing.note(Sign::Removed, "empty")) }
            (drawing.rows(&rows))
            @if old != new && new.is_some_and(<[u8]>::is_empty) { (drawing.note(Sign::Added, "empty")) }
            @if old_flags.unwrap_or(0) != new_flags.unwrap_or(0) {
                @for (sign, flags) in [(Sign::Removed, old_flags), (Sign::Added, new_flags)] {
                    @if let Some(flags) = flags { (drawing.note(sign, &format!("flags {flags}"))) }
                }
            }
        }
    };
    Drawn { markup, is_cut_short: drawing.is_cut_short, changes_a_field }
}

impl Drawing<'_> {
    fn fields(&mut self, fields: &Fields) -> Markup {
        let changed = match fields {
            Fields::Same(words) => return html! { p.remark.fields { "No field differs: " b { (words) } "." } },
            Fields::Changed(changed) => changed,
        };
        let shown = self.room_for(changed.len(), MOST_FIELDS);
        html! {
            p.remark { (count(changed.len(), "field")) @if changed.len() == 1 { " differs" } @else { " differ" } }
            .diff.fields {
                @for Field { path, before, after } in &changed[..shown] {
                    @let pieces = self.pair([before, after].map(|side| side.as_ref().map(String::as_bytes)));
                    @for ((sign, side), mut pieces) in [(Sign::Removed, before), (Sign::Added, after)].into_iter().zip(pieces) {
                        @if side.is_some() {
                            @let () = pieces.insert(0, (false, self.spelling.glyphs(format!("{path}: ").as_bytes())));
                            (self.row(sign, [None; 2], self.text(&pieces)))
                        }
                    }
                }
                @if shown < changed.len() { .gap { (count(changed.len() - shown, "more field")) } }
            }
        }
    }

    fn rows(&mut self, rows: &[Row<'_>]) -> Markup {
        let runs: Vec<&[Row<'_>]> =
            rows.chunk_by(|a, b| changed_line(a).is_some() && changed_line(a) == changed_line(b)).collect();
        let longest = if runs.len() > 1 && rows.len() > MOST_ROWS { LONGEST_RUN } else { MOST_ROWS };
        let mut drawn = Vec::new();
        let mut index = 0;
        while index < runs.len() && !(self.is_brief && drawn.len() >= MOST_ROWS) {
            let next = runs.get(index + 1).copied().unwrap_or_default();
            match (changed_line(&runs[index][0]), next.first().and_then(changed_line)) {
                (Some(Sign::Removed), Some(Sign::Added)) => {
                    drawn.extend(self.replacement([runs[index], next], longest));
                    index += 1;
                }
                (Some(Sign::Removed), _) => drawn.extend(self.replacement([runs[index], &[]], longest)),
                (Some(_), _) => drawn.extend(self.replacement([&[], runs[index]], longest)),
                (None, _) => drawn.push(self.other_row(&runs[index][0])),
            }
            index += 1;
        }
        let is_change = |row: &&Row<'_>| changed_line(row).is_some() || matches!(row, Row::Bytes { .. });
        let left = runs[index..].iter().copied().flatten().filter(is_change).count();
        self.is_cut_short |= left > 0;
        html! { @for row in drawn { (row) } @if left > 0 { .gap { (count(left, "more changed row")) } } }
    }

    /// Lines that are removed, and then those that are added in their place.
    fn replacement(&mut self, sides: [&[Row<'_>]; 2], longest: usize) -> Vec<Markup> {
        let shown = sides.map(|side| &side[..self.room_for(side.len(), longest)]);
        let mut drawn = [Vec::new(), Vec::new()];
        for index in 0..shown[0].len().max(shown[1].len()) {
            let lines = shown.map(|side| match side.get(index) {
                Some(&Row::Line { sign, numbers, text }) => Some((sign, numbers, text)),
                _ => None,
            });
            let pieces = self.pair(lines.map(|line| Some(line?.2)));
            for ((drawn, line), pieces) in drawn.iter_mut().zip(lines).zip(pieces) {
                drawn.extend(line.map(|(sign, numbers, _)| self.row(sign, numbers, self.text(&pieces))));
            }
        }
        for (side, noun) in [(0, "more removed line"), (1, "more added line")] {
            let left = sides[side].len() - shown[side].len();
            drawn[side].extend((left > 0).then(|| html! { .gap { (count(left, noun)) } }));
        }
        drawn.concat()
    }

    fn other_row(&mut self, row: &Row<'_>) -> Markup {
        match *row {
            Row::Line { sign, numbers, text } => {
                let [pieces, _] = self.pair([Some(text), None]);
                self.row(sign, numbers, self.text(&pieces))
            }
            Row::Gap { lines, respaced: 0 } => html! { .gap { (count(lines, "unchanged line")) } },
            Row::Gap { lines, .. } => {
                self.is_cut_short = true;
                html! { .gap { (count(lines, "line")) " " (self.respacing) } }
            }
            Row::Binary { sign, length } => self.note(sign, &format!("binary, {}", count(length, "byte"))),
            Row::Bytes { sign, offset, bytes, changed } => {
                let text = html! {
                    span.offset title={ "Byte " (offset) } { (format!("{offset:08x}")) }
                    @for (index, byte) in bytes.iter().enumerate() {
                        " "
                        @if changed >> index & 1 == 0 { (format!("{byte:02x}")) }
                        @else { mark { (format!("{byte:02x}")) } }
                    }
                };
                self.row(sign, [None; 2], text)
            }
        }
    }

    /// A line and the one that takes its place, with the words that differ marked.
    fn pair(&mut self, lines: [Option<&[u8]>; 2]) -> [Pieces; 2] {
        let is_pair = lines[0] != lines[1] && lines.iter().all(Option::is_some);
        let mut sides = match lines.map(|line| line.map(|line| self.spelling.glyphs(line))) {
            [Some(old), Some(new)] => pieces(&old, &new, self.deadline.saturating_duration_since(Instant::now())),
            alone => alone.map(|line| Vec::from_iter(line.map(|glyphs| (false, glyphs)))),
        };
        if self.is_brief {
            for pieces in &mut sides {
                self.is_cut_short |= is_pair && cut_around_changes(pieces);
                self.is_cut_short |= cut_at_end(pieces);
            }
        }
        sides
    }

    fn room_for(&mut self, count: usize, most: usize) -> usize {
        self.is_cut_short |= self.is_brief && count > most;
        if self.is_brief { count.min(most) } else { count }
    }

    fn note(&self, sign: Sign, words: &str) -> Markup {
        self.row(sign, [None; 2], html! { span.aside { (words) } })
    }

    fn row(&self, sign: Sign, numbers: [Option<usize>; 2], text: Markup) -> Markup {
        let (class, sign) = match sign {
            Sign::Removed => ("removed", "−"),
            Sign::Added => ("added", "+"),
            Sign::Kept => ("kept", ""),
        };
        html! {
            .line.(class) {
                @if self.has_lines {
                    @for index in numbers { span.line-number aria-hidden="true" { @if let Some(index) = index { (index + 1) } } }
                }
                span.sign { (sign) }
                span.text { (text) }
            }
        }
    }

    /// Whitespace is drawn where it could be missed: at the end of a line, at the start of a value, and where it is
    /// all that changes.
    fn text(&self, pieces: &Pieces) -> Markup {
        let is_blank = |glyph: &Glyph| matches!(glyph, Glyph::Character(character) if character.is_whitespace());
        let all = || pieces.iter().flat_map(|(_, glyphs)| glyphs);
        let start = if self.has_lines { 0 } else { all().take_while(|glyph| is_blank(glyph)).count() };
        let body = start..all().count() - all().rev().take_while(|glyph| is_blank(glyph)).count();
        let mut offset = 0;
        html! {
            @for (differs, glyphs) in pieces.iter().filter(|(_, glyphs)| !glyphs.is_empty()) {
                @let is_all_that_changes = *differs && glyphs.iter().all(is_blank);
                @let drawn = spell_out(glyphs, |at, character| match character {
                    '\n' => *differs || !self.has_lines,
                    _ => is_all_that_changes || !body.contains(&(offset + at)),
                });
                @if *differs { mark { (drawn) } } @else { (drawn) }
                @let () = offset += glyphs.len();
            }
        }
    }
}

fn changed_line(row: &Row<'_>) -> Option<Sign> {
    if let Row::Line { sign: sign @ (Sign::Removed | Sign::Added), .. } = row { Some(*sign) } else { None }
}

/// Cuts a line that is still too long at its end. Returns whether anything went.
fn cut_at_end(pieces: &mut Pieces) -> bool {
    let mut room = MOST_GLYPHS;
    let mut has_cut = false;
    for (_, glyphs) in pieces {
        if glyphs.len() > room {
            glyphs.splice(room.., (room > 0).then_some(Glyph::Character('…')));
            has_cut = true;
        }
        room = room.saturating_sub(glyphs.len());
    }
    has_cut
}

fn spell_out(glyphs: &[Glyph], is_drawn: impl Fn(usize, char) -> bool) -> Markup {
    html! {
        @for (at, glyph) in glyphs.iter().enumerate() {
            @match *glyph {
                Glyph::Character(blank @ (' ' | '\t' | '\n')) => @match (blank, is_drawn(at, blank)) {
                    ('\n', false) => {}
                    (_, false) => (blank),
                    (' ', true) => span.blank title="space" { "·" },
                    ('\t', true) => span.blank title="tab" { "→" },
                    (_, true) => span.blank title="newline" { "↵" },
                },
                Glyph::Character(character) if !is_invisible(character) => (character),
                Glyph::Character(character) | Glyph::Spelled(character) => span.escape { (character.escape_default()) },
                Glyph::Byte(byte) => span.escape title="This byte is not UTF-8" { (format!("\\x{byte:02x}")) },
            }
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
        let page = difference(Some(&before), Some(&after), Extent::Brief, deadline).markup.into_string();
        let page = page.replace("<mark>", "[").replace("</mark>", "]").replace("</div>", "\n");
        let tags = regex::Regex::new(r#"<span class="line-number"[^>]*>\d*|<[^>]*>"#).unwrap();
        tags.replace_all(&page, "").trim_end().to_owned()
    }

    #[test]
    fn what_differs_is_marked_and_nothing_is_invisible() {
        let cases: [(&[u8], &[u8], &str); 11] = [
            (b"10.0.0.9", b"10.0.0.15", "−10.0.0.[9]\n+10.0.0.[15]"),
            (b"on", b"on\n", "−on\n+on[↵]"),
            (b" a b", b" a  b\t", "−·a b\n+·a [·]b[→]"),
            (b"", b"<b>", "−empty\n+&lt;b&gt;"),
            (b"\xff\x00", b"a", "−binary, 2 bytes\n−00000000 ff 00\n+a"),
            (b"Z\xfcrich", b"Z\xe4rich", "−Z[\\xfc]rich\n+Z[\\xe4]rich"),
            ("ok ❤".as_bytes(), "ok ❤\u{fe0f}".as_bytes(), "−ok ❤\n+ok ❤[\\u{fe0f}]"),
            ("é".as_bytes(), "e\u{301}".as_bytes(), "−[é]\n+[e\\u{301}]"),
            (b"a", "a\u{202e}\x1b".as_bytes(), "−a\n+a[\\u{202e}\\u{1b}]"),
            (b"a\nb\n", b"a\r\nb", "−a\n+a[\\r]\n−b[↵]\n+b"),
            (b"1\n2\n3\n4\n5\n6\n", b"1\n2\n3\n4\n5\nsix\n", "2 unchanged lines\n3\n4\n5\n−[6]\n+[six]"),
        ];
        for (before, after, expected) in cases {
            assert_eq!(shown(before, after), expected);
        }
    }

    #[test]
    fn both_sides_and_every_place_of_a_long_change_are_in_sight() {
        let side = |word: &'static str| {
            (0..300).map(move |n| format!("{} {n}\n", if (100..290).contains(&n) { "kept" } else { word }))
        };
        let shown = shown(side("old").collect::<String>().as_bytes(), side("new").collect::<String>().as_bytes());
        for expected in ["−[old] 0", "90 more removed lines", "+[new] 0", "184 unchanged lines", "+[new] 290"] {
            assert!(shown.contains(expected), "{expected} is not in {shown}");
        }
    }

    #[test]
    fn a_change_within_a_long_word_is_marked_alone() {
        let digits: String = (0..13).map(|n| blake3::hash(&[n]).to_hex().to_string()).collect();
        let [start, digit, end] = [&digits[..700], &digits[700..701], &digits[701..]];
        let around = |middle: &str| format!("…{}{middle}{end}", &start[640..]);
        for (after, expected) in [
            (format!("{start}x{end}"), format!("−{}\n+{}", around(&format!("[{digit}]")), around("[x]"))),
            (format!("{start}x{digit}{end}"), format!("−{}\n+{}", around(digit), around(&format!("[x]{digit}")))),
        ] {
            assert_eq!(shown(digits.as_bytes(), after.as_bytes()), expected);
        }
    }

    #[test]
    fn a_change_deep_in_a_long_line_stays_in_sight() {
        let [before, after] = ["old", "new"].map(|word| format!("{0}{word} {0}", "filler ".repeat(5000)));
        let shown = shown(before.as_bytes(), after.as_bytes());
        assert!(shown.contains("[old]") && shown.contains("[new]") && shown.len() < 1500, "{shown}");
    }
}
