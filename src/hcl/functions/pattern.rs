//! Functions with regular expressions, in Go's dialect.

use std::rc::Rc;

use regex::{Captures, Regex, RegexBuilder};

use super::definition::{Arguments, Function, function};
use crate::hcl::context::Text;
use crate::hcl::{Error, Result, Type, Value};
use crate::model::{Code, MOST_SEARCH_STEPS, RegexCost};

pub const FUNCTIONS: &[Function] =
    &[function("regex", 2..=2, regex), function("regexall", 2..=2, regexall), function("replace", 3..=3, replace)];

const LONGEST_PATTERN: usize = 1 << 16;
const LARGEST_PROGRAM: usize = 2 << 20;
const MOST_CACHED: usize = 64;
/// A pattern keeps the memory of its last search, which grows with its groups.
const MOST_CACHED_GROUPS: usize = 128;
const MOST_FOLDED_CLASSES: usize = 100;

fn regex(a: &Arguments<'_>) -> Result<Value> {
    let text = a.text(1)?;
    let (pattern, _) = prepare(a, 0, &a.text(0)?, &text)?;
    check_groups(a, &pattern)?;
    let captures = pattern.captures(&text).ok_or_else(|| a.failed("The pattern does not match."))?;
    matched(a, &pattern, &captures)
}

fn regexall(a: &Arguments<'_>) -> Result<Value> {
    let text = a.text(1)?;
    let (pattern, steps) = prepare(a, 0, &a.text(0)?, &text)?;
    check_groups(a, &pattern)?;
    let found = pattern.captures_iter(&text).map(|captures| {
        a.context.work(steps)?;
        matched(a, &pattern, &captures)
    });
    Ok(Value::list(shaped(&pattern, |_| Value::string("")).ty(), found.collect::<Result<_>>()?))
}

fn replace(a: &Arguments<'_>) -> Result<Value> {
    let text = a.text(0)?;
    let search = a.text(1)?;
    let replacement = a.text(2)?;
    let Some(pattern) = search.strip_prefix('/').and_then(|rest| rest.strip_suffix('/')) else {
        a.context.check_string(text.matches(&*search).count().saturating_mul(replacement.len()))?;
        return Ok(text.replace(&*search, &replacement).into());
    };
    let mut out = Text::new(a.context);
    let mut copied = 0;
    let references = replacement.matches('$').count();
    let (pattern, steps) = prepare(a, 1, pattern, &text)?;
    for captures in pattern.captures_iter(&text) {
        let whole = captures.get_match();
        a.context.work(steps + replacement.len())?;
        a.context.check_string(references.saturating_mul(whole.len()))?;
        let mut expanded = String::new();
        captures.expand(&replacement, &mut expanded);
        out.push(&text[copied..whole.start()])?;
        out.push(&expanded)?;
        copied = whole.end();
    }
    out.push(&text[copied..])?;
    Ok(out.into_value())
}

fn check_groups(a: &Arguments<'_>, pattern: &Regex) -> Result<()> {
    let named = pattern.capture_names().flatten().count();
    if named > 0 && named + 1 < pattern.captures_len() {
        return Err(a.invalid(0, "Its groups must be all named or all unnamed."));
    }
    Ok(())
}

fn matched(a: &Arguments<'_>, pattern: &Regex, captures: &Captures<'_>) -> Result<Value> {
    a.context.charge_elements(captures.len())?;
    a.context.charge(captures.iter().flatten().map(|group| group.len()).sum())?;
    Ok(shaped(pattern, |index| captures.get(index).map_or(Value::null(Type::String), |m| Value::string(m.as_str()))))
}

/// A string without groups, a tuple with unnamed ones, and an object with named ones.
fn shaped(pattern: &Regex, group: impl Fn(usize) -> Value) -> Value {
    let names = pattern.capture_names().enumerate();
    let named: Vec<_> = names.filter_map(|(index, name)| Some((name?.into(), group(index)))).collect();
    match pattern.captures_len() {
        1 => group(0),
        count if named.is_empty() => Value::tuple((1..count).map(group).collect()),
        _ => Value::object(named),
    }
}

/// The compiled pattern, and the steps that one search of `text` can take.
fn prepare(a: &Arguments<'_>, index: usize, pattern: &str, text: &str) -> Result<(Rc<Regex>, usize)> {
    let (regex, cost) = compile(a, index, pattern)?;
    let steps = cost.steps(text.len());
    if steps > MOST_SEARCH_STEPS {
        let detail = format!(
            "The pattern's length, with its repetitions written out, times the text's may be {MOST_SEARCH_STEPS}."
        );
        return Err(past_limit("The search could take too long", detail));
    }
    a.context.work(steps)?;
    Ok((regex, steps))
}

