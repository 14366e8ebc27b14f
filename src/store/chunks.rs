//! The rows that blobs are made of. Each is named by its hash, and holds data or a list of other chunks.

use super::sql::{Arg, Row, RowWrite, args};
use super::{Db, Error, Result, Tx};
use crate::domain::{Digest, WorkspaceId};

pub(super) const CHUNKS_PER_QUERY: usize = 64;

/// The first byte of a chunk says whether the rest is data, or a list of digests.
pub(super) const DATA: u8 = 0;
pub(super) const LIST: u8 = 1;

pub(super) type ChunkId = (WorkspaceId, Digest);

impl Db {
    /// In the order asked for, each with its kind in front. `None` stands for one that is not stored.
    pub(super) async fn chunks(&mut self, wanted: &[ChunkId]) -> Result<Vec<Option<Vec<u8>>>> {
        let rows = self.chunk_rows("record", wanted).await?;
        let open = |sealed: &[u8]| self.store.0.keyring.key.open(sealed);
        rows.iter().map(|row| row.get::<Option<&[u8]>>(1)?.map(open).transpose()).collect()
    }

    pub(super) async fn chunks_exist(&mut self, wanted: &[ChunkId]) -> Result<Vec<bool>> {
        let rows = self.chunk_rows("digest", wanted).await?;
        rows.iter().map(|row| Ok(row.get::<Option<&[u8]>>(1)?.is_some())).collect()
    }

    /// One row for each of `wanted`. A subquery goes by the index, where a join might read the whole table.
    async fn chunk_rows(&mut self, column: &str, wanted: &[ChunkId]) -> Result<Vec<Row>> {
        assert!(wanted.len() <= CHUNKS_PER_QUERY);
        // Padded to one of two lengths, so that two prepared statements serve every call.
        let length = if wanted.len() == 1 { 1 } else { CHUNKS_PER_QUERY };
        let marks = Vec::from_iter((0..length).map(|row| format!("({row}, ${}, ${})", 2 * row + 1, 2 * row + 2)));
        let sql = format!(
            "SELECT CAST(column1 AS BIGINT), (SELECT {column} FROM chunks WHERE workspace_id = column2 AND digest = column3)
             FROM (VALUES {}) AS wanted WHERE column2 IS NOT NULL",
            marks.join(", ")
        );
        let ids = wanted.iter().map(|(workspace, digest)| [Arg::from(*workspace), Arg::from(&digest.0[..])]);
        let padding = std::iter::repeat_with(|| [Arg::Text(None), Arg::from(&[][..])]);
        let mut rows = self.run(&sql, &Vec::from_iter(ids.chain(padding).take(length).flatten())).await?;
        // Sorted here, or SQLite would copy every chunk to sort it.
        rows.sort_by_key(|row| row.get::<i64>(0).ok());
        Ok(rows)
    }
}

impl Tx {
    /// A value can hold the same chunk twice, and the first is kept.
    pub(super) async fn chunks_insert(&mut self, workspace: WorkspaceId, chunks: &[(Digest, u8, &[u8])]) -> Result<()> {
        const INSERT: RowWrite = RowWrite {
            table: "chunks",
            sql: "INSERT INTO chunks (workspace_id, digest, record) SELECT $1, $2, $3 {for each row} WHERE TRUE
                  ON CONFLICT DO NOTHING",
            is_keyed: false,
        };
        for (digest, kind, bytes) in chunks {
            let sealed = self.store.0.keyring.key.seal(&[&[*kind], *bytes].concat());
            self.write_row(&INSERT, args![workspace, &digest.0[..], sealed]).await?;
        }
        Ok(())
    }
}

pub(super) fn listed_in(chunk: &[u8]) -> Option<Vec<Digest>> {
    chunk.strip_prefix(&[LIST]).map(|list| list.as_chunks().0.iter().copied().map(Digest).collect())
}

pub(super) fn missing_chunk((workspace, digest): ChunkId) -> Error {
    Error::corrupt(format!("chunk {} of workspace {workspace} is missing", String::from(digest)))
}
