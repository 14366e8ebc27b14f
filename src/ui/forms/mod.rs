//! What a posted form, or the query of an address, holds.

pub mod field;
pub mod submissions;
pub mod submit;

use std::num::{IntErrorKind, ParseIntError};
use std::str::{FromStr, ParseBoolError};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use axum::extract::Request;
use axum::http::{StatusCode, header};
use bytes::Bytes;
use jiff::Timestamp;
use maud::{Markup, html};

use crate::app::error::Error;
use crate::http::body::Body;
use crate::http::problem::Problem;
use crate::ui::parts::messages;

const ANYWAY: &str = "Go on all the same";

/// The field `do` says which of a page's forms it is.
#[derive(Default)]
pub struct Form {
    fields: Vec<(String, String)>,
    uploads: Vec<UploadedFile>,
    /// Of the fields that have been drawn with it, by name.
    labels: Mutex<Vec<(String, String)>>,
    /// What a refusal has said that others have saved, by the name of the hidden field that carries it.
    told: Mutex<Vec<(String, String)>>,
    /// The answer that would get it past a question that it was refused with.
    awaited_answer: OnceLock<String>,
}

pub struct UploadedFile {
    pub field: String,
    pub path: String,
    pub bytes: Bytes,
}

impl Form {
    pub async fn read(request: Request, most_bytes: usize) -> Result<Self, Problem> {
        let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let boundary = content_type.and_then(|value| multer::parse_boundary(value).ok());
        let body = Body::new(request, most_bytes).bytes().await?;
        let Some(boundary) = boundary else { return Ok(Self::parse(&body)) };
        let broken = |error: multer::Error| Error::Unreadable(format!("the form cannot be read: {error}"));
        let body = futures_util::stream::iter([Ok::<_, std::convert::Infallible>(body)]);
        let mut parts = multer::Multipart::new(body, boundary);
        let mut form = Self::default();
        while let Some(part) = parts.next_field().await.map_err(broken)? {
            let field = part.name().unwrap_or_default().to_owned();
            let path = part.file_name().map(str::to_owned);
            let bytes = part.bytes().await.map_err(broken)?;
            match path {
                None => form.fields.push((field, String::from_utf8_lossy(&bytes).into_owned())),
                // A file input with nothing chosen.
                Some(path) if path.is_empty() => {}
                Some(path) => form.uploads.push(UploadedFile { field, path, bytes }),
            }
        }
        Ok(form)
    }

    pub fn parse(encoded: &[u8]) -> Self {
        serde_urlencoded::from_bytes::<Vec<_>>(encoded).unwrap_or_default().into_iter().collect()
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.fields.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn uploads(&self) -> &[UploadedFile] {
        &self.uploads
    }

    pub fn action(&self) -> &str {
        self.get("do")
    }

    /// This form if it is the one for `action`, and else an untouched one.
    pub fn of(&self, action: &str) -> &Self {
        if self.action() == action { self } else { Self::untouched() }
    }

    pub fn untouched() -> &'static Self {
        static UNTOUCHED: LazyLock<Form> = LazyLock::new(Form::default);
        &UNTOUCHED
    }

    pub fn is_posted(&self) -> bool {
        !self.action().is_empty()
    }

    pub fn has(&self, name: &str) -> bool {
        self.typed(name).is_some()
    }

