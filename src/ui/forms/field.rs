//! The controls of a form. They show again what was typed, and never undo what their author did not see.

use std::sync::PoisonError;

use maud::{Markup, Render, html};

use super::{Form, conflict};
use crate::http::problem::Problem;
use crate::ui::parts::one_line;

/// A labelled control. It holds what was typed, or else its initial value.
pub struct Field<'a> {
    form: &'a Form,
    name: &'a str,
    label: &'a str,
    control: Control,
    initial: String,
    hint: &'a str,
    placeholder: &'a str,
    is_required: bool,
    is_stored: bool,
    is_secret: bool,
    is_unkept: bool,
    /// Stands for what is stored, where the page cannot carry that itself.
    fingerprint: Option<String>,
}

enum Control {
    Line(&'static str),
    Area(usize),
    /// Values and their labels.
    Choice(Vec<(String, String)>),
    Check,
}

impl Form {
    pub fn line<'a>(&'a self, name: &'a str, label: &'a str) -> Field<'a> {
        self.input("text", name, label)
    }

    /// `kind` is an `<input>`'s type.
    pub fn input<'a>(&'a self, kind: &'static str, name: &'a str, label: &'a str) -> Field<'a> {
        Field { is_secret: kind == "password", ..self.field(name, label, Control::Line(kind)) }
    }

    pub fn area<'a>(&'a self, name: &'a str, label: &'a str, rows: usize) -> Field<'a> {
        self.field(name, label, Control::Area(rows))
    }

    pub fn choice<'a>(
        &'a self,
        name: &'a str,
        label: &'a str,
        options: impl IntoIterator<Item = (impl ToString, impl ToString)>,
    ) -> Field<'a> {
        let options = options.into_iter().map(|(value, label)| (value.to_string(), label.to_string()));
        self.field(name, label, Control::Choice(options.collect()))
    }

    pub fn check<'a>(&'a self, name: &'a str, label: &'a str) -> Field<'a> {
        self.field(name, label, Control::Check)
    }

    /// This form, with what is stored now in each of `fields` that its author left alone. It is refused if they have
    /// changed one that someone else has changed too.
    pub fn merged(&self, fields: &[Field<'_>]) -> Result<Self, Problem> {
        let clashing = Vec::from_iter(fields.iter().filter(|field| field.clashes()));
        if !clashing.is_empty() {
            self.told.lock().unwrap_or_else(PoisonError::into_inner).extend(clashing.iter().flat_map(|it| it.twins()));
            let clashes = Vec::from_iter(clashing.iter().map(|field| field.in_words())).join(", and ");
            return Err(conflict(format!(
                "Someone saved while you were editing: {clashes}. Save again to replace that"
            )));
        }
        let others = self.fields().filter(|(name, _)| fields.iter().all(|field| field.name != *name));
        let values = fields.iter().filter(|field| !matches!(field.control, Control::Check) || field.value() == "true");
        let values = values.map(|field| (field.name.to_owned(), field.value()));
        Ok(others.map(|(name, value)| (name.to_owned(), value.to_owned())).chain(values).collect())
    }

    fn field<'a>(&'a self, name: &'a str, label: &'a str, control: Control) -> Field<'a> {
        Field {
            form: self,
            name,
            label,
            control,
            initial: String::new(),
            hint: "",
            placeholder: "",
            is_required: false,
            is_stored: false,
            is_secret: false,
            is_unkept: false,
            fingerprint: None,
        }
    }
}

impl<'a> Field<'a> {
    pub fn initial(self, value: impl ToString) -> Self {
        Self { initial: value.to_string(), ..self }
    }

    /// An initial value that others can change. The form carries what it showed, for [`Form::merged`].
    pub fn stored(self, value: impl ToString) -> Self {
        Self { is_stored: true, ..self.initial(value) }
    }

    /// As [`Field::stored`], for what the page may not show. `fingerprint` is from `Visit::fingerprint`.
    pub fn typed_over(self, fingerprint: String) -> Self {
        Self { fingerprint: Some(fingerprint), ..self }
    }

    pub fn hint(self, hint: &'a str) -> Self {
        Self { hint, ..self }
    }

    pub fn placeholder(self, placeholder: &'a str) -> Self {
        Self { placeholder, ..self }
    }

    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    /// What is typed into it is never sent back, and the browser keeps no draft of it.
    pub fn secret(self) -> Self {
        Self { is_secret: true, ..self }
    }

    /// For what may turn out to be a secret: the browser keeps no draft of it.
    pub fn unkept(self) -> Self {
        Self { is_unkept: true, ..self }
    }

    /// Whether saving it would change what is stored.
    pub fn is_changed(&self) -> bool {
        self.value() != self.initial
    }

    fn value(&self) -> String {
        self.typed().filter(|typed| Some(typed) != self.shown().as_ref()).unwrap_or_else(|| self.initial.clone())
    }

    fn typed(&self) -> Option<String> {
        match self.control {
            // A box that is not ticked is not sent at all.
            Control::Check => self.form.is_posted().then(|| self.form.has(self.name).to_string()),
            _ => self.form.has(self.name).then(|| self.form.text(self.name)),
        }
    }

    /// What the author found in it.
    fn shown(&self) -> Option<String> {
        let twin = format!("was-{}", self.name);
        self.form.has(&twin).then(|| self.form.text(&twin))
    }

