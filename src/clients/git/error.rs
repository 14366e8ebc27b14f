//! The ways that a fetch, or a call to a forge, fails.

use std::time::Duration;

/// No variant holds a credential, so each can be logged and shown.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A URL, token or branch name that cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// It reads like `branch "main"`.
    #[error("the repository has no {0}")]
    NoSuchRevision(String),
    #[error("the repository is not there, or the token or SSH key may not read it: {0}")]
    Inaccessible(String),
    #[error("the repository cannot be reached: {0}")]
    Unreachable(String),
    #[error("{what}; the server's limit is {limit}, set by {setting}")]
    TooLarge { what: &'static str, limit: usize, setting: &'static str },
    #[error("{path:?} {problem}")]
    BadFile { path: String, problem: &'static str },
    #[error("git failed: {0}")]
    Git(String),
    #[error("the forge's API cannot be reached: {0}")]
    ForgeUnavailable(String),
    #[error("the forge limits its rate, and asks for no request in the next {} seconds", .0.as_secs())]
    Throttled(Duration),
    #[error("GitLab has not yet made the merge request's pipeline for the commit")]
    NoPipelineYet,
    #[error("the forge answered {status} to {request}: {message}")]
    ForgeRefused { status: u16, request: String, message: String },
}

impl Error {
    /// Whether trying again, with nothing changed, may help.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Unreachable(_) | Self::Git(_) | Self::ForgeUnavailable(_) | Self::Throttled(_) | Self::NoPipelineYet
        )
    }

    /// How long the forge has asked to be left alone.
    pub fn wait(&self) -> Option<Duration> {
        if let Self::Throttled(wait) = self { Some(*wait) } else { None }
    }
}
