//! How one value becomes another, for the terminal and the dashboard alike. No change may be out of sight.

mod align;
mod bytes;
mod fields;
mod glyphs;
mod nodes;
mod pieces;
mod rows;

use std::time::Duration;

pub use fields::Fields;
pub use glyphs::{Glyph, Spelling};
pub use nodes::Field;
pub use pieces::{Pieces, cut_around_changes, pieces};
pub use rows::{Extent, Row, Sign};

pub struct Difference<'a> {
    /// If both sides are JSON, or both YAML.
    pub fields: Option<Fields>,
    pub rows: Vec<Row<'a>>,
    /// A side is text of more than one line.
    pub has_lines: bool,
    pub spelling: Spelling,
    /// It looks like YAML, whether or not its fields can be read.
    is_yaml: bool,
}

impl<'a> Difference<'a> {
    /// After `patience`, it settles for a coarser answer that is still right.
    pub fn of(before: Option<&'a [u8]>, after: Option<&'a [u8]>, extent: Extent, patience: Duration) -> Self {
        let sides = [before, after];
        let [old, new] = sides.map(Option::unwrap_or_default);
        // Beside a binary value, bytes that are UTF-8 only by chance are best compared as bytes.
        let has_binary = sides.into_iter().flatten().any(|side| !is_text(side) && str::from_utf8(side).is_err());
        let [old_is_binary, new_is_binary] = [old, new].map(|side| has_binary && !is_text(side));
        let is_yaml = !has_binary && [old, new].into_iter().any(looks_like_yaml);
        let lines = |old, new| rows::of_lines(old, new, extent, is_yaml, patience);
        let rows = match (old_is_binary, new_is_binary) {
            _ if before == after => Vec::new(),
            (false, false) => lines(old, new),
            (true, true) => bytes::rows(old, new, patience),
            (true, false) => [bytes::rows(old, b"", patience), lines(b"", new)].concat(),
            (false, true) => [lines(old, b""), bytes::rows(b"", new, patience)].concat(),
        };
        let has_lines = |side: &[u8], is_binary: bool| !is_binary && side.trim_ascii_end().contains(&b'\n');
        Self {
            fields: if old == new { None } else { Fields::compare(old, new, patience) },
            rows,
            has_lines: has_lines(old, old_is_binary) || has_lines(new, new_is_binary),
            spelling: Spelling::to_tell_apart(old, new),
            is_yaml,
        }
    }

    /// If so, the change is more than one of whitespace, whatever its bytes are.
    pub fn changes_a_field(&self) -> bool {
        matches!(self.fields, Some(Fields::Changed(_)))
    }

    /// What is to be said of the `respaced` lines of a gap, after their number.
    pub fn respacing_in_words(&self) -> &'static str {
        if self.is_yaml && !matches!(self.fields, Some(Fields::Same(_))) {
            "indented or ended anew, which in YAML can change the meaning"
        } else {
            "with the same text, but for the whitespace at the ends"
        }
    }
}

fn looks_like_yaml(text: &[u8]) -> bool {
    let is_entry = |line: &[u8]| {
        let line = line.trim_ascii();
        line.starts_with(b"- ") || line.ends_with(b":") || line.windows(2).any(|pair| pair == b": ")
    };
    let is_json = matches!(text.trim_ascii_start(), [b'[', ..] | [b'{', b'"' | b' ' | b'\t' | b'\r' | b'\n', ..]);
    !is_json && text.split(|byte| *byte == b'\n').any(is_entry)
}

/// Text may have some bytes of another encoding in it, but no control characters.
fn is_text(bytes: &[u8]) -> bool {
    let invalid: usize = bytes.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    2 * invalid <= bytes.len() && !bytes.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
}
