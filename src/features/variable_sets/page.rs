//! The variables that many workspaces share.

use maud::{Markup, html};

use super::input::{SetInput, SetVariableInput, VaultInput};
use crate::app::error::Error;
use crate::domain::sets::{SetValue, SetVariable, VariableSet, VaultLogin};
use crate::domain::workspace::desired::Expected;
use crate::features::variable_sets;
use crate::features::variables::form::{Existing, Given, TypedVariable, VariableForm};
use crate::model::split_names;
use crate::registry;
use crate::ui::Result;
use crate::ui::forms::Form;
use crate::ui::forms::field::Field;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::parts::{self, Tone};
use crate::ui::resources::{self, StoredSecret};
use crate::ui::visit::{Visit, address};
use crate::ui::workspace_names::{self, WorkspaceNames};

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let sets = registry::list::<VariableSet>(&visit.app, &visit.caller, &visit.page(100)?).await?;
    let edited = edited(visit).await?;
    let known = WorkspaceNames::load(visit).await?;
    let behind = variable_sets::behind(&visit.app, &visit.caller, edited.as_ref()).await?;
    let saving = form.of("save");
    let name = edited.as_ref().map(|set| &*set.name);
    let [workspaces, vault @ .., key] = fields(visit, saving, edited.as_ref());
    let uses_vault = edited.as_ref().is_some_and(|set| set.vault.is_some()) || saving.given("address").is_some();
    let body = html! {
        (resources::heading("Variable sets", "A set gives its variables to every workspace that it matches. A workspace's own count over them."))
        @if !behind.is_empty() { (rollout_offer(&behind, name)) }
        .with-side.wide.editing[edited.is_some() && !visit.query.has("variable")] {
            section.stack {
                @if let Some(set) = &edited {
                    @let editor = variable_form(visit, set, form.of("set")).draw(&set.name)?;
                    @if visit.query.has("variable") { (editor) (variables(visit, set)) } @else { (variables(visit, set)) (editor) }
                } @else if sets.items.is_empty() {
                    (parts::empty("No variable sets yet", html! { p { "Add one to keep a shared value or secret in one place." } }))
                } @else {
                    ul.card.rows { @for set in &sets.items { (row(visit, set, &known)) } }
                    (visit.pager(&sets))
                }
            }
            form.card.padded.stack id=(resources::form_id(name)) method="post" {
                (resources::naming(saving, "variable set", name))
                div { (workspaces) @if let Some(set) = &edited { (known.show(&set.workspaces)) } }
                details open[uses_vault] hidden[!uses_vault && visit.caller.may_run_server().is_err()] {
                    summary { "Vault" }
                    .stack { @for field in vault { (field) } }
                }
                (key)
                (sops_key(visit, edited.as_ref()).removal(saving))
                (saving.question())
                button.primary #do-save name="do" value="save" { "Save" }
            }
        }
    };
    Ok(Page::new("Variable sets", body))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let Visit { app, caller, .. } = visit;
    caller.may_serve_a_team()?;
    if form.action() == "delete" {
        registry::delete::<VariableSet>(app, caller, form.get("target"), &Expected::Anything).await?;
        return Ok(Done::GoTo(visit.saved()));
    }
    let old = edited(visit).await?;
    let name = old.as_ref().map_or(form.get("name").trim(), |old| &old.name);
    let mut input = old.as_ref().map(SetInput::keeping).unwrap_or_default();
    match (form.action(), &old) {
        ("save", _) => read_settings(visit, form, old.as_ref(), &mut input).await?,
        ("set", Some(set)) => set_variable(variable_form(visit, set, form).read()?, &mut input),
        ("unset", Some(_)) => drop(input.variables.remove(form.get("target"))),
        _ => return Err(form.unknown_action()),
    }
    registry::put::<VariableSet>(app, caller, name, input, &registry::unchanged(app, old.as_ref())).await?;
    Ok(Done::GoTo(address(&visit.path, [("edit", name), ("saved", "true")])))
}

async fn edited(visit: &Visit) -> Result<Option<VariableSet>> {
    let Some(name) = visit.query.given("edit") else { return Ok(None) };
    Ok(Some(registry::get(&visit.app, &visit.caller, name).await?))
}

async fn read_settings(visit: &Visit, sent: &Form, old: Option<&VariableSet>, input: &mut SetInput) -> Result<()> {
    let form = sent.merged(&fields(visit, sent, old))?;
    let workspaces = split_names(form.get("workspaces"));
    WorkspaceNames::load(visit).await?.ask_if_unmatched(sent, &workspaces, &input.workspaces)?;
    input.workspaces = workspaces;
    input.sops_age_key = sops_key(visit, old).read(&form, false)?;
    let vault_fields = ["namespace", "ca_cert", "token", "token_file", "role_id", "secret_id"];
    if input.vault.is_none()
        && form.given("address").is_none()
        && vault_fields.iter().any(|it| form.given(it).is_some())
    {
        return Err(Error::field("address", "is needed with the other fields of Vault").into());
    }
    input.vault = form.owned("address").map(|address| VaultInput {
        address,
        namespace: form.owned("namespace"),
        ca_cert: form.owned("ca_cert"),
        token: form.owned("token"),
        token_file: form.owned("token_file"),
        role_id: form.owned("role_id"),
        secret_id: form.owned("secret_id"),
        approle_mount: form.owned("approle_mount"),
    });
    Ok(())
}

