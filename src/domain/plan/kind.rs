//! What a plan is for. Every rule that differs from kind to kind asks here.

use serde::{Deserialize, Serialize};

use crate::domain::{Permission, PlanId};
use crate::model::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredKind", into = "StoredKind")]
pub enum Kind {
    /// Someone asked for it.
    Requested(Goal),
    /// Someone asked for it, only to look at.
    Speculative(Goal),
    /// The branch that the workspace follows has moved.
    Push,
    /// What the pull request of this number would do, only to look at.
    PullRequest(u64),
    /// Consul has drifted.
    Repair,
    /// This plan has failed its verification. The revert was approved along with it.
    Recovery(PlanId),
    /// The time of this plan's overrides is up. Their release was approved along with it.
    Expiry(PlanId),
}

/// What a plan is to make Consul hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Configuration,
    Nothing,
    /// What it held before this plan was applied.
    Before(PlanId),
    /// What the applies have left.
    State,
    /// What the plan's override request says, for the keys that they name.
    Overrides,
    /// What this plan overwrote, held by overrides.
    Pinned(PlanId),
}

impl Goal {
    /// Whether it touches a few keys, and leaves the applied side and all other drift as they are.
    pub fn is_narrow(self) -> bool {
        matches!(self, Self::Overrides | Self::Pinned(_))
    }

    pub fn permission_to_ask(self) -> Permission {
        match self {
            Self::Configuration | Self::Nothing => Permission::Plan,
            Self::Before(_) => Permission::Revert,
            Self::Overrides => Permission::Override,
            Self::Pinned(_) | Self::State => Permission::Pin,
        }
    }

    pub fn permission_to_apply(self) -> Permission {
        if self.is_narrow() || self == Self::State { Permission::ApplyOverride } else { Permission::Apply }
    }
}

impl Kind {
    pub fn goal(self) -> Goal {
        match self {
            Self::Requested(goal) | Self::Speculative(goal) => goal,
            Self::Push | Self::PullRequest(_) => Goal::Configuration,
            Self::Repair => Goal::State,
            Self::Recovery(plan) => Goal::Before(plan),
            Self::Expiry(_) => Goal::Overrides,
        }
    }

    pub fn is_speculative(self) -> bool {
        matches!(self, Self::Speculative(_) | Self::PullRequest(_))
    }

    /// Whether applying it makes its configuration the applied one.
    pub fn applies_configuration(self) -> bool {
        matches!(self, Self::Requested(Goal::Configuration) | Self::Push)
    }

    /// Whether `auto_apply` is meant for it.
    pub fn may_apply_itself(self) -> bool {
        self.applies_configuration() || matches!(self, Self::Repair | Self::Requested(Goal::Overrides))
    }

    /// Whether its commit's status follows it.
    pub fn reports_on_commit(self) -> bool {
        self.applies_configuration() || self.pull_request().is_some()
    }

    pub fn reverts(self) -> Option<PlanId> {
        match self.goal() {
            Goal::Before(plan) | Goal::Pinned(plan) => Some(plan),
            _ => None,
        }
    }

    pub fn is_recovery(self) -> bool {
        matches!(self, Self::Recovery(_))
    }

    /// Whether it was approved along with an earlier plan, and so applies itself.
    pub fn follows_from_earlier_plan(self) -> bool {
        matches!(self, Self::Recovery(_) | Self::Expiry(_))
    }

    /// Whether a person has asked to put back what was applied, as after Consul has lost its keys.
    pub fn is_requested_repair(self) -> bool {
        matches!(self, Self::Requested(Goal::State) | Self::Speculative(Goal::State))
    }

    pub fn pins(self) -> bool {
        matches!(self.goal(), Goal::Pinned(_))
    }

    pub fn pull_request(self) -> Option<u64> {
        match self {
            Self::PullRequest(number) => Some(number),
            _ => None,
        }
    }

    /// The API's word for its goal.
    pub fn mode(self) -> Mode {
        match self.goal() {
            Goal::State if self.is_requested_repair() => Mode::Repair,
            Goal::Configuration | Goal::State => Mode::Normal,
            Goal::Nothing => Mode::Destroy,
            Goal::Before(_) | Goal::Pinned(_) => Mode::Revert,
            Goal::Overrides => Mode::Override,
        }
    }

    /// The API's word for what started it.
    pub fn origin(self) -> &'static str {
        match self {
            Self::Requested(_) | Self::Speculative(_) => "request",
            Self::Push => "push",
            Self::PullRequest(_) => "pull_request",
            Self::Repair => "drift",
            Self::Recovery(_) => "verification",
            Self::Expiry(_) => "expiry",
        }
    }
}

/// The fields of a stored plan that spell out its kind.
#[derive(Serialize, Deserialize)]
struct StoredKind {
    mode: Mode,
    speculative: bool,
    origin: StoredOrigin,
    reverts: Option<PlanId>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pin: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredOrigin {
    Request,
    Push,
    PullRequest(u64),
    Drift,
    Verification(PlanId),
    Expiry(PlanId),
}

impl From<Kind> for StoredKind {
    fn from(kind: Kind) -> Self {
        let origin = match kind {
            Kind::Requested(_) | Kind::Speculative(_) => StoredOrigin::Request,
            Kind::Push => StoredOrigin::Push,
            Kind::PullRequest(number) => StoredOrigin::PullRequest(number),
            Kind::Repair => StoredOrigin::Drift,
            Kind::Recovery(plan) => StoredOrigin::Verification(plan),
            Kind::Expiry(plan) => StoredOrigin::Expiry(plan),
        };
        Self {
            mode: kind.mode(),
            speculative: kind.is_speculative(),
            origin,
            reverts: kind.reverts(),
            pin: kind.pins(),
        }
    }
}

impl From<StoredKind> for Kind {
    fn from(StoredKind { mode, speculative, origin, reverts, pin }: StoredKind) -> Self {
        let goal = match (reverts, mode) {
            (Some(plan), _) if pin => Goal::Pinned(plan),
            (Some(plan), _) => Goal::Before(plan),
            (None, Mode::Override) => Goal::Overrides,
            (None, Mode::Destroy) => Goal::Nothing,
            (None, Mode::Repair) => Goal::State,
            (None, _) => Goal::Configuration,
        };
        match origin {
            StoredOrigin::Request if speculative => Self::Speculative(goal),
            StoredOrigin::Request => Self::Requested(goal),
            StoredOrigin::Push => Self::Push,
            StoredOrigin::PullRequest(number) => Self::PullRequest(number),
            StoredOrigin::Drift => Self::Repair,
            StoredOrigin::Verification(plan) => Self::Recovery(plan),
            StoredOrigin::Expiry(plan) => Self::Expiry(plan),
        }
    }
}
