//! SQLite's write transactions.
//!
//! The wait for the disk is most of a small transaction's time. So one that is ready to commit first lets the writers that
//! are queued join it, each within a savepoint, and one commit serves the group. Until then no reader sees any of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use rusqlite::Connection;
use rusqlite::types::Value;
use tokio::sync::OwnedSemaphorePermit;

use super::{Sqlite, closed, locked, off_thread, query, take_turn};
use crate::store::sql::value::Arg;
use crate::store::{Error, Result};

/// For a lock that another program holds, such as SQLite's own shell.
const BUSY_PAUSES: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(20)).with_max_times(250);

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

/// Counts a transaction as queued until it is dropped.
struct Queued<'a>(&'a AtomicUsize);

impl Sqlite {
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

    async fn take_turn_to_write(self: Arc<Self>, durability: Durability) -> Result<Writing> {
        let queued = Queued::among(&self.queued);
        let turn = take_turn(&self.turn_to_write).await?;
        drop(queued);
        Ok(Writing { database: self, durability, is_in_savepoint: false, _turn: turn })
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

fn roll_back(writer: &Connection) -> rusqlite::Result<()> {
    if writer.is_autocommit() { Ok(()) } else { writer.execute_batch("ROLLBACK") }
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

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use rusqlite::types::ValueRef;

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
