//! The ways in which a command fails, and how each is told.

use reqwest::StatusCode;

use super::terminal::{note, print_json};
use crate::http::json::Problem;
use crate::model::Diagnostic;
use crate::planner::text;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The server is away, or a proxy says that it is.
    #[error("{0}")]
    Away(String),
    #[error("{message}")]
    Refused { message: String, status: StatusCode, json: String, as_json: bool },
}

impl Failure {
    /// Whether asking again soon may work.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Away(_) | Self::Refused { status: StatusCode::SERVICE_UNAVAILABLE, .. })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the configuration is invalid")]
pub struct Mistakes(pub Vec<Diagnostic>);

/// Prints why a command failed: the diagnostics if there are any, then one line.
pub fn report(error: &anyhow::Error) {
    if let Some(Mistakes(diagnostics)) = error.downcast_ref() {
        note(&text::diagnostics(diagnostics));
    }
    match error.downcast_ref() {
        Some(Failure::Refused { json, as_json: true, .. }) => drop(print_json(json)),
        Some(Failure::Refused { json, .. }) => {
            let diagnostics = serde_json::from_str(json).map_or(Vec::new(), |problem: Problem| problem.diagnostics);
            note(&text::diagnostics(&diagnostics.into_iter().map(Diagnostic::from).collect::<Vec<_>>()));
        }
        _ => {}
    }
    note(&format!("error: {error}"));
}
