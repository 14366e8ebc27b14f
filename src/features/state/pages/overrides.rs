//! The overrides, and the form that changes one key.

use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, html};

use crate::app::access::checked::may;
use crate::app::consul::secrecy::ShownKey;
use crate::app::error::Error;
use crate::domain::plan::expiry::Expiry;
use crate::domain::{OverrideRequest, Permission};
use crate::features::plans::pages::request;
use crate::features::plans::requests::PlanRequest;
use crate::features::state::{self, ShownOverride};
use crate::features::workspaces::pages::frame;
use crate::features::{configs, drift};
use crate::http::problem::Problem;
use crate::model::{Content, Format, Mode};
use crate::planner::difference::Extent;
use crate::planner::text::{is_invisible, printable};
use crate::ui::Result;
use crate::ui::changes::{self, Kind, Style, key_address};
use crate::ui::forms::submit::Done;
use crate::ui::forms::{Form, invalid};
use crate::ui::layout::Page;
use crate::ui::parts::{self, Tone, ago, one_line};
use crate::ui::visit::Visit;

const PATIENCE: Duration = Duration::from_secs(3);
const SEE_THE_PLAN: &str = "The plan shows the value that it keeps.";
const ORDERS: [(&str, &str); 5] = [
    ("set", "Hold it at this value"),
    ("remove", "Hold it absent"),
    ("keep", "Keep it as it is in Consul now"),
    ("repair", "Repair it: write back what was applied"),
    ("release", "Release its override"),
];

pub async fn show(visit: &Visit) -> Result<Page> {
    let view = frame::load(visit).await?;
    let page = state::list_overrides(&visit.app, &visit.workspace().await?, &visit.page(100)?).await?;
    let may_override = visit.caller.can(Permission::Override, &visit.name);
    let body = html! {
        section #overrides .stack data-live {
            @if page.items.is_empty() {
                (parts::empty("No overrides", html! {
                    p { "An override holds one key at a value, whatever the configuration says." }
                }))
            } @else {
                p.muted { "Each ends when it is released, or when a configuration that agrees with it is applied." }
                ul.card.rows { @for shown in &page.items { (row(&visit.name, shown, may_override)) } }
            }
            (visit.pager(&page))
            @if may_override { p { a.button href={ "/workspaces/" (visit.name) "/key" } { "Override a key" } } }
        }
    };
    Ok(frame::frame(visit, &view, "Overrides", body))
}

