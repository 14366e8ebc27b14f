//! What each source of readers was last known to hold, for when it does not answer.

use crate::store::records::KnownReaders;
use crate::store::sql::args;
use crate::store::{Db, Result, Tx};

impl Db {
    pub async fn known_readers(&mut self, source: &str) -> Result<Vec<KnownReaders>> {
        self.records("SELECT record FROM known_readers WHERE source = $1", args![source]).await
    }
}

impl Tx {
    /// It does nothing if the source has been deleted.
    pub async fn known_readers_put(&mut self, source: &str, known: &KnownReaders) -> Result<()> {
        let sql =
            "INSERT INTO known_readers (source, name, record) SELECT name, $2, $3 FROM reader_sources WHERE name = $1
                   ON CONFLICT (source, name) DO UPDATE SET record = $3";
        let name = self.row_name(&known.origin);
        let sealed = self.seal(known);
        self.run(sql, args![source, name.as_str(), sealed]).await.map(drop)
    }

    pub async fn known_readers_delete(&mut self, source: &str, origin: &str) -> Result<()> {
        let name = self.row_name(origin);
        self.run("DELETE FROM known_readers WHERE source = $1 AND name = $2", args![source, name.as_str()])
            .await
            .map(drop)
    }

    pub async fn known_readers_clear(&mut self, source: &str) -> Result<()> {
        self.run("DELETE FROM known_readers WHERE source = $1", args![source]).await.map(drop)
    }

    fn row_name(&self, origin: &str) -> String {
        self.fingerprint(origin.as_bytes()).into()
    }
}
