//! Webhook deliveries. One is only a hint that something moved, so nothing but a number is taken from it.

use std::borrow::Cow;

use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Forge;
use super::forge_api::Side;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// A branch was moved, made or deleted.
    Push,
    /// A pull request from the same repository was opened, or has new commits or a new base.
    PullRequest {
        number: u64,
    },
    Ignored,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the delivery's signature is missing, or was not made with the repository's webhook secret")]
pub struct BadSignature;

/// The parts of all four forges' bodies that matter.
#[derive(Deserialize)]
struct Payload {
    #[serde(rename = "ref")]
    reference: Option<String>,
    ref_type: Option<String>,
    action: Option<String>,
    pull_request: Option<PullRequest>,
    object_attributes: Option<MergeRequest>,
    changes: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct PullRequest {
    number: u64,
    head: Side,
    base: Side,
}

#[derive(Deserialize)]
struct MergeRequest {
    iid: u64,
    action: Option<String>,
    oldrev: Option<String>,
    source_project_id: u64,
    target_project_id: u64,
}

/// `header` is asked for names in lower case.
pub fn verify_delivery(
    forge: Forge,
    secret: &str,
    header: &dyn Fn(&str) -> Option<String>,
    body: &[u8],
) -> Result<Delivery, BadSignature> {
    let json = unwrap_form(body);
    let is_signed = |name: &str, mark: &str, signed: &[u8]| {
        header(name)
            .is_some_and(|proof| proof.trim().strip_prefix(mark).is_some_and(|hex| is_hmac(hex, secret, signed)))
    };
    let (is_proven, event) = match forge {
        Forge::Github => (is_signed("x-hub-signature-256", "sha256=", body), header("x-github-event")),
        Forge::Bitbucket => (is_signed("x-hub-signature", "sha256=", body), header("x-event-key")),
        // In a form, Gitea signs the JSON inside.
        Forge::Gitea => (
            is_signed("x-gitea-signature", "", &json) || is_signed("x-forgejo-signature", "", &json),
            header("x-gitea-event").or_else(|| header("x-forgejo-event")),
        ),
        // Comparing digests hides the secret's length too.
        Forge::Gitlab => (
            header("x-gitlab-token").is_some_and(|token| Sha256::digest(token).ct_eq(&Sha256::digest(secret)).into()),
            header("x-gitlab-event"),
        ),
    };
    if !is_proven || secret.is_empty() {
        return Err(BadSignature);
    }
    let delivery = serde_json::from_slice(&json).ok().zip(event).and_then(|(payload, event)| classify(&event, payload));
    Ok(delivery.unwrap_or(Delivery::Ignored))
}

fn classify(event: &str, payload: Payload) -> Option<Delivery> {
    let changed = |name: &str| payload.changes.as_ref().is_some_and(|changes| changes.get(name).is_some());
    match event {
        "push" | "Push Hook" => payload.reference?.starts_with("refs/heads/").then_some(Delivery::Push),
        "repo:push" => Some(Delivery::Push),
        "delete" => (payload.ref_type? == "branch").then_some(Delivery::Push),
        "pull_request" | "pull_request_sync" => {
            let is_news = match payload.action.as_deref()? {
                "opened" | "reopened" | "synchronize" | "synchronized" => true,
                "edited" => changed("base") || changed("ref"),
                _ => false,
            };
            let request = payload.pull_request?;
            (is_news && !request.head.is_outside(&request.base))
                .then_some(Delivery::PullRequest { number: request.number })
        }
        "Merge Request Hook" => {
            let request = payload.object_attributes.as_ref()?;
            let is_news = match request.action.as_deref()? {
                "open" | "reopen" => true,
                "update" => request.oldrev.is_some() || changed("target_branch"),
                _ => false,
            };
            let is_own = request.source_project_id == request.target_project_id;
            (is_news && is_own).then_some(Delivery::PullRequest { number: request.iid })
        }
        _ => None,
    }
}

fn is_hmac(hex: &str, secret: &str, signed: &[u8]) -> bool {
    let (Ok(claimed), Ok(mac)) = (hex::decode(hex), Hmac::<Sha256>::new_from_slice(secret.as_bytes())) else {
        return false;
    };
    mac.chain_update(signed).verify_slice(&claimed).is_ok()
}

/// The JSON of a delivery, which a forge can be set to send as the form field `payload`.
fn unwrap_form(body: &[u8]) -> Cow<'_, [u8]> {
    let Some(encoded) = body.strip_prefix(b"payload=") else { return Cow::Borrowed(body) };
    let spaced: Vec<u8> = encoded.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }).collect();
    Cow::Owned(percent_encoding::percent_decode(&spaced).collect())
}
