//! The job queue. A lease expires by the database's clock, so the servers' clocks need not agree.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::domain::{Destination, Job, JobRequest, Queue};
use crate::store::sql::args;
use crate::store::{Db, Error, Result, Signal, Store, Tx};

/// The right to run one job, until it is released or another server takes it.
#[derive(Clone)]
pub struct Lease {
    seq: i64,
    token: String,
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

    /// For claiming jobs. A claim that a power cut undoes is a lease that is lost, which every job must be ready for.
    pub async fn begin_claiming(&self) -> Result<Tx> {
        self.begin_unsynced().await
    }

    /// On SQLite there is no other server, so whoever held a lease is gone.
    pub(in crate::store) async fn jobs_expire_leases(&self) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.run("UPDATE jobs SET due_at = 0 WHERE lease IS NOT NULL", args![]).await?;
        tx.commit().await
    }
}

impl Db {
    /// How long until a job of the queue is due, if it has any whose destination is not among `busy`.
    pub async fn jobs_next_due(&mut self, queue: Queue, busy: &[Destination]) -> Result<Option<Duration>> {
        let sql = "SELECT due_at - {now} FROM jobs WHERE lane = $1 AND {position}($2, '<' || destination || '>') = 0
                   ORDER BY due_at LIMIT 1";
        let rows = self.run(sql, args![<&str>::from(queue), &bracketed(busy)]).await?;
        let milliseconds = rows.first().map_or(Ok(None), |row| row.get::<Option<i64>>(0))?;
        Ok(milliseconds.map(|milliseconds| Duration::from_millis(milliseconds.max(0) as u64)))
    }

    /// How many jobs of the queue are due and not yet claimed, by destination.
    pub async fn jobs_waiting(&mut self, queue: Queue) -> Result<HashMap<Destination, usize>> {
        let sql = "SELECT destination, COUNT(*) FROM jobs WHERE lane = $1 AND due_at <= {now} GROUP BY destination";
        let rows = self.run(sql, args![<&str>::from(queue)]).await?;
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

    /// Whether the job is running, or has yet to be tried.
    pub async fn job_is_pending(&mut self, job: &impl Job) -> Result<bool> {
        let sql = "SELECT seq FROM jobs WHERE name = $1 AND (lease IS NOT NULL OR retries = 0)";
        Ok(!self.run(sql, args![&job.name()]).await?.is_empty())
    }

    pub async fn lease_confirm(&mut self, lease: &Lease) -> Result<()> {
        self.as_holder("SELECT seq FROM jobs WHERE seq = $1 AND lease = $2", lease).await
    }

    async fn as_holder(&mut self, sql: &str, lease: &Lease) -> Result<()> {
        let rows = self.run(sql, args![lease.seq, &lease.token]).await?;
        if rows.is_empty() { Err(Error::LeaseLost) } else { Ok(()) }
    }
}

impl Tx {
    /// Takes the job that has been due the longest, unless its destination is among `busy`. One whose lease has
    /// expired is due again. Commit after an error too, or a job that cannot be read would block those behind it.
    pub async fn job_claim(&mut self, queue: Queue, busy: &[Destination]) -> Result<Option<Lease>> {
        let sql = "UPDATE jobs
                   SET crashes = crashes + CASE WHEN lease IS NULL THEN 0 ELSE 1 END, lease = $2, due_at = {now} + $3, again = 0
                   WHERE seq = (SELECT seq FROM jobs WHERE lane = $1 AND due_at <= {now}
                                AND {position}($4, '<' || destination || '>') = 0 ORDER BY due_at, seq LIMIT 1 {skip locked})
                   RETURNING seq, record, crashes, retries, destination, name";
        let token = uuid::Uuid::new_v4().to_string();
        let duration = self.store.0.lease;
        let Some(row) = self.run(sql, args![<&str>::from(queue), &token, duration, &bracketed(busy)]).await?.pop()
        else {
            return Ok(None);
        };
        let crashes = row.get::<i64>(2)? as u32;
        let retries = row.get::<i64>(3)? as u32;
        let (kind, fields) = self.open::<StoredJob>(&row, 1)?.into_kind_and_fields();
        let destination = read_destination(row.get(4)?)?;
        Ok(Some(Lease {
            seq: row.get(0)?,
            token,
            name: row.get(5)?,
            kind,
            fields,
            queue,
            destination,
            crashes,
            retries,
        }))
    }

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
        self.job_write(&job.request(None), "DO NOTHING").await
    }

    /// Has the job run once more when this run is over.
    pub async fn job_repeat(&mut self, lease: &Lease) -> Result<()> {
        self.as_holder("UPDATE jobs SET again = 1, retries = 0 WHERE seq = $1 AND lease = $2 RETURNING seq", lease)
            .await
    }

    pub(in crate::store) async fn jobs_write_changes(&mut self) -> Result<()> {
        let on_conflict = "DO UPDATE SET again = 1, retries = 0, due_at = CASE
                           WHEN jobs.lease IS NULL AND excluded.due_at < jobs.due_at THEN excluded.due_at ELSE jobs.due_at END";
        let mut changes = Vec::from_iter(std::mem::take(&mut self.job_changes).0);
        // Every transaction takes the kinds in the same order, so no two wait for each other.
        changes.sort_by_cached_key(|(name, change)| (name.split(':').next().map(str::to_owned), change.turn));
        for (name, change) in changes {
            if change.is_revoked {
                self.run("DELETE FROM jobs WHERE name = $1", args![&name]).await?;
            }
            if let Some(request) = &change.request {
                self.job_write(request, on_conflict).await?;
            }
        }
        Ok(())
    }

    async fn job_write(&mut self, request: &JobRequest, on_conflict: &str) -> Result<()> {
        let sql = format!(
            "INSERT INTO jobs (name, lane, due_at, record, destination) VALUES ($1, $2, {{now}}, $3, $4)
             ON CONFLICT (name) {on_conflict}"
        );
        let sealed = self.seal(&StoredJob::new(request));
        let destination = write_destination(&request.destination);
        self.run(&sql, args![&request.name, <&str>::from(request.queue), sealed, &destination]).await.map(drop)
    }

    /// Extends the lease, and holds its row so that it cannot be lost before this transaction ends.
    pub async fn lease_renew(&mut self, lease: &Lease) -> Result<()> {
        let sql = "UPDATE jobs SET due_at = {now} + $3 WHERE seq = $1 AND lease = $2 RETURNING seq";
        let duration = self.store.0.lease;
        let rows = self.run(sql, args![lease.seq, &lease.token, duration]).await?;
        if rows.is_empty() { Err(Error::LeaseLost) } else { Ok(()) }
    }

    /// The job has got further than before, so it is not what keeps killing servers.
    pub async fn job_forgive_crashes(&mut self, lease: &Lease) -> Result<()> {
        self.as_holder("UPDATE jobs SET crashes = 0 WHERE seq = $1 AND lease = $2 RETURNING seq", lease).await
    }

    pub async fn job_finish(&mut self, lease: &Lease) -> Result<()> {
        self.signal(Signal::Job(lease.queue));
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
