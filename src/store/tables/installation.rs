//! What holds for the database as a whole: whether it is a restored copy, and where the default cluster's markers are.
//!
//! `kvplan backup` marks its copy of a SQLite database. On Postgres, a row holds its own table's object id and the id of
//! the transaction that wrote it. A standby keeps both, and loading a dump gives new ones. The object id alone could come
//! out the same when one dump after another is loaded into a new server.

use crate::store::records::MarkerPlace;
use crate::store::sql::args;
use crate::store::{Db, Error, Result, Tx};

/// It needs no table, so it also marks the copy of a database that an older version is using.
pub const MARK_AS_BACKUP: &str = "PRAGMA user_version = 1";

impl Db {
    pub async fn marker_place(&mut self) -> Result<Option<MarkerPlace>> {
        let rows = self.run("SELECT value FROM installation WHERE name = 'marker_place'", args![]).await?;
        rows.first().map(|row| serde_json::from_str(row.get(0)?).map_err(Error::corrupt)).transpose()
    }
}

impl Tx {
    pub async fn marker_place_set(&mut self, place: Option<&MarkerPlace>) -> Result<()> {
        self.run("DELETE FROM installation WHERE name = 'marker_place'", args![]).await?;
        if let Some(place) = place {
            let json = serde_json::to_string(place).map_err(Error::corrupt)?;
            self.run("INSERT INTO installation (name, value) VALUES ('marker_place', $1)", args![&json]).await?;
        }
        Ok(())
    }

    /// Whether the database is a copy that has not been marked as the original since it was made.
    pub async fn is_restored_copy(&mut self) -> Result<bool> {
        let sql = match self.is_postgres() {
            true => {
                "SELECT count(*) FROM installation WHERE name = 'identity' AND value <> concat(tableoid, ':', xmin)"
            }
            false => "SELECT user_version FROM pragma_user_version",
        };
        Ok(self.count(sql, args![]).await? > 0)
    }

    pub async fn mark_as_original(&mut self) -> Result<()> {
        let sql = match self.is_postgres() {
            true => {
                "INSERT INTO installation (name, value)
                 VALUES ('identity', concat('installation'::regclass::oid, ':', txid_current() % 4294967296))
                 ON CONFLICT (name) DO UPDATE SET value = excluded.value"
            }
            false if self.is_restored_copy().await? => "PRAGMA user_version = 0",
            // A server must be able to start on a full disk.
            false => return Ok(()),
        };
        self.run(sql, args![]).await.map(drop)
    }
}
