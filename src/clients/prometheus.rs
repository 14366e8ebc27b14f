//! Asks Prometheus, or a server with its API, how many series a query returns.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::outbound;
use crate::domain::Secret;
use crate::domain::verification::verify::Query;

const MOST_ANSWER_BYTES: usize = 8 << 20;

#[derive(Deserialize)]
struct Answer {
    data: Option<Data>,
    error: Option<String>,
    warnings: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    result_type: String,
    result: Vec<IgnoredAny>,
}

/// A series is harm in any case. None is health only if the answer is whole, and `alive` has one.
pub async fn measure(http: &reqwest::Client, entry: &Query) -> Result<u32, String> {
    let count = series(http, entry, &entry.query).await?;
    if count == 0
        && let Some(alive) = &entry.alive
        && series(http, entry, alive).await? == 0
    {
        return Err(format!("its `alive` query {alive:?} returns no series"));
    }
    Ok(count)
}

async fn series(http: &reqwest::Client, entry: &Query, query: &str) -> Result<u32, String> {
    let Query { url, token, username, password, headers, query: _, alive: _ } = entry;
    let mut request = http.get(format!("{}/api/v1/query", url.trim_end_matches('/')));
    // By default, Thanos answers with what it has while one of its stores is down.
    request = request.query(&[("query", query), ("partial_response", "false")]);
    if let Some(token) = token {
        request = request.bearer_auth(token.expose());
    }
    if let Some(username) = username {
        request = request.basic_auth(username.expose(), password.as_ref().map(Secret::expose));
    }
    for (name, value) in headers.iter().flatten() {
        request = request.header(name, value.expose());
    }
    let reply = request.send().await;
    let reply = reply.map_err(|error| format!("Prometheus cannot be reached: {}", outbound::root_cause(&error)))?;
    let status = reply.status();
    let body = outbound::body(reply, MOST_ANSWER_BYTES).await;
    match serde_json::from_slice(&body.map_err(|error| format!("Prometheus cannot be read: {error}"))?) {
        Ok(Answer { error: Some(error), .. }) => Err(format!("Prometheus says: {error:.300}")),
        Ok(Answer { data: Some(data), warnings, .. }) if status.is_success() => {
            data.count(&warnings.unwrap_or_default())
        }
        _ => Err(format!("{url} answered {status}, and not with a query's result")),
    }
}

impl Data {
    fn count(&self, warnings: &[String]) -> Result<u32, String> {
        if !matches!(&*self.result_type, "vector" | "matrix") {
            return Err("the query gives a single value, and not series".to_owned());
        }
        match warnings.first() {
            Some(warning) if self.result.is_empty() => {
                Err(format!("its result is empty, but may be only a part, since Prometheus warns: {warning:.300}"))
            }
            _ => Ok(self.result.len() as u32),
        }
    }
}
