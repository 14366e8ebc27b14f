//! The readers of a workspace's keys, with those that are blocked first.

use maud::html;

use super::sections;
use crate::features::readers::asking;
use crate::features::readers::survey::PATIENCE;
use crate::features::workspaces::pages::frame;
use crate::ui::layout::Page;
use crate::ui::visit::Visit;
use crate::ui::{Result, parts};

pub async fn show(visit: &Visit) -> Result<Page> {
    let view = frame::load(visit).await?;
    let readership = asking::readership(&visit.app, &visit.workspace().await?, PATIENCE).await?;
    let path = visit.query.get("path").trim();
    let mut readers = readership.of_path(path);
    readers.sort_by_key(|reader| reader.blocked_on.is_empty());
    let page = visit.page(100)?.of(readers);
    let body = html! {
        @if readership.has_sources {
            form.filters role="search" data-filter {
                input #search type="search" name="path" value=(path) placeholder="A key or a folder" aria-label="Path"
                    autocomplete="off" autocapitalize="off";
                noscript { button { "Show" } }
            }
            section #readers .stack data-live { (sections::reading(&readership, &page.items)) (visit.pager(&page)) }
        } @else {
            (parts::empty("No known reader", html! {
                p { "Once kvplan knows of your Nomad, Traefik or templates, each plan says what it will do to them." }
                @if visit.caller.may_run_server().is_ok() { a.button href="/readers" { "Add a source of readers" } }
            }))
        }
    };
    Ok(frame::frame(visit, &view, "Readers", body))
}
