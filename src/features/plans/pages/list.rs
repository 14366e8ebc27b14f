//! A workspace's plans, newest first, and asking for another.

use maud::html;

use super::request;
use crate::domain::Permission;
use crate::features::plans::requests::PlanRequest;
use crate::features::plans::views;
use crate::features::workspaces::pages::frame;
use crate::store::PlanFilter;
use crate::ui::forms::Form;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::visit::Visit;
use crate::ui::{Result, parts};

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let Visit { app, caller, name, .. } = visit;
    let view = frame::load(visit).await?;
    let page = views::list(app, &visit.workspace().await?, PlanFilter::default(), &visit.page(50)?).await?;
    let body = html! {
        .with-side {
            section #plans data-live {
                @if page.items.is_empty() {
                    (parts::empty("No plans yet", frame::first_step(visit, &view)))
                } @else {
                    ol.card.rows { @for view in &page.items { (parts::plan_row(&view.plan, html! {})) } }
                }
                (visit.pager(&page))
            }
            form #new-plan .card.padded.stack method="post" {
                (parts::once())
                h2 { "New plan" }
                (form.area("comment", "What it is for", 2).placeholder("Optional"))
                (form.check("adopt", "Adopt existing keys")
                    .hint("Takes over a prefix that holds other keys. The plan lists each one that it would delete."))
                (parts::action("plan", "Plan", "", caller.may(Permission::Plan, name)))
            }
        }
    };
    Ok(frame::frame(visit, &view, "Plans", body))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let comment = form.text("comment").trim().to_owned();
    request::start(visit, &visit.name, PlanRequest { comment, adopt: form.has("adopt"), ..PlanRequest::default() })
        .await
}
