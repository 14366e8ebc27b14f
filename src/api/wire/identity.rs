//! Groups, CI issuers, and the ways to a short-lived token.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Grant;
use crate::domain::trust;
use crate::service::records;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"grants": [{"role": "approver", "workspaces": "web-*"}]})))]
pub struct NewGroup {
    pub grants: Vec<Grant>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Group {
    pub name: String,
    pub grants: Vec<Grant>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({
    "issuer": "https://token.actions.githubusercontent.com", "audience": "https://kvplan.example.com",
    "trusts": [{"claims": {"repository_id": "123456789"}, "grants": [{"role": "previewer", "workspaces": "*"}]}]
})))]
pub struct NewIssuer {
    /// Exactly as in the tokens' `iss`.
    issuer: String,
    audience: String,
    trusts: Vec<Trust>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Issuer {
    pub name: String,
    pub issuer: String,
    pub audience: String,
    pub trusts: Vec<Trust>,
    /// Why a trust that an older version saved does not count.
    pub warnings: Vec<String>,
}

/// A job gets the grants of every trust that it matches.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Trust {
    /// A pattern for each claim that must match. `*` matches any text.
    #[serde(default)]
    claims: BTreeMap<String, String>,
    grants: Vec<Grant>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Exchange {
    /// The token that the CI platform has given the job.
    pub jwt: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Login {
    /// A random text. The code to confirm at `/login` is the first 20 hex digits of its BLAKE3 hash.
    pub secret: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct ShortLivedToken {
    pub token: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"subject": "ana@example.com"})))]
pub struct Revocation {
    pub subject: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Revoked {
    /// How many tokens and sign-ins have ended.
    pub revoked: usize,
}

impl NewIssuer {
    pub fn named(self, name: String) -> records::Issuer {
        let trusts = self.trusts.into_iter().map(Into::into).collect();
        records::Issuer { name, issuer: self.issuer, audience: self.audience, trusts }
    }
}

impl From<records::Group> for Group {
    fn from(records::Group { name, grants }: records::Group) -> Self {
        Self { name, grants: grants.into_iter().map(Into::into).collect() }
    }
}

impl From<records::Issuer> for Issuer {
    fn from(saved: records::Issuer) -> Self {
        let warnings = saved.warnings();
        let records::Issuer { name, issuer, audience, trusts } = saved;
        Self { name, issuer, audience, trusts: trusts.into_iter().map(Into::into).collect(), warnings }
    }
}

impl From<Trust> for trust::Trust {
    fn from(Trust { claims, grants }: Trust) -> Self {
        Self { claims, grants: grants.into_iter().map(Into::into).collect() }
    }
}

impl From<trust::Trust> for Trust {
    fn from(trust::Trust { claims, grants }: trust::Trust) -> Self {
        Self { claims, grants: grants.into_iter().map(Into::into).collect() }
    }
}

impl From<(String, Timestamp)> for ShortLivedToken {
    fn from((token, expires_at): (String, Timestamp)) -> Self {
        Self { token, expires_at }
    }
}
