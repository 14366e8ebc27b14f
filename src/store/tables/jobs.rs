//! The job queue. A lease expires by the database's clock, so the servers' clocks need not agree.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::domain::{Destination, Job, JobRequest, Queue};
use crate::store::connect::MIGRATIONS;
use crate::store::sql::{Arg, Row, RowWrite, args, list_of, with_list};
use crate::store::{Db, Error, Result, Signal, Store, Tx};

/// A statement on several jobs waits for no row, since others may take those rows in another order.
const HELD_AND_FREE: &str =
    "seq IN (SELECT seq FROM jobs WHERE lease = $1 AND seq IN ({list}) {skip locked}) {and unsynced}";

/// The right to run one job, until it is released or another server takes it.
#[derive(Clone)]
pub struct Lease {
    pub(super) seq: i64,
    pub(super) token: String,
    pub name: String,
    pub kind: String,
    pub fields: Value,
    pub queue: Queue,
    pub destination: Destination,
    /// How many holders in a row have vanished without getting anywhere.
    pub crashes: u32,
    /// How often the job has been put off.
    pub retries: u32,
}

/// A job that has no worker, or whose lease will run out.
pub struct NextJob {
    pub destination: Destination,
    pub due_in: Duration,
}

enum Claim<'a> {
    Due,
    Like(&'a Lease),
}

/// `"KIND"` for a job with no fields, and else `{"KIND": FIELDS}`.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredJob {
    Bare(String),
    WithFields(BTreeMap<String, Value>),
}

impl StoredJob {
    fn new(request: &JobRequest) -> Self {
        match &request.fields {
            Value::Null => Self::Bare(request.kind.to_owned()),
            fields => Self::WithFields([(request.kind.to_owned(), fields.clone())].into()),
        }
    }

    fn into_kind_and_fields(self) -> (String, Value) {
        match self {
            Self::Bare(kind) => (kind, Value::Null),
            Self::WithFields(mut only) => only.pop_first().unwrap_or_default(),
        }
    }
}

impl Store {
    pub fn lease_duration(&self) -> Duration {
        self.0.lease
    }

