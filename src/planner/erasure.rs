//! Takes the past values of one path out of records, and leaves a mark in their place.

use std::collections::BTreeSet;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem::Finder;

use crate::model::{Change, Code, Content, Diagnostic, Document, Key, OutputChange, Script, State};

pub const ERASED: &str = "(erased by an admin)";
/// A shorter value, such as `true`, is in many texts by chance. It is erased only where it stands alone.
const SHORTEST_SEARCHED: usize = 6;

pub type Values = BTreeSet<Arc<[u8]>>;

/// Each method that returns an `Option` gives `None` if there is nothing to erase.
pub struct Erasure {
    path: String,
    values: Values,
    /// The ways in which files spell the values.
    spellings: AhoCorasick,
    marks: Vec<String>,
}

impl Erasure {
    /// `None` if there are too many values to search for.
    pub fn new(path: &str, values: Values) -> Option<Self> {
        let mut spellings = Vec::new();
        for value in &values {
            let content = Content::new(value.clone(), 0);
            if content.trimmed().len() < SHORTEST_SEARCHED {
                continue;
            }
            spellings.push((BASE64_STANDARD.encode(value).into_bytes(), BASE64_STANDARD.encode(ERASED)));
            spellings.push((content.trimmed().to_vec(), ERASED.to_owned()));
            if let Some(text) = content.text() {
                let once = escaped(text.trim());
                spellings.extend([escaped(&once), once].map(|text| (text.into_bytes(), ERASED.to_owned())));
            }
        }
        let (spellings, marks): (Vec<_>, _) = spellings.into_iter().unzip();
        let spellings = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(spellings).ok()?;
        Some(Self { path: path.to_owned(), values, spellings, marks })
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// The erased values that a state's configuration gave to the path.
    pub fn configured_in<'a>(&self, state: &'a State) -> Vec<&'a Content> {
        let keys = Key::named(&self.path, &state.keys).chain(Key::named(&self.path, &state.overrides));
        let contents = keys.filter_map(|key| Some(&state.configured(key)?.content));
        contents.filter(|content| self.values.contains(&content.bytes)).collect()
    }

    /// What a key holds `now` is in use, so it is spared here and in [`Self::state`].
    pub fn script(&self, script: &Script, now: &State) -> Option<Script> {
        let mut erased = script.clone();
        for Change { key, before, after, .. } in &mut erased.changes {
            [before, after].into_iter().flatten().for_each(|content| self.erase(key, content, now));
        }
        for (key, content) in erased.reads.iter_mut().flat_map(|read| &mut read.found) {
            self.erase(key, content, now);
        }
        (erased != *script).then_some(erased)
    }

    pub fn state(&self, state: &State, now: &State) -> Option<State> {
        let mut erased = state.clone();
        let declared = erased.overrides.iter_mut().filter_map(|(key, held)| Some((key, held.declared.as_mut()?)));
        for (key, held) in erased.keys.iter_mut().chain(declared) {
            self.erase(key, &mut held.content, now);
        }
        for (name, output) in &mut erased.outputs {
            if now.outputs.get(name) != Some(output) {
                self.erase_json(&mut output.json);
            }
        }
        (erased != *state).then_some(erased)
    }

    pub fn outputs(&self, outputs: &[OutputChange]) -> Option<Vec<OutputChange>> {
        let mut erased = outputs.to_vec();
        let sides = erased.iter_mut().flat_map(|output| [&mut output.before, &mut output.after]);
        sides.flatten().for_each(|json| self.erase_json(json));
        (erased != outputs).then_some(erased)
    }

    /// The result may no longer compile.
    pub fn document(&self, document: &Document) -> Option<Document> {
        let mut erased = document.clone();
        self.erase_text(&mut erased.fields);
        for bytes in erased.files.values_mut().filter(|bytes| self.spellings.is_match(&bytes[..])) {
            *bytes = self.spellings.replace_all_bytes(bytes, &self.marks).into();
        }
        (erased != *document).then_some(erased)
    }

    /// A JSON value is replaced whole, so that it stays JSON.
    pub fn erase_json(&self, json: &mut String) {
        let text = serde_json::from_str::<String>(json).unwrap_or_else(|_| json.clone());
        if self.values.contains(text.as_bytes()) || self.spellings.is_match(json.as_str()) {
            *json = format!("{ERASED:?}");
        }
    }

    /// For the value that a request gave to `path`.
    pub fn erase_value(&self, path: &str, value: &mut String) {
        if path == self.path && self.values.contains(value.as_bytes()) {
            *value = ERASED.to_owned();
        }
        self.erase_text(value);
    }

    pub fn erase_text(&self, text: &mut String) {
        *text = String::from_utf8_lossy(&self.spellings.replace_all_bytes(text.as_bytes(), &self.marks)).into_owned();
    }

    /// A detail about the path may quote a part of its value, which no search would find.
    pub fn erase_diagnostics(&self, diagnostics: &mut [Diagnostic]) {
        for diagnostic in diagnostics {
            if diagnostic.path.as_deref() == Some(&self.path) && !diagnostic.detail.is_empty() {
                diagnostic.detail = ERASED.to_owned();
                diagnostic.place.iter_mut().for_each(|place| place.source_line = None);
            }
            let line = diagnostic.place.as_mut().and_then(|place| place.source_line.as_mut());
            let texts = [&mut diagnostic.summary, &mut diagnostic.detail].into_iter().chain(line);
            texts.for_each(|text| self.erase_text(text));
        }
    }

    fn erase(&self, key: &Key, content: &mut Content, now: &State) {
        if now.keys.get(key).is_some_and(|held| held.content == *content) {
            return;
        }
        if *key.path == *self.path && self.values.contains(&content.bytes) {
            content.bytes = ERASED.as_bytes().into();
        } else if self.spellings.is_match(&content.bytes[..]) {
            content.bytes = self.spellings.replace_all_bytes(&content.bytes, &self.marks).into();
        }
    }
}

