//! Who reads a workspace's keys.

use std::collections::BTreeSet;

use anyhow::Result;
use reqwest::Method;

use crate::cli::client::remote::{Options, Remote};
use crate::cli::client::terminal;
use crate::features::readers::json::{KeyReader, KeyReaders};

const MOST_PATHS_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct Readers {
    /// A key or a folder. Without it, all of the workspace's keys
    path: Option<String>,
    #[command(flatten)]
    options: Options,
}

impl Readers {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let readers = all(&remote, remote.workspace()?, self.path).await?;
        if remote.as_json {
            return terminal::print_json(&serde_json::to_string(&readers)?);
        }
        readers.warnings.iter().for_each(|warning| terminal::note(&format!("Warning: {warning}.")));
        if readers.items.is_empty() {
            return terminal::print("No known reader.");
        }
        let row = |KeyReader { name, instances, paths, possible_paths, blocked_on }: &KeyReader| {
            let instances = instances.map(|count| count.to_string()).unwrap_or_default();
            [name.clone(), instances, first_of(paths), first_of(possible_paths), first_of(blocked_on)]
        };
        let heading = ["READER", "INSTANCES", "READS", "MAY READ", "BLOCKED ON"];
        terminal::print(&terminal::headed_table(heading, readers.items.iter().map(row)))
    }
}

/// Lists the workspace's readers that are blocked now, if there are any.
pub async fn print_blocked(remote: &Remote, workspace: &str) -> Result<()> {
    let mut blocked = all(remote, workspace, None).await?.items;
    blocked.retain(|reader| !reader.blocked_on.is_empty());
    if blocked.is_empty() {
        return Ok(());
    }
    let rows = blocked.iter().map(|reader| [reader.name.clone(), first_of(&reader.blocked_on)]);
    terminal::print(&format!("\n{}", terminal::headed_table(["BLOCKED READER", "NEEDS"], rows)))
}

async fn all(remote: &Remote, workspace: &str, path: Option<String>) -> Result<KeyReaders> {
    let mut items = Vec::new();
    let mut cursor = None;
    loop {
        let request = remote.request(Method::GET, &["workspaces", workspace, "readers"]).query("path", &path);
        let page: KeyReaders = request.query("limit", 1000).query("cursor", cursor).answer().await?.value;
        items.extend(page.items);
        cursor = page.next;
        if cursor.is_none() {
            return Ok(KeyReaders { items, next: None, warnings: page.warnings });
        }
    }
}

fn first_of(paths: &BTreeSet<String>) -> String {
    let shown = Vec::from_iter(paths.iter().take(MOST_PATHS_SHOWN).map(String::as_str)).join(", ");
    if paths.len() > MOST_PATHS_SHOWN { format!("{shown} and more") } else { shown }
}
