//! Sources of readers.

use std::path::PathBuf;

use anyhow::Result;
use reqwest::Method;
use serde::Deserialize;

use crate::cli::client::folder::read_text;
use crate::cli::client::remote::Options;
use crate::cli::client::terminal;
use crate::http::json::List;

const HEADING: [&str; 6] = ["NAME", "KIND", "CLUSTER", "DATACENTER", "READERS", "PROBLEM"];

#[derive(clap::Args)]
#[command(after_help = "Example:\n  kvplan reader-source set prod nomad.json")]
pub struct ReaderSources {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Save a source. One that does not answer is saved too
    Set {
        name: String,
        /// JSON with kind and that kind's fields, or - for standard input
        file: PathBuf,
    },
    /// List the sources, and say which do not answer. --json shows their fields
    List,
    /// Delete a source. Plans no longer heed its readers
    Delete { name: String },
}

/// The fields that a source of any kind has.
#[derive(Deserialize)]
struct Source {
    name: String,
    kind: String,
    cluster: String,
    datacenter: Option<String>,
    readers: usize,
    problem: Option<String>,
}

impl ReaderSources {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        match self.action {
            Action::Set { name, file } => {
                let request = remote.request(Method::PUT, &["readers", &name]).json_text(read_text(&file)?);
                remote.print(&request.answer().await?, |saved| table(std::slice::from_ref(saved)))
            }
            Action::List => {
                let all = remote.request(Method::GET, &["readers"]).all().await?;
                remote.print(&all, |list: &List<Source>| table(&list.items))
            }
            Action::Delete { name } => {
                remote.request(Method::DELETE, &["readers", &name]).done().await.map(|()| terminal::note("Deleted."))
            }
        }
    }
}

fn table(sources: &[Source]) -> String {
    let row = |Source { name, kind, cluster, datacenter, readers, problem }: &Source| {
        let datacenter = datacenter.clone().unwrap_or_default();
        let problem = problem.clone().unwrap_or_default();
        [name.clone(), kind.clone(), cluster.clone(), datacenter, readers.to_string(), problem]
    };
    terminal::headed_table(HEADING, sources.iter().map(row))
}
