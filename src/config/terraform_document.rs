//! The terraform format as a document: the fields that people write, and those that say how its files were picked.

use serde_json::json;

use super::data::Node;
use super::fields::{Fields, stored_fields};
use super::paths;
use super::report::Report;
use super::terraform::{self, Configuration, Margin, ModuleFetcher, Options, Picked, Rehearsal, Sent};
use crate::model::{Code, Diagnostic, Document, Files, Limits};

const FIELDS: &[&str] = &["root", "var_files", "files", "partial", "modules", "source_variables"];
/// kvplan writes these.
pub const PICKED_FIELDS: [&str; 3] = ["partial", "modules", "source_variables"];

pub fn options(fields: &Node<'_>, report: &mut Report<'_>) -> Options {
    let fields = Fields::of(fields, &|| "the terraform format".to_owned(), FIELDS, report);
    Options {
        root: fields.path("root", report).unwrap_or_default(),
        var_files: fields.texts("var_files", report).unwrap_or_default().into_iter().map(str::to_owned).collect(),
        modules: fields.parsed("modules", report).unwrap_or_default(),
        source_variables: fields.parsed("source_variables", report).unwrap_or_default(),
    }
}

pub fn compile(document: &Document, limits: &Limits) -> Result<Configuration, Vec<Diagnostic>> {
    let (options, sent) = read(document, limits)?;
    Configuration::load(&options, sent, limits)
}

/// Chooses the sources of an upload's modules anew, and fetches those from git. Its own files stay as they are.
pub fn resolve_modules(
    document: &Document,
    rehearsal: &Rehearsal<'_>,
    fetcher: &dyn ModuleFetcher,
) -> Result<Document, Vec<Diagnostic>> {
    let (options, mut sent) = read(document, rehearsal.limits)?;
    sent.drop_fetched();
    let mut picked = terraform::gather(&options, &sent.files, Some(fetcher), rehearsal, Margin::Folders).result?;
    sent.add_fetched(picked.sent);
    picked.sent = sent;
    rehearsal.limits.check_files(&picked.sent.files)?;
    Ok(with_picked(&document.fields, picked))
}

/// Whether two documents are equal, but perhaps for the commits that their modules' files were found in.
pub fn is_equal_but_for_commits(one: &Document, other: &Document) -> bool {
    let rest = |document: &Document| {
        let mut fields: serde_json::Value = serde_json::from_str(&document.fields).ok()?;
        fields.as_object_mut()?.remove("modules").map(|_| fields)
    };
    one.files == other.files && rest(one).is_some_and(|fields| Some(fields) == rest(other))
}

/// `fields` is in canonical form, as the result's are.
pub fn with_picked(fields: &str, Picked { sent, modules, source_variables }: Picked) -> Document {
    let mut fields: serde_json::Map<String, serde_json::Value> = serde_json::from_str(fields).unwrap_or_default();
    let modules = Some(modules).filter(|modules| !modules.is_empty());
    let source_variables = Some(source_variables).filter(|variables| !variables.is_empty());
    fields.extend(PICKED_FIELDS.map(str::to_owned).into_iter().zip([
        json!(sent.partial),
        json!(modules),
        json!(source_variables),
    ]));
    fields.retain(|_, value| !value.is_null());
    let mut fields = serde_json::Value::Object(fields);
    fields.sort_all_objects();
    Document { format: crate::model::Format::Terraform, fields: fields.to_string(), files: sent.files, key_lines: None }
}

fn read(document: &Document, limits: &Limits) -> Result<(Options, Sent), Vec<Diagnostic>> {
    let fields = stored_fields(document, limits)?;
    let mut report = Report::default();
    let options = options(&fields, &mut report);
    let partial = Fields::of_any(&fields).parsed("partial", &mut report);
    report.finish()?;
    check_root(&options.root, &document.files)?;
    Ok((options, Sent { files: document.files.clone(), partial }))
}

/// A root without Terraform files is a mistake, and never a wish to delete everything.
fn check_root(root: &str, files: &Files) -> Result<(), Diagnostic> {
    let sources = || files.keys().filter(|path| terraform::is_terraform_file(path));
    if sources().any(|path| paths::is_directly_in(path, root)) {
        return Ok(());
    }
    let advice = match sources().min_by_key(|path| path.len()) {
        Some(path) => format!("There is {path:?}. Set root to the folder of the root module."),
        None => "To delete the keys, make a destroy plan.".to_owned(),
    };
    let summary = format!("{} has no .tf files", paths::describe_root(root));
    Err(Diagnostic::error(Code::InvalidConfig, summary).detail(advice))
}
