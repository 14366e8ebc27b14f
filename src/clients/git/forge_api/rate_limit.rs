//! Keeps away from a forge for as long as it has asked. GitHub may ban a client that does not.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;

use crate::model::retry::{retry_after, wait_until};

/// What GitHub asks for when it names no time.
const UNSTATED_WAIT: Duration = Duration::from_secs(60);

/// By the URL of a repository's API. Each job makes its own client, and all of them must keep quiet.
static QUIET_UNTIL: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

/// The wait that a refusal asks for. GitHub may send a 403 for it, and may say so only in its message.
pub(super) fn wait_asked(status: StatusCode, headers: &HeaderMap, message: &str, now: Timestamp) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    if let Some(wait) = header("retry-after").and_then(|text| retry_after(text, now)) {
        return Some(wait);
    }
    if !matches!(status, StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS) {
        return None;
    }
    if header("x-ratelimit-remaining") == Some("0") {
        let reset = header("x-ratelimit-reset").and_then(|text| Timestamp::from_second(text.parse().ok()?).ok());
        return Some(reset.map_or(UNSTATED_WAIT, |reset| wait_until(reset, now)));
    }
    message.contains("rate limit").then_some(UNSTATED_WAIT)
}

pub(super) fn keep_quiet(api: String, wait: Duration) {
    QUIET_UNTIL.lock().unwrap_or_else(PoisonError::into_inner).insert(api, Instant::now() + wait);
}

pub(super) fn wait_left(api: &str) -> Option<Duration> {
    QUIET_UNTIL.lock().unwrap_or_else(PoisonError::into_inner).get(api)?.checked_duration_since(Instant::now())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_read_as_github_documents_it() {
        let spent = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1900")];
        for (status, headers, message, seconds) in [
            (403, &[("retry-after", "300"), spent[0], spent[1]][..], "", Some(300)),
            (429, &spent, "", Some(900)),
            (403, &[], "You have exceeded a secondary rate limit", Some(60)),
            (403, &[("x-ratelimit-remaining", "7"), spent[1]], "Resource not accessible", None),
            (404, &spent, "Not Found", None),
        ] {
            let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            let wait = wait_asked(status.try_into().unwrap(), &headers, message, Timestamp::constant(1000, 0));
            assert_eq!(wait, seconds.map(Duration::from_secs), "{status} {headers:?}");
        }
    }
}
