//! Variable sets: saving them, and keeping each workspace's share of them up to date.

mod input;
mod supply;
mod vault;

use std::collections::BTreeSet;

pub use input::{SetInput, SetVariableInput, VaultInput};
use serde_json::json;
pub use supply::{Supplied, Supplier};
pub use vault::Vaults;

use super::compiler::Compiler;
use super::editor::{Editor, Locked};
use super::{Caller, Error, Page, PageRequest, Result, audit, variables};
use crate::domain::desired::Expected;
use crate::domain::sets::{self, Sets, Share, VariableSet};
use crate::store::{Db, Store, Tx};

#[derive(Clone)]
pub struct VariableSets {
    pub(super) store: Store,
    pub(super) editor: Editor,
    pub(super) compiler: Compiler,
}

pub struct SavedSet {
    pub set: VariableSet,
    pub is_new: bool,
    /// The workspaces that use something that has changed.
    pub affected: Vec<String>,
}

impl VariableSets {
    pub async fn put(&self, caller: &Caller, name: &str, input: SetInput, expected: &Expected) -> Result<SavedSet> {
        caller.may_run_server()?;
        let mut tx = self.store.begin().await?;
        tx.registry_lock().await?;
        let old: Option<VariableSet> = tx.registry_get(name).await?;
        expected.check_set(old.as_ref().map_or(0, |old| old.version))?;
        let set = input.into_record(name, old.as_ref(), &caller.subject)?;
        if old.as_ref() == Some(&set) {
            // Whoever has mended the role in Vault saves the set as it is, to end the pause after a refusal.
            tx.probe_delete::<VariableSet>(name).await?;
            tx.commit().await?;
            return Ok(SavedSet { set, is_new: false, affected: Vec::new() });
        }
        let (tx, affected) = self.replace(tx, caller, name, Some(&set)).await?;
        tx.commit().await?;
        Ok(SavedSet { set, is_new: old.is_none(), affected })
    }

    pub async fn get(&self, caller: &Caller, name: &str) -> Result<VariableSet> {
        caller.may_run_server()?;
        self.store.read().registry_get(name).await?.ok_or_else(|| Error::not_found("variable set", name))
    }

    pub async fn list(&self, caller: &Caller, page: &PageRequest) -> Result<Page<VariableSet>> {
        caller.may_run_server()?;
        Ok(page.fill_named(self.store.read().registry_all::<VariableSet>().await?, |set| &set.name))
    }

    pub async fn delete(&self, caller: &Caller, name: &str) -> Result<()> {
        caller.may_run_server()?;
        let mut tx = self.store.begin().await?;
        tx.registry_lock().await?;
        Ok(self.replace(tx, caller, name, None).await?.0.commit().await?)
    }

    /// Saves or deletes a set, under the registry's lock. Its workspaces follow in the same transaction, so no plan
    /// outlives its values. Returns those that it bears on.
    pub(super) async fn replace(
        &self,
        mut tx: Tx,
        caller: &Caller,
        name: &str,
        new: Option<&VariableSet>,
    ) -> Result<(Tx, Vec<String>)> {
        let old: Option<VariableSet> = tx.registry_delete(name).await?;
        let (action, detail) = match (new, &old) {
            (Some(new), _) => tx.registry_put(new).await.map(|()| ("variable_set.put", audited(old.as_ref(), new)))?,
            (None, Some(_)) => ("variable_set.delete", json!({})),
            (None, None) => return Err(Error::not_found("variable set", name)),
        };
        audit::record(&mut tx, &caller.subject, action, None, name.to_owned(), detail).await?;
        let versions = Sets::new(old.into_iter().chain(new.cloned()).collect());
        let (sets, mut affected) = (all(&mut tx).await?, Vec::new());
        for seen in tx.workspaces_after("", usize::MAX).await? {
            if versions.offers(&seen.name).is_empty() {
                continue;
            }
            let Some(workspace) = tx.workspace_lock(seen.id).await? else { continue };
            let mut locked = self.editor.locked(tx, workspace, &caller.subject).await?;
            let wanted = wanted(&mut locked, &self.compiler).await?;
            let share = share(&mut locked, &sets, wanted).await?;
            affected.extend(sets::follow_set(&mut locked.edit, name, share).then_some(seen.name));
            tx = locked.into_tx().await?;
        }
        Ok((tx, affected))
    }
}

pub(super) async fn all(db: &mut Db) -> Result<Sets> {
    Ok(Sets::new(db.registry_all().await?))
}

/// For a workspace whose configuration or own variables have just changed.
pub(super) async fn refresh(locked: &mut Locked, wanted: BTreeSet<String>) -> Result<()> {
    let sets = if wanted.is_empty() { Sets::new(Vec::new()) } else { all(&mut locked.tx).await? };
    locked.edit.workspace.share = share(locked, &sets, wanted).await?;
    Ok(())
}

/// What the workspace's configuration would take from a set.
pub(super) async fn wanted(locked: &mut Locked, compiler: &Compiler) -> Result<BTreeSet<String>> {
    let workspace = &locked.edit.workspace;
    Ok(match (&workspace.share.wanted, &workspace.config) {
        (Some(wanted), _) => wanted.clone(),
        (None, Some(config)) => compiler.compiled_in(&mut locked.tx, workspace.id, config.document).await?.wanted(),
        (None, None) => BTreeSet::new(),
    })
}

async fn share(locked: &mut Locked, sets: &Sets, wanted: BTreeSet<String>) -> Result<Share> {
    let own = variables::own(locked).await?;
    Ok(sets.offers(&locked.edit.workspace.name).share(wanted, &own, |bytes| locked.tx.fingerprint(bytes)))
}

fn audited(old: Option<&VariableSet>, new: &VariableSet) -> serde_json::Value {
    let before = |name: &String| old.and_then(|old| old.variables.get(name));
    let names = new.variables.keys().chain(old.iter().flat_map(|old| old.variables.keys()));
    json!({
        "created": old.is_none(), "workspaces": new.workspaces,
        "changed": names.filter(|name| before(name) != new.variables.get(*name)).collect::<BTreeSet<_>>(),
        "vault": new.vault.as_ref().map(|vault| &vault.address), "has_sops_age_key": new.sops_age_key.is_some(),
    })
}
