//! Functions on strings. As in Terraform, a character is what a reader sees as one.

use std::collections::HashSet;

use unicode_segmentation::UnicodeSegmentation;

use super::definition::{ANY_NUMBER, Arguments, Function, function};
use crate::hcl::context::Text;
use crate::hcl::{Result, Value};

pub const FUNCTIONS: &[Function] = &[
    function("chomp", 1..=1, |a| Ok(Value::string(a.text(0)?.trim_end_matches(['\r', '\n'])))),
    function("endswith", 2..=2, |a| Ok(a.text(0)?.ends_with(&*a.text(1)?).into())),
    function("indent", 2..=2, indent),
    function("join", 2..=ANY_NUMBER, join),
    function("lower", 1..=1, |a| Ok(change_case(&a.text(0)?, str::to_ascii_lowercase, lower))),
    function("split", 2..=2, split),
    function("startswith", 2..=2, |a| Ok(a.text(0)?.starts_with(&*a.text(1)?).into())),
    function("strcontains", 2..=2, |a| Ok(a.text(0)?.contains(&*a.text(1)?).into())),
    function("strrev", 1..=1, |a| Ok(a.text(0)?.graphemes(true).rev().collect::<String>().into())),
    function("substr", 3..=3, substr),
    function("title", 1..=1, title),
    function("trim", 2..=2, trim),
    function("trimprefix", 2..=2, |a| without(a, |text, prefix| text.strip_prefix(prefix))),
    function("trimspace", 1..=1, |a| Ok(Value::string(a.text(0)?.trim()))),
    function("trimsuffix", 2..=2, |a| without(a, |text, suffix| text.strip_suffix(suffix))),
    function("upper", 1..=1, |a| Ok(change_case(&a.text(0)?, str::to_ascii_uppercase, upper))),
];

pub fn character_count(text: &str) -> usize {
    if is_simple(text) { text.len() } else { text.graphemes(true).count() }
}

/// The first `count` characters, and the rest.
pub fn split_characters(text: &str, count: usize) -> (&str, &str) {
    let at = if is_simple(text) { Some(count) } else { text.grapheme_indices(true).nth(count).map(|(at, _)| at) };
    text.split_at(at.unwrap_or(usize::MAX).min(text.len()))
}

/// Whether each byte is a character. CR LF is one.
fn is_simple(text: &str) -> bool {
    text.is_ascii() && !text.contains('\r')
}

fn change_case(text: &str, ascii: fn(&str) -> String, other: fn(char) -> char) -> Value {
    if text.is_ascii() { ascii(text).into() } else { text.chars().map(other).collect::<String>().into() }
}

/// Go changes case one character at a time, so "ß" stays as it is.
fn upper(character: char) -> char {
    let mut mapped = character.to_uppercase();
    if mapped.len() == 1 { mapped.next().unwrap_or(character) } else { character }
}

fn lower(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

fn title(a: &Arguments<'_>) -> Result<Value> {
    let separates = |c: char| if c.is_ascii() { !c.is_ascii_alphanumeric() && c != '_' } else { c.is_whitespace() };
    let mut previous = ' ';
    let capitalize = |next| if separates(std::mem::replace(&mut previous, next)) { upper(next) } else { next };
    Ok(a.text(0)?.chars().map(capitalize).collect::<String>().into())
}

fn indent(a: &Arguments<'_>) -> Result<Value> {
    let spaces = a.natural(0)?;
    let mut out = Text::new(a.context);
    for line in a.text(1)?.split_inclusive('\n') {
        out.push(line)?;
        out.repeat(" ", if line.ends_with('\n') { spaces } else { 0 })?;
    }
    Ok(out.into_value())
}

fn join(a: &Arguments<'_>) -> Result<Value> {
    let separator = a.text(0)?;
    let texts = (1..a.len()).map(|index| a.texts(index)).collect::<Result<Vec<_>>>()?.concat();
    a.context.check_string(texts.iter().map(|text| text.len() + separator.len()).fold(0, usize::saturating_add))?;
    Ok(texts.join(&*separator).into())
}

fn split(a: &Arguments<'_>) -> Result<Value> {
    let separator = a.text(0)?;
    let text = a.text(1)?;
    a.context.charge(text.len())?;
    if separator.is_empty() {
        a.context.charge_elements(text.len())?;
        return Ok(Value::strings(text.split_inclusive(|_| true)));
    }
    a.context.charge_elements(text.matches(&*separator).count())?;
    Ok(Value::strings(text.split(&*separator)))
}

fn substr(a: &Arguments<'_>) -> Result<Value> {
    let text = a.text(0)?;
    let offset = a.integer(1)?;
    let length = a.integer(2)?;
    let from_end = || character_count(&text).saturating_sub(offset.unsigned_abs() as usize);
    let (_, rest) = split_characters(&text, usize::try_from(offset).unwrap_or_else(|_| from_end()));
    // Terraform takes a length of 0 after a negative offset as "to the end".
    let length = usize::try_from(length).ok().filter(|length| *length > 0 || offset >= 0);
    Ok(Value::string(length.map_or(rest, |length| split_characters(rest, length).0)))
}

fn trim(a: &Arguments<'_>) -> Result<Value> {
    let unwanted: HashSet<char> = a.text(1)?.chars().collect();
    Ok(Value::string(a.text(0)?.trim_matches(|character| unwanted.contains(&character))))
}

fn without(a: &Arguments<'_>, strip: for<'t> fn(&'t str, &str) -> Option<&'t str>) -> Result<Value> {
    let text = a.text(0)?;
    Ok(strip(&text, &a.text(1)?).map_or_else(|| text.clone().into(), Value::string))
}
