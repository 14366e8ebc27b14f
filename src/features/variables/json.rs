//! A workspace's own variables.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ShownVariable;
use crate::http::json::{Raw, raw};
use crate::model::VariableOrigin;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"value": "s3cret", "sensitive": true})))]
pub struct NewVariable {
    /// Any JSON.
    #[schema(value_type = Value)]
    pub value: Raw,
    /// If it is left out, the variable stays as sensitive as it was.
    pub sensitive: Option<bool>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Variable {
    pub name: String,
    /// Left out if the variable is sensitive.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    pub value: Option<Raw>,
    pub sensitive: bool,
    /// Left out if it is the workspace's own.
    #[serde(default, skip_serializing_if = "is_own")]
    pub origin: VariableOrigin,
    /// The variable sets that give it, also if the workspace's own value counts over theirs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sets: Vec<String>,
    /// Where in Vault it is read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vault: Option<String>,
}

impl From<ShownVariable> for Variable {
    fn from(ShownVariable { name, json, sensitive, origin, sets, vault }: ShownVariable) -> Self {
        Self { name, sensitive, value: json.as_deref().map(raw), origin, sets, vault }
    }
}

fn is_own(origin: &VariableOrigin) -> bool {
    *origin == VariableOrigin::Workspace
}
