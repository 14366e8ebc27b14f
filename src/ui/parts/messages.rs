//! Notices, and the service's errors and warnings in the dashboard's words.

use std::sync::LazyLock;

use maud::{Markup, html};
use regex::Regex;

use super::{Icon, Tone, number, one_line, prose, sentence, tag};
use crate::domain::apply::blocker::Blocker;
use crate::domain::policy::freeze::InForce;
use crate::http::problem::Problem;
use crate::model::{Diagnostic, Place};

/// More than these would bury the page, and the first are the ones to mend.
const MOST_DIAGNOSTICS: usize = 50;
/// What a message tells users of the API and the command line to do, and the same for a page.
const ADVICE: [(&str, &str); 4] = [
    ("plan with \"adopt\": true (--adopt)", "plan with “Adopt existing keys”"),
    ("plan with \"adopt\": true", "plan with “Adopt existing keys”"),
    ("the `ignore` setting", "“Ignored paths” in the settings"),
    ("pass forget=true (--forget) to leave them in Consul", "tick “Leave the managed keys in Consul”"),
];
/// What the readers of JSON say in the words of Rust, and the same in plain ones.
const JARGON: [(&str, &str); 9] = [
    (r"EOF while parsing (an? \w+)", "it ends in the middle of $1"),
    (r"expected (?:ident|value) at line", "expected a value, such as \"text\" or 12, at line"),
    (r"invalid (?:type|value): sequence,", "found a list, but"),
    (r"invalid (?:type|value): map,", "found an object, but"),
    (r"invalid (?:type|value): (.*?), expected", "found $1, but expected"),
    (r"expected a sequence", "expected a list"),
    (r"expected (?:a map|struct \w+)", "expected an object"),
    (r"expected (?:[ui]\d+|usize)\b", "expected a whole number"),
    (r"unknown variant", "unknown value"),
];

pub fn notice(tone: Tone, title: &str, body: Markup) -> Markup {
    let icon = match tone {
        Tone::Good => Icon::Check,
        Tone::Bad | Tone::Warning => Icon::Warning,
        Tone::Active | Tone::Neutral => Icon::Info,
    };
    html! { .notice.(tone) { (icon) div { strong { (prose(title)) } (body) } } }
}

pub fn freeze(freeze: &InForce) -> Markup {
    let policy = html! { a href={ "/policies#policy-" (freeze.policy) } { (freeze.policy) } };
    let why = html! { p.prose { (prose(&freeze.reason)) " " span.muted { "(policy " (policy) ")" } } };
    html! { #frozen { (notice(Tone::Warning, &format!("Frozen {}, so no apply can start", freeze.end_in_words()), why)) } }
}

/// Each with a link to its root cause.
pub fn blockers<'a>(blockers: impl IntoIterator<Item = &'a Blocker>) -> Markup {
    html! {
        @for blocker in blockers {
            p.hint.blocker {
                (tag(if blocker.needs_person() { Tone::Warning } else { Tone::Neutral }, blocker.kind().into())) " "
                (prose(&sentence(&blocker.to_string())))
                @if let Some(plan) = blocker.plan() {
                    " " a href={ "/plans/" (plan) } { "See that plan" }
                } @else if let Some(name) = blocker.workspace() {
                    " " a href={ "/workspaces/" (name) } { "See " (name) }
                }
                @if !blocker.needs_person() { " " span.muted { "This clears by itself." } }
            }
        }
    }
}

pub fn problem(problem: &Problem) -> Markup {
    problem_in(problem, None)
}

/// `editor` is the address of a page that shows the files, where there is one.
pub fn problem_in(problem: &Problem, editor: Option<&str>) -> Markup {
    match &problem.diagnostics[..] {
        [] => notice(Tone::Bad, &sentence(&reworded(&problem.detail)), html! {}),
        some => diagnostics_in(some, editor),
    }
}

pub fn diagnostics(diagnostics: &[Diagnostic]) -> Markup {
    diagnostics_in(diagnostics, None)
}

pub fn diagnostics_in(diagnostics: &[Diagnostic], editor: Option<&str>) -> Markup {
    let mut sorted: Vec<&Diagnostic> = diagnostics.iter().collect();
    sorted.sort_by_key(|diagnostic| diagnostic.severity);
    html! {
        @for diagnostic in sorted.iter().take(MOST_DIAGNOSTICS) {
            @let (tone, kind) = if diagnostic.is_error() { (Tone::Bad, "Error") } else { (Tone::Warning, "Warning") };
            (notice(tone, &format!("{kind}: {}", diagnostic.summary), html! {
                @if !diagnostic.detail.is_empty() { p.prose { (prose(&reworded(&diagnostic.detail))) } }
                @if let Some(place) = &diagnostic.place { (source(place, editor)) }
            }))
        }
        @if sorted.len() > MOST_DIAGNOSTICS { p.muted { "And " (number(sorted.len() - MOST_DIAGNOSTICS)) " more." } }
    }
}

/// The id of a line in the editor.
pub fn line_id(file: &str, line: usize) -> String {
    format!("line-{}-{line}", hex::encode(file))
}

pub fn reworded(message: &str) -> String {
    static PATTERNS: LazyLock<[(Regex, &str); JARGON.len()]> =
        LazyLock::new(|| JARGON.map(|(theirs, ours)| (Regex::new(theirs).expect("the pattern is valid"), ours)));
    let message = ADVICE.iter().fold(message.to_owned(), |message, (theirs, ours)| message.replace(theirs, ours));
    PATTERNS.iter().fold(message, |message, (theirs, ours)| theirs.replace_all(&message, *ours).into_owned())
}

fn source(place: &Place, editor: Option<&str>) -> Markup {
    let part =
        |line: &str, skip: u32, take: u32| line.chars().skip(skip as usize).take(take as usize).collect::<String>();
    let start = place.column.saturating_sub(1);
    let width = place.width.max(1);
    let caption = html! { (one_line(&place.file, 300)) ", line " (place.line) ", column " (place.column) };
    html! {
        figure.source {
            figcaption {
                @match editor {
                    Some(editor) => a href={ (editor) "#" (line_id(&place.file, place.line as usize)) } { (caption) },
                    None => (caption),
                }
            }
            @if let Some(line) = &place.source_line {
                pre {
                    span.line-number { (place.line) }
                    (prose(&part(line, 0, start)))
                    mark { (prose(&part(line, start, width))) }
                    (prose(&part(line, start.saturating_add(width), u32::MAX)))
                }
            }
        }
    }
}
