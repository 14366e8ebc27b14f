//! Writes configurations as JSON that can be uploaded again: a stored one, or one that declares what is live.

pub mod marks;
pub mod masked;

use std::borrow::Cow;
use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::compiled::Form;
use super::data::json::{self, Order};
use super::data::{Member, Node, Value};
use super::exported::Exported;
use super::flat::{Flat, lines};
use super::report::{Report, quoted};
use super::upload::format_member;
use super::{Compiled, terraform};
use crate::model::{Code, Diagnostic, Document, Files, Format, Globs, Limits, Prefix, path_problem};

/// The JSON that [`from_json`](super::from_json) reads as `document`, secrets included.
pub fn to_json(document: &Document) -> String {
    let json = write(document.format, stored_fields(document), &document.files, &HashSet::new());
    match (&document.key_lines, json.strip_suffix('}')) {
        (Some(key_lines), Some(members)) => format!("{members},{:?}:{}}}", lines::FIELD, lines::to_send(key_lines)),
        _ => json,
    }
}

/// As [`to_json`], with `{"sensitive": true}` in place of each sensitive value and each file that holds one.
/// `is_secret` knows the paths that are sensitive for a reason outside this configuration.
pub fn redacted_json(
    document: &Document,
    compiled: &Compiled,
    is_secret: &dyn Fn(&str) -> bool,
    sensitive: &Globs,
) -> String {
    let is_secret = |path: &str| sensitive.matches(path) || is_secret(path);
    let hidden = secret_files(compiled, &is_secret, sensitive);
    let fields = shown_fields(document, compiled, &is_secret);
    write(document.format, fields, &document.files, &hidden.iter().map(String::as_str).collect())
}

/// Every field but `format` and `files`.
pub(super) fn redacted_fields(document: &Document, compiled: &Compiled, is_secret: &dyn Fn(&str) -> bool) -> String {
    json::to_string(&Value::Object(shown_fields(document, compiled, is_secret)), Order::AsWritten)
}

pub(super) fn secret_files(compiled: &Compiled, is_secret: &dyn Fn(&str) -> bool, sensitive: &Globs) -> Vec<String> {
    match &compiled.0 {
        Form::Flat(_) => Vec::new(),
        Form::Tree(tree) => tree.secret_files(is_secret),
        Form::Terraform(configuration) => configuration.secret_files(sensitive),
    }
}

fn shown_fields<'a>(document: &'a Document, compiled: &Compiled, is_secret: &dyn Fn(&str) -> bool) -> Vec<Member<'a>> {
    let mut fields = stored_fields(document);
    if let Form::Flat(flat) = &compiled.0 {
        hide_values(&mut fields, flat, is_secret);
    }
    fields
}

/// A configuration that owns `prefix` and declares `keys`, so that its plan writes nothing.
pub fn export(format: Format, prefix: &Prefix, keys: &[Exported]) -> Result<String, Vec<Diagnostic>> {
    check_declarable(prefix, keys)?;
    let scope = &prefix.scope;
    let names =
        [("datacenter", Some(scope.datacenter())), ("partition", scope.partition()), ("namespace", scope.namespace())];
    let mut fields: Vec<_> =
        names.into_iter().filter_map(|(field, name)| Some(Member::new(field, text(name?)))).collect();
    match format {
        Format::Kv => {
            let name = |key: &'_ Exported| key.path.strip_prefix(&*prefix.path).unwrap_or(&key.path).to_owned();
            let entries = keys.iter().map(|key| Member::new(name(key), kv_value(key))).collect();
            let owned = Member::new(&*prefix.path, Value::Object(entries));
            fields.push(Member::new("prefixes", Value::Object(vec![owned])));
        }
        Format::ConsulExport => {
            let entries = keys.iter().map(|key| Node { at: 0, value: export_entry(key) }).collect();
            fields.extend([Member::new("prefix", text(&prefix.path)), Member::new("entries", Value::Array(entries))]);
        }
        Format::Terraform => return Ok(write(format, Vec::new(), &terraform::export(prefix, keys)?, &HashSet::new())),
        Format::Tree => {
            let diagnostic = Diagnostic::error(Code::Unsupported, "keys cannot be exported as a tree")
                .detail("A file has no flags, and cannot be a folder too. Use kv, consul_export or terraform.");
            return Err(diagnostic.into());
        }
    }
    Ok(write(format, fields, &Files::new(), &HashSet::new()))
}

