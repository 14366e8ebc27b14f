//! Requests to a provider: over https, with no redirect, and bounded in time and size.

use std::time::Duration;

use reqwest::{RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use url::{Host, Url};

use super::{Error, Result};
use crate::clients::outbound;

const TIMEOUT: Duration = Duration::from_secs(10);
const MOST_BYTES: usize = 1 << 20;

/// The error finishes a sentence that starts with the setting's name.
pub fn check_issuer(issuer: &str) -> std::result::Result<(), &'static str> {
    let is_plain = |url: &Url| url.query().is_none() && url.fragment().is_none() && url.username().is_empty();
    match secure_url(issuer) {
        Ok(url) if is_plain(&url) && url.password().is_none() && !issuer.contains(char::is_whitespace) => Ok(()),
        _ => Err("must be an https URL with no user and no query; http is taken only on loopback"),
    }
}

pub(super) fn client() -> Result<reqwest::Client> {
    outbound::builder().timeout(TIMEOUT).build().map_err(unreachable)
}

pub(super) fn secure_url(text: &str) -> Result<Url> {
    let is_loopback = |url: &Url| match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "https" || url.scheme() == "http" && is_loopback(url));
    url.ok_or_else(|| Error::Unavailable(format!("{text:?} is not an https URL")))
}

/// `what` names the document in an error.
pub(super) async fn json<T: DeserializeOwned>(what: &str, request: RequestBuilder) -> Result<T> {
    let (status, body) = send(request).await?;
    parse(what, status, &body)
}

pub(super) async fn send(request: RequestBuilder) -> Result<(StatusCode, Vec<u8>)> {
    let response = request.header("accept", "application/json").send().await.map_err(unreachable)?;
    let status = response.status();
    let body = outbound::body(response, MOST_BYTES).await.map_err(|error| Error::Unavailable(error.to_string()))?;
    Ok((status, body))
}

pub(super) fn parse<T: DeserializeOwned>(what: &str, status: StatusCode, body: &[u8]) -> Result<T> {
    if !status.is_success() {
        return Err(Error::Unavailable(format!("it answered {status} when asked for {what}")));
    }
    // Not serde's message, which can quote a token.
    serde_json::from_slice(body).map_err(|_| Error::Unavailable(format!("it did not send {what} in the standard form")))
}

fn unreachable(error: reqwest::Error) -> Error {
    Error::Unavailable(outbound::root_cause(&error))
}

#[cfg(test)]
mod tests {
    use super::check_issuer;

    #[test]
    fn an_issuer_is_https_or_on_loopback() {
        for good in ["https://id.example.invalid/realms/a", "http://127.0.0.1:9", "http://[::1]", "http://localhost/"] {
            assert_eq!(check_issuer(good), Ok(()), "{good}");
        }
        for bad in
            ["", "a.invalid", "http://a.invalid", "http://localhost.invalid", "https://u:p@a.invalid", "file:///"]
        {
            assert!(check_issuer(bad).is_err(), "{bad}");
        }
    }
}
