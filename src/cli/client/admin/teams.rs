//! Teams.

use anyhow::Result;
use reqwest::Method;

use crate::cli::client::remote::Options;
use crate::cli::client::terminal;
use crate::features::teams::json::{NewTeam, Team};
use crate::http::json::List;
use crate::planner::text::printable;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  kvplan team set pay --workspaces '*-pay-*' --prefix dev/pay/ --prefix prod/pay/")]
pub struct Teams {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Give a team these bounds, in place of those that it has
    Set {
        name: String,
        /// The names of its workspaces
        #[arg(long, required = true, value_name = "GLOB")]
        workspaces: Vec<String>,
        /// A path that its workspaces may use
        #[arg(long, required = true, value_name = "PATH")]
        prefix: Vec<String>,
        /// A cluster that they may be on [default: default]
        #[arg(long, value_name = "NAME")]
        cluster: Vec<String>,
        /// A repository that they may follow
        #[arg(long, value_name = "NAME")]
        repository: Vec<String>,
        /// The Nomad jobs that may be their canaries
        #[arg(long, value_name = "GLOB")]
        job: Vec<String>,
    },
    /// List the teams, and the workspaces that do not fit them
    List,
    /// Delete a team. Its workspaces, policies and variable sets stay
    Delete { name: String },
}

const HEADING: [&str; 6] = ["NAME", "WORKSPACES", "PREFIXES", "CLUSTERS", "REPOSITORIES", "JOBS"];

impl Teams {
    pub async fn run(self) -> Result<()> {
        let remote = self.options.connect()?;
        match self.action {
            Action::Set { name, workspaces, prefix, cluster, repository, job } => {
                let clusters = Some(cluster).filter(|names| !names.is_empty());
                let team = NewTeam { workspaces, prefixes: prefix, clusters, repositories: repository, jobs: job };
                let saved = remote.request(Method::PUT, &["teams", &name]).json(&team).answer().await?;
                remote.print(&saved, |team| terminal::headed_table(HEADING, [row(team)].into_iter()))?;
                warn_of_outsiders(&saved.value);
            }
            Action::List => {
                let all = remote.request(Method::GET, &["teams"]).all().await?;
                remote.print(&all, |list: &List<Team>| terminal::headed_table(HEADING, list.items.iter().map(row)))?;
                all.value.items.iter().for_each(warn_of_outsiders);
            }
            Action::Delete { name } => {
                remote.request(Method::DELETE, &["teams", &name]).done().await?;
                terminal::note("Deleted.");
            }
        }
        Ok(())
    }
}

fn row(Team { name, workspaces, prefixes, clusters, repositories, jobs, .. }: &Team) -> [String; 6] {
    let [workspaces, prefixes, clusters, repositories, jobs] =
        [workspaces, prefixes, clusters, repositories, jobs].map(|list| list.join(","));
    [name.clone(), workspaces, prefixes, clusters, repositories, jobs]
}

fn warn_of_outsiders(team: &Team) {
    for outside in &team.outside {
        terminal::note(&printable(&format!("Warning: {outside}.")));
    }
}
