//! What each issuer publishes, and the check of a token against it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use serde::Deserialize;
use serde_json::Value;

use super::{Claims, Error, Result, http};

/// A key that its issuer has withdrawn counts for this long.
const FRESH_FOR: Duration = Duration::from_mins(10);
/// Or for this long, if the issuer does not answer.
const USABLE_FOR: Duration = Duration::from_hours(24);
/// Anyone can send a token with an unknown key id, and must not be able to flood the issuer through us.
const PAUSE: Duration = Duration::from_secs(5);
const CLOCK_SKEW_SECONDS: u64 = 30;

#[derive(Clone)]
pub struct Verifier {
    pub(super) http: reqwest::Client,
    issuers: Arc<Mutex<HashMap<String, Arc<tokio::sync::Mutex<Cached>>>>>,
}

/// The discovery document.
#[derive(Deserialize)]
pub(super) struct Metadata {
    issuer: String,
    jwks_uri: String,
    /// A CI platform has none of the following.
    #[serde(default)]
    pub authorization_endpoint: String,
    #[serde(default)]
    pub token_endpoint: String,
    pub userinfo_endpoint: Option<String>,
    #[serde(default)]
    pub scopes_supported: Vec<String>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

pub(super) struct Published {
    pub metadata: Metadata,
    keys: Vec<(Option<String>, DecodingKey)>,
    fetched_at: Instant,
}

#[derive(Default)]
struct Cached {
    published: Option<Arc<Published>>,
    failure: Option<Error>,
    paused_until: Option<Instant>,
}

/// Only for choosing among the saved issuers, since nothing has been verified.
pub fn claimed_issuer(jwt: &str) -> Option<String> {
    let claims: Claims = jsonwebtoken::dangerous::insecure_decode_claims(jwt).ok()?;
    claims.get("iss")?.as_str().map(str::to_owned)
}

impl Verifier {
    pub fn new() -> Result<Self> {
        Ok(Self { http: http::client()?, issuers: Arc::default() })
    }

    /// `issuer` must come from an admin, never from the token: its keys are fetched.
    pub async fn verify(&self, jwt: &str, issuer: &str, audience: &str) -> Result<Claims> {
        let header =
            jsonwebtoken::decode_header(jwt).ok().filter(|header| header.alg.family() != AlgorithmFamily::Hmac);
        let header = header.ok_or_else(|| refused("is not a JWT that is signed with a private key"))?;
        if header.crit.is_some() {
            return Err(refused("needs an extension that kvplan does not know"));
        }
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[issuer]);
        validation.set_audience(&[audience]);
        validation.set_required_spec_claims(&["iss", "aud", "sub", "exp"]);
        validation.validate_nbf = true;
        validation.leeway = CLOCK_SKEW_SECONDS;

        let published = self.published(issuer, header.kid.as_deref()).await?;
        let mut verdict = Err(refused("is signed with a key that its issuer does not publish"));
        for (id, key) in &published.keys {
            if key.family() == header.alg.family() && (header.kid.is_none() || *id == header.kid) {
                verdict = verdict.or_else(|_| jsonwebtoken::decode(jwt, key, &validation).map_err(explain));
            }
        }
        let claims: Claims = verdict?.claims;
        let latest = (jsonwebtoken::get_current_timestamp() + CLOCK_SKEW_SECONDS) as f64;
        match claims.get("iat").and_then(Value::as_f64) {
            Some(issued) if issued > latest => Err(refused("is not valid yet")),
            _ => Ok(claims),
        }
    }

    /// Fetches again if what is known is old, or lacks the key that is `wanted`.
    pub(super) async fn published(&self, issuer: &str, wanted: Option<&str>) -> Result<Arc<Published>> {
        let slot =
            self.issuers.lock().unwrap_or_else(PoisonError::into_inner).entry(issuer.to_owned()).or_default().clone();
        let mut cached = slot.lock().await;
        let has_key = |known: &Published| wanted.is_none() || known.keys.iter().any(|(id, _)| id.as_deref() == wanted);
        let suffices = |known: &Arc<Published>| known.fetched_at.elapsed() < FRESH_FOR && has_key(known);
        if !cached.published.as_ref().is_some_and(suffices)
            && cached.paused_until.is_none_or(|end| end < Instant::now())
        {
            // Set first too, since a caller who hangs up drops this future.
            cached.paused_until = Some(Instant::now() + PAUSE);
            let fetched = self.fetch(issuer).await;
            cached.paused_until = fetched.as_ref().map_or(true, |new| !has_key(new)).then(|| Instant::now() + PAUSE);
            match fetched {
                Ok(new) => (cached.published, cached.failure) = (Some(Arc::new(new)), None),
                Err(error) => {
                    tracing::warn!(issuer, %error, "cannot fetch the issuer's keys");
                    cached.failure = Some(error);
                }
            }
        }
        match (cached.published.clone().filter(|known| known.fetched_at.elapsed() < USABLE_FOR), &cached.failure) {
            (Some(known), failure) if failure.is_none() || has_key(&known) => Ok(known),
            (_, failure) => Err(failure.clone().unwrap_or(Error::Unavailable("it has not answered yet".to_owned()))),
        }
    }

    async fn fetch(&self, issuer: &str) -> Result<Published> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }
        let discovery =
            http::secure_url(&format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/')))?;
        let metadata: Metadata = http::json("its configuration", self.http.get(discovery)).await?;
        if metadata.issuer != issuer {
            return Err(Error::Unavailable(format!("it calls itself {:?}, and not {issuer:?}", metadata.issuer)));
        }
        let set: KeySet = http::json("its keys", self.http.get(http::secure_url(&metadata.jwks_uri)?)).await?;
        // One by one, so that a key of an unknown kind does not spoil the others.
        let keys = set.keys.into_iter().filter_map(|key| serde_json::from_value::<Jwk>(key).ok());
        let keys = keys.filter(|key| key.common.public_key_use != Some(PublicKeyUse::Encryption));
        let keys =
            keys.filter_map(|key| Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?))).collect();
        Ok(Published { metadata, keys, fetched_at: Instant::now() })
    }
}

fn explain(error: jsonwebtoken::errors::Error) -> Error {
    match error.kind() {
        ErrorKind::ExpiredSignature => refused("has expired"),
        ErrorKind::ImmatureSignature => refused("is not valid yet"),
        ErrorKind::InvalidIssuer => refused("is from another issuer"),
        ErrorKind::InvalidAudience => refused("is meant for another audience"),
        ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
            refused(&format!("has no valid claim {name:?}"))
        }
        _ => refused("has a wrong signature"),
    }
}

fn refused(why: &str) -> Error {
    Error::Refused(format!("the identity token {why}"))
}
