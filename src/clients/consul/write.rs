//! Transactions that write.

use reqwest::{Method, StatusCode};

use super::agent::Pool;
use super::client::Reply;
use super::wire::{self, Body, Failure};
use super::{Client, Error};
use crate::model::Operation;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// `index` is the new `ModifyIndex` of each key whose content it changed.
    Committed { index: u64 },
    /// Nothing was written, because the operations at these positions had a stale index.
    Conflict { operations: Vec<usize> },
}

impl Client {
    /// Sends `operations` as one transaction, once. After a transient error it may have committed, or may yet.
    pub async fn transact(&self, datacenter: &str, operations: &[Operation]) -> Result<Outcome, Error> {
        let mut body = Body::with_capacity(operations.iter().map(size_bound).sum());
        for operation in operations {
            let key = operation.key();
            self.confirm_scope(&key.scope).await?;
            match operation {
                Operation::Cas { content, index, .. } => body.push("cas", &key.scope, &key.path, *index, Some(content)),
                Operation::DeleteCas { index, .. } => body.push("delete-cas", &key.scope, &key.path, *index, None),
                Operation::CheckIndex { index, .. } => body.push("check-index", &key.scope, &key.path, *index, None),
            }
        }
        let sent = self.send_transaction("write", Pool::Quick, datacenter, body).await;
        let reply = sent.map_err(|error| self.with_refused_name(error, operations.iter().map(Operation::key)))?;
        if reply.status == StatusCode::OK {
            // Whatever garbled this answer, the write may stand.
            let in_doubt = || Error::Unavailable {
                address: self.address(),
                cause: "its answer to a write could not be read".to_owned(),
            };
            return Ok(Outcome::Committed { index: wire::newest_index(&reply.body).ok_or_else(in_doubt)? });
        }

        let failures = self.failures(&reply, operations.len())?;
        if let Some(denial) = failures.iter().find(|failure| failure.is_denial()) {
            return Err(Error::Denied { action: format!("write {}", operations[denial.op_index].key()) });
        }
        if let Some(other) = failures.iter().find(|failure| !failure.is_conflict()) {
            return Err(self.refused(other));
        }
        Ok(Outcome::Conflict { operations: failures.iter().map(|failure| failure.op_index).collect() })
    }

    pub(super) async fn send_transaction(
        &self,
        call: &'static str,
        pool: Pool,
        datacenter: &str,
        body: Body,
    ) -> Result<Reply, Error> {
        let request = self.request(Method::PUT, "txn?consistent").query(&[("dc", datacenter)]);
        self.send(call, pool, datacenter, request.header("content-type", "application/json").body(body.finish())).await
    }

    /// The failed operations of a transaction that did not answer 200.
    pub(super) fn failures(&self, reply: &Reply, operations: usize) -> Result<Vec<Failure>, Error> {
        if reply.is_denial() {
            return Err(Error::Denied { action: "use transactions".to_owned() });
        }
        let failures = (reply.status == StatusCode::CONFLICT).then(|| wire::failures(&reply.body, operations));
        failures.flatten().ok_or_else(|| self.unexpected(reply, "the result of a transaction"))
    }

    pub(super) fn refused(&self, failure: &Failure) -> Error {
        Error::Refused { address: self.address(), cause: failure.what.clone() }
    }
}

fn size_bound(operation: &Operation) -> usize {
    match operation {
        Operation::Cas { key, content, .. } => Operation::size_bound(key, Some(content)),
        Operation::DeleteCas { key, .. } | Operation::CheckIndex { key, .. } => Operation::size_bound(key, None),
    }
}
