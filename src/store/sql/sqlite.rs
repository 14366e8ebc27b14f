//! SQLite's connections: one that writes, and a few that read.
//!
//! Handing a statement to another thread costs several times what running it does. So a write transaction runs its
//! statements in place, which holds up at most one of the runtime's threads. Its commit waits for the disk, and a
//! read can be long, so those go to a blocking thread. A read of one row does not.
//!
//! That wait is most of a small transaction's time. So one that is ready to commit first lets the writers that are queued
//! join it, each within a savepoint, and one commit serves the group. Until then no reader sees any of it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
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
/// For a lock that another program holds, such as SQLite's own shell.
const BUSY_PAUSES: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(20)).with_max_times(250);

pub(in crate::store) struct Sqlite {
    path: PathBuf,
    /// `None` once it is closed.
    writer: Mutex<Option<Connection>>,
    turn_to_write: Arc<Semaphore>,
    /// How many transactions wait to begin.
    queued: AtomicUsize,
    /// Set while the writer holds transactions that are ready to commit.
    group: Mutex<Option<Arc<Outcome>>>,
    idle_readers: Mutex<Vec<Connection>>,
    turns_to_read: Arc<Semaphore>,
    /// It keeps a second server away for as long as it is open.
    _lock: File,
}

/// Whether a commit waits for the disk. If not, a power cut may undo it, until the next commit that does wait.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::store) enum Durability {
    Synced,
    Unsynced,
}

/// A write transaction. Dropping it rolls it back.
pub(in crate::store) struct Writing {
    database: Arc<Sqlite>,
    durability: Durability,
    /// It has joined a group, and has yet to release its savepoint.
    is_in_savepoint: bool,
    _turn: OwnedSemaphorePermit,
}

/// What has come of a group's commit.
type Outcome = OnceLock<Result<()>>;