/// Each value that the script shows or has read at the path.
pub fn values_in_script<'a>(script: &'a Script, path: &'a str) -> impl Iterator<Item = Arc<[u8]>> + 'a {
    let changes = script.changes.iter().filter(move |change| *change.key.path == *path);
    let reads = script.reads.iter().flat_map(|read| &read.found).filter(move |(key, _)| *key.path == *path);
    let contents = changes.flat_map(|change| [&change.before, &change.after]).flatten();
    contents.chain(reads.map(|(_, content)| content)).map(|content| content.bytes.clone())
}

pub fn values_in_state(state: &State, path: &str) -> Values {
    let keys = Key::named(path, &state.keys).chain(Key::named(path, &state.overrides));
    let held = keys.flat_map(|key| [state.keys.get(key), state.configured(key)]).flatten();
    held.map(|held| held.content.bytes.clone()).collect()
}

/// Refuses a plan that would write the mark, as the revert of a plan whose values are erased would.
pub fn check_writes_no_mark(changes: &[Change]) -> Result<(), Diagnostic> {
    let mark = Finder::new(ERASED);
    let has_mark = |change: &&Change| change.after.as_ref().is_some_and(|after| mark.find(&after.bytes).is_some());
    match changes.iter().filter(|change| change.action.writes()).find(has_mark) {
        Some(Change { key, .. }) => {
            Err(Diagnostic::error(Code::ValueErased, format!("the value that {key} would get has been erased"))
                .detail("It cannot be brought back. Give the key a value in the configuration, or with an override."))
        }
        None => Ok(()),
    }
}

/// As it stands between the quotes of JSON, which HCL and YAML share.
fn escaped(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Format;

    #[test]
    fn a_value_goes_in_each_spelling_and_a_short_one_only_where_it_stands_alone() {
        let erasure = Erasure::new("db/password", [b"pa\"ss-1\n"[..].into(), b"true"[..].into()].into()).unwrap();
        let text = format!("a: pa\"ss-1\nb: \"pa\\\"ss-1\"\nc: {}\nd: true", BASE64_STANDARD.encode("pa\"ss-1\n"));
        let files = [("f".to_owned(), text.into())].into();
        let erased = erasure
            .document(&Document { format: Format::Tree, fields: "{}".to_owned(), files, key_lines: Default::default() })
            .unwrap();
        let expected = format!("a: {ERASED}\nb: \"{ERASED}\"\nc: {}\nd: true", BASE64_STANDARD.encode(ERASED));
        assert_eq!(&*erased.files["f"], expected.as_bytes());

        for (json, is_erased) in [("true", true), ("\"true\"", true), ("[true]", false), (r#"["x pa\"ss-1"]"#, true)] {
            let mut after = json.to_owned();
            erasure.erase_json(&mut after);
            assert_eq!(after != json, is_erased, "{json}");
        }
    }
}
