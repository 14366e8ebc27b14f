//! Long lists as CSV, in which no cell is a formula.

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::extract::Query;
use super::problem::{Problem, Result};
use crate::app::error::{self, Error};
use crate::app::paging::{Page, PageRequest};

/// By `?format=`, or else by `Accept`.
pub struct WantsCsv(pub bool);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FormatQuery {
    /// `csv` gives every entry at once, as `Accept: text/csv` does.
    #[param(inline)]
    format: Option<Format>,
}

#[derive(PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    Json,
    Csv,
}

impl<S: Sync> FromRequestParts<S> for WantsCsv {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Query(FormatQuery { format }) = Query::from_request_parts(parts, state).await?;
        let accepted = parts.headers.get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
        Ok(Self(format.map_or(accepted.contains("text/csv"), |format| format == Format::Csv)))
    }
}

/// Sends a list page by page, so that its length does not matter.
pub async fn download<const N: usize, F>(
    file_name: &str,
    heading: [&str; N],
    rows: impl Fn(PageRequest) -> F + Send + 'static,
) -> Result<Response>
where
    F: Future<Output = error::Result<Page<[String; N]>>> + Send + 'static,
{
    let request = |cursor: Option<&str>| PageRequest::new(Some(PageRequest::MAX_LIMIT), cursor);
    // Read before the answer starts, so that a refusal can still be one.
    let first = rows(request(None)?);
    let Page { items, next, .. } = first.await?;
    let start = lines([heading.map(str::to_owned)].into_iter().chain(items));
    let rest = stream::try_unfold(next, move |cursor: Option<String>| {
        let page = cursor.map(|cursor| request(Some(&cursor)).map(&rows));
        async move {
            let Some(page) = page else { return Ok::<_, Error>(None) };
            let Page { items, next, .. } = page?.await?;
            Ok(Some((lines(items), next)))
        }
    });
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{file_name}\"")),
    ];
    Ok((headers, Body::from_stream(stream::iter([Ok(start)]).chain(rest))).into_response())
}

pub fn lines<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.map(|cell| as_text(&cell))).expect("rows of one length can be written to memory");
    }
    String::from_utf8_lossy(&writer.into_inner().expect("writing to memory cannot fail")).into_owned()
}

/// A spreadsheet runs a cell that starts with a sign, and some split cells at a semicolon or a tab too.
fn as_text(cell: &str) -> String {
    let mut text = String::new();
    let mut is_at_start = true;
    for character in cell.chars() {
        if is_at_start && "=+-@＝＋－＠".contains(character) {
            text.push('\'');
        }
        is_at_start = ";\t\r\n".contains(character) || (is_at_start && (character.is_whitespace() || character == '"'));
        text.push(character);
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_cell_is_a_formula() {
        for (cell, expected) in
            [("=1+1", "'=1+1"), (" @a", " '@a"), ("a;-2", "a;'-2"), ("\t+b", "\t'+b"), ("a-b", "a-b")]
        {
            assert_eq!(super::as_text(cell), expected);
        }
    }
}
