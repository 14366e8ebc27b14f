//! Spans, and the files that they point into.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use crate::model::{Place, decode_text};

/// A range of bytes. All files of a configuration share one space of offsets, so a span need not name its file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

pub struct Source {
    pub name: Arc<str>,
    /// The offset of its first byte.
    pub base: u32,
    bytes: Bytes,
    index: OnceLock<Index>,
}

struct Index {
    line_starts: Vec<usize>,
    /// The characters before each stride, so that a column is cheap to find in a file of one long line.
    characters: Vec<usize>,
}

const STRIDE: usize = 1024;
const LONGEST_SHOWN_LINE: usize = 400;

impl Span {
    pub fn to(self, last: Span) -> Span {
        Span { start: self.start, end: last.end }
    }
}

impl Source {
    /// Offsets count in the decoded text. Bytes that are no text are kept, so that the error can say where.
    pub fn new(name: &str, bytes: Bytes, base: u32) -> Self {
        let decoded = decode_text(&bytes).filter(|text| text.as_bytes() != bytes).map(|text| text.into_owned().into());
        let bytes = decoded.unwrap_or(bytes);
        Self { name: name.into(), base, bytes, index: OnceLock::new() }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn span(&self) -> Span {
        Span { start: self.base, end: self.base + self.bytes.len() as u32 }
    }

    /// The line that `span` starts on, without its line ending.
    pub fn line(&self, span: Span) -> Span {
        let starts = &self.index().line_starts;
        let number = self.line_number(span);
        let end = starts.get(number).map_or(self.bytes.len(), |next| next - 1);
        Span { start: self.base + starts[number - 1] as u32, end: self.base + end as u32 }
    }

    pub fn place(&self, span: Span) -> Place {
        let line = self.line(span);
        let (first, last) = (self.offset(line.start), self.offset(line.end));
        let start = self.offset(span.start).clamp(first, last);
        let end = self.offset(span.end).clamp(start, last);
        let text = (last - first <= LONGEST_SHOWN_LINE).then(|| String::from_utf8_lossy(&self.bytes[first..last]));
        Place {
            file: self.name.clone(),
            line: self.line_number(span) as u32,
            column: (self.characters_before(start) - self.characters_before(first) + 1) as u32,
            width: (self.characters_before(end) - self.characters_before(start)).max(1) as u32,
            source_line: text.map(|text| text.trim_end_matches('\r').to_owned()),
        }
    }

    fn offset(&self, position: u32) -> usize {
        (position.saturating_sub(self.base) as usize).min(self.bytes.len())
    }

    fn line_number(&self, span: Span) -> usize {
        self.index().line_starts.partition_point(|start| *start <= self.offset(span.start)).max(1)
    }

    fn characters_before(&self, offset: usize) -> usize {
        self.index().characters[offset / STRIDE] + characters(&self.bytes[offset - offset % STRIDE..offset])
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let later = memchr::memchr_iter(b'\n', &self.bytes).map(|newline| newline + 1);
            let totals = self.bytes.chunks(STRIDE).scan(0, |total, chunk| {
                *total += characters(chunk);
                Some(*total)
            });
            Index {
                line_starts: [0].into_iter().chain(later).collect(),
                characters: [0].into_iter().chain(totals).collect(),
            }
        })
    }
}

fn characters(bytes: &[u8]) -> usize {
    if bytes.is_ascii() { bytes.len() } else { bytes.iter().filter(|byte| **byte & 0xc0 != 0x80).count() }
}
