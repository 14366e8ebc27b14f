//! Variable sets.

use std::path::PathBuf;

use anyhow::Result;
use reqwest::Method;

use super::variables::Assignment;
use crate::cli::client::folder::read_text;
use crate::cli::client::remote::{Answer, Options, Remote};
use crate::cli::client::terminal;
use crate::features::variable_sets::json::{NewVariableSet, VariableSet};
use crate::http::json::List;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kvplan variable-set set prod prod.json
  printf %s \"$PASSWORD\" | kvplan variable-set value prod mq_password --sensitive")]
pub struct VariableSets {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Save a set
    Set {
        name: String,
        /// JSON with workspaces and variables, or - for standard input
        file: PathBuf,
    },
    /// Set one of a set's variables, and leave the rest
    Value {
        set: String,
        #[command(flatten)]
        given: Assignment,
    },
    /// Look in a set's Vault for new values now
    Check { name: String },
    /// List the sets. --json shows their values
    List,
    /// Delete a set
    Delete { name: String },
}

impl VariableSets {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let request = |method, name: &str| remote.request(method, &["variable-sets", name]);
        match self.action {
            Action::Set { name, file } => {
                print_saved(&remote, request(Method::PUT, &name).json_text(read_text(&file)?).answer().await?)
            }
            Action::Value { set, given } => {
                let value = given.read()?;
                let old: VariableSet = request(Method::GET, &set).answer().await?.value;
                let version = old.version;
                let mut new = NewVariableSet::from(old);
                let is_shown = value.sensitive.is_none();
                if new.variables.insert(given.name.clone(), value).is_none() && is_shown {
                    terminal::note(&format!("The set had no {:?}, so it is new, and is not sensitive.", given.name));
                }
                print_saved(&remote, request(Method::PUT, &set).over(version).json(&new).answer().await?)
            }
            Action::Check { name } => {
                let checked = remote.request(Method::POST, &["variable-sets", &name, "check"]).answer().await?;
                remote.print(&checked, |set: &VariableSet| match set.affected.as_deref().unwrap_or_default() {
                    [] => "No workspace has a new secret to apply.".to_owned(),
                    behind => {
                        format!("These workspaces have a new secret to apply:\n  kvplan apply -w {}", behind.join(","))
                    }
                })
            }
            Action::List => {
                let row = |set: &VariableSet| {
                    let names = Vec::from_iter(set.variables.keys().cloned()).join(", ");
                    let vault = set.vault.as_ref().map(|vault| vault.address.clone()).unwrap_or_default();
                    let sops = if set.has_sops_age_key { "yes" } else { "" };
                    [set.name.clone(), set.workspaces.join(", "), names, vault, sops.to_owned()]
                };
                remote.print(
                    &remote.request(Method::GET, &["variable-sets"]).all().await?,
                    |list: &List<VariableSet>| {
                        let heading = ["NAME", "WORKSPACES", "VARIABLES", "VAULT", "SOPS KEY"];
                        terminal::headed_table(heading, list.items.iter().map(row))
                    },
                )
            }
            Action::Delete { name } => request(Method::DELETE, &name).done().await.map(|()| terminal::note("Deleted.")),
        }
    }
}

fn print_saved(remote: &Remote, saved: Answer<VariableSet>) -> Result<()> {
    remote.print(&saved, |set| match set.affected.as_deref().unwrap_or_default() {
        [] => format!("Saved {}. No workspace uses anything that has changed.", set.name),
        affected => format!("Saved {}. These workspaces have a change to apply: {}.", set.name, affected.join(", ")),
    })
}
