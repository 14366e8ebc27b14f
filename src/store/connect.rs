//! Opens a database: the pools, the migrations, and the check of the encryption key.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{ConnectOptions, Connection, SqlSafeStr};
use tokio::sync::broadcast;

use super::keyring::{Keyring, random};
use super::recent_names::RecentNames;
use super::recent_records::RecentRecords;
use super::sql::Row;
use super::sql::postgres::{Postgres, check_writable};
use super::sql::sqlite::writing::Durability;
use super::sql::sqlite::{Sqlite, off_thread};
use super::{EncryptionKey, Error, Pools, Result, Shared, Store};
use crate::sharing::{Cache, Keyed};

/// A migration's name, and its text for SQLite and for Postgres.
macro_rules! migration {
    ($number:literal, $name:literal) => {
        (
            $name,
            include_str!(concat!("../../migrations/sqlite/", $number, "_", $name, ".sql")),
            include_str!(concat!("../../migrations/postgres/", $number, "_", $name, ".sql")),
        )
    };
}

/// A released one never changes. A release that adds a field to a record adds one, so that older servers stop.
pub(super) const MIGRATIONS: &[(&str, &str, &str)] = &[
    migration!("0001", "initial"),
    migration!("0002", "applied_side"),
    migration!("0003", "checks"),
    migration!("0004", "dashboard"),
    migration!("0005", "isolation"),
    migration!("0006", "on_call"),
    migration!("0007", "identity"),
    migration!("0008", "rollouts"),
    migration!("0009", "policies"),
    migration!("0010", "variable_sets"),
    migration!("0011", "lanes"),
    migration!("0012", "promotion"),
    migration!("0013", "installation"),
    migration!("0014", "destinations"),
    migration!("0015", "sessions"),
    migration!("0016", "readers"),
    migration!("0017", "canary"),
    migration!("0018", "teams"),
    migration!("0019", "history"),
    migration!("0020", "claims_span"),
    migration!("0021", "fleet"),
    migration!("0022", "commit_checks"),
];

/// So many of a server's connections may wait in Postgres. Any other transaction gives its own back, and tries again.
const MOST_WAITING_FOR_LOCKS: usize = 4;
const BLOB_CACHE_BYTES: usize = 40 << 20;

#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(Box<PgConnectOptions>),
}

impl FromStr for Location {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        match url.split_once(':') {
            Some(("sqlite", _)) if url.contains(":memory:") || url.contains("mode=memory") => Err(Error::Refused(
                "an in-memory database would lose the state at every restart; name a file".to_owned(),
            )),
            Some(("sqlite", rest)) => {
                let path = rest.strip_prefix("//").unwrap_or(rest).split('?').next().unwrap_or_default();
                Ok(Self::Sqlite(percent_decode_str(path).decode_utf8_lossy().into_owned().into()))
            }
            Some(("postgres" | "postgresql", rest)) if names_several_hosts(rest) => Err(Error::Refused(
                "a list of hosts is not supported; give one address that leads to the primary".to_owned(),
            )),
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(Box::new(url.parse()?))),
            _ => Err(Error::UnknownScheme),
        }
    }
}

impl Store {
    /// Opens and migrates the database. A job's lease lasts `lease` unless it is renewed.
    pub async fn open(location: &Location, key: EncryptionKey, lease: Duration) -> Result<Self> {
        let pools = match location {
            Location::Sqlite(path) => open_sqlite(path).await?,
            Location::Postgres(options) => open_postgres(options, lease).await?,
        };
        let hash_key = hash_key(&pools, &key).await?;
        let store = Self(Arc::new(Shared {
            pools,
            keyring: Keyring { key, hash_key },
            blobs: Cache::new(BLOB_CACHE_BYTES),
            recent_names: RecentNames::new(),
            recent_records: RecentRecords::new(),
            signals: broadcast::Sender::new(4096),
            origin: uuid::Uuid::new_v4(),
            has_listened: matches!(location, Location::Sqlite(_)).into(),
            lease,
            places_to_wait: tokio::sync::Semaphore::new(MOST_WAITING_FOR_LOCKS),
            loads: Keyed::default(),
            unwritable: Default::default(),
        }));
        if let Location::Sqlite(_) = location {
            store.jobs_expire_leases().await?;
        }
        Ok(store)
    }

