//! Patterns over paths and names.
//!
//! `globset` is not used here because it gives `**` its meaning only as a whole segment, and `team-**` must cross `/`.

use std::str::Chars;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use hashlink::LruCache;
use regex::RegexSet;

/// Of one list. The regex crate would refuse more too, but only after parsing all of it.
const MOST_BYTES: usize = 512 << 10;
const MOST_BYTES_TO_REMEMBER: usize = 1024;

/// Compiling a list takes longer than most requests do, and each request brings the same few: its grants and its
/// workspace's settings.
static RECENT: LazyLock<Mutex<LruCache<Vec<String>, Arc<RegexSet>>>> = LazyLock::new(|| Mutex::new(LruCache::new(64)));

/// A list of globs, each of which matches a whole path. `*` and `?` stop at `/`, and `**` does not.
/// `[a-z]`, `{one,two}` and a `\` before a special character work as in a shell.
#[derive(Clone, Debug, Default)]
pub struct Globs {
    patterns: Vec<String>,
    compiled: Option<Arc<RegexSet>>,
}

#[derive(Debug, thiserror::Error)]
#[error("the glob {pattern:?} {problem}")]
pub struct GlobError {
    pattern: String,
    problem: &'static str,
}

impl Globs {
    pub fn new<S: AsRef<str>>(patterns: impl IntoIterator<Item = S>) -> Result<Self, GlobError> {
        let patterns: Vec<String> = patterns.into_iter().map(|pattern| pattern.as_ref().to_owned()).collect();
        if patterns.is_empty() {
            return Ok(Self::default());
        }
        let recent = || RECENT.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(compiled) = recent().get(&patterns).cloned() {
            return Ok(Self { patterns, compiled: Some(compiled) });
        }
        let bytes: usize = patterns.iter().map(String::len).sum();
        if bytes > MOST_BYTES {
            let start: String = patterns[0].chars().take(40).collect();
            return Err(GlobError { pattern: start + "…", problem: "starts a list that is longer than 512 KiB" });
        }
        let expressions = patterns
            .iter()
            .map(|pattern| to_regex(pattern).map_err(|problem| GlobError { pattern: pattern.clone(), problem }))
            .collect::<Result<Vec<_>, _>>()?;
        let compiled = RegexSet::new(expressions)
            .map(Arc::new)
            .map_err(|_| GlobError { pattern: patterns.join(", "), problem: "is too complex" })?;
        if bytes <= MOST_BYTES_TO_REMEMBER {
            recent().insert(patterns.clone(), compiled.clone());
        }
        Ok(Self { patterns, compiled: Some(compiled) })
    }

    pub fn patterns(&self) -> &[String] {
        &self.patterns
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    pub fn matches(&self, path: &str) -> bool {
        self.compiled.as_ref().is_some_and(|set| set.is_match(path))
    }

    /// The patterns that both have. It matches no path that either of them would not.
    pub fn intersection(&self, other: &Self) -> Self {
        Self::new(self.patterns.iter().filter(|pattern| other.patterns.contains(pattern))).unwrap_or_default()
    }

    /// Each pattern of either, once.
    pub fn union(&self, other: &Self) -> Self {
        let patterns: std::collections::BTreeSet<&String> = self.patterns.iter().chain(&other.patterns).collect();
        Self::new(patterns).unwrap_or_else(|_| self.clone())
    }

    /// Whether every path that starts with `prefix` matches.
    pub fn covers(&self, prefix: &str) -> bool {
        let is_open_ended = |pattern: &str| pattern.ends_with("**") && !pattern.ends_with("\\**");
        self.compiled
            .as_ref()
            .is_some_and(|set| set.matches(prefix).iter().any(|index| is_open_ended(&self.patterns[index])))
    }
}

impl PartialEq for Globs {
    fn eq(&self, other: &Self) -> bool {
        self.patterns == other.patterns
    }
}

impl Eq for Globs {}

/// The names and globs in a list of workspaces. No name has a comma or a space, so those part them, except in brackets.
pub fn split_names(list: &str) -> Vec<String> {
    let mut depth = 0_usize;
    let is_separator = |character: char| {
        depth = (depth + usize::from("[{".contains(character))).saturating_sub(usize::from("]}".contains(character)));
        depth == 0 && (character == ',' || character.is_whitespace())
    };
    let names = list.split(is_separator).filter(|name| !name.is_empty());
    names.map(|name| name.replace(char::is_whitespace, "")).collect()
}

/// Splits each entry that is a list itself. An entry with no name in it stays, and is then refused like any bad glob.
pub fn split_each(entries: Vec<String>) -> Vec<String> {
    let split = |entry: String| {
        let names = split_names(&entry);
        if names.is_empty() { vec![entry] } else { names }
    };
    entries.into_iter().flat_map(split).collect()
}

pub(super) fn to_regex(pattern: &str) -> Result<String, &'static str> {
    if pattern.is_empty() {
        return Err("is empty");
    }
    let mut regex = String::from("(?s)^(?:");
    let mut open_braces = 0;
    let mut rest = pattern.chars();
    loop {
        let at_segment_start = regex.ends_with("/") || regex.ends_with("/)?") || rest.as_str() == pattern;
        let Some(next) = rest.next() else { break };
        match next {
            '*' if rest.as_str().starts_with("**") => return Err("has three stars in a row"),
            // `a/**/b` also matches `a/b`.
            '*' if at_segment_start && rest.as_str().starts_with("*/") => {
                rest.nth(1);
                regex.push_str("(?:.*/)?");
            }
            '*' if rest.as_str().starts_with('*') => {
                rest.next();
                regex.push_str(".*");
            }
            '*' => regex.push_str("[^/]*"),
            '?' => regex.push_str("[^/]"),
            '[' => regex.push_str(&class(&mut rest)?),
            '{' => {
                open_braces += 1;
                regex.push_str("(?:");
            }
            ',' if open_braces > 0 => regex.push('|'),
            '}' if open_braces == 0 => return Err("closes a { that was never opened"),
            '}' => {
                open_braces -= 1;
                regex.push(')');
            }
            '\\' => regex.push_str(&literal(rest.next().ok_or("ends in a lone backslash")?)),
            other => regex.push_str(&literal(other)),
        }
    }
    if open_braces > 0 {
        return Err("has a { that is never closed");
    }
    Ok(regex + ")$")
}

