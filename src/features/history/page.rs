//! Every key written, for an auditor. An admin on `*` also purges deleted workspaces here, and erases past values.

use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};

use super::changes::{self, ChangesQuery, WrittenKey};
use super::erasing;
use super::json::ErasureRequest;
use super::routes::changes_csv;
use crate::app::paging::PageRequest;
use crate::domain::Workspace;
use crate::features::history;
use crate::model::{Content, split_names};
use crate::ui::forms::submit::Done;
use crate::ui::forms::{self, Form};
use crate::ui::layout::Page;
use crate::ui::parts::{self, Tone, ago, one_line, short};
use crate::ui::visit::{Visit, address};
use crate::ui::{Result, resources};

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    let Visit { app, caller, query, .. } = visit;
    let page = changes::list(app, caller, &wanted(query)?, &PageRequest::new(None, query.given("cursor"))?).await?;
    let deleted = if caller.may_read_audit().is_ok() { history::list_deleted(app, caller).await? } else { Vec::new() };
    let runs_server = caller.may_run_server().is_ok();
    let body = html! {
        (resources::heading("Changes", "Each key that an apply has written, newest first."))
        form.filters role="search" {
            (query.input("search", "workspace", "Workspaces").placeholder("prod-*"))
            (query.input("search", "prefix", "Path starts with"))
            (query.input("datetime-local", "since", "Since, in UTC"))
            (query.input("datetime-local", "until", "Until"))
            button { "Filter" }
            button formaction="/changes.csv" { "Download as CSV" }
        }
        .stack {
            section #writes {
                @if page.items.is_empty() {
                    (parts::empty("No changes", html! { p { "No apply that you may see has written such a key." } }))
                } @else {
                    .card {
                        table.audit {
                            thead { tr { th { "Time, UTC" } th { "Workspace" } th { "Path" } th { "Value" } th { "Plan" } } }
                            tbody { @for key in &page.items { (row(key)) } }
                        }
                    }
                }
                @if let Some(next) = &page.next {
                    nav.pager aria-label="Pages" { a.button rel="next" href=(visit.address_at(&[("cursor", next)])) { "Older" } }
                }
            }
            @if !deleted.is_empty() {
                h2 { "Deleted workspaces" }
                ul #deleted .card.rows { @for workspace in &deleted { (deleted_row(workspace, runs_server)) } }
            }
            @if runs_server { (erase_form(form.of("erase"))) }
        }
    };
    Ok(Page::new("Changes", body))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let Visit { app, caller, .. } = visit;
    caller.may_run_server()?;
    match form.action() {
        "purge" => history::purge(app, caller, form.get("target")).await?,
        "erase" => {
            let request = |dry_run| ErasureRequest {
                path: form.get("path").trim().to_owned(),
                workspaces: split_names(form.get("erased_in")),
                dry_run,
            };
            let preview = erasing::erase(app, caller, request(true)).await?;
            let values = parts::count(preview.values, "past value");
            form.ask_first(&format!("this erases {values} for good; {}", preview.clauses().join("; ")))?;
            erasing::erase(app, caller, request(false)).await?;
        }
        _ => return Err(form.unknown_action()),
    }
    Ok(Done::GoTo(visit.saved()))
}

pub async fn download(visit: Visit) -> Response {
    let csv = async { changes_csv(visit.app.clone(), visit.caller.clone(), wanted(&visit.query)?).await };
    match csv.await {
        // The page says what is wrong with the filter.
        Err(problem) if forms::is_about_input(&problem) => {
            Redirect::to(&address("/changes", visit.query.fields())).into_response()
        }
        answer => answer.unwrap_or_else(|problem| visit.respond(Err(problem))),
    }
}

fn wanted(query: &Form) -> Result<ChangesQuery> {
    Ok(ChangesQuery {
        workspaces: query.owned("workspace"),
        prefix: query.owned("prefix"),
        since: query.time("since")?,
        until: query.time("until")?,
    })
}

fn row(WrittenKey { time, workspace, plan, change, .. }: &WrittenKey) -> Markup {
    let change = &change.change;
    let approvers = Vec::from_iter(plan.approvals.iter().map(|approval| &*approval.subject));
    let value = |side: &Option<Content>| match side {
        None => html! { span.muted { "absent" } },
        Some(_) if change.sensitive => html! { span.muted { "(sensitive)" } },
        Some(content) => parts::preview(Some(content)),
    };
    html! {
        tr {
            td.muted { (time.strftime("%F %T")) }
            td {
                @if workspace.deleted_at.is_some() {
                    (workspace.name) " " (parts::tag(Tone::Neutral, "deleted"))
                } @else {
                    a href={ "/workspaces/" (workspace.name) } { (workspace.name) }
                }
                @if workspace.name_at(*time) != workspace.name { p.meta { "then " (workspace.name_at(*time)) } }
            }
            td { code { (one_line(&change.key.path, 300)) } }
            td { (value(&change.before)) " → " (value(&change.after)) }
            td {
                p.meta {
                    a href={ "/plans/" (plan.id) } { code { (short(&plan.id.to_string())) } }
                    @if let Some(commit) = &plan.inputs.commit { code { (short(&commit.id)) } }
                    span { "by " b { (one_line(plan.author(), 100)) } }
                    @if !approvers.is_empty() { span { "approved by " b { (approvers.join(", ")) } } }
                    @if plan.break_glass { (parts::tag(Tone::Warning, "broke the glass")) }
                    @if let Some(verdict) = plan.verification_status() { span { "verification: " (verdict) } }
                }
            }
        }
    }
}

fn deleted_row(workspace: &Workspace, may_purge: bool) -> Markup {
    let question = format!("Erase all plans and history of {}? This cannot be undone.", workspace.name);
    html! {
        li.row {
            .grow {
                a href=(address("/changes", [("workspace", &*workspace.name)])) { b { (workspace.name) } }
                @if let Some(time) = workspace.deleted_at { p.meta { span { "Deleted " (ago(time)) } } }
            }
            @if may_purge { (parts::row_button("purge", &workspace.id.to_string(), "Purge", Some(&question))) }
        }
    }
}

fn erase_form(form: &Form) -> Markup {
    html! {
        form #erase .card.padded.stack method="post" {
            (parts::once())
            h2 { "Erase a key's past values" }
            p.muted { "For a secret that was applied as a plain value. Change the key first, since its current value stays." }
            .pair {
                (form.line("path", "Path").required())
                (form.line("erased_in", "Only in these workspaces").placeholder("All, and deleted ones too"))
            }
            (form.question())
            (parts::action("erase", "Erase", "danger", Ok::<(), String>(())))
        }
    }
}
