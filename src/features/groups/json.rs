//! Groups.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain;
use crate::http::json::Grant;
use crate::store::records;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"grants": [{"role": "approver", "workspaces": "web-*"}]})))]
pub struct NewGroup {
    pub grants: Vec<Grant>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Group {
    pub name: String,
    pub grants: Vec<Grant>,
}

impl From<records::Group> for Group {
    fn from(records::Group { name, grants }: records::Group) -> Self {
        Self { name, grants: grants.into_iter().map(Into::into).collect() }
    }
}

impl From<NewGroup> for Vec<domain::Grant> {
    fn from(group: NewGroup) -> Self {
        group.grants.into_iter().map(Into::into).collect()
    }
}