/// Counts a transaction as queued until it is dropped.
struct Queued<'a>(&'a AtomicUsize);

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

    pub async fn begin(self: Arc<Self>, durability: Durability) -> Result<Writing> {
        let mut writing = self.take_turn_to_write(durability).await?;
        if writing.join_group()? {
            return Ok(writing);
        }
        let sql = match durability {
            Durability::Synced => "PRAGMA synchronous = FULL; BEGIN IMMEDIATE",
            Durability::Unsynced => "PRAGMA synchronous = NORMAL; BEGIN IMMEDIATE",
        };
        let begin =
            || async { writing.with_writer(|writer| Ok(roll_back(writer).and_then(|()| writer.execute_batch(sql))?)) };
        begin.retry(BUSY_PAUSES).sleep(tokio::time::sleep).when(|error| matches!(error, Error::Outage(_))).await?;
        Ok(writing)
    }

    /// Rewrites the file, so that nothing is left in its free pages.
    pub async fn vacuum(self: Arc<Self>) -> Result<()> {
        let writing = self.take_turn_to_write(Durability::Synced).await?;
        off_thread(move || writing.with_writer(|writer| Ok(writer.execute_batch("VACUUM")?))).await
    }

    /// Waits for the work that is under way. Closing the last connection moves the log into the database's file.
    pub async fn close(&self) {
        let _turns = (self.turn_to_write.acquire().await, self.turns_to_read.acquire_many(READERS).await);
        self.turn_to_write.close();
        self.turns_to_read.close();
        locked(&self.idle_readers).clear();
        *locked(&self.writer) = None;
    }

    async fn take_turn_to_write(self: Arc<Self>, durability: Durability) -> Result<Writing> {
        let queued = Queued::among(&self.queued);
        let turn = take_turn(&self.turn_to_write).await?;
        drop(queued);
        Ok(Writing { database: self, durability, is_in_savepoint: false, _turn: turn })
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

impl Writing {
    pub async fn run(&self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Vec<Value>>> {
        // A long transaction lets the thread's other tasks run now and then.
        tokio::task::coop::consume_budget().await;
        self.with_writer(|writer| match writer.is_autocommit() {
            // SQLite has rolled it back after an error, and would commit this statement by itself.
            true => Err(rolled_back()),
            false => query(writer, sql, args),
        })
    }

    /// It must be polled to its end, since others may rely on it to commit their group.
    pub async fn commit(mut self) -> Result<()> {
        if self.is_in_savepoint {
            self.run("RELEASE member", &[]).await?;
            self.is_in_savepoint = false;
        } else if self.durability == Durability::Unsynced {
            // A group that began so would not wait for the disk.
            return off_thread(move || self.run_commit()).await;
        }
        let outcome = locked(&self.database.group).get_or_insert_default().clone();
        if self.database.queued.load(Ordering::SeqCst) > 0 {
            let Self { durability, .. } = self;
            let database = self.database.clone();
            drop(self);
            // Turns are given in order, so all that were queued have joined by the time that this one comes.
            let turn = database.turn_to_write.clone().acquire_owned().await.map_err(|_| closed())?;
            self = Self { database, durability, is_in_savepoint: false, _turn: turn };
        }
        if let Some(outcome) = outcome.get() {
            return outcome.as_ref().map_err(for_another).copied();
        }
        off_thread(move || self.end_group(self.run_commit())).await
    }

    /// Returns false if there is none.
    fn join_group(&mut self) -> Result<bool> {
        if locked(&self.database.group).is_none() {
            return Ok(false);
        } else if self.with_writer(|writer| Ok(writer.is_autocommit()))? {
            let _ = self.end_group(Err(rolled_back()));
            return Ok(false);
        }
        self.with_writer(|writer| query(writer, "SAVEPOINT member", &[]))?;
        self.is_in_savepoint = true;
        Ok(true)
    }

    fn end_group(&self, outcome: Result<()>) -> Result<()> {
        if let Some(group) = locked(&self.database.group).take() {
            let _ = group.set(outcome.as_ref().map_err(for_another).copied());
        }
        outcome
    }

    fn run_commit(&self) -> Result<()> {
        self.with_writer(|writer| match writer.is_autocommit() {
            true => Err(rolled_back()),
            false => query(writer, "COMMIT", &[]).map(drop),
        })
    }

    fn with_writer<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        work(locked(&self.database.writer).as_ref().ok_or_else(closed)?)
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        let undo = |writer: &Connection| Ok(writer.execute_batch("ROLLBACK TO member; RELEASE member")?);
        if self.is_in_savepoint && self.with_writer(undo).is_err() {
            let _ = self.end_group(Err(rolled_back()));
        }
        if locked(&self.database.group).is_none() {
            // If this fails, the next transaction tries again.
            let _ = self.with_writer(|writer| Ok(roll_back(writer)?));
        }
    }
}

impl<'a> Queued<'a> {
    fn among(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::SeqCst);
        Self(count)
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

/// The file must exist. Its path is never taken for a URI.
pub(in crate::store) fn connect(path: &Path) -> Result<Connection> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.set_prepared_statement_cache_capacity(PREPARED_STATEMENTS);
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

fn roll_back(writer: &Connection) -> rusqlite::Result<()> {
    if writer.is_autocommit() { Ok(()) } else { writer.execute_batch("ROLLBACK") }
}

async fn take_turn(turns: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit> {
    match tokio::time::timeout(LONGEST_WAIT, turns.clone().acquire_owned()).await {
        Ok(turn) => turn.map_err(|_| closed()),
        Err(_) => Err(Error::Outage("no connection has become free".to_owned())),
    }
}

/// What the failure of a group means for each of its members, which may try again.
fn for_another(error: &Error) -> Error {
    match error {
        Error::Unwritable(cause) => Error::Unwritable(cause.clone()),
        _ => rolled_back(),
    }
}

fn rolled_back() -> Error {
    Error::Outage("the transaction was rolled back".to_owned())
}

fn closed() -> Error {
    Error::Outage("it has been closed".to_owned())
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[derive(Clone, Copy)]
    enum End {
        Commit,
        Drop,
        /// As SQLite does by itself when the disk is full.
        RollBackAll,
    }

    /// Queues one writer for each end. Returns which commits were acknowledged, which rows are stored, and the most
    /// rows that a reader saw while a writer was at work.
    async fn write_in_a_queue(ends: &[(Durability, End)]) -> (Vec<i64>, Vec<i64>, usize) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let database = Arc::new(Sqlite::open(file.path().to_owned(), tempfile::tempfile().unwrap(), &[]).unwrap());
        let stored = async || {
            let rows = database.read_in_place("SELECT number FROM numbers ORDER BY number", &[]).await.unwrap();
            Vec::from_iter(rows.iter().map(|row| ValueRef::from(&row[0]).as_i64().unwrap()))
        };
        let first = database.clone().begin(Durability::Synced).await.unwrap();
        first.run("CREATE TABLE numbers (number INTEGER)", &[]).await.unwrap();
        first.commit().await.unwrap();

        let seen = AtomicUsize::new(0);
        let gate = database.clone().begin(Durability::Synced).await.unwrap();
        let write = async |(number, (durability, end)): (i64, &(Durability, End))| {
            let writing = database.clone().begin(*durability).await.unwrap();
            writing.run("INSERT INTO numbers VALUES (?1)", &[number.into()]).await.unwrap();
            seen.fetch_max(stored().await.len(), Ordering::SeqCst);
            match end {
                End::Commit => writing.commit().await.ok().map(|()| number),
                End::Drop => None,
                End::RollBackAll => writing.run("ROLLBACK", &[]).await.ok().and(None),
            }
        };
        let (acknowledged, ()) = tokio::join!(biased; join_all((0..).zip(ends).map(write)), async { drop(gate) });
        (acknowledged.into_iter().flatten().collect(), stored().await, seen.into_inner())
    }

    #[tokio::test]
    async fn queued_writers_share_a_commit_but_none_that_must_wait_for_the_disk_joins_one_that_does_not() {
        let synced = (Durability::Synced, End::Commit);
        let unsynced = (Durability::Unsynced, End::Commit);
        assert_eq!(write_in_a_queue(&[synced, unsynced, synced]).await, (vec![0, 1, 2], vec![0, 1, 2], 0));
        assert_eq!(write_in_a_queue(&[unsynced, synced, synced]).await, (vec![0, 1, 2], vec![0, 1, 2], 1));
    }

    #[tokio::test]
    async fn exactly_the_acknowledged_transactions_are_stored_however_the_others_end() {
        let kinds = [End::Commit, End::Drop, End::RollBackAll];
        for case in 0..kinds.len().pow(4) {
            let ends = [1, 3, 9, 27].map(|place| (Durability::Synced, kinds[case / place % 3]));
            let (acknowledged, stored, _) = write_in_a_queue(&ends).await;
            assert_eq!(acknowledged, stored, "case {case}");
            if !ends.iter().any(|(_, end)| matches!(end, End::RollBackAll)) {
                assert_eq!(stored.len(), ends.iter().filter(|(_, end)| matches!(end, End::Commit)).count());
            }
        }
    }
}
