//! Writes the audit log. An entry is written in the transaction of the thing that it records.

use jiff::Timestamp;
use serde_json::Value;

use super::error::Result;
use crate::store::Tx;
use crate::store::records::AuditEntry;

pub async fn record(
    tx: &mut Tx,
    subject: &str,
    action: &str,
    workspace: Option<&str>,
    target: String,
    detail: Value,
) -> Result<()> {
    let subject = subject.to_owned();
    let action = action.to_owned();
    let workspace = workspace.map(str::to_owned);
    Ok(tx.audit_insert(&AuditEntry { time: Timestamp::now(), subject, action, workspace, target, detail }).await?)
}