/// Leaving such a key out would make the export's plan delete it.
fn check_declarable(prefix: &Prefix, keys: &[Exported]) -> Result<(), Vec<Diagnostic>> {
    let mut report = Report::default();
    for path in keys.iter().map(|key| &key.path).chain([&prefix.path]).filter(|path| !path.is_empty()) {
        if let Some(problem) = path_problem(path) {
            let summary = format!("the path {} {problem}, so no configuration can declare it", quoted(path));
            let advice = "Rename or delete the key in Consul, or add it to the workspace's ignore setting.";
            report.add(Diagnostic::error(Code::InvalidPath, summary).detail(advice));
        }
    }
    report.finish().map(drop)
}

/// They were within the limits when they were stored.
fn stored_fields(document: &Document) -> Vec<Member<'_>> {
    let unlimited = Limits { nesting: usize::MAX, evaluation_bytes: usize::MAX, ..Limits::DEFAULT };
    match json::parse(&document.fields, &unlimited).map(|parsed| parsed.root.value) {
        Ok(Value::Object(members)) => members,
        _ => Vec::new(),
    }
}

fn write<'a>(format: Format, mut fields: Vec<Member<'a>>, files: &'a Files, hidden: &HashSet<&str>) -> String {
    fields.insert(0, format_member(format));
    if matches!(format, Format::Tree | Format::Terraform) {
        let files = files.iter().map(|(path, bytes)| {
            let value = match std::str::from_utf8(bytes) {
                _ if hidden.contains(path.as_str()) => placeholder(),
                Ok(content) => text(content),
                Err(_) => Value::Object(vec![Member::new("base64", base64(bytes))]),
            };
            Member::new(path.as_str(), value)
        });
        fields.push(Member::new("files", Value::Object(files.collect())));
    }
    json::to_string(&Value::Object(fields), Order::AsWritten)
}

fn hide_values(fields: &mut [Member<'_>], flat: &Flat, is_secret: &dyn Fn(&str) -> bool) {
    // A key that is declared twice is hidden in both places, though only one may say so.
    let keys = flat.groups.iter().flat_map(|group| &group.keys);
    let secret: HashSet<&str> =
        keys.filter(|key| key.sensitive || is_secret(&key.path)).map(|key| &*key.path).collect();
    let hide_under = |prefix: &str, entries: &mut Value<'_>| {
        let Value::Object(entries) = entries else { return };
        for entry in entries.iter_mut().filter(|entry| secret.contains(format!("{prefix}{}", entry.name).as_str())) {
            let declared = std::mem::replace(&mut entry.node.value, Value::Null);
            let mut members = if let Value::Object(members) = declared { members } else { Vec::new() };
            members.retain(|member| matches!(&*member.name, "flags" | "delete"));
            members.push(Member::new("sensitive", Value::Bool(true)));
            entry.node.value = Value::Object(members);
        }
    };
    for field in fields {
        match (&*field.name, &mut field.node.value) {
            ("keys", entries) => hide_under("", entries),
            ("prefixes", Value::Object(prefixes)) => {
                prefixes.iter_mut().for_each(|prefix| hide_under(&prefix.name, &mut prefix.node.value));
            }
            ("entries", Value::Array(entries)) => {
                for entry in entries {
                    let is_hidden = entry.get("key").and_then(Node::as_str).is_some_and(|path| secret.contains(path));
                    if let (true, Value::Object(members)) = (is_hidden, &mut entry.value) {
                        members.retain(|member| member.name != "value");
                        members.push(Member::new("value", placeholder()));
                    }
                }
            }
            _ => {}
        }
    }
}

fn kv_value(key: &Exported) -> Value<'_> {
    let content = match key.content.text() {
        _ if key.sensitive => Member::new("sensitive", Value::Bool(true)),
        Some(value) if key.content.flags == 0 => return text(value),
        Some(value) => Member::new("value", text(value)),
        None => Member::new("base64", base64(&key.content.bytes)),
    };
    Value::Object([content].into_iter().chain((key.content.flags != 0).then(|| flags(key))).collect())
}

fn export_entry(key: &Exported) -> Value<'_> {
    let value = if key.sensitive { placeholder() } else { base64(&key.content.bytes) };
    Value::Object(vec![Member::new("key", text(&key.path)), flags(key), Member::new("value", value)])
}

fn flags(key: &Exported) -> Member<'static> {
    Member::new("flags", Value::Plain(key.content.flags.to_string().into()))
}

fn placeholder() -> Value<'static> {
    Value::Object(vec![Member::new("sensitive", Value::Bool(true))])
}

fn text(text: &str) -> Value<'_> {
    Value::String(Cow::Borrowed(text))
}

fn base64(bytes: &[u8]) -> Value<'static> {
    Value::String(BASE64_STANDARD.encode(bytes).into())
}
