//! The rows of 16 bytes in which two binary values differ.

use std::ops::Range;
use std::time::Duration;

use super::align::align;
use super::rows::{Row, Sign};

const BYTES_PER_ROW: usize = 16;
/// Unrelated bytes share shorter stretches by chance.
const LEAST_SHARED: usize = 8;

/// Bytes are compared in place, unless aligning them, as after an insertion, takes fewer rows.
pub(super) fn rows<'a>(old: &'a [u8], new: &'a [u8], patience: Duration) -> Vec<Row<'a>> {
    let sides = [(Sign::Removed, old), (Sign::Added, new)];
    let present = sides.into_iter().filter(|(_, side)| !side.is_empty());
    let lengths = present.map(|(sign, side)| Row::Binary { sign, length: side.len() });

    let mut rows = rows_around(sides, differences_in_place(old, new).into_iter().map(|run| [run.clone(), run]));
    if rows.len() > 2 && !old.is_empty() && !new.is_empty() {
        let differences = align(old, new, LEAST_SHARED, patience).into_iter().filter(|stretch| stretch.differs);
        let aligned = rows_around(sides, differences.map(|stretch| stretch.sides));
        if aligned.len() < rows.len() {
            rows = aligned;
        }
    }
    lengths.chain(rows).collect()
}

fn differences_in_place(old: &[u8], new: &[u8]) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for at in (0..old.len().max(new.len())).filter(|at| old.get(*at) != new.get(*at)) {
        match runs.last_mut() {
            Some(run) if run.end == at => run.end += 1,
            _ => runs.push(at..at + 1),
        }
    }
    runs
}

/// Each difference is a range of either side. One that is empty is shown by the row that it lies in.
fn rows_around<'a>(sides: [(Sign, &'a [u8]); 2], differences: impl Iterator<Item = [Range<usize>; 2]>) -> Vec<Row<'a>> {
    let is_one_sided = sides.iter().any(|(_, bytes)| bytes.is_empty());
    let mut rows = Vec::new();
    // Of each side, the index in `rows` of its last row so far.
    let mut last = [None, None];
    for ranges in differences {
        let numbers =
            ranges.clone().map(|it| it.start / BYTES_PER_ROW..=it.end.saturating_sub(1).max(it.start) / BYTES_PER_ROW);
        let most = numbers.iter().map(|numbers| numbers.end() - numbers.start()).max().unwrap_or(0);
        for (step, side) in (0..=most).flat_map(|step| [(step, 0), (step, 1)]) {
            let (sign, bytes) = sides[side];
            let number = numbers[side].start() + step;
            let start = number * BYTES_PER_ROW;
            if !numbers[side].contains(&number) || start >= bytes.len() {
                continue;
            }
            let is_changed = |column: &usize| !is_one_sided && ranges[side].contains(&(start + column));
            let marks = (0..BYTES_PER_ROW).filter(is_changed).fold(0, |marks, column| marks | 1 << column);
            match last[side].map(|index: usize| &mut rows[index]) {
                Some(Row::Bytes { offset, changed, .. }) if *offset == start => *changed |= marks,
                _ => {
                    last[side] = Some(rows.len());
                    let bytes = &bytes[start..bytes.len().min(start + BYTES_PER_ROW)];
                    rows.push(Row::Bytes { sign, offset: start, bytes, changed: marks });
                }
            }
        }
    }
    rows
}
