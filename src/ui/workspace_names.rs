//! Says which workspaces a list of names and globs stands for, so that a typo does not pass for a guard.

use maud::{Markup, html};

use super::Result;
use super::forms::Form;
use super::parts::{Icon, number, one_line};
use super::visit::Visit;
use crate::app::error::Error;
use crate::domain::Permission;
use crate::model::Globs;

const MOST_NAMED: usize = 12;

/// The workspaces that the visitor may view, in order.
pub struct WorkspaceNames {
    names: Vec<String>,
    are_all: bool,
}

impl WorkspaceNames {
    pub async fn load(visit: &Visit) -> Result<Self> {
        let mut names = visit.app.store.read().workspace_names().await.map_err(Error::from)?;
        names.retain(|name| visit.caller.can(Permission::View, name));
        names.sort();
        Ok(Self { names, are_all: visit.caller.may_run_server().is_ok() })
    }

    pub fn without(mut self, name: &str) -> Self {
        self.names.retain(|other| other != name);
        self
    }

    pub fn matching(&self, globs: &[String]) -> Vec<&str> {
        let globs = Globs::new(globs).unwrap_or_default();
        self.names.iter().map(String::as_str).filter(|name| globs.matches(name)).collect()
    }

    /// The workspaces that match, and a warning of each glob that matches none.
    pub fn show(&self, globs: &[String]) -> Markup {
        let matching = self.matching(globs);
        html! {
            @if !matching.is_empty() { p.hint.matches { "Matches " (links(&matching)) } }
            @if let Some(doubt) = self.doubt(globs.iter()) { p.caution { (Icon::Warning) (doubt) "." } }
        }
    }

    /// Asks before a form adds a glob that matches nothing. That may be meant for a workspace which is yet to come.
    pub fn ask_if_unmatched(&self, form: &Form, globs: &[String], saved: &[String]) -> Result<()> {
        let added = globs.iter().filter(|glob| !saved.contains(glob));
        self.doubt(added).map_or(Ok(()), |doubt| form.ask_first(&doubt))
    }

    /// A glob that is invalid is left to the service, which says what is wrong with it.
    fn doubt<'a>(&self, globs: impl Iterator<Item = &'a String>) -> Option<String> {
        let is_unmatched =
            |glob: &&String| Globs::new([glob]).is_ok_and(|glob| !self.names.iter().any(|name| glob.matches(name)));
        let unmatched = Vec::from_iter(globs.filter(is_unmatched).map(|glob| format!("“{}”", one_line(glob, 100))));
        let verb = if unmatched.len() == 1 { "matches" } else { "match" };
        let among = if self.are_all { "" } else { " that you may view" };
        (!unmatched.is_empty()).then(|| format!("{} {verb} no workspace{among}", unmatched.join(", ")))
    }
}

/// The first of them, and how many more there are.
pub fn links(names: &[impl AsRef<str>]) -> Markup {
    html! {
        @for (index, name) in names.iter().map(AsRef::as_ref).take(MOST_NAMED).enumerate() {
            @if index > 0 { ", " }
            a href={ "/workspaces/" (name) } { (name) }
        }
        @if names.len() > MOST_NAMED { " and " (number(names.len() - MOST_NAMED)) " more" }
    }
}
