//! Recognises an encrypted file, and has it decrypted and parsed.

use std::borrow::Cow;
use std::sync::LazyLock;

use bytes::Bytes;
use regex::Regex;

use super::{Layout, Secrets, flat_files, metadata, pattern};
use crate::config::data::{Broken, Node, Value, json, yaml};
use crate::config::paths;
use crate::config::report::quoted;
use crate::model::{Code, Diagnostic, Limits, Place, decode_text};

pub struct Encrypted<'a> {
    path: &'a str,
    text: Cow<'a, str>,
    pub layout: Layout,
}

static VALUE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?m)^[^#\n]*[:=\-][ \t]*["']?ENC\[AES256_GCM,data:"#));

impl<'a> Encrypted<'a> {
    /// A file that has lost its metadata still counts, so that it fails, and is not written as ciphertext.
    pub fn recognise(path: &'a str, bytes: &'a [u8]) -> Option<Self> {
        let is_utf16 = bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff");
        if !is_utf16 && memchr::memmem::find(bytes, b"ENC[AES256_GCM,").is_none() {
            return None;
        }
        let text = decode_text(bytes).filter(|text| VALUE.is_match(text))?;
        let text = if text.contains('\r') { text.replace("\r\n", "\n").into() } else { text };
        let extension = paths::name(path).rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
        let has_line = |start: &str| text.lines().any(|line| line.starts_with(start));
        let layout = match (&*extension, text.trim_start().starts_with('{')) {
            // A manual may quote a whole file.
            ("md" | "rst" | "adoc", false) => return None,
            ("json" | "yaml" | "yml", true) => Layout::Json,
            (_, true) if metadata::wraps_a_file(&text) => Layout::Binary,
            (_, true) => Layout::Json,
            _ if has_line("sops:") => Layout::Yaml,
            _ if has_line("sops_mac=") => Layout::Dotenv,
            _ if has_line("[sops]") => Layout::Ini,
            ("json" | "yaml" | "yml", _) => Layout::Yaml,
            ("env", _) => Layout::Dotenv,
            ("ini", _) => Layout::Ini,
            _ => return None,
        };
        Some(Self { path, text, layout })
    }

    /// Takes JSON for the wrapping of a file that was encrypted whole, whatever its name.
    pub fn taken_whole(self) -> Self {
        if self.layout == Layout::Json { Self { layout: Layout::Binary, ..self } } else { self }
    }

    /// What `decrypt` gives, or for a preview the same names with the values still encrypted.
    pub fn open(&self, secrets: Secrets<'_>, limits: &Limits) -> Result<Bytes, Diagnostic> {
        if !secrets.are_withheld {
            return self.decrypt(secrets, limits);
        }
        secrets.sops.ok_or_else(|| no_key(self.path))?;
        let text = metadata::removed(&self.text, self.layout, limits).map_err(|why| self.failure(why))?;
        Ok(text.into_bytes().into())
    }

    /// The file in its own format.
    pub fn decrypt(&self, secrets: Secrets<'_>, limits: &Limits) -> Result<Bytes, Diagnostic> {
        let sops = secrets.sops.ok_or_else(|| no_key(self.path))?;
        let text = metadata::with_age_only(&self.text, self.layout, limits).map_err(|why| self.failure(why))?;
        sops.decrypt(&text, self.layout.into()).map_err(|why| self.failure(&why))
    }

    /// What the decrypted text holds. As in Terraform's provider, that is a YAML file's first document.
    pub fn parse<'t>(&self, decrypted: &'t str, limits: &Limits) -> Result<Node<'t>, Diagnostic> {
        let nothing = Node { at: 0, value: Value::Object(Vec::new()) };
        let parsed = match self.layout {
            Layout::Json => json::parse(decrypted, limits).map(|parsed| parsed.root),
            Layout::Yaml => yaml::parse_all(decrypted, limits)
                .map(|documents| documents.into_iter().next().map_or(nothing, |first| first.root)),
            Layout::Dotenv => Ok(flat_files::dotenv(decrypted)),
            Layout::Ini => flat_files::ini(decrypted),
            Layout::Binary => Ok(nothing),
        };
        parsed.map_err(|broken| match broken {
            Broken::Syntax { .. } => self.failure("what it holds cannot be parsed; look at it with sops edit"),
            Broken::TooDeep { .. } | Broken::TooLarge => self.failure("what it holds is past the server's limits"),
        })
    }

    pub fn failure(&self, why: &str) -> Diagnostic {
        failure(self.path, why)
    }
}

pub fn no_key(path: &str) -> Diagnostic {
    failure(path, "the workspace has no key")
        .detail("An admin can give the workspace one, as the sops_age_key of a variable set.")
}

fn failure(path: &str, why: &str) -> Diagnostic {
    let summary = format!("the SOPS file {} cannot be decrypted: {why}", quoted(path));
    Diagnostic::error(Code::SopsFailed, summary).at(start_of(path))
}

pub fn start_of(path: &str) -> Option<Place> {
    Some(Place { file: path.into(), line: 1, column: 1, width: 1, source_line: None })
}
