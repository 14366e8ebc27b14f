//! The one mapping from errors to HTTP.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::json;
use crate::app::error::Error;
use crate::domain::Refusal;
use crate::model::{Code, Diagnostic};

#[derive(Clone, Debug)]
pub struct Problem {
    pub status: StatusCode,
    pub code: &'static str,
    pub detail: String,
    /// The field of the request that is at fault. `detail` starts with it.
    pub field: Option<String>,
    pub diagnostics: Vec<Diagnostic>,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Self {
        Self { status, code, detail: detail.into(), field: None, diagnostics: Vec::new() }
    }

    pub fn unreadable(detail: impl Into<String>) -> Self {
        Error::Unreadable(detail.into()).into()
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let cause = error
            .diagnostics()
            .iter()
            .find(|diagnostic| diagnostic.is_error())
            .map_or(Code::Internal, |first| first.code);
        let (status, code) = match &error {
            Error::Unauthorized(_) | Error::Unproven(_) => (StatusCode::UNAUTHORIZED, "unauthorized"),
            Error::Denied(_) => (StatusCode::FORBIDDEN, "forbidden"),
            Error::ProviderUnavailable(_) => (StatusCode::BAD_GATEWAY, "provider_unavailable"),
            Error::Rule(refusal) => (status_of(refusal), refusal.code()),
            Error::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            Error::Conflict { code, .. } => (StatusCode::CONFLICT, *code),
            Error::Unreadable(_) | Error::BrokenJson { .. } => (StatusCode::BAD_REQUEST, "bad_request"),
            Error::Invalid(_) | Error::InvalidField { .. } => (StatusCode::UNPROCESSABLE_ENTITY, "invalid_request"),
            Error::InvalidConfig(_) => (StatusCode::UNPROCESSABLE_ENTITY, "invalid_config"),
            Error::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "limit_exceeded"),
            Error::Refused(_) => match cause {
                Code::PathNotAllowed | Code::PermissionDenied => (StatusCode::FORBIDDEN, cause.into()),
                Code::ConsulUnavailable => (StatusCode::BAD_GATEWAY, cause.into()),
                _ => (StatusCode::UNPROCESSABLE_ENTITY, cause.into()),
            },
            Error::ClusterUnusable(_) => (StatusCode::UNPROCESSABLE_ENTITY, cause.into()),
            Error::QueueFull(_) => (StatusCode::TOO_MANY_REQUESTS, "queue_full"),
            Error::Overloaded(_) => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
            Error::Store(_) if error.is_database_unwritable() => {
                tracing::error!(%error);
                (StatusCode::SERVICE_UNAVAILABLE, Code::DatabaseUnwritable.into())
            }
            // What the database or the code says of itself is for the log, not for the caller.
            Error::Store(_) if error.is_database_outage() => {
                tracing::warn!(%error);
                return Self::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "database_unavailable",
                    "the database does not answer; try again shortly",
                );
            }
            Error::Store(_) if error.is_outdated_server() => {
                let detail = "a newer version of kvplan has taken over the database, and this server is stopping";
                return Self::new(StatusCode::SERVICE_UNAVAILABLE, "not_ready", detail);
            }
            Error::Store(_) | Error::Internal(_) => {
                tracing::error!(%error);
                let detail = "the server failed; its log has the cause, under this answer's X-Request-Id";
                return Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", detail);
            }
        };
        let field = match &error {
            Error::InvalidField { field, .. } => Some(field.clone()),
            _ => None,
        };
        Self { status, code, detail: error.to_string(), field, diagnostics: error.diagnostics().to_vec() }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        Error::Rule(refusal).into()
    }
}

fn status_of(refusal: &Refusal) -> StatusCode {
    match refusal {
        Refusal::NoWorkspace(_) | Refusal::NoPlan(_) => StatusCode::NOT_FOUND,
        Refusal::Forbidden { .. } | Refusal::OutsideTeam { .. } | Refusal::SelfApproval => StatusCode::FORBIDDEN,
        Refusal::Outdated(_) => StatusCode::PRECONDITION_FAILED,
        _ => StatusCode::CONFLICT,
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let body = json::Problem {
            title: self.status.canonical_reason().unwrap_or_default().to_owned(),
            status: self.status.as_u16(),
            code: self.code.to_owned(),
            detail: self.detail.clone(),
            field: self.field.clone(),
            diagnostics: self.diagnostics.iter().map(Into::into).collect(),
        };
        let mut response =
            (self.status, [(header::CONTENT_TYPE, "application/problem+json")], axum::Json(body)).into_response();
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "2")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        if self.code == "overloaded" {
            // Kept open, the connection would go on using up one of the files that the process may open.
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        // For the layer that words diagnostics as text.
        response.extensions_mut().insert(self);
        response
    }
}

pub type Result<T> = std::result::Result<T, Problem>;
