//! Cuts a value's bytes into chunks where their content says, so that changing one key changes one chunk.
//!
//! A value is never held whole, since the system takes longer to provide so much memory than the cutting takes. It is
//! encoded once to name its chunks, and again if the bytes of new ones were not kept.

use std::io::{self, Write};
use std::ops::Range;
use std::thread::{self, Scope, ScopedJoinHandle};

use fastcdc::v2020::FastCDC;

use super::formats::Stored;
use crate::domain::Digest;

const SMALLEST_CHUNK: usize = 8 << 10;
pub(super) const USUAL_CHUNK: usize = 32 << 10;
const LARGEST_CHUNK: usize = 128 << 10;
/// The small chunks are so many times smaller.
const FINER: usize = 32;
pub(super) const MOST_SMALL_CHUNKS_IN_ONE: usize = LARGEST_CHUNK / (SMALLEST_CHUNK / FINER);
const WINDOW_BYTES: usize = 8 * LARGEST_CHUNK;

/// A chunk's name, and where it lies in the value's bytes.
pub(super) type Piece = (Digest, Range<usize>);

type Namer<'a> = &'a (dyn Fn(&[u8]) -> Digest + Sync);

pub(super) fn pieces(value: &impl Stored, name: Namer<'_>) -> Vec<Piece> {
    thread::scope(|scope| {
        let mut cutter = Cutter { scope, name, uncut: Vec::new(), offset: 0, naming: None, named: Vec::new() };
        value.write_to(&mut cutter).expect("the cutter takes every byte");
        let last = cutter.cut_down_to(0).pieces(name);
        cutter.finish_naming();
        [cutter.named, last].concat()
    })
}

pub(super) fn small_chunks(chunk: &[u8]) -> impl Iterator<Item = &[u8]> {
    chunks(chunk, FINER)
}

/// The value's bytes in each of `ranges`, which are in order and do not overlap.
pub(super) fn excerpts(value: &impl Stored, ranges: &[Range<usize>]) -> Vec<Vec<u8>> {
    let found = Vec::from_iter(ranges.iter().map(|range| Vec::with_capacity(range.len())));
    let mut excerpter = Excerpter { ranges, found, current: 0, position: 0 };
    // The only error is the excerpter's own, which ends the writing after the last range.
    let _ = value.write_to(&mut excerpter);
    excerpter.found
}

fn chunks(bytes: &[u8], finer: usize) -> impl Iterator<Item = &[u8]> {
    let chunks = FastCDC::new(bytes, SMALLEST_CHUNK / finer, USUAL_CHUNK / finer, LARGEST_CHUNK / finer);
    chunks.map(|chunk| &bytes[chunk.offset..][..chunk.length])
}

/// Some whole chunks, which start at `offset` in the value.
struct Window {
    offset: usize,
    bytes: Vec<u8>,
    chunks: Vec<Range<usize>>,
}

impl Window {
    fn pieces(self, name: Namer<'_>) -> Vec<Piece> {
        let Self { offset, bytes, chunks } = self;
        Vec::from_iter(chunks.into_iter().map(|at| (name(&bytes[at.clone()]), offset + at.start..offset + at.end)))
    }
}

/// Naming takes as long as cutting, so each full window is named on a second thread while the next is cut.
struct Cutter<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    name: Namer<'env>,
    uncut: Vec<u8>,
    /// Where `uncut` starts in the value.
    offset: usize,
    naming: Option<ScopedJoinHandle<'scope, Vec<Piece>>>,
    named: Vec<Piece>,
}

impl Cutter<'_, '_> {
    fn finish_naming(&mut self) {
        self.named
            .extend(self.naming.take().into_iter().flat_map(|thread| thread.join().expect("hashing cannot fail")));
    }

    fn cut_down_to(&mut self, most_left: usize) -> Window {
        let mut found = Vec::new();
        let mut done = 0;
        while self.uncut.len() - done > most_left
            && let Some(chunk) = chunks(&self.uncut[done..], 1).next()
        {
            found.push(done..done + chunk.len());
            done += chunk.len();
        }
        let rest = self.uncut.split_off(done);
        let window = Window { offset: self.offset, bytes: std::mem::replace(&mut self.uncut, rest), chunks: found };
        self.offset += done;
        window
    }
}

impl Write for Cutter<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.uncut.len() == WINDOW_BYTES {
            // A cut is final only if `LARGEST_CHUNK` bytes follow the chunk's start.
            let (window, name) = (self.cut_down_to(LARGEST_CHUNK), self.name);
            self.finish_naming();
            self.naming = Some(self.scope.spawn(move || window.pieces(name)));
            self.uncut.reserve_exact(WINDOW_BYTES - self.uncut.len());
        }
        self.uncut.write(&bytes[..bytes.len().min(WINDOW_BYTES - self.uncut.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Excerpter<'a> {
    ranges: &'a [Range<usize>],
    found: Vec<Vec<u8>>,
    /// The first range that has not ended at `position`.
    current: usize,
    position: usize,
}

impl Write for Excerpter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let range = self.ranges.get(self.current).ok_or(io::ErrorKind::StorageFull)?;
        let taken = match range.contains(&self.position) {
            true => self.found[self.current].write(&bytes[..bytes.len().min(range.end - self.position)])?,
            false => bytes.len().min(range.start - self.position),
        };
        self.position += taken;
        self.current += usize::from(self.position == range.end);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{Document, Format};

    /// A file is random, or all zeros, which only the largest size cuts.
    fn document(files: &[(usize, Option<u64>)]) -> Document {
        let file = |(number, (length, seed)): (usize, &(usize, Option<u64>))| {
            let mut bytes = vec![0; *length];
            seed.iter().for_each(|seed| fastrand::Rng::with_seed(*seed).fill(&mut bytes));
            (number.to_string(), bytes.into())
        };
        let files = files.iter().enumerate().map(file).collect();
        Document { format: Format::Tree, fields: "{}".to_owned(), files, key_lines: None }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        /// A blob's name rests on its cuts, so they must stay those of the released formats.
        #[test]
        fn a_value_is_cut_as_if_it_were_held_whole_and_any_of_its_chunks_can_be_had_again(
            files in prop::collection::vec((prop_oneof![0..100usize, 0..2 * WINDOW_BYTES], any::<Option<u64>>()), 0..5),
            is_wanted: [bool; 7],
        ) {
            let document = document(&files);
            let whole = document.encode();
            let cuts = FastCDC::new(&whole, 8192, 32_768, 131_072).map(|cut| cut.offset..cut.offset + cut.length);
            let ranges = Vec::from_iter(cuts);

            let name = |chunk: &[u8]| Digest(*blake3::hash(chunk).as_bytes().first_chunk().unwrap());
            let expected = ranges.iter().map(|range| (name(&whole[range.clone()]), range.clone()));
            prop_assert!(pieces(&document, &name) == Vec::from_iter(expected));

            let wanted = ranges.into_iter().zip(is_wanted.into_iter().cycle()).filter(|(_, is_wanted)| *is_wanted);
            let wanted = Vec::from_iter(wanted.map(|(range, _)| range));
            prop_assert!(excerpts(&document, &wanted) == Vec::from_iter(wanted.iter().map(|range| &whole[range.clone()])));
        }
    }
}
