//! Asks one instance of Traefik what it has loaded.

use serde::de::DeserializeOwned;

use super::outbound;
use crate::readers::traefik::Shown;

const MOST_ANSWER_BYTES: usize = 64 << 20;

/// `address` is that of its API, with or without `/api` at the end. No error names it, since only admins may see it.
pub async fn shown(http: &reqwest::Client, address: &str) -> Result<Shown, String> {
    let base = address.trim_end_matches('/').trim_end_matches("/api");
    Ok(Shown {
        rawdata: get(http, format!("{base}/api/rawdata")).await.map(serde_json::Value::Object)?,
        entry_points: get(http, format!("{base}/api/entrypoints?per_page=10000")).await?,
    })
}

async fn get<T: DeserializeOwned>(http: &reqwest::Client, url: String) -> Result<T, String> {
    let reply = http.get(url).send().await.map_err(|error| outbound::root_cause(&error.without_url()))?;
    let status = reply.status();
    let body = outbound::body(reply, MOST_ANSWER_BYTES).await.map_err(|error| error.to_string())?;
    match serde_json::from_slice(&body) {
        Ok(answer) if status.is_success() => Ok(answer),
        _ => Err(format!("it answered {status}, and not as Traefik's API does")),
    }
}
