//! Why a use case did not happen.

use crate::clients::{consul, oidc};
use crate::config::Rejection;
use crate::domain::Refusal;
use crate::model::Diagnostic;
use crate::store;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unauthorized(&'static str),
    /// What the provider or a CI platform has sent does not say who the caller is.
    #[error("{0}")]
    Unproven(String),
    /// It does, and nobody has let them in.
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    ProviderUnavailable(String),
    #[error(transparent)]
    Rule(#[from] Refusal),
    #[error("there is no {0}")]
    NotFound(String),
    /// The request is fine, but not in the state that things are in.
    #[error("{message}")]
    Conflict { code: &'static str, message: String },
    #[error("{0}")]
    Unreadable(String),
    #[error("{message}")]
    BrokenJson { message: String, diagnostic: Diagnostic },
    /// Input that makes no sense, where no single field is at fault.
    #[error("{0}")]
    Invalid(String),
    /// `field` is a path such as `grants[1].workspaces`, and `rest` is the rest of the sentence.
    #[error("{field}{rest}")]
    InvalidField { field: String, rest: String },
    #[error("{}", first_error(.0))]
    InvalidConfig(Vec<Diagnostic>),
    #[error("{0}")]
    TooLarge(Diagnostic),
    /// What a plan would have reported, met while answering a request.
    #[error("{}", first_error(.0))]
    Refused(Vec<Diagnostic>),
    #[error("the cluster was not saved: {0}")]
    ClusterUnusable(Diagnostic),
    #[error("{0} plans are waiting already, the limit set by KVPLAN_MAX_QUEUED_PLANS; try again shortly")]
    QueueFull(usize),
    #[error(transparent)]
    Store(#[from] store::Error),
    /// The server has no room for more of something just now.
    #[error("{0}")]
    Overloaded(String),
    #[error("internal error: {0}")]
    Internal(String),
}

impl Error {
    pub fn conflict(code: &'static str, message: impl Into<String>) -> Self {
        Self::Conflict { code, message: message.into() }
    }

    /// The field is the sentence's subject: "poll_seconds must be at most 86400".
    pub fn field(field: impl Into<String>, predicate: impl std::fmt::Display) -> Self {
        Self::InvalidField { field: field.into(), rest: format!(" {predicate}") }
    }

    /// The problem is a clause of its own: "cluster: there is no such cluster".
    pub fn in_field(field: impl Into<String>, problem: impl std::fmt::Display) -> Self {
        Self::InvalidField { field: field.into(), rest: format!(": {problem}") }
    }

    pub fn not_found(kind: &str, name: impl std::fmt::Display) -> Self {
        Self::NotFound(format!("{kind} {:?}", name.to_string()))
    }

    pub fn diagnostics(&self) -> &[Diagnostic] {
        match self {
            Self::Rule(refusal) => refusal.diagnostics(),
            Self::InvalidConfig(diagnostics) | Self::Refused(diagnostics) => diagnostics,
            Self::TooLarge(diagnostic) | Self::ClusterUnusable(diagnostic) | Self::BrokenJson { diagnostic, .. } => {
                std::slice::from_ref(diagnostic)
            }
            _ => &[],
        }
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::NotFound(_) | Self::Rule(Refusal::NoWorkspace(_) | Refusal::NoPlan(_)))
    }

    pub fn is_outdated_server(&self) -> bool {
        matches!(self, Self::Store(store::Error::Newer(_)))
    }

    /// The database is away, and the same call may work later.
    pub fn is_database_outage(&self) -> bool {
        matches!(self, Self::Store(store::Error::Outage(_)))
    }

    pub fn is_database_unwritable(&self) -> bool {
        matches!(self, Self::Store(store::Error::Unwritable(_)))
    }

    /// The fault is the database's, and the work is to be done once that is mended.
    pub fn waits_for_database(&self) -> bool {
        self.is_database_outage() || self.is_database_unwritable()
    }
}

impl From<Rejection> for Error {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::Unreadable(message) => Self::Unreadable(message),
            Rejection::BrokenJson { message, diagnostic } => Self::BrokenJson { message, diagnostic },
            Rejection::TooLarge(diagnostic) => Self::TooLarge(diagnostic),
            Rejection::Invalid(diagnostics) => Self::InvalidConfig(diagnostics),
        }
    }
}

impl From<oidc::Error> for Error {
    fn from(error: oidc::Error) -> Self {
        match error {
            oidc::Error::Refused(why) => Self::Unproven(why),
            oidc::Error::Unavailable(_) => Self::ProviderUnavailable(error.to_string()),
        }
    }
}

impl From<consul::Error> for Error {
    fn from(error: consul::Error) -> Self {
        Self::Refused(vec![error.to_diagnostic()])
    }
}

fn first_error(diagnostics: &[Diagnostic]) -> String {
    let mut errors = diagnostics.iter().filter(|diagnostic| diagnostic.is_error());
    let first = errors.next().map(ToString::to_string).unwrap_or_default();
    match errors.count() {
        0 => first,
        more => format!("{first} (and {more} more)"),
    }
}
