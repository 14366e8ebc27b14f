//! Consistent reads of keys and prefixes in few requests, and blocking queries.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use reqwest::{Method, RequestBuilder, StatusCode};

use super::access::{Access, PROBE_NAME};
use super::agent::Pool;
use super::batches::{CONCURRENT_REQUESTS, batches};
use super::client::{Reply, measured};
use super::rows::Rows;
use super::transcript::{Answer, Head};
use super::wire::{self, Body, Found};
use super::{Client, Error};
use crate::model::{Entry, Key, Prefix, PrefixSet, Scope, Target, path_problem};

/// Up to this many prefixes get a GET each, which Consul serves faster than a transaction.
const FEW_PREFIXES: usize = 8;

/// A larger body takes long enough to decode that it would hold up other tasks.
const INLINE_DECODE_BYTES: usize = 256 * 1024;

pub(super) type Entries = Vec<(Key, Entry)>;

/// The answer to a blocking query.
pub struct Woken {
    /// It is only a hint: it can go backwards, and can stay put through a change.
    pub index: u64,
    /// Whether a long list of names came with it.
    pub was_costly: bool,
}

/// The names under a prefix, without their values.
pub struct Listing {
    /// The newest write among them, or a later delete. Alone it proves nothing: it can stay put through a delete.
    pub index: u64,
    pub names: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// A folder stands for all that is in it.
    OneLevel,
    All,
}

/// One request, or for `Keys` a few. The members of a batch share a scope.
enum Request {
    Key(Key),
    Keys(Vec<Key>),
    Prefix(Key),
    Prefixes(Vec<Key>),
}

impl Client {
    /// What Consul holds in `targets`, which must not overlap, in no particular order.
    ///
    /// It fails if the token may not read a target. Before Consul 1.11 a rule that denies part of a readable prefix
    /// leaves no trace; [`Client::denied_reads`] can ask about keys that were expected there.
    pub async fn read(&self, targets: &[Target]) -> Result<Vec<(Key, Entry)>, Error> {
        for scope in targets.iter().map(Target::scope).collect::<BTreeSet<_>>() {
            self.confirm_scope(scope).await?;
        }
        let mut keys = Vec::new();
        let mut prefixes = Vec::new();
        for target in targets {
            match target {
                // No key has an empty name, and Consul refuses to be asked for one.
                Target::Key(key) if key.path.is_empty() => {}
                Target::Key(key) => keys.push(key.clone()),
                Target::Prefix(prefix) => prefixes.push(prefix.scope.key(prefix.path.clone())),
            }
        }
        let refused_keys = self.take_refused(&mut keys, |key| key).await?;
        let refused_prefixes = self.take_refused(&mut prefixes, |prefix| prefix).await?;
        let refused_prefixes =
            refused_prefixes.into_iter().map(|prefix| Target::Prefix(prefix.scope.prefix(prefix.path)));
        let refused: Vec<Target> = refused_keys.into_iter().map(Target::Key).chain(refused_prefixes).collect();

        let (by_runs, keys) = self.read_runs(keys).await?;
        let requests = prefix_requests(prefixes).chain(key_requests(keys));
        let mut found = in_parallel(requests.map(|request| self.clone().perform(request).boxed()).collect()).await?;
        found.extend(by_runs);
        found.extend(self.read_around(&refused).await?);
        self.mark_refused(&mut found).await?;
        Ok(found)
    }

    /// ACLs may hide some of the names. If the prefix does not fit a URL, there may be some from around it too.
    pub async fn names(self, prefix: Prefix, depth: Depth) -> Result<Listing, Error> {
        let query = if depth == Depth::OneLevel { "keys&consistent&separator=/" } else { "keys&consistent" };
        let request = self.kv_request(&prefix.scope, url_safe_start(&prefix.path), query);
        let reply = self.send("names", Pool::Bulk, prefix.scope.datacenter(), request).await?;
        let index = self.index_in(&reply, || format!("list {prefix}"))?;
        let names = match reply.status {
            StatusCode::NOT_FOUND => Vec::new(),
            _ => serde_json::from_slice(&reply.body).map_err(|_| self.unexpected(&reply, "a list of names"))?,
        };
        Ok(Listing { index, names })
    }

    pub(super) async fn list_confirmed(&self, prefixes: &PrefixSet) -> Result<Entries, Error> {
        let requests = prefix_requests(as_keys(prefixes));
        in_parallel(requests.map(|request| self.clone().perform(request).boxed()).collect()).await
    }

    /// What the token sees under `prefixes`, which may be less than there is.
    pub(super) async fn list_unconfirmed(&self, prefixes: &PrefixSet) -> Result<Entries, Error> {
        let requests = prefix_requests(as_keys(prefixes));
        in_parallel(requests.map(|request| self.clone().perform_unconfirmed(request).boxed()).collect()).await
    }

