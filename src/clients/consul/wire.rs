//! The JSON of Consul's KV and transaction endpoints.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::{Content, Entry, Key, Scope};

/// The body of a transaction, written by hand so that values are encoded straight into it.
pub(super) struct Body(String);

/// One failed operation of a transaction.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Failure {
    pub op_index: usize,
    pub what: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Row<'a> {
    #[serde(borrow)]
    pub key: Cow<'a, str>,
    #[serde(borrow)]
    value: Option<Text<'a>>,
    flags: u64,
    modify_index: u64,
    #[serde(borrow)]
    session: Option<Text<'a>>,
}

/// Serde borrows a `Cow` only where it is a field of its own, and not inside an `Option`.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", bound = "T: Deserialize<'de>")]
struct Answer<T> {
    /// Consul always sends it, if only as null. Requiring it tells Consul from any other JSON server.
    #[serde(deserialize_with = "Option::deserialize")]
    results: Option<Vec<Item<T>>>,
    errors: Option<Vec<Failure>>,
    #[serde(default, rename = "ResultsFilteredByACLs")]
    filtered: bool,
}

/// What a transaction read.
pub(super) struct Found {
    pub entries: Vec<(Key, Entry)>,
    /// The body says that ACLs hid some.
    pub filtered: bool,
}

#[derive(Deserialize)]
struct Item<T> {
    #[serde(rename = "KV")]
    row: T,
}

impl Body {
    pub fn with_capacity(bytes: usize) -> Self {
        let mut text = String::with_capacity(bytes + 2);
        text.push('[');
        Self(text)
    }

    pub fn push(&mut self, verb: &str, scope: &Scope, path: &str, index: u64, content: Option<&Content>) {
        let text = &mut self.0;
        if text.len() > 1 {
            text.push(',');
        }
        let _ = write!(text, r#"{{"KV":{{"Verb":"{verb}","Index":{index}"#);
        // The community edition refuses a field that it does not know, even an empty one.
        for (field, name) in [("Key", Some(path)), ("Namespace", scope.namespace()), ("Partition", scope.partition())] {
            if let Some(name) = name {
                let _ = write!(text, r#","{field}":{}"#, serde_json::Value::from(name));
            }
        }
        if let Some(content) = content {
            let _ = write!(text, r#","Flags":{},"Value":""#, content.flags);
            BASE64_STANDARD.encode_string(&content.bytes, text);
            text.push('"');
        }
        text.push_str("}}");
    }

    /// Adds a node without a name. Consul refuses that when it checks permissions, before the transaction can reach
    /// the Raft log, and still lists each other operation that it denies.
    pub fn push_invalid_operation(&mut self) {
        self.0.push_str(r#",{"Node":{"Verb":"set","Node":{}}}"#);
    }

    /// Adds spaces, until the finished body has so many bytes.
    pub fn pad_to(&mut self, bytes: usize) {
        self.0.push_str(&" ".repeat(bytes.saturating_sub(self.0.len() + 1)));
    }

    pub fn finish(mut self) -> String {
        self.0.push(']');
        self.0
    }
}

impl Failure {
    pub fn is_denial(&self) -> bool {
        self.says("Permission denied")
    }

    pub fn is_missing_key(&self) -> bool {
        self.says("doesn't exist")
    }

    /// The key is not at the index that a `cas`, a `delete-cas` or a `check-index` asked for.
    pub fn is_conflict(&self) -> bool {
        self.says("index is stale") || self.says("failed index check") || self.says("failed to check index")
    }

    /// A failure quotes the key, whose name could hold any words, so only what stands around the quote counts.
    fn says(&self, words: &str) -> bool {
        let parts = [self.what.split('"').next(), self.what.rsplit('"').next()];
        parts.into_iter().flatten().any(|part| part.contains(words))
    }
}

/// The entries in the answer to a transaction that succeeded.
pub(super) fn transaction_entries(body: &[u8], scope: &Scope) -> Option<Found> {
    let answer: Answer<Row<'_>> = serde_json::from_str(std::str::from_utf8(body).ok()?).ok()?;
    let mut buffer = Vec::new();
    let entries = answer.results.unwrap_or_default().into_iter().map(|item| entry(item.row, scope, &mut buffer));
    Some(Found { entries: entries.collect::<Option<_>>()?, filtered: answer.filtered })
}

/// The highest `ModifyIndex` among a transaction's results, or 0 if it only deleted.
pub(super) fn newest_index(body: &[u8]) -> Option<u64> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Written {
        modify_index: u64,
    }
    let answer: Answer<Written> = serde_json::from_slice(body).ok()?;
    Some(answer.results.unwrap_or_default().iter().map(|item| item.row.modify_index).max().unwrap_or(0))
}

/// Why a transaction of so many `operations` failed. Never empty, and each index is in range.
pub(super) fn failures(body: &[u8], operations: usize) -> Option<Vec<Failure>> {
    let answer: Answer<IgnoredAny> = serde_json::from_slice(body).ok()?;
    answer.errors.filter(|all| !all.is_empty() && all.iter().all(|failure| failure.op_index < operations))
}

pub(super) fn entry(row: Row<'_>, scope: &Scope, buffer: &mut Vec<u8>) -> Option<(Key, Entry)> {
    buffer.clear();
    if let Some(Text(encoded)) = &row.value {
        BASE64_STANDARD.decode_vec(encoded.as_bytes(), buffer).ok()?;
    }
    let entry = Entry {
        locked: row.session.is_some_and(|Text(id)| !id.is_empty()),
        ..Entry::new(Content::new(buffer.as_slice(), row.flags), row.modify_index)
    };
    Some((scope.key(Arc::<str>::from(&*row.key)), entry))
}
