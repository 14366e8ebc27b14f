//! Collects the diagnostics of one text, and gives each its line and column.

use std::cell::OnceCell;
use std::sync::Arc;

use super::data::{Broken, Parsed};
use crate::model::{Code, Diagnostic, Limits, Place};

/// More errors, or more warnings, would not be read, and finding each one's line takes a pass over the text.
const MOST_OF_A_SEVERITY: usize = 100;

#[derive(Default)]
pub struct Report<'a> {
    /// A file's name and text. A stored document has none, since nobody typed its canonical form.
    source: Option<(Arc<str>, &'a str)>,
    /// Found when a line is first asked for.
    line_ends: OnceCell<Vec<usize>>,
    errors: Tally,
    warnings: Tally,
}

#[derive(Default)]
struct Tally {
    kept: Vec<Diagnostic>,
    left_out: usize,
}

impl<'a> Report<'a> {
    pub fn of_file(name: &str, text: &'a str) -> Self {
        Self { source: Some((name.into(), text)), ..Self::default() }
    }

    pub fn add(&mut self, diagnostic: Diagnostic) {
        let tally = self.tally(&diagnostic);
        if tally.kept.len() < MOST_OF_A_SEVERITY { tally.kept.push(diagnostic) } else { tally.left_out += 1 }
    }

    pub fn add_at(&mut self, offset: usize, diagnostic: Diagnostic) {
        let has_room = self.tally(&diagnostic).kept.len() < MOST_OF_A_SEVERITY;
        let place = has_room.then(|| self.place(offset)).flatten();
        self.add(diagnostic.at(place));
    }

    pub fn invalid(&mut self, offset: usize, summary: impl Into<String>) {
        self.add_at(offset, Diagnostic::error(Code::InvalidConfig, summary));
    }

    pub fn broken(&mut self, language: &str, broken: Broken, limits: &Limits) {
        match broken {
            Broken::Syntax { at, problem } => {
                let diagnostic = Diagnostic::error(Code::Syntax, format!("invalid {language}: {problem}"));
                // Text that was pasted from a page has them, and they cannot be seen.
                let no_break = self.source.as_ref().and_then(|(_, text)| text.find('\u{a0}'));
                let hint = no_break.and_then(|offset| self.place(offset)).map(|Place { line, column, .. }| {
                    format!("Line {line} has a no-break space at column {column}, which {language} reads as text.")
                });
                self.add_at(at, diagnostic.detail(hint.unwrap_or_default()));
            }
            Broken::TooLarge => {
                let summary = format!("the {language} would take too much memory to read");
                self.add_at(0, Limits::exceeded(summary, "evaluation_bytes", limits.evaluation_bytes));
            }
            Broken::TooDeep { at } => {
                self.add_at(
                    at,
                    Limits::exceeded(format!("the {language} nests too deeply"), "nesting", limits.nesting),
                );
            }
        }
    }

    pub fn refuse_repeats(&mut self, parsed: &Parsed<'_>) {
        for (name, at) in &parsed.repeated {
            self.invalid(*at, format!("the name {} is given twice in one object", quoted(name)));
        }
    }

    pub fn absorb(&mut self, other: Report<'_>) {
        self.errors.left_out += other.errors.left_out;
        self.warnings.left_out += other.warnings.left_out;
        other.errors.kept.into_iter().chain(other.warnings.kept).for_each(|diagnostic| self.add(diagnostic));
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.kept.is_empty()
    }

    /// The warnings if there is no error, and else everything.
    pub fn finish(self) -> Result<Vec<Diagnostic>, Vec<Diagnostic>> {
        if self.has_errors() { Err(self.into_diagnostics()) } else { Ok(self.into_diagnostics()) }
    }

    pub fn into_diagnostics(self) -> Vec<Diagnostic> {
        let mut all = Vec::new();
        for (Tally { kept, left_out }, what) in [(self.errors, "errors"), (self.warnings, "warnings")] {
            let summary = format!("{left_out} more {what} are not shown");
            let last = if left_out > 0 { kept.last().cloned() } else { None };
            all.extend(kept);
            all.extend(last.map(|last| Diagnostic { summary, detail: String::new(), place: None, ..last }));
        }
        all
    }

    /// The line's text is left out, since any line of these formats may hold a secret.
    pub fn place(&self, offset: usize) -> Option<Place> {
        let (file, text) = self.source.as_ref()?;
        let before = &text[..text.floor_char_boundary(offset)];
        let line_start = before.rfind('\n').map_or(0, |at| at + 1);
        let from_one = |count: usize| u32::try_from(count + 1).unwrap_or(u32::MAX);
        let line = from_one(before[..line_start].matches('\n').count());
        let column = from_one(before[line_start..].chars().count());
        Some(Place { file: file.clone(), line, column, width: 1, source_line: None })
    }

    pub fn file_with_several_lines(&self) -> Option<Arc<str>> {
        let (file, text) = self.source.as_ref()?;
        text.trim_end().contains('\n').then(|| file.clone())
    }

    /// Unlike [`Report::place`], it is cheap enough to ask for every key.
    pub fn line(&self, offset: usize) -> u32 {
        let text = self.source.as_ref().map_or("", |(_, text)| text);
        let ends = self.line_ends.get_or_init(|| memchr::memchr_iter(b'\n', text.as_bytes()).collect());
        u32::try_from(ends.partition_point(|end| *end < offset) + 1).unwrap_or(u32::MAX)
    }

    fn tally(&mut self, diagnostic: &Diagnostic) -> &mut Tally {
        if diagnostic.is_error() { &mut self.errors } else { &mut self.warnings }
    }
}

/// A name or path for a message: in quotes, with control characters escaped, and cut if it is absurdly long.
pub fn quoted(name: &str) -> String {
    let shown = &name[..name.floor_char_boundary(300)];
    format!("{shown:?}{}", if shown.len() < name.len() { "…" } else { "" })
}
