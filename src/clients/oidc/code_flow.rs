//! Signing a person in: the authorization code flow, with PKCE.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::form_urlencoded::{Serializer, byte_serialize};

use super::keys::Metadata;
use super::{Claims, Error, Result, Verifier, http};

/// This server, as the provider has it registered.
pub struct Client {
    pub issuer: String,
    pub id: String,
    pub secret: SecretString,
    /// Without them: `openid email profile`, and `groups` if the provider lists it and lets this client have it.
    pub scopes: Option<String>,
}

/// What ties the provider's answer to one browser's request.
pub struct Attempt {
    pub redirect_uri: String,
    pub state: String,
    pub nonce: String,
    pub code_verifier: String,
}

/// What to ask for, unless the client names its scopes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scopes {
    WithGroupsIfListed,
    /// Keycloak lists every scope of its realm, and refuses one that is not assigned to the client.
    WithoutGroups,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: String,
}

impl Client {
    /// Where to send the browser.
    pub async fn authorization_url(&self, verifier: &Verifier, attempt: &Attempt, scopes: Scopes) -> Result<String> {
        let metadata = &verifier.published(&self.issuer, None).await?.metadata;
        let has_groups =
            scopes == Scopes::WithGroupsIfListed && metadata.scopes_supported.iter().any(|scope| scope == "groups");
        let usual = if has_groups { "email profile groups" } else { "email profile" };
        let others = self.scopes.as_deref().unwrap_or(usual).split([' ', ',']);
        let scopes: Vec<_> =
            ["openid"].into_iter().chain(others.filter(|scope| !matches!(*scope, "" | "openid"))).collect();
        let mut url = http::secure_url(&metadata.authorization_endpoint)?;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.id),
            ("redirect_uri", &attempt.redirect_uri),
            ("scope", &scopes.join(" ")),
            ("state", &attempt.state),
            ("nonce", &attempt.nonce),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&attempt.code_verifier))),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url.into())
    }

    /// The ID token's claims. Unless they are `enough`, userinfo adds those that it lacks.
    pub async fn redeem(
        &self,
        verifier: &Verifier,
        attempt: &Attempt,
        code: &str,
        enough: impl Fn(&Claims) -> bool,
    ) -> Result<Claims> {
        let metadata = &verifier.published(&self.issuer, None).await?.metadata;
        let tokens = self.tokens(&verifier.http, metadata, attempt, code).await?;
        let claims = verifier.verify(&tokens.id_token, &self.issuer, &self.id).await?;
        let is_ours = claims.get("azp").is_none_or(|party| *party == *self.id);
        if !is_ours || claims.get("nonce").and_then(Value::as_str) != Some(&attempt.nonce) {
            return Err(Error::Refused("the identity token was made for another sign-in".to_owned()));
        }
        if enough(&claims) {
            return Ok(claims);
        }
        let Some(endpoint) = &metadata.userinfo_endpoint else { return Ok(claims) };
        let request = verifier.http.get(http::secure_url(endpoint)?).bearer_auth(tokens.access_token);
        let mut all: Claims = http::json("userinfo", request).await?;
        if all.get("sub") != claims.get("sub") {
            return Err(Error::Refused("the provider's userinfo is about someone else".to_owned()));
        }
        all.extend(claims);
        Ok(all)
    }

    async fn tokens(
        &self,
        http: &reqwest::Client,
        metadata: &Metadata,
        attempt: &Attempt,
        code: &str,
    ) -> Result<Tokens> {
        let mut request = http.post(http::secure_url(&metadata.token_endpoint)?);
        let mut fields = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &attempt.redirect_uri),
            ("code_verifier", &attempt.code_verifier),
        ];
        let methods = metadata.token_endpoint_auth_methods_supported.as_ref();
        if methods.is_none_or(|methods| methods.iter().any(|method| method == "client_secret_basic")) {
            let encoded = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
            request = request.basic_auth(encoded(&self.id), Some(encoded(self.secret.expose_secret())));
        } else {
            fields.extend([("client_id", &*self.id), ("client_secret", self.secret.expose_secret())]);
        }
        let form = Serializer::new(String::new()).extend_pairs(fields).finish();
        let (status, body) =
            http::send(request.header("content-type", "application/x-www-form-urlencoded").body(form)).await?;
        match serde_json::from_slice::<Value>(&body).unwrap_or_default()["error"].as_str() {
            Some("invalid_grant") => Err(Error::Refused("the provider's code is wrong, used or too old".to_owned())),
            Some(error) => Err(Error::Unavailable(format!("it answered {error:?}; check the client's id and secret"))),
            None => http::parse("the tokens", status, &body),
        }
    }
}
