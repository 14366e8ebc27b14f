//! Policies, on the server and in files.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use reqwest::Method;

use crate::cli::client::folder::unreadable;
use crate::cli::client::remote::Options;
use crate::cli::client::terminal;
use crate::config::{Compiled, Foreseen, Rehearsal};
use crate::domain::policy::Policy as NewPolicy;
use crate::features::policies::json::{Policy, PolicyTest, TestedWorkspace};
use crate::features::policies::trial::why_nothing_was_checked;
use crate::http::json::List;
use crate::model::{Code, Diagnostic, Key, KeyLines};
use crate::planner::text;
use crate::policy::{self, Bounds, Checked, Places};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  kvplan policy test production.yaml\n  kvplan policy set production production.yaml"
)]
pub struct Policies {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Save a policy. It holds at once, also for the plans that are open
    Set {
        name: String,
        /// JSON or YAML
        file: PathBuf,
    },
    /// Say which applied keys would break a policy, and save nothing
    Test {
        /// JSON or YAML
        file: PathBuf,
    },
    /// List the policies that cover your workspaces
    List,
    /// Print a policy, as `set` takes it
    Show { name: String },
    /// Delete a policy
    Delete { name: String },
}

impl Policies {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        let heading = ["NAME", "WORKSPACES", "VALUES", "RULES", "APPROVALS", "FREEZES"];
        let row = |Policy { name, workspaces, values, rules, approvals, freezes, .. }: &Policy| {
            let [values, rules, approvals] = [values.len(), rules.len(), approvals.len()].map(|it| it.to_string());
            let freezes = Vec::from_iter(freezes.iter().map(ToString::to_string)).join("; ");
            [name.clone(), workspaces.join(" "), values, rules, approvals, freezes]
        };
        match self.action {
            Action::Set { name, file } => {
                let saved = remote.request(Method::PUT, &["policies", &name]).json(&read(&file)?).answer().await?;
                remote.print(&saved, |saved| terminal::headed_table(heading, [row(saved)].into_iter()))
            }
            Action::Test { file } => {
                let request = remote.request(Method::POST, &["policies", &name_of(&file), "test"]);
                let policy = read(&file)?;
                let test = request.json(&policy).answer().await?;
                remote.print(&test, |test| in_words(&policy, test))?;
                ensure!(test.value.workspaces.iter().all(|it| it.errors == 0), "some applied keys break the policy");
                Ok(())
            }
            Action::List => {
                let all = remote.request(Method::GET, &["policies"]).all().await?;
                remote.print(&all, |list: &List<Policy>| terminal::headed_table(heading, list.items.iter().map(row)))
            }
            Action::Show { name } => {
                let found = remote.request(Method::GET, &["policies", &name]).answer::<Policy>().await?;
                let json =
                    if remote.as_json { found.json } else { serde_json::to_string_pretty(&found.value.definition())? };
                terminal::print_json(&json)
            }
            Action::Delete { name } => {
                remote.request(Method::DELETE, &["policies", &name]).done().await.map(|()| terminal::note("Deleted."))
            }
        }
    }
}

/// What the `values` of these policies make of all the keys that can be told without a server.
pub fn check_offline(
    files: &[PathBuf],
    config: &Compiled,
    key_lines: &KeyLines,
    rehearsal: &Rehearsal<'_>,
) -> Result<Vec<Diagnostic>> {
    let compile = |file: &PathBuf| {
        let compiled = policy::compile(&name_of(file), &read(file)?, rehearsal.limits);
        compiled.map_err(|mistake| anyhow!("{}: {mistake}", file.display()))
    };
    let policies = files.iter().map(compile).collect::<Result<Vec<_>>>()?;
    let Foreseen { mut resources, unknown, .. } = match config.foresee(rehearsal) {
        Ok(foreseen) => foreseen,
        Err(errors) => return Ok(errors),
    };
    key_lines.mark(&mut resources);
    let keys = resources.iter().flat_map(|resource| resource.keys.iter().map(|key| (resource.key(key), key)));
    let (keys, places): (Vec<_>, _) = (keys.collect(), Places::new(&resources));
    let bounds = Bounds { limits: rehearsal.limits, out_of_time: rehearsal.out_of_time };
    let mut found = Vec::new();
    for (file, policy) in files.iter().zip(&policies) {
        let values = keys.iter().map(|(key, it)| Checked { key, content: &it.content, sensitive: it.sensitive });
        let (_, breaches) = policy.check_values(values, &|key: &Key| places.of(key), bounds);
        found.extend(breaches.into_diagnostics(&name_of(file)));
    }
    found.extend(unknown.iter().map(|name| {
        Diagnostic::warning(Code::KeysNotChecked, format!("{name} was not checked against the policy"))
            .detail("It depends on Consul, another resource, a SOPS key, or a variable that has no value here.")
    }));
    Ok(found)
}

fn read(file: &Path) -> Result<NewPolicy> {
    let bytes = std::fs::read(file).map_err(|error| unreadable(file, error))?;
    policy::read_policy(&bytes).map_err(|why| anyhow!("{}: {why}", file.display()))
}

/// What messages call a policy that is not saved.
fn name_of(file: &Path) -> String {
    let stem =
        file.file_stem().unwrap_or_default().to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("{:.100}", Some(stem.trim_matches('-')).filter(|name| !name.is_empty()).unwrap_or("policy"))
}

fn in_words(policy: &NewPolicy, PolicyTest { workspaces }: &PolicyTest) -> String {
    let checked = workspaces.iter().map(|tested| tested.checked).sum();
    if let Some(why) = why_nothing_was_checked(policy, workspaces.len(), checked) {
        return why;
    }
    let mut out = String::new();
    for tested in workspaces.iter().filter(|tested| !tested.diagnostics.is_empty()) {
        let diagnostics: Vec<Diagnostic> = tested.diagnostics.iter().cloned().map(Into::into).collect();
        out += &format!("Workspace {}\n\n{}", tested.name, text::diagnostics(&diagnostics));
    }
    let row = |TestedWorkspace { name, checked, errors, warnings, .. }: &TestedWorkspace| {
        [name.clone(), checked.to_string(), errors.to_string(), warnings.to_string()]
    };
    out + &terminal::headed_table(["WORKSPACE", "KEYS CHECKED", "ERRORS", "WARNINGS"], workspaces.iter().map(row))
}
