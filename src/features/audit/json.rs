//! Entries of the audit log.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::store::records;

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(examples(json!({
    "time": "2026-03-04T17:06:07Z", "subject": "admin", "action": "lock.put", "workspace": "web", "target": "web",
    "detail": {"reason": "Release freeze"}
})))]
pub struct AuditEntry {
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub subject: String,
    pub action: String,
    pub workspace: Option<String>,
    /// The name or id of what was acted on.
    pub target: String,
    #[schema(value_type = Object)]
    pub detail: serde_json::Value,
}

impl From<records::AuditEntry> for AuditEntry {
    fn from(records::AuditEntry { time, subject, action, workspace, target, detail }: records::AuditEntry) -> Self {
        Self { time, subject, action, workspace, target, detail }
    }
}
