//! Who is signed in, in a browser or a terminal.

use serde_json::json;

use crate::app::access::Caller;
use crate::app::error::{Error, Result};
use crate::app::{App, audit};
use crate::domain::access::identity::ADMIN;
use crate::store::records::Session;

pub struct SignedIn {
    /// The start of the session's keyed hash, from which nobody can work out the session.
    pub id: String,
    pub subject: String,
    pub session: Session,
}

/// Those that still work, newest first.
pub(super) async fn list(app: &App, caller: &Caller) -> Result<Vec<SignedIn>> {
    caller.may_run_server()?;
    let signed_in = |session: Session| {
        let subject = match &session.token {
            Some(token) => token.subject.clone(),
            None if session.token_hash == app.access.admin_token_hash => ADMIN.to_owned(),
            None => return None,
        };
        Some(SignedIn { id: hex::encode(&session.hash[..8]), subject, session })
    };
    Ok(app.store.read().sessions().await?.into_iter().filter_map(signed_in).collect())
}

pub(super) async fn end(app: &App, caller: &Caller, id: &str) -> Result<()> {
    let found = list(app, caller).await?.into_iter().find(|signed_in| signed_in.id == id);
    let SignedIn { id, subject, session } = found.ok_or_else(|| Error::not_found("session", id))?;
    let mut tx = app.store.begin().await?;
    tx.session_delete(&session.hash).await?;
    audit::record(&mut tx, &caller.subject, "session.end", None, subject, json!({"session": id})).await?;
    Ok(tx.commit().await?)
}