    pub fn typed(&self, name: &str) -> Option<&str> {
        self.fields().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    pub fn get(&self, name: &str) -> &str {
        self.typed(name).unwrap_or_default()
    }

    /// Trimmed, and `None` if that leaves nothing.
    pub fn given(&self, name: &str) -> Option<&str> {
        Some(self.get(name).trim()).filter(|text| !text.is_empty())
    }

    pub fn owned(&self, name: &str) -> Option<String> {
        self.given(name).map(str::to_owned)
    }

    /// A text area's content. Browsers send every line's end as CRLF.
    pub fn text(&self, name: &str) -> String {
        self.get(name).replace("\r\n", "\n")
    }

    pub fn lines(&self, name: &str) -> Vec<String> {
        self.get(name).lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect()
    }

    /// A number, or one of a closed set of names.
    pub fn parsed<T: FromStr<Err: Mistake>>(&self, name: &str) -> Result<Option<T>, Problem> {
        let Some(text) = self.given(name) else { return Ok(None) };
        let refusal = |mistake: T::Err| Error::field(name, format!("cannot be {text:?}: {}", mistake.in_words()));
        Ok(Some(text.parse().map_err(refusal)?))
    }

    /// RFC 3339, or what a `datetime-local` field sends, which is taken as UTC.
    pub fn time(&self, name: &str) -> Result<Option<Timestamp>, Problem> {
        let in_utc = |text: &str| text.parse().or_else(|_| format!("{text}Z").parse());
        let parse = |text| {
            in_utc(text).map_err(|_| Problem::from(Error::field(name, "must be a time, such as 2026-03-04T17:00")))
        };
        self.given(name).map(parse).transpose()
    }

    /// The JSON of a variable, from the fields `value` and `kind`.
    pub fn json_value(&self) -> Result<String, Problem> {
        let typed = self.text("value");
        if self.get("kind") != "json" {
            return Ok(serde_json::Value::from(typed).to_string());
        }
        let value: &serde_json::value::RawValue =
            serde_json::from_str(&typed).map_err(|error| invalid(format!("the value is not JSON: {error}")))?;
        Ok(value.get().to_owned())
    }

    /// Refuses what is likely a mistake, until the author ticks the box that [`Form::question`] then draws.
    pub fn ask_first(&self, doubt: &str) -> Result<(), Problem> {
        let answer = blake3::hash(doubt.as_bytes()).to_hex()[..16].to_owned();
        if self.get("anyway") == answer {
            return Ok(());
        }
        self.awaited_answer.get_or_init(|| answer);
        let detail = format!("Nothing is saved yet: {doubt}. Correct that, or tick “{ANYWAY}”");
        Err(Problem::new(StatusCode::CONFLICT, "unconfirmed", detail))
    }

    pub fn question(&self) -> Markup {
        html! {
            @if let Some(answer) = self.awaited_answer.get() {
                .field.check { label for="anyway" { (ANYWAY) } input #anyway type="checkbox" name="anyway" value=(answer); }
            }
        }
    }

    /// A time of day is in UTC, and a span counts from now.
    pub fn future_time(&self, name: &str) -> Result<Option<Timestamp>, Problem> {
        let time =
            self.given(name).map(|text| crate::model::future_time(text, &jiff::tz::TimeZone::UTC, Timestamp::now()));
        time.transpose().map_err(|problem| Error::in_field(name, problem).into())
    }

    pub fn unknown_action(&self) -> Problem {
        Error::Unreadable(format!("this page has no form {:?}", self.action())).into()
    }

    pub fn note_label(&self, name: &str, label: &str) {
        if !self.fields.is_empty() {
            self.labels.lock().unwrap_or_else(PoisonError::into_inner).push((name.to_owned(), label.to_owned()));
        }
    }

    /// The problem's words, with the label of the drawn field in place of the API's name for it.
    pub fn labelled(&self, problem: &Problem) -> Option<String> {
        // The API names a query's field only in its words.
        let field = problem.field.as_deref().or_else(|| Some(problem.detail.split_once(": ")?.0))?;
        let labels = self.labels.lock().unwrap_or_else(PoisonError::into_inner);
        let mut names = field.rsplit('.').filter_map(|step| step.split('[').next());
        let (_, label) = names.find_map(|name| labels.iter().find(|(known, _)| known == name))?;
        Some(format!("“{label}”{}", problem.detail.strip_prefix(field)?))
    }

    /// Stands in place of the results of a filter that is refused. The filter's fields must have been drawn.
    pub fn refusal(&self, problem: &Problem) -> Markup {
        let detail = self.labelled(problem).unwrap_or_else(|| problem.detail.clone());
        html! { div role="alert" { (messages::problem(&Problem { detail, ..problem.clone() })) } }
    }
}

/// Why a text cannot be parsed, for people.
pub trait Mistake {
    fn in_words(&self) -> &'static str;
}

impl Mistake for ParseIntError {
    fn in_words(&self) -> &'static str {
        match self.kind() {
            IntErrorKind::PosOverflow => "that is too large",
            _ => "it must be a whole number, and not below 0",
        }
    }
}

impl Mistake for ParseBoolError {
    fn in_words(&self) -> &'static str {
        "it must be true or false"
    }
}

impl Mistake for strum::ParseError {
    fn in_words(&self) -> &'static str {
        "that is not one of the choices"
    }
}

impl FromIterator<(String, String)> for Form {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(fields: I) -> Self {
        Self { fields: fields.into_iter().collect(), ..Self::default() }
    }
}

pub fn invalid(message: impl Into<String>) -> Problem {
    Error::Invalid(message.into()).into()
}

/// Whether what was typed, or the address, is at fault.
pub fn is_about_input(problem: &Problem) -> bool {
    matches!(problem.status, StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY)
}

pub fn conflict(message: impl Into<String>) -> Problem {
    Problem::new(StatusCode::CONFLICT, "changed_meanwhile", message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_names_a_field_by_its_label() {
        let form = Form::parse(b"do=save");
        for (name, label) in [("url", "URL"), ("poll_seconds", "Seconds"), ("grants", "Grants"), ("name", "Name")] {
            form.note_label(name, label);
        }
        for (error, expected) in [
            (Error::field("notifications[0].url", "must be whole"), Some("“URL” must be whole")),
            (Error::in_field("grants[1].workspaces", "it can match no name"), Some("“Grants”: it can match no name")),
            (Error::field("token", "is not drawn"), None),
            (Error::Invalid("poll_seconds is only mentioned".to_owned()), None),
        ] {
            assert_eq!(form.labelled(&error.into()).as_deref(), expected);
        }
    }
}
