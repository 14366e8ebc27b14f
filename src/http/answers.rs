//! Small parts of requests and answers that many routes share.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::IntoParams;

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "it only describes what is read as an `Expected`")]
pub struct IfMatch {
    /// The `ETag` that you read. If the version is another by now, the answer is 412, and nothing is saved.
    #[param(rename = "If-Match", nullable = false)]
    if_match: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct Named {
    #[param(example = "web")]
    pub name: String,
}

/// What `If-Match` takes, to save only over this version.
pub fn etag(version: u64) -> [(header::HeaderName, String); 1] {
    [(header::ETAG, format!("\"{version}\""))]
}

pub fn created_if(is_new: bool) -> StatusCode {
    if is_new { StatusCode::CREATED } else { StatusCode::OK }
}

/// 202 while the work that was waited for goes on.
pub fn accepted_unless(is_over: bool, status: StatusCode) -> StatusCode {
    if is_over { status } else { StatusCode::ACCEPTED }
}

pub fn json_text(json: String) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], json).into_response()
}
