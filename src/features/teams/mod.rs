//! Saving teams. A team is saved in one transaction with the membership of each workspace that it names.

pub mod json;
pub mod outside;
pub mod page;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use self::json::NewTeam;
use crate::app::App;
use crate::app::access::Caller;
use crate::app::error::{Error, Result};
use crate::app::names::check_name;
use crate::domain::Settings;
use crate::domain::access::team::Team;
use crate::domain::workspace::membership;
use crate::edit::many::Many;
use crate::model::{Globs, SetupSection, path_problem, split_each};
use crate::registry::Saved;
use crate::registry::resource::{Affected, Author, Replacement, Resource};
use crate::registry::routes::{Docs, Served};
use crate::registry::shape::Shape;
use crate::store::Db;
use crate::store::records::{Cluster, Repository};

const MOST_ENTRIES: usize = 100;

impl Resource for Team {
    const NOUN: &str = "team";
    const SECTION: SetupSection = SetupSection::Teams;
    type Input = NewTeam;

    fn from_input(name: &str, input: Self::Input, _: Option<&Self>, author: &Author) -> Result<Self> {
        check_name("team", name)?;
        let team = Self {
            name: name.to_owned(),
            workspaces: split_each(input.workspaces),
            prefixes: input.prefixes,
            clusters: input.clusters.unwrap_or_else(|| vec![Settings::DEFAULT_CLUSTER.to_owned()]),
            repositories: input.repositories,
            jobs: input.jobs,
        };
        check(&team, author.limits.path_bytes)?;
        Ok(team)
    }

    fn shape(&self) -> Shape {
        Shape::of(json!(self), &[])
    }

    fn audit_detail(&self, _: Option<&Self>) -> Option<Value> {
        let Self { workspaces, prefixes, clusters, repositories, jobs, name: _ } = self;
        Some(json!({
            "workspaces": workspaces, "prefixes": prefixes, "clusters": clusters, "repositories": repositories,
            "jobs": jobs,
        }))
    }

    /// The workspaces that it affects are those which have left the team.
    async fn follow(many: &mut Many, Replacement { name, .. }: Replacement<'_, Self>) -> Result<Affected> {
        let teams: Vec<Self> = many.tx.registry_all().await?;
        let teams = Vec::from_iter(teams.iter().map(|team| (team.names(), team.membership())));
        let mut affected = Affected::default();
        for seen in many.tx.workspaces_after("", usize::MAX).await? {
            let new = teams.iter().find(|(names, _)| names.matches(&seen.name)).map(|(_, membership)| membership);
            if new == seen.team.as_ref() {
                continue;
            }
            if seen.team.is_some_and(|old| old.team == name) && new.is_none_or(|new| new.team != name) {
                affected.workspaces.push(seen.name);
            }
            let Some(mut locked) = many.lock(seen.id).await? else { continue };
            membership::set(&mut locked.edit, new.cloned());
            locked.commit().await?;
        }
        Ok(affected)
    }

    async fn check_beside_others(&self, db: &mut Db) -> Result<()> {
        for cluster in self.clusters.iter().filter(|name| *name != Settings::DEFAULT_CLUSTER) {
            if db.registry_get::<Cluster>(cluster).await?.is_none() {
                return Err(Error::in_field("clusters", format!("there is no cluster {cluster:?}")));
            }
        }
        for repository in &self.repositories {
            if db.registry_get::<Repository>(repository).await?.is_none() {
                return Err(Error::in_field("repositories", format!("there is no repository {repository:?}")));
            }
        }
        let names: BTreeSet<String> = db.workspace_names().await?.into_iter().collect();
        let names = Vec::from_iter(names.iter().map(String::as_str));
        let teams: Vec<Self> = db.registry_all().await?;
        let mut others = teams.iter().filter(|other| other.name != self.name);
        Ok(others.try_for_each(|other| self.check_apart(other, &names))?)
    }

    /// A team's admin may read the bounds of their teams.
    async fn visible(_: &App, caller: &Caller, mut teams: Vec<Self>) -> Result<Vec<Self>> {
        caller.may_serve_a_team()?;
        teams.retain(|team| caller.is_admin_within(team));
        Ok(teams)
    }
}

impl Served for Team {
    const DOCS: Docs = Docs {
        tag: "administration",
        ids: ["team", "teams"],
        nouns: ["a team", "teams"],
        list: "Needs `admin` on `*`. A team's admin sees their own.",
        put: "Needs `admin` on `*`. 409 if another team has one of its names or prefixes. `outside` lists the workspaces \
              that do not fit it.",
        get: "Needs `admin` on `*`, or on a name within the team.",
        delete: "Needs `admin` on `*`. Its workspaces, policies and variable sets stay.",
    };
    type Body = NewTeam;
    type Shown = json::Team;

    async fn show(self, app: &App) -> Result<Self::Shown> {
        let outside = outside::of(&mut app.store.read(), &self).await?;
        Ok(json::Team::new(self, outside))
    }

    async fn show_saved(saved: Saved<Self>, app: &App) -> Result<Self::Shown> {
        let mut shown = saved.record.show(app).await?;
        shown.outside.extend(saved.affected.workspaces.into_iter().map(outside::by_name));
        Ok(shown)
    }
}

fn check(team: &Team, most_bytes: usize) -> Result<()> {
    let Team { workspaces, prefixes, clusters, repositories, jobs, name: _ } = team;
    let needed = [("workspaces", workspaces), ("prefixes", prefixes), ("clusters", clusters)];
    if let Some((field, _)) = needed.iter().find(|(_, list)| list.is_empty()) {
        return Err(Error::field(*field, "needs at least one entry"));
    }
    for (field, list) in needed.into_iter().chain([("repositories", repositories), ("jobs", jobs)]) {
        if list.len() > MOST_ENTRIES || list.iter().any(|entry| entry.len() > most_bytes) {
            return Err(Error::field(field, format!("may have {MOST_ENTRIES} entries, none longer than a path")));
        }
    }
    for (field, globs) in [("workspaces", workspaces), ("jobs", jobs)] {
        Globs::new(globs).map_err(|error| Error::in_field(field, error))?;
    }
    for prefix in prefixes {
        let problem = path_problem(prefix).or(prefix.contains('*').then_some("has a *, but these are not globs"));
        problem.map_or(Ok(()), |problem| Err(Error::in_field("prefixes", format!("{prefix:?} {problem}"))))?;
    }
    Ok(())
}
