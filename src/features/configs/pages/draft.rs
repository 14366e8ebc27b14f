//! A configuration while it is edited: as a stored version gives it, or as a posted form does.
//!
//! Each part names the version that it was typed over, so that the service can put back the secrets that it left out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::app::error::Error;
use crate::config::{Masked, MaskedFile};
use crate::features::configs::edited::{Edited, EditedFile};
use crate::http::problem::Problem;
use crate::model::Format;
use crate::ui::Result;
use crate::ui::forms::{Form, invalid};
use crate::ui::parts::indent;

/// What diagnostics call the JSON.
pub(super) const JSON_NAME: &str = "config.json";
pub(super) const MAIN_FILE: &str = "main.tf";
const MOST_BYTES: usize = 2 << 20;
const MOST_FILES: usize = 200;

#[derive(Clone)]
pub struct Draft {
    /// `None` for the formats that are one JSON text, which names its own.
    pub format: Option<Format>,
    pub json: String,
    pub json_from: Option<u64>,
    /// For the formats that have files: their other fields, as JSON.
    pub options: String,
    pub files: BTreeMap<String, File>,
}

#[derive(Clone)]
pub struct File {
    pub content: Content,
    pub from: Option<u64>,
    pub is_removed: bool,
}

#[derive(Clone, PartialEq)]
pub enum Content {
    Text(String),
    /// It was uploaded, and a text area would change it.
    Bytes(Vec<u8>),
    /// These two stay as they are stored.
    Binary,
    Hidden,
}

impl Draft {
    pub(super) fn blank() -> Self {
        Self { format: None, json: String::new(), json_from: None, options: "{}".to_owned(), files: BTreeMap::new() }
    }

    pub fn example(workspace: &str) -> Self {
        let example = json!({"format": "kv", "prefixes": {format!("{workspace}/"): {"greeting": "hello"}}});
        Self { json: indent(&example.to_string()), ..Self::blank() }
    }

