//! What every HTTP request to another service has in common: its proxy, its time-outs, and a bounded answer.

use std::time::Duration;

use reqwest::{ClientBuilder, NoProxy, Proxy, Response};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than any wait that kvplan asks a server for, and than reading a large prefix takes.
const LONGEST_SILENCE: Duration = Duration::from_secs(180);
/// In the syntax of `NO_PROXY`.
const LOOPBACK: &str = "localhost,127.0.0.0/8,::1";

/// Why an answer's body could not be had. Its text holds no URL, since a URL can hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("{}", root_cause(.0))]
    Broken(reqwest::Error),
    #[error("its answer is longer than {0} bytes")]
    TooLong(usize),
}

/// The start of every HTTP client. The caller adds a `timeout` for the whole request, where it knows one.
///
/// It follows no redirect, which would be sent the request's credentials. It uses the environment's proxy, but never
/// for loopback: the proxy would be handed a credential that was meant to stay on this machine.
pub fn builder() -> ClientBuilder {
    let builder = reqwest::Client::builder()
        .user_agent(concat!("kvplan/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(LONGEST_SILENCE)
        .no_proxy();
    proxies().into_iter().fold(builder, ClientBuilder::proxy)
}

/// The whole body, unless it is longer than `most_bytes`.
pub async fn body(mut response: Response, most_bytes: usize) -> Result<Vec<u8>, BodyError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(BodyError::Broken)? {
        if body.len() + chunk.len() > most_bytes {
            return Err(BodyError::TooLong(most_bytes));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// The innermost error says what happened. Those around it only say that a request was under way, and to which URL.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// reqwest reads these variables itself, but then takes no further exceptions.
fn proxies() -> Vec<Proxy> {
    let variable = |name: &str| {
        let spellings = [name.to_owned(), name.to_lowercase()];
        spellings.iter().filter_map(|name| std::env::var(name).ok()).find(|value| !value.is_empty())
    };
    let exceptions = NoProxy::from_string(&format!("{LOOPBACK},{}", variable("NO_PROXY").unwrap_or_default()));
    let named = [
        variable("HTTP_PROXY").map(Proxy::http),
        variable("HTTPS_PROXY").map(Proxy::https),
        variable("ALL_PROXY").map(Proxy::all),
    ];
    named.into_iter().flatten().flatten().map(|proxy| proxy.no_proxy(exceptions.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_servers::Proxy;

    #[tokio::test]
    async fn a_body_past_its_bound_is_an_error_and_not_a_shorter_body() {
        let server = Proxy::answering(|_| (200, "x".repeat(100_000))).await;
        let client = builder().build().unwrap();
        let answer = async || client.get(format!("http://{}/", server.address())).send().await.unwrap();
        assert_eq!(body(answer().await, 100_000).await.unwrap().len(), 100_000);
        assert!(matches!(body(answer().await, 99_999).await, Err(BodyError::TooLong(99_999))));
    }
}
