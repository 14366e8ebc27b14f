//! `kvplan login`: a person who is signed in to the dashboard gives a terminal a session of its own.
//!
//! The terminal makes up a secret, and shows a code that is a hash of it. The person confirms the code in any browser,
//! and the terminal then trades the secret for the session. So the code alone is worth nothing to whoever sees it.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::app::access::{Caller, LOGIN_PREFIX, new_credential};
use crate::app::error::{Error, Result};
use crate::app::{App, audit};
use crate::store::records::SessionKind;

const COLLECTED_WITHIN: SignedDuration = SignedDuration::from_mins(5);
/// A terminal that waits asks once a second.
const TERMINAL_ASKS_WITHIN: Duration = Duration::from_secs(5);
const LOOK_AGAIN: Duration = Duration::from_millis(100);
/// Too many for anyone to find a secret that fits a code.
const CODE_DIGITS: usize = 20;

/// In groups of four, for reading and typing.
pub fn login_code(secret: &str) -> String {
    let hash = blake3::hash(secret.as_bytes());
    hash.as_bytes()[..CODE_DIGITS / 2].chunks(2).map(hex::encode_upper).collect::<Vec<_>>().join("-")
}

/// Returns whether a terminal has collected its session. Only that shows that one was waiting, since asking stores nothing.
pub(super) async fn confirm(app: &App, caller: &Caller, code: &str) -> Result<bool> {
    let hash = hash_of(app, code)?;
    let end = caller.end_of_new_session();
    let mut tx = app.store.begin().await?;
    tx.login_put(&hash, &caller.token_hash, end, Timestamp::now() + COLLECTED_WITHIN).await?;
    let detail = json!({"expires_at": end});
    audit::record(&mut tx, &caller.subject, "session.login", None, caller.subject.clone(), detail).await?;
    tx.commit().await?;

    let deadline = Instant::now() + TERMINAL_ASKS_WITHIN;
    while app.store.read().login_exists(&hash).await? {
        if Instant::now() > deadline {
            return Ok(false);
        }
        sleep(LOOK_AGAIN).await;
    }
    Ok(true)
}

/// The terminal's token and when it expires, once. `None` until someone has confirmed the code.
pub async fn collect(app: &App, secret: &str) -> Result<Option<(String, Timestamp)>> {
    let hash = hash_of(app, &login_code(secret))?;
    // Anyone may ask, and must not keep the database's writer busy by that.
    if !app.store.read().login_exists(&hash).await? {
        return Ok(None);
    }
    let mut tx = app.store.begin().await?;
    let Some((token_hash, end)) = tx.login_take(&hash).await? else { return Ok(None) };
    let token = new_credential(LOGIN_PREFIX);
    tx.session_insert(&app.store.credential_hash(&token), &token_hash, SessionKind::Terminal, end).await?;
    tx.commit().await?;
    Ok(Some((token, end)))
}

pub async fn end(app: &App, caller: &Caller) -> Result<()> {
    let issued = || Error::conflict("not_a_login", "this token is not from `kvplan login`; an admin can revoke it");
    let session = caller.session_hash().ok_or_else(issued)?;
    let mut tx = app.store.begin().await?;
    tx.session_delete(session).await?;
    Ok(tx.commit().await?)
}

fn hash_of(app: &App, code: &str) -> Result<Vec<u8>> {
    let digits = code.replace(|c: char| c == '-' || c.is_whitespace(), "").to_ascii_uppercase();
    if digits.len() != CODE_DIGITS || hex::decode(&digits).is_err() {
        return Err(Error::field("code", format!("must be the {CODE_DIGITS} characters that the terminal shows")));
    }
    Ok(app.store.derive("login", &digits))
}
