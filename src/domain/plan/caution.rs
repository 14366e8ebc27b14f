//! What a plan has met that keeps it from applying itself, or from being made.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::PlanId;
use crate::model::{Code, Diagnostic};

/// What a plan was last found to have in common with the failures before it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FailedUpstream {
    /// The order's failure mark at that time. While it is the same, there is nothing new to compare.
    pub mark: u64,
    /// The plans that failed.
    pub plans: BTreeSet<PlanId>,
    /// When the newest of them was noticed. Only approvals from then on count.
    pub since: Option<Timestamp>,
}

/// A warning that keeps a plan from applying itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Caution {
    FailedUpstream,
    RedoesRevertedChange,
    VariableNotRepeated,
    MarkerMissing,
    OwnershipConflict,
    MissingKey,
    ValueNoLongerParses,
    SecretRotated,
    HandOverUnsure,
    /// Only stored plans have it.
    SopsKeyRemoved,
}

/// What a plan has met that is no fault of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    ConsulUnavailable,
    StateBehind,
    VaultUnavailable,
}

impl Caution {
    pub(in crate::domain) fn among(warnings: &[Diagnostic]) -> BTreeSet<Self> {
        let caution = |warning: &Diagnostic| match warning.code {
            Code::RedoesRevertedChange => Some(Self::RedoesRevertedChange),
            Code::VariableNotRepeated => Some(Self::VariableNotRepeated),
            Code::MarkerMissing => Some(Self::MarkerMissing),
            Code::OwnershipConflict => Some(Self::OwnershipConflict),
            Code::MissingKey => Some(Self::MissingKey),
            Code::ValueNoLongerParses => Some(Self::ValueNoLongerParses),
            Code::SecretRotated => Some(Self::SecretRotated),
            Code::HandOverUnsure => Some(Self::HandOverUnsure),
            _ => None,
        };
        warnings.iter().filter_map(caution).collect()
    }

    /// Whether the plan's keys may be another workspace's.
    pub(super) fn doubts_the_owner(&self) -> bool {
        matches!(self, Self::MarkerMissing | Self::OwnershipConflict)
    }
}

impl Trouble {
    pub(in crate::domain) fn among(diagnostics: &[Diagnostic]) -> Option<Self> {
        let has = |code: Code| diagnostics.iter().any(|diagnostic| diagnostic.code == code);
        let behind = has(Code::StateBehind).then_some(Self::StateBehind);
        let vault = has(Code::VaultUnavailable).then_some(Self::VaultUnavailable);
        behind.or(has(Code::ConsulUnavailable).then_some(Self::ConsulUnavailable)).or(vault)
    }
}
