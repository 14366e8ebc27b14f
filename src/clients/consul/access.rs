//! Finds out what the token may do, and what this Consul can do, without writing anything.

use std::sync::PoisonError;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, StatusCode};

use super::agent::Pool;
use super::batches::{CONCURRENT_REQUESTS, batches};
use super::wire::Body;
use super::{Client, Error};
use crate::model::{Content, Key, Scope};

/// A name that no ACL rule is likely to single out, so that what holds for it holds for the prefix before it.
pub(super) const PROBE_NAME: &str = "kvplan-probe";

/// No key ever has this index, so an operation that requires it cannot take effect.
const IMPOSSIBLE_INDEX: u64 = u64::MAX;

/// ACLs can be turned on under a running server.
const ACL_STATUS_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
}

impl Client {
    /// Succeeds if the address is Consul, has a leader, and knows the token and the datacenter.
    pub async fn check(&self) -> Result<(), Error> {
        let scope = self.scope(&self.default_datacenter().await?, "", "");
        self.confirm_scope(&scope).await?;
        self.touch(&scope).await
    }

    /// Succeeds if the agent takes a value and a transaction of these sizes. It is sent zeros, and writes nothing.
    pub async fn check_size(&self, key: &Key, value_bytes: usize, body_bytes: usize) -> Result<(), Error> {
        let mut body = Body::with_capacity(body_bytes);
        body.push("cas", &key.scope, &key.path, IMPOSSIBLE_INDEX, Some(&Content::new(vec![0; value_bytes], 0)));
        body.push_invalid_operation();
        body.pad_to(body_bytes);
        let reply = self.send_transaction("probe", Pool::Bulk, key.scope.datacenter(), body).await?;
        self.failures(&reply, 2).map(drop)
    }

    /// Those of `keys` that the token may not read, whether or not they exist.
    pub async fn denied_reads(&self, keys: &[Key]) -> Result<Vec<Key>, Error> {
        self.denied(Access::Read, keys).await
    }

    /// Those of `keys` that the token may not write.
    pub async fn denied_writes(&self, keys: &[Key]) -> Result<Vec<Key>, Error> {
        self.denied(Access::Write, keys).await
    }

    /// Makes sure that Consul honours the scope's namespace and partition. The community edition ignores a namespace
    /// in a transaction, and versions before 1.11 ignore a partition in a URL, so both ways are tried.
    pub(super) async fn confirm_scope(&self, scope: &Scope) -> Result<(), Error> {
        let honoured = || self.0.honoured_scopes.lock().unwrap_or_else(PoisonError::into_inner);
        if (scope.namespace().is_none() && scope.partition().is_none()) || honoured().contains(scope) {
            return Ok(());
        }
        let both_ways = async {
            self.touch(scope).await?;
            self.probe_batch(Access::Read, &[scope.key(PROBE_NAME)]).await
        };
        match both_ways.await {
            Err(Error::Refused { address, cause })
                if ["Enterprise", "Partition", "partition"].iter().any(|word| cause.contains(word)) =>
            {
                return Err(Error::NotEnterprise { address, scope: scope.to_string() });
            }
            other => other?,
        };
        honoured().insert(scope.clone());
        Ok(())
    }

    pub(super) async fn has_acls(&self, datacenter: &str) -> Result<bool, Error> {
        let known = self.0.acls.lock().unwrap_or_else(PoisonError::into_inner).get(datacenter).copied();
        if let Some((enabled, _)) = known.filter(|(_, asked)| asked.elapsed() < ACL_STATUS_LIFETIME) {
            return Ok(enabled);
        }
        let request = self.request(Method::GET, "acl/token/self").query(&[("dc", datacenter)]);
        let enabled = match self.send("acl", Pool::Quick, datacenter, request).await {
            Ok(reply) => !reply.summary().contains("ACL support disabled"),
            Err(error @ Error::UnknownDatacenter { .. }) => return Err(error),
            // Having no token is "ACL not found" here. For any other failure, the probes are the safe choice.
            Err(_) => true,
        };
        self.remember_acls(datacenter, enabled);
        Ok(enabled)
    }

    /// Asks about each of `keys`, whatever the agent says about its ACLs. Consul cannot be asked about a name that it
    /// refuses.
    pub(super) async fn probe(&self, access: Access, keys: &[Key]) -> Result<Vec<Key>, Error> {
        let mut keys = keys.to_vec();
        self.take_refused(&mut keys, |key| key).await?;
        let probes = batches(keys).into_iter().map(|batch| {
            let client = self.clone();
            async move { client.probe_batch(access, &batch).await }
        });
        stream::iter(probes.collect::<Vec<_>>()).buffered(CONCURRENT_REQUESTS).try_concat().await
    }

    async fn denied(&self, access: Access, keys: &[Key]) -> Result<Vec<Key>, Error> {
        let mut guarded = Vec::new();
        for run in keys.chunk_by(|a, b| a.scope == b.scope) {
            if self.has_acls(run[0].scope.datacenter()).await? {
                guarded.extend_from_slice(run);
            }
        }
        self.probe(access, &guarded).await
    }

    /// Consul checks every operation's permission before it runs any, and lists each that it denies.
    async fn probe_batch(&self, access: Access, keys: &[Key]) -> Result<Vec<Key>, Error> {
        let scope = &keys[0].scope;
        let verb = if access == Access::Write { "cas" } else { "check-index" };
        let mut body = Body::with_capacity(keys.len() * 128);
        for key in keys {
            body.push(verb, scope, &key.path, IMPOSSIBLE_INDEX, None);
        }
        if access == Access::Write {
            body.push_invalid_operation();
        }
        let reply = self.send_transaction("probe", Pool::Bulk, scope.datacenter(), body).await?;
        let failures = self.failures(&reply, keys.len() + 1)?;
        let denials = failures.iter().filter(|failure| failure.is_denial());
        let denied: Vec<Key> = denials.filter_map(|failure| keys.get(failure.op_index).cloned()).collect();
        if !denied.is_empty() {
            self.remember_acls(scope.datacenter(), true);
        }
        Ok(denied)
    }

    /// Reads a key that need be neither present nor permitted.
    pub async fn touch(&self, scope: &Scope) -> Result<(), Error> {
        let request = self.kv_request(scope, PROBE_NAME, "consistent");
        let reply = self.send("check", Pool::Quick, scope.datacenter(), request).await?;
        let answered = reply.index.is_some() && matches!(reply.status, StatusCode::OK | StatusCode::NOT_FOUND);
        if answered || reply.is_denial() { Ok(()) } else { Err(self.unexpected(&reply, "a key")) }
    }

    fn remember_acls(&self, datacenter: &str, enabled: bool) {
        let mut acls = self.0.acls.lock().unwrap_or_else(PoisonError::into_inner);
        acls.insert(datacenter.to_owned(), (enabled, Instant::now()));
    }
}
