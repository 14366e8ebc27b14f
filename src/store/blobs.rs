//! Large immutable values, stored so that versions share what they have in common.
//!
//! A value's bytes are cut where their content says, so changing one key changes one chunk. Each chunk is a row named
//! by its hash, and a blob is the hash of the list of its chunks. A plan can thus hold its whole resulting state for
//! the price of what it changes, and an apply installs that state by writing one hash.
//!
//! Where a version adds little, its new chunks are cut again, and each is stored as a list of small ones. A chunk keeps
//! its name either way, so equal values have equal blobs however they came to be stored.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, mpsc};

use fastcdc::v2020::FastCDC;
use futures_util::FutureExt;

use super::chunks::{CHUNKS_PER_QUERY, DATA, LIST, listed_in, missing_chunk};
use super::formats::Stored;
use super::reading::BlobReader;
use super::sql::args;
use super::{Db, Error, Result, Store, Tx};
use crate::domain::{Blob, Digest, WorkspaceId};

const SMALLEST_CHUNK: usize = 8 << 10;
const USUAL_CHUNK: usize = 32 << 10;
const LARGEST_CHUNK: usize = 128 << 10;
/// The small chunks are so many times smaller.
const FINER: usize = 32;
/// A version that adds more than this is not cut again, since each row takes time.
const MOST_BYTES_TO_CUT_AGAIN: usize = 256 << 10;
/// A value of this size would make only a few small chunks.
const MOST_BYTES_UNASKED: usize = 2 << 10;
/// Cutting takes as long as hashing, so for a larger value the two run side by side.
const MOST_BYTES_FOR_ONE_THREAD: usize = 4 << 20;
/// No list of small chunks is stored in more.
const LARGEST_SMALL_LIST: usize = 2 * LARGEST_CHUNK / (SMALLEST_CHUNK / FINER) * size_of::<Digest>();

/// A value that is ready to be inserted.
pub struct Packed<T> {
    pub blob: Blob<T>,
    pub value: Arc<T>,
    cut: Cut,
}

/// A value's bytes, and where its chunks lie.
struct Cut {
    digest: Digest,
    bytes: Vec<u8>,
    pieces: Vec<Piece>,
}

type Piece = (Digest, Range<usize>);

impl<T> Packed<T> {
    pub fn size(&self) -> usize {
        self.cut.bytes.len()
    }
}

impl Store {
    /// This takes a while for a large value, so call it off the async threads, and before beginning a transaction.
    pub fn pack<T: Stored>(&self, value: impl Into<Arc<T>>) -> Packed<T> {
        let value = value.into();
        let bytes = value.encode();
        let pieces = self.cut(&bytes, 1);
        let digest = match pieces.as_slice() {
            [(only, _)] => *only,
            _ => self.digest(LIST, &list_of(&pieces)),
        };
        Packed { blob: Blob::named(digest), value, cut: Cut { digest, bytes, pieces } }
    }

    /// Keeps a value in memory that is likely to be read soon.
    pub fn keep_warm<T: Stored>(&self, packed: &Packed<T>) {
        self.0.blobs.insert(packed.blob.digest, packed.value.clone(), packed.size());
    }

    fn cut(&self, bytes: &[u8], finer: usize) -> Vec<Piece> {
        let chunks = FastCDC::new(bytes, SMALLEST_CHUNK / finer, USUAL_CHUNK / finer, LARGEST_CHUNK / finer);
        let mut ranges = chunks.map(|chunk| chunk.offset..chunk.offset + chunk.length);
        let named = |range: Range<usize>| (self.digest(DATA, &bytes[range.clone()]), range);
        if bytes.len() <= MOST_BYTES_FOR_ONE_THREAD {
            return ranges.map(named).collect();
        }
        let (cutter, to_name) = mpsc::channel();
        std::thread::scope(|scope| {
            scope.spawn(move || ranges.try_for_each(|range| cutter.send(range)));
            to_name.into_iter().map(named).collect()
        })
    }

    fn digest(&self, kind: u8, bytes: &[u8]) -> Digest {
        let hash = self.0.keyring.hash(&[&[kind], bytes]);
        Digest(std::array::from_fn(|index| hash[index]))
    }
}

