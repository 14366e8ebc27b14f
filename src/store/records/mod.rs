//! What the database keeps, as JSON in each row's `sealed` column.
//!
//! These structs are a stored format. Once released, a field is never renamed or given a new meaning, and a new one
//! has `#[serde(default)]`.

mod admin;
mod diagnostics;
mod job;
mod plan;
mod workspace;

pub use admin::{AuditEntry, Cluster, Grant, Repository, Secret, Token};
pub use job::{Event, Job, Lane};
pub use plan::{Approval, Journal, Origin, Outcome, Plan, Summary};
pub use workspace::{
    Commit, ConfigVersion, Drift, DriftPlans, Freeze, LastApply, Notification, Preview, RunningApply, Settings, Source,
    SourceStatus, Workspace, WorkspaceVariable, WorkspaceVariables,
};

macro_rules! ids {
    ($($name:ident),+) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub struct $name(pub uuid::Uuid);

        impl $name {
            pub fn generate() -> Self {
                Self(uuid::Uuid::new_v4())
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = uuid::Error;

            fn from_str(text: &str) -> Result<Self, uuid::Error> {
                text.parse().map(Self)
            }
        }

        impl From<$name> for super::sql::Arg<'_> {
            fn from(id: $name) -> Self {
                Self::Text(Some(id.to_string().into()))
            }
        }
    )+};
}
ids!(WorkspaceId, PlanId, TokenId);