fn set_variable(TypedVariable { name, value, sensitive }: TypedVariable, input: &mut SetInput) {
    let variable = input.variables.entry(name).or_default();
    variable.sensitive = sensitive;
    match value {
        Some(Given::Json(json)) => *variable = SetVariableInput { json: Some(json), sensitive, ..Default::default() },
        Some(Given::Vault(place)) => {
            *variable = SetVariableInput { sensitive, vault: Some(place), ..Default::default() }
        }
        None => {}
    }
}

/// Saving a set writes nothing to Consul, so a rotated secret is not in use until these are applied.
fn rollout_offer(behind: &[String], set: Option<&str>) -> Markup {
    let title = format!("The shared values are not applied yet in {}:", parts::count(behind.len(), "workspace"));
    let comment = set.map_or("Apply the variable sets".to_owned(), |set| format!("Apply the variable set {set}"));
    let offer = html! {
        " " (workspace_names::links(behind))
        form.offer method="post" action="/rollouts" {
            (parts::once())
            input type="hidden" name="workspaces" value=(behind.join(" "));
            input type="hidden" name="comment" value=(comment);
            button.primary #do-create name="do" value="create" { "Plan their rollout" }
        }
    };
    html! { #behind { (parts::notice(Tone::Warning, &title, offer)) } }
}

fn row(visit: &Visit, set: &VariableSet, known: &WorkspaceNames) -> Markup {
    html! {
        li.row {
            .grow {
                b { (set.name) }
                p.meta {
                    @for glob in &set.workspaces { code { (glob) } }
                    span { (parts::count(set.variables.len(), "variable")) }
                    @if let Some(vault) = &set.vault { span { "Vault: " code { (vault.address) } } }
                    @if set.sops_age_key.is_some() { (parts::tag(Tone::Neutral, "SOPS key")) }
                }
                (known.show(&set.workspaces))
            }
            (resources::edit_and_delete(visit, "variable set", &set.name))
        }
    }
}

fn variables(visit: &Visit, set: &VariableSet) -> Markup {
    let shown = SetInput::keeping(set).variables;
    html! {
        @if !shown.is_empty() {
            .card {
                table {
                    thead { tr { th { "Variable" } th { "Value" } td {} } }
                    tbody {
                        @for (name, variable) in &shown {
                            tr {
                                td { code.name { (name) } }
                                td {
                                    @if let Some(reference) = &variable.vault { "From Vault at " code { (reference) } }
                                    @else { (parts::preview(variable.json.as_deref().map(Into::into).as_ref())) }
                                }
                                td.end { .row-buttons {
                                    a.button.small href=(visit.address_at(&[("variable", name)])) { "Edit" }
                                    (parts::row_button("unset", name, "Delete", Some(&format!("Delete the variable {name}?"))))
                                } }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn variable_form<'a>(visit: &'a Visit, set: &VariableSet, form: &'a Form) -> VariableForm<'a> {
    let existing = set.variables.iter().map(|(name, SetVariable { value, .. })| {
        let shown = match value {
            SetValue::Stored(variable) => (!variable.sensitive).then(|| Given::Json(variable.json.clone())),
            SetValue::Vault(reference) => Some(Given::Vault(reference.clone())),
        };
        Existing { name: name.clone(), value: shown, fingerprint: visit.fingerprint(name, value) }
    });
    let existing = existing.collect();
    VariableForm { form, name_field: "variable", takes_vault: true, existing, edited: visit.query.given("variable") }
}

fn fields<'a>(visit: &Visit, form: &'a Form, old: Option<&VariableSet>) -> [Field<'a>; 10] {
    let (token, secret_id) = match old.and_then(|old| old.vault.as_ref()).map(|vault| &vault.login) {
        Some(VaultLogin::Token(token)) => (Some(token), None),
        Some(VaultLogin::AppRole { secret_id, .. }) => (None, Some(secret_id)),
        _ => (None, None),
    };
    let SetInput { workspaces, vault, .. } = old.map(SetInput::keeping).unwrap_or_default();
    let vault = vault.unwrap_or_default();
    let address = form.line("address", "Address").stored(vault.address).placeholder("https://vault.example.com:8200");
    [
        form.area("workspaces", "Workspaces", 2)
            .stored(workspaces.join("\n"))
            .placeholder("prod-*")
            .hint("Names or globs."),
        resources::secret_if_it_has_a_user(address, form.get("address")),
        form.line("namespace", "Namespace").stored(vault.namespace.unwrap_or_default()),
        form.area("ca_cert", "CA certificate", 2).stored(vault.ca_cert.unwrap_or_default()),
        form.line("token_file", "Token file on the server").stored(vault.token_file.unwrap_or_default()),
        form.line("approle_mount", "AppRole mount")
            .stored(vault.approle_mount.unwrap_or_default())
            .placeholder("approle"),
        form.line("role_id", "AppRole role ID").stored(vault.role_id.unwrap_or_default()),
        StoredSecret::new(visit, "secret_id", "secret ID", secret_id).line(form, "AppRole secret ID"),
        (StoredSecret::new(visit, "token", "token", token).line(form, "Token"))
            .hint("Give a token, a token file, or an AppRole."),
        (sops_key(visit, old).area(form, "SOPS age key"))
            .hint("What age-keygen writes. SOPS files in the set's workspaces are decrypted with it."),
    ]
}

fn sops_key(visit: &Visit, old: Option<&VariableSet>) -> StoredSecret {
    StoredSecret::new(visit, "sops_age_key", "SOPS key", old.and_then(|old| old.sops_age_key.as_ref()))
}
