//! Variables: a workspace's own, and those given for one plan.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use reqwest::Method;
use serde_json::value::{RawValue, to_raw_value};

use crate::cli::client::arguments::assignment;
use crate::cli::client::failure::Mistakes;
use crate::cli::client::folder::unreadable;
use crate::cli::client::remote::{Options, Remote};
use crate::cli::client::terminal;
use crate::config::terraform::read_variable_file;
use crate::features::configs::json::Graph;
use crate::features::variable_sets::json::SetVariable;
use crate::features::variables::json::Variable;
use crate::http::json::{List, Object, Raw};
use crate::model::{self, Limits, VariableOrigin};

#[derive(clap::Args)]
pub struct Given {
    /// A variable for this plan. It wins over --var-file
    #[arg(long, value_name = "NAME=VALUE")]
    var: Vec<String>,
    /// Variables for this plan, from a .tfvars or .json file. A later file wins
    #[arg(long, value_name = "FILE")]
    var_file: Vec<PathBuf>,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kvplan variable set -w web region eu-west-1
  printf %s \"$PASSWORD\" | kvplan variable set -w web db_password --sensitive")]
pub struct Variables {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the variables, without sensitive values
    List,
    /// Set a variable
    Set(Assignment),
    /// Delete a variable
    Delete { name: String },
}

#[derive(clap::Args)]
pub struct Assignment {
    pub name: String,
    /// Read from standard input if it is left out, without a final newline
    #[arg(allow_negative_numbers = true)]
    value: Option<String>,
    /// Never show its value again
    #[arg(long)]
    sensitive: bool,
    /// Read the value as JSON, not as a string
    #[arg(long)]
    typed: bool,
}

impl Assignment {
    pub fn read(&self) -> Result<SetVariable> {
        ensure!(!self.name.contains('='), "give the name and the value as two arguments, without =");
        let text = self.value.clone().map_or_else(read_value, Ok)?;
        let value = if self.typed { RawValue::from_string(text) } else { to_raw_value(&text) };
        let value = value.map_err(|error| anyhow!("the value is not JSON: {error}"))?;
        Ok(SetVariable {
            value: Some(value),
            sensitive: self.sensitive.then_some(true),
            vault: None,
            kept_elsewhere: false,
        })
    }
}

impl Given {
    pub fn is_empty(&self) -> bool {
        self.var.is_empty() && self.var_file.is_empty()
    }

    pub async fn read(&self) -> Result<Object> {
        let mut variables = Object::default();
        for path in &self.var_file {
            let name = path.display().to_string();
            let bytes = std::fs::read(path).map_err(|error| unreadable(path, error))?;
            let values = tokio::task::spawn_blocking(move || read_variable_file(&name, &bytes, &Limits::DEFAULT));
            for (name, json) in values.await?.map_err(Mistakes)? {
                variables.0.insert(name, RawValue::from_string(json)?);
            }
        }
        for text in &self.var {
            let (name, value) = assignment("--var", text)?;
            variables.0.insert(name.to_owned(), to_raw_value(value)?);
        }
        Ok(variables)
    }
}

pub fn as_variables(values: &Object) -> model::Variables {
    let variable = |json: &Raw| model::Variable { json: json.get().to_owned(), sensitive: false };
    values.0.iter().map(|(name, json)| (name.clone(), variable(json))).collect()
}

/// Each `TF_VAR_name`, by name.
pub fn from_environment() -> model::Variables {
    let variable = |(name, value): (OsString, OsString)| {
        let json = serde_json::Value::from(value.to_str()?).to_string();
        Some((name.to_str()?.strip_prefix("TF_VAR_")?.to_owned(), model::Variable { json, sensitive: false }))
    };
    std::env::vars_os().filter_map(variable).collect()
}

/// The workspace's variables. A sensitive one has no value.
pub async fn of_workspace(remote: &Remote) -> Result<Vec<Variable>> {
    Ok(remote.in_workspace(Method::GET, &["variables"]).all().await?.value.items)
}

/// The variables that `TF_VAR_name` may set in a plan of the workspace's own configuration.
pub async fn open_in_workspace(remote: &Remote, is_speculative: bool) -> Result<Vec<String>> {
    let settings: serde_json::Value = remote.in_workspace(Method::GET, &["settings"]).answer().await?.value;
    if !is_speculative && !settings["source"].is_null() {
        terminal::note("The workspace follows git, so TF_VAR_ variables are passed over.");
        return Ok(Vec::new());
    }
    Ok(remote.in_workspace(Method::GET, &["graph"]).answer::<Graph>().await?.value.open_variables)
}

impl Variables {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        match self.action {
            Action::List => {
                remote.print(&remote.in_workspace(Method::GET, &["variables"]).all().await?, |list: &List<Variable>| {
                    terminal::table(list.items.iter().map(|variable| {
                        let absent = if variable.sensitive { "(sensitive)" } else { "null" };
                        let shown = variable.value.as_ref().map_or(absent, |json| json.get());
                        [variable.name.as_str(), "=", shown, &origin(variable)].map(str::to_owned)
                    }))
                })
            }
            Action::Set(given) => {
                let body = given.read()?;
                let set = remote.in_workspace(Method::PUT, &["variables", &given.name]).json(&body).answer().await?;
                remote.print(&set, |variable: &Variable| format!("Set {}.", variable.name))
            }
            Action::Delete { name } => {
                remote.in_workspace(Method::DELETE, &["variables", &name]).done().await?;
                terminal::note(&format!("Deleted {name}."));
                Ok(())
            }
        }
    }
}

fn origin(Variable { origin, sets, vault, .. }: &Variable) -> String {
    let sets = sets.join(", ");
    match (origin, vault) {
        (VariableOrigin::Workspace, _) if sets.is_empty() => String::new(),
        (VariableOrigin::Workspace, _) => format!("over the set {sets}"),
        (VariableOrigin::Conflict, _) => format!("the sets {sets} differ"),
        (_, Some(reference)) => format!("from the set {sets}, in Vault at {reference}"),
        (_, None) => format!("from the set {sets}"),
    }
}

pub fn read_value() -> Result<String> {
    ensure!(!io::stdin().is_terminal(), "give the value as an argument, or pipe it in");
    let text = io::read_to_string(io::stdin()).map_err(|error| anyhow!("cannot read the value: {error}"))?;
    let value = text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text);
    // An unset shell variable must not blank a password.
    ensure!(!value.is_empty(), "standard input is empty; to set the empty string, give '' as the value");
    Ok(value.to_owned())
}