impl Db {
    /// Tells two secrets apart, and is of no help in guessing one without the database's key.
    pub fn fingerprint(&self, bytes: &[u8]) -> Digest {
        self.store.digest(DATA, bytes)
    }

    /// Callers that ask at the same time get one copy between them.
    pub async fn blob<T: Stored>(&mut self, workspace: WorkspaceId, blob: Blob<T>) -> Result<Arc<T>> {
        self.blob_among(&mut BlobReader::of([(workspace, blob.digest)]), workspace, blob).boxed().await
    }

    /// In far fewer queries than one by one. No two may be of one workspace.
    pub async fn blobs<T: Stored>(&mut self, wanted: &[(WorkspaceId, Blob<T>)]) -> Result<Vec<Arc<T>>> {
        let kept = Vec::from_iter(wanted.iter().map(|(_, blob)| self.store.0.blobs.get(blob.digest)?.downcast().ok()));
        let lacking = wanted.iter().zip(&kept).filter(|(_, kept)| kept.is_none());
        let mut reader = BlobReader::of(lacking.map(|((workspace, blob), _)| (*workspace, blob.digest)));
        let mut values = Vec::new();
        for ((workspace, blob), kept) in wanted.iter().zip(kept) {
            values.push(match kept {
                Some(value) => value,
                None => self.blob_among(&mut reader, *workspace, *blob).await?,
            });
        }
        Ok(values)
    }

    /// The same as [`Db::blob`], for one of the blobs that `reader` expects.
    pub(super) async fn blob_among<T: Stored>(
        &mut self,
        reader: &mut BlobReader,
        workspace: WorkspaceId,
        blob: Blob<T>,
    ) -> Result<Arc<T>> {
        if let Some(value) = self.store.0.blobs.get(blob.digest).and_then(|value| value.downcast().ok()) {
            return Ok(value);
        }
        // A transaction must not wait for a reader, which may be waiting for a connection.
        let load = match self.is_in_transaction() {
            true => Arc::default(),
            false => self.store.0.loads.get(blob.digest, Default::default),
        };
        let mut loaded = load.lock().await;
        if let Some(value) = loaded.clone().and_then(|value| value.downcast().ok()) {
            return Ok(value);
        }
        let (value, size) = decode::<T>(reader.take(self, workspace).boxed().await?).await?;
        metrics::counter!("kvplan_blob_loads_total").increment(1);
        let value = Arc::new(value);
        self.store.0.blobs.insert(blob.digest, value.clone(), size);
        *loaded = Some(value.clone());
        Ok(value)
    }

    /// The empty value stands in for a blob that was never written.
    pub async fn blob_or_empty<T: Stored + Default>(
        &mut self,
        workspace: WorkspaceId,
        blob: Option<Blob<T>>,
    ) -> Result<Arc<T>> {
        match blob {
            Some(blob) => self.blob(workspace, blob).await,
            None => Ok(Arc::default()),
        }
    }

    /// The value and its stored size, past the cache.
    pub async fn blob_load<T: Stored>(&mut self, workspace: WorkspaceId, blob: Blob<T>) -> Result<(T, usize)> {
        decode(BlobReader::of([(workspace, blob.digest)]).take(self, workspace).boxed().await?).await
    }
}

impl Tx {
    /// Writes the chunks that the workspace does not have yet. The workspace must be locked.
    pub async fn blob_insert<T: Stored>(&mut self, workspace: WorkspaceId, packed: &Packed<T>) -> Result<Blob<T>> {
        self.cut_insert(workspace, &packed.cut, T::HAS_VERSIONS).boxed().await?;
        Ok(packed.blob)
    }

