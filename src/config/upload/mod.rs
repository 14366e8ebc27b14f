//! Turns what a user sends, JSON or a set of files, into a document.

pub mod archive;
pub mod selection;

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use strum::VariantNames;

use super::data::json::{self, Order};
use super::data::{Broken, Member, Node, Value};
use super::fields::{self, Fields};
use super::flat::{consul_export, kv, lines};
use super::report::{Report, quoted};
use super::terraform::is_terraform_file;
use super::{paths, terraform_document, tree};
use crate::model::{Code, Diagnostic, Document, Files, Format, Limits, Place, decode_text, nearest_name};

/// What diagnostics call a JSON body, which has no name of its own.
const BODY_NAME: &str = "config.json";

#[derive(Debug)]
pub enum Rejection {
    /// It is not text, or not an archive.
    Unreadable(String),
    /// `message` says in one line what `diagnostic` says.
    BrokenJson {
        message: String,
        diagnostic: Diagnostic,
    },
    TooLarge(Diagnostic),
    Invalid(Vec<Diagnostic>),
}

/// Reads a configuration, or the bare array that `consul kv export` prints.
pub fn from_json(body: &[u8], limits: &Limits) -> Result<Document, Rejection> {
    if body.len() > limits.body_bytes {
        return Err(too_many_bytes(limits));
    }
    let text = decode_text(body).ok_or_else(|| Rejection::Unreadable("the body is not UTF-8 text".to_owned()))?;
    let text = if text.trim_ascii().is_empty() { "{}" } else { &text };
    let mut report = Report::of_file(BODY_NAME, text);
    match json::parse(text, limits) {
        Ok(parsed) => {
            report.refuse_repeats(&parsed);
            let root = if consul_export::is_export(&parsed.root) { wrap_export(parsed.root) } else { parsed.root };
            from_node(root, None, limits, report)
        }
        Err(Broken::Syntax { at, problem }) => {
            let (line, column) = report.place(at).map_or((1, 1), |place| (place.line, place.column));
            // The line is not quoted, since nothing tells yet whether it holds a secret.
            let place = Place { file: BODY_NAME.into(), line, column, width: 1, source_line: None };
            Err(Rejection::BrokenJson {
                message: format!("invalid JSON at line {line}, column {column}: {problem}"),
                diagnostic: Diagnostic::error(Code::Syntax, format!("invalid JSON: {problem}")).at(Some(place)),
            })
        }
        Err(past_limit) => {
            report.broken("JSON", past_limit, limits);
            Err(report.into())
        }
    }
}

/// Reads uploaded files, with the other fields as a query string has them. Without `format`, the files tell it.
pub fn from_files(
    fields: &[(String, String)],
    files: Vec<(String, Bytes)>,
    limits: &Limits,
) -> Result<Document, Rejection> {
    let mut report = Report::default();
    let mut members = Vec::new();
    for (name, value) in fields {
        add_query_field(&mut members, name, value, limits, &mut report);
    }
    let mut collected = Files::new();
    for (path, bytes) in files {
        add_file(&mut collected, &path, bytes, 0, &mut report);
    }
    limits.check_files(&collected).map_err(Rejection::TooLarge)?;
    if report.has_errors() {
        return Err(report.into());
    }
    assemble(members, collected, limits)
}

impl From<Report<'_>> for Rejection {
    fn from(report: Report<'_>) -> Self {
        Self::Invalid(report.into_diagnostics())
    }
}

/// Makes a document of fields and of files that came apart from them.
pub(super) fn assemble(mut fields: Vec<Member<'_>>, files: Files, limits: &Limits) -> Result<Document, Rejection> {
    let mut report = Report::default();
    let given = Node { at: 0, value: Value::Object(fields.clone()) };
    let format = given.get("format").and_then(|node| read_format(Some(node), &mut report));
    let root = Fields::of_any(&given).path("root", &mut report).unwrap_or_default();
    if report.has_errors() {
        return Err(report.into());
    }
    let has_terraform = || files.keys().any(|path| is_terraform_file(path) && paths::relative(path, &root).is_some());
    let sole_json = sole_json_file(&root, &files);
    let detected = match format {
        Some(Format::Kv | Format::ConsulExport) => return from_json_file(sole_json?, fields, &files, limits),
        Some(Format::Tree | Format::Terraform) => None,
        None if given.get("prefix").is_none() && has_terraform() => Some(Format::Terraform),
        None => match sole_json {
            Ok(path) if path == root || is_configuration(&files[path], &given, limits) => {
                return from_json_file(path, fields, &files, limits);
            }
            _ => Some(Format::Tree),
        },
    };
    fields.extend(detected.map(format_member));
    from_node(Node { at: 0, value: Value::Object(fields) }, Some(files), limits, report)
}

