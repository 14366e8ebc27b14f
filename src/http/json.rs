//! The JSON that several features share. Scripts rely on these fields: add to them, and rename none.

use std::collections::BTreeMap;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::de::{self, MapAccess};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::app::paging::Page;
use crate::domain;
use crate::model::{self, Code, Content, Key, Place, Role, Severity};
use crate::store::records;

/// JSON that is passed through as it was written, so that numbers keep every digit.
pub type Raw = Box<RawValue>;

/// One page of a list.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct List<T> {
    pub items: Vec<T>,
    /// The `cursor` of the next page, or null on the last.
    #[schema(required)]
    pub next: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(examples(json!({
    "title": "Conflict", "status": 409, "code": "approval_required",
    "detail": "the plan needs 1 more approval", "diagnostics": []
})))]
pub struct Problem {
    pub title: String,
    pub status: u16,
    /// Stable, for programs.
    pub code: String,
    /// For people.
    pub detail: String,
    /// The field of the request that is at fault, such as `grants[1].workspaces`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(examples(json!({
    "severity": "error", "code": "invalid_reference", "summary": "there is no variable \"prot\"",
    "detail": "Did you mean \"port\"?", "file": "main.tf", "line": 4, "column": 13, "width": 8,
    "source_line": "    value = var.prot"
})))]
pub struct Diagnostic {
    /// `error` or `warning`.
    pub severity: String,
    pub code: String,
    pub summary: String,
    pub detail: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub column: Option<u32>,
    /// How many characters the mistake spans.
    pub width: Option<u32>,
    /// Left out where it may hold a secret.
    pub source_line: Option<String>,
    /// The key that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

/// What a key holds: `value` if it is UTF-8, else `base64`, and neither if it is sensitive.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(examples(json!({"value": "10.0.0.5", "flags": 0})))]
pub struct KeyValue {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base64: Option<String>,
    #[schema(value_type = u128)]
    pub flags: u64,
}

/// Where a key is.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Location {
    /// Always the real name.
    pub datacenter: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub path: String,
}

/// A JSON object in which a name given twice is an error.
#[derive(Default, Serialize)]
pub struct Object(pub BTreeMap<String, Raw>);

impl<T, U: From<T>> From<Page<T>> for List<U> {
    fn from(page: Page<T>) -> Self {
        Self { items: page.items.into_iter().map(U::from).collect(), next: page.next }
    }
}

impl From<&model::Diagnostic> for Diagnostic {
    fn from(diagnostic: &model::Diagnostic) -> Self {
        let place = diagnostic.place.as_deref();
        Self {
            severity: if diagnostic.is_error() { "error" } else { "warning" }.to_owned(),
            code: diagnostic.code.to_string(),
            summary: diagnostic.summary.clone(),
            detail: diagnostic.detail.clone(),
            file: place.map(|place| place.file.to_string()),
            line: place.map(|place| place.line),
            column: place.map(|place| place.column),
            width: place.map(|place| place.width),
            source_line: place.and_then(|place| place.source_line.clone()),
            path: diagnostic.path.as_deref().map(str::to_owned),
        }
    }
}

impl From<Diagnostic> for model::Diagnostic {
    fn from(wire: Diagnostic) -> Self {
        let Diagnostic { severity, code, summary, detail, file, line, column, width, source_line, path } = wire;
        let [line, column, width] = [line, column, width].map(|number| number.unwrap_or(1));
        Self {
            severity: if severity == "error" { Severity::Error } else { Severity::Warning },
            code: code.parse().unwrap_or(Code::Internal),
            summary,
            detail,
            path: path.map(Into::into),
            place: file.map(|file| Box::new(Place { file: file.into(), line, column, width, source_line })),
        }
    }
}

impl KeyValue {
    pub fn new(content: &Content, sensitive: bool) -> Self {
        let (value, base64) = match content.text() {
            _ if sensitive => (None, None),
            Some(text) => (Some(text.to_owned()), None),
            None => (None, Some(BASE64_STANDARD.encode(&content.bytes))),
        };
        Self { value, base64, flags: content.flags }
    }
}

impl Location {
    pub fn new(scope: &model::Scope, path: &str) -> Self {
        Self {
            datacenter: scope.datacenter().to_owned(),
            partition: scope.partition().map(str::to_owned),
            namespace: scope.namespace().map(str::to_owned),
            path: path.to_owned(),
        }
    }
}

impl From<&Key> for Location {
    fn from(key: &Key) -> Self {
        Self::new(&key.scope, &key.path)
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;

        impl<'de> de::Visitor<'de> for Members {
            type Value = Object;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Object, A::Error> {
                let mut object = Object::default();
                while let Some((name, value)) = members.next_entry::<String, Raw>()? {
                    if object.0.insert(name.clone(), value).is_some() {
                        return Err(de::Error::custom(format!("duplicate field `{name}`")));
                    }
                }
                Ok(object)
            }
        }
        deserializer.deserialize_map(Members)
    }
}

/// For JSON text that kvplan itself has stored.
pub fn raw(json: &str) -> Raw {
    RawValue::from_string(json.to_owned()).unwrap_or_default()
}

/// For `#[serde(deserialize_with)]`: a field that is given is `Some`, and null is a value like any other.
pub fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub role: Role,
    /// A glob of workspace names.
    pub workspaces: String,
}

/// What came of trying a cluster or a repository.
#[derive(Serialize, ToSchema)]
pub struct Check {
    works: bool,
    problem: Option<String>,
}

impl From<Grant> for domain::Grant {
    fn from(Grant { role, workspaces }: Grant) -> Self {
        Self { role, workspaces }
    }
}

impl From<domain::Grant> for Grant {
    fn from(domain::Grant { role, workspaces }: domain::Grant) -> Self {
        Self { role, workspaces }
    }
}

impl From<records::Probe> for Check {
    fn from(records::Probe { problem, .. }: records::Probe) -> Self {
        Self { works: problem.is_none(), problem }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Review {
    pub subject: String,
    pub comment: String,
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
}

impl From<domain::Approval> for Review {
    fn from(domain::Approval { subject, comment, time, .. }: domain::Approval) -> Self {
        Self { subject, comment, time }
    }
}
