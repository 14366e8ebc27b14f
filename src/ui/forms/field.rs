//! The controls of a form. They show again what was typed, and never undo what their author did not see.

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
        let clashes = fields.iter().filter(|field| field.clashes());
        let clashes: Vec<_> = clashes.map(|field| format!("“{}” is now {}", field.label, field.in_words())).collect();
        if !clashes.is_empty() {
            let clashes = clashes.join(", and ");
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
        let (initial, hint, placeholder, is_required, is_stored, is_secret, is_unkept) = Default::default();
        Field {
            form: self,
            name,
            label,
            control,
            initial,
            hint,
            placeholder,
            is_required,
            is_stored,
            is_secret,
            is_unkept,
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
        self.is_changed() && self.shown().is_some_and(|shown| shown != self.initial)
    }

    fn in_words(&self) -> String {
        match &self.control {
            Control::Check => if self.initial == "true" { "ticked" } else { "not ticked" }.to_owned(),
            _ if self.initial.is_empty() => "empty".to_owned(),
            Control::Choice(options) => {
                let chosen = options.iter().find(|(value, _)| *value == self.initial);
                format!("\"{}\"", chosen.map_or(&self.initial, |(_, label)| label))
            }
            _ => format!("\"{}\"", one_line(&self.initial.replace('\n', ", "), 2000)),
        }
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
                @if self.is_stored { input type="hidden" name={ "was-" (name) } value=(self.initial); }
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
}