pub(super) fn read_format(node: Option<&Node<'_>>, report: &mut Report<'_>) -> Option<Format> {
    let name = node.and_then(Node::as_str);
    let format = name.and_then(|name| name.parse().ok());
    if format.is_none() {
        let summary = match name {
            Some(name) => format!("there is no format {}", quoted(name)),
            None => "the configuration must name its format".to_owned(),
        };
        let advice = match name.and_then(|name| nearest_name(name, Format::VARIANTS.iter().copied())) {
            Some(near) => format!("Did you mean {near:?}?"),
            None => format!("Set \"format\" to one of {}.", Format::VARIANTS.join(", ")),
        };
        report.add_at(node.map_or(0, |node| node.at), Diagnostic::error(Code::InvalidConfig, summary).detail(advice));
    }
    format
}

/// Whether `path` is the file that `root` names, or a JSON file in the folder that it names.
pub(super) fn is_json_file_at(path: &str, root: &str) -> bool {
    let is_json = paths::split_extension(path).1.eq_ignore_ascii_case("json") && !paths::name(path).starts_with('.');
    path == root || (is_json && paths::is_directly_in(path, root))
}

pub(super) fn too_many_bytes(limits: &Limits) -> Rejection {
    Rejection::TooLarge(limits.too_many_bytes())
}

pub(super) fn too_many_files(limits: &Limits) -> Rejection {
    Rejection::TooLarge(limits.too_many_files())
}

/// Validates the fields while their positions are known, and writes them in canonical form.
fn from_node(
    mut root: Node<'_>,
    files: Option<Files>,
    limits: &Limits,
    mut report: Report<'_>,
) -> Result<Document, Rejection> {
    let Value::Object(members) = &mut root.value else {
        report.add_at(root.at, not_an_object(&root));
        return Err(report.into());
    };
    let Some(format) = read_format(take(members, "format").as_ref(), &mut report) else {
        return Err(report.into());
    };
    let files = match (format, files) {
        (Format::Kv | Format::ConsulExport, _) => Files::new(),
        (_, Some(files)) if members.iter().all(|member| member.name != "files") => files,
        (_, Some(_)) => {
            report.invalid(0, "the files are given apart from the fields, so there is no field \"files\"");
            Files::new()
        }
        (_, None) => read_files(take(members, "files"), &mut report),
    };
    limits.check_files(&files).map_err(Rejection::TooLarge)?;

    let mut folder = String::new();
    let mut key_lines = None;
    match format {
        Format::Kv | Format::ConsulExport => {
            let sent = take(members, lines::FIELD).filter(|node| !matches!(node.value, Value::Null));
            let read = if format == Format::Kv { kv::read } else { consul_export::read };
            key_lines = lines::read(&read(&root, limits, &mut report), sent.as_ref(), &mut report).map(Arc::new);
        }
        Format::Tree => folder = tree::Options::read(&root, limits, &mut report).root,
        Format::Terraform => folder = terraform_document::options(&root, &mut report).root,
    }
    if report.has_errors() {
        return Err(report.into());
    }
    if let Value::Object(members) = &mut root.value {
        // Fetched modules are dropped from an upload's files, and are fetched again.
        members.retain(|member| member.name != "modules");
        members.retain(|member| member.name != "root" && !matches!(member.node.value, Value::Null));
        members.extend((!folder.is_empty()).then(|| Member::new("root", Value::String(folder.into()))));
    }
    Ok(Document { format, fields: json::to_string(&root.value, Order::ByName), files, key_lines })
}

