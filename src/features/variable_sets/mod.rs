//! Variable sets: saving them, and keeping each workspace's share of them up to date.

pub mod input;
pub mod json;
pub mod page;
pub mod rotations;
pub mod routes;
pub mod supply;

use std::collections::BTreeSet;

use serde_json::json;

use self::input::SetInput;
use crate::app::App;
use crate::app::access::Caller;
use crate::app::configs::compiler::{Compiler, all_sets};
use crate::app::error::Result;
use crate::domain::sets::{SetValue, Sets, Share, VariableSet, Vault, VaultLogin};
use crate::domain::workspace::desired;
use crate::domain::{Actor, Permission, Variable, Workspace};
use crate::edit::many::Many;
use crate::edit::{self, Locked};
use crate::model::{Globs, SetupSection, split_each};
use crate::registry::Saved;
use crate::registry::resource::{Affected, Author, Replacement, Resource};
use crate::registry::routes::{Docs, Served};
use crate::registry::shape::Shape;
use crate::store::Db;
use serde_json::Value;

impl Resource for VariableSet {
    const NOUN: &str = "variable set";
    const SECTION: SetupSection = SetupSection::VariableSets;
    const IS_OPEN_TO_TEAMS: bool = true;
    type Input = SetInput;

    fn from_input(name: &str, input: Self::Input, old: Option<&Self>, author: &Author) -> Result<Self> {
        input.into_record(name, old, &author.caller.subject)
    }

    fn give_to_team(input: &mut Self::Input, old: Option<&Self>, actor: &Actor) -> Result<()> {
        let team = actor.team_covering(&split_each(input.workspaces.clone()))?;
        // Any other Vault is an address that the server would reach, or a file of the server's that it would read.
        if input.vault.is_some() && input.vault != old.and_then(|old| SetInput::keeping(old).vault) {
            return Err(team.refusal("the choice of a Vault and of its login".to_owned()).into());
        }
        input.team = Some(team.name.clone());
        Ok(())
    }

    fn owner(&self) -> Option<(&String, &[String])> {
        Some((self.team.as_ref()?, &self.workspaces))
    }

    fn shape(&self) -> Shape {
        shape_of(self)
    }

    fn audit_detail(&self, old: Option<&Self>) -> Option<Value> {
        (old != Some(self)).then(|| audited(old, self))
    }

    async fn follow(many: &mut Many, Replacement { name, old, new }: Replacement<'_, Self>) -> Result<Affected> {
        let versions = Sets::new(old.into_iter().chain(new).cloned().collect());
        let sets = all_sets(&mut many.tx).await?;
        let compiler = many.app.compiler.clone();
        let mut affected = Affected::default();
        for seen in many.tx.workspaces_after("", usize::MAX).await? {
            if old == new || versions.offers(&seen.name).is_empty() {
                continue;
            }
            // The workspace follows in this transaction, so no plan outlives the values that it was made with.
            let Some(mut locked) = many.lock(seen.id).await? else { continue };
            let wanted = wanted(&mut locked, &compiler).await?;
            let share = share(&mut locked, &sets, wanted).await?;
            if desired::follow_set(&mut locked.edit, name, share) {
                affected.workspaces.push(seen.name);
            }
            locked.commit().await?;
        }
        Ok(affected)
    }

    fn version(&self, _: &Db) -> u64 {
        self.version
    }
}

impl Served for VariableSet {
    const DOCS: Docs = Docs {
        tag: "administration",
        ids: ["variable_set", "variable_sets"],
        nouns: ["a variable set", "variable sets"],
        list: "Needs `admin` on `*`, or within its team. Secrets are left out.",
        put: "Needs `admin` on `*`, or within its team. The workspaces that use a variable that changes go out \
              of sync, and their open plans go stale.",
        get: "Needs `admin` on `*`, or within its team. Secrets are left out.",
        delete: "Needs `admin` on `*`, or within its team. The workspaces that use it go out of sync, and their \
                 keys stay as they are.",
    };
    type Body = json::NewVariableSet;
    type Shown = json::VariableSet;

    async fn show(self, _: &App) -> Result<Self::Shown> {
        Ok(self.into())
    }

    async fn show_saved(saved: Saved<Self>, _: &App) -> Result<Self::Shown> {
        Ok(saved.into())
    }
}

/// The workspaces that take other values from their sets than they have applied. `set` narrows that to its own.
async fn behind(app: &App, caller: &Caller, set: Option<&VariableSet>) -> Result<Vec<String>> {
    caller.may_serve_a_team()?;
    let names = set.map(|set| Globs::new(&set.workspaces).unwrap_or_default());
    let is_behind = |workspace: &Workspace| {
        let taken = &workspace.share.taken;
        let differs = workspace.applied.as_ref().map_or(!taken.is_empty(), |applied| applied.inputs.taken != *taken);
        differs && !workspace.is_desired_applied() && names.as_ref().is_none_or(|names| names.matches(&workspace.name))
    };
    let all = app.store.read().workspaces_after("", usize::MAX).await?;
    let own = all.into_iter().filter(|workspace| caller.can(Permission::View, &workspace.name));
    Ok(own.filter(is_behind).map(|workspace| workspace.name).collect())
}

/// For a workspace whose configuration or own variables have just changed.
pub async fn refresh(locked: &mut Locked<'_>, wanted: BTreeSet<String>) -> Result<()> {
    let sets = if wanted.is_empty() { Sets::new(Vec::new()) } else { all_sets(&mut locked.tx).await? };
    locked.edit.workspace.share = share(locked, &sets, wanted).await?;
    Ok(())
}

/// What the workspace's configuration would take from a set.
pub async fn wanted(locked: &mut Locked<'_>, compiler: &Compiler) -> Result<BTreeSet<String>> {
    let workspace = &locked.edit.workspace;
    Ok(match (&workspace.share.wanted, &workspace.config) {
        (Some(wanted), _) => wanted.clone(),
        (None, Some(config)) => compiler.compiled_in(&mut locked.tx, workspace.id, config.document).await?.wanted(),
        (None, None) => BTreeSet::new(),
    })
}

pub async fn share(locked: &mut Locked<'_>, sets: &Sets, wanted: BTreeSet<String>) -> Result<Share> {
    let own = edit::own_variables(locked).await?;
    Ok(sets.offers(&locked.edit.workspace.name).share(wanted, &own, |bytes| locked.tx.fingerprint(bytes)))
}

fn audited(old: Option<&VariableSet>, new: &VariableSet) -> serde_json::Value {
    let before = |name: &String| old.and_then(|old| old.variables.get(name));
    let names = new.variables.keys().chain(old.iter().flat_map(|old| old.variables.keys()));
    json!({
        "created": old.is_none(), "workspaces": new.workspaces, "team": new.team,
        "changed": names.filter(|name| before(name) != new.variables.get(*name)).collect::<BTreeSet<_>>(),
        "vault": new.vault.as_ref().map(|vault| &vault.address), "has_sops_age_key": new.sops_age_key.is_some(),
    })
}

fn shape_of(set: &VariableSet) -> Shape {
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
    let fields =
        json!({"workspaces": set.workspaces, "vault": vault, "sops_age_key": set.sops_age_key, "team": set.team});
    let variables = (!set.variables.is_empty()).then(|| Shape::Map(variables.collect()));
    Shape::of(fields, &["token", "secret_id", "sops_age_key"]).with("variables", variables)
}
