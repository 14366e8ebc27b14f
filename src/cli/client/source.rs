//! Turns a path on the command line into a configuration, and checks it with the server's own code.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;
use strum::VariantNames;

use super::admin::policies;
use super::admin::variables::{Given, as_variables, from_environment};
use super::arguments::assignment;
use super::failure::Mistakes;
use super::folder::{Folder, unreadable};
use super::terminal;
use crate::app::compute::deadline;
use crate::config::{self, Compiled, Margin, Rehearsal, Rejection, Selection, is_terraform_file};
use crate::http;
use crate::model::{Diagnostic, Document, FileSource, Format, Limits, Variables, has_errors};
use crate::planner::text;

/// A server's limits may have been raised, and it is the one to apply them.
const UPLOAD_LIMITS: Limits =
    Limits { body_bytes: 1 << 31, files: 1 << 24, keys: 1 << 30, nesting: 256, module_depth: 128, ..Limits::DEFAULT };

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Reading PATH")]
pub struct ReadOptions {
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
  kvplan validate config --prefix web/ --expand
  kvplan validate envs/prod --policy production.yaml")]
pub struct Validate {
    /// A folder, a JSON file, a tar archive, or - for standard input
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Also check every key against this policy's `values`. It may be given several times
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// Print {"valid", "diagnostics"}
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    variables: Given,
    #[command(flatten)]
    reading: ReadOptions,
}

pub struct Upload {
    /// As the API takes it.
    pub json: String,
    /// Those that `TF_VAR_name` may set. It is empty if the environment has none.
    pub open_variables: Vec<String>,
}

impl Validate {
    pub async fn run(mut self) -> Result<()> {
        let path = std::mem::take(&mut self.path);
        let reading = self.reading;
        let variables = as_variables(&self.variables.read().await?);
        let checked = tokio::task::spawn_blocking(move || {
            let rehearsal = Rehearsal {
                workspace: None,
                variables: &variables,
                fallbacks: &from_environment(),
                limits: &Limits::DEFAULT,
                out_of_time: &deadline(&Limits::DEFAULT),
            };
            let document = reading.read(&path, &rehearsal)?;
            let compiled = config::compile(&document, &Limits::DEFAULT).map_err(Mistakes)?;
            let evaluated = compiled.as_terraform().map(|configuration| configuration.rehearse(&rehearsal));
            let mut found = [&evaluated.unwrap_or_default(), compiled.warnings()].concat();
            if !self.policy.is_empty() && !has_errors(&found) {
                let key_lines = document.key_lines.unwrap_or_default();
                found.extend(policies::check_offline(&self.policy, &compiled, &key_lines, &rehearsal)?);
            }
            ensure!(!has_errors(&found), Mistakes(found));
            anyhow::Ok((document.format, found))
        });
        let verdict = |valid: bool, diagnostics: &[Diagnostic]| {
            let diagnostics: Vec<http::json::Diagnostic> = diagnostics.iter().map(Into::into).collect();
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

impl ReadOptions {
    /// The workspace and the variables may choose its files.
    pub async fn upload(&self, path: &Path, workspace: &str, variables: Variables) -> Result<Upload> {
        let reading = self.clone();
        let path = path.to_owned();
        let workspace = workspace.to_owned();
        // Parsing needs the deep stack of the runtime's threads.
        tokio::task::spawn_blocking(move || {
            let fallbacks = &from_environment();
            let limits = &UPLOAD_LIMITS;
            let out_of_time = &deadline(&Limits::DEFAULT);
            let rehearsal =
                Rehearsal { workspace: Some(&workspace), variables: &variables, fallbacks, limits, out_of_time };
            let document = reading.read(&path, &rehearsal)?;
            let compiled = (document.format == Format::Terraform && !fallbacks.is_empty())
                .then(|| config::compile(&document, limits))
                .transpose()
                .map_err(Mistakes)?;
            let open = compiled.iter().filter_map(Compiled::as_terraform).flat_map(|found| found.open_variables());
            Ok(Upload { open_variables: open.map(str::to_owned).collect(), json: config::to_json(&document) })
        })
        .await?
    }

    fn read(&self, path: &Path, rehearsal: &Rehearsal<'_>) -> Result<Document> {
        let limits = rehearsal.limits;
        if path == Path::new("-") {
            let mut bytes = Vec::new();
            std::io::stdin().read_to_end(&mut bytes)?;
            return self.read_bytes("stdin.json", bytes, limits);
        }
        if path.is_dir() {
            return self.read_folder(path, rehearsal);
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
        self.read_folder(folder, rehearsal)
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

    fn read_folder(&self, path: &Path, rehearsal: &Rehearsal<'_>) -> Result<Document> {
        let mut folder = Folder::new(path);
        let limits = rehearsal.limits;
        let list = |depth| folder.list("", depth).map_err(|failure| Mistakes(failure.into()));
        let has_terraform = |names: Vec<String>| names.iter().any(|name| is_terraform_file(name));
        let is_json = |name: &String| !name.starts_with('.') && name.to_lowercase().ends_with(".json");
        let format = match self.format {
            Some(format @ (Format::Tree | Format::Terraform)) => format,
            None if self.prefix.is_some() => Format::Tree,
            None if has_terraform(list(1)?) || has_terraform(list(usize::MAX)?) => Format::Terraform,
            _ => match &list(1)?.into_iter().filter(is_json).collect::<Vec<_>>()[..] {
                [only] => return self.read(&path.join(only), rehearsal),
                _ => bail!(
                    "{} has neither .tf files nor exactly one JSON file; name a file, or give --prefix to make a key of each",
                    path.display()
                ),
            },
        };
        let given = config::from_files(&self.fields(Some(format))?, Vec::new(), limits).map_err(rejected)?;
        let mut fields: serde_json::Value = serde_json::from_str(&given.fields)?;
        let given_root = fields["root"].as_str().unwrap_or_default().to_owned();
        fields["format"] = format.to_string().into();
        // The files are chosen as from a repository, so one that is not used never leaves the machine.
        loop {
            fields["root"] = format!("{}/{given_root}", folder.root).into();
            let selection = Selection::new(&fields.to_string(), limits).map_err(Mistakes)?;
            let selected = selection.gather(&folder, None, rehearsal, Margin::Folders);
            match folder.widened() {
                Some(wider) if selected.led_outside => folder = wider,
                _ => return Ok(selected.document.map_err(Mistakes)?),
            }
        }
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
        Rejection::BrokenJson { message: problem, .. } | Rejection::Unreadable(problem) => anyhow::anyhow!(problem),
        Rejection::TooLarge(diagnostic) => Mistakes(diagnostic.into()).into(),
        Rejection::Invalid(diagnostics) => Mistakes(diagnostics).into(),
    }
}
