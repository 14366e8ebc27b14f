//! What comes of rendering a template once.

use std::collections::{BTreeMap, BTreeSet};

use super::value::{Piece, Symbol};
use crate::model::{Key, Target};
use crate::readers::keys::{Changes, Keys};
use crate::readers::pattern::Pattern;

#[derive(Default)]
pub struct Outcome {
    /// The file. Where a condition is unknown, it has both branches, each after a mark.
    pub output: Vec<Piece>,
    /// The marks among the output's symbols.
    pub branch_marks: BTreeSet<Symbol>,
    /// The absent keys that it surely waits for.
    pub missing: Vec<Missing>,
    /// Why it surely fails.
    pub failure: Option<String>,
    /// Each step that may block or fail, by what went into it. A step that is the same before and after a change
    /// ends the same way, so only a new one matters. Each text goes on from the file's name.
    pub doubts: BTreeMap<Symbol, String>,
    pub targets: BTreeSet<Target>,
    /// The paths that are computed from something unknown.
    pub guesses: BTreeSet<Pattern>,
    /// Why kvplan could not follow it to its end.
    pub gave_up: Option<&'static str>,
}

pub struct Missing {
    /// `None` if its path may hold a private value.
    pub key: Option<Key>,
    /// Its path may hold a value that the template has read.
    pub is_computed: bool,
}

impl Outcome {
    pub fn opaque(why: &'static str) -> Self {
        let mut outcome = Self::default();
        outcome.give_up(why);
        outcome
    }

    pub fn give_up(&mut self, why: &'static str) {
        self.gave_up = Some(why);
        self.guesses.insert(Pattern::anything());
    }

    pub fn is_broken(&self) -> bool {
        !self.missing.is_empty() || self.failure.is_some()
    }

    /// The changed keys that it reads, or may read.
    pub fn among<'a>(&'a self, changes: &'a Changes) -> impl Iterator<Item = &'a Key> {
        let guessed = self.guesses.iter().flat_map(|guess| changes.matching(guess));
        self.targets.iter().flat_map(|target| changes.at(target)).chain(guessed)
    }

    /// Why the change from `before` to this may do harm, if it may.
    pub fn doubt_since(&self, before: &Self, keys: &Keys<'_>) -> Option<String> {
        let is_guessed = |guess: &Pattern| keys.changes().matching(guess).next().is_some();
        if let Some(why) = self.gave_up {
            Some(why.to_owned())
        } else if self.among(keys.changes()).any(|key| keys.is_withheld(key)) {
            Some("reads a sensitive key, which a preview does not look at".to_owned())
        } else if self.guesses.iter().any(is_guessed) {
            Some("computes a path from something that kvplan cannot know, and it may be a changed one".to_owned())
        } else {
            self.doubts.iter().find(|(step, _)| !before.doubts.contains_key(step)).map(|(_, doubt)| doubt.clone())
        }
    }

    pub fn into_patterns(self) -> BTreeSet<Pattern> {
        let pattern = |target: &Target| match target {
            Target::Key(key) => Pattern::Exact(key.path.to_string()),
            Target::Prefix(prefix) => Pattern::under(&prefix.path),
        };
        self.targets.iter().map(pattern).chain(self.guesses).collect()
    }
}
