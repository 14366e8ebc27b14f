//! Words, numbers and times as a person reads them, and users' text with nothing in it invisible.

use std::sync::LazyLock;

use jiff::Timestamp;
use maud::{Markup, html};
use regex::Regex;

use super::Icon;
use crate::model::Content;
use crate::planner::text::printable;

/// With commas between the thousands.
pub fn number(count: usize) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

/// "1 key", "2 keys".
pub fn count(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

pub fn ago(time: Timestamp) -> Markup {
    let minutes = usize::try_from(Timestamp::now().duration_since(time).as_mins()).unwrap_or(0);
    let words = match minutes {
        0 => "just now".to_owned(),
        1..60 => format!("{} ago", count(minutes, "minute")),
        60..1440 => format!("{} ago", count(minutes / 60, "hour")),
        1440..43_200 => format!("{} ago", count(minutes / 1440, "day")),
        _ => time.strftime("on %-d %b %Y").to_string(),
    };
    html! { time datetime=(format!("{time:.0}")) title=(time.strftime("%F %T UTC")) { (words) } }
}

/// One of the service's messages, which are clauses, as a sentence. One that opens with a name keeps its spelling.
pub fn sentence(clause: &str) -> String {
    const OPENERS: &[&str] =
        &["configuration", "its", "plan", "a", "an", "give", "no", "only", "the", "there", "this", "type", "you"];
    let mut sentence = clause.to_owned();
    if clause.split(' ').next().is_some_and(|word| OPENERS.contains(&word)) {
        sentence[..1].make_ascii_uppercase();
    }
    if !sentence.ends_with(['.', '?']) {
        sentence.push('.');
    }
    sentence
}

/// Keeps lines and tabs, and spells every other invisible character as an escape.
pub fn prose(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

pub fn one_line(text: &str, most_characters: usize) -> String {
    match text.char_indices().nth(most_characters) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}

/// The start of a plan's or a commit's id.
pub fn short(id: &str) -> &str {
    id.get(..8).unwrap_or(id)
}

/// One of the service's messages, with each plan's id as short as the pages show it.
pub fn with_short_ids(message: &str) -> String {
    static ID: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\b(plan [0-9a-f]{8})-[0-9a-f-]{27}\b").expect("the pattern is valid"));
    ID.replace_all(message, "$1").into_owned()
}

/// A value in a table's cell. `None` is a secret.
pub fn preview(content: Option<&Content>) -> Markup {
    html! {
        @match content.map(|content| (content.text(), content.bytes.len())) {
            None => span.aside { (Icon::Lock) "sensitive" },
            Some((_, 0)) => span.aside { "empty" },
            Some((Some(text), _)) => code { (one_line(text, 200)) },
            Some((None, length)) => span.aside { "binary, " (count(length, "byte")) },
        }
    }
}
