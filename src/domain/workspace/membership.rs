//! What its team means for a workspace.

use crate::domain::access::team::Membership;
use crate::domain::{Edit, Event, Settings, Workspace};

impl Workspace {
    /// Its own, or else its team's. A team's prefixes mean nothing on a cluster that is not the team's.
    pub fn allowed_prefixes(&self) -> Option<&Vec<String>> {
        let team = self.team.as_ref().filter(|team| team.clusters.contains(&self.settings.cluster));
        self.settings.allowed_prefixes.as_ref().or(team.map(|team| &team.prefixes))
    }

    /// The settings that its plans and exports obey.
    pub fn settings_in_force(&self) -> Settings {
        Settings { allowed_prefixes: self.allowed_prefixes().cloned(), ..self.settings.clone() }
    }
}

/// Puts the workspace in a team, or with `None` in none.
pub fn set(edit: &mut Edit, team: Option<Membership>) {
    let workspace = &mut edit.workspace;
    let allowed = workspace.allowed_prefixes().cloned();
    workspace.team = team;
    if workspace.allowed_prefixes() != allowed.as_ref() {
        workspace.generation += 1;
        edit.record(Event::TeamChanged);
    }
}
