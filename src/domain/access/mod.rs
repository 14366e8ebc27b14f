//! Who may do what. Permission is decided here and nowhere else.

pub mod approval;
pub mod identity;
pub mod team;
pub mod trust;

use serde::{Deserialize, Serialize};

use self::team::Team;
use super::Refusal;
use crate::model::{Globs, Role, Witness, find_name};

/// The subject of what kvplan does unasked. No token can have it.
pub const SYSTEM: &str = "kvplan";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub role: Role,
    /// A glob of workspace names.
    pub workspaces: String,
}

/// A subject with its grants.
#[derive(Clone)]
pub struct Actor {
    pub subject: String,
    /// Its own, and those of its groups.
    pub grants: Vec<Grant>,
    /// As the provider or the token names them, whether or not they have grants.
    pub groups: Vec<String>,
    /// All of the server's, if the actor is an admin of only some workspaces.
    pub teams: Vec<Team>,
    /// The workspaces that the actor is an admin of, if there are `teams`.
    administered_workspaces: Vec<String>,
    patterns: Vec<(Role, Globs)>,
}

/// Something that is done to one workspace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Permission {
    View,
    /// Read or change the configuration and the variables, or export keys.
    Configure,
    Plan,
    /// Ask for a speculative plan.
    Preview,
    /// Ask for a revert. An operator may too, since undoing an apply cannot wait.
    Revert,
    Override,
    /// Ask for a pinned revert or a repair.
    Pin,
    /// Ask for some plan.
    Request,
    BreakGlass,
    Approve,
    Apply,
    /// Apply an override, a pinned revert or a repair. It is the least that any apply takes.
    ApplyOverride,
    Lock,
    Audit,
    /// Change settings, reveal outputs, abandon an apply, or delete the workspace.
    Administer,
}

impl Permission {
    pub fn refusal(self, on: String) -> Refusal {
        Refusal::Forbidden { role: self.roles()[0], on }
    }

    /// Any one of them gives it. A refusal names the first.
    fn roles(self) -> &'static [Role] {
        use Role::*;
        match self {
            Self::View => &[Viewer],
            Self::Configure | Self::Plan => &[Planner],
            Self::Revert => &[Planner, Operator],
            Self::Override => &[Planner, Responder],
            Self::Preview => &[Planner, Previewer],
            Self::Pin => &[Planner, Operator, Responder],
            Self::Request => &[Planner, Operator, Responder, Previewer],
            Self::BreakGlass => &[Responder],
            Self::Approve => &[Approver],
            Self::Apply | Self::Lock => &[Operator],
            Self::ApplyOverride => &[Operator, Responder],
            Self::Audit => &[Admin, Auditor],
            Self::Administer => &[Admin],
        }
    }
}

impl Actor {
    pub fn new(subject: String, grants: Vec<Grant>) -> Self {
        let compile = |grant: &Grant| Some((grant.role, Globs::new([&grant.workspaces]).ok()?));
        Self {
            subject,
            patterns: grants.iter().filter_map(compile).collect(),
            grants,
            groups: Vec::new(),
            teams: Vec::new(),
            administered_workspaces: Vec::new(),
        }
    }

    /// `workspaces` are the names of all that exist.
    pub fn among_teams(self, teams: Vec<Team>, mut workspaces: Vec<String>) -> Self {
        workspaces.retain(|name| self.can(Permission::Administer, name));
        Self { teams, administered_workspaces: workspaces, ..self }
    }

    pub fn in_groups(self, groups: Vec<String>) -> Self {
        Self { groups, ..self }
    }

    /// To an actor who may not view it, a workspace does not exist.
    pub fn may(&self, permission: Permission, workspace: &str) -> Result<(), Refusal> {
        if !self.can(Permission::View, workspace) {
            return Err(Refusal::NoWorkspace(workspace.to_owned()));
        }
        if !self.can(permission, workspace) {
            return Err(permission.refusal(format!("workspace {workspace:?}")));
        }
        Ok(())
    }

    pub fn can(&self, permission: Permission, workspace: &str) -> bool {
        let suffices = |role: Role| permission.roles().iter().any(|needed| role.includes(*needed));
        self.patterns.iter().any(|(role, names)| suffices(*role) && names.matches(workspace))
    }

