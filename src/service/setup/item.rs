//! The things that a setup file declares, and the checks of each that need nothing else.

use serde_json::{Value, json};

use super::shape::Shape;
use crate::domain::policy::Policy;
use crate::domain::sets::{SetValue, VariableSet, Vault, VaultLogin};
use crate::domain::{Settings, SettingsPatch, Variable};
use crate::model::{Limits, SetupSection};
use crate::service::names::check_name;
use crate::service::records::{Cluster, Group, Issuer, Repository};
use crate::service::{ClusterInput, RepositoryInput, Result, SetInput, groups, issuers, policies, settings};

pub type Key = (SetupSection, String);

/// As its own route takes it.
pub enum SetupInput {
    Cluster(ClusterInput),
    Repository(RepositoryInput),
    Group(Group),
    Issuer(Issuer),
    Policy(Policy),
    Set(SetInput),
    /// It fails if the patch cannot even be read.
    Workspace(Result<SettingsPatch>),
}

#[derive(Clone)]
pub enum Item {
    Cluster(Cluster),
    Repository(Repository),
    Group(Group),
    Issuer(Issuer),
    Policy(Policy),
    Set(VariableSet),
    Workspace(Settings),
}

/// What an item holds, if it is of this kind.
macro_rules! held {
    ($kind:ident, $item:expr) => {
        if let Some(Item::$kind(held)) = $item { Some(held) } else { None }
    };
}
pub(super) use held;

impl SetupInput {
    pub(super) fn section(&self) -> SetupSection {
        match self {
            Self::Cluster(_) => SetupSection::Clusters,
            Self::Repository(_) => SetupSection::Repositories,
            Self::Group(_) => SetupSection::Groups,
            Self::Issuer(_) => SetupSection::Issuers,
            Self::Policy(_) => SetupSection::Policies,
            Self::Set(_) => SetupSection::VariableSets,
            Self::Workspace(_) => SetupSection::Workspaces,
        }
    }

    pub(super) fn into_item(self, name: &str, old: Option<&Item>, subject: &str, limits: &Limits) -> Result<Item> {
        Ok(match self {
            Self::Cluster(input) => Item::Cluster(input.into_record(name, held!(Cluster, old).cloned())?),
            Self::Repository(input) => Item::Repository(input.into_record(name, held!(Repository, old).cloned())?),
            Self::Group(group) => groups::check(&group).map(|()| Item::Group(group))?,
            Self::Issuer(issuer) => issuers::check(&issuer).map(|()| Item::Issuer(issuer))?,
            Self::Policy(policy) => {
                policies::compile(name, &policy, held!(Policy, old), limits).map(|_| Item::Policy(policy))?
            }
            Self::Set(input) => Item::Set(input.into_record(name, held!(Set, old), subject)?),
            Self::Workspace(patch) => {
                check_name("workspace", name)?;
                let old = held!(Workspace, old).cloned().unwrap_or_default();
                let new = patch?.over(old.clone());
                settings::check(&old, &new, limits).map(|()| Item::Workspace(new))?
            }
        })
    }
}

impl Item {
    /// These records have the fields that the API has.
    pub fn shape(&self) -> Shape {
        let shape = match self {
            Self::Cluster(cluster) => Shape::of(json!(cluster), &["token", "client_key"]),
            Self::Repository(repository) => Shape::of(json!(repository), &["token", "webhook_secret"]),
            Self::Group(group) => Shape::of(json!(group), &[]),
            Self::Issuer(issuer) => Shape::of(json!(issuer), &[]),
            Self::Policy(policy) => Shape::of(json!(policy), &[]),
            Self::Set(set) => of_set(set),
            Self::Workspace(settings) => of_settings(settings),
        };
        shape.with("name", None)
    }
}

fn of_settings(settings: &Settings) -> Shape {
    let source = settings.source.as_ref().map(|source| {
        let mut fields: Value = serde_json::from_str(&source.fields).unwrap_or_default();
        (fields["repository"], fields["branch"]) = (json!(source.repository), json!(source.branch));
        Shape::of(fields, &[])
    });
    let receivers = Shape::of(json!(settings.notifications), &["url", "secret"]);
    Shape::of(json!(settings), &["token", "username", "password", "headers"])
        .with("source", source)
        .with("notifications", Some(receivers))
}

fn of_set(set: &VariableSet) -> Shape {
    let variable = |value: &SetValue| match value {
        SetValue::Vault(reference) => Shape::of(json!({"vault": reference}), &[]),
        SetValue::Stored(Variable { json, sensitive }) => {
            let value = if *sensitive { Shape::Secret(json.clone()) } else { Shape::Plain(json.clone()) };
            Shape::of(json!({"sensitive": sensitive.then_some(true)}), &[]).with("value", Some(value))
        }
    };
    let vault = set.vault.as_ref().map(|Vault { address, namespace, ca_cert, login }| {
        let mut fields = match login {
            VaultLogin::Token(token) => json!({"token": token}),
            VaultLogin::TokenFile(path) => json!({"token_file": path}),
            VaultLogin::AppRole { mount, role_id, secret_id } => {
                json!({"approle_mount": mount, "role_id": role_id, "secret_id": secret_id})
            }
        };
        (fields["address"], fields["namespace"], fields["ca_cert"]) =
            (json!(address), json!(namespace), json!(ca_cert));
        fields
    });
    let variables = set.variables.iter().map(|(name, given)| (name.clone(), variable(&given.value)));
    let fields = json!({"workspaces": set.workspaces, "vault": vault, "sops_age_key": set.sops_age_key});
    let variables = (!set.variables.is_empty()).then(|| Shape::Map(variables.collect()));
    Shape::of(fields, &["token", "secret_id", "sops_age_key"]).with("variables", variables)
}
