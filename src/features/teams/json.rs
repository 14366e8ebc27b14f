//! Teams.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::access::team;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"workspaces": ["*-pay-*"], "prefixes": ["dev/pay/", "prod/pay/"]})))]
pub struct NewTeam {
    /// Globs of the names of its workspaces, now or later.
    pub workspaces: Vec<String>,
    /// The paths that its workspaces may use.
    pub prefixes: Vec<String>,
    /// Only the default cluster, if it is left out.
    pub clusters: Option<Vec<String>>,
    /// Those that its workspaces may follow.
    #[serde(default)]
    pub repositories: Vec<String>,
    /// Globs of the Nomad jobs that may be its canaries.
    #[serde(default)]
    pub jobs: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Team {
    pub name: String,
    pub workspaces: Vec<String>,
    pub prefixes: Vec<String>,
    pub clusters: Vec<String>,
    pub repositories: Vec<String>,
    pub jobs: Vec<String>,
    /// Its workspaces that go past its bounds. The answer to a save also lists those that have left it.
    pub outside: Vec<OutsideTeam>,
}

#[derive(PartialEq, Serialize, Deserialize, ToSchema)]
pub struct OutsideTeam {
    pub workspace: String,
    /// What of the workspace lies outside, such as `the prefix "dev/pay/"`.
    pub what: String,
}

impl Team {
    pub fn new(team: team::Team, outside: Vec<OutsideTeam>) -> Self {
        let team::Team { name, workspaces, prefixes, clusters, repositories, jobs } = team;
        Self { name, workspaces, prefixes, clusters, repositories, jobs, outside }
    }
}

impl std::fmt::Display for OutsideTeam {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} falls outside the team by {}", self.workspace, self.what)
    }
}
