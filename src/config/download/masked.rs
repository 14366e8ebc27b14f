//! A configuration for an editor: its secrets are taken out, and put back wherever the edit has left them alone.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use regex::Captures;
use serde_json::value::RawValue;

use super::marks::{LOST_MARK, MARK, Marked};
use super::{redacted_fields, secret_files};
use crate::config::Compiled;
use crate::config::compiled::Form;
use crate::config::terraform::is_mounted;
use crate::model::{Document, Format, Globs};

/// What may be shown of a configuration.
pub struct Masked {
    pub format: Format,
    /// As a JSON object, without `format` and `files`.
    pub fields: String,
    pub files: BTreeMap<String, MaskedFile>,
}

#[derive(Clone, PartialEq)]
pub enum MaskedFile {
    /// Every line ends in LF, as in a text area.
    Text(String),
    Binary,
    /// It holds a secret that cannot be told from the rest.
    Hidden,
}

/// A stored configuration, which knows what was taken out of it.
pub struct Original {
    document: Arc<Document>,
    /// The files that hold a secret, each with its places if those are known.
    secrets: BTreeMap<String, Option<Vec<Range<usize>>>>,
    shown_fields: String,
}

type Members<'a> = BTreeMap<String, &'a RawValue>;

impl Original {
    /// The arguments are those of [`redacted_json`](super::redacted_json).
    pub fn new(
        document: Arc<Document>,
        compiled: &Compiled,
        is_secret: &dyn Fn(&str) -> bool,
        sensitive: &Globs,
    ) -> Self {
        let is_secret = |path: &str| sensitive.matches(path) || is_secret(path);
        let secrets = match &compiled.0 {
            Form::Terraform(configuration) => configuration.secret_places(sensitive),
            _ => secret_files(compiled, &is_secret, sensitive).into_iter().map(|path| (path, None)).collect(),
        };
        Self { shown_fields: redacted_fields(&document, compiled, &is_secret), document, secrets }
    }

    /// Without the modules from git: they are fetched again, so an edit to them would be lost.
    pub fn masked(&self) -> Masked {
        let format = self.document.format;
        let mut fields = self.shown_fields.clone();
        if format == Format::Terraform {
            let mut options: serde_json::Map<_, _> = serde_json::from_str(&fields).unwrap_or_default();
            options.remove("modules");
            fields = serde_json::Value::Object(options).to_string();
        }
        let own = self.document.files.keys().filter(|path| format != Format::Terraform || !is_mounted(path));
        Masked { format, fields, files: own.map(|path| (path.clone(), self.mask(path).0)).collect() }
    }

    /// The bytes of a file that was edited to `typed`, or of one that was not shown and is left alone.
    pub fn file(&self, path: &str, typed: Option<&str>) -> Option<Bytes> {
        let bytes = self.document.files.get(path)?;
        let (shown, taken) = self.mask(path);
        let Some(typed) = typed.filter(|typed| shown != MaskedFile::Text((*typed).to_owned())) else {
            return Some(bytes.clone());
        };
        let has_crlf = matches!(shown, MaskedFile::Text(_)) && memchr::memmem::find(bytes, b"\r\n").is_some();
        let typed = if has_crlf { typed.replace('\n', "\r\n") } else { typed.to_owned() };
        let secret = |mark: &Captures<'_>| taken.get(&mark[0]).copied().unwrap_or(&mark[0]).to_owned();
        Some(MARK.replace_all(&typed, secret).into_owned().into())
    }

    /// Gives each sensitive key of a `kv` or `consul_export` text that has no value the one that it had. The lines stay.
    pub fn json(&self, typed: &str) -> String {
        let stored: HashMap<_, _> = values(&self.document.fields).into_iter().collect();
        let mut edits: Vec<(Range<usize>, String)> = Vec::new();
        for (place, value) in values(typed) {
            let (Some(old), Some(given)) = (stored.get(&place), members(value)) else { continue };
            let is_placeholder = given.get("sensitive").is_some_and(|flag| flag.get() == "true");
            if !is_placeholder || given.contains_key("value") || given.contains_key("base64") {
                continue;
            }
            let start = value.get().as_ptr().addr() - typed.as_ptr().addr();
            let content = members(old).map(|old| old.into_iter().find(|(name, _)| name == "value" || name == "base64"));
            edits.extend(match content {
                None if given.len() == 1 => {
                    let lines = "\n".repeat(value.get().matches('\n').count());
                    Some((start..start + value.get().len(), format!("{old}{lines}")))
                }
                None => Some((start + 1..start + 1, format!("\"value\":{old},"))),
                Some(content) => content.map(|(name, old)| (start + 1..start + 1, format!("\"{name}\":{old},"))),
            });
        }
        edits.sort_by_key(|(range, _)| range.start);
        splice(typed, edits)
    }

