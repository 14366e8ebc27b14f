//! The heading and the tabs that a workspace's pages share.

use jiff::Timestamp;
use maud::{Markup, html};

use crate::domain::Permission;
use crate::domain::apply::blocker::Blocker;
use crate::features::workspaces::{self, WorkspaceView};
use crate::model::{BlockerKind, OnDrift, Status, SyncStatus};
use crate::ui::Result;
use crate::ui::layout::Page;
use crate::ui::parts::badges::badge;
use crate::ui::parts::{self, Icon, Tone, ago, count, number, prose};
use crate::ui::visit::Visit;

/// The end of each tab's address, its label, and what it takes to open it.
const TABS: [(&str, &str, Permission); 10] = [
    ("", "Keys", Permission::View),
    ("/plans", "Plans", Permission::View),
    ("/readers", "Readers", Permission::View),
    ("/drift", "Drift", Permission::View),
    ("/overrides", "Overrides", Permission::View),
    ("/outputs", "Outputs", Permission::View),
    ("/graph", "Graph", Permission::View),
    ("/configuration", "Configuration", Permission::Configure),
    ("/variables", "Variables", Permission::Configure),
    ("/settings", "Settings", Permission::View),
];

pub async fn load(visit: &Visit) -> Result<WorkspaceView> {
    Ok(workspaces::get(&visit.app, &visit.workspace().await?).await?)
}

