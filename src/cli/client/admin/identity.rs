//! Groups and CI issuers.

use std::path::PathBuf;

use anyhow::Result;
use reqwest::Method;

use super::tokens::{read_grant, written};
use crate::cli::client::folder::read_text;
use crate::cli::client::remote::Options;
use crate::cli::client::terminal;
use crate::features::groups::json::{Group, NewGroup};
use crate::features::issuers::json::Issuer;
use crate::http::json::List;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  kvplan group set web-team --grant viewer --grant 'approver:web-*'")]
pub struct Groups {
    #[command(subcommand)]
    action: GroupAction,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum GroupAction {
    /// Give a group these grants, in place of those that it has
    Set {
        /// As the provider sends it, or user:SUBJECT for one person
        name: String,
        /// A role on every workspace, or on those that match
        #[arg(long, required = true, value_name = "ROLE[:GLOB]")]
        grant: Vec<String>,
    },
    /// List the groups
    List,
    /// Take all of a group's grants away
    Delete { name: String },
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  kvplan issuer set github github.json")]
pub struct Issuers {
    #[command(subcommand)]
    action: IssuerAction,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum IssuerAction {
    /// Save an issuer
    Set {
        name: String,
        /// JSON with issuer, audience and trusts
        file: PathBuf,
    },
    /// List the issuers. --json shows their trusts
    List,
    /// Delete an issuer, and end its jobs' tokens
    Delete { name: String },
}

impl Groups {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let row = |group: &Group| [group.name.clone(), written(&group.grants)];
        match self.action {
            GroupAction::Set { name, grant } => {
                let group = NewGroup { grants: grant.iter().map(|text| read_grant(text)).collect::<Result<_>>()? };
                let saved = remote.request(Method::PUT, &["groups", &name]).json(&group).answer().await?;
                remote.print(&saved, |group| terminal::table([row(group)]))
            }
            GroupAction::List => {
                let all = remote.request(Method::GET, &["groups"]).all().await?;
                remote.print(&all, |list: &List<Group>| {
                    terminal::headed_table(["NAME", "GRANTS"], list.items.iter().map(row))
                })
            }
            GroupAction::Delete { name } => {
                remote.request(Method::DELETE, &["groups", &name]).done().await.map(|()| terminal::note("Deleted."))
            }
        }
    }
}

impl Issuers {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let row = |saved: &Issuer| {
            [saved.name.clone(), saved.issuer.clone(), saved.audience.clone(), saved.trusts.len().to_string()]
        };
        let heading = ["NAME", "ISSUER", "AUDIENCE", "TRUSTS"];
        match self.action {
            IssuerAction::Set { name, file } => {
                let saved =
                    remote.request(Method::PUT, &["issuers", &name]).json_text(read_text(&file)?).answer().await?;
                remote.print(&saved, |issuer| terminal::headed_table(heading, [row(issuer)].into_iter()))
            }
            IssuerAction::List => {
                let all = remote.request(Method::GET, &["issuers"]).all().await?;
                remote
                    .print(&all, |list: &List<Issuer>| terminal::headed_table(heading, list.items.iter().map(row)))?;
                for warning in all.value.items.iter().flat_map(|issuer| &issuer.warnings) {
                    terminal::note(&format!("Warning: {warning}."));
                }
                Ok(())
            }
            IssuerAction::Delete { name } => {
                remote.request(Method::DELETE, &["issuers", &name]).done().await.map(|()| terminal::note("Deleted."))
            }
        }
    }
}