    pub fn has_file(&self, path: &str) -> bool {
        self.document.files.contains_key(path)
    }

    /// Gives text that was typed over this version's file the marks that stand for the same secrets in `newer`.
    pub fn with_marks_of(&self, newer: &Self, path: &str, typed: &str) -> String {
        let marked = self.marked(path);
        let counterparts = marked.counterparts(&newer.marked(path));
        let renewed = MARK.replace_all(typed, |mark: &Captures<'_>| match counterparts.get(&mark[0]) {
            Some(counterpart) => counterpart.clone(),
            None if marked.secrets.contains_key(&mark[0]) => LOST_MARK.to_owned(),
            None => mark[0].to_owned(),
        });
        renewed.into_owned()
    }

    /// Names each secret and each file that `newer` has changed, where an editor would show no difference.
    pub fn hidden_changes(&self, newer: &Self) -> Vec<String> {
        let [old, new, shown] = [&self.document.fields, &newer.document.fields, &newer.shown_fields]
            .map(|json| BTreeMap::from_iter(values(json).into_iter().map(|(place, value)| (place, content(value)))));
        let is_changed = |place| old.get(place).is_some_and(|old| Some(old) != new.get(place));
        let keys = shown.iter().filter(|(place, content)| content.is_none() && is_changed(*place));
        let mut changed = Vec::from_iter(keys.map(|((path, _), _)| path.clone()));
        for (path, bytes) in &newer.document.files {
            if self.document.files.get(path).is_none_or(|old| old == bytes) {
                continue;
            }
            if !matches!(newer.mask(path).0, MaskedFile::Text(_)) {
                changed.push(path.clone());
            }
            let [old, new] = [self, newer].map(|version| version.marked(path));
            let counterparts = old.counterparts(&new);
            let kept = counterparts.iter().filter(|(mark, newer)| old.secrets.get(*mark) == new.secrets.get(*newer));
            let kept: HashSet<&String> = kept.map(|(_, counterpart)| counterpart).collect();
            let marks = BTreeSet::from_iter(new.secrets.keys().filter(|mark| !kept.contains(mark)));
            changed.extend(marks.into_iter().map(|mark| format!("{mark} in {path}")));
        }
        changed
    }

    /// Empty for a file that is not there, or is not shown.
    fn marked(&self, path: &str) -> Marked<'_> {
        match self.has_file(path).then(|| self.mask(path)) {
            Some((MaskedFile::Text(text), secrets)) => Marked { text, secrets },
            _ => Marked::default(),
        }
    }

    fn mask(&self, path: &str) -> (MaskedFile, HashMap<String, &str>) {
        // A text area cannot hold NUL.
        let text = str::from_utf8(&self.document.files[path]).ok().filter(|text| !text.contains('\0'));
        let (text, places) = match (text, self.secrets.get(path)) {
            (None, None) => return (MaskedFile::Binary, HashMap::new()),
            (Some(text), None) => (text, &[][..]),
            (Some(text), Some(Some(places))) if !MARK.is_match(text) => (text, &places[..]),
            _ => return (MaskedFile::Hidden, HashMap::new()),
        };
        let starts: Vec<usize> = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        let marks = places.iter().map(|place| {
            let line = starts.partition_point(|start| *start <= place.start);
            (place.clone(), format!("(sensitive-{line}-{})", place.start - starts[line - 1] + 1))
        });
        let taken: HashMap<_, _> = marks.clone().map(|(place, mark)| (mark, &text[place])).collect();
        let shown = splice(text, marks);
        // The same text may stand where nothing marks it as a secret, such as in a comment.
        let secrets = taken.values().map(|secret| secret.trim_matches('"'));
        if secrets.filter(|secret| secret.len() >= 6).any(|secret| shown.contains(secret)) {
            return (MaskedFile::Hidden, HashMap::new());
        }
        (MaskedFile::Text(shown.replace("\r\n", "\n").replace('\r', "\n")), taken)
    }
}

