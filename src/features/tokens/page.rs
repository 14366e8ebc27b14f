//! Issuing and revoking tokens.

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};

use super::grants;
use super::sessions::{self, SignedIn};
use crate::features::{tokens, workspaces};
use crate::store::records::{Origin, SessionKind, Token};
use crate::ui::forms::Form;
use crate::ui::forms::submit::Done;
use crate::ui::layout::Page;
use crate::ui::parts::{self, Tone, ago};
use crate::ui::visit::Visit;
use crate::ui::{Result, resources};

const SESSIONS_PAGE: &str = "sessions_page";
const LIFETIMES: [(&str, &str); 5] =
    [("1", "In a day"), ("30", "In 30 days"), ("90", "In 90 days"), ("365", "In a year"), ("", "Never")];

pub async fn show(visit: &Visit, form: &Form) -> Result<Page> {
    page(visit, form, html! {}).await
}

pub async fn act(visit: &Visit, form: &Form) -> Result<Done> {
    let Visit { app, caller, .. } = visit;
    if form.action() == "revoke" {
        tokens::revoke(app, caller, form.get("target")).await?;
        return Ok(Done::GoTo(visit.saved()));
    }
    if form.action() == "sign-out" {
        sessions::end(app, caller, form.get("target")).await?;
        return Ok(Done::GoTo(visit.saved()));
    }
    if form.action() == "revoke-all" {
        let count = tokens::revoke_subject(app, caller, form.get("revoked").trim()).await?;
        let tone = if count == 0 { Tone::Warning } else { Tone::Good };
        let ended = parts::notice(tone, &format!("Tokens and sign-ins ended: {count}."), html! {});
        return Ok(Done::Show(page(visit, &Form::default(), ended).await?));
    }
    let subject = form.get("subject").trim().to_owned();
    let grants = grants::read(form)?;
    let end =
        form.parsed::<u16>("days")?.map(|days| Timestamp::now() + SignedDuration::from_hours(24 * i64::from(days)));
    let (token, text) = tokens::create(app, caller, subject, grants, form.lines("groups"), end).await?;
    let title = format!("Copy the token for {} now. It is not shown again.", token.subject);
    let issued = parts::notice(Tone::Good, &title, html! { pre.secret #issued { (text) } });
    let warnings = grants::warnings(&token.grants, &workspaces::confinements(app, caller).await?);
    let issued = html! { (issued) @for warning in warnings { (parts::notice(Tone::Warning, &warning, html! {})) } };
    Ok(Done::Show(page(visit, &Form::default(), issued).await?))
}

async fn page(visit: &Visit, form: &Form, issued: Markup) -> Result<Page> {
    let tokens = tokens::list(&visit.app, &visit.caller, &visit.page(100)?).await?;
    let workspaces = workspaces::confinements(&visit.app, &visit.caller).await?;
    let sessions = visit.page_in(SESSIONS_PAGE, 50)?.of(sessions::list(&visit.app, &visit.caller).await?);
    let revocation = form.of("revoke-all");
    let form = form.of("issue");
    let body = html! {
        (resources::heading("Tokens", "A token says who someone is, and what they may do in which workspaces."))
        (issued)
        .with-side {
            section.stack {
                @if tokens.items.is_empty() {
                    (parts::empty("No tokens yet", html! { p { "Issue one to each person and pipeline, so that an approval says who gave it." } }))
                } @else {
                    ul.card.rows { @for token in &tokens.items { (row(token, &workspaces)) } }
                }
                (visit.pager(&tokens))
                h2 { "Signed in now" }
                ul #sessions .card.rows { @for signed_in in &sessions.items { (session_row(visit, signed_in)) } }
                (visit.pager_in(SESSIONS_PAGE, &sessions))
                form #revoke-all .card.padded.stack method="post" {
                    (parts::once())
                    (parts::ask("revoke-all", "End every token and session of this subject?"))
                    h2 { "Sign someone out everywhere" }
                    (revocation.line("revoked", "Whose tokens and sessions").required().hint("Remove them at the provider too, or they can sign in again."))
                    button.danger #do-revoke-all name="do" value="revoke-all" { "End them all" }
                }
            }
            form #issue .card.padded.stack method="post" {
                (parts::once())
                h2 { "Issue a token" }
                (form.line("subject", "Subject").required().hint("The person or pipeline. Approvals count subjects."))
                (grants::field(form))
                (form.area("groups", "Groups", 2).hint("One on each line. The token has their grants too."))
                (form.choice("days", "Expires", LIFETIMES).initial(90))
                button.primary #do-issue name="do" value="issue" { "Issue" }
            }
        }
    };
    Ok(Page::new("Tokens", body))
}

fn row(token: &Token, workspaces: &[(String, bool)]) -> Markup {
    html! {
        li.row {
            .grow {
                b { (token.subject) }
                (grants::tags(&token.grants))
                @for group in &token.groups { " " (parts::tag(Tone::Neutral, &format!("in {group}"))) }
                p.meta {
                    code { (token.id) }
                    span { @match token.used_at { Some(time) => { "Last used " (ago(time)) }, None => "Never used" } }
                    span { "Issued by " (token.created_by) " " (ago(token.created_at)) }
                    @match token.expires_at {
                        Some(end) if end <= Timestamp::now() => (parts::tag(Tone::Bad, "expired")),
                        Some(end) => span { "Expires on " (end.strftime("%-d %b %Y")) },
                        None => span { "Never expires" },
                    }
                }
                (grants::cautions(&token.grants, workspaces))
            }
            (parts::row_button("revoke", &token.id.to_string(), "Revoke", Some(&format!("Revoke this token of {}?", token.subject))))
        }
    }
}

fn session_row(visit: &Visit, SignedIn { id, subject, session }: &SignedIn) -> Markup {
    let is_own = visit.caller.session_hash() == Some(&session.hash);
    let place = match session.kind {
        _ if is_own => "this browser",
        Some(SessionKind::Browser) => "browser",
        Some(SessionKind::Terminal) => "terminal",
        None => "browser or terminal",
    };
    html! {
        li.row {
            .grow {
                b { (subject) } " " (parts::tag(Tone::Neutral, place))
                p.meta {
                    @match &session.token {
                        Some(token) if token.origin == Origin::SignIn => span { "By single sign-on" },
                        Some(token) => span { "With the token " code { (parts::short(&token.id.to_string())) } },
                        None => span { "With the server's admin token" },
                    }
                    @if let Some(time) = session.created_at { span { "Signed in " (ago(time)) } }
                    span { "Ends " (session.expires_at.strftime("%-d %b at %H:%M UTC")) }
                }
            }
            @if !is_own { (parts::row_button("sign-out", id, "Sign out", Some(&format!("End this session of {subject}?")))) }
        }
    }
}
