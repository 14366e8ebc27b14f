//! A workspace's variables.

use maud::{Markup, html};

use super::ShownVariable;
use crate::features::variables;
use crate::features::workspaces::pages::frame;
use crate::model::VariableOrigin;
use crate::ui::forms::Form;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::visit::{Visit, largest_page};
use crate::ui::{Result, parts};

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let page = variables::list(&visit.app, &visit.workspace().await?, &visit.page(200)?).await?;
    let form = form.of("set");
    let all = variables::list(&visit.app, &visit.workspace().await?, &largest_page()?).await?.items;
    let is_secret =
        form.has("sensitive") || all.iter().any(|old| old.sensitive && Some(&*old.name) == form.given("name"));
    let value = form.area("value", "Value", 3).unkept();
    let body = html! {
        .with-side {
            section #variables data-live {
                @if page.items.is_empty() {
                    (parts::empty("No variables", html! { p { "Set one here to give a value to a variable of the configuration." } }))
                } @else {
                    .card {
                        table {
                            thead { tr { th { "Variable" } th { "Value" } th { "From" } td {} } }
                            tbody {
                                @for variable in &page.items {
                                    tr {
                                        td { code.name { (variable.name) } }
                                        td { @if variable.origin != VariableOrigin::Conflict { (parts::preview(variable.json.as_deref().map(Into::into).as_ref())) } }
                                        td { (origin(variable)) }
                                        td.end {
                                            @if variable.origin == VariableOrigin::Workspace {
                                                (parts::row_button("delete", &variable.name, "Delete", Some(&format!("Delete the variable {}?", variable.name))))
                                            }
                                        }
                                    }
                                }
                            }
                        }
                    }
                }
                (visit.pager(&page))
            }
            form #set .card.padded.stack method="post" {
                (parts::once())
                h2 { "Set a variable" }
                (form.line("name", "Name").required())
                (if is_secret { value.secret() } else { value })
                (form.choice("kind", "Read it as", [("text", "Text"), ("json", "JSON: a number, a list, a map")]))
                (form.check("sensitive", "Sensitive").hint("It is never shown again. One that is sensitive stays so."))
                button #do-set name="do" value="set" { "Set" }
            }
        }
    };
    Ok(frame::frame(visit, &frame::load(visit).await?, "Variables", body))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let app = &visit.app;
    match form.action() {
        "set" => {
            let variable = form.get("name").trim();
            let sensitive = form.has("sensitive").then_some(true);
            variables::put(app, &visit.workspace().await?, variable, form.json_value()?, sensitive).await?;
        }
        "delete" => variables::delete(app, &visit.workspace().await?, form.get("target")).await?,
        _ => return Err(form.unknown_action()),
    }
    Ok(Done::GoTo(visit.saved()))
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
