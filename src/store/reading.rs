//! Puts blobs together from their chunks. Each query is filled up with the chunks of the blobs that come next.

use std::collections::VecDeque;

use super::chunks::{CHUNKS_PER_QUERY, ChunkId, listed_in, missing_chunk};
use super::{Db, Result};
use crate::domain::{Digest, WorkspaceId};

/// What is left to read of some blobs, at most one for each workspace. Lists nest two deep, so it is never more than
/// three queries ahead.
pub(super) struct BlobReader(VecDeque<(WorkspaceId, Part)>);

enum Part {
    Unread(Digest),
    /// It is an error only for whoever asks for that blob.
    Missing(Digest),
    /// With its kind in front.
    Data(Vec<u8>),
}

impl BlobReader {
    pub fn of(blobs: impl IntoIterator<Item = ChunkId>) -> Self {
        Self(blobs.into_iter().map(|(workspace, digest)| (workspace, Part::Unread(digest))).collect())
    }

    /// The bytes of the workspace's blob. The blobs before it are passed over.
    pub async fn take(&mut self, db: &mut Db, workspace: WorkspaceId) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while !self.append(workspace, &mut bytes)? {
            let chunks = db.chunks(&self.wanted()).await?;
            self.fill(chunks);
        }
        Ok(bytes)
    }

    /// Moves what has been read of the blob to `bytes`, and says whether that was all of it.
    fn append(&mut self, workspace: WorkspaceId, bytes: &mut Vec<u8>) -> Result<bool> {
        self.0.drain(..self.0.iter().position(|(owner, _)| *owner == workspace).unwrap_or(0));
        while let Some((_, part)) = self.0.front().filter(|(owner, _)| *owner == workspace) {
            match part {
                Part::Unread(_) => return Ok(false),
                Part::Missing(digest) => return Err(missing_chunk((workspace, *digest))),
                Part::Data(chunk) => bytes.extend_from_slice(&chunk[1..]),
            }
            self.0.pop_front();
        }
        Ok(true)
    }

    fn wanted(&self) -> Vec<ChunkId> {
        let unread = self.0.iter().filter_map(|(owner, part)| match part {
            Part::Unread(digest) => Some((*owner, *digest)),
            _ => None,
        });
        unread.take(CHUNKS_PER_QUERY).collect()
    }

    /// `chunks` answers [`BlobReader::wanted`].
    fn fill(&mut self, chunks: Vec<Option<Vec<u8>>>) {
        let mut filled = Vec::new();
        for chunk in chunks {
            filled.extend(std::iter::from_fn(|| self.0.pop_front_if(|(_, part)| !matches!(part, Part::Unread(_)))));
            let Some((owner, Part::Unread(digest))) = self.0.pop_front() else { break };
            match chunk.as_deref().and_then(listed_in) {
                Some(listed) => filled.extend(listed.into_iter().map(|digest| (owner, Part::Unread(digest)))),
                None => filled.push((owner, chunk.map_or(Part::Missing(digest), Part::Data))),
            }
        }
        filled.into_iter().rev().for_each(|part| self.0.push_front(part));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;
    use uuid::Uuid;

    use super::*;
    use crate::store::Error;
    use crate::store::chunks::{DATA, LIST};

    #[derive(Default)]
    struct Table {
        chunks: HashMap<Digest, Vec<u8>>,
        queries: usize,
        most_held: usize,
    }

    impl Table {
        /// A blob of lists with so many small chunks each. Returns it with its bytes.
        fn blob(&mut self, lists: &[usize]) -> (ChunkId, Vec<u8>) {
            let (mut bytes, mut root) = (Vec::new(), Vec::new());
            for length in lists {
                let start = bytes.len();
                bytes.extend(std::iter::repeat_with(|| fastrand::u8(..)).take(2 * length));
                let list = Vec::from_iter(bytes[start..].chunks(2).flat_map(|data| self.put(DATA, data).0));
                root.extend(if *length == 1 { list } else { self.put(LIST, &list).0.into() });
            }
            ((WorkspaceId(Uuid::new_v4()), self.put(LIST, &root)), bytes)
        }

        fn put(&mut self, kind: u8, bytes: &[u8]) -> Digest {
            let digest = Digest(std::array::from_fn(|_| fastrand::u8(..)));
            self.chunks.insert(digest, [&[kind], bytes].concat());
            digest
        }

        fn take(&mut self, reader: &mut BlobReader, workspace: WorkspaceId) -> Result<Vec<u8>> {
            let mut bytes = Vec::new();
            while !reader.append(workspace, &mut bytes)? {
                reader.fill(reader.wanted().iter().map(|(_, digest)| self.chunks.get(digest).cloned()).collect());
                let held = reader.0.iter().filter(|(_, part)| matches!(part, Part::Data(_))).count();
                (self.queries, self.most_held) = (self.queries + 1, self.most_held.max(held));
            }
            Ok(bytes)
        }
    }

    proptest! {
        #[test]
        fn each_blob_comes_whole_whichever_are_passed_over(
            shapes in prop::collection::vec((prop::collection::vec(prop_oneof![Just(1), 1..90usize], 1..4), any::<bool>()), 1..120),
        ) {
            let mut table = Table::default();
            let blobs = Vec::from_iter(shapes.iter().map(|(lists, _)| table.blob(lists)));
            let mut reader = BlobReader::of(blobs.iter().map(|(id, _)| *id));
            for (((workspace, _), bytes), _) in blobs.iter().zip(&shapes).filter(|(_, (_, is_wanted))| *is_wanted) {
                prop_assert_eq!(&table.take(&mut reader, *workspace).unwrap(), bytes);
            }
            prop_assert!(table.most_held <= 3 * CHUNKS_PER_QUERY);
        }
    }

    #[test]
    fn small_blobs_share_queries() {
        let mut table = Table::default();
        let blobs = Vec::from_iter((0..1000).map(|_| table.blob(&[6]).0));
        let mut reader = BlobReader::of(blobs.clone());
        blobs.iter().for_each(|(workspace, _)| drop(table.take(&mut reader, *workspace).unwrap()));
        assert!(table.queries <= table.chunks.len() / CHUNKS_PER_QUERY + 3, "{} queries", table.queries);
    }

    #[test]
    fn a_missing_chunk_fails_only_its_own_blob() {
        let mut table = Table::default();
        let [before, gone, after] = [(); 3].map(|()| table.blob(&[3, 1]));
        table.chunks.remove(&gone.0.1);
        let mut reader = BlobReader::of([before.0, gone.0, after.0]);
        assert_eq!(table.take(&mut reader, before.0.0).unwrap(), before.1);
        assert!(matches!(table.take(&mut reader, gone.0.0), Err(Error::Corrupt(_))));
        assert_eq!(table.take(&mut reader, after.0.0).unwrap(), after.1);
    }
}
