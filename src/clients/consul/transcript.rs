//! What was asked of Consul, with a hash of each answer. Asking it all again proves that nothing has changed, and needs
//! no decoding. An index would prove less: a restored Consul can give an old index a new value.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use reqwest::{Request, Response, StatusCode};

use super::agent::Pool;

#[derive(Default)]
pub struct Transcript(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_request: HashMap<blake3::Hash, Entry>,
    /// A request has had two different answers.
    is_inconsistent: bool,
}

struct Entry {
    question: Question,
    /// `None` until the answer has been read to its end.
    answer_hash: Option<blake3::Hash>,
    /// An answer that has come, and that nobody has decoded yet.
    unread: Option<(Head, VecDeque<Bytes>)>,
}

pub(super) struct Question {
    pub call: &'static str,
    pub pool: Pool,
    pub datacenter: String,
    pub request: Request,
}

#[derive(Clone, Copy)]
pub(super) struct Head {
    pub status: StatusCode,
    pub index: Option<u64>,
    /// Consul 1.11 and later say when ACLs hid some results, if a token was sent. A transaction says it in its body.
    pub filtered: bool,
}

/// An answer whose body is read chunk by chunk.
pub(super) struct Answer {
    pub head: Head,
    body: Body,
    /// Where its hash goes at the end, and under which request.
    record: Option<(Arc<Transcript>, blake3::Hash, blake3::Hasher)>,
}

enum Body {
    Arriving(Response),
    Kept(VecDeque<Bytes>),
}

impl Transcript {
    /// Whether both have the same requests, and each was answered alike.
    pub fn says_the_same_as(&self, other: &Self) -> bool {
        self.answer_hashes().is_some_and(|own| Some(own) == other.answer_hashes())
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.lock().by_request.values().map(|entry| size_of::<Entry>() + entry.question.body().len()).sum()
    }

    /// Frees the answers that were not decoded.
    pub fn forget_unread(&self) {
        self.lock().by_request.retain(|_, entry| entry.unread.is_none());
    }

    pub(super) fn questions(&self) -> Vec<Question> {
        self.lock().by_request.values().filter_map(|entry| entry.question.copy()).collect()
    }

    /// Notes the question. Returns its name, and the answer that has been kept for it, if any.
    pub(super) fn ask(&self, question: &Question) -> (blake3::Hash, Option<Answer>) {
        let name = question.name();
        let mut entries = self.lock();
        if let Some(entry) = entries.by_request.get_mut(&name) {
            return (
                name,
                entry.unread.take().map(|(head, chunks)| Answer { head, body: Body::Kept(chunks), record: None }),
            );
        }
        match question.copy() {
            Some(question) => {
                drop(entries.by_request.insert(name, Entry { question, answer_hash: None, unread: None }))
            }
            None => entries.is_inconsistent = true,
        }
        (name, None)
    }

    /// Keeps an answer for whoever asks the question next.
    pub(super) fn keep(&self, question: &Question, head: Head, chunks: VecDeque<Bytes>) {
        if let Some(entry) = self.lock().by_request.get_mut(&question.name()) {
            entry.unread = Some((head, chunks));
        }
    }

    fn note_answer(&self, name: blake3::Hash, hash: blake3::Hash) {
        let mut entries = self.lock();
        let earlier = entries.by_request.get_mut(&name).and_then(|entry| entry.answer_hash.replace(hash));
        entries.is_inconsistent |= earlier.is_some_and(|earlier| earlier != hash);
    }

    fn answer_hashes(&self) -> Option<HashMap<blake3::Hash, blake3::Hash>> {
        let entries = self.lock();
        if entries.is_inconsistent {
            return None;
        }
        entries.by_request.iter().map(|(name, entry)| Some((*name, entry.answer_hash?))).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Question {
    pub fn copy(&self) -> Option<Self> {
        Some(Self { request: self.request.try_clone()?, datacenter: self.datacenter.clone(), ..*self })
    }

    fn name(&self) -> blake3::Hash {
        blake3::Hasher::new()
            .update(self.request.url().as_str().as_bytes())
            .update(b"\n")
            .update(self.body())
            .finalize()
    }

    fn body(&self) -> &[u8] {
        self.request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default()
    }
}

impl Head {
    pub fn of(response: &Response) -> Self {
        let header = |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok());
        Self {
            status: response.status(),
            index: header("x-consul-index").and_then(|index| index.parse().ok()),
            filtered: header("x-consul-results-filtered-by-acls") == Some("true"),
        }
    }
}

impl Answer {
    /// With a transcript and the request's name in it, the answer's hash is noted there.
    pub fn new(response: Response, transcript: Option<(Arc<Transcript>, blake3::Hash)>) -> Self {
        let head = Head::of(&response);
        let record = transcript.map(|(transcript, name)| {
            let mut hasher = blake3::Hasher::new();
            // The index is left out, since that of an empty prefix moves with every write elsewhere.
            hasher.update(head.status.as_str().as_bytes()).update(&[head.filtered.into(), head.index.is_some().into()]);
            (transcript, name, hasher)
        });
        Self { head, body: Body::Arriving(response), record }
    }

    pub async fn chunk(&mut self) -> reqwest::Result<Option<Bytes>> {
        let chunk = match &mut self.body {
            Body::Arriving(response) => response.chunk().await?,
            Body::Kept(chunks) => chunks.pop_front(),
        };
        match (&chunk, &mut self.record) {
            (Some(chunk), Some((_, _, hasher))) => drop(hasher.update(chunk)),
            (None, Some((transcript, name, hasher))) => transcript.note_answer(*name, hasher.finalize()),
            (_, None) => {}
        }
        Ok(chunk)
    }

    pub async fn chunks(mut self) -> reqwest::Result<VecDeque<Bytes>> {
        let mut chunks = VecDeque::new();
        while let Some(chunk) = self.chunk().await? {
            chunks.push_back(chunk);
        }
        Ok(chunks)
    }
}
