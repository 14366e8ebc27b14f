//! A variable set as an admin gives it. A secret that is left out is kept, and an empty one is removed.

use std::collections::BTreeMap;

use crate::app::error::{Error, Result};
use crate::app::names::{check_name, check_variable_name, given};
use crate::clients::secrets::{sops, vault};
use crate::config;
use crate::domain::sets::{SetValue, SetVariable, VariableSet, Vault, VaultLogin};
use crate::domain::{Secret, Variable};
use crate::model::{Globs, split_each};

const MOST_VARIABLES: usize = 1000;
/// Each plan that takes variables reads every set.
const MOST_BYTES: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct SetInput {
    pub workspaces: Vec<String>,
    pub variables: BTreeMap<String, SetVariableInput>,
    pub vault: Option<VaultInput>,
    pub sops_age_key: Option<String>,
    pub team: Option<String>,
}

/// With neither `json` nor `vault`, it keeps the value that it has.
#[derive(Clone, Default)]
pub struct SetVariableInput {
    pub json: Option<String>,
    pub sensitive: Option<bool>,
    pub vault: Option<String>,
    /// It is left out of the set until it has been given a value.
    pub kept_elsewhere: bool,
}

#[derive(Clone, Default, PartialEq)]
pub struct VaultInput {
    pub address: String,
    pub namespace: Option<String>,
    pub ca_cert: Option<String>,
    pub token: Option<String>,
    pub token_file: Option<String>,
    pub role_id: Option<String>,
    pub secret_id: Option<String>,
    pub approle_mount: Option<String>,
}

impl SetInput {
    /// What would save the set as it is. It holds no secret.
    pub fn keeping(set: &VariableSet) -> Self {
        let variable = |given: &SetVariable| match &given.value {
            SetValue::Stored(Variable { json, sensitive }) => SetVariableInput {
                json: (!sensitive).then(|| json.clone()),
                sensitive: Some(*sensitive),
                ..Default::default()
            },
            SetValue::Vault(reference) => {
                SetVariableInput { sensitive: Some(true), vault: Some(reference.clone()), ..Default::default() }
            }
        };
        Self {
            workspaces: set.workspaces.clone(),
            variables: set.variables.iter().map(|(name, given)| (name.clone(), variable(given))).collect(),
            vault: set.vault.as_ref().map(VaultInput::keeping),
            sops_age_key: None,
            team: set.team.clone(),
        }
    }

    /// The version goes up if anything differs.
    pub fn into_record(mut self, name: &str, old: Option<&VariableSet>, subject: &str) -> Result<VariableSet> {
        if let Some((name, _)) = self
            .variables
            .iter()
            .find(|(_, given)| given.kept_elsewhere && (given.json.is_some() || given.vault.is_some()))
        {
            return Err(Error::field(
                format!("variables.{name}"),
                "is kept elsewhere, so it takes no value and no vault",
            ));
        }
        self.variables
            .retain(|name, given| !given.kept_elsewhere || old.is_some_and(|old| old.variables.contains_key(name)));
        check_name("variable set", name)?;
        let workspaces = split_each(self.workspaces);
        Globs::new(&workspaces).map_err(|error| Error::in_field("workspaces", error))?;
        let bytes: usize = self.variables.values().filter_map(|given| given.json.as_ref()).map(String::len).sum();
        if self.variables.len() > MOST_VARIABLES || bytes > MOST_BYTES {
            return Err(Error::in_field("variables", format!("a set holds up to {MOST_VARIABLES}, of 1 MiB in all")));
        }
        let old_vault = old.and_then(|old| old.vault.as_ref());
        let vault = self.vault.map(|vault| vault.into_record(old_vault)).transpose();
        let vault = vault.map_err(|problem| Error::in_field("vault", problem))?;
        let place = |vault: Option<&Vault>| vault.map(|vault| (vault.address.clone(), vault.namespace.clone()));
        let has_moved = place(old_vault) != place(vault.as_ref());
        let mut variables = BTreeMap::new();
        for (name, given) in self.variables {
            check_variable_name(&name)?;
            let old = old.and_then(|old| old.variables.get(&name));
            let value = given.into_value(old.map(|old| &old.value), vault.is_some());
            let value = value.map_err(|problem| Error::in_field(format!("variables.{name}"), problem))?;
            let unchanged = old.filter(|old| old.value == value && !(has_moved && matches!(value, SetValue::Vault(_))));
            let changed_by = unchanged.map_or(subject, |old| &old.changed_by).to_owned();
            variables.insert(name, SetVariable { value, changed_by });
        }
        let not_a_key = "expected what age-keygen writes, with lines that start with AGE-SECRET-KEY-1";
        let key = Secret::given_or(self.sops_age_key, old.and_then(|old| old.sops_age_key.clone()));
        let key =
            key.map(|key| sops::identities(key.expose()).ok_or_else(|| Error::in_field("sops_age_key", not_a_key)));
        let version = old.map_or(0, |old| old.version);
        let sops_age_key = key.transpose()?.map(Secret::new);
        let set =
            VariableSet { name: name.to_owned(), version, workspaces, variables, vault, sops_age_key, team: self.team };
        Ok(VariableSet { version: version + u64::from(old != Some(&set)), ..set })
    }
}

