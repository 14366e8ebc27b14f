//! What a reader reads of the keys as they are now.

use std::collections::BTreeSet;

use super::keys::{Keys, Moment};
use super::pattern::Pattern;
use super::reader::{Program, Reader};
use super::traefik;
use crate::model::{Globs, Key, Scope, Target};

#[derive(Default)]
pub struct Usage {
    targets: BTreeSet<Target>,
    /// Paths that it computes from something that kvplan does not know.
    guesses: BTreeSet<Pattern>,
    globs: Option<(Scope, Globs)>,
    /// The absent keys that it needs.
    pub missing: BTreeSet<Key>,
}

impl Usage {
    /// `home` is where the reader reads a path that names no datacenter.
    pub fn of(reader: &Reader, home: &Scope, keys: &Keys<'_>) -> Self {
        let mut usage = Self::default();
        match &reader.program {
            Program::Templates(tasks) => {
                for template in tasks.iter().flat_map(|task| &task.templates) {
                    let outcome = template.render(home, keys, Moment::Before);
                    usage.targets.extend(outcome.targets);
                    usage.guesses.extend(outcome.guesses);
                    usage.missing.extend(outcome.missing.into_iter().filter_map(|missing| missing.key));
                }
            }
            Program::Traefik { root, .. } => usage.targets.extend([Target::Prefix(traefik::prefix(home, root))]),
            Program::Declared { needs, reads } => {
                usage.targets.extend(needs.iter().map(|path| Target::Key(home.key(&**path))));
                usage.globs = Some((home.clone(), reads.clone()));
                usage.missing.extend(keys.absent(needs, home, Moment::Before));
            }
        }
        usage
    }

    /// Those of `keys` that it reads. One may come twice.
    pub fn read_among<'a>(&'a self, keys: &'a BTreeSet<Key>) -> impl Iterator<Item = &'a Key> {
        let by_globs = self
            .globs
            .iter()
            .flat_map(|(scope, globs)| keys.iter().filter(move |key| key.scope == *scope && globs.matches(&key.path)));
        self.targets.iter().flat_map(|target| named_by(target, keys)).chain(by_globs)
    }

    /// Those of `keys` that fit a path which it computes from something unknown.
    pub fn guessed_among<'a>(&'a self, keys: &'a BTreeSet<Key>) -> impl Iterator<Item = &'a Key> {
        self.guesses.iter().flat_map(|guess| guess.select(keys))
    }

    /// Like [`Usage::guessed_among`], but a path of which nothing at all is known does not count.
    pub fn likely_among<'a>(&'a self, keys: &'a BTreeSet<Key>) -> impl Iterator<Item = &'a Key> {
        self.guesses.iter().filter(|guess| **guess != Pattern::anything()).flat_map(|guess| guess.select(keys))
    }
}

fn named_by<'a>(target: &'a Target, keys: &'a BTreeSet<Key>) -> impl Iterator<Item = &'a Key> {
    let (named, under) = match target {
        Target::Key(key) => (keys.get(key), None),
        Target::Prefix(prefix) => (None, Some(prefix.among(keys))),
    };
    named.into_iter().chain(under.into_iter().flatten())
}
