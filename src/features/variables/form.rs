//! The form that adds a variable or edits one, for a workspace and for a set alike.

use maud::{Markup, html};

use crate::app::error::Error;
use crate::model::nearest_name;
use crate::planner::text::is_invisible;
use crate::ui::forms::field::Field;
use crate::ui::forms::{Form, invalid};
use crate::ui::{Result, parts};

const KINDS: [(&str, &str); 3] =
    [("text", "Text"), ("json", "JSON: a number, a list, a map"), ("vault", "A place in Vault: path#field")];

pub struct VariableForm<'a> {
    pub form: &'a Form,
    /// The field that holds the name of a new one.
    pub name_field: &'static str,
    pub takes_vault: bool,
    pub existing: Vec<Existing>,
    /// The name of the one that is edited. With none, the form adds one.
    pub edited: Option<&'a str>,
}

pub struct Existing {
    pub name: String,
    /// `None` if it is sensitive.
    pub value: Option<Given>,
    pub fingerprint: String,
}

pub enum Given {
    Json(String),
    /// `path#field`.
    Vault(String),
}

pub struct TypedVariable {
    pub name: String,
    /// `None` keeps the value that it has.
    pub value: Option<Given>,
    /// `None` leaves it as sensitive as it is.
    pub sensitive: Option<bool>,
}

impl VariableForm<'_> {
    /// `owner` keeps the drafts of two sets apart.
    pub fn draw(&self, owner: &str) -> Result<Markup> {
        let form = self.form;
        let edited = self.edited()?;
        let [value, kind] = self.fields(edited);
        Ok(html! {
            form.card.padded.stack id={ "variable-" (owner) "/" (self.edited.unwrap_or_default()) } method="post" {
                (parts::once())
                @if let Some(name) = self.edited { h2 { "Edit " code { (name) } } } @else {
                    h2 { "Add a variable" }
                    (form.line(self.name_field, "Name").required())
                }
                (value) (kind)
                @if edited.is_none_or(|old| old.value.is_some()) {
                    (form.check("sensitive", "Sensitive").hint("It is never shown again."))
                }
                (form.question())
                button #do-set name="do" value="set" { @if edited.is_some() { "Save" } @else { "Add" } }
            }
        })
    }

    pub fn read(&self) -> Result<TypedVariable> {
        let edited = self.edited()?;
        let fields = self.fields(edited);
        let is_changed = fields.iter().any(Field::is_changed);
        let form = self.form.merged(&fields)?;
        let value = match form.get("kind") {
            _ if form.given("value").is_none() || !is_changed => None,
            "vault" if self.takes_vault => Some(Given::Vault(form.get("value").trim().to_owned())),
            _ => Some(Given::Json(form.json_value()?)),
        };
        let name = self.name().to_owned();
        let sensitive = form.has("sensitive").then_some(true);
        if edited.is_some() {
            return Ok(TypedVariable { name, value, sensitive });
        }
        if self.existing.iter().any(|old| old.name == name) {
            return Err(invalid(format!("there is a variable {name:?} already; change it with Edit, in its row")));
        }
        if value.is_none() {
            return Err(invalid("give the variable a value. For an empty text, type \"\" and read it as JSON"));
        }
        if let Some(secret) = self.secret_of_like_name() {
            self.form.ask_first(&format!("“{name}” would be a new variable, beside the secret “{secret}”"))?;
        }
        Ok(TypedVariable { name, value, sensitive })
    }

    fn name(&self) -> &str {
        self.edited.unwrap_or(self.form.get(self.name_field).trim())
    }

    fn edited(&self) -> Result<Option<&Existing>> {
        let Some(name) = self.edited else { return Ok(None) };
        let found = self.existing.iter().find(|old| old.name == name);
        Ok(Some(found.ok_or_else(|| Error::not_found("variable", name))?))
    }

    fn secret_of_like_name(&self) -> Option<&str> {
        nearest_name(self.name(), self.existing.iter().filter(|old| old.value.is_none()).map(|old| &*old.name))
    }

    fn fields(&self, edited: Option<&Existing>) -> [Field<'_>; 2] {
        let form = self.form;
        let mut value = form.area("value", "Value", 3).unkept();
        let mut kind = form.choice("kind", "Read it as", KINDS[..2 + usize::from(self.takes_vault)].to_vec());
        let mut may_be_secret = self.secret_of_like_name().is_some();
        if let Some(old) = edited {
            value = value.typed_over(old.fingerprint.clone()).hint("Left empty, it keeps the value that it has.");
            may_be_secret = old.value.is_none();
            if let Some((text, read_as)) = old.value.as_ref().map(Given::as_typed) {
                value = value.stored(text);
                kind = kind.stored(read_as);
            }
        }
        [if may_be_secret || form.has("sensitive") { value.secret() } else { value }, kind]
    }
}

impl Given {
    /// The text of the value's field, and how that is read.
    fn as_typed(&self) -> (String, &'static str) {
        match self {
            Self::Vault(reference) => (reference.clone(), "vault"),
            // A text area would hide or change an invisible character, and an empty one gives no value.
            Self::Json(json) => match serde_json::from_str::<String>(json) {
                Ok(text) if !text.trim().is_empty() && !text.contains(is_hidden) => (text, "text"),
                _ => (json.chars().map(spelled_out).collect(), "json"),
            },
        }
    }
}

fn is_hidden(character: char) -> bool {
    is_invisible(character) && !matches!(character, '\n' | '\t')
}

/// In JSON, where such a character can only stand in a string.
fn spelled_out(character: char) -> String {
    if is_hidden(character) && character != '\r' {
        format!("\\u{:04x}", u32::from(character))
    } else {
        character.into()
    }
}
