//! Picks a configuration's files out of a repository or a folder, so that a large one is never loaded whole.

use crate::config::data::{Member, Node, Value, json};
use crate::config::fields::Fields;
use crate::config::flat::Location;
use crate::config::report::Report;
use crate::config::terraform::{self, Margin, ModuleFetcher, Rehearsal};
use crate::config::terraform_document::{self, PICKED_FIELDS};
use crate::config::{Rejection, paths, tree, upload};
use crate::model::{Code, Diagnostic, Document, FileKind, FileSource, Files, Format, Limits};

pub struct Selection {
    fields_json: String,
    kind: Kind,
}

pub struct Selected {
    pub document: Result<Document, Vec<Diagnostic>>,
    /// A path led above the top of the source.
    pub led_outside: bool,
}

enum Kind {
    JsonFile { root: String },
    Tree(Box<tree::Options>),
    Terraform(terraform::Options),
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
        let is_written_by_kvplan =
            |member: &&Member<'_>| member.name == "files" || PICKED_FIELDS.contains(&&*member.name);
        for Member { name, .. } in members.iter().filter(is_written_by_kvplan) {
            report.invalid(0, format!("a source takes its files from the repository, so it has no field {name:?}"));
        }
        members.retain(|member| member.name != "format" && member.name != "files");
        let node = Node { at: 0, value: Value::Object(members) };
        let kind = match format {
            Format::Tree => Kind::Tree(Box::new(tree::Options::read(&node, limits, &mut report))),
            Format::Terraform => Kind::Terraform(terraform_document::options(&node, &mut report)),
            Format::Kv | Format::ConsulExport => {
                let known = ["root", "datacenter", "datacenters", "namespace", "partition", "prefix"];
                let known = if format == Format::Kv { &known[..5] } else { &known };
                let fields = Fields::of(&node, &|| format!("a source in the {format} format"), known, &mut report);
                Location::read(fields, &mut report);
                fields.text("prefix", &mut report);
                Kind::JsonFile { root: fields.path("root", &mut report).unwrap_or_default() }
            }
        };
        report.finish()?;
        Ok(Self { fields_json: fields_json.to_owned(), kind })
    }

    /// The document of the files in use, so a change to any other leaves it equal.
    pub fn gather(
        &self,
        source: &dyn FileSource,
        fetcher: Option<&dyn ModuleFetcher>,
        rehearsal: &Rehearsal<'_>,
        margin: Margin,
    ) -> Selected {
        let assemble = |files: Result<Files, Diagnostic>| self.assemble(files?, rehearsal.limits);
        let (document, led_outside) = match &self.kind {
            Kind::JsonFile { root } => (assemble(json_files(source, root)), false),
            Kind::Tree(options) => (assemble(options.gather(source)), options.leads_outside()),
            Kind::Terraform(options) => {
                let gathered = terraform::gather(options, source, fetcher, rehearsal, margin);
                let with_fields =
                    |picked| Ok(terraform_document::with_picked(&assemble(Ok(Files::new()))?.fields, picked));
                (gathered.result.and_then(with_fields), gathered.led_outside)
            }
        };
        Selected { document, led_outside }
    }

    fn assemble(&self, files: Files, limits: &Limits) -> Result<Document, Vec<Diagnostic>> {
        upload::assemble(parse(&self.fields_json, limits)?, files, limits).map_err(|rejection| match rejection {
            Rejection::BrokenJson { message: problem, .. } | Rejection::Unreadable(problem) => {
                Diagnostic::error(Code::Syntax, problem).into()
            }
            Rejection::TooLarge(diagnostic) => diagnostic.into(),
            Rejection::Invalid(diagnostics) => diagnostics,
        })
    }
}

fn json_files(source: &dyn FileSource, root: &str) -> Result<Files, Diagnostic> {
    match source.kind(root)? {
        Some(FileKind::File) if !paths::is_clutter(root) => source.read(&[root]),
        _ => source.take(root, 1, &|path| upload::is_json_file_at(path, root) && !paths::is_clutter(path)),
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
