//! What the file functions can ask about files.

use bytes::Bytes;
use regex::Regex;

use super::{Error, Result};
use crate::model::{Code, FileKind};

/// Paths are resolved, and the top folder is "". A question that cannot be answered is an error, and never "absent".
pub trait FileSystem {
    /// `None` if nothing is there.
    fn kind(&self, path: &str) -> Result<Option<FileKind>>;

    /// `None` if no file is there.
    fn read(&self, path: &str) -> Result<Option<Bytes>>;

    /// The paths of the files that match.
    fn find(&self, pattern: &Pattern) -> Result<Vec<String>>;

    /// Hears that a relative path led above the top.
    fn note_outside(&self) {}

    /// A hint for a path at which no file is.
    fn suggestion(&self, _path: &str) -> String {
        String::new()
    }
}

/// For constants, which call no function.
pub struct NoFiles;

/// A pattern of `fileset`, as OpenTofu matches it with the library doublestar.
pub struct Pattern {
    /// Every match lies in this folder.
    pub folder: String,
    /// What follows the folder.
    pub text: String,
    regex: Regex,
}

const LONGEST_PATTERN: usize = 64 << 10;
/// Each pair of braces multiplies them.
const MOST_ALTERNATIVES: usize = 10_000;

/// `try` and `can` do not catch it, since a plan that took the file for absent might delete keys.
pub fn not_sent(detail: String) -> Error {
    Error::new(Code::FileNotSent, "The configuration needs a file that was not sent").detail(detail).uncatchable()
}

impl FileSystem for NoFiles {
    fn kind(&self, _: &str) -> Result<Option<FileKind>> {
        Ok(None)
    }

    fn read(&self, _: &str) -> Result<Option<Bytes>> {
        Ok(None)
    }

    fn find(&self, _: &Pattern) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

impl Pattern {
    /// The error is the end of a sentence about the pattern.
    pub fn new(folder: String, text: &str) -> Result<Self, &'static str> {
        if text.len() > LONGEST_PATTERN {
            return Err("is longer than 64 KiB");
        }
        let mut waiting = vec![text.to_owned()];
        let mut expressions = Vec::new();
        let mut size = 0;
        while let Some(next) = waiting.pop() {
            match first_braces(&next)? {
                Some((before, choices, after)) => {
                    size += choices.len().saturating_mul(1 + next.len() / 100);
                    if size > MOST_ALTERNATIVES {
                        return Err("has too many alternatives");
                    }
                    waiting.extend(choices.iter().map(|choice| [before, choice, after].concat()));
                }
                None => expressions.push(to_regex(&next)?),
            }
        }
        let regex = Regex::new(&format!("(?s)^(?:{})$", expressions.join("|"))).map_err(|_| "is too complex")?;
        Ok(Self { folder, text: text.to_owned(), regex })
    }

    /// How many levels of the folder can hold a match.
    pub fn depth(&self) -> usize {
        if self.text.contains("**") { usize::MAX } else { self.text.matches('/').count() + 1 }
    }

    /// `path` is from the top, and lies in the folder.
    pub fn matches(&self, path: &str) -> bool {
        path.get(self.folder.len()..).is_some_and(|within| self.regex.is_match(within.trim_start_matches('/')))
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}{}", self.folder, if self.folder.is_empty() { "" } else { "/" }, self.text)
    }
}

/// What comes before a pair of braces, the choices in it, and what comes after.
type Braces<'a> = (&'a str, Vec<&'a str>, &'a str);

fn first_braces(pattern: &str) -> Result<Option<Braces<'_>>, &'static str> {
    let mut marks = Vec::new();
    let mut depth = 0;
    let mut in_class = false;
    let mut rest = pattern.char_indices();
    while let Some((at, character)) = rest.next() {
        match (character, depth) {
            ('\\', _) => drop(rest.next()),
            ('[' | ']', _) => in_class = character == '[',
            _ if in_class => {}
            ('{', _) => {
                marks.extend((depth == 0).then_some(at));
                depth += 1;
            }
            (',', 1) => marks.push(at),
            ('}', 0) => return Err("closes a { that was never opened"),
            ('}', 1) => {
                marks.push(at);
                let choices = marks.windows(2).map(|pair| &pattern[pair[0] + 1..pair[1]]).collect();
                return Ok(Some((&pattern[..marks[0]], choices, &pattern[at + 1..])));
            }
            ('}', _) => depth -= 1,
            _ => {}
        }
    }
    if depth == 0 { Ok(None) } else { Err("has a { that is never closed") }
}

/// Two stars cross folders only as a whole segment. Elsewhere they mean what one does.
fn to_regex(pattern: &str) -> Result<String, &'static str> {
    let mut regex = String::new();
    let mut rest = pattern.chars();
    loop {
        let unread = rest.as_str();
        let at_segment_start = unread.len() == pattern.len() || pattern[..pattern.len() - unread.len()].ends_with('/');
        if at_segment_start && (unread == "**" || unread.starts_with("**/")) {
            regex.push_str(if unread == "**" { ".*" } else { "(?:.*/)?" });
            rest.nth(2);
            continue;
        }
        match rest.next() {
            None => return Ok(regex),
            Some('*') => regex.push_str("[^/]*"),
            Some('?') => regex.push_str("[^/]"),
            Some('[') => regex.push_str(&class(&mut rest)?),
            Some('\\') => regex.push_str(&literal(rest.next().ok_or("ends in a lone backslash")?)),
            Some(other) => regex.push_str(&literal(other)),
        }
    }
}

fn class(rest: &mut std::str::Chars<'_>) -> Result<String, &'static str> {
    const UNCLOSED: &str = "has a [ that is never closed";
    let is_negated = rest.as_str().starts_with(['!', '^']) && rest.next().is_some();
    let mut members = String::new();
    let mut last = None;
    loop {
        let is_range = last.is_some() && rest.as_str().starts_with('-') && !rest.as_str().starts_with("-]");
        let character = match rest.nth(usize::from(is_range)).ok_or(UNCLOSED)? {
            ']' if members.is_empty() => return Err("has an empty []"),
            ']' => return Ok(format!("[[{}{members}]&&[^/]]", if is_negated { "^" } else { "" })),
            '\\' => rest.next().ok_or(UNCLOSED)?,
            other => other,
        };
        match last.take() {
            Some(low) if is_range => {
                if low <= character {
                    members.extend(["-", &literal(character)]);
                }
            }
            _ => {
                members.push_str(&literal(character));
                last = Some(character);
            }
        }
    }
}

fn literal(character: char) -> String {
    regex::escape(character.encode_utf8(&mut [0; 4]))
}
