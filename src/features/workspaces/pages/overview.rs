//! The first page: the plans that wait for the visitor, and then every workspace.

use maud::{Markup, html};

use super::frame;
use crate::domain::Plan;
use crate::features::plans::views;
use crate::features::workspaces::{self, WorkspaceView};
use crate::model::SyncStatus;
use crate::ui::Result;
use crate::ui::layout::Page;
use crate::ui::parts::{self, Icon, ago, number};
use crate::ui::visit::Visit;

const PLANS_PER_PAGE: usize = 10;

pub async fn show(visit: &Visit) -> Result<Page> {
    let Visit { app, caller, query, .. } = visit;
    let search = query.get("search").trim();
    let workspaces = workspaces::list(app, caller, search, &visit.page(100)?).await?;
    let (to_approve, to_apply) = views::awaiting(app, caller).await?;
    let body = html! {
        .heading {
            h1 { "Workspaces" }
            form.search role="search" data-filter {
                input #search type="search" name="search" value=(search) placeholder="Search workspaces and plans"
                    aria-label="Search workspaces and plans" autocomplete="off";
            }
            (parts::new_workspace_link(caller))
        }
        (plans(visit, "awaiting", "To approve", to_approve)?)
        (plans(visit, "ready", "Ready to apply", to_apply)?)
        section #workspaces data-live {
            @if !workspaces.items.is_empty() {
                .card {
                    table.workspaces {
                        thead { tr { th { "Workspace" } th { "Status" } th.number { "Keys" } th { "Last change" } th { "Latest plan" } } }
                        tbody { @for view in &workspaces.items { (row(view)) } }
                    }
                }
            } @else if !search.is_empty() {
                (parts::empty("No workspace matches", html! { p { "Try a shorter part of its name." } }))
            } @else {
                (parts::empty("No workspaces yet", html! {
                    p { "A workspace manages a set of Consul keys, and shows each change to them before it is made." }
                    @if caller.may_run_server().is_ok() {
                        a.button href="/new" { "Start from keys that are in Consul" }
                    } @else {
                        p { "Ask an admin to make one, or to give you a role on one." }
                    }
                }))
            }
            (visit.pager(&workspaces))
        }
    };
    Ok(Page::new("Workspaces", body).following("*"))
}

fn plans(visit: &Visit, id: &str, title: &str, mut plans: Vec<Plan>) -> Result<Markup> {
    let search = visit.query.get("search").trim().to_lowercase();
    plans.retain(|plan| {
        let texts = [&plan.workspace, &parts::plan_title(plan), &plan.requested_by, &plan.id.to_string()];
        texts.iter().any(|text| text.to_lowercase().contains(&search))
    });
    let total = plans.len();
    let field = format!("{id}_page");
    let page = visit.page_in(&field, PLANS_PER_PAGE)?.of(plans);
    Ok(html! {
        section.waiting id=(id) data-live {
            @if total > 0 {
                .heading { h2 { (title) } span.tag.active { (number(total)) } }
                ul.card.rows.attention {
                    @for plan in &page.items { (parts::plan_row(plan, html! { span.lead { (plan.workspace) } })) }
                }
                (visit.pager_in(&field, &page))
            }
        }
    })
}

fn row(view: &WorkspaceView) -> Markup {
    let WorkspaceView { workspace, latest_plan, standing, .. } = view;
    html! {
        tr {
            td {
                a.title href={ "/workspaces/" (workspace.name) } { (workspace.name) }
                @if workspace.lock.is_some() { " " span.tag.neutral { (Icon::Lock) "locked" } }
                @if view.freeze.is_some() { " " span.tag.neutral { (Icon::Lock) "frozen" } }
            }
            td {
                (frame::sync_badge(view))
                @if workspace.drift.is_some() && standing.status != SyncStatus::Drifted {
                    " " span.tag.warning { (Icon::Drift) "drift" }
                }
            }
            td.number data-label="Keys" { (number(workspace.key_count)) }
            td.muted data-label="Last change" {
                @match &workspace.last_apply { Some(last) => (ago(last.at)), None => "never" }
            }
            td {
                @if let Some(plan) = latest_plan {
                    a.plain href={ "/plans/" (plan.id) } { (parts::plan_title(plan)) } " " (parts::counts(&plan.summary()))
                }
            }
        }
    }
}
