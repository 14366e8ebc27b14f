//! SQLite's connections: one that writes, and a few that read.
//!
//! Handing a statement to another thread costs several times what running it does. So a write transaction runs its
//! statements in place, which holds up at most one of the runtime's threads. Its commit waits for the disk, and a
//! read can be long, so those go to a blocking thread. A read that is known to be short does not.

pub(in crate::store) mod writing;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::{ToSqlOutput, Value, ValueRef};
use rusqlite::{Connection, OpenFlags};
use sqlx::migrate::{MigrateError, Migration};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::value::Arg;
use crate::sharing::blocking;
use crate::store::{Error, Result};

const READERS: u32 = 8;
const PREPARED_STATEMENTS: usize = 256;
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub(in crate::store) struct Sqlite {
    path: PathBuf,
    /// `None` once it is closed.
    writer: Mutex<Option<Connection>>,
    turn_to_write: Arc<Semaphore>,
    /// How many transactions wait to begin.
    queued: AtomicUsize,
    /// Set while the writer holds transactions that are ready to commit. It will hold what has come of that commit.
    group: Mutex<Option<Arc<OnceLock<Result<()>>>>>,
    idle_readers: Mutex<Vec<Connection>>,
    turns_to_read: Arc<Semaphore>,
    /// It keeps a second server away for as long as it is open.
    _lock: File,
}

impl Sqlite {
    /// It blocks. `lock` has been locked.
    pub fn open(path: PathBuf, lock: File, migrations: &[Migration]) -> Result<Self> {
        let mut writer = connect(&path)?;
        writer.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864;
             PRAGMA foreign_keys = ON; PRAGMA cache_size = -8192",
        )?;
        migrate(&mut writer, migrations)?;
        // SQLite would wait by sleeping, on one of the runtime's threads.
        writer.busy_timeout(Duration::ZERO)?;
        Ok(Self {
            path,
            writer: Mutex::new(Some(writer)),
            turn_to_write: Arc::new(Semaphore::new(1)),
            queued: AtomicUsize::new(0),
            group: Mutex::default(),
            idle_readers: Mutex::default(),
            turns_to_read: Arc::new(Semaphore::new(READERS as usize)),
            _lock: lock,
        })
    }

    pub async fn read(self: Arc<Self>, sql: String, args: &[Arg<'_>]) -> Result<Vec<Vec<Value>>> {
        let turn = take_turn(&self.turns_to_read).await?;
        let args = Vec::from_iter(args.iter().map(Arg::to_owned));
        off_thread(move || self.read_in(turn, &sql, &args)).await
    }

    pub async fn read_in_place(&self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Vec<Value>>> {
        self.read_in(take_turn(&self.turns_to_read).await?, sql, args)
    }

    /// Waits for the work that is under way. Closing the last connection moves the log into the database's file.
    pub async fn close(&self) {
        let _turns = (self.turn_to_write.acquire().await, self.turns_to_read.acquire_many(READERS).await);
        self.turn_to_write.close();
        self.turns_to_read.close();
        locked(&self.idle_readers).clear();
        *locked(&self.writer) = None;
    }

    fn read_in(&self, _turn: OwnedSemaphorePermit, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Vec<Value>>> {
        let idle = locked(&self.idle_readers).pop();
        let reader = idle.map_or_else(|| self.connect_reader(), Ok)?;
        let rows = query(&reader, sql, args);
        locked(&self.idle_readers).push(reader);
        rows
    }

    fn connect_reader(&self) -> Result<Connection> {
        let reader = connect(&self.path)?;
        reader.execute_batch("PRAGMA query_only = true")?;
        Ok(reader)
    }
}

/// The file must exist. Its path is never taken for a URI.
pub(in crate::store) fn connect(path: &Path) -> Result<Connection> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.set_prepared_statement_cache_capacity(PREPARED_STATEMENTS);
    // Else SQLite compiles a statement again whenever a parameter changes. So a partial index needs literals in the query.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(connection)
}

pub(in crate::store) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    blocking(work).await.map_err(|error| Error::Outage(error.to_string()))?
}

/// It keeps sqlx's table of migrations, as on Postgres.
fn migrate(writer: &mut Connection, migrations: &[Migration]) -> Result<()> {
    writer.execute_batch(
        "CREATE TABLE IF NOT EXISTS _sqlx_migrations (
             version BIGINT PRIMARY KEY, description TEXT NOT NULL,
             installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP, success BOOLEAN NOT NULL,
             checksum BLOB NOT NULL, execution_time BIGINT NOT NULL)",
    )?;
    let applied = query(writer, "SELECT version, checksum FROM _sqlx_migrations ORDER BY version", &[])?;
    for row in &applied {
        let [Value::Integer(version), Value::Blob(checksum)] = &row[..] else {
            return Err(Error::corrupt("the table of migrations has an unknown form"));
        };
        let known = migrations.iter().find(|known| known.version == *version).ok_or(Error::Newer(*version))?;
        if *known.checksum != **checksum {
            return Err(Error::Migration(MigrateError::VersionMismatch(*version)));
        }
    }
    for Migration { version, description, sql, checksum, .. } in &migrations[applied.len()..] {
        let tx = writer.transaction()?;
        tx.execute_batch(sql.as_str())?;
        let sql = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
                   VALUES (?1, ?2, TRUE, ?3, 0)";
        query(&tx, sql, &[(*version).into(), (&**description).into(), (&**checksum).into()])?;
        tx.commit()?;
    }
    Ok(())
}

fn query(connection: &Connection, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Vec<Value>>> {
    let mut statement = connection.prepare_cached(sql)?;
    for (number, arg) in (1..=statement.parameter_count()).zip(args) {
        let value = match arg {
            Arg::Int(number) => ValueRef::Integer(*number),
            Arg::Text(text) => text.as_deref().map_or(ValueRef::Null, ValueRef::from),
            Arg::Bytes(bytes) => ValueRef::Blob(bytes),
        };
        statement.raw_bind_parameter(number, ToSqlOutput::Borrowed(value))?;
    }
    let columns = statement.column_count();
    let mut rows = statement.raw_query();
    let mut found = Vec::new();
    while let Some(row) = rows.next()? {
        found.push((0..columns).map(|column| row.get(column)).collect::<rusqlite::Result<_>>()?);
    }
    Ok(found)
}

async fn take_turn(turns: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit> {
    match tokio::time::timeout(LONGEST_WAIT, turns.clone().acquire_owned()).await {
        Ok(turn) => turn.map_err(|_| closed()),
        Err(_) => Err(Error::Outage("no connection has become free".to_owned())),
    }
}

fn closed() -> Error {
    Error::Outage("it has been closed".to_owned())
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
