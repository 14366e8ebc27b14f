//! The first page: the rollouts and the plans that wait for the visitor, and then every workspace.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::frame;
use crate::domain::Plan;
use crate::features::plans::awaiting::{self, Awaiting};
use crate::features::rollouts::pages::list;
use crate::features::rollouts::{self, RolloutView};
use crate::features::workspaces::{self, WorkspaceView};
use crate::model::{BlockerKind, RolloutStatus, SyncStatus};
use crate::store::OpenPlan;
use crate::ui::Result;
use crate::ui::layout::Page;
use crate::ui::parts::{self, Icon, Tone, ago, number};
use crate::ui::visit::Visit;

const PLANS_PER_PAGE: usize = 10;
const STATUSES: [(SyncStatus, &str); 6] = [
    (SyncStatus::Failing, "Failing"),
    (SyncStatus::Drifted, "Drifted"),
    (SyncStatus::WaitingForApproval, "Plan waiting"),
    (SyncStatus::OutOfSync, "Out of sync"),
    (SyncStatus::Applying, "Applying"),
    (SyncStatus::InSync, "In sync"),
];

pub async fn show(visit: &Visit) -> Result<Page> {
    let Visit { app, caller, query, .. } = visit;
    let search = query.get("search").trim();
    let status = query.parsed("status")?;
    let workspaces = match status {
        Some(status) => workspaces::list_by_status(app, caller, search, status, &visit.page(100)?).await?,
        None => workspaces::list(app, caller, search, &visit.page(100)?).await?,
    };
    let mut open = awaiting::candidates(app, caller).await?;
    let unfinished = rollouts::unfinished(app, caller, &open.iter().filter_map(|plan| plan.rollout).collect()).await?;
    open.retain(|plan| unfinished.iter().all(|view| Some(view.rollout.id) != plan.rollout));
    let (to_apply, to_approve): (Vec<_>, Vec<_>) = open.into_iter().partition(|plan| plan.is_approved);
    let body = html! {
        .heading {
            h1 { "Workspaces" }
            form.search.with-status role="search" data-filter {
                input #search type="search" name="search" value=(search) placeholder="Search workspaces and plans"
                    aria-label="Search workspaces and plans" autocomplete="off";
                select #status name="status" aria-label="Status of the workspaces" autocomplete="off" {
                    option value="" { "Any status" }
                    @for (value, label) in STATUSES { option value=(value) selected[status == Some(value)] { (label) } }
                }
                noscript { button { "Show" } }
            }
            (parts::new_workspace_link(caller))
        }
        (lost_markers(workspaces::without_markers(app, caller).await?))
        (rollouts(visit, unfinished)?)
        (plans(visit, "awaiting", "To approve", &to_approve).await?)
        (plans(visit, "ready", "Ready to apply", &to_apply).await?)
        section #workspaces data-live {
            @if !workspaces.items.is_empty() {
                .card {
                    table.workspaces {
                        thead { tr { th { "Workspace" } th { "Status" } th.number { "Keys" } th { "Last change" } th { "Latest plan, and the reason for the status" } } }
                        tbody { @for view in &workspaces.items { (row(view)) } }
                    }
                }
            } @else if status.is_some() {
                (parts::empty("No workspace has that status", html! {}))
            } @else if !search.is_empty() {
                (parts::empty("No workspace matches", html! { p { "Try a shorter part of its name." } }))
            } @else {
                (parts::empty("No workspaces yet", html! {
                    p { "A workspace manages a set of Consul keys, and shows each change to them before it is made." }
                    @if caller.may_serve_a_team().is_ok() {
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

/// `lost` has the workspaces whose markers have gone, by cluster.
fn lost_markers(lost: BTreeMap<String, Vec<String>>) -> Markup {
    html! {
        section #lost .stack data-live {
            @for (cluster, names) in lost {
                @let title = format!("The cluster {cluster} has lost the markers and keys of {}.", parts::count(names.len(), "workspace"));
                (parts::notice(Tone::Bad, &title, html! {
                    p { "That is how a rebuilt Consul looks. A repair puts back what was applied, and nothing else." }
                    form method="post" action="/rollouts" {
                        (parts::once())
                        input type="hidden" name="mode" value="repair";
                        input type="hidden" name="workspaces" value=(names.join(" "));
                        button name="do" value="create" { "Plan the repair" }
                    }
                }))
            }
        }
    }
}

/// Each is one row, in place of its plans. The halted ones come first.
fn rollouts(visit: &Visit, mut views: Vec<RolloutView>) -> Result<Markup> {
    let search = visit.query.get("search").trim().to_lowercase();
    views.retain(|view| {
        let own = [list::title(view), view.rollout.requested_by.clone(), view.rollout.id.to_string()];
        let of_plans = view.plans().flat_map(|plan| [plan.workspace.clone(), plan.id.to_string()]);
        own.into_iter().chain(of_plans).any(|text| text.to_lowercase().contains(&search))
    });
    views.sort_by_key(|view| view.status != RolloutStatus::Halted);
    let total = views.len();
    let page = visit.page_in("rollouts_page", PLANS_PER_PAGE)?.of(views);
    Ok(html! {
        section.waiting #rollouts data-live {
            @if total > 0 {
                .heading { h2 { "Rollouts" } span.tag.active { (number(total)) } }
                ul.card.rows.attention { @for view in &page.items { (list::row(view)) } }
                (visit.pager_in("rollouts_page", &page))
            }
        }
    })
}

async fn plans(visit: &Visit, id: &str, title: &str, candidates: &[OpenPlan]) -> Result<Markup> {
    let search = visit.query.get("search").trim().to_lowercase();
    let is_found = |text: &str| text.to_lowercase().contains(&search);
    let is_wanted = |plan: &Plan| {
        is_found(&plan.workspace)
            || is_found(&plan.requested_by)
            || is_found(&parts::plan_title(plan))
            || is_found(&plan.id.to_string())
    };
    let field = format!("{id}_page");
    let ids = Vec::from_iter(candidates.iter().map(|plan| plan.id));
    let page = visit.page_in(&field, PLANS_PER_PAGE)?;
    let is_thorough = !search.is_empty() || visit.query.has("older") || visit.query.has(&field);
    let Awaiting { page, total, unread } =
        awaiting::among(&visit.app, &visit.caller, &ids, &page, is_thorough, is_wanted).await?;
    Ok(html! {
        section.waiting id=(id) data-live {
            @if total > 0 {
                .heading { h2 { (title) } span.tag.active { @if unread > 0 { "up to " } (number(total)) } }
                @if !page.items.is_empty() {
                    ul.card.rows.attention {
                        @for plan in &page.items { (parts::plan_row(plan, html! { span.lead { (plan.workspace) } })) }
                    }
                }
                @if unread > 0 && page.next.is_none() {
                    p.hint {
                        "Of the newest " (number(ids.len() - unread)) " open plans, "
                        @if page.items.is_empty() { "none waits" } @else { "only these wait" } " for you. "
                        a href=(visit.address_at(&[("older", "true")])) { "Look through the " (number(unread)) " older ones" }
                    }
                }
                (visit.pager_in(&field, &page))
            }
        }
    })
}

/// Of what a plan waits for, it leaves out the advice and the rollout, which has a row of its own.
fn reason(WorkspaceView { standing, blockers, .. }: &WorkspaceView) -> Option<String> {
    let own = blockers.iter().filter(|blocker| blocker.kind() != BlockerKind::Rollout).map(ToString::to_string);
    let causes = Vec::from_iter(own.map(|words| words.split("; ").next().unwrap_or_default().to_owned()));
    if standing.status == SyncStatus::WaitingForApproval && !causes.is_empty() {
        return Some(causes.join("; "));
    }
    standing.reason.clone()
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
                @if let Some(reason) = reason(view) { p.hint.why { (parts::sentence(&parts::one_line(&parts::with_short_ids(&reason), 300))) } }
                @if let Some(drift) = &workspace.drift { p.hint.why { (parts::count(drift.count, "key")) " changed outside kvplan." } }
            }
        }
    }
}
