//! The CI platforms whose jobs are trusted.

use maud::{Markup, html};

use super::{grants, shared};
use crate::api::wire;
use crate::dashboard::field::Field;
use crate::dashboard::form::invalid;
use crate::dashboard::parts::Icon;
use crate::dashboard::{Done, Form, Page, Result, Visit, parts};
use crate::service::records::Issuer;

const EXAMPLE: &str = r#"[{
  "claims": {"repository_id": "123456789", "ref": "refs/heads/main"},
  "grants": [{"role": "planner", "workspaces": "web-*"}]
}]"#;

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let issuers = visit.service.issuers.list(&visit.caller, &visit.page(100)?).await?;
    let workspaces = visit.service.workspaces.confinements(&visit.caller).await?;
    let (edited, form) = (edited(visit).await?, form.of("save"));
    let name = edited.as_ref().map(|issuer| &*issuer.name);
    let body = html! {
        (shared::heading("Issuers", "A CI job trades its platform's token for one that lasts an hour, so no secret is kept in CI."))
        .with-side.wide.editing[edited.is_some()] {
            section {
                @if issuers.items.is_empty() {
                    (parts::empty("No issuers yet", html! { p { "Add your CI platform, and say which of its jobs may do what." } }))
                } @else {
                    ul.card.rows { @for issuer in &issuers.items { (row(visit, issuer, &workspaces)) } }
                }
                (visit.pager(&issuers))
            }
            form.card.padded.stack id=(shared::form_id(name)) method="post" {
                (shared::naming(form, "CI issuer", name))
                @for field in fields(visit, form, edited.as_ref()) { (field) }
                button.primary #do-save name="do" value="save" { "Save" }
            }
        }
    };
    Ok(Page::new("Issuers", body))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let Visit { service, caller, .. } = visit;
    caller.may_run_server()?;
    if form.action() == "delete" {
        service.issuers.delete(caller, form.get("target")).await?;
    } else {
        let old = edited(visit).await?;
        let form = form.merged(&fields(visit, form, old.as_ref()))?;
        let trusts: Vec<wire::Trust> =
            serde_json::from_str(form.get("trusts")).map_err(|error| invalid(format!("trusts: {error}")))?;
        let issuer = Issuer {
            name: old.as_ref().map_or(form.get("name").trim(), |old| &old.name).to_owned(),
            issuer: form.get("issuer").trim().to_owned(),
            audience: form.get("audience").trim().to_owned(),
            trusts: trusts.into_iter().map(Into::into).collect(),
        };
        service.issuers.put(caller, &issuer, old.is_none()).await?;
    }
    Ok(Done::GoTo(visit.saved()))
}

async fn edited(visit: &Visit) -> Result<Option<Issuer>> {
    let Some(name) = visit.query.given("edit") else { return Ok(None) };
    Ok(Some(visit.service.issuers.get(&visit.caller, name).await?))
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
            (shared::edit_and_delete(visit, "issuer", &issuer.name))
        }
    }
}

fn fields<'a>(visit: &Visit, form: &'a Form, old: Option<&Issuer>) -> [Field<'a>; 3] {
    let trusts = old.and_then(|old| serde_json::to_string_pretty(&old.trusts).ok()).unwrap_or_default();
    let (address, audience) = old.map_or(("", visit.service.links.root()), |old| (&old.issuer, &old.audience));
    [
        form.line("issuer", "Address").stored(address).required().placeholder("https://token.actions.githubusercontent.com"),
        form.line("audience", "Audience").stored(audience).required(),
        (form.area("trusts", "Trusts", 10).stored(trusts).required().placeholder(EXAMPLE))
            .hint("A JSON list. A job gets the grants of each trust whose claims all match. In a pattern, * matches any text."),
    ]
}
