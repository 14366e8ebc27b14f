//! Turns a path on the command line into a configuration, and checks it with the server's own code.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;
use strum::VariantNames;

use super::folder::{Listing, unreadable};
use super::{assignment, terminal};
use crate::api::wire::{self, Object, raw};
use crate::config::{self, Rejection, Selection, is_terraform_file};
use crate::model::{Diagnostic, Document, Format, Limits};
use crate::planner::text;

/// A server's limits may have been raised, and it is the one to apply them.
const UPLOAD_LIMITS: Limits =
    Limits { body_bytes: 1 << 31, files: 1 << 24, keys: 1 << 30, nesting: 256, module_depth: 128, ..Limits::DEFAULT };

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Reading PATH")]
pub struct Reading {
    /// Detected if it is left out
    #[arg(long, requires = "path", value_parser = PossibleValuesParser::new(Format::VARIANTS).try_map(|name| name.parse::<Format>()))]
    format: Option<Format>,
    /// Where a tree's files go, or what a Consul export owns
    #[arg(long, requires = "path")]
    prefix: Option<String>,
    /// Make a key of each leaf in a tree's JSON, YAML, TOML and properties files
    #[arg(long, requires = "path")]
    expand: bool,
    /// Take only these of a tree's files
    #[arg(long, requires = "path", value_name = "GLOB")]
    include: Vec<String>,
    /// Leave out these of a tree's files
    #[arg(long, requires = "path", value_name = "GLOB")]
    exclude: Vec<String>,
    /// Any other field of the format, such as datacenter=dc2 or gonsul.expand_json=true
    #[arg(long, requires = "path", value_name = "NAME=VALUE")]
    field: Vec<String>,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kvplan validate envs/prod
  kvplan validate config --prefix web/ --expand")]
pub struct Validate {
    /// A folder, a JSON file, a tar archive, or - for standard input
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Print {"valid", "diagnostics"}
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Debug, thiserror::Error)]
#[error("the configuration is invalid")]
pub struct Mistakes(pub Vec<Diagnostic>);

impl Validate {
    pub async fn run(mut self) -> Result<()> {
        let (path, reading) = (std::mem::take(&mut self.path), self.reading);
        let checked = tokio::task::spawn_blocking(move || {
            let document = reading.read(&path, &Limits::DEFAULT)?;
            let compiled = config::compile(&document, &Limits::DEFAULT).map_err(Mistakes)?;
            anyhow::Ok((document.format, compiled.warnings().to_vec()))
        });
        let verdict = |valid: bool, diagnostics: &[Diagnostic]| {
            let diagnostics: Vec<wire::Diagnostic> = diagnostics.iter().map(Into::into).collect();
            terminal::print_json(&json!({"valid": valid, "diagnostics": diagnostics}).to_string())
        };
        match checked.await? {
            Ok((_, warnings)) if self.json => verdict(true, &warnings),
            Ok((format, warnings)) => {
                terminal::print_diff(&format!("{}The {format} configuration is valid.", text::diagnostics(&warnings)))
            }
            Err(error) => {
                if let (true, Some(Mistakes(diagnostics))) = (self.json, error.downcast_ref()) {
                    verdict(false, diagnostics)?;
                }
                Err(error)
            }
        }
    }
}

impl Reading {
    /// The configuration as the JSON that the API takes.
    pub async fn upload(&self, path: &Path) -> Result<String> {
        let (reading, path) = (self.clone(), path.to_owned());
        // Parsing needs the deep stack of the runtime's threads.
        tokio::task::spawn_blocking(move || Ok(config::to_json(&reading.read(&path, &UPLOAD_LIMITS)?))).await?
    }

    fn read(&self, path: &Path, limits: &Limits) -> Result<Document> {
        if path == Path::new("-") {
            let mut bytes = Vec::new();
            std::io::stdin().read_to_end(&mut bytes)?;
            return self.read_bytes("stdin.json", bytes, limits);
        }
        if path.is_dir() {
            return self.read_folder(path, limits);
        }
        let bytes = std::fs::read(path).map_err(|error| unreadable(path, error))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if !is_terraform_file(&name) {
            return self.read_bytes(&name, bytes, limits);
        }
        // A plan of one file would delete what the module's other files declare.
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let is_sibling = |entry: &std::fs::DirEntry| is_terraform_file(&entry.file_name().to_string_lossy());
        let siblings = folder.read_dir().map_err(|error| unreadable(folder, error))?.flatten().filter(is_sibling);
        ensure!(siblings.count() == 1, "{name} is only a part of a module; name its folder, {}", folder.display());
        self.read_folder(folder, limits)
    }

