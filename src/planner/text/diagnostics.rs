//! Diagnostics with their source lines.

use std::fmt::Write;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use super::printable;
use crate::model::{Diagnostic, Place};

pub fn diagnostics(diagnostics: &[Diagnostic]) -> String {
    let mut out = String::new();
    for diagnostic in diagnostics {
        let level = if diagnostic.is_error() { Level::ERROR } else { Level::WARNING };
        let title = level.primary_title(printable(&diagnostic.summary)).id(diagnostic.code.to_string());
        let mut group = Group::with_title(title);
        if let Some(place) = &diagnostic.place {
            group = with_place(group, place);
        }
        let _ = writeln!(out, "{}", Renderer::plain().render(&[group]));
        for line in diagnostic.detail.lines() {
            let _ = writeln!(out, "  {}", printable(line));
        }
        out.push('\n');
    }
    out
}

fn with_place<'a>(group: Group<'a>, place: &Place) -> Group<'a> {
    let file = printable(&place.file);
    let line = place.line as usize;
    let column = place.column as usize;
    let Some(source) = &place.source_line else {
        return group.element(Origin::path(file).line(line).char_column(column));
    };
    // One character stands for one, so that the column still points at the right place.
    let source: String = source.chars().map(|c| if c.is_control() && c != '\t' { '\u{fffd}' } else { c }).collect();
    let offset = |characters: usize| source.char_indices().nth(characters).map_or(source.len(), |(offset, _)| offset);
    let start = column.saturating_sub(1);
    let span = offset(start)..offset(start + place.width as usize);
    group.element(Snippet::source(source).path(file).line_start(line).annotation(AnnotationKind::Primary.span(span)))
}