/// An array is most likely meant as what `consul kv export` prints.
fn not_an_object(root: &Node<'_>) -> Diagnostic {
    let (summary, advice) = match &root.value {
        Value::Array(entries) if entries.is_empty() => (
            "the export has no keys".to_owned(),
            "`consul kv export` prints [] if nothing is under its prefix, or if its token may read none of it. To \
             delete the workspace's keys, make a destroy plan.",
        ),
        Value::Array(_) => (
            "the array is not an export, since an entry lacks its key, flags or value".to_owned(),
            "A configuration is a JSON object, or the array that `consul kv export` prints.",
        ),
        _ => (format!("a configuration is a JSON object, and this is {}", root.kind()), ""),
    };
    Diagnostic::error(Code::InvalidConfig, summary).detail(advice)
}

/// Reads the file at `path` as a whole configuration, to which `fields` add.
fn from_json_file(path: &str, fields: Vec<Member<'_>>, files: &Files, limits: &Limits) -> Result<Document, Rejection> {
    let not_text = || Rejection::Invalid(Diagnostic::error(Code::Syntax, format!("{path} is not UTF-8 text")).into());
    let text = decode_text(&files[path]).ok_or_else(not_text)?;
    let mut report = Report::of_file(path, &text);
    let mut root = match json::parse(&text, limits) {
        Ok(parsed) => {
            report.refuse_repeats(&parsed);
            let is_declared =
                |field: &Member<'_>| field.name == "format" && field.node.as_str() == Some("consul_export");
            let is_export = matches!(parsed.root.value, Value::Array(_)) && fields.iter().any(is_declared);
            if is_export || consul_export::is_export(&parsed.root) { wrap_export(parsed.root) } else { parsed.root }
        }
        Err(broken) => {
            report.broken("JSON", broken, limits);
            return Err(report.into());
        }
    };
    if let Value::Object(members) = &mut root.value {
        for field in fields.into_iter().filter(|field| field.name != "root") {
            match members.iter().find(|member| member.name == field.name) {
                None => members.push(Member::new(field.name, field.node.value)),
                Some(own) if own.node.as_str().is_some() && own.node.as_str() == field.node.as_str() => {}
                Some(own) => report.invalid(own.at, format!("{} differs from the one given with the file", own.name)),
            }
        }
        let has = |name: &str| members.iter().any(|member| member.name == name);
        if !has("format") && (has("keys") || has("prefixes")) {
            members.push(format_member(Format::Kv));
        }
    }
    from_node(root, None, limits, report)
}

fn sole_json_file<'f>(root: &str, files: &'f Files) -> Result<&'f str, Rejection> {
    let found: Vec<&str> = files.keys().map(String::as_str).filter(|path| is_json_file_at(path, root)).collect();
    let place = paths::describe_root(root);
    let summary = match found.as_slice() {
        [only] => return Ok(only),
        [] => format!("there is no JSON file at {place}"),
        [first, second, ..] => format!("{place} holds several JSON files, such as {first:?} and {second:?}"),
    };
    let advice = "Set root to the file, or to a folder that holds exactly one.";
    Err(Rejection::Invalid(Diagnostic::error(Code::InvalidConfig, summary).detail(advice).into()))
}

/// Whether a lone JSON file is a configuration, and not the only file of a tree. Only a tree needs a prefix.
fn is_configuration(bytes: &[u8], fields: &Node<'_>, limits: &Limits) -> bool {
    if ["expand", "layers", "gonsul", "git2consul", "include", "exclude"].iter().any(|name| fields.get(name).is_some())
    {
        return false;
    }
    let text = decode_text(bytes).unwrap_or_default();
    let names_format = |root: &Node<'_>| {
        root.get("format").and_then(Node::as_str).is_some_and(|name| Format::VARIANTS.contains(&name))
    };
    fields.get("prefix").is_none()
        || json::parse(&text, limits)
            .is_ok_and(|parsed| names_format(&parsed.root) || consul_export::is_export(&parsed.root))
}

