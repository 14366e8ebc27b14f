//! The audit log as CSV, in which no cell is a formula.

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};

use super::AuditQuery;
use crate::app::App;
use crate::app::access::Caller;
use crate::app::error::Error;
use crate::app::paging::PageRequest;
use crate::features::audit;
use crate::http::problem::Result;
use crate::store::records::AuditEntry;

const HEADING: &str = "time,subject,action,workspace,target,detail\n";

/// It is sent page by page, since the log is never pruned.
pub(super) async fn audit_csv(app: App, caller: Caller, query: AuditQuery) -> Result<Response> {
    let page = move |cursor: Option<String>| {
        let app = app.clone();
        let caller = caller.clone();
        let query = query.clone();
        async move {
            let page = PageRequest::new(Some(PageRequest::MAX_LIMIT), cursor.as_deref())?;
            let page = audit::list(&app, &caller, &query, &page).await?;
            Ok::<_, Error>((rows(&page.items).map_err(|error| Error::Internal(error.to_string()))?, page.next))
        }
    };
    // Read before the answer starts, so that a refusal can still be one.
    let (first, next) = page(None).await?;
    let rest = stream::try_unfold(next, move |cursor| {
        let page = cursor.map(|cursor| page(Some(cursor)));
        async move { futures_util::future::OptionFuture::from(page).await.transpose() }
    });
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"audit.csv\""),
    ];
    Ok((headers, Body::from_stream(stream::iter([Ok(HEADING.into()), Ok(first)]).chain(rest))).into_response())
}

fn rows(entries: &[AuditEntry]) -> csv::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for AuditEntry { time, subject, action, workspace, target, detail } in entries {
        let time = time.to_string();
        let workspace = workspace.clone().unwrap_or_default();
        let detail = detail.to_string();
        writer.write_record([&time, subject, action, &workspace, target, &detail].map(|cell| as_text(cell)))?;
    }
    Ok(writer.into_inner().map_err(|error| error.into_error())?)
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
