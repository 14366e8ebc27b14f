//! Reads dotenv and INI as `sops` writes them. Its quoting is that of Go's libraries, which no crate shares.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::pattern;
use crate::config::data::{Broken, Member, Node, Value};

/// The section of the keys that stand before any heading.
const TOP_SECTION: &str = "DEFAULT";

/// A comment, a heading, or a name and a value. Each way to quote has a group of its own.
static INI_LINE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?x) \A \s* (?:
            [\#;] .*
          | \[ (?<section> .* ) \]
          | (?: """ (?<n1> .*? ) """ | ` (?<n2> [^`\n]* ) ` | (?<n3> [^=\n]*? ) ) \ * = \ *
            (?: """ (?<v1> (?s:.*?) ) """ | ` (?<v2> .* ) ` | " (?<v3> [^"\n]* ) " | ' (?<v4> [^'\n]* ) ' | (?<v5> .* ) )
        ) (?: \n | \z )"#,
    )
});

pub fn dotenv(text: &str) -> Node<'_> {
    let assignments = text.split('\n').filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('='));
    object(
        assignments.map(|(name, value)| Member::new(name, Value::String(value.replace("\\n", "\n").into()))).collect(),
    )
}

/// Each section is an object, and the keys outside any are beside those.
pub fn ini(text: &str) -> Result<Node<'_>, Broken> {
    let mut top = Vec::new();
    let mut sections: Vec<(&str, Vec<Member<'_>>)> = Vec::new();
    let mut rest = text;
    while !rest.trim_start().is_empty() {
        let unreadable = || Broken::syntax(text.len() - rest.len(), "this is neither a heading nor a key");
        let line = INI_LINE.captures(rest).ok_or_else(unreadable)?;
        rest = &rest[line.get_match().end()..];
        if let Some(section) = line.name("section") {
            sections.push((section.as_str(), Vec::new()));
        } else if let Some(name) = first_of(&line, &["n1", "n2", "n3"]) {
            let value = first_of(&line, &["v1", "v2", "v3", "v4", "v5"]).unwrap_or_default();
            let member = Member::new(name, Value::String(Cow::Borrowed(value)));
            match sections.last_mut() {
                Some((section, members)) if *section != TOP_SECTION => members.push(member),
                _ => top.push(member),
            }
        }
    }
    sections.retain(|(name, _)| *name != TOP_SECTION);
    top.extend(sections.into_iter().map(|(name, members)| Member::new(name, Value::Object(members))));
    Ok(object(top))
}

fn first_of<'t>(line: &Captures<'t>, groups: &[&str]) -> Option<&'t str> {
    groups.iter().find_map(|group| line.name(group)).map(|found| found.as_str())
}

fn object(members: Vec<Member<'_>>) -> Node<'_> {
    Node { at: 0, value: Value::Object(members) }
}
