//! The lines that differ, with some around them.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use similar::{DiffOp, TextDiff};

const CONTEXT_LINES: usize = 3;
/// If more lines than this differ only in the whitespace at their ends, they would bury the other changes.
const MOST_RESPACED: usize = 8;
const RESPACED_SAMPLES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Kept,
    Removed,
    Added,
}

#[derive(Clone)]
pub enum Row<'a> {
    /// With its newline, and its number on each side, from 0.
    Line { sign: Sign, numbers: [Option<usize>; 2], text: &'a [u8] },
    /// Lines that are left out. Of these, `respaced` differ in the whitespace at their ends.
    Gap { lines: usize, respaced: usize },
    /// Stands before the bytes of a value that is not text.
    Binary { sign: Sign, length: usize },
    /// `changed` has a bit for each byte that the other side lacks, the lowest for the first.
    Bytes { sign: Sign, offset: usize, bytes: &'a [u8], changed: u16 },
}

/// A line of either side, or one of each that have the same content.
struct Step {
    numbers: [Option<usize>; 2],
    is_respaced: bool,
    is_change: bool,
    is_moved: bool,
}

/// Lines are aligned by their content, so that a new indentation does not part them.
pub(super) fn of_lines<'a>(
    old: &'a [u8],
    new: &'a [u8],
    extent: Extent,
    is_yaml: bool,
    patience: Duration,
) -> Vec<Row<'a>> {
    let sides = [old, new].map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
    let mut steps = align(&sides, patience);
    if extent == Extent::Brief && steps.iter().filter(|step| step.is_respaced).count() > MOST_RESPACED {
        if is_yaml {
            mark_moved(&mut steps, &sides);
        }
        let respaced = steps.iter_mut().filter(|step| step.is_respaced && !step.is_moved);
        respaced.skip(RESPACED_SAMPLES).for_each(|step| step.is_change = false);
    }
    let is_near_change = |index: usize| {
        let near = &steps[index.saturating_sub(CONTEXT_LINES)..steps.len().min(index + CONTEXT_LINES + 1)];
        near.iter().any(|step| step.is_change || step.is_moved)
    };
    // Only a gap can say that such lines are left out, so without one each is shown.
    let is_folded = (0..steps.len()).any(|index| steps[index].is_respaced && !is_near_change(index));
    let mut rows = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let [a, b] = step.numbers;
        if step.is_change || (step.is_respaced && !is_folded) {
            rows.extend(a.map(|a| Row::Line { sign: Sign::Removed, numbers: [Some(a), None], text: sides[0][a] }));
            rows.extend(b.map(|b| Row::Line { sign: Sign::Added, numbers: [None, Some(b)], text: sides[1][b] }));
        } else if is_near_change(index) {
            rows.extend(b.map(|b| Row::Line { sign: Sign::Kept, numbers: step.numbers, text: sides[1][b] }));
        } else if let Some(Row::Gap { lines, respaced }) = rows.last_mut() {
            *lines += 1;
            *respaced += usize::from(step.is_respaced);
        } else {
            rows.push(Row::Gap { lines: 1, respaced: step.is_respaced.into() });
        }
    }
    rows
}

/// Marks each line that now stands under another one than before, as a field does that has left its map.
fn mark_moved(steps: &mut [Step], sides: &[Vec<&[u8]>; 2]) {
    let [old, new] = sides.each_ref().map(|lines| ancestry(lines));
    let pairs = steps.iter().filter_map(|step| step.numbers[0].zip(step.numbers[1]));
    let counterparts: HashMap<usize, usize> = pairs.collect();
    let kept: HashSet<usize> = counterparts.values().copied().collect();
    for step in steps {
        let [Some(a), Some(b)] = step.numbers else { continue };
        step.is_moved = match (old[a], new[b]) {
            (Some((old_parent, old_depth)), Some((new_parent, new_depth))) => match counterparts.get(&old_parent) {
                Some(counterpart) => *counterpart != new_parent,
                None => kept.contains(&new_parent) || old_depth != new_depth,
            },
            (old, new) => old.is_some() != new.is_some(),
        };
    }
}

/// For each line, the one that it is indented under, and how many lie above it so.
fn ancestry(lines: &[&[u8]]) -> Vec<Option<(usize, usize)>> {
    let mut open: Vec<(usize, usize)> = Vec::new();
    let parent = |(index, line): (usize, &&[u8])| {
        let content = line.trim_ascii_start();
        if content.is_empty() || content.starts_with(b"#") {
            return None;
        }
        // A list's items may stand in the column of its name.
        let indentation = 2 * (line.len() - content.len()) + usize::from(content.starts_with(b"- "));
        open.truncate(open.partition_point(|(_, outer)| *outer < indentation));
        let parent = open.last().map(|(parent, _)| (*parent, open.len()));
        open.push((index, indentation));
        parent
    };
    lines.iter().enumerate().map(parent).collect()
}

fn align(sides: &[Vec<&[u8]>; 2], patience: Duration) -> Vec<Step> {
    let alone = |numbers| Step { numbers, is_respaced: false, is_change: true, is_moved: false };
    // Most values have one line, and a plan can have very many of them.
    let operations = if sides.iter().all(|lines| lines.len() <= 1) {
        vec![DiffOp::Replace { old_index: 0, old_len: sides[0].len(), new_index: 0, new_len: sides[1].len() }]
    } else {
        let content = |line: &&[u8]| line.trim_ascii().escape_ascii().to_string();
        let contents = sides.each_ref().map(|lines| lines.iter().map(content).collect::<Vec<_>>());
        let [old, new] = contents.each_ref().map(|lines| lines.iter().map(String::as_str).collect::<Vec<_>>());
        TextDiff::configure().timeout(patience).diff_slices(&old, &new).ops().to_vec()
    };
    let mut steps = Vec::new();
    for operation in operations {
        let old = operation.old_range();
        let new = operation.new_range();
        if let DiffOp::Equal { .. } = operation {
            steps.extend(old.zip(new).map(|(a, b)| {
                let is_respaced = sides[0][a] != sides[1][b];
                Step { numbers: [Some(a), Some(b)], is_respaced, is_change: is_respaced, is_moved: false }
            }));
        } else {
            steps.extend(old.map(|a| alone([Some(a), None])).chain(new.map(|b| alone([None, Some(b)]))));
        }
    }
    steps
}

/// How much of a long value is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Many lines that were only indented anew are counted, and the first few shown.
    Brief,
    Whole,
}
