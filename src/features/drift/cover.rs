//! Chooses a few prefixes that cover many, so that a thousand workspaces share a handful of blocking queries.

use crate::model::{Prefix, PrefixSet, common_start};

/// At most `most` prefixes, or one for each scope, that enclose all of `wanted` and as little else as is easy.
pub(super) fn cover(wanted: impl IntoIterator<Item = Prefix>, most: usize) -> PrefixSet {
    let wanted: PrefixSet = wanted.into_iter().collect();
    let sorted = wanted.iter().as_slice();
    // Neighbours that have the least in common are the ones to keep apart.
    let mut gaps: Vec<(Option<usize>, usize)> = (1..sorted.len())
        .map(|index| {
            let (left, right) = (&sorted[index - 1], &sorted[index]);
            ((left.scope == right.scope).then(|| shared(&left.path, &right.path).len()), index)
        })
        .collect();
    gaps.sort_unstable();
    let between_scopes = gaps.partition_point(|(common, _)| common.is_none());
    let mut cuts: Vec<usize> =
        gaps.iter().take(between_scopes.max(most.saturating_sub(1))).map(|(_, index)| *index).collect();
    cuts.extend([0, sorted.len()]);
    cuts.sort_unstable();
    cuts.dedup();
    let runs = cuts.windows(2).map(|run| (&sorted[run[0]], &sorted[run[1] - 1]));
    runs.map(|(first, last)| first.scope.prefix(shared(&first.path, &last.path))).collect()
}

fn shared<'a>(a: &'a str, b: &str) -> &'a str {
    let start = common_start(a, b);
    // A URL cannot end in a `.` or `..` segment, which two paths such as `a/.x` and `a/.y` would leave.
    start.trim_end_matches(if start.len() < a.len() { &['.', ' '][..] } else { &[] })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Scope;

    #[test]
    fn a_few_prefixes_enclose_all() {
        let (near, far) = (Scope::of_datacenter("dc1"), Scope::of_datacenter("dc2"));
        let mut wanted: Vec<Prefix> = (0..1000).map(|n| near.prefix(format!("teams/{n:03}/"))).collect();
        wanted.extend([near.prefix("flags/beta"), far.prefix("teams/000/")]);
        let chosen = cover(wanted.clone(), 12);
        assert_eq!(chosen.iter().count(), 12);
        assert!(wanted.iter().all(|prefix| chosen.encloses(prefix)));
        assert!(!chosen.encloses(&near.prefix("locks/")));
        assert_eq!(cover([], 12).iter().count(), 0);
    }
}
