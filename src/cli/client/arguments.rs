//! Arguments that several commands take.

use std::process::ExitCode;

use anyhow::Result;
use uuid::Uuid;

#[derive(clap::Args)]
pub struct DetailedExit {
    /// Exit with 2 if there are changes
    #[arg(long)]
    detailed_exitcode: bool,
}

impl DetailedExit {
    pub fn code(&self, has_changes: bool) -> ExitCode {
        if self.detailed_exitcode && has_changes { ExitCode::from(2) } else { ExitCode::SUCCESS }
    }
}

/// Splits `NAME=VALUE`. The error does not quote it, since it may be a secret.
pub fn assignment<'a>(what: &str, text: &'a str) -> Result<(&'a str, &'a str)> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.ok_or_else(|| anyhow::anyhow!("{what} must be written as NAME=VALUE"))
}

pub fn plan_id(text: &str) -> Result<Uuid, String> {
    let last = text.split(['?', '#']).next().and_then(|path| path.trim().trim_end_matches('/').rsplit('/').next());
    last.and_then(|id| id.parse().ok()).ok_or_else(|| "it is not a plan's id or link; `kvplan plans` lists them".into())
}

pub fn past_time(text: &str) -> Result<jiff::Timestamp, String> {
    crate::model::past_time(text, jiff::Timestamp::now())
}
