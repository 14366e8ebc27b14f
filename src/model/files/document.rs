//! A configuration as it is stored: not yet compiled, and the same however it was uploaded.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::key_lines::KeyLines;

/// File contents by clean relative path, with `/` between the segments. `Bytes` takes over a decoded text without a copy.
pub type Files = BTreeMap<String, Bytes>;

#[derive(Clone)]
pub struct Document {
    pub format: Format,
    /// Every field but `format` and `files`, as a compact JSON object with sorted names and numbers as typed.
    /// Equal content thus gives an equal document.
    pub fields: String,
    pub files: Files,
    /// Set if it has just been read from a file in JSON. It is no part of the content, and is stored apart from it.
    pub key_lines: Option<Arc<KeyLines>>,
}

impl PartialEq for Document {
    fn eq(&self, other: &Self) -> bool {
        self.format == other.format && self.fields == other.fields && self.files == other.files
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::Display, strum::VariantNames,
)]
#[strum(serialize_all = "snake_case")]
pub enum Format {
    Kv,
    ConsulExport,
    Tree,
    Terraform,
}
