//! Parts two sequences into the stretches that they share and those in which they differ.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::ops::Range;
use std::time::Duration;

use similar::{DiffOp, TextDiff};

pub(super) struct Stretch {
    pub differs: bool,
    /// Where it lies in the old sequence, and in the new one.
    pub sides: [Range<usize>; 2],
}

/// Between two differences, fewer than `least_shared` equal items count as chance, and so as part of one difference.
pub(super) fn align<T: Hash + Eq>(old: &[T], new: &[T], least_shared: usize, patience: Duration) -> Vec<Stretch> {
    let start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    let end = old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    let [old_middle, new_middle] = [old, new].map(|side| &side[start..side.len() - end]);

    let mut stretches = vec![Stretch { differs: false, sides: [0..start, 0..start] }];
    let mut reached = [start; 2];
    for operation in operations(old_middle, new_middle, least_shared, patience) {
        let lengths = [operation.old_range().len(), operation.new_range().len()];
        let sides = [0, 1].map(|side| reached[side]..reached[side] + lengths[side]);
        reached = [sides[0].end, sides[1].end];
        let differs = !matches!(operation, DiffOp::Equal { len, .. } if len >= least_shared);
        match stretches.last_mut() {
            Some(last) if last.differs == differs => [last.sides[0].end, last.sides[1].end] = reached,
            _ => stretches.push(Stretch { differs, sides }),
        }
    }
    stretches.push(Stretch { differs: false, sides: [old, new].map(|side| side.len() - end..side.len()) });
    stretches.retain(|stretch| stretch.sides.iter().any(|side| !side.is_empty()));
    stretches
}

fn operations<T: Hash + Eq>(old: &[T], new: &[T], least_shared: usize, patience: Duration) -> Vec<DiffOp> {
    // Unrelated values, such as two keys, take the longest to align, and gain nothing by it.
    let windows: HashSet<&[T]> = old.windows(least_shared.max(1)).collect();
    let have_a_common_stretch = new.windows(least_shared.max(1)).any(|window| windows.contains(window));
    if !have_a_common_stretch && old.len() + new.len() > 0 {
        return vec![DiffOp::Replace { old_index: 0, old_len: old.len(), new_index: 0, new_len: new.len() }];
    }
    // `similar` takes a time limit only for texts, so each distinct item is given a name.
    let mut names: HashMap<&T, String> = HashMap::new();
    for item in old.iter().chain(new) {
        let number = names.len();
        names.entry(item).or_insert_with(|| number.to_string());
    }
    let [old, new] = [old, new].map(|side| Vec::from_iter(side.iter().map(|item| names[item].as_str())));
    TextDiff::configure().timeout(patience).diff_slices(&old, &new).ops().to_vec()
}