fn class(rest: &mut Chars<'_>) -> Result<String, &'static str> {
    let (members, after) = rest.as_str().split_once(']').ok_or("has a [ that is never closed")?;
    *rest = after.chars();
    let excluded = members.strip_prefix(['!', '^']);
    let members: Vec<char> = excluded.unwrap_or(members).chars().collect();
    if members.is_empty() {
        return Err("has an empty []");
    }
    let mut regex = String::from(if excluded.is_some() { "[^/" } else { "[" });
    let mut unread = members.as_slice();
    while !unread.is_empty() {
        unread = match unread {
            [low, '-', high, ..] if low > high => return Err("has a range that runs backwards"),
            [low, '-', high, after @ ..] => {
                regex.push_str(&format!("{}-{}", literal(*low), literal(*high)));
                after
            }
            _ => {
                regex.push_str(&literal(unread[0]));
                &unread[1..]
            }
        };
    }
    Ok(regex + "]")
}

fn literal(character: char) -> String {
    regex::escape(character.encode_utf8(&mut [0; 4]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_whole_paths() {
        for (pattern, path, expected) in [
            ("web/*", "web/a", true),
            ("web/*", "web/a/b", false),
            ("web/**", "web/a/b", true),
            ("web/**", "web/", true),
            ("web/**", "web", false),
            ("team-**", "team-a/b", true),
            ("**/secret", "secret", true),
            ("**/secret", "a/b/secret", true),
            ("**/secret", "a/top-secret", false),
            ("a/**/b", "a/b", true),
            ("a.b", "axb", false),
            ("*.{pem,key}", "tls.key", true),
            ("v[0-9]", "v7", true),
            ("v[!0-9]", "v7", false),
            ("\\*", "*", true),
            ("**", "line\nbreak", true),
        ] {
            assert_eq!(Globs::new([pattern]).unwrap().matches(path), expected, "{pattern} on {path}");
        }
    }

    #[test]
    fn only_an_open_end_covers_a_prefix() {
        assert!(Globs::new(["web/*/**"]).unwrap().covers("web/db/"));
        assert!(!Globs::new(["web/db/*"]).unwrap().covers("web/db/"));
        assert!(!Globs::new(["web/db/**"]).unwrap().covers("web/db"));
    }

    #[test]
    fn a_list_is_parted_by_commas_and_whitespace_outside_brackets() {
        assert_eq!(
            split_names(" web-prod, pay-prod\r\n{a, b}-*,v[1,2] x"),
            ["web-prod", "pay-prod", "{a,b}-*", "v[1,2]", "x"]
        );
        assert_eq!(split_each(vec!["a,b".to_owned(), String::new()]), ["a", "b", ""]);
    }

    #[test]
    fn nonsense_is_refused() {
        for pattern in ["", "[", "a{b", "a}", "***", "[z-a]", "[]", "a\\"] {
            assert!(Globs::new([pattern]).is_err(), "{pattern}");
        }
    }
}