fn compile(a: &Arguments<'_>, index: usize, pattern: &str) -> Result<(Rc<Regex>, RegexCost)> {
    let mut cache = a.context.patterns.borrow_mut();
    if let Some(compiled) = cache.get(pattern) {
        return Ok(compiled.clone());
    }
    if pattern.len() > LONGEST_PATTERN {
        return Err(a.invalid(index, "The pattern is too long."));
    }
    let translated = translate(pattern);
    let cost = RegexCost::of(&translated);
    if cost.folded_classes > MOST_FOLDED_CLASSES {
        let detail = format!(r"With (?i), it may have {MOST_FOLDED_CLASSES} large classes, such as \pL.");
        return Err(past_limit("The pattern would take too long to compile", detail));
    }
    a.context.work(LARGEST_PROGRAM)?;
    let largest = LARGEST_PROGRAM / cost.memory_factor();
    let compiled = RegexBuilder::new(&translated).size_limit(largest).build().map_err(|error| {
        if let regex::Error::CompiledTooBig(_) = error {
            let detail = format!("It may compile to {LARGEST_PROGRAM} bytes, and to less if it has many groups.");
            return past_limit("The pattern is too large", detail);
        }
        let message = error.to_string();
        let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
        a.invalid(index, format!("It is not a valid regular expression: {cause}."))
    })?;
    let cached_groups: usize = cache.values().map(|(regex, _)| regex.captures_len()).sum();
    if cache.len() >= MOST_CACHED || cached_groups >= MOST_CACHED_GROUPS {
        cache.clear();
    }
    Ok(cache.entry(pattern.to_owned()).or_insert((Rc::new(compiled), cost)).clone())
}

/// `try` must not take it for a failure, since Terraform would have an answer.
fn past_limit(summary: &str, detail: String) -> Error {
    Error::new(Code::LimitExceeded, summary).detail(detail).fatal()
}

/// Go's classes are ASCII, and it takes as plain characters some that mean something to the regex crate.
fn translate(pattern: &str) -> String {
    let mut out = String::new();
    let mut rest = pattern;
    let mut in_class = false;
    while let Some(character) = rest.chars().next() {
        let mut length = character.len_utf8();
        match character {
            '\\' => length += translate_escape(&rest[1..], &mut out),
            '[' if !in_class => {
                in_class = true;
                length += usize::from(rest[1..].starts_with('^'));
                length += usize::from(rest[length..].starts_with(']'));
                out.push_str(&rest[..length]);
            }
            '[' if rest.starts_with("[:") && rest.contains(":]") => {
                length = rest.find(":]").map_or(1, |end| end + 2);
                out.push_str(&rest[..length]);
            }
            '[' | '&' | '~' if in_class => out.extend(['\\', character]),
            '-' if in_class && (out.ends_with("-") || out.ends_with("]")) => out.push_str("\\-"),
            '{' if !in_class && !is_repetition(&rest[1..]) => out.push_str("\\{"),
            _ => {
                in_class &= character != ']';
                out.push(character);
            }
        }
        rest = &rest[length..];
    }
    out
}

/// Translates what follows a backslash, and returns its length.
fn translate_escape(rest: &str, out: &mut String) -> usize {
    let Some(escaped) = rest.chars().next() else {
        out.push('\\');
        return 0;
    };
    match escaped {
        'd' => out.push_str("[0-9]"),
        'D' => out.push_str("[^0-9]"),
        'w' => out.push_str("[0-9A-Za-z_]"),
        'W' => out.push_str("[^0-9A-Za-z_]"),
        's' => out.push_str(r"[\t\n\f\r ]"),
        'S' => out.push_str(r"[^\t\n\f\r ]"),
        'b' => out.push_str(r"(?-u:\b)"),
        'B' => out.push_str(r"(?-u:\B)"),
        '<' | '>' => out.push(escaped),
        'Q' => {
            let literal = rest[1..].split("\\E").next().unwrap_or_default();
            out.push_str(&regex::escape(literal));
            return rest.len().min(literal.len() + 3);
        }
        'p' | 'P' | 'x' if rest[1..].starts_with('{') => {
            let length = rest.find('}').map_or(rest.len(), |end| end + 1);
            out.extend(["\\", &rest[..length]]);
            return length;
        }
        _ => out.extend(['\\', escaped]),
    }
    escaped.len_utf8()
}

fn is_repetition(rest: &str) -> bool {
    rest.starts_with(|first: char| first.is_ascii_digit())
        && rest.trim_start_matches(|next: char| next.is_ascii_digit() || next == ',').starts_with('}')
}