    fn clashes(&self) -> bool {
        let is_changed = self.is_changed() || self.form.has(&format!("remove_{}", self.name));
        is_changed && self.twins().any(|(twin, now)| self.form.has(&twin) && self.form.text(&twin) != now)
    }

    /// The hidden fields that say what is stored now.
    fn twins(&self) -> impl Iterator<Item = (String, String)> {
        let value = self.is_stored.then(|| (format!("was-{}", self.name), self.initial.clone()));
        value.into_iter().chain(self.fingerprint.clone().map(|now| (format!("from-{}", self.name), now)))
    }

    /// A form that comes back counts as having seen another's change only as far as its author was told of it.
    fn twins_to_carry(&self) -> Vec<(String, String)> {
        if !self.clashes() {
            return self.twins().collect();
        }
        let told = self.form.told.lock().unwrap_or_else(PoisonError::into_inner);
        let carried = |(twin, _): (String, String)| match told.iter().find(|(known, _)| *known == twin) {
            Some(told) => told.clone(),
            None => (twin.clone(), self.form.text(&twin)),
        };
        self.twins().map(carried).collect()
    }

    fn in_words(&self) -> String {
        let now = match &self.control {
            _ if !self.is_stored => return format!("“{}” has been changed", self.label),
            Control::Check => if self.initial == "true" { "ticked" } else { "not ticked" }.to_owned(),
            _ if self.initial.is_empty() => "empty".to_owned(),
            Control::Choice(options) => {
                let chosen = options.iter().find(|(value, _)| *value == self.initial);
                format!("\"{}\"", chosen.map_or(&self.initial, |(_, label)| label))
            }
            _ => format!("\"{}\"", one_line(&self.initial.replace('\n', ", "), 2000)),
        };
        format!("“{}” is now {now}", self.label)
    }
}

impl Render for Field<'_> {
    fn render(&self) -> Markup {
        let Self { form, name, label, is_secret, .. } = *self;
        form.note_label(name, label);
        // Saving again without it must not pass for having given it.
        let is_withheld = is_secret && form.given(name).is_some();
        let value = if is_secret { String::new() } else { self.value() };
        let required = self.is_required || is_withheld;
        let placeholder = if is_withheld { "Type it again: a secret is not sent back" } else { self.placeholder };
        let placeholder = Some(placeholder).filter(|text| !text.is_empty());
        let hint = (!self.hint.is_empty()).then(|| format!("{name}-hint"));
        html! {
            .field.check[matches!(self.control, Control::Check)] {
                label for=(name) { (label) }
                @match &self.control {
                    Control::Line(kind) => {
                        input id=(name) name=(name) type=(kind) value=(value) placeholder=[placeholder]
                            required[required] data-secret[is_secret || self.is_unkept] aria-describedby=[&hint] spellcheck="false"
                            autocapitalize="off" autocomplete=(if *kind == "password" { "new-password" } else { "off" });
                    }
                    Control::Area(rows) => {
                        // A browser drops the first newline, which must not be one of the value's.
                        textarea id=(name) name=(name) rows=(value.lines().count().clamp(*rows, 20)) placeholder=[placeholder] required[required]
                            data-secret[is_secret || self.is_unkept] aria-describedby=[&hint] spellcheck="false" autocapitalize="off"
                            autocomplete="off" { "\n" (value) }
                    }
                    Control::Choice(options) => {
                        select id=(name) name=(name) aria-describedby=[&hint] autocomplete="off" {
                            @for (option, label) in options {
                                option value=(option) selected[*option == value] { (label) }
                            }
                        }
                    }
                    Control::Check => {
                        input id=(name) name=(name) type="checkbox" checked[value == "true"] aria-describedby=[&hint]
                            autocomplete="off";
                    }
                }
                @for (twin, value) in self.twins_to_carry() { input type="hidden" name=(twin) value=(value); }
                @if let Some(id) = &hint { p.hint id=(id) { (self.hint) } }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_author_changed_replaces_what_is_stored() {
        // What the page showed, what was sent, and what is stored now.
        for (shown, sent, stored, expected) in
            [("a", "a", "b", Some("b")), ("a", "c", "a", Some("c")), ("a", "b", "b", Some("b")), ("a", "c", "b", None)]
        {
            let form = Form::parse(format!("do=save&was-x={shown}&x={sent}&was-box=false").as_bytes());
            let merged = form.merged(&[form.line("x", "X").stored(stored), form.check("box", "Box").stored(true)]).ok();
            assert_eq!(merged.as_ref().map(|merged| merged.get("x")), expected);
            assert!(merged.is_none_or(|merged| merged.has("box")));
        }
    }

    #[test]
    fn a_form_that_comes_back_has_seen_only_what_its_author_was_told() {
        let form = Form::parse(b"do=test&was-x=old&x=mine&from-key=old&key=mine");
        let fields =
            |now: &str| [form.line("x", "X").stored(now), form.input("password", "key", "Key").typed_over(now.into())];
        let carried = |now| fields(now).map(|field| field.twins_to_carry().remove(0).1);
        assert_eq!(carried("theirs"), ["old"; 2]);
        assert!(form.merged(&fields("theirs")).is_err());
        assert_eq!(carried("newer still"), ["theirs"; 2]);
    }
}
