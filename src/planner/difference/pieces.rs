//! Where a line differs from the one that takes its place: in which words, and where in a long word.

use std::time::Duration;

use super::align::align;
use super::glyphs::Glyph;

/// A shorter word is read at a glance, and is best marked whole.
const LEAST_NARROWED: usize = 16;
/// Two hashes share shorter stretches by chance.
const LEAST_SHARED: usize = 8;
/// What is kept on each side of a change in a long line.
const CONTEXT_GLYPHS: usize = 60;

/// Stretches of a line, and whether each differs from the other side.
pub type Pieces = Vec<(bool, Vec<Glyph>)>;

pub fn pieces(old: &[Glyph], new: &[Glyph], patience: Duration) -> [Pieces; 2] {
    // Runs of letters and digits, and each other glyph alone, so that one number of an address or a version stands out.
    let is_in_word = |glyph: &Glyph| matches!(glyph, Glyph::Character(character) if character.is_alphanumeric());
    let words = [old, new].map(|line| Vec::from_iter(line.chunk_by(|a, b| is_in_word(a) && is_in_word(b))));
    let mut sides = [Vec::new(), Vec::new()];
    for stretch in align(&words[0], &words[1], 0, patience / 2) {
        let glyphs = [0, 1].map(|side| words[side][stretch.sides[side].clone()].concat());
        let is_long = glyphs.iter().all(|side| side.len() >= LEAST_NARROWED);
        let narrowed = if stretch.differs && is_long { narrow(&glyphs, patience / 8) } else { None };
        let found = narrowed.unwrap_or_else(|| glyphs.map(|side| vec![(stretch.differs, side)]));
        for (side, found) in sides.iter_mut().zip(found) {
            found.into_iter().for_each(|piece| push(side, piece));
        }
    }
    sides
}

/// Takes out most of each long stretch that both sides have. Returns whether anything went.
pub fn cut_around_changes(pieces: &mut Pieces) -> bool {
    let last = pieces.len().saturating_sub(1);
    let mut has_cut = false;
    for (index, (differs, glyphs)) in pieces.iter_mut().enumerate() {
        if *differs || glyphs.len() <= 3 * CONTEXT_GLYPHS {
            continue;
        }
        let kept_at_start = if index == 0 { 0 } else { CONTEXT_GLYPHS };
        let kept_at_end = if index == last { 0 } else { CONTEXT_GLYPHS };
        glyphs.splice(kept_at_start..glyphs.len() - kept_at_end, [Glyph::Character('…')]);
        has_cut = true;
    }
    has_cut
}

/// `None` if the two have too little in common.
fn narrow(glyphs: &[Vec<Glyph>; 2], patience: Duration) -> Option<[Pieces; 2]> {
    let stretches = align(&glyphs[0], &glyphs[1], LEAST_SHARED, patience);
    if !stretches.iter().any(|stretch| !stretch.differs && stretch.sides[0].len() >= LEAST_SHARED) {
        return None;
    }
    Some(
        [0, 1].map(|side| {
            stretches.iter().map(|it| (it.differs, glyphs[side][it.sides[side].clone()].to_vec())).collect()
        }),
    )
}

/// An empty piece stays, since it marks the place at which the other side has something.
fn push(pieces: &mut Pieces, (differs, glyphs): (bool, Vec<Glyph>)) {
    match pieces.last_mut() {
        Some(last) if last.0 == differs => last.1.extend(glyphs),
        _ => pieces.push((differs, glyphs)),
    }
}