    /// For what reaches past any one workspace: tokens, clusters, repositories, teams, and all outside a team.
    pub fn may_run_server(&self) -> Result<(), Refusal> {
        self.may_everywhere(Role::Admin)
    }

    /// Whether the teams decide what else they may do.
    pub fn is_admin_of_some(&self) -> bool {
        self.may_run_server().is_err() && !self.administered().is_empty()
    }

    /// For what a team does for itself. Each deed is then checked against that team's bounds.
    pub fn may_serve_a_team(&self) -> Result<(), Refusal> {
        if self.teams.iter().any(|team| self.is_admin_within(team)) { Ok(()) } else { self.may_run_server() }
    }

    /// Whether they are an admin of one of the team's workspaces, or have a grant that is meant for the team.
    ///
    /// A name that both a grant and the team could match is not enough. An admin of `*-web-*` could otherwise create
    /// `a-web-pay-b`, and so read all that the team of `*-pay-*` has.
    pub fn is_admin_within(&self, team: &Team) -> bool {
        let names = team.names();
        let own = self.administered();
        let is_within = |inner: &String, outer: &[String]| {
            let inner = std::slice::from_ref(inner);
            find_name(&[inner], outer) == Witness::None && find_name(&[inner], &[]) != Witness::None
        };
        self.administered_workspaces.iter().any(|name| names.matches(name))
            || own.iter().any(|glob| is_within(glob, &team.workspaces))
            || team.workspaces.iter().any(|glob| is_within(glob, &own))
    }

    /// The team that has this name, if they are an admin of the name.
    pub fn team_of(&self, name: &str) -> Result<&Team, Refusal> {
        let is_admin = self.can(Permission::Administer, name);
        let team = if is_admin { team::claiming(&self.teams, name)? } else { None };
        team.filter(|team| self.is_admin_within(team)).ok_or_else(|| {
            Permission::Administer.refusal(format!("all workspaces (*), or within a team that has the name {name:?}"))
        })
    }

    /// The team that has every name which the globs could match, if they are an admin of all those names.
    pub fn team_covering(&self, globs: &[String]) -> Result<&Team, Refusal> {
        let is_admin = !globs.is_empty() && find_name(&[globs], &self.administered()) == Witness::None;
        let team = if is_admin { self.teams.iter().find(|team| team.holds_all(globs)) } else { None };
        team.filter(|team| self.is_admin_within(team)).ok_or_else(|| {
            Permission::Administer
                .refusal("all workspaces (*), or within one team on every name that its globs could match".to_owned())
        })
    }

    /// Whether the paths that they put in a configuration are in its workspace's reach.
    pub fn can_vouch(&self) -> bool {
        self.may_run_server().is_ok()
    }

    pub fn may_read_metrics(&self) -> Result<(), Refusal> {
        self.may_everywhere(Role::Viewer)
    }

    pub fn may_read_audit(&self) -> Result<(), Refusal> {
        match self.grants.iter().any(|grant| grant.role.includes(Role::Auditor)) {
            true => Ok(()),
            false => Err(Refusal::Forbidden { role: Role::Admin, on: "a workspace".to_owned() }),
        }
    }

    /// For a deleted workspace that had this name. Whoever runs its successor has no claim to it, but an auditor has.
    pub fn can_read_deleted(&self, name: &str, is_name_in_use: bool) -> bool {
        let is_auditor = self.patterns.iter().any(|(role, names)| *role == Role::Auditor && names.matches(name));
        is_auditor || self.can_audit_server() || (self.can(Permission::Audit, name) && !is_name_in_use)
    }

    /// The entries that belong to no workspace too.
    pub fn can_audit_server(&self) -> bool {
        self.may_everywhere(Role::Auditor).is_ok()
    }

    fn administered(&self) -> Vec<String> {
        self.grants.iter().filter(|grant| grant.role == Role::Admin).map(|grant| grant.workspaces.clone()).collect()
    }

    fn may_everywhere(&self, role: Role) -> Result<(), Refusal> {
        match self.grants.iter().any(|grant| grant.role.includes(role) && matches!(&*grant.workspaces, "*" | "**")) {
            true => Ok(()),
            false => Err(Refusal::Forbidden { role, on: "all workspaces (*)".to_owned() }),
        }
    }
}
