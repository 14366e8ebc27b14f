//! Single sign-on: from the provider's code to a session.
//!
//! Nothing is stored until someone has signed in. The browser keeps a random seed, and the state, the nonce and the
//! code verifier are keyed hashes of it, so any server can finish what another began.

pub mod login_page;
pub mod logins;
pub mod page;

use jiff::Timestamp;
use serde_json::json;
use subtle::ConstantTimeEq;

use super::tokens::check_plain;
use crate::app::access::{SESSION_LIFE, new_credential};
use crate::app::error::{Error, Result};
use crate::app::options::Provider;
use crate::app::{App, audit};
use crate::clients::oidc::{Attempt, Scopes};
use crate::domain::access::identity::Person;
use crate::store::records::{Origin, SessionKind, Token};

/// A seed starts with one of these, so that a sign-in begins again only once.
const FIRST_TRY: &str = "kvo";
const SECOND_TRY: &str = "kvr";

/// A sign-in that has begun.
pub struct Departure {
    pub url: String,
    pub state: String,
    /// For the browser to keep, and to show when it comes back.
    pub seed: String,
}

async fn begin(app: &App) -> Result<Departure> {
    depart(app, new_credential(FIRST_TRY), Scopes::WithGroupsIfListed).await
}

/// Whether a sign-in that the provider has answered with `error` may work without the scope that kvplan added.
fn may_begin_again(app: &App, seed: &str, error: &str) -> bool {
    let chooses_scopes = app.provider.as_ref().is_some_and(|provider| provider.client.scopes.is_none());
    error == "invalid_scope" && seed.starts_with(FIRST_TRY) && chooses_scopes
}

async fn begin_again(app: &App) -> Result<Departure> {
    depart(app, new_credential(SECOND_TRY), Scopes::WithoutGroups).await
}

/// Returns a session. `seed` is empty if the browser has none for this state.
async fn finish(app: &App, seed: &str, state: &str, code: &str) -> Result<String> {
    let (Provider { client, claims: names }, attempt) = (configured_provider(app)?, attempt_for(app, seed));
    if seed.is_empty() || !bool::from(attempt.state.as_bytes().ct_eq(state.as_bytes())) {
        return Err(Error::Unauthorized("this sign-in began in another browser, or too long ago; start again"));
    }
    // No text has this hash, so the token works only through its sessions.
    let token_hash = app.store.derive("token", seed);
    if app.store.read().token_hashed(&token_hash).await?.is_some() {
        return Err(Error::Unauthorized("this sign-in has been used already; start again"));
    }
    let claims = client.redeem(&app.verifier, &attempt, code, |claims| names.are_all_in(claims)).await?;
    let Person { subject, groups } = names.person(&claims).map_err(Error::Unproven)?;
    check_plain("the subject", &subject).map_err(|error| Error::Unproven(error.to_string()))?;

    let session = new_credential("kvs");
    let end = Timestamp::now() + SESSION_LIFE;
    let token = Token { groups, ..Token::short_lived(subject, Origin::SignIn, end) };
    let mut tx = app.store.begin().await?;
    tx.token_insert(&token, &token_hash).await?;
    tx.session_insert(&app.store.credential_hash(&session), &token_hash, SessionKind::Browser, end).await?;
    let detail = json!({"sub": claims.get("sub"), "groups": token.groups, "expires_at": end});
    audit::record(&mut tx, &token.subject, "session.start", None, token.id.to_string(), detail).await?;
    tx.commit().await?;
    Ok(session)
}

async fn depart(app: &App, seed: String, scopes: Scopes) -> Result<Departure> {
    let attempt = attempt_for(app, &seed);
    let url = configured_provider(app)?.client.authorization_url(&app.verifier, &attempt, scopes).await?;
    Ok(Departure { url, state: attempt.state, seed })
}

fn configured_provider(app: &App) -> Result<&Provider> {
    app.provider.as_ref().ok_or_else(|| Error::NotFound("single sign-on on this server".to_owned()))
}

fn attempt_for(app: &App, seed: &str) -> Attempt {
    let [state, nonce, code_verifier] =
        ["state", "nonce", "verifier"].map(|purpose| hex::encode(app.store.derive(purpose, seed)));
    Attempt { redirect_uri: format!("{}/sign-in/callback", app.links.root()), state, nonce, code_verifier }
}