    fn read_bytes(&self, name: &str, bytes: Vec<u8>, limits: &Limits) -> Result<Document> {
        let mut fields = self.fields(self.format)?;
        if config::is_archive(&bytes) {
            let files = config::unpack(&bytes, limits).map_err(rejected)?;
            return config::from_files(&fields, files, limits).map_err(rejected);
        }
        ensure!(!bytes.trim_ascii().is_empty(), "{name} is empty");
        let is_json = bytes.iter().find(|byte| byte.is_ascii_graphic()).is_some_and(|first| b"{[".contains(first));
        ensure!(
            is_json || name.to_lowercase().ends_with(".json"),
            "{name} is not a JSON configuration or an archive; to make keys of files, name their folder and give --prefix"
        );
        fields.push(("root".to_owned(), name.to_owned()));
        config::from_files(&fields, vec![(name.to_owned(), bytes.into())], limits).map_err(rejected)
    }

    fn read_folder(&self, folder: &Path, limits: &Limits) -> Result<Document> {
        let listing = Listing::of_folder(folder)?;
        let is_json =
            |name: &&str| !name.contains('/') && !name.starts_with('.') && name.to_lowercase().ends_with(".json");
        let (format, listing) = match self.format {
            Some(Format::Tree) => (Format::Tree, listing),
            None if self.prefix.is_some() => (Format::Tree, listing),
            Some(Format::Terraform) => (Format::Terraform, Listing::of_module(folder)?),
            None if listing.names().any(is_terraform_file) => (Format::Terraform, Listing::of_module(folder)?),
            _ => match listing.names().filter(is_json).collect::<Vec<_>>()[..] {
                [only] => return self.read(&folder.join(only), limits),
                _ => bail!(
                    "{} has neither .tf files nor exactly one JSON file; name a file, or give --prefix to make a key of each",
                    folder.display()
                ),
            },
        };
        // The files are chosen as from a repository, so one that is not used never leaves the machine.
        let mut fields = self.fields(Some(format))?;
        fields.extend((!listing.root.is_empty()).then(|| ("root".to_owned(), listing.root.clone())));
        let mut fields: Object =
            serde_json::from_str(&config::from_files(&fields, Vec::new(), limits).map_err(rejected)?.fields)?;
        fields.0.insert("format".to_owned(), raw(&format!("\"{format}\"")));
        let selection = Selection::new(&serde_json::to_string(&fields)?, limits).map_err(Mistakes)?;
        let mut files = listing.read(|name| selection.needs_first(name))?;
        files.extend(listing.read(selection.needs_too(&files, limits))?);
        Ok(selection.document(files, limits).map_err(Mistakes)?)
    }

    /// As the query of an upload has them.
    fn fields(&self, format: Option<Format>) -> Result<Vec<(String, String)>> {
        let mut fields: Vec<(&str, &str)> = Vec::new();
        fields.extend(format.map(|format| ("format", format.into())));
        fields.extend(self.prefix.as_deref().map(|prefix| ("prefix", prefix)));
        fields.extend(self.expand.then_some(("expand", "true")));
        fields.extend(self.include.iter().map(|glob| ("include", glob.as_str())));
        fields.extend(self.exclude.iter().map(|glob| ("exclude", glob.as_str())));
        for field in &self.field {
            fields.push(assignment("--field", field)?);
        }
        Ok(fields.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }
}

fn rejected(rejection: Rejection) -> anyhow::Error {
    match rejection {
        Rejection::Unreadable(problem) => anyhow::anyhow!(problem),
        Rejection::TooLarge(diagnostic) => Mistakes(diagnostic.into()).into(),
        Rejection::Invalid(diagnostics) => Mistakes(diagnostics).into(),
    }
}
