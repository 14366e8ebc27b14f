//! Finds the workspaces that a rollout treats unlike their peers. Peers are those of its stage, or all if that is small.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

/// It takes two to outvote a third.
const FEWEST_PEERS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Oddness {
    Lacks,
    Alone,
    OtherValue,
    OtherOldValue,
}

/// One workspace's change to one key. Workspaces are numbered in the order of their stages.
#[derive(Clone, Copy)]
pub struct Variant {
    pub workspace: usize,
    /// Equal for the changes that leave the same behind.
    pub outcome: usize,
    /// Equal for the changes that are the same in all.
    pub change: usize,
}

/// For each of `keys`, the workspaces that are odd in it.
pub fn find(stages: &[Range<usize>], keys: &[Vec<Variant>]) -> Vec<Vec<(usize, Oddness)>> {
    let all = 0..stages.last().map_or(0, |stage| stage.end);
    let (large, small): (Vec<_>, Vec<_>) = stages.iter().cloned().partition(|stage| stage.len() >= FEWEST_PEERS);
    let in_small_stages = BTreeSet::from_iter(small.into_iter().flatten());
    let mut odd = vec![Vec::new(); keys.len()];
    for stage in large {
        for (found, among_peers) in odd.iter_mut().zip(among(stage, keys)) {
            found.extend(among_peers);
        }
    }
    if all.len() >= FEWEST_PEERS && !in_small_stages.is_empty() {
        for ((found, mut among_all), variants) in odd.iter_mut().zip(among(all, keys)).zip(keys) {
            among_all.retain(|(workspace, _)| in_small_stages.contains(workspace));
            // Where each stage has a value of its own, none of those is news.
            let has_other_value = |oddness| matches!(oddness, Oddness::OtherValue | Oddness::OtherOldValue);
            let is_deviant = |variant: &&Variant| {
                among_all
                    .iter()
                    .any(|(workspace, oddness)| *workspace == variant.workspace && has_other_value(*oddness))
            };
            if BTreeSet::from_iter(variants.iter().filter(is_deviant).map(|variant| variant.change)).len() > 1 {
                among_all.retain(|(_, oddness)| !has_other_value(*oddness));
            }
            found.extend(among_all);
        }
    }
    odd
}

fn among(peers: Range<usize>, keys: &[Vec<Variant>]) -> Vec<Vec<(usize, Oddness)>> {
    let of_peers =
        |variants: &Vec<Variant>| Vec::from_iter(variants.iter().copied().filter(|it| peers.contains(&it.workspace)));
    let keys = Vec::from_iter(keys.iter().map(of_peers));
    // Where each workspace has changes of its own, none stands out.
    let has_norm = keys.iter().any(|variants| variants.len() * 2 > peers.len());
    let odd_in = |variants: &Vec<Variant>| {
        if variants.len() * 2 < peers.len() && has_norm {
            return variants.iter().map(|variant| (variant.workspace, Oddness::Alone)).collect();
        } else if variants.len() * 2 <= peers.len() {
            return Vec::new();
        }
        let by_workspace: HashMap<usize, &Variant> = variants.iter().map(|it| (it.workspace, it)).collect();
        let usual_outcome = majority(variants, |variant| variant.outcome);
        let usual_change = majority(variants, |variant| variant.change);
        let oddness = |workspace: usize| match by_workspace.get(&workspace) {
            None => Some(Oddness::Lacks),
            Some(own) if usual_outcome.is_some_and(|usual| usual != own.outcome) => Some(Oddness::OtherValue),
            Some(own) => usual_change.is_some_and(|usual| usual != own.change).then_some(Oddness::OtherOldValue),
        };
        peers.clone().filter_map(|workspace| Some((workspace, oddness(workspace)?))).collect()
    };
    keys.iter().map(odd_in).collect()
}

fn majority(variants: &[Variant], feature: fn(&Variant) -> usize) -> Option<usize> {
    let mut counts = HashMap::new();
    for variant in variants {
        *counts.entry(feature(variant)).or_insert(0) += 1;
    }
    counts.into_iter().find(|(_, count)| count * 2 > variants.len()).map(|(feature, _)| feature)
}

impl Oddness {
    /// What stands between the workspace's name and the key's.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Lacks => "lacks the change to",
            Self::Alone => "is unlike most in changing",
            Self::OtherValue => "gets another value than most for",
            Self::OtherOldValue => "replaces another value than most in",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A key is a letter for each workspace, with spaces between the stages. A dot is no change, and a capital is the
    /// same new value over another old one. The answer has the first letter of each oddness in that workspace's place.
    fn check(keys: &[&str]) -> Vec<String> {
        let mut stages: Vec<Range<usize>> = Vec::new();
        for stage in keys[0].split(' ') {
            let start = stages.last().map_or(0, |last| last.end);
            stages.push(start..start + stage.len());
        }
        let variants = |key: &&str| {
            let letters =
                key.bytes().filter(|letter| *letter != b' ').enumerate().filter(|(_, letter)| *letter != b'.');
            let variant = |(workspace, letter): (usize, u8)| Variant {
                workspace,
                outcome: letter.to_ascii_lowercase().into(),
                change: letter.into(),
            };
            Vec::from_iter(letters.map(variant))
        };
        let draw = |odd: Vec<(usize, Oddness)>| {
            let letter = |workspace| match odd.iter().find(|(known, _)| *known == workspace) {
                Some((_, Oddness::Lacks)) => 'l',
                Some((_, Oddness::Alone)) => 'a',
                Some((_, Oddness::OtherValue)) => 'v',
                Some((_, Oddness::OtherOldValue)) => 'o',
                None => '.',
            };
            Vec::from_iter(stages.iter().map(|stage| String::from_iter(stage.clone().map(letter)))).join(" ")
        };
        find(&stages, &Vec::from_iter(keys.iter().map(variants))).into_iter().map(draw).collect()
    }

    #[test]
    fn a_workspace_is_odd_beside_its_peers() {
        for (keys, expected) in [
            (&["a a aaa."][..], &[". . ...l"][..]),
            (&[". a aaaa"], &["l . ...."]),
            (&["aaa bbb ccca"], &["... ... ...v"]),
            (&["a b ccccd"], &[". . ....v"]),
            (&["b a aaaa"], &["v . ...."]),
            (&["aaaA"], &["...o"]),
            (&["abc."], &["...l"]),
            (&["a aaa", ". ..b"], &[". ...", ". ..a"]),
            (&["aaa ...", "... bbb"], &["... ...", "... ..."]),
            (&["a..", ".b.", "..c"], &["...", "...", "..."]),
            (&["a b"], &[". ."]),
        ] {
            assert_eq!(check(keys), expected, "{keys:?}");
        }
    }
}
