//! A configuration as a form, and back. A file that is not edited keeps its very bytes.

use std::collections::BTreeMap;

use maud::{Markup, html};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::dashboard::form::invalid;
use crate::dashboard::parts::{self, Tone};
use crate::dashboard::{Form, Result};
use crate::planner::text::printable;
use crate::service::Error;

const MOST_BYTES: usize = 2 << 20;
const MOST_FILES: usize = 200;

pub struct Draft {
    /// The JSON, but for `files`.
    fields: String,
    /// For the formats that have files: each one's text, or an object if it is binary or hidden.
    files: Option<BTreeMap<String, Value>>,
    size: usize,
}

type Members<'a> = BTreeMap<String, &'a RawValue>;

impl Draft {
    pub fn of(json: &str) -> Result<Self> {
        let broken = |_| Error::Internal("a stored configuration is not JSON".to_owned());
        let mut members: Members<'_> = serde_json::from_str(json).map_err(broken)?;
        let files =
            members.remove("files").map(|files| serde_json::from_str(files.get())).transpose().map_err(broken)?;
        let fields = if files.is_some() { &serde_json::to_string(&members).map_err(broken)? } else { json };
        Ok(Self { fields: indent(fields), files, size: json.len() })
    }

    pub fn example(workspace: &str) -> Self {
        let example = json!({"format": "kv", "prefixes": {format!("{workspace}/"): {"greeting": "hello"}}});
        Self { fields: indent(&example.to_string()), files: None, size: 0 }
    }

    pub fn is_too_large(&self) -> bool {
        self.size > MOST_BYTES || self.files.as_ref().is_some_and(|files| files.len() > MOST_FILES)
    }

    pub fn fields(&self, form: &Form) -> Markup {
        let rows = |text: &str| (text.lines().count() + 1).clamp(3, 32);
        let Some(files) = &self.files else {
            return html! {
                @if self.fields.contains("\"sensitive\": true") {
                    (parts::notice(Tone::Warning, "Sensitive values are left out.", html! { " Give each its " code { "value" } " again before you save." }))
                }
                .card.file { (form.area("config", "config.json", rows(&self.fields).max(12)).initial(&self.fields)) }
            };
        };
        html! {
            @for (index, (path, content)) in files.iter().enumerate() {
                @let (name, label) = (format!("file-{index}"), printable(path));
                .card.file {
                    @match editable(content) {
                        Some(text) => (form.area(&name, &label, rows(text)).initial(text)),
                        None if is_hidden(content) => (form.area(&name, &label, 3)
                            .placeholder("This file holds a secret, so it is not shown. Give its content again before you save.")),
                        None => .field { span.label { (label) } p.remark { "This file is binary, and stays as it is." } },
                    }
                    (form.check(&format!("remove-{index}"), "Remove"))
                }
            }
            details.card.padded open[form.is_posted()] {
                summary { "Add a file, or change the options" }
                .stack {
                    (form.line("new_path", "Path of a new file").placeholder("modules/db/main.tf"))
                    (form.area("new_content", "Its content", 6))
                    (form.area("config", "Options", rows(&self.fields)).initial(&self.fields))
                }
            }
        }
    }

    /// The JSON to upload.
    pub fn edited(self, form: &Form) -> Result<String> {
        let Some(files) = self.files else {
            return Ok(form.text("config"));
        };
        let mut edited = BTreeMap::new();
        for (index, (path, content)) in files.into_iter().enumerate() {
            let name = format!("file-{index}");
            if !form.has(&format!("remove-{index}")) {
                edited.insert(path, if form.has(&name) { edited_file(content, form.text(&name)) } else { content });
            }
        }
        match (form.owned("new_path"), form.text("new_content")) {
            (Some(path), _) if edited.contains_key(&path) => {
                return Err(invalid(format!("there is a file {path:?} already")));
            }
            (Some(path), content) => drop(edited.insert(path, content.into())),
            (None, content) if !content.trim().is_empty() => return Err(invalid("the new file needs a path")),
            (None, _) => {}
        }
        let unreadable = |error| invalid(format!("the options are not a JSON object: {error}"));
        let mut members: Members<'_> = serde_json::from_str(form.get("config")).map_err(unreadable)?;
        let files = serde_json::value::to_raw_value(&edited).map_err(unreadable)?;
        members.insert("files".to_owned(), &files);
        serde_json::to_string(&members).map_err(unreadable)
    }
}

/// Lays JSON out on lines. It works on the text, since parsing would change numbers and the order of names.
pub fn indent(json: &str) -> String {
    let (mut out, mut depth, mut characters) = (String::new(), 0_usize, json.chars().peekable());
    let new_line = |out: &mut String, depth: usize| out.extend(["\n", &"  ".repeat(depth.min(16))]);
    while let Some(character) = characters.next() {
        match character {
            '"' => {
                out.push('"');
                while let Some(inner) = characters.next() {
                    out.push(inner);
                    match inner {
                        '\\' => out.extend(characters.next()),
                        '"' => break,
                        _ => {}
                    }
                }
            }
            '{' | '[' if matches!(characters.peek(), Some('}' | ']')) => {
                out.extend([character].into_iter().chain(characters.next()))
            }
            '{' | '[' | ',' => {
                depth += usize::from(character != ',');
                out.push(character);
                new_line(&mut out, depth);
            }
            '}' | ']' => {
                depth = depth.saturating_sub(1);
                new_line(&mut out, depth);
                out.push(character);
            }
            ':' => out.push_str(": "),
            _ => out.extend(Some(character).filter(|character| !character.is_ascii_whitespace())),
        }
    }
    out
}

/// A text area cannot hold NUL.
fn editable(content: &Value) -> Option<&str> {
    content.as_str().filter(|text| !text.contains('\0'))
}

fn is_hidden(content: &Value) -> bool {
    content.get("sensitive").is_some()
}

/// A text area turns every kind of line's end into one, so the file's own kind is put back.
fn edited_file(old: Value, typed: String) -> Value {
    match editable(&old) {
        Some(text) if text.replace("\r\n", "\n").replace('\r', "\n") == typed => old,
        Some(text) if text.contains("\r\n") => typed.replace('\n', "\r\n").into(),
        None if typed.is_empty() => old,
        _ => typed.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indenting_keeps_every_token() {
        let indented = indent(r#"{"z":1.50,"a":["x\",{ ",{}]}"#);
        assert_eq!(indented, "{\n  \"z\": 1.50,\n  \"a\": [\n    \"x\\\",{ \",\n    {}\n  ]\n}");
    }

    #[test]
    fn only_what_was_edited_changes() {
        let files =
            json!({"a": "1\r2\n", "b": "1\r\n", "c": {"base64": "/w=="}, "d": {"sensitive": true}, "e": "gone"});
        let draft = Draft::of(&json!({"format": "tree", "files": files}).to_string()).unwrap();
        let posted =
            b"file-0=1%0D%0A2%0D%0A&file-1=2%0D%0A&file-3=&remove-4=on&new_path=f&new_content=x%0D%0A&config={}";
        let edited: Value = serde_json::from_str(&draft.edited(&Form::parse(posted)).unwrap()).unwrap();
        let expected =
            json!({"a": "1\r2\n", "b": "2\r\n", "c": {"base64": "/w=="}, "d": {"sensitive": true}, "f": "x\n"});
        assert_eq!(edited["files"], expected);
    }
}
