//! Single sign-on: from the provider's code to a session.
//!
//! Nothing is stored until someone has signed in. The browser keeps a random seed, and the state, the nonce and the
//! code verifier are keyed hashes of it, so any server can finish what another began.

use jiff::Timestamp;
use serde_json::json;
use subtle::ConstantTimeEq;

use super::access::SESSION_LIFE;
use super::links::Links;
use super::records::{Origin, Token};
use super::tokens::check_plain;
use super::{Error, Result, audit, new_credential};
use crate::domain::identity::{ClaimNames, Person};
use crate::oidc::{Attempt, Client, Scopes, Verifier};
use crate::store::Store;

/// A seed starts with one of these, so that a sign-in begins again only once.
const FIRST_TRY: &str = "kvo";
const SECOND_TRY: &str = "kvr";

pub struct Provider {
    pub client: Client,
    pub claims: ClaimNames,
}

pub struct SignOn {
    pub(super) store: Store,
    pub(super) links: Links,
    pub(super) verifier: Verifier,
    pub(super) provider: Option<Provider>,
}

/// A sign-in that has begun.
pub struct Departure {
    pub url: String,
    pub state: String,
    /// For the browser to keep, and to show when it comes back.
    pub seed: String,
}

impl SignOn {
    pub fn is_offered(&self) -> bool {
        self.provider.is_some()
    }

    pub async fn begin(&self) -> Result<Departure> {
        self.depart(new_credential(FIRST_TRY), Scopes::WithGroupsIfListed).await
    }

    /// Whether a sign-in that the provider has answered with `error` may work without the scope that kvplan added.
    pub fn may_begin_again(&self, seed: &str, error: &str) -> bool {
        let chooses_scopes = self.provider.as_ref().is_some_and(|provider| provider.client.scopes.is_none());
        error == "invalid_scope" && seed.starts_with(FIRST_TRY) && chooses_scopes
    }

    pub async fn begin_again(&self) -> Result<Departure> {
        self.depart(new_credential(SECOND_TRY), Scopes::WithoutGroups).await
    }

    /// Returns a session. `seed` is empty if the browser has none for this state.
    pub async fn finish(&self, seed: &str, state: &str, code: &str) -> Result<String> {
        let (Provider { client, claims: names }, attempt) = (self.provider()?, self.attempt(seed));
        if seed.is_empty() || !bool::from(attempt.state.as_bytes().ct_eq(state.as_bytes())) {
            return Err(Error::Unauthorized("this sign-in began in another browser, or too long ago; start again"));
        }
        // No text has this hash, so the token works only through its sessions.
        let token_hash = self.store.derive("token", seed);
        if self.store.read().token_hashed(&token_hash).await?.is_some() {
            return Err(Error::Unauthorized("this sign-in has been used already; start again"));
        }
        let claims = client.redeem(&self.verifier, &attempt, code, |claims| names.are_all_in(claims)).await?;
        let Person { subject, groups } = names.person(&claims).map_err(Error::Unproven)?;
        check_plain("the subject", &subject).map_err(|error| Error::Unproven(error.to_string()))?;

        let (session, end) = (new_credential("kvs"), Timestamp::now() + SESSION_LIFE);
        let token = Token { groups, ..Token::short_lived(subject, Origin::SignIn, end) };
        let mut tx = self.store.begin().await?;
        tx.token_insert(&token, &token_hash).await?;
        tx.session_insert(&self.store.credential_hash(&session), &token_hash, end).await?;
        let detail = json!({"sub": claims.get("sub"), "groups": token.groups, "expires_at": end});
        audit::record(&mut tx, &token.subject, "session.start", None, token.id.to_string(), detail).await?;
        tx.commit().await?;
        Ok(session)
    }

    async fn depart(&self, seed: String, scopes: Scopes) -> Result<Departure> {
        let attempt = self.attempt(&seed);
        let url = self.provider()?.client.authorization_url(&self.verifier, &attempt, scopes).await?;
        Ok(Departure { url, state: attempt.state, seed })
    }

    fn provider(&self) -> Result<&Provider> {
        self.provider.as_ref().ok_or_else(|| Error::NotFound("single sign-on on this server".to_owned()))
    }

    fn attempt(&self, seed: &str) -> Attempt {
        let [state, nonce, code_verifier] =
            ["state", "nonce", "verifier"].map(|purpose| hex::encode(self.store.derive(purpose, seed)));
        Attempt { redirect_uri: format!("{}/sign-in/callback", self.links.root()), state, nonce, code_verifier }
    }
}
