//! The only SQL, and the stored formats. One store serves SQLite and Postgres.
//!
//! Whatever belongs to a workspace changes only in a transaction that has locked the workspace's row. That one rule
//! makes read-then-write safe on both databases. `edit` owns the order in which locks are taken.

mod blobs;
mod chunks;
mod connect;
mod cutting;
mod error;
mod formats;
mod job_changes;
mod keyring;
mod maintenance;
mod peers;
mod reading;
mod recent_names;
mod recent_records;
pub mod records;
mod signal;
mod sql;
mod tables;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use blobs::Packed;
pub use connect::Location;
pub use error::{Error, Result};
pub use formats::Stored;
pub use keyring::EncryptionKey;
pub use maintenance::{backup, rotate_key};
pub use signal::Signal;
pub use sql::{Db, Tx};
pub use tables::{AppliedAt, AuditFilter, Lease, Moment, OpenPlan, PlanFilter, Registered, path_hash};
use tokio::sync::broadcast;

use crate::domain::Digest;
use crate::sharing::{Cache, Keyed};

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    pools: Pools,
    keyring: keyring::Keyring,
    blobs: Cache<Digest, dyn std::any::Any + Send + Sync>,
    recent_names: recent_names::RecentNames,
    recent_records: recent_records::RecentRecords,
    /// Whoever loads a blob holds its lock, and leaves the value there for those who wait.
    loads: Keyed<Digest, tokio::sync::Mutex<Option<Arc<dyn std::any::Any + Send + Sync>>>>,
    signals: broadcast::Sender<Signal>,
    /// Tells this server's own notifications from those of its peers.
    origin: uuid::Uuid,
    has_listened: AtomicBool,
    lease: Duration,
    /// For transactions that wait for their first lock.
    places_to_wait: tokio::sync::Semaphore,
    /// Set when a write fails for lack of room, and cleared when a probe has found some.
    unwritable: AtomicBool,
}

enum Pools {
    Sqlite(Arc<sql::sqlite::Sqlite>),
    Postgres(sql::postgres::Postgres),
}
