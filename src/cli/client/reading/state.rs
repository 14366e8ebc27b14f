//! Reading what is there: drift, outputs, and live keys as a configuration.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail, ensure};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use crate::cli::client::arguments::DetailedExit;
use crate::cli::client::remote::{Options, Remote};
use crate::cli::client::{many, terminal};
use crate::features::drift::routes::DRIFTED_KEYS;
use crate::features::state;
use crate::http::json::Raw;
use crate::model::nearest_name;

#[derive(clap::Args)]
pub struct Drift {
    #[command(flatten)]
    exit: DetailedExit,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kvplan output -w web
  HOST=$(kvplan output -w web db_host --raw)")]
pub struct Output {
    /// Only this one
    name: Option<String>,
    /// Print a string as it is, without quotes or a newline
    #[arg(long, requires = "name", conflicts_with = "json")]
    raw: bool,
    /// Show sensitive values too. It needs admin, and is audited
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kvplan export -w web web/ > web.json
  kvplan export -w web web/ --format terraform --output web")]
pub struct Export {
    /// The whole store if it is left out
    prefix: Option<String>,
    #[arg(long, default_value = "kv", value_parser = ["kv", "terraform"])]
    format: String,
    /// By default the cluster's own
    #[arg(long, value_name = "NAME")]
    datacenter: Option<String>,
    /// Write a new file for kv, or new files in this folder for terraform
    #[arg(short, long, value_name = "PATH", conflicts_with = "json")]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

#[derive(Deserialize)]
struct TerraformExport {
    files: BTreeMap<String, String>,
}

impl Drift {
    pub async fn run(self) -> Result<ExitCode> {
        let remote = self.options.connect()?;
        let wanted = remote.workspace()?;
        if !many::names_several(wanted) {
            let (printed, has_drift) = read_drift(&remote, wanted).await?;
            if remote.as_json {
                terminal::print_json(&printed)?
            } else {
                terminal::print_diff(&printed)?
            }
            return Ok(self.exit.code(has_drift));
        }
        let all = many::matching(&remote, wanted).await?;
        let mut drifted = Vec::new();
        let mut unread = 0;
        for workspace in &all {
            match read_drift(&remote, &workspace.name).await {
                Ok((printed, has_drift)) => drifted.extend(has_drift.then_some((&*workspace.name, printed))),
                Err(error) => {
                    terminal::note(&format!("error: {}: {error}", workspace.name));
                    unread += 1;
                }
            }
        }
        if remote.as_json {
            many::print_json(drifted.iter().map(|(name, json)| (*name, &**json)))?;
        } else {
            let texts: String = drifted.iter().map(|(name, text)| format!("Workspace {name}\n\n{text}\n")).collect();
            terminal::print_diff(&format!("{texts}Drift in {} of {} workspaces.", drifted.len(), all.len() - unread))?;
        }
        ensure!(unread == 0, "the drift of {unread} of the workspaces could not be read");
        Ok(self.exit.code(!drifted.is_empty()))
    }
}

/// What to print, and whether there is drift. One reading gives both, so that they cannot disagree.
async fn read_drift(remote: &Remote, workspace: &str) -> Result<(String, bool)> {
    let request = remote.in_named(Method::GET, workspace, &["drift"]);
    if remote.as_json {
        let changes = request.all::<Raw>().await?;
        return Ok((changes.json, !changes.value.items.is_empty()));
    }
    let reply = request.text_with_headers().await?;
    Ok((reply.text, reply.headers.get(DRIFTED_KEYS).is_none_or(|count| count != "0")))
}

impl Output {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let request = remote.in_workspace(Method::GET, &["outputs"]).query("reveal", self.reveal);
        let outputs = request.answer::<BTreeMap<String, state::json::Output>>().await?;
        let Some(name) = self.name else {
            return remote.print(&outputs, |outputs| {
                terminal::table(outputs.iter().map(|(name, output)| {
                    [name.as_str(), "=", output.value.as_ref().map_or("(sensitive)", |json| json.get())]
                        .map(str::to_owned)
                }))
            });
        };
        let Some(output) = outputs.value.get(&name) else {
            let near = nearest_name(&name, outputs.value.keys().map(String::as_str));
            bail!(
                "there is no output {name:?}{}",
                near.map(|near| format!("; did you mean {near:?}?")).unwrap_or_default()
            );
        };
        if remote.as_json {
            return terminal::print_json(&serde_json::to_string(output)?);
        }
        let json =
            output.value.as_ref().ok_or_else(|| anyhow!("the output {name:?} is sensitive; give --reveal"))?.get();
        match serde_json::from_str::<String>(json) {
            Ok(text) if self.raw => terminal::print_data(&text),
            _ => terminal::print_json(json),
        }
    }
}

impl Export {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let request = remote.in_workspace(Method::GET, &["export"]).query("prefix", self.prefix);
        let request = request.query("format", &self.format).query("datacenter", self.datacenter);
        if remote.as_json || self.format == "kv" {
            let json = serde_json::to_string_pretty(&request.answer::<Value>().await?.value)?;
            return match self.output {
                Some(path) => write_new(&path, &(json + "\n")),
                None => terminal::print_json(&json),
            };
        }
        let files = request.answer::<TerraformExport>().await?.value.files;
        let Some(folder) = self.output else {
            return terminal::print_data(&files.into_values().collect::<Vec<_>>().join("\n"));
        };
        for name in files.keys() {
            ensure!(Path::new(name).file_name() == Some(name.as_ref()), "the server named a file {name:?}");
            ensure!(!folder.join(name).exists(), "{} exists already", folder.join(name).display());
        }
        fs::create_dir_all(&folder).map_err(|error| anyhow!("cannot make {}: {error}", folder.display()))?;
        files.iter().try_for_each(|(name, text)| write_new(&folder.join(name), text))
    }
}

fn write_new(path: &Path, text: &str) -> Result<()> {
    let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| anyhow!("cannot write {}: {error}", path.display()))?;
    terminal::note(&format!("Wrote {}.", path.display()));
    Ok(())
}
