//! CI issuers, and their trusts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::access::trust;
use crate::http::json::Grant;
use crate::store::records;

#[derive(Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({
    "issuer": "https://token.actions.githubusercontent.com", "audience": "https://kvplan.example.com",
    "trusts": [{"claims": {"repository_id": "123456789"}, "grants": [{"role": "previewer", "workspaces": "*"}]}]
})))]
pub struct NewIssuer {
    /// Exactly as in the tokens' `iss`.
    pub issuer: String,
    pub audience: String,
    pub trusts: Vec<Trust>,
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
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Trust {
    /// A pattern for each claim that must match. `*` matches any text.
    #[serde(default)]
    claims: BTreeMap<String, String>,
    grants: Vec<Grant>,
}

impl NewIssuer {
    pub fn named(self, name: String) -> records::Issuer {
        let trusts = self.trusts.into_iter().map(Into::into).collect();
        records::Issuer { name, issuer: self.issuer, audience: self.audience, trusts }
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
