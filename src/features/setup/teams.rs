//! What teams mean for a setup: whose an item is, and that no two teams overlap.

use super::item::{Item, Key};
use crate::domain::access::team::Team;
use crate::domain::{Actor, Settings};
use crate::model::SetupSection;

/// Whether the actor may see the item in a setup, and prune it.
pub fn is_open_to(actor: &Actor, (_, name): &Key, item: &Item) -> bool {
    actor.may_run_server().is_ok()
        || match item {
            Item::Resource(resource) => resource.check_open_to(actor).is_ok(),
            Item::Workspace(_) => actor.team_of(name).is_ok(),
        }
}

/// A team makes these itself, so the file of an admin on `*` need not name them.
pub fn belongs_to_one_of(teams: &[&Team], (_, name): &Key, item: &Item) -> bool {
    match item {
        Item::Resource(resource) => teams.iter().any(|team| resource.team() == Some(&team.name)),
        Item::Workspace(_) => teams.iter().any(|team| team.names().matches(name)),
    }
}

/// For a team that changes. `teams`, `workspaces` and `will_exist` tell how the server will be.
pub fn problems(team: &Team, teams: &[&Team], workspaces: &[&str], will_exist: impl Fn(&Key) -> bool) -> Vec<String> {
    let clusters = team.clusters.iter().filter(|name| *name != Settings::DEFAULT_CLUSTER);
    let clusters = clusters.map(|name| (SetupSection::Clusters, name.clone()));
    let repositories = team.repositories.iter().map(|name| (SetupSection::Repositories, name.clone()));
    let missing = clusters.chain(repositories).filter(|key| !will_exist(key));
    let missing = missing.map(|(section, name)| format!("{section}: there is no {name:?} among the {section}"));

    let others = teams.iter().filter(|other| other.name != team.name);
    missing.chain(others.filter_map(|other| Some(team.check_apart(other, workspaces).err()?.to_string()))).collect()
}