    async fn cut_insert(&mut self, workspace: WorkspaceId, cut: &Cut, has_versions: bool) -> Result<()> {
        let Cut { digest: whole, bytes, pieces } = cut;
        // Writing a tiny value again costs less than asking whether it is there.
        let is_tiny = bytes.len() <= MOST_BYTES_UNASKED;
        if !is_tiny && self.chunks_exist(&[(workspace, *whole)]).await? == [true] {
            return Ok(());
        }
        let new = match pieces.as_slice() {
            [only] => vec![only.clone()],
            pieces => self.missing(workspace, pieces).await?,
        };
        let added: usize = new.iter().map(|(_, range)| range.len()).sum();
        let is_cut_again = has_versions && !is_tiny && added <= MOST_BYTES_TO_CUT_AGAIN;
        let mut lists = Vec::new();
        let mut data = Vec::new();
        for (digest, range) in new {
            let cut = || self.store.cut(&bytes[range.clone()], FINER);
            match is_cut_again.then(cut).filter(|small| small.len() > 1) {
                Some(small) => {
                    lists.push((digest, list_of(&small)));
                    let in_whole = |within: Range<usize>| range.start + within.start..range.start + within.end;
                    data.extend(small.into_iter().map(|(digest, within)| (digest, in_whole(within))));
                }
                None => data.push((digest, range)),
            }
        }
        if !lists.is_empty() {
            data = self.missing(workspace, &data).await?;
        }
        lists.extend((pieces.len() > 1).then(|| (*whole, list_of(pieces))));
        let data = data.into_iter().map(|(digest, range)| (digest, DATA, &bytes[range]));
        let rows = Vec::from_iter(data.chain(lists.iter().map(|(digest, list)| (*digest, LIST, &list[..]))));
        self.chunks_insert(workspace, &rows).await
    }

    /// Deletes the chunks that none of `roots` needs, and returns how many. The workspace must be locked.
    pub async fn blobs_sweep(&mut self, workspace: WorkspaceId, roots: HashSet<Digest>) -> Result<usize> {
        let sql = "SELECT digest, seq, CAST(length(record) AS BIGINT) FROM chunks WHERE workspace_id = $1";
        let mut unneeded: HashMap<Digest, (i64, i64)> = HashMap::new();
        for row in self.run(sql, args![workspace]).await? {
            unneeded
                .insert(Digest(row.get::<&[u8]>(0)?.try_into().map_err(Error::corrupt)?), (row.get(1)?, row.get(2)?));
        }
        unneeded.retain(|digest, _| !roots.contains(digest));
        let mut may_be_lists = Vec::from_iter(roots);
        while !may_be_lists.is_empty() {
            let digests = may_be_lists.drain(may_be_lists.len().saturating_sub(CHUNKS_PER_QUERY)..);
            let wanted = Vec::from_iter(digests.map(|digest| (workspace, digest)));
            for (id, chunk) in wanted.iter().zip(self.chunks(&wanted).await?) {
                for digest in listed_in(&chunk.ok_or_else(|| missing_chunk(*id))?).unwrap_or_default() {
                    let is_small =
                        unneeded.remove(&digest).is_some_and(|(_, bytes)| bytes as usize <= LARGEST_SMALL_LIST);
                    may_be_lists.extend(is_small.then_some(digest));
                }
            }
        }
        for (seq, _) in unneeded.values() {
            self.run("DELETE FROM chunks WHERE seq = $1", args![*seq]).await?;
        }
        Ok(unneeded.len())
    }

    /// Those of `pieces` that the workspace does not have.
    async fn missing(&mut self, workspace: WorkspaceId, pieces: &[Piece]) -> Result<Vec<Piece>> {
        let mut missing = Vec::new();
        for pieces in pieces.chunks(CHUNKS_PER_QUERY) {
            let exist =
                self.chunks_exist(&Vec::from_iter(pieces.iter().map(|(digest, _)| (workspace, *digest)))).await?;
            missing.extend(pieces.iter().zip(exist).filter(|(_, exists)| !exists).map(|(piece, _)| piece.clone()));
        }
        Ok(missing)
    }
}

/// The value and its stored size.
async fn decode<T: Stored>(bytes: Vec<u8>) -> Result<(T, usize)> {
    if bytes.len() <= USUAL_CHUNK {
        return Ok((T::decode(&bytes)?, bytes.len()));
    }
    let decoded = crate::sharing::blocking(move || Ok((T::decode(&bytes)?, bytes.len())));
    decoded.await.map_err(Error::corrupt)?
}

fn list_of(pieces: &[Piece]) -> Vec<u8> {
    pieces.iter().flat_map(|(digest, _)| digest.0).collect()
}
