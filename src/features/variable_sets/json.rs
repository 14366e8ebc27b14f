//! Variable sets.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::input::{SetInput, SetVariableInput, VaultInput};
use crate::domain::sets;
use crate::http::json::{Raw, given, raw};
use crate::registry::Saved;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({
    "workspaces": ["prod-*"],
    "variables": {"region": {"value": "eu-west-1"}, "mq_password": {"value": "s3cret", "sensitive": true}}
})))]
pub struct NewVariableSet {
    /// Globs of the names of the workspaces that get it.
    pub workspaces: Vec<String>,
    #[serde(default)]
    pub variables: BTreeMap<String, SetVariable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vault: Option<Vault>,
    /// What `age-keygen` writes. It is kept if it is left out, and removed if it is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    pub sops_age_key: Option<String>,
    /// The team whose admins may change it. It is filled in for them. An admin on `*` who leaves it out takes it over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct VariableSet {
    pub name: String,
    /// Its `ETag`.
    pub version: u64,
    pub workspaces: Vec<String>,
    pub variables: BTreeMap<String, SetVariable>,
    pub vault: Option<Vault>,
    pub has_sops_age_key: bool,
    /// The team whose admins may change it.
    pub team: Option<String>,
    /// In the answer to a save: the workspaces that use something that it has changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affected: Option<Vec<String>>,
}

/// One with neither `value` nor `vault` keeps the value that it has.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with value or vault")]
pub struct SetVariable {
    /// Any JSON. An answer leaves it out if it is sensitive.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    pub value: Option<Raw>,
    /// If it is left out, the variable stays as sensitive as it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sensitive: Option<bool>,
    /// A secret's path as `vault kv get` takes it, and a field: `kv/prod/mq#password`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vault: Option<String>,
    /// A secret whose value someone sets apart from this. It keeps the value that it has, and may have none yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept_elsewhere: bool,
}

/// Give `token`, `token_file`, or `role_id` and `secret_id`. A secret that is left out is kept, if the address stays.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Vault {
    pub address: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    /// The authorities to trust, in PEM, in place of the system's.
    #[serde(skip_serializing_if = "Option::is_none")]
    ca_cert: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    token: Option<String>,
    /// A file on the server, which is read for each plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    token_file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    role_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    secret_id: Option<String>,
    /// Where AppRole is enabled. The default is `approle`.
    #[serde(skip_serializing_if = "Option::is_none")]
    approle_mount: Option<String>,
}

impl From<NewVariableSet> for SetInput {
    fn from(NewVariableSet { workspaces, variables, vault, sops_age_key, team }: NewVariableSet) -> Self {
        let variables = variables.into_iter().map(|(name, SetVariable { value, sensitive, vault, kept_elsewhere })| {
            (name, SetVariableInput { json: value.map(|json| json.get().to_owned()), sensitive, vault, kept_elsewhere })
        });
        let vault =
            vault.map(|Vault { address, namespace, ca_cert, token, token_file, role_id, secret_id, approle_mount }| {
                VaultInput { address, namespace, ca_cert, token, token_file, role_id, secret_id, approle_mount }
            });
        Self { workspaces, variables: variables.collect(), vault, sops_age_key, team }
    }
}

impl From<sets::VariableSet> for VariableSet {
    fn from(set: sets::VariableSet) -> Self {
        let SetInput { workspaces, variables, vault, team, .. } = SetInput::keeping(&set);
        let variables =
            variables.into_iter().map(|(name, SetVariableInput { json, sensitive, vault, kept_elsewhere })| {
                (name, SetVariable { value: json.as_deref().map(raw), sensitive, vault, kept_elsewhere })
            });
        let vault =
            vault.map(|VaultInput { address, namespace, ca_cert, token_file, role_id, approle_mount, .. }| Vault {
                address,
                namespace,
                ca_cert,
                token: None,
                token_file,
                role_id,
                secret_id: None,
                approle_mount,
            });
        let variables = variables.collect();
        let has_sops_age_key = set.sops_age_key.is_some();
        Self {
            name: set.name,
            version: set.version,
            workspaces,
            variables,
            vault,
            has_sops_age_key,
            team,
            affected: None,
        }
    }
}

impl From<Saved<sets::VariableSet>> for VariableSet {
    fn from(saved: Saved<sets::VariableSet>) -> Self {
        Self { affected: Some(saved.affected.workspaces), ..saved.record.into() }
    }
}

impl From<VariableSet> for NewVariableSet {
    fn from(VariableSet { workspaces, variables, vault, team, .. }: VariableSet) -> Self {
        Self { workspaces, variables, vault, sops_age_key: None, team }
    }
}
