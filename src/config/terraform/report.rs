//! Collects errors and warnings, and gives them places that show no secret.

use std::collections::HashSet;

use bytes::Bytes;

use crate::hcl::{Error, Source, Span};
use crate::model::{Code, Diagnostic, Place};

/// Of each severity.
const MOST_DIAGNOSTICS: usize = 200;
const LONGEST_MESSAGE: usize = 2000;

#[derive(Default)]
pub struct Report {
    kept: Vec<Error>,
    seen: HashSet<(Option<Span>, String)>,
    errors: usize,
    warnings: usize,
}

/// The files that spans point into.
#[derive(Default)]
pub struct Sources {
    files: Vec<Source>,
    secret: SpanSet,
    /// Tokens and the like, in settings that kvplan passes over.
    credentials: Vec<Span>,
}

/// Sorted spans that do not overlap.
#[derive(Default)]
pub struct SpanSet(Vec<Span>);

pub fn invalid(summary: impl Into<String>, span: Span) -> Error {
    Error::new(Code::InvalidConfig, summary).at(span)
}

pub fn unsupported(summary: impl Into<String>, span: Span) -> Error {
    Error::new(Code::Unsupported, summary).at(span)
}

pub fn warning(code: Code, summary: impl Into<String>) -> Error {
    Diagnostic::warning(code, summary).into()
}

impl Report {
    pub fn add(&mut self, error: Error) {
        let count = if error.diagnostic().is_error() { &mut self.errors } else { &mut self.warnings };
        if *count >= MOST_DIAGNOSTICS {
            *count += 1;
        } else if self.seen.insert((error.span(), error.diagnostic().summary.clone())) {
            *count += 1;
            self.kept.push(error);
        }
    }

    /// Keeps the error, if there is one.
    pub fn ok<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.add(error)).ok()
    }

    pub fn has_errors(&self) -> bool {
        self.errors > 0
    }

    /// Whether further errors would be left out, so that looking for them is wasted.
    pub fn is_full(&self) -> bool {
        self.errors > MOST_DIAGNOSTICS
    }

    /// Errors first, then by place. The lines that touch `hidden` are left out, as are those with known secrets.
    pub fn finish(self, sources: &Sources, hidden: &SpanSet) -> Vec<Diagnostic> {
        let placed = self.kept.into_iter().map(|error| {
            let place = error.span().and_then(|span| sources.place(span, hidden));
            let mut diagnostic = error.into_diagnostic();
            for text in [&mut diagnostic.summary, &mut diagnostic.detail] {
                if text.len() > LONGEST_MESSAGE {
                    text.replace_range(text.floor_char_boundary(LONGEST_MESSAGE).., "…");
                }
            }
            if place.is_some() { diagnostic.at(place) } else { diagnostic }
        });
        let mut diagnostics: Vec<Diagnostic> = placed.collect();
        diagnostics.sort_by_key(|d| (d.severity, d.place.as_ref().map(|p| (p.file.clone(), p.line, p.column))));
        if self.errors > MOST_DIAGNOSTICS {
            diagnostics.push(Diagnostic::error(Code::InvalidConfig, "There are more errors, which are left out"));
        }
        diagnostics
    }
}

impl Sources {
    /// `None` if the offsets could run out. Decoding may make a file longer.
    pub fn add(&mut self, name: &str, bytes: &Bytes) -> Option<&Source> {
        let base = self.files.last().map_or(0, |last| last.span().end) + 2;
        u32::try_from(base as usize + 2 * bytes.len() + 4).ok()?;
        self.files.push(Source::new(name, bytes.clone(), base));
        self.files.last()
    }

    pub fn last_span(&self) -> Option<Span> {
        self.files.last().map(Source::span)
    }

    pub fn note_credentials(&mut self, spans: Vec<Span>) {
        self.credentials.extend(spans);
    }

    pub fn credentials(&self) -> &[Span] {
        &self.credentials
    }

    /// Keeps the lines that touch these spans, or a credential, out of every place.
    pub fn hide(&mut self, spans: Vec<Span>) {
        self.secret = spans.into_iter().chain(self.credentials.iter().copied()).collect();
    }

    pub fn file(&self, span: Span) -> Option<&Source> {
        self.files[..self.files.partition_point(|file| file.base <= span.start)].last()
    }

    pub fn place(&self, span: Span, hidden: &SpanSet) -> Option<Place> {
        let file = self.file(span)?;
        let mut place = file.place(span);
        let line = file.line(span);
        place.source_line.take_if(|_| self.secret.touches(line) || hidden.touches(line));
        Some(place)
    }
}

impl SpanSet {
    pub fn iter(&self) -> impl Iterator<Item = Span> {
        self.0.iter().copied()
    }

    fn touches(&self, line: Span) -> bool {
        self.0.get(self.0.partition_point(|span| span.end < line.start)).is_some_and(|span| span.start <= line.end)
    }
}

impl FromIterator<Span> for SpanSet {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans: Vec<Span> = spans.into_iter().collect();
        spans.sort_unstable();
        spans.dedup_by(|later, kept| {
            let overlaps = later.start <= kept.end;
            if overlaps {
                kept.end = kept.end.max(later.end);
            }
            overlaps
        });
        Self(spans)
    }
}