    /// For a job that no other change causes.
    pub async fn job_enqueue_now(&self, job: &impl Job) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.job_enqueue(job);
        tx.commit().await
    }

    /// Takes the destination's jobs that have been due the longest. One whose lease has expired is due again.
    pub async fn jobs_claim(&self, queue: Queue, destination: &Destination, most: usize) -> Result<Vec<Lease>> {
        self.claim(queue, destination, Claim::Due, most).await
    }

    /// Takes more jobs of the lease's kind and destination that have yet to be tried, whether or not they are due.
    pub async fn jobs_claim_alike(&self, lease: &Lease, most: usize) -> Result<Vec<Lease>> {
        self.claim(lease.queue, &lease.destination, Claim::Like(lease), most).await
    }

    /// A claim that a power cut undoes is a lease that is lost, which every job must be ready for. A server claims
    /// nothing once a newer version has migrated the database.
    async fn claim(
        &self,
        queue: Queue,
        destination: &Destination,
        claim: Claim<'_>,
        most: usize,
    ) -> Result<Vec<Lease>> {
        let (token, start_of_names, is_ready) = match claim {
            Claim::Due => (uuid::Uuid::new_v4().to_string(), String::new(), "due_at <= {now}"),
            Claim::Like(lease) => (lease.token.clone(), format!("{}:", lease.kind), "lease IS NULL AND retries = 0"),
        };
        let sql = format!(
            "WITH chosen AS MATERIALIZED (
                 SELECT seq FROM jobs WHERE lane = $1 AND destination = $2 AND {{position}}(name, $3) = 1 AND {is_ready}
                 ORDER BY due_at, seq LIMIT $4 {{skip locked}})
             UPDATE jobs
             SET crashes = crashes + CASE WHEN lease IS NULL THEN 0 ELSE 1 END, lease = $5, due_at = {{now}} + $6, again = 0
             WHERE seq IN (SELECT seq FROM chosen)
               AND NOT EXISTS (SELECT 1 FROM _sqlx_migrations WHERE version > $7) {{and unsynced}}
             RETURNING seq, record, crashes, retries, name"
        );
        let lane = <&str>::from(queue);
        let written = write_destination(destination);
        let args = args![lane, &written, &start_of_names, most, &token, self.0.lease, MIGRATIONS.len()];
        let mut rows = self.write_unsynced(&sql, args).await?;
        rows.sort_by_cached_key(|row| row.get::<i64>(0).ok());
        let lease = |row: &Row| -> Result<Lease> {
            let (kind, fields) = self.read().open::<StoredJob>(row, 1)?.into_kind_and_fields();
            Ok(Lease {
                seq: row.get(0)?,
                token: token.clone(),
                name: row.get(4)?,
                kind,
                fields,
                queue,
                destination: destination.clone(),
                crashes: row.get::<i64>(2)? as u32,
                retries: row.get::<i64>(3)? as u32,
            })
        };
        // One that cannot be read stays claimed, or it would block those behind it.
        let readable = |row| lease(row).inspect_err(|error| tracing::error!(%error, "cannot read a job")).ok();
        Ok(rows.iter().filter_map(readable).collect())
    }

    /// Extends the leases that [`Store::jobs_claim_alike`] gave with `first`.
    pub async fn leases_renew_alike(&self, first: &Lease, leases: &[Lease]) -> Result<()> {
        let sql = format!("UPDATE jobs SET due_at = {{now}} + $2 WHERE {HELD_AND_FREE}");
        let seqs = leases.iter().map(|lease| lease.seq).collect();
        self.write_among(&sql, args![&first.token, self.0.lease], seqs).await.map(drop)
    }

    /// Removes jobs that were claimed with `first`, and that may run twice. Returns those that are left to
    /// [`Tx::job_finish`], since they have been asked for again or their rows are in use.
    pub async fn jobs_finish_alike<'a>(&self, first: &Lease, mut leases: Vec<&'a Lease>) -> Result<Vec<&'a Lease>> {
        let sql = format!("DELETE FROM jobs WHERE again = 0 AND {HELD_AND_FREE} RETURNING seq");
        let seqs = leases.iter().map(|lease| lease.seq).collect();
        let rows = self.write_among(&sql, args![&first.token], seqs).await?;
        let removed: HashSet<i64> = rows.iter().map(|row| row.get(0)).collect::<Result<_>>()?;
        leases.retain(|lease| !removed.contains(&lease.seq));
        Ok(leases)
    }

    async fn write_among(&self, sql: &str, args: &[Arg<'_>], seqs: Vec<i64>) -> Result<Vec<Row>> {
        if seqs.is_empty() {
            return Ok(Vec::new());
        }
        let (sql, args) = with_list(sql, args, &list_of(&seqs));
        self.write_unsynced(&sql, &args).await
    }

    /// On SQLite there is no other server, so whoever held a lease is gone.
    pub(in crate::store) async fn jobs_expire_leases(&self) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.run("UPDATE jobs SET due_at = 0 WHERE lease IS NOT NULL", args![]).await?;
        tx.commit().await
    }
}

impl Db {
    /// The queue's first jobs whose destination is not among `busy`, in the order in which they are due.
    pub async fn jobs_next(&mut self, queue: Queue, busy: &[Destination], most: usize) -> Result<Vec<NextJob>> {
        let sql = format!(
            "SELECT destination, due_at - {{now}} FROM jobs
             WHERE lane = $1 AND {{position}}($2, '<' || destination || '>') = 0 ORDER BY due_at, seq LIMIT {most}"
        );
        let next = |row: &Row| {
            let due_in = Duration::from_millis(row.get::<i64>(1)?.max(0) as u64);
            Ok(NextJob { destination: read_destination(row.get(0)?).unwrap_or_default(), due_in })
        };
        self.run_short(&sql, args![<&str>::from(queue), &bracketed(busy)]).await?.iter().map(next).collect()
    }

