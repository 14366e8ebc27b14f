//! Files that SOPS has encrypted: telling them from others, and having them decrypted.

mod encrypted;
mod flat_files;
mod metadata;

use bytes::Bytes;
use regex::Regex;

pub use encrypted::{Encrypted, no_key, start_of};

use super::report::quoted;
use crate::model::{Code, Diagnostic};

/// What a plan may do with secrets.
#[derive(Clone, Copy, Default)]
pub struct Secrets<'a> {
    /// `None` if the workspace has no key.
    pub sops: Option<&'a dyn Sops>,
    /// The plan is a preview, and is given no secret.
    pub are_withheld: bool,
    /// The encrypted variable files of the workspace's own configuration. A preview may learn which variables they set.
    pub own_var_files: &'a [Bytes],
}

/// The `sops` program, with the workspace's keys.
pub trait Sops {
    /// The format is named as `sops` names it. The error is a clause that holds no secret.
    fn decrypt(&self, text: &str, format: &'static str) -> Result<Bytes, String>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Layout {
    Json,
    Yaml,
    Dotenv,
    Ini,
    /// Any other file is encrypted whole, and wrapped in JSON.
    #[strum(to_string = "binary", serialize = "raw")]
    Binary,
}

/// For what is said about a decrypted file. A parser's words can quote it.
pub fn withhold_content(diagnostic: &mut Diagnostic, has_secret_names: bool) {
    let Some(place) = &mut diagnostic.place else { return };
    place.source_line = None;
    if has_secret_names || (diagnostic.code == Code::Syntax && !diagnostic.detail.contains("profiles")) {
        diagnostic.summary = format!("the decrypted content of {} has a mistake here", quoted(&place.file));
        diagnostic.detail = "It is not shown, since it may hold a secret. Look at it with sops edit.".to_owned();
    }
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}
