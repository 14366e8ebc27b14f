//! The file of a template with `env = true`. Nomad kills the task if it does not parse.

use super::outcome::Outcome;
use super::value::{Piece, Symbol};

const LONGEST_LINE: usize = 64 * 1024 - 1;

#[derive(Default)]
struct Line {
    /// With a harmless letter for each unknown value.
    text: String,
    /// The innermost unknown condition on which each of its parts depends.
    conditions: Vec<Symbol>,
    /// Its parts between the marks of branches.
    parts: Vec<String>,
}

/// Adds to the outcome what Nomad will, or may, make of its output.
pub fn check(outcome: &mut Outcome) {
    for (number, line) in (1..).zip(lines(outcome)) {
        if line.conditions.is_empty() {
            if let Some(problem) = problem(&line.text) {
                outcome.failure = Some(format!("line {number} of the env file {problem}"));
                return;
            }
            continue;
        }
        // The line holds both branches, whose quotes may only seem to match.
        let is_delicate = |part: &&String| part.contains(['\'', '"', '\\', '#', '=']);
        let has_choices = line.parts.iter().filter(|part| !part.trim().is_empty()).count() > 1;
        let delicate: Vec<String> =
            line.parts.iter().filter(is_delicate).map(|part| part.replace(char::is_alphanumeric, "")).collect();
        let problem = problem(&line.text);
        if problem.is_some() || has_choices {
            let doubt = "is an env file that may not parse, under a condition that kvplan cannot know";
            let text = problem.map(|_| &line.text);
            outcome.doubts.insert(Symbol::of((&line.conditions, text, delicate)), doubt.to_owned());
        }
    }
}

fn lines(outcome: &Outcome) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut line = Line::default();
    let mut open: Vec<Symbol> = Vec::new();
    for piece in &outcome.output {
        let text = match piece {
            Piece::Known(text) => text,
            Piece::Unknown(mark) if outcome.branch_marks.contains(mark) => {
                if open.pop_if(|innermost| innermost == mark).is_none() {
                    open.push(*mark);
                }
                line.parts.push(String::new());
                continue;
            }
            // A whole line that is unknown is taken to be a variable.
            Piece::Unknown(_) if line.text.trim().is_empty() => "x=",
            Piece::Unknown(_) => "x",
        };
        for part in text.split_inclusive('\n') {
            let content = part.trim_end_matches('\n');
            line.text.push_str(content);
            match line.parts.last_mut() {
                Some(last) => last.push_str(content),
                None => line.parts.push(content.to_owned()),
            }
            line.conditions.extend(open.last());
            if part.ends_with('\n') {
                lines.push(std::mem::take(&mut line));
            }
        }
    }
    lines.push(line);
    lines
}

fn problem(line: &str) -> Option<&'static str> {
    if line.len() > LONGEST_LINE {
        return Some("is longer than 64 KB");
    }
    let line = line.trim();
    if line.is_empty() || line.starts_with('#') {
        return None;
    }
    let Some((name, value)) = line.split_once('=') else { return Some("has no =") };
    let name = name.trim();
    let name = name.strip_prefix("export ").unwrap_or(name);
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
    if !starts_well || !name.chars().all(|next| next.is_ascii_alphanumeric() || "_./".contains(next)) {
        return Some("has a name that no variable can have");
    }
    value_problem(value.trim())
}

fn value_problem(value: &str) -> Option<&'static str> {
    let mut open_quote = None;
    let mut characters = value.chars();
    while let Some(next) = characters.next() {
        match (open_quote, next) {
            (_, '\0'..' ') => return Some("has a control character"),
            (None, '#') => return None,
            (None, '"' | '\'') => open_quote = Some(next),
            (Some('"'), '\\') if !skip_escape(&mut characters) => {
                return Some("has an escape that Nomad does not know");
            }
            (Some(quote), _) if quote == next => open_quote = None,
            _ => {}
        }
    }
    open_quote.map(|_| "has a quote that is never closed")
}

/// The escapes are those of JSON.
fn skip_escape(characters: &mut std::str::Chars<'_>) -> bool {
    let code = |characters: &mut std::str::Chars<'_>| {
        (0..4).try_fold(0, |code, _| Some(code * 16 + characters.next()?.to_digit(16)?))
    };
    match characters.next() {
        Some('u') => match code(characters) {
            Some(0xD800..0xE000) => characters.by_ref().take(2).eq(['\\', 'u']) && code(characters).is_some(),
            other => other.is_some(),
        },
        other => other.is_some_and(|escape| "\"\\/bfnrt".contains(escape)),
    }
}
