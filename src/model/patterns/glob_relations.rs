//! Whether some globs share a workspace's name that other globs lack. It asks about all names, and not only today's.

use std::collections::{HashSet, VecDeque};

use regex_automata::Anchored;
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::util::start;

use super::glob::to_regex;

const NAME_CHARACTERS: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
const MOST_STATES: usize = 5000;

#[derive(Debug, PartialEq)]
pub enum Witness {
    Name(String),
    None,
    /// A glob is invalid, or they are too complex to tell.
    Unknown,
}

/// A shortest name that a glob in each list of `within` matches, and that none of `outside` does.
pub fn find_name(within: &[&[String]], outside: &[String]) -> Witness {
    search(within, outside).unwrap_or(Witness::Unknown)
}

/// Runs an automaton for each list in step, breadth first.
fn search(within: &[&[String]], outside: &[String]) -> Option<Witness> {
    let mut automata =
        within.iter().chain([&outside]).map(|globs| Automaton::new(globs)).collect::<Option<Vec<_>>>()?;
    let first = automata.iter_mut().map(Automaton::start).collect::<Option<Vec<_>>>()?;
    let mut pending = VecDeque::from([(String::new(), first)]);
    let mut seen = HashSet::new();
    while let Some((name, states)) = pending.pop_front() {
        for &character in NAME_CHARACTERS.iter().filter(|next| !name.is_empty() || next.is_ascii_alphanumeric()) {
            let stepped = automata.iter_mut().zip(&states).map(|(automaton, state)| automaton.next(*state, character));
            let next = stepped.collect::<Option<Vec<_>>>()?;
            if next[..within.len()].iter().any(LazyStateID::is_dead) || !seen.insert(next.clone()) {
                continue;
            }
            let longer = format!("{name}{}", char::from(character));
            let matches = automata.iter_mut().zip(&next).map(|(automaton, state)| automaton.accepts(*state));
            let mut matches = matches.collect::<Option<Vec<_>>>()?;
            if matches.pop() == Some(false) && !matches.contains(&false) {
                return Some(Witness::Name(longer));
            } else if seen.len() > MOST_STATES {
                return None;
            }
            pending.push_back((longer, next));
        }
    }
    Some(Witness::None)
}

struct Automaton {
    dfa: DFA,
    cache: Cache,
}

impl Automaton {
    fn new(globs: &[String]) -> Option<Self> {
        let patterns = globs.iter().map(|glob| to_regex(glob).ok()).collect::<Option<Vec<_>>>()?;
        // Clearing the cache would renumber the states, so a full one is an error.
        let config = DFA::config().minimum_cache_clear_count(Some(0));
        let dfa = DFA::builder().configure(config).build_many(&patterns).ok()?;
        Some(Self { cache: dfa.create_cache(), dfa })
    }

    fn start(&mut self) -> Option<LazyStateID> {
        self.dfa.start_state(&mut self.cache, &start::Config::new().anchored(Anchored::Yes)).ok()
    }

    fn next(&mut self, state: LazyStateID, character: u8) -> Option<LazyStateID> {
        self.dfa.next_state(&mut self.cache, state, character).ok()
    }

    fn accepts(&mut self, state: LazyStateID) -> Option<bool> {
        Some(self.dfa.next_eoi_state(&mut self.cache, state).ok()?.is_match())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Globs;

    #[test]
    fn a_glob_lies_within_another_only_if_every_name_does() {
        for (inner, outer, is_within) in [
            ("prod-pay-*", "*-pay-*", true),
            ("{dev,prod}-pay-?", "*-pay-*", true),
            ("*-pay-*", "*-pay-*", true),
            ("*-pay*", "*-pay-*", false),
            ("prod-*", "*-pay-*", false),
            ("{prod-pay-api,web}", "*-pay-*", false),
        ] {
            let found = find_name(&[&[inner.to_owned()]], &[outer.to_owned()]);
            assert_eq!(found == Witness::None, is_within, "{inner} in {outer}: {found:?}");
        }
        assert_eq!(find_name(&[&["a*".to_owned()], &["*b".to_owned()]], &[]), Witness::Name("ab".to_owned()));
        assert_eq!(find_name(&[&["{".to_owned()]], &[]), Witness::Unknown);
    }

    proptest! {
        #[test]
        fn the_answer_agrees_with_matching(
            within in prop::collection::vec(r"(a|b|-|\*a|\?|\[ab\]|\{a,b-\}){1,4}\*?", 1..3),
            outside in prop::collection::vec(r"(a|b|-|\*a|\?|\[ab\]|\{a,b-\}){1,4}\*?", 0..3),
            names in prop::collection::vec("[ab][ab-]{0,5}", 50),
        ) {
            let [inner, outer] = [&within, &outside].map(|globs| Globs::new(globs).unwrap());
            let is_witness = |name: &String| inner.matches(name) && !outer.matches(name);
            match find_name(&[&within], &outside) {
                Witness::Name(name) => prop_assert!(is_witness(&name)),
                Witness::None => prop_assert!(!names.iter().any(is_witness)),
                Witness::Unknown => prop_assert!(false),
            }
        }
    }
}
