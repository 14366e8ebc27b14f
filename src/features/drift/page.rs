//! How Consul differs, right now, from what the last apply left.

use std::time::Duration;

use maud::html;

use crate::domain::Permission;
use crate::features::drift;
use crate::features::workspaces::pages::frame;
use crate::ui::changes::{self, Kind, Style};
use crate::ui::layout::Page;
use crate::ui::visit::Visit;
use crate::ui::{Result, parts};

/// A page that would take longer is first shown without its list.
const PATIENCE: Duration = Duration::from_secs(1);

pub async fn show(visit: &Visit) -> Result<Page> {
    let view = frame::load(visit).await?;
    let name = &view.workspace.name;
    let decided_in = visit.caller.can(Permission::Override, name).then(|| name.clone());
    let style = Style { decided_in, ..Style::new(visit, Kind::Past) };
    let workspace = visit.workspace().await?;
    let page = style.page(visit)?;
    let patience = if visit.query.has("wait") { Duration::MAX } else { PATIENCE };
    let drift = tokio::time::timeout(patience, drift::list(&visit.app, &workspace, visit.query.get("prefix"), &page));
    let Ok(drift) = drift.await else {
        // The browser keeps this page in sight while it waits for the next.
        let reading = html! {
            meta http-equiv="refresh" content={ "0; url=" (visit.address_at(&[("wait", "true")])) };
            p.muted role="status" { "Reading Consul…" }
        };
        return Ok(frame::frame(visit, &view, "Drift", reading));
    };
    let found = match drift {
        // The rest of the workspace can be seen while Consul is away.
        Err(error) => parts::problem(&error.into()),
        Ok(page) if page.items.is_empty() => {
            parts::empty("No drift", html! { p { "Consul holds what the last apply left." } })
        }
        Ok(page) => html! {
            p.muted {
                "These keys were changed in Consul, outside kvplan. Keep holds a key as it is now, "
                "and Repair undoes its change. A plan of the configuration undoes them all."
            }
            @let pager = visit.pager(&page);
            (changes::by_folder(page.items, style).await?)
            (pager)
        },
    };
    Ok(frame::frame(visit, &view, "Drift", html! { section #drift .stack data-live { (found) } }))
}