impl SetVariableInput {
    fn into_value(self, old: Option<&SetValue>, has_vault: bool) -> std::result::Result<SetValue, &'static str> {
        let stored = old.and_then(|old| if let SetValue::Stored(variable) = old { Some(variable) } else { None });
        let was_sensitive = old.is_some() && stored.is_none_or(|stored| stored.sensitive);
        if self.kept_elsewhere
            && let Some(SetValue::Vault(reference)) = old
            && has_vault
        {
            return Ok(SetValue::Vault(reference.clone()));
        }
        let sensitive = self.kept_elsewhere || self.sensitive.unwrap_or(was_sensitive);
        match (self.json, self.vault) {
            (Some(_), Some(_)) => Err("give value or vault, not both"),
            (Some(json), None) if sensitive && json.trim() == "null" => {
                Err("a secret cannot be null; to keep it, leave value out")
            }
            (Some(json), None) => {
                let json = config::canonical_json(&json).ok_or("its value is nested too deeply, or is not Unicode")?;
                Ok(SetValue::Stored(Variable { json, sensitive }))
            }
            (None, Some(_)) if !has_vault => Err("it is read from Vault, and the set has no vault"),
            (None, Some(_)) if self.sensitive == Some(false) => Err("what is read from Vault is always sensitive"),
            (None, Some(reference)) => match vault::Reference::parse(&reference) {
                Some(_) => Ok(SetValue::Vault(reference)),
                None => Err("vault must be a secret's path and a field, as in kv/prod/mq#password"),
            },
            (None, None) => match stored {
                None => Err("it needs a value, or vault"),
                Some(_) if was_sensitive && !sensitive => Err("it stays sensitive until it is given a new value"),
                Some(stored) => Ok(SetValue::Stored(Variable { json: stored.json.clone(), sensitive })),
            },
        }
    }
}

impl VaultInput {
    fn keeping(Vault { address, namespace, ca_cert, login }: &Vault) -> Self {
        let place = Self {
            address: address.clone(),
            namespace: namespace.clone(),
            ca_cert: ca_cert.clone(),
            ..Self::default()
        };
        match login {
            VaultLogin::Token(_) => place,
            VaultLogin::TokenFile(path) => Self { token_file: Some(path.clone()), ..place },
            VaultLogin::AppRole { mount, role_id, .. } => {
                Self { role_id: Some(role_id.clone()), approle_mount: Some(mount.clone()), ..place }
            }
        }
    }

    fn into_record(self, old: Option<&Vault>) -> std::result::Result<Vault, &'static str> {
        let address = self.address.trim().trim_end_matches('/').to_owned();
        // A stored credential is never sent to a new address.
        let (old_token, old_secret_id) = match old.filter(|old| old.address == address).map(|old| &old.login) {
            Some(VaultLogin::Token(token)) => (Some(token.clone()), None),
            Some(VaultLogin::AppRole { secret_id, .. }) => (None, Some(secret_id.clone())),
            _ => (None, None),
        };
        let login = match (given(self.token.clone()), given(self.token_file), given(self.role_id)) {
            (_, _, None) if given(self.secret_id.clone()).is_some() => return Err("secret_id needs a role_id"),
            (_, None, None) => VaultLogin::Token(Secret::given_or(self.token, old_token).ok_or(
                "give token, token_file, or role_id and secret_id; a stored token is not sent to a new address",
            )?),
            (None, Some(path), None) if path.starts_with('/') => VaultLogin::TokenFile(path),
            (None, Some(_), None) => return Err("token_file must be an absolute path on the server"),
            (None, None, Some(role_id)) => VaultLogin::AppRole {
                mount: Some(given(self.approle_mount).unwrap_or("approle".to_owned()))
                    .filter(|mount| vault::is_path(mount))
                    .ok_or("approle_mount must be a path such as approle")?,
                role_id,
                secret_id: Secret::given_or(self.secret_id, old_secret_id)
                    .ok_or("role_id needs a secret_id; a stored one is not sent to a new address")?,
            },
            _ => return Err("give only one of token, token_file and role_id"),
        };
        let vault = Vault { address, namespace: given(self.namespace), ca_cert: given(self.ca_cert), login };
        vault::Client::new(&vault)?;
        Ok(vault)
    }
}
