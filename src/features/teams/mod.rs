//! Teams: the names, prefixes, clusters and repositories that belong together.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::app::App;
use crate::app::error::Result;
use crate::app::names::check_name;
use crate::domain::Settings;
use crate::edit::many::Many;
use crate::model::SetupSection;
use crate::registry::resource::{Affected, Author, Replacement, Resource};
use crate::registry::routes::{Docs, Served};
use crate::registry::shape::Shape;
use crate::store::Registered;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Team {
    name: String,
    workspaces: Vec<String>,
    prefixes: Vec<String>,
    clusters: Vec<String>,
    repositories: Vec<String>,
    jobs: Vec<String>,
}

#[derive(Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTeam {
    workspaces: Vec<String>,
    prefixes: Vec<String>,
    clusters: Option<Vec<String>>,
    #[serde(default)]
    repositories: Vec<String>,
    #[serde(default)]
    jobs: Vec<String>,
}

impl Registered for Team {
    const TABLE: &str = "teams";

    fn name(&self) -> &str {
        &self.name
    }
}

impl Resource for Team {
    const NOUN: &str = "team";
    const SECTION: SetupSection = SetupSection::Teams;
    type Input = NewTeam;

    fn from_input(name: &str, input: Self::Input, _: Option<&Self>, _: &Author) -> Result<Self> {
        check_name("team", name)?;
        let NewTeam { workspaces, prefixes, clusters, repositories, jobs } = input;
        let clusters = clusters.unwrap_or_else(|| vec![Settings::DEFAULT_CLUSTER.to_owned()]);
        Ok(Self { name: name.to_owned(), workspaces, prefixes, clusters, repositories, jobs })
    }

    fn shape(&self) -> Shape {
        Shape::of(json!(self), &[])
    }

    fn audit_detail(&self, _: Option<&Self>) -> Option<Value> {
        Some(json!(self))
    }

    async fn follow(_: &mut Many, _: Replacement<'_, Self>) -> Result<Affected> {
        Ok(Affected::default())
    }
}

impl Served for Team {
    const DOCS: Docs = Docs {
        tag: "administration",
        ids: ["team", "teams"],
        nouns: ["a team", "teams"],
        list: "Needs `admin` on `*`.",
        put: "Needs `admin` on `*`.",
        get: "Needs `admin` on `*`.",
        delete: "Needs `admin` on `*`.",
    };
    type Body = NewTeam;
    type Shown = Self;

    async fn show(self, _: &App) -> Result<Self::Shown> {
        Ok(self)
    }
}
