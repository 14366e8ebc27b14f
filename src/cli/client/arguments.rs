//! Arguments that several commands take.

use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;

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

/// An id, the start of one, or a link that ends with either.
pub fn plan_id(text: &str) -> Result<String, String> {
    let path = text.split(['?', '#']).next().unwrap_or_default();
    let last = path.trim().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let is_id = (6..=36).contains(&last.len()) && last.chars().all(|digit| digit.is_ascii_hexdigit() || digit == '-');
    if is_id {
        Ok(last.to_ascii_lowercase())
    } else {
        Err("it is not a plan's id or link; `kvplan plans` lists them".into())
    }
}

/// A time of day is on this machine's clock.
pub fn future_time(text: &str) -> Result<Timestamp, String> {
    crate::model::future_time(text, &TimeZone::system(), Timestamp::now())
}

#[derive(clap::Args)]
pub struct When {
    /// Have the server start it then: 03:00 on this machine's clock, '2026-03-04 03:00', RFC 3339, or a span as 2h
    #[arg(long, value_name = "TIME", value_parser = future_time)]
    pub at: Option<Timestamp>,
}

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask. The workspace's rules for approval still hold
    #[arg(long)]
    pub auto_approve: bool,
}

impl Consent {
    pub fn check_possible(&self) -> Result<()> {
        anyhow::ensure!(
            self.auto_approve || super::terminal::can_ask(),
            "there is no terminal to ask on; give --auto-approve"
        );
        Ok(())
    }
}

pub fn past_time(text: &str) -> Result<jiff::Timestamp, String> {
    crate::model::past_time(text, jiff::Timestamp::now())
}
