//! The rules of a workspace and its plans. Nothing here does I/O or knows the time.
//!
//! The service locks a workspace, and hands it over as an [`Edit`]. A command changes the edit, and records what has
//! happened. [`conclude`] then works out what follows, and the service carries that out in the same transaction.
//!
//! The types that serialize are a stored format. Once released, a field is never renamed or given a new meaning, and
//! a new one has `#[serde(default)]`.

pub mod access;
pub mod apply;
pub mod blob;
pub mod commit_checks;
pub mod consequences;
pub mod diagnostics;
pub mod edit;
pub mod ids;
pub mod jobs;
pub mod plan;
pub mod policy;
pub mod promotion;
pub mod refusal;
pub mod secret;
pub mod sets;
#[cfg(test)]
mod tests;
pub mod upgrade;
pub mod verification;
pub mod workspace;

pub use self::access::approval::Approval;
pub use self::access::{Actor, Grant, Permission, SYSTEM};
pub use self::apply::journal::{Batch, Journal};
pub use self::blob::{Blob, Digest};
pub use self::consequences::{Effect, conclude};
pub use self::edit::{Edit, Event};
pub use self::ids::{PlanId, RolloutId, TokenId, WorkspaceId};
pub use self::jobs::announcement::{Announcement, Topic};
pub use self::jobs::destination::Destination;
pub use self::jobs::{Job, JobRequest, Queue};
pub use self::plan::caution::{Caution, Trouble};
pub use self::plan::inputs::{Applied, Commit, Inputs, Variable, Variables};
pub use self::plan::kind::{Goal, Kind};
pub use self::plan::override_request::OverrideRequest;
pub use self::plan::summary::Summary;
pub use self::plan::{Outcome, Plan};
pub use self::refusal::Refusal;
pub use self::secret::Secret;
pub use self::workspace::reverted::Reverted;
pub use self::workspace::settings::{Notification, Settings, SettingsPatch, Source};
pub use self::workspace::standing::Standing;
pub use self::workspace::{
    ConfigVersion, Drift, DriftPlans, LastApply, Lock, ModuleCommit, Preview, RunningApply, SourceStatus, Workspace,
};
