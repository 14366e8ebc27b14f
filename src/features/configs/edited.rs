//! A configuration as it comes back from an editor, which was not shown its secrets.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::app::configs::compiler::Upload;
use crate::config::Original;

/// Each text comes with the version that it was typed over, if any.
pub enum Edited {
    Json { text: String, from: Option<u64> },
    Files { fields: BTreeMap<String, Box<RawValue>>, files: BTreeMap<String, (EditedFile, Option<u64>)> },
}

pub enum EditedFile {
    Typed(String),
    Uploaded(Vec<u8>),
    /// It was not shown.
    Untouched,
}

impl Edited {
    /// For a configuration that was typed over none.
    pub fn into_upload(self) -> Upload {
        self.completed_from(&BTreeMap::new())
    }

    pub fn versions(&self) -> BTreeSet<u64> {
        match self {
            Self::Json { from, .. } => from.iter().copied().collect(),
            Self::Files { files, .. } => files.values().filter_map(|(_, from)| *from).collect(),
        }
    }

    /// What cannot be put back stays a placeholder, which the upload refuses.
    pub fn completed_from(self, originals: &BTreeMap<u64, Original>) -> Upload {
        let original = |version: Option<u64>| originals.get(&version?);
        let (mut fields, files) = match self {
            Self::Json { text, from } => {
                return Upload::json(original(from).map(|old| old.json(&text)).unwrap_or(text));
            }
            Self::Files { fields, files } => (fields, files),
        };
        let content = |bytes: &[u8]| {
            str::from_utf8(bytes).map_or_else(|_| json!({"base64": BASE64_STANDARD.encode(bytes)}), Value::from)
        };
        let files = files.into_iter().map(|(path, (file, from))| {
            let stored = |typed| original(from)?.file(&path, typed).map(|bytes| content(&bytes));
            let value = match &file {
                EditedFile::Typed(text) => stored(Some(text)).unwrap_or_else(|| json!(text)),
                EditedFile::Uploaded(bytes) => content(bytes),
                EditedFile::Untouched => stored(None).unwrap_or_else(|| json!({"sensitive": true})),
            };
            (path, value)
        });
        fields.extend(to_raw_value(&files.collect::<Value>()).ok().map(|files| ("files".to_owned(), files)));
        Upload::json(serde_json::to_string(&fields).unwrap_or_default())
    }
}