/// The value of each key that a JSON text declares, by its path and by whether it is an export's, in base64.
fn values(json: &str) -> Vec<((String, bool), &RawValue)> {
    let fields: Members<'_> = serde_json::from_str(json).unwrap_or_default();
    let inside = |name: &str| fields.get(name).and_then(|value| members(value)).unwrap_or_default();
    let groups = inside("prefixes").into_iter().map(|(prefix, keys)| (prefix, members(keys).unwrap_or_default()));
    let keys = groups.chain([(String::new(), inside("keys"))]).flat_map(|(prefix, keys)| {
        keys.into_iter().map(move |(name, value)| ((format!("{prefix}{name}"), false), value))
    });
    let entries =
        fields.get("entries").and_then(|entries| serde_json::from_str::<Vec<Members<'_>>>(entries.get()).ok());
    let entries = entries
        .into_iter()
        .flatten()
        .filter_map(|entry| Some(((serde_json::from_str(entry.get("key")?.get()).ok()?, true), *entry.get("value")?)));
    keys.chain(entries).collect()
}

/// The JSON that spells out a key's value. `None` for a placeholder.
fn content(value: &RawValue) -> Option<&str> {
    let Some(fields) = members(value) else { return Some(value.get()) };
    fields.get("value").or(fields.get("base64")).map(|content| content.get())
}

fn members(value: &RawValue) -> Option<Members<'_>> {
    serde_json::from_str(value.get()).ok()
}

/// `edits` are in order, and do not overlap.
fn splice(text: &str, edits: impl IntoIterator<Item = (Range<usize>, String)>) -> String {
    let mut spliced = String::new();
    let mut copied = 0;
    for (range, new) in edits {
        spliced.extend([&text[copied..range.start], &new]);
        copied = range.end;
    }
    spliced + &text[copied..]
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::Limits;

    fn original(config: Value, globs: &[&str]) -> Original {
        let document = crate::config::from_json(config.to_string().as_bytes(), &Limits::DEFAULT).unwrap();
        let compiled = crate::config::compile(&document, &Limits::DEFAULT).unwrap();
        Original::new(Arc::new(document), &compiled, &|_| false, &Globs::new(globs).unwrap())
    }

    #[test]
    fn a_value_that_is_left_out_is_put_back() {
        let keys = json!({"a": "by-glob", "b": {"base64": "AAE=", "sensitive": true, "flags": 7}, "c": "open"});
        let stored = original(json!({"format": "kv", "prefixes": {"web/": keys}}), &["web/a"]);
        let shown = stored.masked().fields;
        assert!(!shown.contains("by-glob") && !shown.contains("AAE="), "{shown}");
        let saved: Value =
            serde_json::from_str(&stored.json(&shown.replace("open", "edited").replace('7', "8"))).unwrap();
        let expected = json!({"a": "by-glob", "b": {"base64": "AAE=", "sensitive": true, "flags": 8}, "c": "edited"});
        assert_eq!(saved["prefixes"]["web/"], expected);
        // It goes to no other key.
        assert!(!stored.json(&shown.replace("web/", "shop/")).contains("by-glob"));

        let entries = json!([{"key": "web/a", "flags": 0, "value": "c2VjcmV0"}]);
        let stored = original(json!({"format": "consul_export", "entries": entries}), &["web/a"]);
        assert_eq!(serde_json::from_str::<Value>(&stored.json(&stored.masked().fields)).unwrap()["entries"], entries);
    }

    #[test]
    fn a_terraform_file_can_be_edited_around_its_secrets() {
        let main =
            "variable \"pw\" {\r\n  sensitive = true\r\n  default = \"hunter2\"\r\n}\r\nvariable \"port\" {}\r\n";
        let tfvars = "pw = \"correct horse\"\nport = 80\n";
        let files =
            json!({"main.tf": main, "terraform.tfvars": tfvars, "a.tfvars.json": r#"{"pw": "x"}"#, "cr": "1\r2"});
        let stored = original(json!({"format": "terraform", "files": files}), &[]);
        let shown = stored.masked().files;
        assert!(shown["a.tfvars.json"] == MaskedFile::Hidden);
        for (path, text) in [("main.tf", main), ("terraform.tfvars", tfvars), ("cr", "1\r2")] {
            let MaskedFile::Text(masked) = &shown[path] else { panic!("{path} is not shown") };
            assert!(!masked.contains("hunter2") && !masked.contains("horse"), "{masked}");
            let saved = stored.file(path, Some(&masked.replace("port", "size"))).unwrap();
            assert_eq!(str::from_utf8(&saved).unwrap(), text.replace("port", "size"));
        }
    }
}