    /// How many jobs of the queue are due and not yet claimed, by destination.
    pub async fn jobs_waiting(&mut self, queue: Queue) -> Result<HashMap<Destination, usize>> {
        let sql = "SELECT destination, COUNT(*) FROM jobs WHERE lane = $1 AND due_at <= {now} GROUP BY destination";
        let rows = self.run_short(sql, args![<&str>::from(queue)]).await?;
        rows.iter().map(|row| Ok((read_destination(row.get(0)?)?, row.get::<i64>(1)? as usize))).collect()
    }

    /// If the job is due and has no worker: its destination, and how many of that destination's jobs are running.
    pub async fn job_queue_of(&mut self, name: &str) -> Result<Option<(Destination, usize)>> {
        let sql = "SELECT j.destination, (SELECT COUNT(*) FROM jobs r
                       WHERE r.lane = j.lane AND r.destination = j.destination AND r.lease IS NOT NULL)
                   FROM jobs j WHERE j.name = $1 AND j.lease IS NULL AND j.due_at <= {now}";
        let rows = self.run(sql, args![name]).await?;
        rows.first().map(|row| Ok((read_destination(row.get(0)?)?, row.get::<i64>(1)? as usize))).transpose()
    }

    /// Whether the job is running, or has yet to be tried since it was last asked for.
    pub async fn job_is_pending(&mut self, job: &impl Job) -> Result<bool> {
        let sql = "SELECT seq FROM jobs WHERE name = $1 AND (lease IS NOT NULL OR retries = 0 OR again = 1)";
        Ok(!self.run(sql, args![&job.name()]).await?.is_empty())
    }

    pub async fn lease_confirm(&mut self, lease: &Lease) -> Result<()> {
        self.as_holder("SELECT seq FROM jobs WHERE seq = $1 AND lease = $2", lease).await
    }

    async fn as_holder(&mut self, sql: &str, lease: &Lease) -> Result<()> {
        self.look_up(sql, args![lease.seq, &lease.token]).await?.map(drop).ok_or(Error::LeaseLost)
    }
}

impl Tx {
    /// If a job of the same name is waiting, it runs no later than asked. If one is running, it runs once more.
    pub fn job_enqueue(&mut self, job: &impl Job) {
        self.job_insert(job.request(None));
    }

    pub fn job_insert(&mut self, request: JobRequest) {
        self.signal(Signal::Job(request.queue));
        let change = self.job_changes.of(request.name.clone());
        change.request = Some(request);
    }

    /// Deletes a job. Whoever is running it can write nothing more.
    pub fn job_revoke(&mut self, name: String) {
        let change = self.job_changes.of(name);
        change.is_revoked = true;
        change.request = None;
    }

    /// Enqueues a job that reschedules itself, unless it is there already.
    pub async fn job_ensure(&mut self, job: &impl Job) -> Result<()> {
        const ENSURE: RowWrite = RowWrite {
            table: "jobs",
            sql: "INSERT INTO jobs (name, lane, due_at, record, destination)
                  SELECT $1, $2, {now} + $3, $4, $5 {for each row} WHERE TRUE ON CONFLICT (name) DO NOTHING",
            is_keyed: true,
        };
        self.job_write(&ENSURE, &job.request(None)).await
    }

    /// Has the job run once more when this run is over.
    pub async fn job_repeat(&mut self, lease: &Lease) -> Result<()> {
        self.as_holder("UPDATE jobs SET again = 1, retries = 0 WHERE seq = $1 AND lease = $2 RETURNING seq", lease)
            .await
    }