    pub fn stored(version: u64, Masked { format, fields, files }: Masked) -> Self {
        if matches!(format, Format::Kv | Format::ConsulExport) {
            let rest = if fields == "{}" { "}".to_owned() } else { format!(",{}", &fields[1..]) };
            let json = indent(&format!(r#"{{"format":"{format}"{rest}"#));
            return Self { json, json_from: Some(version), ..Self::blank() };
        }
        let file = |masked| {
            let content = match masked {
                MaskedFile::Text(text) => Content::Text(text),
                MaskedFile::Binary => Content::Binary,
                MaskedFile::Hidden => Content::Hidden,
            };
            File { content, from: Some(version), is_removed: false }
        };
        let files = files.into_iter().map(|(path, masked)| (path, file(masked))).collect();
        Self { format: Some(format), options: indent(&fields), files, ..Self::blank() }
    }

    /// It never fails, since a form that is refused must still be drawn.
    pub fn typed(form: &Form) -> Self {
        let mut draft = Self {
            format: form.get("format").parse().ok().filter(|format| matches!(format, Format::Terraform | Format::Tree)),
            json: form.text("config"),
            json_from: form.get("from-config").parse().ok(),
            options: form.given("options").map_or("{}".to_owned(), |_| form.text("options")),
            files: typed_files(form),
        };
        if let Some(path) = form.owned("new_path").filter(|path| !draft.files.contains_key(path)) {
            draft.add(path, Content::Text(form.text("new_content")));
        }
        for upload in form.uploads() {
            // A folder's files come under the folder's own name.
            let inside = if upload.field == "folder" { upload.path.split_once('/') } else { None };
            let path = inside.map_or(&*upload.path, |(_, inside)| inside);
            let text = str::from_utf8(&upload.bytes).ok();
            let is_whole_json = draft.format.is_none() && form.uploads().len() == 1 && is_json_name(path);
            match text {
                Some(text) if is_whole_json => draft.json = text.replace("\r\n", "\n"),
                _ if inside.is_some() && path.split('/').any(|name| name.starts_with('.')) => {}
                _ => {
                    let text = text.filter(|text| !text.contains(['\r', '\0'])).map(|text| Content::Text(text.into()));
                    draft.add(path.to_owned(), text.unwrap_or_else(|| Content::Bytes(upload.bytes.to_vec())));
                }
            }
        }
        if draft.format != Some(Format::Tree) && is_terraform(&draft.json) && !draft.files.contains_key(MAIN_FILE) {
            let text = std::mem::take(&mut draft.json);
            draft.add(MAIN_FILE.to_owned(), Content::Text(text));
        }
        draft
    }

    pub fn is_too_large(&self) -> bool {
        let size = |file: &File| if let Content::Text(text) = &file.content { text.len() } else { 0 };
        self.files.len() > MOST_FILES || self.json.len() + self.files.values().map(size).sum::<usize>() > MOST_BYTES
    }

    /// The versions that its parts were typed over.
    pub fn versions(&self) -> BTreeSet<u64> {
        self.files.values().filter_map(|file| file.from).chain(self.json_from).collect()
    }

    pub fn content(&self, path: &str) -> Option<&Content> {
        self.files.get(path).map(|file| &file.content)
    }

    pub fn edited(&self, form: &Form) -> Result<Edited> {
        match (form.given("new_path"), form.text("new_content")) {
            (Some(path), text) if self.content(path) != Some(&Content::Text(text.clone())) => {
                return Err(invalid(format!("there is a file {path:?} already")));
            }
            (None, text) if !text.trim().is_empty() => return Err(invalid("the new file needs a path")),
            _ => {}
        }
        let Some(format) = self.format else {
            if self.files.values().any(|file| file.from.is_none() && !file.is_removed) {
                return Err(invalid("the JSON format has no files; choose a format that has, or remove them"));
            }
            return Ok(Edited::Json { text: self.json.clone(), from: self.json_from });
        };
        let unreadable = |error| Problem::from(Error::field("options", format!("must be a JSON object: {error}")));
        let mut fields: BTreeMap<String, Box<RawValue>> = serde_json::from_str(&self.options).map_err(unreadable)?;
        fields.insert("format".to_owned(), serde_json::value::to_raw_value(&format.to_string()).map_err(unreadable)?);
        let files = self.files.iter().filter(|(_, file)| !file.is_removed).map(|(path, File { content, from, .. })| {
            let edited = match content.clone() {
                Content::Text(text) => EditedFile::Typed(text),
                Content::Bytes(bytes) => EditedFile::Uploaded(bytes),
                Content::Binary | Content::Hidden => EditedFile::Untouched,
            };
            (path.clone(), (edited, *from))
        });
        Ok(Edited::Files { fields, files: files.collect() })
    }

    /// Gives each error the line that was typed. The line that the service read may have a secret put back into it.
    pub fn placed(&self, mut problem: Problem) -> Problem {
        for diagnostic in &mut problem.diagnostics {
            let Some(place) = &mut diagnostic.place else { continue };
            let content = if self.format.is_some() { self.content(&place.file) } else { None };
            let text = match content {
                Some(Content::Text(text)) => text,
                None if *place.file == *JSON_NAME && self.format.is_none() => &self.json,
                None if *place.file == *JSON_NAME => {
                    diagnostic.place = None;
                    continue;
                }
                _ => continue,
            };
            let line = text.lines().nth(place.line.saturating_sub(1) as usize);
            place.source_line = line.filter(|line| line.len() <= 400).map(str::to_owned);
        }
        problem
    }

    /// The prefixes and paths that it names outright. None, if it works any out.
    pub fn own_prefixes(&self) -> Vec<String> {
        static NAMED: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"\bpath_prefix\s*=\s*(?:"([^"$%\\]*))?|consul_keys"#).expect("the pattern is valid")
        });
        let json: Value =
            serde_json::from_str(if self.format.is_some() { &self.options } else { &self.json }).unwrap_or_default();
        let names =
            |field: &str| json[field].as_object().into_iter().flat_map(|members| members.keys().map(String::as_str));
        let texts = self.files.values().filter_map(|file| match &file.content {
            Content::Text(text) if self.format == Some(Format::Terraform) => Some(text),
            _ => None,
        });
        let in_files = texts
            .flat_map(|text| NAMED.captures_iter(text))
            .map(|found| found.get(1).map_or("", |start| start.as_str()));
        let all: BTreeSet<&str> =
            names("prefixes").chain(names("keys")).chain(json["prefix"].as_str()).chain(in_files).collect();
        if all.contains("") { Vec::new() } else { all.into_iter().map(str::to_owned).collect() }
    }

    /// A Terraform file says which format is meant.
    fn add(&mut self, path: String, content: Content) {
        let is_terraform = path.to_ascii_lowercase().contains(".tf");
        self.format = self.format.or(is_terraform.then_some(Format::Terraform));
        self.files.insert(path, File { content, from: None, is_removed: false });
    }
}

/// The name of the field that holds a file.
pub(super) fn field_of(path: &str) -> String {
    format!("file-{}", hex::encode(path))
}

fn typed_files(form: &Form) -> BTreeMap<String, File> {
    let ids = form.fields().filter_map(|(name, _)| name.split_once("file-")?.1.into());
    let files = ids.collect::<BTreeSet<&str>>().into_iter().filter_map(|id| {
        let path = String::from_utf8(hex::decode(id).ok()?).ok()?;
        let field = format!("file-{id}");
        let from = form.get(&format!("from-{field}")).parse().ok();
        let text = form.text(&field);
        let content = match (form.get(&format!("kind-{field}")), form.typed(&format!("bytes-{field}"))) {
            (_, Some(encoded)) => Content::Bytes(BASE64_STANDARD.decode(encoded).ok()?),
            ("binary", _) => Content::Binary,
            ("hidden", _) if text.is_empty() => Content::Hidden,
            // The editor offers an empty one to start with.
            _ if path == MAIN_FILE && from.is_none() && text.trim().is_empty() => return None,
            _ => Content::Text(text),
        };
        Some((path, File { content, from, is_removed: form.has(&format!("remove-{field}")) }))
    });
    files.collect()
}

fn is_json_name(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    path.ends_with(".json") && !path.ends_with(".tf.json")
}

fn is_terraform(text: &str) -> bool {
    static BLOCK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?m)^\s*(resource|data|variable|output|module|provider|locals|terraform)\b[^=\n]*\{"#)
            .expect("the pattern is valid")
    });
    !text.trim_start().starts_with(['{', '[']) && BLOCK.is_match(text)
}
