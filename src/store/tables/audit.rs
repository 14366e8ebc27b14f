//! The audit log. It is only ever added to, and outlives the workspaces that it speaks of.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::store::records::AuditEntry;
use crate::store::sql::{Arg, Row, RowWrite, args};
use crate::store::{Db, Error, Result, Tx};

#[derive(Clone, Default)]
pub struct AuditFilter {
    pub workspace: Option<String>,
    pub subject: Option<String>,
    pub target: Option<String>,
    /// `target` is only the start of one.
    pub is_target_short: bool,
    /// A whole name, or the part before its dot.
    pub action: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Db {
    /// Newest first, each with its place in that order.
    pub async fn audit_before(
        &mut self,
        filter: &AuditFilter,
        seq: i64,
        limit: usize,
    ) -> Result<Vec<(i64, AuditEntry)>> {
        let sql = format!(
            "SELECT seq, time, subject, action, workspace, target, detail FROM audit
             WHERE {} AND seq < $7 ORDER BY seq DESC LIMIT $8",
            filter.condition()
        );
        let rows = self.run(&sql, &filter.arguments([seq.into(), limit.into()])).await?;
        rows.iter().map(|row| Ok((row.get(0)?, entry(row)?))).collect()
    }

    pub async fn audit_count(&mut self, filter: &AuditFilter, from_seq: i64) -> Result<usize> {
        let sql = format!("SELECT COUNT(*) FROM audit WHERE {} AND seq >= $7", filter.condition());
        self.count(&sql, &filter.arguments([from_seq.into()])).await
    }

    /// For each name, the entry that gave it to its newest workspace.
    pub async fn audit_births(&mut self) -> Result<HashMap<String, i64>> {
        let sql = "SELECT workspace, MAX(seq) FROM audit
                   WHERE action IN ('workspace.create', 'workspace.rename') GROUP BY workspace";
        self.run(sql, args![]).await?.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect()
    }
}

impl AuditFilter {
    /// On `$1` to `$6`. It is written out for each filter, since neither database uses an index under `$1 IS NULL OR …`.
    fn condition(&self) -> String {
        let tests = [
            ("workspace = $1", &self.workspace),
            ("subject = $2", &self.subject),
            (if self.is_target_short { "{position}(target, $3) = 1" } else { "target = $3" }, &self.target),
            ("(action = $4 OR {position}(action, $4 || '.') = 1)", &self.action),
        ];
        let test = |(number, (test, value)): (u8, (&str, &Option<String>))| match value {
            Some(_) => format!("{test} AND "),
            None => format!("CAST(${number} AS TEXT) IS NULL AND "),
        };
        (1..).zip(tests).map(test).collect::<String>() + "time BETWEEN $5 AND $6"
    }

    fn arguments<'a>(&'a self, more: impl IntoIterator<Item = Arg<'a>>) -> Vec<Arg<'a>> {
        let texts = [&self.workspace, &self.subject, &self.target, &self.action].map(|text| Arg::from(text.as_deref()));
        let times = [self.since.unwrap_or(Timestamp::MIN), self.until.unwrap_or(Timestamp::MAX)].map(Arg::from);
        texts.into_iter().chain(times).chain(more).collect()
    }
}

impl Tx {
    pub async fn audit_insert(&mut self, entry: &AuditEntry) -> Result<()> {
        let AuditEntry { time, subject, action, workspace, target, detail } = entry;
        const INSERT: RowWrite = RowWrite {
            table: "audit",
            sql: "INSERT INTO audit (time, subject, action, workspace, target, detail)
                  SELECT $1, $2, $3, $4, $5, $6 {for each row}",
            is_keyed: false,
        };
        self.write_row(&INSERT, args![*time, subject, action, workspace.as_deref(), target, &detail.to_string()]).await
    }
}

fn entry(row: &Row) -> Result<AuditEntry> {
    Ok(AuditEntry {
        time: Timestamp::from_millisecond(row.get(1)?).map_err(Error::corrupt)?,
        subject: row.get(2)?,
        action: row.get(3)?,
        workspace: row.get(4)?,
        target: row.get(5)?,
        detail: serde_json::from_str(row.get(6)?).map_err(Error::corrupt)?,
    })
}