    pub(in crate::store) async fn jobs_write_changes(&mut self) -> Result<()> {
        const REVOKE: RowWrite = RowWrite {
            table: "jobs",
            sql: "DELETE FROM jobs WHERE name IN (SELECT $1 {for each row})",
            is_keyed: true,
        };
        const ENQUEUE: RowWrite = RowWrite {
            table: "jobs",
            sql: "INSERT INTO jobs (name, lane, due_at, record, destination)
                  SELECT $1, $2, {now} + $3, $4, $5 {for each row} WHERE TRUE
                  ON CONFLICT (name) DO UPDATE SET again = 1, retries = 0, due_at = CASE
                      WHEN jobs.lease IS NULL AND excluded.due_at < jobs.due_at THEN excluded.due_at ELSE jobs.due_at END",
            is_keyed: true,
        };
        let mut changes = Vec::from_iter(std::mem::take(&mut self.job_changes).0);
        // Every transaction takes the kinds in the same order, so no two wait for each other.
        changes.sort_by_cached_key(|(name, change)| (name.split(':').next().map(str::to_owned), change.turn));
        for (name, change) in changes {
            if change.is_revoked {
                self.write_row(&REVOKE, args![&name]).await?;
            }
            if let Some(request) = &change.request {
                self.job_write(&ENQUEUE, request).await?;
            }
        }
        Ok(())
    }

    async fn job_write(&mut self, write: &'static RowWrite, request: &JobRequest) -> Result<()> {
        let sealed = self.seal(&StoredJob::new(request));
        let destination = write_destination(&request.destination);
        self.write_row(write, args![&request.name, <&str>::from(request.queue), request.delay, sealed, &destination])
            .await
    }

    /// It also holds the job's row, so the lease cannot be lost before this transaction ends.
    pub async fn lease_renew(&mut self, lease: &Lease) -> Result<()> {
        let sql = "UPDATE jobs SET due_at = {now} + $3 WHERE seq = $1 AND lease = $2 RETURNING seq";
        let duration = self.store.0.lease;
        let rows = self.run(sql, args![lease.seq, &lease.token, duration]).await?;
        if rows.is_empty() { Err(Error::LeaseLost) } else { Ok(()) }
    }

    /// The job has got further than before, so it is not what keeps killing servers.
    pub async fn job_forgive_crashes(&mut self, lease: &Lease) -> Result<()> {
        if lease.crashes == 0 {
            return Ok(());
        }
        self.as_holder("UPDATE jobs SET crashes = 0 WHERE seq = $1 AND lease = $2 RETURNING seq", lease).await
    }

    pub async fn job_finish(&mut self, lease: &Lease) -> Result<()> {
        self.signal(Signal::JobDone(lease.queue));
        match self.as_holder("DELETE FROM jobs WHERE seq = $1 AND lease = $2 AND again = 0 RETURNING seq", lease).await
        {
            Err(Error::LeaseLost) => self.job_release(lease, Duration::ZERO, 0).await,
            finished => finished,
        }
    }

    /// Gives the job back, to be run after `delay`, or at once if it has been asked for again.
    pub async fn job_release(&mut self, lease: &Lease, delay: Duration, retries: u32) -> Result<()> {
        let sql = "UPDATE jobs SET lease = NULL, crashes = 0, retries = $4, due_at = {now} + CASE WHEN again = 1 THEN 0 ELSE $3 END
                   WHERE seq = $1 AND lease = $2 RETURNING seq";
        self.signal(Signal::Job(lease.queue));
        let rows = self.run(sql, args![lease.seq, &lease.token, delay, u64::from(retries)]).await?;
        if rows.is_empty() { Err(Error::LeaseLost) } else { Ok(()) }
    }
}

/// A list as one parameter, which both databases can search.
fn bracketed(destinations: &[Destination]) -> String {
    destinations.iter().map(|destination| format!("<{}>", write_destination(destination))).collect()
}

fn write_destination(destination: &Destination) -> String {
    serde_json::json!(destination).to_string()
}

fn read_destination(column: &str) -> Result<Destination> {
    serde_json::from_str(column).map_err(Error::corrupt)
}
