//! Delivers events to a workspace's receivers, as signed JSON or as a Slack message.

use std::time::Duration;

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use reqwest::{StatusCode, Url};
use serde_json::json;
use sha2::Sha256;
use strum::VariantArray;
use uuid::Uuid;

use crate::app::App;
use crate::app::error::Result;
use crate::clients::outbound;
use crate::domain::jobs::follow_ups::Notify;
use crate::domain::{Announcement, Notification, Topic};
use crate::jobs::Run;
use crate::jobs::next::Next;
use crate::model::VerificationStatus::{Failed, Inconclusive, Passed};
use crate::model::retry::retry_after;
use crate::model::{NotificationFormat, Status};
use crate::planner::text::printable;
use crate::store::Lease;

/// With the back-off, about nine hours.
const MOST_TRIES: u32 = 20;
const PATHS_IN_SLACK: usize = 10;
/// As lenient as the libraries that verify: padding is optional, and spare bits need not be zero.
const SECRET_BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

impl Run for Notify {
    async fn run(&self, app: &App, lease: &Lease) -> Result<Next> {
        Ok(notify(app, lease, self.id, &self.receiver, &self.event).await)
    }
}

async fn notify(app: &App, lease: &Lease, id: Uuid, receiver: &Notification, event: &Announcement) -> Next {
    let body = match receiver.format {
        NotificationFormat::Json => event.to_json().to_string(),
        NotificationFormat::Slack => json!({"text": slack_text(event)}).to_string(),
    };
    // The id stays the same in every try, so that a receiver can drop repeats.
    let id = format!("msg_{}", id.simple());
    let time = Timestamp::now().as_second().to_string();
    let mut request = app
        .http
        .post(receiver.url.expose())
        .timeout(Duration::from_secs(10))
        .header("content-type", "application/json");
    if let Some(key) = receiver.secret.as_ref().and_then(|secret| signing_key(secret.expose())) {
        request = request.header("webhook-signature", signature(&key, &id, &time, &body));
    }
    let sent = request.header("webhook-id", id).header("webhook-timestamp", time).body(body).send().await;
    let (problem, wait) = match sent {
        Ok(reply) if reply.status().is_success() => return Next::Done,
        Ok(reply) if reply.status() == StatusCode::GONE => {
            tracing::warn!("{} answered 410 Gone, so the notification is dropped", receiver.host());
            return Next::Done;
        }
        Ok(reply) => {
            let asked = reply.headers().get("retry-after").and_then(|value| value.to_str().ok());
            (format!("it answered {}", reply.status()), asked.and_then(|text| retry_after(text, Timestamp::now())))
        }
        Err(error) => (outbound::root_cause(&error.without_url()), None),
    };
    Next::back_off(lease, MOST_TRIES, format_args!("cannot notify {}: {problem}", receiver.host())).no_sooner_than(wait)
}

/// The problem never quotes the URL or the secret.
pub fn check(notification: &Notification) -> std::result::Result<(), String> {
    if !Url::parse(notification.url.expose())
        .is_ok_and(|url| matches!(url.scheme(), "http" | "https") && url.has_host())
    {
        return Err("url must be a whole http or https URL".to_owned());
    }
    if notification.secret.as_ref().is_some_and(|secret| signing_key(secret.expose()).is_none()) {
        return Err("a secret that starts with whsec_ must go on in base64".to_owned());
    }
    let verdicts = [Passed, Failed, Inconclusive].map(Topic::Verification);
    let others = [
        Topic::BreakGlass,
        Topic::DriftDetected,
        Topic::DriftCleared,
        Topic::SourceFailed,
        Topic::ScheduleMissed,
        Topic::NotReleased,
        Topic::RevertDidNotHelp,
    ];
    let known: Vec<String> =
        Status::VARIANTS.iter().copied().map(Topic::Plan).chain(verdicts).chain(others).map(Topic::name).collect();
    match notification.events.iter().flatten().find(|name| !known.contains(name)) {
        Some(unknown) => Err(format!("there is no event {unknown:?}; there are {}", known.join(", "))),
        None => Ok(()),
    }
}

/// A secret that starts with `whsec_` goes on in base64. Any other is the key as it stands.
fn signing_key(secret: &str) -> Option<Vec<u8>> {
    match secret.strip_prefix("whsec_") {
        Some(encoded) => SECRET_BASE64.decode(encoded).ok(),
        None => Some(secret.into()),
    }
}

fn signature(key: &[u8], id: &str, time: &str, body: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    format!("v1,{}", BASE64_STANDARD.encode(mac.chain_update(format!("{id}.{time}.{body}")).finalize().into_bytes()))
}

fn slack_text(event: &Announcement) -> String {
    let escape =
        |text: &str| printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('`', "'");
    let what = match event.name.as_str() {
        "plan.planned" => "a plan is waiting for approval".to_owned(),
        "plan.break_glass" => "a responder has broken the glass, so a plan needs no approval".to_owned(),
        "drift.detected" => "Consul has drifted".to_owned(),
        "drift.cleared" => "the drift has cleared".to_owned(),
        "plan.schedule_missed" => "a plan was not applied at its time".to_owned(),
        "override.not_released" => "an override's time is up, and it stays until a person releases it".to_owned(),
        "plan.revert_did_not_help" => "a change was reverted, and the services are still not healthy".to_owned(),
        "source.failed" => "its git source has an error".to_owned(),
        other => other.replace(['.', '_'], " "),
    };
    let counts = event.summary.map(|summary| format!(" ({})", summary.in_words())).unwrap_or_default();
    let mut text = format!("<{}|{}>: {what}{counts}", escape(&event.url), event.workspace);
    let paths = event.paths.as_deref().unwrap_or_default();
    text.extend(paths.iter().take(PATHS_IN_SLACK).map(|path| format!("\n• `{}`", escape(path))));
    if paths.len() > PATHS_IN_SLACK {
        text.push_str("\n• and more");
    }
    text
}
