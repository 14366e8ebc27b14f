//! How one value becomes another, for the terminal and the dashboard alike. No change may be out of sight.

mod fields;
mod glyphs;
mod rows;

use std::time::Duration;

pub use fields::{Field, Fields};
pub use glyphs::{Glyph, Spelling};
pub use rows::Extent;
pub use rows::{Row, Sign};

pub struct Difference<'a> {
    /// If both sides are JSON, or both YAML.
    pub fields: Option<Fields>,
    pub rows: Vec<Row<'a>>,
    /// A side is text of more than one line.
    pub has_lines: bool,
    pub spelling: Spelling,
}

impl<'a> Difference<'a> {
    /// After `patience`, it settles for a coarser answer that is still right.
    pub fn of(before: Option<&'a [u8]>, after: Option<&'a [u8]>, extent: Extent, patience: Duration) -> Self {
        let sides = [before, after];
        let [old, new] = sides.map(Option::unwrap_or_default);
        // Beside a binary value, bytes that are UTF-8 only by chance are best compared as bytes.
        let has_binary = sides.into_iter().flatten().any(|side| !is_text(side) && str::from_utf8(side).is_err());
        let [old_is_binary, new_is_binary] = [old, new].map(|side| has_binary && !is_text(side));
        let rows = match (old_is_binary, new_is_binary) {
            _ if before == after => Vec::new(),
            (false, false) => rows::of_lines(old, new, extent, patience),
            (true, true) => rows::of_bytes(old, new),
            (true, false) => [rows::of_bytes(old, b""), rows::of_lines(b"", new, extent, patience)].concat(),
            (false, true) => [rows::of_lines(old, b"", extent, patience), rows::of_bytes(b"", new)].concat(),
        };
        let has_lines = |side: &[u8], is_binary: bool| !is_binary && side.trim_ascii_end().contains(&b'\n');
        Self {
            fields: if old == new { None } else { Fields::compare(old, new) },
            rows,
            has_lines: has_lines(old, old_is_binary) || has_lines(new, new_is_binary),
            spelling: Spelling::to_tell_apart(old, new),
        }
    }
}

/// Text may have some bytes of another encoding in it, but no control characters.
fn is_text(bytes: &[u8]) -> bool {
    let invalid: usize = bytes.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    2 * invalid <= bytes.len() && !bytes.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
}