    /// Waits until the index of `prefix` passes `index`, or for `wait`. It fails at once if the agent has its fill of
    /// blocking queries.
    pub async fn watch(&self, prefix: &Prefix, index: u64, wait: Duration) -> Result<Woken, Error> {
        let busy = || Error::Unavailable { address: self.address(), cause: "no connection is free to watch it".into() };
        let _turn = self.0.agent.turn_to_watch().ok_or_else(busy)?;
        let query = format!("keys&separator=/&index={index}&wait={}ms", wait.as_millis().max(1));
        let request = self.kv_request(&prefix.scope, url_safe_start(&prefix.path), &query);
        // Consul adds up to a sixteenth to the wait, to spread its answers.
        let request = request.timeout(wait + wait / 16 + Duration::from_secs(20));
        measured("watch", async {
            let response = request.send().await.map_err(|error| self.broken(&error))?;
            // The index is a header. A long list of names comes without a length, and is dropped unread.
            if let (StatusCode::OK, Some(index), None) =
                (response.status(), Head::of(&response).index, response.content_length())
            {
                return Ok(Woken { index, was_costly: true });
            }
            let reply = self.receive(Answer::new(response, None), prefix.scope.datacenter()).await?;
            Ok(Woken { index: self.index_in(&reply, || format!("watch {prefix}"))?, was_costly: false })
        })
        .await
    }

    /// `path` must be one that [`fits_url`].
    pub(super) fn kv_request(&self, scope: &Scope, path: &str, query: &str) -> RequestBuilder {
        let names = [("dc", Some(scope.datacenter())), ("ns", scope.namespace()), ("partition", scope.partition())];
        self.request(Method::GET, &format!("kv/{path}?{query}")).query(&names)
    }

    async fn perform(self, request: Request) -> Result<Entries, Error> {
        let prefixes = match &request {
            Request::Prefix(prefix) => vec![prefix.clone()],
            Request::Prefixes(prefixes) => prefixes.clone(),
            Request::Key(_) | Request::Keys(_) => return self.perform_unconfirmed(request).await,
        };
        let found = self.clone().perform_unconfirmed(request).await?;
        self.confirm_listed(&prefixes, found).await
    }

    async fn perform_unconfirmed(self, request: Request) -> Result<Entries, Error> {
        match request {
            Request::Key(key) => self.get(&key).await,
            Request::Keys(keys) => self.get_many(keys).await,
            Request::Prefix(prefix) => self.list(&prefix).await,
            Request::Prefixes(prefixes) => self.list_many(&prefixes).await,
        }
    }

    async fn get(&self, key: &Key) -> Result<Entries, Error> {
        self.rows("get", Pool::Quick, key, "consistent", || format!("read {key}")).await
    }

    async fn list(&self, prefix: &Key) -> Result<Entries, Error> {
        self.rows("list", Pool::Bulk, prefix, "recurse&consistent", || read_all(prefix)).await
    }

    async fn rows(
        &self,
        call: &'static str,
        pool: Pool,
        key: &Key,
        query: &str,
        action: impl Fn() -> String,
    ) -> Result<Entries, Error> {
        let request = self.kv_request(&key.scope, &key.path, query);
        let datacenter = key.scope.datacenter();
        let action = &action;
        let decode = |mut answer: Answer| async move {
            let head = Reply::from(answer.head);
            if head.filtered {
                return Err(Error::Denied { action: action() });
            }
            if head.status != StatusCode::OK {
                return self.index_in(&self.receive(answer, datacenter).await?, action).map(|_| Vec::new());
            }
            self.index_in(&head, action)?;
            let expected = self.expected();
            let mut rows = Rows::new(key, &self.0.known_rows, expected.as_deref());
            let garbled = || self.unexpected(&head, "a list of keys");
            while let Some(chunk) = answer.chunk().await.map_err(|error| self.broken(&error))? {
                rows.feed(&chunk).ok_or_else(garbled)?;
            }
            rows.finish().ok_or_else(garbled)
        };
        self.exchange(call, pool, datacenter, request, decode).await
    }

    async fn list_many(&self, prefixes: &[Key]) -> Result<Entries, Error> {
        let reply = self.read_transaction("get-tree", prefixes).await?;
        if reply.status != StatusCode::OK {
            let failure = &self.failures(&reply, prefixes.len())?[0];
            let denied = Error::Denied { action: read_all(&prefixes[failure.op_index]) };
            return Err(if failure.is_denial() { denied } else { self.refused(failure) });
        }
        let found = self.decode(reply, &prefixes[0].scope).await?;
        if found.filtered {
            let others = if prefixes.len() > 1 { ", or under a prefix that was read with it" } else { "" };
            return Err(Error::Denied { action: read_all(&prefixes[0]) + others });
        }
        Ok(found.entries)
    }

    /// A recursive read silently drops what the token may not see, so the permission is asked for separately.
    async fn confirm_listed(&self, prefixes: &[Key], found: Entries) -> Result<Entries, Error> {
        // An agent that is set up without ACLs says they are off even if its servers enforce them.
        if !found.is_empty() && !self.has_acls(prefixes[0].scope.datacenter()).await? {
            return Ok(found);
        }
        let probes: Vec<Key> = prefixes.iter().map(|key| key.scope.key(format!("{}{PROBE_NAME}", key.path))).collect();
        let denied = self.probe(Access::Read, &probes).await?;
        match probes.iter().position(|probe| denied.contains(probe)) {
            Some(position) => Err(Error::Denied { action: read_all(&prefixes[position]) }),
            None => Ok(found),
        }
    }

