//! A workspace's variables.

use serde_json::json;

use super::edit::Edit;
use super::records::{WorkspaceVariable, WorkspaceVariables};
use super::{Caller, Deed, Error, Page, PageRequest, Result, Service};

pub struct ShownVariable {
    pub name: String,
    /// `None` if it is sensitive.
    pub json: Option<String>,
}

impl Service {
    /// Without `sensitive`, a variable stays as sensitive as it was. Returns whether it is.
    pub async fn variable_put(
        &self,
        caller: &Caller,
        workspace: &str,
        name: &str,
        json: String,
        sensitive: Option<bool>,
    ) -> Result<bool> {
        let mut edit = self.edit(caller, Deed::Configure, workspace).await?;
        check_variable_name(name)?;
        let mut variables = edit.variables().await?;
        let sensitive = sensitive.unwrap_or_else(|| variables.0.get(name).is_some_and(|old| old.sensitive));
        let variable = WorkspaceVariable { json, sensitive };
        if variables.0.insert(name.to_owned(), variable.clone()).as_ref() != Some(&variable) {
            edit.save_variables(variables, name).await?;
            edit.audit("variable.put", name, json!({"sensitive": sensitive})).await?;
        }
        edit.commit().await?;
        Ok(sensitive)
    }

    pub async fn variable_delete(&self, caller: &Caller, workspace: &str, name: &str) -> Result<()> {
        let mut edit = self.edit(caller, Deed::Configure, workspace).await?;
        let mut variables = edit.variables().await?;
        variables.0.remove(name).ok_or_else(|| Error::not_found("variable", name))?;
        edit.save_variables(variables, name).await?;
        edit.audit("variable.delete", name, json!({})).await?;
        edit.commit().await.map(drop)
    }

    /// A variable is hidden if it was saved as sensitive, or if the configuration treats it so.
    pub async fn variables(&self, caller: &Caller, workspace: &str, page: &PageRequest) -> Result<Page<ShownVariable>> {
        let workspace = self.find_workspace(caller, Deed::Configure, workspace).await?;
        let variables = self.store().read().blob_or_empty(workspace.id, workspace.variables).await?;
        let compiled = match workspace.config {
            Some(config) => Some(self.compiled(workspace.id, config.document).await?),
            None => None,
        };
        let is_secret = |name: &str| compiled.as_ref().is_some_and(|compiled| compiled.is_sensitive_variable(name));
        Ok(page
            .fill_named(&variables.0, |(name, _)| name)
            .map(|(name, variable)| show(name, variable, is_secret(name))))
    }
}

impl Edit {
    pub(super) async fn variables(&mut self) -> Result<WorkspaceVariables> {
        Ok((*self.tx.blob_or_empty(self.workspace.id, self.workspace.variables).await?).clone())
    }

    async fn save_variables(&mut self, variables: WorkspaceVariables, changed: &str) -> Result<()> {
        let packed = self.service.store().pack(variables);
        self.workspace.variables = Some(self.tx.blob_insert(self.workspace.id, &packed).await?);
        self.next_generation(&format!("the variable {changed:?} was changed")).await?;
        self.note_editor();
        Ok(())
    }
}

pub(super) fn check_variable_name(name: &str) -> Result<()> {
    let is_valid = name.len() <= 200
        && name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    if !is_valid {
        let rule =
            "has up to 200 letters, digits, underscores, dashes and dots, and starts with a letter or underscore";
        return Err(Error::Invalid(format!(
            "{:?} is not a variable's name, which {rule}",
            name.chars().take(200).collect::<String>()
        )));
    }
    Ok(())
}

fn show(name: &str, variable: &WorkspaceVariable, is_secret: bool) -> ShownVariable {
    ShownVariable { name: name.to_owned(), json: (!variable.sensitive && !is_secret).then(|| variable.json.clone()) }
}
