//! A workspace's variables.

pub mod form;
pub mod json;
pub mod page;
pub mod routes;

use std::sync::Arc;

use super::variable_sets;
use crate::app::App;
use crate::app::access::checked::{Checked, may};
use crate::app::configs::compiler;
use crate::app::error::{Error, Result};
use crate::app::names::check_variable_name;
use crate::app::paging::{Page, PageRequest};
use crate::config::Compiled;
use crate::domain::sets::Offer;
use crate::domain::workspace::desired;
use crate::domain::{Refusal, Variable, Variables};
use crate::edit::{self, Locked, own_variables};
use crate::model::VariableOrigin;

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

/// Without `sensitive`, a variable stays as sensitive as it was. Returns whether it is.
async fn put(
    app: &App,
    workspace: &Checked<may::Configure>,
    name: &str,
    json: String,
    sensitive: Option<bool>,
) -> Result<bool> {
    set(app, workspace, edit::lock_workspace(app, workspace).await?, name, json, sensitive).await
}

/// As [`put`], but it is refused unless the variable is still as the caller has `seen` it.
async fn replace(
    app: &App,
    workspace: &Checked<may::Configure>,
    name: &str,
    seen: Option<&Variable>,
    json: String,
    sensitive: Option<bool>,
) -> Result<bool> {
    let mut locked = edit::lock_workspace(app, workspace).await?;
    if own_variables(&mut locked).await?.0.get(name) != seen {
        return Err(Refusal::Outdated("the variable was changed while you were editing".to_owned()).into());
    }
    set(app, workspace, locked, name, json, sensitive).await
}

async fn set(
    app: &App,
    workspace: &Checked<may::Configure>,
    mut locked: Locked<'_>,
    name: &str,
    json: String,
    sensitive: Option<bool>,
) -> Result<bool> {
    check_variable_name(name)?;
    let mut variables = own_variables(&mut locked).await?;
    let sensitive = sensitive.unwrap_or_else(|| variables.0.get(name).is_some_and(|old| old.sensitive));
    let variable = Variable { json, sensitive };
    if variables.0.insert(name.to_owned(), variable.clone()) != Some(variable) {
        let unvouched = &mut locked.edit.workspace.reach.unvouched_variables;
        if workspace.caller().can_vouch() {
            unvouched.remove(name);
        } else {
            unvouched.insert(name.to_owned());
        }
        save_one(app, locked, variables, name).await?;
    }
    Ok(sensitive)
}

async fn delete(app: &App, workspace: &Checked<may::Configure>, name: &str) -> Result<()> {
    let mut locked = edit::lock_workspace(app, workspace).await?;
    let mut variables = own_variables(&mut locked).await?;
    variables.0.remove(name).ok_or_else(|| Error::not_found("variable", name))?;
    locked.edit.workspace.reach.unvouched_variables.remove(name);
    save_one(app, locked, variables, name).await
}

/// Its own, and those of its sets. One is hidden if it was saved as sensitive, or if the configuration treats it so.
async fn list(app: &App, workspace: &Checked<may::Configure>, page: &PageRequest) -> Result<Page<ShownVariable>> {
    let variables = own(app, workspace).await?;
    let compiled = compiled(app, workspace).await?;
    let is_secret = |name: &str| compiled.as_ref().is_some_and(|compiled| compiled.is_sensitive_variable(name));
    let sets = compiler::all_sets(&mut app.store.read()).await?;
    let offers = sets.offers(&workspace.name);
    let show = |name: &str| {
        let (origin, variable, vault) = match (variables.0.get(name), offers.get(name)) {
            (Some(own), _) => (VariableOrigin::Workspace, Some(own.clone()), None),
            (None, Some(Offer::Stored(variable))) => (VariableOrigin::Set, Some(variable), None),
            (None, Some(Offer::Vault(_, reference))) => (VariableOrigin::Vault, None, Some(reference.to_owned())),
            (None, _) => (VariableOrigin::Conflict, None, None),
        };
        let sensitive = is_secret(name) || variable.as_ref().map_or(offers.is_secret(name), |given| given.sensitive);
        let json = if sensitive { None } else { variable.map(|variable| variable.json) };
        ShownVariable { name: name.to_owned(), json, sensitive, origin, sets: offers.sets_giving(name), vault }
    };
    let mut names = offers.names();
    names.extend(variables.0.keys().map(String::as_str));
    Ok(page.fill_named(names, |name| name).map(show))
}

/// With their secrets.
async fn own(app: &App, workspace: &Checked<may::Configure>) -> Result<Arc<Variables>> {
    Ok(app.store.read().blob_or_empty(workspace.id, workspace.variables).await?)
}

async fn compiled(app: &App, workspace: &Checked<may::Configure>) -> Result<Option<Arc<Compiled>>> {
    match &workspace.config {
        Some(config) => Ok(Some(app.compiler.compiled(workspace.id, config.document).await?)),
        None => Ok(None),
    }
}

async fn save_one(app: &App, mut locked: Locked<'_>, variables: Variables, changed: &str) -> Result<()> {
    let sensitive = variables.0.get(changed).map(|variable| variable.sensitive);
    let all = match variables.0.is_empty() {
        true => None,
        false => Some(locked.tx.blob_insert(locked.edit.workspace.id, &app.store.pack(variables)).await?),
    };
    desired::save_variable(&mut locked.edit, all, changed, sensitive);
    let wanted = variable_sets::wanted(&mut locked, &app.compiler).await?;
    variable_sets::refresh(&mut locked, wanted).await?;
    locked.commit().await.map(drop)
}
