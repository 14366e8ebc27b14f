//! The grants of groups.

use maud::html;

use crate::domain::workspace::desired::Expected;
use crate::features::tokens::grants;
use crate::features::workspaces;
use crate::registry;
use crate::store::records::Group;
use crate::ui::forms::Form;
use crate::ui::forms::field::Field;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::visit::Visit;
use crate::ui::{Result, parts, resources};

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let groups = registry::list::<Group>(&visit.app, &visit.caller, &visit.page(100)?).await?;
    let workspaces = workspaces::confinements(&visit.app, &visit.caller).await?;
    let edited = edited(visit).await?;
    let form = form.of("save");
    let name = edited.as_ref().map(|group| &*group.name);
    let body = html! {
        (resources::heading("Groups", "People have the grants of the groups that their provider says they are in. A change counts at once."))
        .with-side.editing[edited.is_some()] {
            section {
                @if groups.items.is_empty() {
                    (parts::empty("No groups yet", html! { p {
                        "Name one exactly as the provider does. The group " code { "user:ana@example.com" } " holds that one person's grants."
                    } }))
                } @else {
                    ul.card.rows { @for group in &groups.items {
                        li.row {
                            .grow { b { (group.name) } (grants::tags(&group.grants)) (grants::cautions(&group.grants, &workspaces)) }
                            (resources::edit_and_delete(visit, "group", &group.name))
                        }
                    } }
                }
                (visit.pager(&groups))
            }
            form.card.padded.stack id=(resources::form_id(name)) method="post" {
                (resources::naming(form, "group", name))
                (field(form, edited.as_ref()))
                button.primary #do-save name="do" value="save" { "Save" }
            }
        }
    };
    Ok(Page::new("Groups", body))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let Visit { app, caller, .. } = visit;
    if form.action() == "delete" {
        registry::delete::<Group>(app, caller, form.get("target"), &Expected::Anything).await?;
    } else {
        let old = edited(visit).await?;
        let grants = grants::read(&form.merged(&[field(form, old.as_ref())])?)?;
        let name = old.as_ref().map_or(form.get("name").trim(), |old| &old.name).to_owned();
        registry::put::<Group>(app, caller, &name, grants, &registry::unchanged(app, old.as_ref())).await?;
    }
    Ok(Done::GoTo(visit.saved()))
}

async fn edited(visit: &Visit) -> Result<Option<Group>> {
    let Some(name) = visit.query.given("edit") else { return Ok(None) };
    Ok(Some(registry::get(&visit.app, &visit.caller, name).await?))
}

fn field<'a>(form: &'a Form, old: Option<&Group>) -> Field<'a> {
    let lines = old.iter().flat_map(|old| &old.grants).map(|grant| format!("{} {}", grant.role, grant.workspaces));
    grants::field(form).stored(lines.collect::<Vec<_>>().join("\n"))
}
