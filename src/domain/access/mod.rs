//! Who may do what. Permission is decided here and nowhere else.

pub mod approval;
pub mod identity;
pub mod trust;

use serde::{Deserialize, Serialize};

use super::Refusal;
use crate::model::{Globs, Role};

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
        Self { subject, patterns: grants.iter().filter_map(compile).collect(), grants, groups: Vec::new() }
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

    /// For what reaches past any one workspace: tokens, clusters, repositories, and making or unconfining a workspace.
    pub fn may_run_server(&self) -> Result<(), Refusal> {
        self.may_everywhere(Role::Admin)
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

    /// The entries that belong to no workspace too.
    pub fn can_audit_server(&self) -> bool {
        self.may_everywhere(Role::Auditor).is_ok()
    }

    fn may_everywhere(&self, role: Role) -> Result<(), Refusal> {
        match self.grants.iter().any(|grant| grant.role.includes(role) && matches!(&*grant.workspaces, "*" | "**")) {
            true => Ok(()),
            false => Err(Refusal::Forbidden { role, on: "all workspaces (*)".to_owned() }),
        }
    }
}
