//! A workspace's variables.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::ShownVariable;
use super::form::{Existing, Given, TypedVariable, VariableForm};
use crate::app::access::checked::{Checked, may};
use crate::domain::Variables;
use crate::features::variables;
use crate::features::workspaces::pages::frame;
use crate::model::{VariableOrigin, nearest_name};
use crate::ui::Result;
use crate::ui::forms::Form;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::parts::{self, Icon, Tone};
use crate::ui::visit::{Visit, largest_page};

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let workspace = visit.workspace().await?;
    let given = variables::list(&visit.app, &workspace, &largest_page()?).await?.items;
    let declared = variables::compiled(&visit.app, &workspace).await?.map(|compiled| compiled.declared_variables());
    let mut rows: BTreeMap<&str, Option<&ShownVariable>> = BTreeMap::new();
    rows.extend(declared.iter().flatten().map(|(name, _)| (&**name, None)));
    rows.extend(given.iter().map(|variable| (&*variable.name, Some(variable))));
    let page = visit.page(200)?.of(Vec::from_iter(rows));
    let own = variables::own(&visit.app, &workspace).await?;
    let editor = editor(visit, &workspace, &own, form.of("set")).await?;
    let body = html! {
        .with-side.editing[editor.edited.is_some()] {
            section #variables data-live {
                @if page.items.is_empty() {
                    (parts::empty("No variables", html! { p { "Add one here to give a value to a variable of the configuration." } }))
                } @else {
                    .card {
                        table {
                            thead { tr { th { "Variable" } th { "Value" } th { "From" } td {} } }
                            tbody {
                                @for (name, variable) in &page.items {
                                    @match variable {
                                        Some(variable) => (row(visit, variable, declared.as_ref())),
                                        None => (row_without_a_value(name, declared.as_ref().is_some_and(|all| all[*name]))),
                                    }
                                }
                            }
                        }
                    }
                }
                (visit.pager(&page))
            }
            (editor.draw(&visit.name)?)
        }
    };
    Ok(frame::frame(visit, &frame::load(visit).await?, "Variables", body))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let app = &visit.app;
    let workspace = visit.workspace().await?;
    match form.action() {
        "set" => {
            let own = variables::own(app, &workspace).await?;
            let TypedVariable { name, value, sensitive } = editor(visit, &workspace, &own, form).await?.read()?;
            let seen = own.0.get(&name);
            let json = match value {
                Some(Given::Json(json)) => json,
                _ => seen.map(|old| old.json.clone()).ok_or_else(|| form.unknown_action())?,
            };
            variables::replace(app, &workspace, &name, seen, json, sensitive).await?;
        }
        "delete" => variables::delete(app, &workspace, form.get("target")).await?,
        _ => return Err(form.unknown_action()),
    }
    Ok(Done::GoTo(visit.saved()))
}

async fn editor<'a>(
    visit: &'a Visit,
    workspace: &Checked<may::Configure>,
    own: &Variables,
    form: &'a Form,
) -> Result<VariableForm<'a>> {
    let compiled = variables::compiled(&visit.app, workspace).await?;
    let existing = own.0.iter().map(|(name, variable)| {
        let is_secret = variable.sensitive || compiled.as_ref().is_some_and(|it| it.is_sensitive_variable(name));
        let value = (!is_secret).then(|| Given::Json(variable.json.clone()));
        Existing { name: name.clone(), value, fingerprint: visit.fingerprint(name, &variable.json) }
    });
    let existing = existing.collect();
    Ok(VariableForm { form, name_field: "name", takes_vault: false, existing, edited: visit.query.given("edit") })
}

/// `declared` is `None` while the workspace has no configuration.
fn row(visit: &Visit, variable: &ShownVariable, declared: Option<&BTreeMap<String, bool>>) -> Markup {
    let name = &variable.name;
    let is_own = variable.origin == VariableOrigin::Workspace;
    html! {
        tr {
            td {
                code.name { (name) }
                // A set is for many workspaces, and each takes what it needs.
                @if let Some(declared) = declared.filter(|declared| is_own && !declared.contains_key(name)) {
                    p.caution {
                        (Icon::Warning) "The configuration does not declare it, so it is not used."
                        @if let Some(meant) = nearest_name(name, declared.keys().map(String::as_str)) { " Did you mean " code { (meant) } "?" }
                    }
                }
            }
            td { @if variable.origin != VariableOrigin::Conflict { (parts::preview(variable.json.as_deref().map(Into::into).as_ref())) } }
            td { (origin(variable)) }
            td.end {
                @if is_own {
                    .row-buttons {
                        a.button.small href=(visit.address_at(&[("edit", name)])) { "Edit" }
                        (parts::row_button("delete", name, "Delete", Some(&format!("Delete the variable {name}?"))))
                    }
                }
            }
        }
    }
}

fn row_without_a_value(name: &str, is_needed: bool) -> Markup {
    html! {
        tr {
            td { code.name { (name) } }
            @if is_needed {
                td { (parts::tag(Tone::Bad, "no value")) }
                td { "Nowhere. A plan fails unless it is given one" }
            } @else {
                td { span.aside { "not set here" } }
                td { "Its default, or a tfvars file" }
            }
            td {}
        }
    }
}

fn origin(ShownVariable { origin, sets, vault, .. }: &ShownVariable) -> Markup {
    let is_shared = !sets.is_empty();
    let sets = html! { @if sets.len() == 1 { "set " } @else { "sets " } b { (sets.join(", ")) } };
    html! {
        @match origin {
            VariableOrigin::Workspace => { "This workspace" @if is_shared { ", over the " (sets) } }
            VariableOrigin::Conflict => { (parts::tag(parts::Tone::Bad, "conflict")) " The " (sets) " give different values" }
            VariableOrigin::Set | VariableOrigin::Vault => { "The " (sets) }
        }
        @if let Some(reference) = vault { ", from Vault at " code { (reference) } }
    }
}
