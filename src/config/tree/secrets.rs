//! gonsul's secrets: mustache tags in values, filled from the workspace's variables.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::collector::Origins;
use crate::config::Inputs;
use crate::config::report::{Report, quoted};
use crate::model::{Code, DeclaredKey, Diagnostic, Limits, nearest_name};

/// `{{{NAME}}}`, `{{&NAME}}` or `{{NAME}}`. Only the last is escaped.
static TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\{\{\{\s*(\w[\w./-]*)\s*\}\}\}|\{\{&\s*(\w[\w./-]*)\s*\}\}|\{\{\s*(\w[\w./-]*)\s*\}\}")
        .expect("the pattern is valid")
});

/// The variables that a key's tags name.
pub fn names(key: &DeclaredKey) -> impl Iterator<Item = String> {
    TAG.captures_iter(&key.content.bytes).map(|tag| String::from_utf8_lossy(tag.extract::<1>().1[0]).into_owned())
}

/// Fills the tags in `keys`, and makes each key that had one sensitive.
pub fn fill(keys: &mut [DeclaredKey], origins: &Origins, inputs: &Inputs<'_>) -> Result<(), Vec<Diagnostic>> {
    let mut report = Report::default();
    // A decrypted value is a secret already, and an error would quote its tag.
    let is_template = |key: &DeclaredKey| !key.sensitive && TAG.is_match(&key.content.bytes);
    let mut bytes_left = inputs.limits.evaluation_bytes;
    for (key, file) in keys.iter_mut().zip(&origins.of_keys).filter(|(key, _)| is_template(key)) {
        let template = key.content.bytes.clone();
        let mut filled = Vec::new();
        let mut copied = 0;
        for tag in TAG.captures_iter(&template) {
            let (_, [name]) = tag.extract();
            let name = String::from_utf8_lossy(name);
            let Some(variable) = inputs.variables.get(&*name) else {
                report.add(missing(&name, &key.path, &origins.files[*file], inputs));
                continue;
            };
            let secret = serde_json::from_str(&variable.json).unwrap_or_else(|_| variable.json.clone());
            let secret = if tag.get(3).is_some() { escape_html(&secret) } else { secret };
            let too_large = || {
                Limits::exceeded("the secrets fill too many bytes", "evaluation_bytes", inputs.limits.evaluation_bytes)
            };
            bytes_left = bytes_left.checked_sub(secret.len()).ok_or_else(too_large)?;
            filled.extend_from_slice(&template[copied..tag.get_match().start()]);
            filled.extend_from_slice(secret.as_bytes());
            copied = tag.get_match().end();
        }
        filled.extend_from_slice(&template[copied..]);
        key.content.bytes = filled.into();
        key.sensitive = true;
    }
    report.finish().map(drop)
}

/// gonsul would write an empty secret, which no one wants.
fn missing(name: &str, path: &str, file: &str, inputs: &Inputs<'_>) -> Diagnostic {
    let advice = match nearest_name(name, inputs.variables.keys().map(String::as_str)) {
        Some(near) => format!("Did you mean {near:?}?"),
        None => "Set it as a sensitive variable of the workspace.".to_owned(),
    };
    let summary = format!("the key {} in {file} needs the variable {}, which is not set", quoted(path), quoted(name));
    Diagnostic::error(Code::InvalidVariable, summary).detail(advice)
}

/// With the entities that Go's `html/template` uses.
fn escape_html(text: &str) -> String {
    let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&#34;"), ("'", "&#39;")];
    entities.iter().fold(text.to_owned(), |text, (character, entity)| text.replace(character, entity))
}
