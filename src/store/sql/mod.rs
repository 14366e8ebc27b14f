//! Runs one SQL text on either database.

mod locks;
pub(super) mod postgres;
pub(super) mod sqlite;
mod value;
mod waiting_rows;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hashlink::LinkedHashSet;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Postgres};

use self::postgres::Loan;
use self::sqlite::writing::{Durability, Writing};
pub(super) use self::value::{Arg, Row};
pub(super) use self::waiting_rows::RowWrite;
use self::waiting_rows::{Values, WaitingRows};
use super::connect::MIGRATIONS;
use super::job_changes::JobChanges;
use super::{Error, Pools, Result, Signal, Store};

/// The few words that differ, as they are written in a query, for SQLite, and for Postgres.
const DIALECTS: [(&str, &str, &str); 6] = [
    ("$", "?", "$"),
    ("{position}", "instr", "strpos"),
    ("{now}", "CAST(unixepoch('subsec') * 1000 AS INTEGER)", "(extract(epoch FROM clock_timestamp()) * 1000)::BIGINT"),
    ("{for update}", "", "FOR UPDATE"),
    ("{skip locked}", "", "FOR UPDATE SKIP LOCKED"),
    ("{and unsynced}", "", "AND set_config('synchronous_commit', 'off', TRUE) = 'off'"),
];

const LONGEST_LIST: usize = 512;
/// About what a small change needs.
const PROBE_BYTES: usize = 64 << 10;

/// Reads, either each on its own or within a [`Tx`].
pub struct Db {
    pub(super) store: Store,
    link: Link,
}

/// A write transaction. Dropping it rolls it back.
pub struct Tx {
    db: Db,
    pub(super) signals: LinkedHashSet<Signal>,
    pub(super) job_changes: JobChanges,
}

enum Link {
    Pool,
    Sqlite(Writing),
    Postgres(Loan, Box<WaitingRows>),
}

macro_rules! args {
    ($($value:expr),* $(,)?) => { &[$($crate::store::sql::Arg::from($value)),*] };
}
pub(super) use args;

impl Store {
    pub fn read(&self) -> Db {
        Db { store: self.clone(), link: Link::Pool }
    }

    /// Until it ends, read only through the transaction: SQLite has one writer, and a pool can run dry.
    pub async fn begin(&self) -> Result<Tx> {
        self.begin_with(Durability::Synced).await
    }

    /// One statement that is a transaction by itself, and has `{and unsynced}` among its conditions. It does not wait for
    /// the disk, so a power cut may undo it. The next commit of the usual kind secures it.
    pub(super) async fn write_unsynced(&self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        if self.read().is_postgres() {
            return self.read().run(sql, args).await;
        }
        let mut tx = self.begin_with(Durability::Unsynced).await?;
        let rows = tx.run(sql, args).await?;
        tx.commit().await?;
        Ok(rows)
    }

    /// `durability` is for SQLite.
    async fn begin_with(&self, durability: Durability) -> Result<Tx> {
        let link = match &self.0.pools {
            Pools::Sqlite(database) => Link::Sqlite(database.clone().begin(durability).boxed().await?),
            Pools::Postgres(pool) => Link::Postgres(pool.begin().boxed().await?, Box::default()),
        };
        Ok(Tx { db: Db { store: self.clone(), link }, signals: LinkedHashSet::new(), job_changes: Default::default() })
    }

    /// Succeeds if the database answers, and has room. It writes only after a write has failed.
    pub async fn ping(&self) -> Result<()> {
        self.read().schema_check().await?;
        if self.0.unwritable.load(Ordering::SeqCst) {
            // Random, since Postgres would compress zeros to nothing.
            let bytes: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(PROBE_BYTES).collect();
            for (sql, args) in
                [("INSERT INTO scratch VALUES ($1)", &[Arg::from(bytes)][..]), ("DELETE FROM scratch", &[])]
            {
                let mut tx = self.begin().await?;
                tx.run(sql, args).await?;
                tx.commit().await?;
            }
            self.0.unwritable.store(false, Ordering::SeqCst);
        }
        Ok(())
    }

    fn noting(&self, error: Error) -> Error {
        self.0.unwritable.fetch_or(matches!(error, Error::Unwritable(_)), Ordering::SeqCst);
        error
    }
}

impl Db {
    /// The records in the first column, with `values` in place of `{list}`.
    pub(super) async fn records_among<'a, T, V>(&mut self, sql: &str, values: &[V]) -> Result<Vec<T>>
    where
        T: DeserializeOwned,
        V: Copy + Into<Arg<'a>>,
    {
        self.run_among(sql, &[], &list_of(values)).await?.iter().map(|row| self.open(row, 0)).collect()
    }