    pub async fn close(&self) {
        match &self.0.pools {
            Pools::Sqlite(database) => database.close().await,
            Pools::Postgres(pool) => pool.close().await,
        }
    }
}

fn names_several_hosts(after_scheme: &str) -> bool {
    let authority = after_scheme.trim_start_matches("//").split(['/', '?']).next().unwrap_or_default();
    authority.rsplit('@').next().is_some_and(|hosts| hosts.contains(','))
}

pub(super) fn create_private(path: &Path) -> Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path).map_err(Error::file(path))
}

async fn open_sqlite(path: &Path) -> Result<Pools> {
    // Closing any handle of the file drops SQLite's own locks on it, so it is opened only while it does not exist.
    if !path.exists() {
        create_private(path)?;
    }
    let real_path = path.canonicalize().map_err(Error::file(path))?;
    let lock_path = real_path.with_added_extension("lock");
    let lock = create_private(&lock_path)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::InUse(path.display().to_string()),
        TryLockError::Error(source) => Error::file(&lock_path)(source),
    })?;

    let database = off_thread(move || Sqlite::open(real_path, lock, &migrations(|(_, sqlite, _)| sqlite))).await?;
    Ok(Pools::Sqlite(Arc::new(database)))
}

async fn open_postgres(options: &PgConnectOptions, lease: Duration) -> Result<Pools> {
    let options = verifying_as_libpq(options);
    // PgBouncer refuses start-up parameters that it does not know, such as `extra_float_digits` and `options`.
    let options = options.application_name("kvplan").extra_float_digits(None).disable_statement_logging();
    // A connection of its own, since a pool would hide why connecting fails behind its time-out.
    let mut first = options.connect().await?;
    check_writable(&mut first).await?;
    let migrator = Migrator::with_migrations(migrations(|(_, _, postgres)| postgres));
    migrator.run_direct(None, &mut first, false).await.map_err(migration_error)?;
    first.close().await?;

    // A server that is paused in a transaction must lose its row locks before its lease runs out.
    Ok(Pools::Postgres(Postgres::new(options, lease * 2 / 3)))
}

/// With `require` and an authority, libpq verifies the certificate's chain. sqlx would accept any certificate.
fn verifying_as_libpq(options: &PgConnectOptions) -> PgConnectOptions {
    let has_authority = || options.to_url_lossy().query_pairs().any(|(name, _)| name == "sslrootcert");
    match options.get_ssl_mode() {
        PgSslMode::Require if has_authority() => options.clone().ssl_mode(PgSslMode::VerifyCa),
        PgSslMode::Require => {
            tracing::warn!("sslmode=require does not verify the database's certificate without sslrootcert");
            options.clone()
        }
        _ => options.clone(),
    }
}

fn migrations(text: fn((&'static str, &'static str, &'static str)) -> &'static str) -> Vec<Migration> {
    let migrations = (1..).zip(MIGRATIONS).map(|(version, &migration)| {
        Migration::new(version, migration.0.into(), MigrationType::Simple, text(migration).into_sql_str(), false)
    });
    migrations.collect()
}

fn migration_error(error: MigrateError) -> Error {
    match error {
        MigrateError::VersionMissing(version) => Error::Newer(version),
        other => Error::Migration(other),
    }
}

/// Makes the hash key on first use. Being able to open it proves that the encryption key is the right one.
async fn hash_key(pools: &Pools, key: &EncryptionKey) -> Result<[u8; 32]> {
    const SQL: &str = "INSERT INTO keyring (name, record) VALUES ('hash', $1)
                       ON CONFLICT (name) DO UPDATE SET name = excluded.name RETURNING record";
    let fresh = key.seal(&random::<32>());
    let sealed: Vec<u8> = match pools {
        Pools::Sqlite(database) => {
            let tx = database.clone().begin(Durability::Synced).await?;
            let row = tx.run(SQL, &[fresh.into()]).await?.pop().unwrap_or_default();
            tx.commit().await?;
            Row::Sqlite(row).get(0)?
        }
        Pools::Postgres(pool) => {
            let row = pool.lend().await?.fetch(sqlx::query(SQL).bind(fresh)).await?.pop();
            Row::Postgres(row.ok_or(sqlx::Error::RowNotFound)?).get(0)?
        }
    };
    key.open(&sealed)?.try_into().map_err(|_| Error::corrupt("the hash key has the wrong length"))
}