    /// One missing key fails the whole transaction, so it is sent again without those that the failure lists.
    async fn get_many(&self, mut keys: Vec<Key>) -> Result<Entries, Error> {
        let denied = |key: &Key| Error::Denied { action: format!("read {key}") };
        let mut found = Vec::new();
        let mut missing = Vec::new();
        while !keys.is_empty() {
            let reply = self.read_transaction("get", &keys).await?;
            if reply.status == StatusCode::OK {
                found = self.decode(reply, &keys[0].scope).await?.entries;
                break;
            }
            let mut absent = HashSet::new();
            for failure in self.failures(&reply, keys.len())? {
                if failure.is_denial() {
                    return Err(denied(&keys[failure.op_index]));
                } else if failure.is_missing_key() {
                    absent.insert(keys[failure.op_index].path.clone());
                } else {
                    return Err(self.refused(&failure));
                }
            }
            missing.extend(keys.extract_if(.., |key| absent.contains(&key.path)));
        }

        // A key that exists but may not be read is left out of a successful answer.
        if found.len() < keys.len()
            && let Some(hidden) = keys.iter().find(|key| !found.iter().any(|(other, _)| other == *key))
        {
            return Err(denied(hidden));
        }
        self.denied_reads(&missing).await?.first().map_or(Ok(found), |key| Err(denied(key)))
    }

    async fn read_transaction(&self, verb: &'static str, keys: &[Key]) -> Result<Reply, Error> {
        let mut body = Body::with_capacity(keys.len() * 96);
        for key in keys {
            body.push(verb, &key.scope, &key.path, 0, None);
        }
        let call = if verb == "get" { "get_many" } else { "list_many" };
        self.send_transaction(call, Pool::Bulk, keys[0].scope.datacenter(), body).await
    }

    /// Consul's "nothing there" is a 404 with an index. A wrong address gives a 404 without one.
    fn index_in(&self, reply: &Reply, action: impl FnOnce() -> String) -> Result<u64, Error> {
        match (reply.status, reply.index) {
            (StatusCode::OK | StatusCode::NOT_FOUND, Some(index)) => Ok(index),
            _ if reply.is_denial() => Err(Error::Denied { action: action() }),
            _ => Err(self.unexpected(reply, "an X-Consul-Index header")),
        }
    }

    async fn decode(&self, reply: Reply, scope: &Scope) -> Result<Found, Error> {
        let entries = if reply.body.len() <= INLINE_DECODE_BYTES {
            wire::transaction_entries(&reply.body, scope)
        } else {
            let body = reply.body.clone();
            let scope = scope.clone();
            let interrupted = |_| Error::Unavailable { address: self.address(), cause: "a read was cut short".into() };
            crate::sharing::blocking(move || wire::transaction_entries(&body, &scope)).await.map_err(interrupted)?
        };
        entries.ok_or_else(|| self.unexpected(&reply, "a list of keys"))
    }
}

fn as_keys(prefixes: &PrefixSet) -> Vec<Key> {
    prefixes.iter().map(|prefix| prefix.scope.key(prefix.path.clone())).collect()
}

fn prefix_requests(prefixes: Vec<Key>) -> impl Iterator<Item = Request> {
    let are_few = prefixes.len() <= FEW_PREFIXES;
    // A transaction refuses the empty prefix.
    let (alone, together): (Vec<_>, Vec<_>) =
        prefixes.into_iter().partition(|prefix| prefix.path.is_empty() || (are_few && fits_url(&prefix.path)));
    alone.into_iter().map(Request::Prefix).chain(batches(together).into_iter().map(Request::Prefixes))
}

fn key_requests(keys: Vec<Key>) -> impl Iterator<Item = Request> {
    batches(keys).into_iter().map(|mut batch| match batch.as_slice() {
        [only] if fits_url(&only.path) => Request::Key(batch.remove(0)),
        _ => Request::Keys(batch),
    })
}

async fn in_parallel(reads: Vec<BoxFuture<'static, Result<Entries, Error>>>) -> Result<Entries, Error> {
    stream::iter(reads).buffered(CONCURRENT_REQUESTS).try_concat().await
}

fn read_all(prefix: &Key) -> String {
    format!("read every key under {prefix}")
}

/// Whether every version of Consul takes `path` in a URL as it is. Others are redirected to another key, or refused.
pub(super) fn fits_url(path: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b",_./-".contains(&byte);
    path.bytes().all(is_plain) && !path.contains("..") && path_problem(path).is_none()
}

/// The longest start of `path` that fits a URL. Watching it sees every change under `path`, and some more.
fn url_safe_start(path: &str) -> &str {
    (1..=path.len()).rev().filter_map(|end| path.get(..end)).find(|start| fits_url(start)).unwrap_or("")
}
