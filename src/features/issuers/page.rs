//! The CI platforms whose jobs are trusted.

use maud::{Markup, html};

use super::json;
use crate::app::error::Error;
use crate::domain::workspace::desired::Expected;
use crate::features::tokens::grants;
use crate::features::workspaces;
use crate::http::problem::Problem;
use crate::registry;
use crate::store::records::Issuer;
use crate::ui::forms::Form;
use crate::ui::forms::field::Field;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::parts::{self, Icon};
use crate::ui::visit::Visit;
use crate::ui::{Result, resources};

const EXAMPLE: &str = r#"[{
  "claims": {"repository_id": "123456789", "ref": "refs/heads/main"},
  "grants": [{"role": "planner", "workspaces": "web-*"}]
}]"#;

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let issuers = registry::list::<Issuer>(&visit.app, &visit.caller, &visit.page(100)?).await?;
    let workspaces = workspaces::confinements(&visit.app, &visit.caller).await?;
    let edited = edited(visit).await?;
    let form = form.of("save");
    let name = edited.as_ref().map(|issuer| &*issuer.name);
    let body = html! {
        (resources::heading("Issuers", "A CI job trades its platform's token for one that lasts an hour, so no secret is kept in CI."))
        .with-side.wide.editing[edited.is_some()] {
            section {
                @if issuers.items.is_empty() {
                    (parts::empty("No issuers yet", html! { p { "Add your CI platform, and say which of its jobs may do what." } }))
                } @else {
                    ul.card.rows { @for issuer in &issuers.items { (row(visit, issuer, &workspaces)) } }
                }
                (visit.pager(&issuers))
            }
            form.card.padded.stack id=(resources::form_id(name)) method="post" {
                (resources::naming(form, "CI issuer", name))
                @for field in fields(visit, form, edited.as_ref()) { (field) }
                button.primary #do-save name="do" value="save" { "Save" }
            }
        }
    };
    Ok(Page::new("Issuers", body))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let Visit { app, caller, .. } = visit;
    caller.may_run_server()?;
    if form.action() == "delete" {
        registry::delete::<Issuer>(app, caller, form.get("target"), &Expected::Anything).await?;
    } else {
        let old = edited(visit).await?;
        let form = form.merged(&fields(visit, form, old.as_ref()))?;
        let trusts: Vec<json::Trust> = serde_json::from_str(form.get("trusts"))
            .map_err(|error| Problem::from(Error::in_field("trusts", error)))?;
        let name = old.as_ref().map_or(form.get("name").trim(), |old| &old.name);
        let issuer = json::NewIssuer {
            issuer: form.get("issuer").trim().to_owned(),
            audience: form.get("audience").trim().to_owned(),
            trusts,
        };
        registry::put::<Issuer>(app, caller, name, issuer, &registry::unchanged(app, old.as_ref())).await?;
    }
    Ok(Done::GoTo(visit.saved()))
}

async fn edited(visit: &Visit) -> Result<Option<Issuer>> {
    let Some(name) = visit.query.given("edit") else { return Ok(None) };
    Ok(Some(registry::get(&visit.app, &visit.caller, name).await?))
}

fn row(visit: &Visit, issuer: &Issuer, workspaces: &[(String, bool)]) -> Markup {
    html! {
        li.row {
            .grow {
                b { (issuer.name) }
                p.meta { code { (issuer.issuer) } span { "Audience: " code { (issuer.audience) } } }
                @for trust in &issuer.trusts {
                    p.meta { @for (name, pattern) in &trust.claims { code { (name) " = " (pattern) } } (grants::tags(&trust.grants)) }
                    (grants::cautions(&trust.grants, workspaces))
                }
                @for warning in issuer.warnings() { p.caution { (Icon::Warning) (warning) "." } }
            }
            (resources::edit_and_delete(visit, "issuer", &issuer.name))
        }
    }
}

fn fields<'a>(visit: &Visit, form: &'a Form, old: Option<&Issuer>) -> [Field<'a>; 3] {
    let trusts = old.and_then(|old| serde_json::to_string_pretty(&old.trusts).ok()).unwrap_or_default();
    let (address, audience) = old.map_or(("", visit.app.links.root()), |old| (&old.issuer, &old.audience));
    [
        form.line("issuer", "Address").stored(address).required().placeholder("https://token.actions.githubusercontent.com"),
        form.line("audience", "Audience").stored(audience).required(),
        (form.area("trusts", "Trusts", 10).stored(trusts).required().placeholder(EXAMPLE))
            .hint("A JSON list. A job gets the grants of each trust whose claims all match. In a pattern, * matches any text."),
    ]
}
