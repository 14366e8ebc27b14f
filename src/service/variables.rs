//! A workspace's variables.

use super::compiler::Compiler;
use super::editor::{Editor, Locked};
use super::names::check_variable_name;
use super::{Checked, Error, Page, PageRequest, Result, may, sets};
use crate::domain::sets::Offer;
use crate::domain::{Variable, Variables, desired};
use crate::model::VariableOrigin;
use crate::store::Store;

pub struct WorkspaceVariables {
    pub(super) store: Store,
    pub(super) editor: Editor,
    pub(super) compiler: Compiler,
}

pub struct ShownVariable {
    pub name: String,
    /// `None` if it is sensitive, or if sets differ on it.
    pub json: Option<String>,
    pub sensitive: bool,
    pub origin: VariableOrigin,
    /// The sets that give it, also if the workspace's own value counts over theirs.
    pub sets: Vec<String>,
    /// Where in Vault it is read.
    pub vault: Option<String>,
}

impl WorkspaceVariables {
    /// Without `sensitive`, a variable stays as sensitive as it was. Returns whether it is.
    pub async fn put(
        &self,
        workspace: &Checked<may::Configure>,
        name: &str,
        json: String,
        sensitive: Option<bool>,
    ) -> Result<bool> {
        check_variable_name(name)?;
        let mut locked = self.editor.workspace(workspace).await?;
        let mut variables = own(&mut locked).await?;
        let sensitive = sensitive.unwrap_or_else(|| variables.0.get(name).is_some_and(|old| old.sensitive));
        let variable = Variable { json, sensitive };
        if variables.0.insert(name.to_owned(), variable.clone()) != Some(variable) {
            let unvouched = &mut locked.edit.workspace.reach.unvouched_variables;
            if workspace.caller().can_vouch() {
                unvouched.remove(name);
            } else {
                unvouched.insert(name.to_owned());
            }
            self.save(locked, variables, name).await?;
        }
        Ok(sensitive)
    }

    pub async fn delete(&self, workspace: &Checked<may::Configure>, name: &str) -> Result<()> {
        let mut locked = self.editor.workspace(workspace).await?;
        let mut variables = own(&mut locked).await?;
        variables.0.remove(name).ok_or_else(|| Error::not_found("variable", name))?;
        locked.edit.workspace.reach.unvouched_variables.remove(name);
        self.save(locked, variables, name).await
    }

    /// Its own, and those of its sets. One is hidden if it was saved as sensitive, or if the configuration treats it so.
    pub async fn list(&self, workspace: &Checked<may::Configure>, page: &PageRequest) -> Result<Page<ShownVariable>> {
        let variables = self.store.read().blob_or_empty(workspace.id, workspace.variables).await?;
        let compiled = match &workspace.config {
            Some(config) => Some(self.compiler.compiled(workspace.id, config.document).await?),
            None => None,
        };
        let is_secret = |name: &str| compiled.as_ref().is_some_and(|compiled| compiled.is_sensitive_variable(name));
        let sets = sets::all(&mut self.store.read()).await?;
        let offers = sets.offers(&workspace.name);
        let show = |name: &str| {
            let (origin, variable, vault) = match (variables.0.get(name), offers.get(name)) {
                (Some(own), _) => (VariableOrigin::Workspace, Some(own.clone()), None),
                (None, Some(Offer::Stored(variable))) => (VariableOrigin::Set, Some(variable), None),
                (None, Some(Offer::Vault(_, reference))) => (VariableOrigin::Vault, None, Some(reference.to_owned())),
                (None, _) => (VariableOrigin::Conflict, None, None),
            };
            let sensitive =
                is_secret(name) || variable.as_ref().map_or(offers.is_secret(name), |given| given.sensitive);
            let json = variable.filter(|_| !sensitive).map(|variable| variable.json);
            ShownVariable { name: name.to_owned(), json, sensitive, origin, sets: offers.sets_giving(name), vault }
        };
        let mut names = offers.names();
        names.extend(variables.0.keys().map(String::as_str));
        Ok(page.fill_named(names, |name| name).map(show))
    }

    async fn save(&self, mut locked: Locked, variables: Variables, changed: &str) -> Result<()> {
        let sensitive = variables.0.get(changed).map(|variable| variable.sensitive);
        let all = match variables.0.is_empty() {
            true => None,
            false => Some(locked.tx.blob_insert(locked.edit.workspace.id, &self.store.pack(variables)).await?),
        };
        desired::save_variable(&mut locked.edit, all, changed, sensitive);
        let wanted = sets::wanted(&mut locked, &self.compiler).await?;
        sets::refresh(&mut locked, wanted).await?;
        locked.commit().await.map(drop)
    }
}

/// The locked workspace's variables, to be changed.
pub(super) async fn own(locked: &mut Locked) -> Result<Variables> {
    let workspace = &locked.edit.workspace;
    Ok(Variables::clone(&*locked.tx.blob_or_empty(workspace.id, workspace.variables).await?))
}
