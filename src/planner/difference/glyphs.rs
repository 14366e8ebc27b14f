//! Text as it is to be drawn, so that two different values never look the same.

use std::collections::{BTreeSet, HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use unicode_security::{MixedScript, skeleton};
use unicode_segmentation::UnicodeSegmentation;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Glyph {
    Character(char),
    /// To be written as an escape, since the other side has something else that looks the same.
    Spelled(char),
    /// It is not part of any UTF-8 character.
    Byte(u8),
}

#[derive(Default)]
pub struct Spelling {
    /// The graphemes that have a look-alike, such as `e` and U+301 beside `é`, or a heart with and without U+FE0F.
    graphemes: HashSet<String>,
    /// The words that look like another, such as `pay` in Cyrillic letters, each with the characters that differ.
    words: HashMap<String, Vec<char>>,
}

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
        Self { graphemes: odd.map(str::to_owned).collect(), words: look_alike_words(old, new) }
    }

    pub fn glyphs(&self, text: &[u8]) -> Vec<Glyph> {
        let mut glyphs = Vec::with_capacity(text.len());
        for chunk in text.utf8_chunks() {
            if chunk.valid().is_ascii() {
                glyphs.extend(chunk.valid().chars().map(Glyph::Character));
            } else {
                chunk.valid().split_word_bounds().for_each(|word| self.spell_word(word, &mut glyphs));
            }
            glyphs.extend(chunk.invalid().iter().copied().map(Glyph::Byte));
        }
        glyphs
    }

    fn spell_word(&self, word: &str, glyphs: &mut Vec<Glyph>) {
        let unlike_others = self.words.get(word).map_or(&[][..], Vec::as_slice);
        // A Latin word with a letter of another script deceives even where there is nothing to compare it with.
        let mixes_scripts = word.contains(|letter: char| letter.is_ascii_alphabetic()) && !word.is_single_script();
        let is_mark = |character| is_combining_mark(character) || is_unseen(character);
        for grapheme in word.graphemes(true) {
            let is_odd = self.graphemes.contains(grapheme);
            let has_marks = grapheme.contains(is_mark);
            for character in grapheme.chars() {
                let is_spelled = (is_odd && (is_mark(character) || !has_marks))
                    || unlike_others.contains(&character)
                    || (mixes_scripts && passes_for_ascii(character));
                glyphs.push(if is_spelled { Glyph::Spelled(character) } else { Glyph::Character(character) });
            }
        }
    }
}

/// Only words that come or go count, so that a text in two scripts stays readable.
fn look_alike_words(old: &[u8], new: &[u8]) -> HashMap<String, Vec<char>> {
    // What precedes each word, wherever it stands. So two words that trade places count too.
    let mut places: HashMap<&str, [Vec<&str>; 2]> = HashMap::new();
    for (side, text) in [old, new].into_iter().enumerate() {
        let mut preceding = "";
        for word in text.utf8_chunks().flat_map(|chunk| chunk.valid().split_word_bounds()) {
            places.entry(word).or_default()[side].push(preceding);
            if word.contains(char::is_alphanumeric) {
                preceding = word;
            }
        }
    }
    let composed = |word: &str| word.chars().filter(|mark| !is_unseen(*mark)).nfc().collect::<String>();
    let mut by_look: HashMap<String, Vec<(&str, String)>> = HashMap::new();
    for (word, _) in places.into_iter().filter(|(_, [old, new])| old != new) {
        by_look.entry(skeleton(&composed(word)).collect()).or_default().push((word, composed(word)));
    }
    let mut odd = HashMap::new();
    for twins in by_look.values().filter(|twins| twins.len() > 1) {
        let foreign = BTreeSet::from_iter(twins.iter().flat_map(|(_, word)| word.chars()).filter(|it| !it.is_ascii()));
        let is_unlike = |letter: &char| {
            let places = |word: &String| Vec::from_iter(word.match_indices(*letter).map(|(at, _)| at));
            twins.windows(2).any(|pair| places(&pair[0].1) != places(&pair[1].1))
        };
        let unlike = Vec::from_iter(foreign.into_iter().filter(is_unlike));
        odd.extend(twins.iter().map(|(word, _)| ((*word).to_owned(), unlike.clone())));
    }
    odd
}

fn passes_for_ascii(character: char) -> bool {
    !character.is_ascii() && skeleton(character.encode_utf8(&mut [0; 4])).all(|look| look.is_ascii())
}

/// Variation selectors, the grapheme joiner and tags, which often leave what they follow looking as it did.
fn is_unseen(character: char) -> bool {
    matches!(character, '\u{34f}' | '\u{180b}'..='\u{180f}' | '\u{fe00}'..='\u{fe0f}' | '\u{e0000}'..='\u{e01ef}')
}