fn wrap_export(root: Node<'_>) -> Node<'_> {
    let at = root.at;
    let entries = Member { name: "entries".into(), at, node: root };
    Node { at, value: Value::Object(vec![format_member(Format::ConsulExport), entries]) }
}

pub(super) fn format_member(format: Format) -> Member<'static> {
    Member::new("format", Value::String(Cow::Borrowed(format.into())))
}

fn take<'a>(members: &mut Vec<Member<'a>>, name: &str) -> Option<Node<'a>> {
    members.iter().position(|member| member.name == name).map(|position| members.remove(position).node)
}

fn read_files(node: Option<Node<'_>>, report: &mut Report<'_>) -> Files {
    let mut files = Files::new();
    let Some(node) = node else { return files };
    let Value::Object(members) = node.value else {
        fields::refuse_as_object(&node, "files", report);
        return files;
    };
    for mut member in members {
        let owner = || format!("the file {}", quoted(&member.name));
        let bytes = match &mut member.node.value {
            Value::String(text) => Some(std::mem::take(text).into_owned().into()),
            Value::Object(_) => Fields::of(&member.node, &owner, &["value", "base64", "sensitive"], report)
                .bytes(&owner, report)
                .map(Bytes::from_owner),
            _ => {
                report.invalid(member.node.at, format!("{} must be a string, or {{\"base64\": …}}", owner()));
                None
            }
        };
        if member.node.get("sensitive").is_some() && bytes.is_some() {
            report.invalid(member.at, format!("{} cannot be marked sensitive; use the workspace's setting", owner()));
        }
        add_file(&mut files, &member.name, bytes.unwrap_or_default(), member.at, report);
    }
    files
}

fn add_file(files: &mut Files, path: &str, bytes: Bytes, at: usize, report: &mut Report<'_>) {
    let problem = match paths::clean(path) {
        Ok(clean) if clean.is_empty() => "has no name",
        Ok(clean) if paths::is_clutter(&clean) => return,
        Ok(clean) => match files.insert(clean, bytes.clone()) {
            Some(earlier) if earlier != bytes => "is given twice, with different contents",
            _ => return,
        },
        Err(problem) => problem,
    };
    report.add_at(at, Diagnostic::error(Code::InvalidPath, format!("the file {} {problem}", quoted(path))));
}

/// A query has only text, so a field's name gives its type. `gonsul.keep_ext=true` sets a field of a preset.
fn add_query_field<'a>(
    members: &mut Vec<Member<'a>>,
    name: &'a str,
    text: &'a str,
    limits: &Limits,
    report: &mut Report<'_>,
) {
    let (outer, inner) = name.split_once('.').filter(|(outer, _)| is_preset(outer)).unwrap_or((name, ""));
    let string = Value::String(text.into());
    let value = match (outer, text) {
        _ if !inner.is_empty() => Value::Object(Vec::new()),
        ("profiles", "") => Value::Array(Vec::new()),
        ("include" | "exclude" | "input_ext" | "var_files" | "layers" | "profiles" | "datacenters", _) => {
            Value::Array(vec![Node { at: 0, value: string }])
        }
        (_, "" | "true") if is_preset(outer) => Value::Object(Vec::new()),
        _ if is_preset(outer) => json::parse(text, limits).map_or(string, |parsed| parsed.root.value),
        (_, "" | "true" | "false") if tree::SWITCHES.contains(&outer) => Value::Bool(text != "false"),
        _ => string,
    };
    let position = members.iter().position(|member| member.name == outer);
    match (position.map(|position| &mut members[position].node.value), value) {
        (None, value) => members.push(Member::new(outer, value)),
        (Some(Value::Array(items)), Value::Array(more)) => items.extend(more),
        (Some(Value::Object(_)), Value::Object(more)) if more.is_empty() => {}
        (Some(_), _) => return report.invalid(0, format!("the field {} is given twice", quoted(outer))),
    }
    let position = position.unwrap_or(members.len() - 1);
    if let (Value::Object(preset), false) = (&mut members[position].node.value, inner.is_empty()) {
        if inner.contains('.') {
            return report.invalid(0, format!("there is no field {}", quoted(name)));
        }
        add_query_field(preset, inner, text, limits, report);
    }
}

fn is_preset(name: &str) -> bool {
    matches!(name, "gonsul" | "git2consul")
}
