//! Small closed sets whose names mean the same in the database, the API and the command line.
//!
//! They are the only core types that serialize. Scripts and stored data rely on the names, so none may change.

macro_rules! names {
    ($($(#[$about:meta])* $name:ident { $($(#[$note:meta])* $variant:ident),+ $(,)? })+) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum $name { $($(#[$note])* $variant),+ }
    )+};
}

names! {
    /// What a plan does to one key. Only `create`, `update` and `delete` write to Consul. A preview lists a key
    /// that depends on a secret as `not_compared`.
    Action { Create, Update, Delete, Adopt, Move, Forget, NotCompared }

    /// Where a plan is in its life.
    Status { Queued, Planning, Planned, Approved, Applying, Applied, NoChanges, Errored, Rejected, Canceled, Stale, Failed }

    #[derive(Default)]
    Mode { #[default] Normal, Destroy, Revert, Override, Repair }

    /// How whitespace at either end of a value is treated.
    #[derive(Default)]
    Whitespace { #[default] Exact, Ignore, Reject }

    /// Which plans start to apply as soon as they are approved.
    #[derive(Default)]
    AutoApply { #[default] Off, WithoutDeletes, Always }

    /// What follows when Consul no longer matches the state.
    #[derive(Default)]
    OnDrift { #[default] Report, Plan, Off }

    /// Where a workspace's variable gets its value. `conflict` means that its sets give different ones.
    #[derive(Default)]
    VariableOrigin { #[default] Workspace, Set, Vault, Conflict }

    /// A part of a setup file. They are applied in this order.
    SetupSection { Clusters, Repositories, Groups, Issuers, Teams, Policies, VariableSets, Readers, Workspaces }

    SetupAction { Create, Update, Delete }

    /// Each role includes `viewer`, and `admin` includes all but `responder`.
    Role { Viewer, Planner, Approver, Operator, Admin, Responder, Auditor, Previewer }

    /// A workspace at a glance.
    SyncStatus { InSync, Drifted, WaitingForApproval, Applying, Failing, OutOfSync }

    /// What someone has decided about a rollout. `replan` is a start that only made some plans again.
    RolloutAction { Approve, Start, Schedule, Unschedule, Replan, Cancel }

    /// What the watch after an apply has come to.
    VerificationStatus { Running, Passed, Failed, Inconclusive }

    /// What follows a verification that has failed.
    #[derive(Default)]
    OnFailure { #[default] Report, Revert }

    /// How a policy reads a value before it checks it.
    #[derive(Default)]
    Syntax { #[default] Text, Json, Yaml, Toml }

    /// Whether a breach of a policy stops the plan.
    #[derive(Default)]
    PolicySeverity { #[default] Error, Warning }

    /// What a policy's `values` and `rules` make of a plan.
    PolicyStatus { Passed, Warned, Failed }

    /// What kind of thing keeps a plan from being applied.
    BlockerKind { Approvals, Lock, Freeze, Order, Verification, Rollout, Policy, Warning, Schedule, HandOver }

    /// What a rollout is for: applying the configurations, putting back what was applied, or undoing another rollout.
    #[derive(Default)]
    RolloutMode { #[default] Normal, Repair, Revert }

    RolloutStatus { Planning, Planned, Running, Done, Halted, Canceled }

    #[derive(Default)]
    NotificationFormat { #[default] Json, Slack }
}

impl Action {
    pub fn writes(self) -> bool {
        matches!(self, Self::Create | Self::Update | Self::Delete)
    }

    /// As in "2 to create".
    pub fn after_a_count(self) -> String {
        if self == Self::NotCompared { "not compared".to_owned() } else { format!("to {self}") }
    }
}

impl Status {
    /// A job is at work on the plan, or will be.
    pub fn is_running(self) -> bool {
        matches!(self, Self::Queued | Self::Planning | Self::Applying)
    }

    pub fn is_being_made(self) -> bool {
        matches!(self, Self::Queued | Self::Planning)
    }

    pub fn has_ended_badly(self) -> bool {
        matches!(self, Self::Errored | Self::Failed | Self::Stale | Self::Rejected | Self::Canceled)
    }

    /// The plan waits for a person.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Planned | Self::Approved)
    }
}

impl RolloutStatus {
    pub fn is_over(self) -> bool {
        matches!(self, Self::Done | Self::Canceled)
    }

    /// It moves on with nobody's help.
    pub fn is_running(self) -> bool {
        matches!(self, Self::Planning | Self::Running)
    }
}

impl Role {
    pub fn includes(self, other: Role) -> bool {
        self == other || (self == Self::Admin && other != Self::Responder) || other == Self::Viewer
    }
}

/// The first `most` of the names, and how many more there are.
pub fn first_names(names: impl IntoIterator<Item = impl ToString>, most: usize) -> String {
    let mut names = names.into_iter();
    let named = Vec::from_iter(names.by_ref().take(most).map(|name| name.to_string())).join(", ");
    match names.count() {
        0 => named,
        more => format!("{named}, and {more} more"),
    }
}
