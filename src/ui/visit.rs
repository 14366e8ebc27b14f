//! One request of someone who is signed in.

use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};

use super::forms::Form;
use super::layout::{self, Page, Reader};
use super::parts::{Tone, number};
use super::session;
use crate::app::App;
use crate::app::access::Caller;
use crate::app::access::checked::{Checked, CheckedPlan, may};
use crate::app::error::Error;
use crate::app::paging::{self, PageRequest};
use crate::http::problem::Problem;

/// A list's page is in the field `page` of the address. Further lists on a page have fields that end so.
const PAGE: &str = "page";

pub struct Visit {
    pub app: App,
    pub caller: Caller,
    pub path: String,
    /// The workspace or the plan that the path names.
    pub name: String,
    pub query: Form,
}

impl FromRequestParts<App> for Visit {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Response> {
        let here = parts.uri.path_and_query().map_or("/", |target| target.as_str());
        let caller = session::caller(app, &parts.headers).await.map_err(|error| match error {
            Error::Unauthorized(_) if parts.method == Method::POST => session::ended(app, here),
            Error::Unauthorized(_) => {
                Redirect::to(&address("/sign-in", [("next", if here == "/" { "" } else { here })])).into_response()
            }
            other => layout::failure(None, other.into()),
        })?;
        tracing::Span::current().record("subject", &caller.subject);
        let names = RawPathParams::from_request_parts(parts, app).await.ok();
        let name = names.iter().flatten().map(|(_, name)| name.to_owned()).next().unwrap_or_default();
        let query = Form::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let visit = Self { app: app.clone(), caller, path: parts.uri.path().to_owned(), name, query };
        match app.access.advice(&visit.caller) {
            // A terminal may be signed in before the first grant, as a browser may.
            Some(advice) if visit.path != "/login" => Err(visit.no_role(&advice)),
            _ => Ok(visit),
        }
    }
}

impl Visit {
    /// The answer to a link.
    pub fn show(&self, page: Result<Page, Problem>) -> Response {
        self.respond(page.map(|page| if self.query.has("saved") { page.noting(Tone::Good, "Saved.") } else { page }))
    }

    pub fn respond(&self, page: Result<Page, Problem>) -> Response {
        let reader = Some(Reader { caller: &self.caller, path: &self.path });
        match page {
            Ok(page) => layout::document(reader, page),
            Err(problem) => layout::failure(reader, problem),
        }
    }

    fn no_role(&self, advice: &str) -> Response {
        let page = Page::new("No role yet", html! { #no-role .card.empty { h1 { "No role yet" } p { (advice) } } });
        let status = if self.path == "/" { StatusCode::OK } else { StatusCode::FORBIDDEN };
        (status, self.respond(Ok(page))).into_response()
    }

    /// The workspace that the path names, if the visitor has the permission.
    pub async fn workspace<P: may::Needed>(&self) -> Result<Checked<P>, Problem> {
        self.workspace_named(&self.name).await
    }

    pub async fn workspace_named<P: may::Needed>(&self, name: &str) -> Result<Checked<P>, Problem> {
        Ok(self.app.access.workspace(&self.caller, name).await?)
    }

    /// The plan that the path names, if the visitor has the permission.
    pub async fn plan<P: may::Needed>(&self) -> Result<CheckedPlan<P>, Problem> {
        Ok(self.app.access.plan_named(&self.caller, &self.name).await?)
    }

    /// Changes whenever the secret does, and gives none of it away. `place` tells the secrets of a page apart.
    pub fn fingerprint(&self, place: &str, secret: &impl serde::Serialize) -> String {
        let seed = serde_json::json!([self.path, self.query.get("edit"), place, secret]);
        hex::encode(&self.app.store.derive("form", &seed.to_string())[..16])
    }

    /// This page's address, with its filter and its place in its list.
    pub fn here(&self) -> String {
        self.address_at(&[])
    }

    /// This page's address with some fields replaced, at the start of its list.
    pub fn address_with(&self, replaced: &[(&str, &str)]) -> String {
        self.address_at(&[replaced, &[(PAGE, "")]].concat())
    }

    /// This page's address, with a note that a change was saved, and with its editor closed.
    pub fn saved(&self) -> String {
        self.address_at(&[("edit", ""), ("version", ""), ("saved", "true")])
    }

    /// The page of the list that the address asks for.
    pub fn page(&self, limit: usize) -> Result<PageRequest, Problem> {
        self.page_in(PAGE, limit)
    }

    pub fn page_in(&self, field: &str, limit: usize) -> Result<PageRequest, Problem> {
        Ok(PageRequest::numbered(limit, self.query.parsed(field)?.unwrap_or(1))?)
    }

    pub fn pager<T>(&self, page: &paging::Page<T>) -> Markup {
        self.pager_in(PAGE, page)
    }

    pub fn pager_in<T>(&self, field: &str, page: &paging::Page<T>) -> Markup {
        let Some(place) = page.place.filter(|place| place.number > 1 || page.next.is_some()) else { return html! {} };
        let link = |to: usize| self.address_at(&[(field, &to.to_string())]);
        // The list may have shrunk since the link was made.
        let previous = (place.number - 1).min(place.total.div_ceil(place.limit).max(1));
        let before = (place.number - 1) * place.limit;
        html! {
            nav.pager aria-label="Pages" {
                @if previous > 0 { a.button rel="prev" href=(link(previous)) { "Previous" } }
                span.muted {
                    @if page.items.is_empty() { "None" } @else { (number(before + 1)) "–" (number(before + page.items.len())) }
                    " of " (number(place.total))
                }
                @if page.next.is_some() { a.button rel="next" href=(link(place.number + 1)) { "Next page" } }
            }
        }
    }

    pub fn address_at(&self, replaced: &[(&str, &str)]) -> String {
        let is_kept = |name: &str| name != "saved" && replaced.iter().all(|(new, _)| *new != name);
        address(&self.path, self.query.fields().filter(|(name, _)| is_kept(name)).chain(replaced.iter().copied()))
    }
}

/// Empty fields are left out.
pub fn address<'a>(path: &str, fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let fields: Vec<_> = fields.into_iter().filter(|(_, value)| !value.is_empty()).collect();
    match serde_urlencoded::to_string(fields) {
        Ok(query) if !query.is_empty() => format!("{path}?{query}"),
        _ => path.to_owned(),
    }
}

/// For lists that are shown whole.
pub fn largest_page() -> Result<PageRequest, Problem> {
    Ok(PageRequest::new(Some(PageRequest::MAX_LIMIT), None)?)
}
