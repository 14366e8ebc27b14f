//! Keys whose names an older Consul has stored, and a newer one refuses in any transaction.

use reqwest::StatusCode;

use super::agent::Pool;
use super::read::Entries;
use super::wire::Body;
use super::{Client, Error};
use crate::model::{Key, PrefixSet, Target, newer_consul_refuses};

/// How Consul's answer of 400 starts. It does not say which key it means.
const REFUSAL: &str = "Invalid key in transaction";

impl Client {
    /// Fails with the first of `keys` that this Consul cannot write or delete.
    pub async fn check_names(&self, keys: &[Key]) -> Result<(), Error> {
        let Some(doubtful) = keys.iter().find(|key| newer_consul_refuses(&key.path)) else {
            return Ok(());
        };
        match self.refuses_name(doubtful).await? {
            true => Err(self.invalid_name(doubtful)),
            false => Ok(()),
        }
    }

    /// Takes out of `items` those whose name this Consul refuses. One question tells, since the rule is the same for all.
    pub(super) async fn take_refused<T>(&self, items: &mut Vec<T>, key: impl Fn(&T) -> &Key) -> Result<Vec<T>, Error> {
        let is_doubtful = |item: &T| newer_consul_refuses(&key(item).path);
        match items.iter().find(|item| is_doubtful(item)) {
            Some(first) if self.refuses_name(key(first)).await? => {
                Ok(items.extract_if(.., |item| is_doubtful(item)).collect())
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Marks the entries that this Consul lists, but would not delete.
    pub(super) async fn mark_refused(&self, entries: &mut Entries) -> Result<(), Error> {
        for (key, mut entry) in self.take_refused(entries, |(key, _)| key).await? {
            entry.name_is_refused = true;
            entries.push((key, entry));
        }
        Ok(())
    }

    /// Reads `targets`, which cannot be named, by listing the longest start of each that can.
    pub(super) async fn read_around(&self, targets: &[Target]) -> Result<Entries, Error> {
        let starts = targets.iter().map(|target| target.scope().prefix(accepted_start(target.path())));
        let starts: PrefixSet = starts.collect();
        let is_wanted = |key: &Key| {
            targets.iter().any(|target| match target {
                Target::Key(wanted) => wanted == key,
                Target::Prefix(prefix) => prefix.holds(key),
            })
        };
        let mut found = self.list_confirmed(&starts).await?;
        found.retain(|(key, _)| is_wanted(key));
        Ok(found)
    }

    /// Puts the key's name into Consul's refusal of a transaction on `keys`.
    pub(super) fn with_refused_name<'a>(&self, error: Error, mut keys: impl Iterator<Item = &'a Key>) -> Error {
        match keys.find(|key| newer_consul_refuses(&key.path)) {
            Some(key) if is_refusal(&error) => self.invalid_name(key),
            _ => error,
        }
    }

    async fn refuses_name(&self, key: &Key) -> Result<bool, Error> {
        let mut body = Body::with_capacity(key.path.len() + 128);
        body.push("check-index", &key.scope, &key.path, 0, None);
        match self.send_transaction("probe", Pool::Quick, key.scope.datacenter(), body).await {
            Ok(reply) if reply.status == StatusCode::OK => Ok(false),
            Ok(reply) => self.failures(&reply, 1).map(|_| false),
            Err(error) if is_refusal(&error) => Ok(true),
            Err(error) => Err(error),
        }
    }

    fn invalid_name(&self, key: &Key) -> Error {
        Error::InvalidName { address: self.address(), key: key.to_string() }
    }
}

fn is_refusal(error: &Error) -> bool {
    matches!(error, Error::Refused { cause, .. } if cause.contains(REFUSAL))
}

fn accepted_start(path: &str) -> &str {
    let mut starts = (1..path.len()).rev().filter_map(|end| path.get(..end));
    // Cut at a percent sign, and not within its escape, which would only hide the escape from Consul's check.
    starts.find(|start| !start.contains('%') && !newer_consul_refuses(start)).unwrap_or("")
}
