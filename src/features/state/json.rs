//! What the applies have left.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::comparison::{self, Comparison, Disagreement};
use super::search::Found;
use super::{ShownOutput, ShownOverride, ShownResource, history};
use crate::app::consul::secrecy::ShownKey;
use crate::features::configs::json::Commit;
use crate::features::plans::json::Change;
use crate::http::json::{KeyValue, List, Location, Raw, raw};
use crate::model::Mode;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct StateResource {
    pub address: String,
    /// One at most, but after a failed apply that moved the prefix it has the old one too.
    pub prefixes: Vec<Location>,
    pub version: u64,
    pub comment: String,
    pub key_count: usize,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct StateKey {
    #[serde(flatten)]
    pub location: Location,
    pub resource: String,
    /// As declared.
    #[serde(flatten)]
    pub content: KeyValue,
    /// Whether the key is deleted when it is no longer declared.
    pub delete: bool,
    pub sensitive: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(examples(json!({"value": 4, "sensitive": false})))]
pub struct Output {
    /// Null if it is sensitive and was not revealed.
    #[schema(value_type = Value)]
    pub value: Option<Raw>,
    pub sensitive: bool,
}

/// One applied change of a key, or one that the watcher saw. For the second, all that tells of a plan is null or empty.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct HistoryEntry {
    #[serde(flatten)]
    pub change: Change,
    #[schema(required)]
    pub plan: Option<Uuid>,
    #[schema(required)]
    pub mode: Option<Mode>,
    /// The state's serial after the apply, or when the drift was seen.
    pub serial: u64,
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    #[schema(required)]
    pub requested_by: Option<String>,
    pub approvers: Vec<String>,
    pub applied_by: Option<String>,
    pub comment: String,
    pub commit: Option<Commit>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Override {
    #[serde(flatten)]
    pub location: Location,
    /// What the key is held at. Null if it is held absent.
    pub held: Option<KeyValue>,
    /// What the applied configuration says. Null if it does not declare the key.
    pub declared: Option<KeyValue>,
    pub sensitive: bool,
    pub plan: Uuid,
    pub requested_by: String,
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub comment: String,
    pub break_glass: bool,
    /// When it ends by itself.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct FoundKey {
    pub workspace: String,
    #[serde(flatten)]
    pub key: StateKey,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Differences {
    pub left_prefix: String,
    pub right_prefix: String,
    #[serde(flatten)]
    pub page: List<Difference>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Difference {
    /// Relative to each side's prefix.
    pub path: String,
    pub status: Disagreement,
    pub left: Option<StateKey>,
    pub right: Option<StateKey>,
}

impl From<ShownResource> for StateResource {
    fn from(ShownResource { address, resource, key_count }: ShownResource) -> Self {
        let prefixes = resource.prefixes.iter().map(|prefix| Location::new(&prefix.scope, &prefix.path)).collect();
        Self { address: address.to_string(), prefixes, version: resource.version, comment: resource.comment, key_count }
    }
}

impl From<ShownKey> for StateKey {
    fn from(ShownKey { key, held }: ShownKey) -> Self {
        Self {
            location: (&key).into(),
            resource: held.owner.to_string(),
            content: KeyValue::new(&held.content, held.sensitive),
            delete: held.delete,
            sensitive: held.sensitive,
        }
    }
}

impl From<&ShownOutput> for Output {
    fn from(output: &ShownOutput) -> Self {
        Self { value: output.json.as_deref().map(raw), sensitive: output.sensitive }
    }
}

impl From<history::HistoryEntry> for HistoryEntry {
    fn from(history::HistoryEntry { serial, time, plan, change }: history::HistoryEntry) -> Self {
        let plan = plan.as_ref();
        Self {
            change: change.into(),
            plan: plan.map(|plan| plan.id.0),
            mode: plan.map(|plan| plan.kind.mode()),
            serial,
            time,
            requested_by: plan.map(|plan| plan.requested_by.clone()),
            approvers: plan.iter().flat_map(|plan| &plan.approvals).map(|approval| approval.subject.clone()).collect(),
            applied_by: plan.and_then(|plan| plan.applied_by.clone()),
            comment: plan.map(|plan| plan.comment.clone()).unwrap_or_default(),
            commit: plan.and_then(|plan| plan.inputs.commit.clone()).map(Into::into),
        }
    }
}

impl From<ShownOverride> for Override {
    fn from(ShownOverride { key, held, declared, sensitive, plan }: ShownOverride) -> Self {
        let [held, declared] = [held, declared].map(|side| side.map(|content| KeyValue::new(&content, sensitive)));
        Self {
            location: (&key).into(),
            held,
            declared,
            sensitive,
            plan: plan.id.0,
            requested_by: plan.requested_by.clone(),
            time: plan.created_at,
            comment: plan.comment.clone(),
            break_glass: plan.break_glass,
            until: plan.expiry.map(|expiry| expiry.at),
        }
    }
}

impl From<Found> for FoundKey {
    fn from(Found { workspace, key }: Found) -> Self {
        Self { workspace, key: key.into() }
    }
}

impl From<Comparison> for Differences {
    fn from(Comparison { prefixes: [left_prefix, right_prefix], page }: Comparison) -> Self {
        Self { left_prefix, right_prefix, page: page.into() }
    }
}

impl From<comparison::Difference> for Difference {
    fn from(comparison::Difference { key, verdict, sides }: comparison::Difference) -> Self {
        let [left, right] = sides.map(|side| side.map(Into::into));
        Self { path: key.path.to_string(), status: verdict, left, right }
    }
}
