//! Picks a configuration's files out of a repository, in two steps, so that a large one is never loaded whole.

use super::compiled::{load_terraform, terraform_root};
use super::data::{Member, Node, Value, json};
use super::fields::Fields;
use super::flat::Location;
use super::report::Report;
use super::{Rejection, paths, terraform, tree, upload};
use crate::model::{Code, Diagnostic, Document, Files, Format, Limits};

pub struct Selection {
    fields_json: String,
    kind: Kind,
}

enum Kind {
    JsonFile { root: String },
    Tree(Box<tree::Options>),
    Terraform { root: String },
}

impl Selection {
    /// `fields_json` is an object with `format`, and optionally `root` and the format's own fields.
    pub fn new(fields_json: &str, limits: &Limits) -> Result<Self, Vec<Diagnostic>> {
        let mut report = Report::default();
        let mut members = parse(fields_json, limits)?;
        let format = members.iter().find(|member| member.name == "format").map(|member| &member.node);
        let Some(format) = upload::read_format(format, &mut report) else {
            return Err(report.into_diagnostics());
        };
        if members.iter().any(|member| member.name == "files") {
            report.invalid(0, "a source takes its files from the repository, so it has no field \"files\"");
        }
        members.retain(|member| member.name != "format" && member.name != "files");
        let node = Node { at: 0, value: Value::Object(members) };
        let kind = match format {
            Format::Tree => Kind::Tree(Box::new(tree::Options::read(&node, limits, &mut report))),
            Format::Terraform => Kind::Terraform { root: terraform_root(&node, &mut report) },
            Format::Kv | Format::ConsulExport => {
                let known = ["root", "datacenter", "namespace", "partition", "prefix"];
                let known = if format == Format::Kv { &known[..4] } else { &known };
                let fields = Fields::of(&node, &|| format!("a source in the {format} format"), known, &mut report);
                Location::read(fields, &mut report);
                fields.text("prefix", &mut report);
                Kind::JsonFile { root: fields.path("root", &mut report).unwrap_or_default() }
            }
        };
        report.finish()?;
        Ok(Self { fields_json: fields_json.to_owned(), kind })
    }

    /// Whether the file at `path` is needed, or is needed to tell which others are.
    pub fn needs_first(&self, path: &str) -> bool {
        !paths::is_clutter(path)
            && match &self.kind {
                Kind::JsonFile { root } => upload::is_json_file_at(path, root),
                Kind::Tree(options) => options.uses(path),
                Kind::Terraform { .. } => terraform::is_source_file(path),
            }
    }

    /// Given the files of the first step, tells which are needed besides them.
    pub fn needs_too<'a>(&'a self, first: &Files, limits: &Limits) -> impl Fn(&str) -> bool + Send + Sync + use<'a> {
        let configuration = match &self.kind {
            Kind::Terraform { root } => load_terraform(root, first, limits).ok(),
            Kind::JsonFile { .. } | Kind::Tree(_) => None,
        };
        move |path| {
            let is_used = configuration.as_ref().is_some_and(|configuration| configuration.may_use(path));
            is_used && !self.needs_first(path) && !paths::is_clutter(path)
        }
    }

    /// The document for the files of both steps. It keeps only those in use, so another's change leaves it equal.
    pub fn document(&self, mut files: Files, limits: &Limits) -> Result<Document, Vec<Diagnostic>> {
        files.retain(|path, _| !paths::is_clutter(path));
        if let Kind::Terraform { root } = &self.kind {
            let configuration = load_terraform(root, &files, limits)?;
            files.retain(|path, _| configuration.may_use(path));
        } else {
            files.retain(|path, _| self.needs_first(path));
        }
        if let Kind::Tree(options) = &self.kind {
            options.require_files(&files)?;
        }
        upload::assemble(parse(&self.fields_json, limits)?, files, limits).map_err(|rejection| match rejection {
            Rejection::Unreadable(problem) => Diagnostic::error(Code::Syntax, problem).into(),
            Rejection::TooLarge(diagnostic) => diagnostic.into(),
            Rejection::Invalid(diagnostics) => diagnostics,
        })
    }
}

fn parse<'a>(fields_json: &'a str, limits: &Limits) -> Result<Vec<Member<'a>>, Vec<Diagnostic>> {
    let mut report = Report::default();
    let mut members = Vec::new();
    match json::parse(fields_json, limits) {
        Ok(parsed) => {
            report.refuse_repeats(&parsed);
            match parsed.root.value {
                Value::Object(found) => members = found,
                _ => report.invalid(0, "a source must be an object"),
            }
        }
        Err(broken) => report.broken("JSON", broken, limits),
    }
    report.finish()?;
    Ok(members)
}
