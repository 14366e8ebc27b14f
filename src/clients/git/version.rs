//! Refuses a `git` that is too old to take its settings from the environment, and would fetch without the token.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::process::Command;

use super::Error;

const OLDEST: (u32, u32) = (2, 31);

/// A failure is not remembered, so installing a newer git needs no restart.
static IS_RECENT: AtomicBool = AtomicBool::new(false);

pub async fn check_version() -> Result<(), Error> {
    if IS_RECENT.load(Ordering::Relaxed) {
        return Ok(());
    }
    let output = Command::new("git").arg("--version").kill_on_drop(true).output().await.map_err(|error| {
        Error::Git(format!("the git command cannot be run, and must be installed on the server: {error}"))
    })?;
    let printed = String::from_utf8_lossy(&output.stdout);
    if version_in(&printed).is_none_or(|version| version < OLDEST) {
        let (major, minor) = OLDEST;
        return Err(Error::Git(format!("the server needs git {major}.{minor} or later, and has {:?}", printed.trim())));
    }
    IS_RECENT.store(true, Ordering::Relaxed);
    Ok(())
}

fn version_in(printed: &str) -> Option<(u32, u32)> {
    let mut numbers = printed.trim().strip_prefix("git version ")?.split(['.', ' ']).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
