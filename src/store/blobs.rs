//! Large immutable values, stored so that versions share what they have in common.
//!
//! A value is cut into chunks. Each chunk is a row named by its hash, and a blob is the hash of the list of its chunks.
//! A plan can thus hold its whole resulting state for the price of what it changes, and an apply installs that state by
//! writing one hash.
//!
//! Where a version adds little, its new chunks are cut again, and each is stored as a list of small ones. A chunk keeps
//! its name either way, so equal values have equal blobs however they came to be stored.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::FutureExt;

use super::chunks::{CHUNKS_PER_QUERY, DATA, LIST, listed_in, missing_chunk};
use super::cutting::{MOST_SMALL_CHUNKS_IN_ONE, Piece, USUAL_CHUNK, excerpts, pieces, small_chunks};
use super::formats::Stored;
use super::reading::BlobReader;
use super::sql::args;
use super::{Db, Error, Result, Store, Tx};
use crate::domain::{Blob, Digest, WorkspaceId};

/// A version that adds more than this is not cut again, since each row takes time.
const MOST_BYTES_TO_CUT_AGAIN: usize = 256 << 10;
/// A value of this size would make only a few small chunks.
const MOST_BYTES_UNASKED: usize = 2 << 10;
const MOST_CHUNKS_KEPT: usize = 8;
/// No list of small chunks is stored in more.
const LARGEST_SMALL_LIST: usize = 2 * MOST_SMALL_CHUNKS_IN_ONE * size_of::<Digest>();

/// A value that is ready to be inserted. It holds few bytes, since most of a large value's chunks are stored already.
pub struct Packed<T> {
    pub blob: Blob<T>,
    pub value: Arc<T>,
    pieces: Vec<Piece>,
    /// A few chunks that are likely to be new. If no others are, the value need not be encoded again.
    kept: Chunks,
}

type Chunks = HashMap<Digest, Vec<u8>>;

/// Gives a value's bytes in each of some ranges.
type Excerpts = dyn FnOnce(&[Range<usize>]) -> Vec<Vec<u8>> + Send;

impl<T> Packed<T> {
    pub fn size(&self) -> usize {
        end_of(&self.pieces)
    }
}

impl Store {
    /// This takes a while for a large value, so call it off the async threads, and before beginning a transaction.
    pub fn pack<T: Stored>(&self, value: impl Into<Arc<T>>) -> Packed<T> {
        let value = value.into();
        let kept = Mutex::new(Chunks::new());
        let pieces = pieces(&*value, &|chunk| {
            let name = self.digest(DATA, chunk);
            let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
            if self.0.recent_names.insert(name) && kept.len() < MOST_CHUNKS_KEPT {
                kept.insert(name, chunk.to_vec());
            }
            name
        });
        let digest = match pieces.as_slice() {
            [(only, _)] => *only,
            _ => self.digest(LIST, &list_of(&pieces)),
        };
        Packed {
            blob: Blob::named(digest),
            value,
            pieces,
            kept: kept.into_inner().unwrap_or_else(PoisonError::into_inner),
        }
    }

    /// Keeps a value in memory that is likely to be read soon.
    pub fn keep_warm<T: Stored>(&self, packed: &Packed<T>) {
        self.0.blobs.insert(packed.blob.digest, packed.value.clone(), packed.size());
    }

    async fn encode_again(&self, pieces: &[Piece], bytes_in: Box<Excerpts>) -> Result<Vec<Vec<u8>>> {
        let ranges = Vec::from_iter(pieces.iter().map(|(_, range)| range.clone()));
        let chunks = off_thread_if_large(end_of(pieces), move || bytes_in(&ranges)).await?;
        if pieces.iter().zip(&chunks).any(|((name, _), chunk)| self.digest(DATA, chunk) != *name) {
            return Err(Error::Database("a value's second encoding differs from its first".to_owned()));
        }
        Ok(chunks)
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
        let value = packed.value.clone();
        let bytes_in = Box::new(move |ranges: &[Range<usize>]| excerpts(&*value, ranges));
        self.pieces_insert(workspace, packed.blob.digest, &packed.pieces, &packed.kept, bytes_in, T::HAS_VERSIONS)
            .boxed()
            .await?;
        Ok(packed.blob)
    }

    async fn pieces_insert(
        &mut self,
        workspace: WorkspaceId,
        whole: Digest,
        pieces: &[Piece],
        kept: &Chunks,
        bytes_in: Box<Excerpts>,
        has_versions: bool,
    ) -> Result<()> {
        // Writing a tiny value again costs less than asking whether it is there.
        let is_tiny = end_of(pieces) <= MOST_BYTES_UNASKED;
        if !is_tiny && self.chunks_exist(&[(workspace, whole)]).await? == [true] {
            return Ok(());
        }
        let new = match pieces {
            [only] => vec![only.clone()],
            pieces => self.missing(workspace, pieces).await?,
        };
        let new_bytes = match new.iter().map(|(name, _)| kept.get(name).cloned()).collect() {
            Some(all) => all,
            None => self.store.encode_again(&new, bytes_in).await?,
        };
        let added: usize = new_bytes.iter().map(Vec::len).sum();
        let is_cut_again = has_versions && !is_tiny && added <= MOST_BYTES_TO_CUT_AGAIN;
        let mut lists = Vec::new();
        let mut data = Vec::new();
        for ((digest, _), bytes) in new.into_iter().zip(&new_bytes) {
            let cut = || Vec::from_iter(small_chunks(bytes).map(|small| (self.store.digest(DATA, small), small)));
            match is_cut_again.then(cut).filter(|small| small.len() > 1) {
                Some(small) => {
                    lists.push((digest, list_of(&small)));
                    data.extend(small);
                }
                None => data.push((digest, &bytes[..])),
            }
        }
        if !lists.is_empty() {
            data = self.missing(workspace, &data).await?;
        }
        lists.extend((pieces.len() > 1).then(|| (whole, list_of(pieces))));
        let data = data.into_iter().map(|(digest, bytes)| (digest, DATA, bytes));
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

    /// Those of the named `pieces` that the workspace does not have.
    async fn missing<T: Clone>(&mut self, workspace: WorkspaceId, pieces: &[(Digest, T)]) -> Result<Vec<(Digest, T)>> {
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
    off_thread_if_large(bytes.len(), move || Ok((T::decode(&bytes)?, bytes.len()))).await?
}

async fn off_thread_if_large<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    if bytes <= USUAL_CHUNK { Ok(work()) } else { crate::sharing::blocking(work).await.map_err(Error::corrupt) }
}

fn end_of(pieces: &[Piece]) -> usize {
    pieces.last().map_or(0, |(_, range)| range.end)
}

fn list_of<T>(pieces: &[(Digest, T)]) -> Vec<u8> {
    pieces.iter().flat_map(|(digest, _)| digest.0).collect()
}
