//! The variables that many workspaces share.

use maud::{Markup, html};

use super::input::{SetInput, SetVariableInput, VaultInput};
use crate::domain::sets::{VariableSet, VaultLogin};
use crate::domain::workspace::desired::Expected;
use crate::registry;
use crate::ui::Result;
use crate::ui::forms::Form;
use crate::ui::forms::field::Field;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::parts::{self, Tone};
use crate::ui::resources::{self, StoredSecret};
use crate::ui::visit::{Visit, address};

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let sets = registry::list::<VariableSet>(&visit.app, &visit.caller, &visit.page(100)?).await?;
    let edited = edited(visit).await?;
    let saving = form.of("save");
    let name = edited.as_ref().map(|set| &*set.name);
    let [workspaces, vault @ ..] = fields(saving, edited.as_ref());
    let [token, secret_id, key] = secrets(edited.as_ref());
    let uses_vault = edited.as_ref().is_some_and(|set| set.vault.is_some()) || saving.given("address").is_some();
    let body = html! {
        (resources::heading("Variable sets", "A set gives its variables to every workspace that it matches. A workspace's own count over them."))
        .with-side.wide.editing[edited.is_some()] {
            section.stack {
                @if let Some(set) = &edited {
                    (variables(set, form.of("set")))
                } @else if sets.items.is_empty() {
                    (parts::empty("No variable sets yet", html! { p { "Add one to keep a shared value or secret in one place." } }))
                } @else {
                    ul.card.rows { @for set in &sets.items { (row(visit, set)) } }
                    (visit.pager(&sets))
                }
            }
            form.card.padded.stack id=(resources::form_id(name)) method="post" {
                (resources::naming(saving, "variable set", name))
                (workspaces)
                details open[uses_vault] {
                    summary { "Vault" }
                    .stack {
                        @for field in vault { (field) }
                        (saving.input("password", secret_id.name, "AppRole secret ID").placeholder(secret_id.placeholder()))
                        (saving.input("password", token.name, "Token").placeholder(token.placeholder())
                            .hint("Give a token, a token file, or an AppRole."))
                    }
                }
                (saving.area(key.name, "SOPS age key", 2).secret().placeholder(if key.is_set { "Kept" } else { "" })
                    .hint("What age-keygen writes. SOPS files in the set's workspaces are decrypted with it."))
                (key.removal(saving))
                button.primary #do-save name="do" value="save" { "Save" }
            }
        }
    };
    Ok(Page::new("Variable sets", body))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let Visit { app, caller, .. } = visit;
    caller.may_run_server()?;
    if form.action() == "delete" {
        registry::delete::<VariableSet>(app, caller, form.get("target"), &Expected::Anything).await?;
        return Ok(Done::GoTo(visit.saved()));
    }
    let old = edited(visit).await?;
    let name = old.as_ref().map_or(form.get("name").trim(), |old| &old.name);
    let mut input = old.as_ref().map(SetInput::keeping).unwrap_or_default();
    match (form.action(), &old) {
        ("save", _) => read_settings(&form.merged(&fields(form, old.as_ref()))?, old.as_ref(), &mut input)?,
        ("set", Some(_)) => drop(input.variables.insert(form.get("variable").trim().to_owned(), read_variable(form)?)),
        ("unset", Some(_)) => drop(input.variables.remove(form.get("target"))),
        _ => return Err(form.unknown_action()),
    }
    let expected = old.as_ref().map_or(Expected::Absent, |old| Expected::OneOf(vec![old.version]));
    registry::put::<VariableSet>(app, caller, name, input, &expected).await?;
    Ok(Done::GoTo(address(&visit.path, [("edit", name), ("saved", "true")])))
}

async fn edited(visit: &Visit) -> Result<Option<VariableSet>> {
    let Some(name) = visit.query.given("edit") else { return Ok(None) };
    Ok(Some(registry::get(&visit.app, &visit.caller, name).await?))
}

fn read_settings(form: &Form, old: Option<&VariableSet>, input: &mut SetInput) -> Result<()> {
    let [.., key] = secrets(old);
    (input.workspaces, input.sops_age_key) = (form.lines("workspaces"), key.read(form, false)?);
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

fn read_variable(form: &Form) -> Result<SetVariableInput> {
    let (json, vault) = match form.get("kind") {
        "vault" => (None, Some(form.get("value").trim().to_owned())),
        _ => (Some(form.json_value()?), None),
    };
    Ok(SetVariableInput { json, sensitive: form.has("sensitive").then_some(true), vault })
}

fn row(visit: &Visit, set: &VariableSet) -> Markup {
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
            }
            (resources::edit_and_delete(visit, "variable set", &set.name))
        }
    }
}

fn variables(set: &VariableSet, form: &Form) -> Markup {
    let shown = SetInput::keeping(set).variables;
    let was_secret = shown.get(form.get("variable").trim()).is_some_and(|old| old.sensitive == Some(true));
    let value = form.area("value", "Value", 3).unkept();
    let kinds =
        [("text", "Text"), ("json", "JSON: a number, a list, a map"), ("vault", "A place in Vault: path#field")];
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
                                td.end { (parts::row_button("unset", name, "Delete", Some(&format!("Delete the variable {name}?")))) }
                            }
                        }
                    }
                }
            }
        }
        form #set .card.padded.stack method="post" {
            (parts::once())
            h2 { "Set a variable" }
            (form.line("variable", "Name").required())
            (if was_secret || form.has("sensitive") { value.secret() } else { value })
            (form.choice("kind", "Read it as", kinds))
            (form.check("sensitive", "Sensitive").hint("It is never shown again. One that is sensitive stays so."))
            button #do-set name="do" value="set" { "Set" }
        }
    }
}

fn fields<'a>(form: &'a Form, old: Option<&VariableSet>) -> [Field<'a>; 7] {
    let SetInput { workspaces, vault, .. } = old.map(SetInput::keeping).unwrap_or_default();
    let vault = vault.unwrap_or_default();
    let address = form.line("address", "Address").stored(vault.address).placeholder("https://vault.example.com:8200");
    [
        form.area("workspaces", "Workspaces", 2)
            .stored(workspaces.join("\n"))
            .placeholder("prod-*")
            .hint("One glob to a line."),
        resources::secret_if_it_has_a_user(address, form.get("address")),
        form.line("namespace", "Namespace").stored(vault.namespace.unwrap_or_default()),
        form.area("ca_cert", "CA certificate", 2).stored(vault.ca_cert.unwrap_or_default()),
        form.line("token_file", "Token file on the server").stored(vault.token_file.unwrap_or_default()),
        form.line("approle_mount", "AppRole mount")
            .stored(vault.approle_mount.unwrap_or_default())
            .placeholder("approle"),
        form.line("role_id", "AppRole role ID").stored(vault.role_id.unwrap_or_default()),
    ]
}

fn secrets(old: Option<&VariableSet>) -> [StoredSecret; 3] {
    let login = old.and_then(|old| old.vault.as_ref()).map(|vault| &vault.login);
    [
        StoredSecret { name: "token", label: "token", is_set: matches!(login, Some(VaultLogin::Token(_))) },
        StoredSecret {
            name: "secret_id",
            label: "secret ID",
            is_set: matches!(login, Some(VaultLogin::AppRole { .. })),
        },
        StoredSecret {
            name: "sops_age_key",
            label: "SOPS key",
            is_set: old.is_some_and(|old| old.sops_age_key.is_some()),
        },
    ]
}
