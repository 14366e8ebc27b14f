//! A record as a setup file spells it, with its secrets marked, so that one walk compares, shows and exports any.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

const HIDDEN: &str = "\"(sensitive)\"";

#[derive(Clone, PartialEq, serde::Serialize)]
pub enum Shape {
    /// JSON text, so that numbers keep every digit.
    Plain(String),
    Secret(String),
    List(Vec<Shape>),
    /// A field that is null is left out.
    Map(BTreeMap<String, Shape>),
}

/// A field that differs. Each side is JSON that holds no secret, or `None` if the field is not set there.
pub struct FieldChange {
    pub field: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Shape {
    /// The fields with one of these names are secret, at any depth.
    pub fn of(value: Value, secrets: &[&str]) -> Self {
        let member = |(name, value): (String, Value)| {
            let is_secret = secrets.contains(&&*name);
            (name, if is_secret { Self::Secret(value.to_string()) } else { Self::of(value, secrets) })
        };
        match value {
            Value::Object(members) => {
                Self::Map(members.into_iter().filter(|(_, value)| !value.is_null()).map(member).collect())
            }
            Value::Array(items) if !secrets.is_empty() && items.iter().any(Value::is_object) => {
                Self::List(items.into_iter().map(|item| Self::of(item, secrets)).collect())
            }
            other => Self::Plain(other.to_string()),
        }
    }

    pub fn with(mut self, name: &str, field: Option<Self>) -> Self {
        if let Self::Map(fields) = &mut self {
            fields.remove(name);
            fields.extend(field.map(|field| (name.to_owned(), field)));
        }
        self
    }

    pub fn without_those_of(mut self, usual: &Self) -> Self {
        if let (Self::Map(fields), Self::Map(usual)) = (&mut self, usual) {
            fields.retain(|name, field| usual.get(name) != Some(field));
        }
        self
    }

    pub fn differences(field: &str, before: Option<&Self>, after: Option<&Self>, found: &mut Vec<FieldChange>) {
        if before == after {
            return;
        }
        let [old, new] = [before, after].map(|side| side.map(|shape| shape.parts(field)).unwrap_or_default());
        // An empty list has no parts, and nothing to say beside those of the other side.
        let is_leaf = |side: Option<&Self>| match side {
            Some(Self::Plain(json)) => json != "[]",
            other => matches!(other, Some(Self::Secret(_))),
        };
        if old.len() + new.len() > 0 && !is_leaf(before) && !is_leaf(after) {
            for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                Self::differences(name, old.get(name).copied(), new.get(name).copied(), found);
            }
        } else {
            // A value that becomes sensitive may be the one that it was.
            let is_secret = [before, after].iter().any(|side| matches!(side, Some(Self::Secret(_))));
            let show = |shape: &Self| if is_secret { HIDDEN.to_owned() } else { shape.shown() };
            found.push(FieldChange { field: field.to_owned(), before: before.map(show), after: after.map(show) });
        }
    }

    /// As JSON without the secrets, whose places are noted.
    pub fn exported(&self, field: &str, left_out: &mut Vec<String>) -> String {
        self.write(field, &mut |place| {
            left_out.push(place.to_owned());
            None
        })
        .unwrap_or_default()
    }

    fn shown(&self) -> String {
        self.write("", &mut |_| Some(HIDDEN.to_owned())).unwrap_or_default()
    }

    fn write(&self, field: &str, secret: &mut dyn FnMut(&str) -> Option<String>) -> Option<String> {
        match self {
            Self::Plain(json) => Some(json.clone()),
            Self::Secret(_) => secret(field),
            Self::List(items) => {
                let items =
                    items.iter().enumerate().filter_map(|(at, item)| item.write(&format!("{field}[{at}]"), secret));
                Some(format!("[{}]", Vec::from_iter(items).join(",")))
            }
            Self::Map(fields) => {
                let member = |(name, shape): (&String, &Self)| {
                    Some(format!("{}:{}", Value::from(&**name), shape.write(&inside(field, name), secret)?))
                };
                Some(format!("{{{}}}", Vec::from_iter(fields.iter().filter_map(member)).join(",")))
            }
        }
    }

    /// By their whole names.
    fn parts(&self, field: &str) -> BTreeMap<String, &Self> {
        match self {
            Self::Plain(_) | Self::Secret(_) => BTreeMap::new(),
            Self::List(items) => items.iter().enumerate().map(|(at, item)| (format!("{field}[{at}]"), item)).collect(),
            Self::Map(fields) => fields.iter().map(|(name, shape)| (inside(field, name), shape)).collect(),
        }
    }
}

fn inside(field: &str, name: &str) -> String {
    if field.is_empty() { name.to_owned() } else { format!("{field}.{name}") }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_difference_names_its_field_and_shows_no_secret() {
        for (before, after, expected) in [
            (json!({"a": {"b": 1, "c": 1}}), json!({"a": {"b": 2, "c": 1}}), "a.b: 1 -> 2"),
            (json!({"a": null}), json!({"a": ["x"]}), r#"a: - -> ["x"]"#),
            (json!({"a": []}), json!({"a": [{"token": "s"}]}), r#"a[0].token: - -> "(sensitive)""#),
            (json!({"token": "s"}), json!({"token": "t"}), r#"token: "(sensitive)" -> "(sensitive)""#),
            (json!({"a": 1}), json!({"a": {"token": "s"}}), r#"a: 1 -> {"token":"(sensitive)"}"#),
            (json!({"token": "s"}), json!({"token": "s"}), ""),
        ] {
            let ([before, after], mut found) = ([before, after].map(|side| Shape::of(side, &["token"])), Vec::new());
            Shape::differences("", Some(&before), Some(&after), &mut found);
            let side = |json: &Option<String>| json.clone().unwrap_or("-".to_owned());
            let lines = found.iter().map(|it| format!("{}: {} -> {}", it.field, side(&it.before), side(&it.after)));
            assert_eq!(Vec::from_iter(lines).join("\n"), expected);
        }
    }
}
