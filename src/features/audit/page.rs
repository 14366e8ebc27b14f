//! Who did what, newest first.

use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde_json::Value;

use super::AuditQuery;
use super::routes::audit_csv;
use crate::app::error::Error;
use crate::features::audit;
use crate::store::records::AuditEntry;
use crate::ui::forms::{self, Form};
use crate::ui::layout::Page;
use crate::ui::parts::{self, one_line, short};
use crate::ui::visit::{Visit, address};
use crate::ui::{Result, resources};

pub async fn show(visit: &Visit) -> Result<Page> {
    let query = &visit.query;
    visit.caller.may_read_audit()?;
    let found = async { Result::Ok(audit::list(&visit.app, &visit.caller, &wanted(query)?, &visit.page(100)?).await?) };
    let found = match found.await {
        Err(problem) if !forms::is_about_input(&problem) => return Err(problem),
        found => found,
    };
    let body = html! {
        (resources::heading("Audit log", "Each entry was written in the same transaction as what it records."))
        form.filters role="search" data-filter {
            (query.input("search", "workspace", "Workspaces").placeholder("prod-*"))
            (query.input("search", "subject", "Subject"))
            (query.input("search", "action", "Action").placeholder("plan.apply"))
            (query.input("search", "plan", "Id of a plan or a token"))
            (query.input("datetime-local", "since", "Since, in UTC"))
            (query.input("datetime-local", "until", "Until"))
            button { "Filter" }
            button formaction="/audit.csv" { "Download as CSV" }
        }
        section #entries data-live {
            @match &found {
                Err(problem) => (query.refusal(problem)),
                Ok(page) if page.items.is_empty() => (parts::empty("No entries", html! { p { "A filter has to match a whole name." } })),
                Ok(page) => {
                    .card {
                        table.audit {
                            thead { tr { th { "Time, UTC" } th { "Who" } th { "Did" } th { "To" } th { "Details" } } }
                            tbody { @for entry in &page.items { (row(entry)) } }
                        }
                    }
                    (visit.pager(page))
                }
            }
        }
    };
    Ok(Page::new("Audit log", body).following("*"))
}

pub async fn download(visit: Visit) -> Response {
    let csv = async { audit_csv(visit.app.clone(), visit.caller.clone(), wanted(&visit.query)?).await };
    match csv.await {
        // The page says what is wrong with the filter, and keeps it.
        Err(problem) if forms::is_about_input(&problem) => {
            Redirect::to(&address("/audit", visit.query.fields())).into_response()
        }
        answer => answer.unwrap_or_else(|problem| visit.respond(Err(problem))),
    }
}

fn wanted(query: &Form) -> Result<AuditQuery> {
    let [workspaces, subject, action] = ["workspace", "subject", "action"].map(|name| query.owned(name));
    let id = query.given("plan").map(str::to_ascii_lowercase);
    if id.as_ref().is_some_and(|id| !id.chars().all(|character| character.is_ascii_hexdigit() || character == '-')) {
        return Err(Error::field("plan", "must be an id or the start of one, such as 3f2a9c1e").into());
    }
    let plan = id.as_ref().and_then(|id| id.parse().ok());
    let short_id = if plan.is_some() { None } else { id };
    let since = query.time("since")?;
    let until = query.time("until")?;
    Ok(AuditQuery { workspace: None, workspaces, subject, action, plan, short_id, since, until })
}

fn row(entry: &AuditEntry) -> Markup {
    // A setting that is turned off or unset is news. What a plan is not, is not.
    let is_news =
        |value: &Value| entry.action == "settings.update" || !(value.is_null() || value == "" || value == false);
    let details = entry.detail.as_object().into_iter().flatten().filter(|(_, value)| is_news(value));
    html! {
        tr {
            td.muted { (entry.time.strftime("%F %T")) }
            td { b { (entry.subject) } }
            td { code { (entry.action) } }
            td {
                @if let Some(workspace) = &entry.workspace { a href={ "/workspaces/" (workspace) } { (workspace) } " " }
                @if entry.action.starts_with("plan.") {
                    a href={ "/plans/" (entry.target) } { code { (short(&entry.target)) } }
                } @else if entry.action.starts_with("token.") {
                    code title=(entry.target) { (short(&entry.target)) }
                } @else if entry.action != "config.put" && entry.workspace.as_ref() != Some(&entry.target) {
                    code { (one_line(&entry.target, 100)) }
                }
            }
            td { p.meta { @for (name, value) in details { span { (name) ": " b { (one_line(&in_words(value), 300)) } } } } }
        }
    }
}

fn in_words(value: &Value) -> String {
    let joined = |parts: Vec<String>| if parts.is_empty() { "none".to_owned() } else { parts.join(", ") };
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => joined(items.iter().map(in_words).collect()),
        Value::Object(fields) => joined(
            fields
                .iter()
                .filter(|(_, value)| **value != 0)
                .map(|(name, value)| format!("{name} {}", in_words(value)))
                .collect(),
        ),
        other => other.to_string(),
    }
}
