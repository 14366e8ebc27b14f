//! A client of OpenID Connect: an issuer's keys, the check of a token, and the code flow. It knows nothing of roles.

mod code_flow;
mod http;
mod keys;

pub use code_flow::{Attempt, Client, Scopes};
pub use http::check_issuer;
pub use keys::{Verifier, claimed_issuer};

pub type Claims = serde_json::Map<String, serde_json::Value>;

type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The token or the code proves nothing.
    #[error("{0}")]
    Refused(String),
    /// The provider is away, or does not answer as one should.
    #[error("the identity provider cannot be used: {0}")]
    Unavailable(String),
}