    /// Runs `sql` with `list` in place of `{list}`, in as many queries as that needs.
    pub(super) async fn run_among(&mut self, sql: &str, args: &[Arg<'_>], list: &[Arg<'_>]) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for chunk in list.chunks(LONGEST_LIST) {
            let (sql, args) = with_list(sql, args, chunk);
            rows.extend(self.run(&sql, &args).await?);
        }
        Ok(rows)
    }

    /// `sql` is always text of this module's own. What users typed goes in `args`.
    pub(super) fn run<'a>(&'a mut self, sql: &'a str, args: &'a [Arg<'_>]) -> BoxFuture<'a, Result<Vec<Row>>> {
        // Boxed, or the state of a query would be part of each of the many functions that wait for one.
        Box::pin(async move {
            if matches!(&self.link, Link::Postgres(_, waiting) if waiting.must_go_before(sql)) {
                self.send_waiting_rows().await?;
            }
            self.send(sql, args, Vec::new()).await
        })
    }

    /// For a `SELECT` that reads none of those rows.
    pub(super) async fn run_with_waiting_rows(&mut self, select: &str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        let waiting = match &mut self.link {
            Link::Postgres(_, waiting) => std::mem::take(&mut **waiting),
            _ => WaitingRows::default(),
        };
        let (sql, arrays) = waiting.join(select, args.len());
        self.send(&sql, args, arrays).await
    }

    async fn send_waiting_rows(&mut self) -> Result<()> {
        self.run_with_waiting_rows("SELECT 1", &[]).await.map(drop)
    }

    async fn send(&mut self, sql: &str, args: &[Arg<'_>], arrays: Vec<Values>) -> Result<Vec<Row>> {
        let sql = self.in_dialect(sql);
        let of_sqlite = |rows: Vec<_>| rows.into_iter().map(Row::Sqlite).collect();
        let of_postgres = |rows: sqlx::Result<Vec<_>>| Ok(rows?.into_iter().map(Row::Postgres).collect());
        let rows = match (&mut self.link, &self.store.0.pools) {
            (Link::Sqlite(tx), _) => tx.run(&sql, args).await.map(of_sqlite),
            (Link::Pool, Pools::Sqlite(database)) => database.clone().read(sql, args).await.map(of_sqlite),
            (Link::Postgres(tx, _), _) => of_postgres(tx.fetch(bound(sql, args, arrays)).await),
            (Link::Pool, Pools::Postgres(pool)) => {
                of_postgres(pool.lend().await?.fetch(bound(sql, args, arrays)).await)
            }
        };
        rows.map_err(|error| self.store.noting(error))
    }

    fn in_dialect(&self, sql: &str) -> String {
        let mut sql = sql.to_owned();
        for (word, sqlite, postgres) in DIALECTS {
            if sql.contains(word) {
                sql = sql.replace(word, if self.is_postgres() { postgres } else { sqlite });
            }
        }
        sql
    }

    /// The records whose id starts so. There are none for fewer than six digits, which would match too many.
    pub(super) async fn records_starting_with<T: DeserializeOwned>(
        &mut self,
        table: &'static str,
        short_id: &str,
    ) -> Result<Vec<T>> {
        let digits = short_id.replace('-', "");
        let bounds = [format!("{digits:0<32}"), format!("{digits:f<32}")].map(|text| uuid::Uuid::parse_str(&text));
        let ([Ok(first), Ok(last)], 6..) = (bounds, digits.len()) else { return Ok(Vec::new()) };
        let sql = format!("SELECT record FROM {table} WHERE id BETWEEN $1 AND $2");
        self.records(&sql, args![&first.to_string(), &last.to_string()]).await
    }

    /// The one number that a query gives.
    pub(super) async fn count(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<usize> {
        Ok(self.run(sql, args).await?.first().map_or(Ok(0), |row| row.get::<i64>(0))? as usize)
    }

    /// The records in the first column.
    pub(super) async fn records<T: DeserializeOwned>(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<T>> {
        self.run(sql, args).await?.iter().map(|row| self.open(row, 0)).collect()
    }

    pub(super) async fn record<T: DeserializeOwned>(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Option<T>> {
        self.look_up(sql, args).await?.map(|row| self.open(&row, 0)).transpose()
    }

    /// For a query that finds one row by an index.
    pub(super) async fn look_up(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Option<Row>> {
        Ok(self.run_short(sql, args).await?.pop())
    }

    /// For a query that reads little. On SQLite that takes less than handing it to another thread.
    pub(super) async fn run_short(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        if let (Link::Pool, Pools::Sqlite(database)) = (&self.link, &self.store.0.pools) {
            let rows = database.read_in_place(&self.in_dialect(sql), args).boxed().await;
            return Ok(rows.map_err(|error| self.store.noting(error))?.into_iter().map(Row::Sqlite).collect());
        }
        self.run(sql, args).await
    }

    /// The records in the second column, each with the number in the first.
    pub(super) async fn numbered<T: DeserializeOwned>(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<(i64, T)>> {
        self.run(sql, args).await?.iter().map(|row| Ok((row.get(0)?, self.open(row, 1)?))).collect()
    }

    pub(super) fn open<T: DeserializeOwned>(&self, row: &Row, column: usize) -> Result<T> {
        self.store.0.keyring.open_record(row.get(column)?)
    }

    /// The records in the first column, for those who only read them.
    pub(super) fn open_shared<T: DeserializeOwned + Send + Sync + 'static>(&self, rows: &[Row]) -> Result<Vec<Arc<T>>> {
        let sealed = rows.iter().map(|row| row.get(0)).collect::<Result<Vec<&[u8]>>>()?;
        self.store.0.recent_records.open_all(&self.store.0.keyring, &sealed)
    }

    pub(super) fn seal(&self, record: &impl Serialize) -> Vec<u8> {
        self.store.0.keyring.seal_record(record)
    }

    /// Fails once a newer version has migrated the database. This one would drop the fields that it does not know.
    pub(super) async fn schema_check(&mut self) -> Result<()> {
        let newer =
            self.run("SELECT version FROM _sqlx_migrations WHERE version > $1", args![MIGRATIONS.len()]).await?;
        newer.last().map_or(Ok(()), |row| Err(Error::Newer(row.get(0)?)))
    }

    pub(super) fn is_in_transaction(&self) -> bool {
        !matches!(self.link, Link::Pool)
    }

    pub(super) fn is_postgres(&self) -> bool {
        matches!(self.store.0.pools, Pools::Postgres(_))
    }
}

impl Tx {
    pub async fn commit(mut self) -> Result<()> {
        // A client that hangs up drops its request's future, which must not leave a commit unannounced.
        let committing = tokio::spawn(async move {
            self.jobs_write_changes().await?;
            // Last, so that any record of a newer format which the transaction has read makes it fail.
            self.notify_peers().await?;
            let committed = match self.db.link {
                Link::Sqlite(tx) => tx.commit().await,
                Link::Postgres(tx, _) => tx.commit().await.map_err(Error::from),
                Link::Pool => Ok(()),
            };
            committed.map_err(|error| self.db.store.noting(error))?;
            self.signals.into_iter().for_each(|signal| self.db.store.publish(signal));
            Ok(())
        });
        committing.await.unwrap_or_else(|error| Err(Error::Outage(error.to_string())))
    }

    /// The transaction's later queries see the row. An error may show only at one of those, or at the commit.
    pub(super) async fn write_row(&mut self, write: &'static RowWrite, row: &[Arg<'_>]) -> Result<()> {
        let Link::Postgres(_, waiting) = &self.link else {
            return self.run(&write.for_one_row(), row).await.map(drop);
        };
        if !waiting.has_room_for(write, row) {
            self.send_waiting_rows().await?;
        }
        if let Link::Postgres(_, waiting) = &mut self.link {
            waiting.add(write, row);
        }
        Ok(())
    }

    /// Waits for every other transaction that holds `name`. SQLite's single writer does so already.
    pub(super) async fn lock_name(&mut self, name: &str) -> Result<()> {
        if self.is_postgres() {
            self.run("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", args![name]).await?;
        }
        Ok(())
    }
}

impl Deref for Tx {
    type Target = Db;

    fn deref(&self) -> &Db {
        &self.db
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut Db {
        &mut self.db
    }
}

pub(super) fn list_of<'a, V: Copy + Into<Arg<'a>>>(values: &[V]) -> Vec<Arg<'a>> {
    values.iter().map(|value| (*value).into()).collect()
}

/// A statement with `list` in place of `{list}`, and all its arguments.
pub(super) fn with_list<'a>(sql: &str, args: &[Arg<'a>], list: &[Arg<'a>]) -> (String, Vec<Arg<'a>>) {
    // Each length is a statement of its own to prepare, so the last value fills the list up to a round one.
    let padding = list.last().into_iter().cycle();
    let listed = list.iter().chain(padding).take(list.len().next_power_of_two());
    let all = Vec::from_iter(args.iter().chain(listed).cloned());
    let places = Vec::from_iter((args.len() + 1..=all.len()).map(|number| format!("${number}")));
    (sql.replace("{list}", &places.join(", ")), all)
}

fn bound(sql: String, args: &[Arg<'_>], arrays: Vec<Values>) -> Query<'static, Postgres, PgArguments> {
    let query = args.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, arg| match arg {
        Arg::Int(value) => query.bind(*value),
        Arg::Text(value) => query.bind(value.as_deref()),
        Arg::Bytes(value) => query.bind(&**value),
    });
    arrays.into_iter().fold(query, |query, array| match array {
        Values::Int(values) => query.bind(values),
        Values::Text(values) => query.bind(values),
        Values::Bytes(values) => query.bind(values),
    })
}
