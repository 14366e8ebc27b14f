//! What the pages of things that admins define by name have in common.

use maud::{Markup, html};

use super::Result;
use super::forms::field::Field;
use super::forms::submit::Done;
use super::forms::{Form, invalid};
use super::parts::{self, Tone, ago, prose, sentence};
use super::visit::{Visit, address};
use crate::domain::Secret;
use crate::store::records::Probe;

/// A secret that is stored, and so is never shown.
pub struct StoredSecret {
    name: &'static str,
    label: &'static str,
    is_set: bool,
    fingerprint: String,
}

impl StoredSecret {
    /// `label` is how a sentence names it.
    pub fn new(visit: &Visit, name: &'static str, label: &'static str, stored: Option<&Secret>) -> Self {
        Self { name, label, is_set: stored.is_some(), fingerprint: visit.fingerprint(name, &stored) }
    }

    /// Give it to `Form::merged` too, which refuses it if someone has changed the secret meanwhile.
    pub fn line<'a>(&self, form: &'a Form, label: &'a str) -> Field<'a> {
        self.guarding(form.input("password", self.name, label))
    }

    pub fn area<'a>(&self, form: &'a Form, label: &'a str) -> Field<'a> {
        self.guarding(form.area(self.name, label, 3))
    }

    fn guarding<'a>(&self, field: Field<'a>) -> Field<'a> {
        let placeholder = if self.is_set { "Kept, unless you type another" } else { "" };
        field.secret().typed_over(self.fingerprint.clone()).placeholder(placeholder)
    }

    pub fn removal(&self, form: &Form) -> Markup {
        let name = format!("remove_{}", self.name);
        let label = format!("Remove the stored {}", self.label);
        html! { @if self.is_set { (form.check(&name, &label)) } }
    }

    /// `None` keeps it, and empty removes it. It is never sent to a new address, and never dropped without a word.
    pub fn read(&self, form: &Form, has_moved: bool) -> Result<Option<String>> {
        match form.given(self.name) {
            Some(_) => Ok(Some(form.text(self.name))),
            None if form.has(&format!("remove_{}", self.name)) => Ok(Some(String::new())),
            None if self.is_set && has_moved => Err(invalid(format!(
                "the stored {} is not sent to a new address; type it again, or remove it",
                self.label
            ))),
            None => Ok(None),
        }
    }
}

pub fn heading(title: &str, about: &str) -> Markup {
    html! { header.page { h1 { (title) } p.muted { (about) } } }
}

/// The start of a form that adds something, or edits the one of this name.
pub fn naming(form: &Form, noun: &str, edited: Option<&str>) -> Markup {
    html! {
        (parts::once())
        @if let Some(name) = edited { h2 { "Edit " (name) } } @else {
            h2 { "Add a " (noun) }
            (form.line("name", "Name").required())
        }
    }
}

pub fn form_id(edited: Option<&str>) -> String {
    edited.map_or("add".to_owned(), |name| format!("edit-{name}"))
}

pub fn state(check: Option<&Probe>) -> Markup {
    html! {
        @match check {
            None => p.meta.state { (parts::tag(Tone::Neutral, "not checked")) },
            Some(Probe { time, problem, .. }) => {
                @let (tone, word) = if problem.is_some() { (Tone::Bad, "failing") } else { (Tone::Good, "works") };
                p.meta.state { (parts::tag(tone, word)) span { "Checked " (ago(*time)) } }
                @if let Some(problem) = problem { p.hint.prose { (prose(&sentence(problem))) } }
            }
        }
    }
}

pub fn buttons(visit: &Visit, noun: &str, name: &str, is_editable: bool) -> Markup {
    html! {
        (parts::row_button("check", name, "Check now", None))
        @if is_editable { (edit_and_delete(visit, noun, name)) }
    }
}

pub fn edit_and_delete(visit: &Visit, noun: &str, name: &str) -> Markup {
    html! {
        a.button.small href=(visit.address_with(&[("edit", name), ("failing", ""), ("page", visit.query.get("page"))])) { "Edit" }
        (parts::row_button("delete", name, "Delete", Some(&format!("Delete the {noun} {name}?"))))
    }
}

/// After a save, which is no good news if the check that follows it fails.
pub fn saved(visit: &Visit, check: Probe) -> Done {
    let outcome = if check.problem.is_some() { ("failing", &*check.name) } else { ("saved", "true") };
    Done::GoTo(address(&visit.path, [outcome, ("page", visit.query.get("page"))]))
}

pub fn saved_but_failing(visit: &Visit, checks: &[Probe]) -> Markup {
    let check = checks.iter().find(|check| check.name == visit.query.get("failing"));
    html! {
        @if let Some(Probe { name, problem: Some(problem), .. }) = check {
            #failing role="alert" {
                (parts::notice(Tone::Warning, &format!("{name} is saved, but does not work."), html! { p.prose { (prose(&sentence(problem))) } }))
            }
        }
    }
}

/// An HTTP address with a user in it is refused, since that may be a token. So it must not come back either.
pub fn secret_if_it_has_a_user<'a>(field: Field<'a>, typed: &str) -> Field<'a> {
    if typed.trim_start().starts_with("http") && typed.contains('@') { field.secret() } else { field }
}

/// One file often holds a certificate and its key, and such a text must not come back.
pub fn pem<'a>(form: &'a Form, name: &'a str, label: &'a str, stored: String) -> Field<'a> {
    let field = form.area(name, label, 3).stored(stored.replace("\r\n", "\n")).unkept();
    if form.get(name).contains("PRIVATE KEY") { field.secret() } else { field }
}
