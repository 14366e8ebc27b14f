//! Tokens, and the ways to a short-lived one.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::http::json::Grant;
use crate::store::records;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"subject": "release-pipeline", "grants": [{"role": "planner", "workspaces": "web-*"}]})))]
pub struct NewToken {
    /// Who the token speaks for. Approvals count distinct subjects.
    pub subject: String,
    #[serde(default)]
    pub grants: Vec<Grant>,
    /// The token has their grants too, as they are at each request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: Uuid,
    /// Only in the answer that creates it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    pub subject: String,
    pub grants: Vec<Grant>,
    pub groups: Vec<String>,
    pub created_by: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    /// To the minute.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_used_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Identity {
    pub subject: String,
    /// Its own, and those of its groups.
    pub grants: Vec<Grant>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// For someone with no grant: whom to ask.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
}

impl From<records::Token> for Token {
    fn from(
        records::Token { id, subject, grants, groups, origin: _, created_by, created_at, expires_at, used_at }: records::Token,
    ) -> Self {
        Self {
            id: id.0,
            token: None,
            subject,
            grants: grants.into_iter().map(Into::into).collect(),
            groups,
            created_by,
            created_at,
            expires_at,
            last_used_at: used_at,
        }
    }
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

impl From<(String, Timestamp)> for ShortLivedToken {
    fn from((token, expires_at): (String, Timestamp)) -> Self {
        Self { token, expires_at }
    }
}
