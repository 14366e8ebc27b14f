//! Text as it is to be drawn, so that two different values never look the same.

use std::collections::{HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use unicode_segmentation::UnicodeSegmentation;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Glyph {
    Character(char),
    /// To be written as an escape, since the other side has something else that looks the same.
    Spelled(char),
    /// It is not part of any UTF-8 character.
    Byte(u8),
}

/// The graphemes that have a look-alike, such as `e` and U+301 beside `é`, or a heart with and without U+FE0F.
#[derive(Default)]
pub struct Spelling(HashSet<String>);

impl Spelling {
    pub(super) fn to_tell_apart(old: &[u8], new: &[u8]) -> Self {
        if old.is_empty() || new.is_empty() || (old.is_ascii() && new.is_ascii()) {
            return Self::default();
        }
        let texts = old.utf8_chunks().chain(new.utf8_chunks()).map(|chunk| chunk.valid());
        let mut by_look: HashMap<String, Vec<&str>> = HashMap::new();
        for grapheme in texts.flat_map(|text| text.graphemes(true)).collect::<HashSet<_>>() {
            by_look
                .entry(grapheme.chars().filter(|mark| !is_unseen(*mark)).nfc().collect())
                .or_default()
                .push(grapheme);
        }
        let odd = by_look.into_iter().flat_map(|(look, graphemes)| {
            let is_shared = graphemes.len() > 1 || look.is_empty();
            graphemes.into_iter().filter(move |grapheme| is_shared && *grapheme != look)
        });
        Self(odd.map(str::to_owned).collect())
    }

    pub fn glyphs(&self, text: &[u8]) -> Vec<Glyph> {
        let mut glyphs = Vec::with_capacity(text.len());
        for chunk in text.utf8_chunks() {
            if self.0.is_empty() {
                glyphs.extend(chunk.valid().chars().map(Glyph::Character));
            } else {
                chunk.valid().graphemes(true).for_each(|grapheme| glyphs.extend(self.of_grapheme(grapheme)));
            }
            glyphs.extend(chunk.invalid().iter().copied().map(Glyph::Byte));
        }
        glyphs
    }

    fn of_grapheme(&self, grapheme: &str) -> impl Iterator<Item = Glyph> {
        let is_mark = |character| is_combining_mark(character) || is_unseen(character);
        let is_odd = self.0.contains(grapheme);
        let has_marks = grapheme.contains(is_mark);
        grapheme.chars().map(move |character| match is_odd && (is_mark(character) || !has_marks) {
            true => Glyph::Spelled(character),
            false => Glyph::Character(character),
        })
    }
}

/// Variation selectors, the grapheme joiner and tags, which often leave what they follow looking as it did.
fn is_unseen(character: char) -> bool {
    matches!(character, '\u{34f}' | '\u{180b}'..='\u{180f}' | '\u{fe00}'..='\u{fe0f}' | '\u{e0000}'..='\u{e01ef}')
}