pub async fn edit(visit: &Visit, form: &Form) -> Result<Page> {
    let workspace = visit.workspace::<may::Override>().await?;
    let view = frame::load(visit).await?;
    let path = visit.query.get("path");
    let datacenter = visit.query.given("datacenter");
    let key = state::get_key(&visit.app, &visit.workspace().await?, path, datacenter).await?;
    let is_secret = key.as_ref().is_some_and(|key| key.held.sensitive);
    let text = key.as_ref().map_or(Some(""), editable);
    let value = match form.area("value", "Value", 4).initial(text.unwrap_or_default()) {
        field if is_secret => field.secret().hint("The value is sensitive, so it is not shown."),
        field if text.is_none() => {
            field.hint("The value is binary, or has characters that a form would hide or change, so it is not shown.")
        }
        field if key.is_none() => field.unkept(),
        field => field,
    };
    let may_keep = workspace.drift.is_some() || [&visit.query, form].iter().any(|it| it.get("order") == "keep");
    let kept = if may_keep && !path.is_empty() {
        live_value(visit, path, datacenter).await?
    } else {
        html! { p.hint { (SEE_THE_PLAN) } }
    };
    let is_kv = workspace.config.as_ref().is_some_and(|config| config.format == Format::Kv.to_string());
    let may_configure =
        is_kv && workspace.settings.source.is_none() && visit.caller.can(Permission::Configure, &visit.name);
    let body = html! {
        // The browser keeps a draft by its form's id, and one key's must never come back in another's.
        form id={ "key-" (hex::encode(format!("{path}\0{}", datacenter.unwrap_or_default()))) } .card.padded.stack.narrow.orders method="post" action=(visit.here()) {
            h2 { "Change one key" }
            @if path.is_empty() { (form.line("path", "Path").required()) } @else { p { code.name { (printable(path)) } } }
            (form.choice("order", "What to do", ORDERS).initial(visit.query.given("order").unwrap_or("set")))
            .if-set { (value) }
            #kept .if-keep { (kept) }
            @if !is_secret { .if-set.if-keep { (form.check("sensitive", "The value is a secret")) } }
            (form.line("datacenter", "Datacenter").initial(datacenter.unwrap_or_default()).placeholder("The key's own"))
            (form.line("until", "For").placeholder("Until it is released").hint("A span such as 2h, or a time in UTC. The key then goes back by itself."))
            (form.line("comment", "Why"))
            @if visit.caller.can(Permission::BreakGlass, &visit.name) {
                (form.check("break_glass", "Break the glass").hint("The plan needs no approval. That is announced and audited."))
            }
            (parts::once())
            .buttons {
                button.primary #do-override name="do" value="override" { "Plan it" }
                @if may_configure { button #do-configure name="do" value="configure" { "Put it in the configuration instead" } }
            }
            p.hint { "Nothing is written until the plan is applied. A key that has an override stays held until that is released, whatever is put in the configuration." }
        }
    };
    Ok(frame::frame(visit, &view, "Overrides", body))
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let path = visit.query.typed("path").unwrap_or(form.get("path")).to_owned();
    let value = form.text("value");
    let comment = form.get("comment").trim().to_owned();
    let mut override_request = OverrideRequest {
        datacenter: form.owned("datacenter"),
        sensitive: form.has("sensitive"),
        ..OverrideRequest::default()
    };
    if form.get("order") == "set" && value.is_empty() {
        let key = state::get_key(&visit.app, &visit.workspace().await?, &path, override_request.datacenter.as_deref())
            .await?;
        if key.is_some_and(|key| key.held.sensitive || editable(&key).is_none()) {
            return Err(Problem::from(Error::field(
                "value",
                "must be typed, since the one that it replaces is not shown",
            )));
        }
    }
    match (form.action(), form.get("order")) {
        ("configure", _) if override_request.sensitive => {
            return Err(invalid("a new secret can only be held, or marked in the editor"));
        }
        ("configure", order @ ("set" | "remove")) => {
            let datacenter = override_request.datacenter.as_deref();
            let value = (order == "set").then_some(value);
            configs::one_key::put(&visit.app, &visit.workspace().await?, path, datacenter, value).await?;
            return request::start(visit, &visit.name, PlanRequest { comment, ..PlanRequest::default() }).await;
        }
        ("configure", _) => return Err(invalid("only a value, or the key's removal, can be put in the configuration")),
        ("override", "set") => override_request.set = [(path, value)].into(),
        ("override", "remove") => override_request.remove = [path].into(),
        ("override", "keep") => override_request.keep = [path].into(),
        ("override", "repair") => override_request.repair = [path].into(),
        ("override", "release") => override_request.release = [path].into(),
        _ => return Err(form.unknown_action()),
    }
    let mode = Some(Mode::Override);
    let break_glass = form.has("break_glass");
    request::start(
        visit,
        &visit.name,
        PlanRequest {
            mode,
            override_request,
            comment,
            break_glass,
            until: form.future_time("until")?,
            ..PlanRequest::default()
        },
    )
    .await
}

/// What "Keep" would hold the key at.
async fn live_value(visit: &Visit, path: &str, datacenter: Option<&str>) -> Result<Markup> {
    let workspace = visit.workspace().await?;
    let Ok(Ok(mut drift)) = tokio::time::timeout(PATIENCE, drift::of_path(&visit.app, &workspace, path)).await else {
        return Ok(html! { p.hint { "Consul cannot be read just now. " (SEE_THE_PLAN) } });
    };
    drift.retain(|shown| datacenter.is_none_or(|name| shown.change.key.scope.datacenter() == name));
    if drift.is_empty() {
        return Ok(html! { p.hint { "The key has not drifted. " (SEE_THE_PLAN) } });
    }
    let style = Style { shows_scope: true, shows_folder: true, extent: Extent::Whole, ..Style::new(visit, Kind::Past) };
    Ok(html! {
        .card.folder {
            .caption { "The key is kept as this change has left it in Consul." }
            @for change in changes::each(drift, style).await? { (change) }
        }
    })
}

fn editable(key: &ShownKey) -> Option<&str> {
    key.held
        .content
        .text()
        .filter(|text| text.chars().all(|character| matches!(character, '\n' | '\t') || !is_invisible(character)))
}

fn row(workspace: &str, shown: &ShownOverride, may_override: bool) -> Markup {
    let ShownOverride { key, held, declared, sensitive, plan } = shown;
    let value = |content: &Option<Content>| match content {
        Some(content) => parts::preview((!sensitive).then_some(content)),
        None => html! { "absent" },
    };
    html! {
        li.row {
            .grow {
                code.name { (printable(&key.path)) } " " (parts::tag(Tone::Neutral, &printable(&key.scope.to_string())))
                @if plan.break_glass { " " (parts::tag(Tone::Bad, "break glass")) }
                p.meta { span { "Held: " (value(held)) } span { "Declared: " (value(declared)) } }
                p.meta {
                    span { "By " b { (plan.requested_by) } " " a href={ "/plans/" (plan.id) } { (ago(plan.created_at)) } }
                    @match plan.expiry {
                        Some(Expiry { at, .. }) if at < Timestamp::now() => { (parts::tag(Tone::Warning, &format!("overdue since {at:.0}"))) }
                        Some(Expiry { at, .. }) => { span { (format!("Ends at {at:.0}")) } }
                        None => {}
                    }
                    @if !plan.comment.is_empty() { span { (one_line(&plan.comment, 200)) } }
                }
            }
            @if may_override && plan.expiry.is_some() { a.button.small href=(key_address(workspace, key, "keep")) { "Extend" } }
            @if may_override { a.button.small href=(key_address(workspace, key, "release")) { "Release" } }
        }
    }
}