pub fn frame(visit: &Visit, view: &WorkspaceView, tab: &str, body: Markup) -> Page {
    let workspace = &view.workspace;
    let name = &workspace.name;
    let home = format!("/workspaces/{}", workspace.name);
    let policies = Vec::from_iter(workspace.policies.iter().filter(|cover| !cover.is_ended_freeze(Timestamp::now())));
    let body = html! {
        header.page #head data-live {
            .heading {
                h1 { (name) }
                span #status { (sync_badge(view)) }
                @if workspace.config.is_some() && visit.caller.can(Permission::Plan, name) {
                    form.end method="post" action={ (home) "/plans" } { (parts::once()) button.primary #plan-now name="do" value="plan" { "Plan now" } }
                }
            }
            p.meta {
                span { (count(workspace.key_count, "key")) " on cluster " (workspace.settings.cluster) }
                @if let Some(membership) = &workspace.team { span { "Team " (membership.team) } }
                @if workspace.override_count > 0 {
                    span { a #override-count href={ (home) "/overrides" } { (count(workspace.override_count, "override")) } }
                }
                @if let Some(config) = &workspace.config { span { "Configuration version " (config.version) ", " (config.format) } }
                @if !workspace.is_desired_applied() && let Some(applied) = workspace.applied.as_ref() {
                    span { "Applied: " a href={ "/plans/" (applied.plan) } { "version " (applied.inputs.config_version.unwrap_or_default()) } }
                }
                @if let Some(source) = &workspace.settings.source {
                    span { "Follows " code { (parts::one_line(&source.branch, 100)) } " of " (source.repository) }
                }
                @if !policies.is_empty() {
                    span {
                        "Policies:"
                        @for cover in &policies { " " a href={ "/policies#policy-" (cover.policy) } { (cover.policy) } }
                    }
                }
                @if let Some(last) = &workspace.last_apply {
                    span { "Last changed " a href={ "/plans/" (last.plan) } { (ago(last.at)) } }
                }
            }
            .stack.banners { (banners(view)) }
            nav.tabs aria-label="Workspace" {
                @for (end, label, deed) in TABS {
                    @if visit.caller.can(deed, name) {
                        a href={ (home) (end) } aria-current=[(label == tab).then_some("page")] {
                            (label)
                            @if label == "Drift" && let Some(drift) = workspace.drift.as_ref() {
                                span.tag.warning { (number(drift.count)) }
                            }
                        }
                    }
                }
            }
        }
        (body)
    };
    Page::new(format!("{tab} · {name}"), body).following(name)
}

fn banners(WorkspaceView { workspace, latest_plan, open_plan, standing, blockers, freeze }: &WorkspaceView) -> Markup {
    let went_wrong = latest_plan.as_ref().is_some_and(|plan| matches!(plan.status, Status::Errored | Status::Failed));
    let has_banner = workspace.apply.is_some() || went_wrong || !workspace.source_status.errors.is_empty();
    let is_only_waiting =
        standing.status == SyncStatus::WaitingForApproval && workspace.promotion.reverted_failure.is_none();
    let is_unexplained = (workspace.unreadable.is_some() || !has_banner) && !is_only_waiting;
    let has_own_banner = |blocker: &&Blocker| matches!(blocker.kind(), BlockerKind::Freeze | BlockerKind::Lock);
    html! {
        @if let Some(freeze) = freeze { (parts::freeze(freeze)) }
        @if let Some(lock) = &workspace.lock {
            (parts::notice(Tone::Warning, &format!("Locked by {}, so no apply can start", lock.holder), html! {
                p.prose { (prose(&lock.reason)) " " span.muted { (ago(lock.since)) } }
            }))
        }
        @if let Some(apply) = &workspace.apply {
            @let title = match apply.abandoned {
                true => "An apply was abandoned, and what it wrote is unknown until Consul answers".to_owned(),
                false => format!("{} is applying a plan", apply.by),
            };
            (parts::notice(Tone::Active, &title, html! { " " a href={ "/plans/" (apply.plan) } { "Follow it" } }))
        } @else if let Some(plan) = open_plan.as_ref().or(latest_plan.as_ref()) {
            @let link = html! { " " a href={ "/plans/" (plan.id) } { (parts::plan_title(plan)) } };
            @match plan.status {
                Status::Planned => (parts::notice(Tone::Active, "A plan needs approval:", link)),
                Status::Approved if !blockers.is_empty() => (parts::notice(Tone::Active, "An approved plan waits:", link)),
                Status::Approved => (parts::notice(Tone::Active, "A plan is ready to apply:", link)),
                Status::Errored | Status::Failed => (parts::notice(Tone::Bad, "The latest plan went wrong:", link)),
                _ => {}
            }
        }
        @if is_unexplained && let Some(reason) = standing.reason.as_ref() {
            @let tone = if standing.status == SyncStatus::Failing { Tone::Bad } else { Tone::Warning };
            #standing { (parts::notice(tone, &parts::sentence(reason), html! {})) }
        }
        (parts::blockers(blockers.iter().filter(|blocker| !has_own_banner(blocker) && !matches!(blocker, Blocker::Approvals(_)))))
        (parts::diagnostics(&workspace.source_status.errors))
    }
}

/// What to do in a workspace that has applied nothing.
pub fn first_step(visit: &Visit, view: &WorkspaceView) -> Markup {
    let workspace = &view.workspace;
    html! {
        @if workspace.config.is_some() {
            p { "Make a plan, and apply it." }
        } @else if workspace.settings.source.is_some() {
            p { "The first plan starts when the branch has been fetched." }
        } @else if visit.caller.can(Permission::Configure, &workspace.name) {
            p { "Write a configuration here, or upload a folder with " code { "kvplan apply -w " (workspace.name) " ." } }
            a.button href={ "/workspaces/" (workspace.name) "/configuration" } { "Write a configuration" }
        } @else {
            p { "Someone with the planner role has to add a configuration." }
        }
    }
}

pub(super) fn sync_badge(WorkspaceView { workspace, standing, .. }: &WorkspaceView) -> Markup {
    let is_watched = workspace.settings.on_drift != OnDrift::Off;
    badge(match standing.status {
        SyncStatus::InSync if workspace.applied.is_none() => (Tone::Neutral, Icon::Info, "Nothing applied"),
        SyncStatus::InSync if !is_watched => (Tone::Neutral, Icon::Check, "Applied, drift not watched"),
        SyncStatus::OutOfSync => (Tone::Warning, Icon::Info, "Out of sync"),
        SyncStatus::InSync => (Tone::Good, Icon::Check, "In sync"),
        SyncStatus::Drifted => (Tone::Warning, Icon::Drift, "Drifted"),
        SyncStatus::WaitingForApproval => (Tone::Active, Icon::Clock, "Plan waiting"),
        SyncStatus::Applying => (Tone::Active, Icon::Spinner, "Applying"),
        SyncStatus::Failing => (Tone::Bad, Icon::Warning, "Failing"),
    })
}
