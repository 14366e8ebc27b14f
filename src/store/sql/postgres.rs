//! The connections to Postgres.
//!
//! The one that came back last is lent first, since it has prepared the statements that come next. sqlx's own pool takes
//! its connections in turn, and pings each that comes back. That makes two to four trips of every query.

use std::io::ErrorKind;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use deadpool::managed::{Manager, Metrics, Object, Pool, PoolError, QueueMode, RecycleResult};
use sqlx::postgres::{PgArguments, PgConnectOptions, PgConnection, PgListener, PgPoolOptions, PgRow};
use sqlx::query::Query;
use sqlx::{ConnectOptions, Connection, Executor};
use tokio::time::{sleep, timeout};

use crate::model::retry::doubling;

const MOST_CONNECTIONS: usize = 16;
/// How long a caller waits for a connection, whether all are in use or Postgres is away.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSES: ExponentialBuilder = doubling(Duration::from_millis(10), Duration::from_secs(1));
/// A connection that has rested for longer is checked before it is lent.
const LONGEST_UNCHECKED_REST: Duration = Duration::from_millis(250);
/// After a failover the old primary may still answer, and only a new connection finds the new one.
const LIFETIME: Duration = Duration::from_secs(60);

pub(in crate::store) struct Postgres(Pool<Connector>);

struct Connector {
    options: PgConnectOptions,
    longest_pause_in_transaction: Duration,
}

/// A connection on loan. Dropping it rolls back its transaction, if it has one.
pub(in crate::store) struct Loan {
    /// `None` only while it is being dropped.
    connection: Option<Object<Connector>>,
    is_in_transaction: bool,
    /// Its last statement has failed, or the caller has stopped waiting for the answer.
    is_in_doubt: bool,
}

impl Postgres {
    /// It connects when it is first asked to.
    pub fn new(options: PgConnectOptions, longest_pause_in_transaction: Duration) -> Self {
        let pool = Pool::builder(Connector { options, longest_pause_in_transaction });
        Self(pool.max_size(MOST_CONNECTIONS).queue_mode(QueueMode::Lifo).build().expect("it has no time-outs"))
    }

    pub async fn lend(&self) -> sqlx::Result<Loan> {
        for old in self.0.retain(|_, seen| seen.age() < LIFETIME).removed {
            tokio::spawn(timeout(PATIENCE, old.close()));
        }
        match timeout(PATIENCE, self.0.get()).await.map_err(|_| sqlx::Error::PoolTimedOut)? {
            Ok(connection) => Ok(Loan { connection: Some(connection), is_in_transaction: false, is_in_doubt: false }),
            Err(PoolError::Backend(error)) => Err(error),
            Err(_) => Err(sqlx::Error::PoolClosed),
        }
    }

    pub async fn begin(&self) -> sqlx::Result<Loan> {
        let mut loan = self.lend().await?;
        loan.is_in_transaction = true;
        loan.execute("BEGIN").await?;
        Ok(loan)
    }

    /// On a connection of its own. sqlx makes a listener only from a pool.
    pub async fn listener(&self) -> sqlx::Result<PgListener> {
        let pool = PgPoolOptions::new()
            .max_connections(1)
            .acquire_timeout(Duration::from_secs(2))
            .after_connect(|connection, _| Box::pin(check_writable(connection)));
        PgListener::connect_with(&pool.connect_lazy_with(self.0.manager().options.clone())).await
    }

    pub async fn close(&self) {
        let idle = self.0.retain(|_, _| false).removed;
        self.0.close();
        for connection in idle {
            // Postgres ends the session either way, but may log an error if it is not told.
            let _ = connection.close().await;
        }
    }
}

impl Loan {
    pub async fn fetch(&mut self, query: Query<'_, sqlx::Postgres, PgArguments>) -> sqlx::Result<Vec<PgRow>> {
        let rows = self.in_doubt().fetch_all(query).await;
        self.is_in_doubt = rows.is_err();
        rows
    }

    pub async fn commit(mut self) -> sqlx::Result<()> {
        self.execute("COMMIT").await?;
        self.is_in_transaction = false;
        Ok(())
    }

    async fn execute(&mut self, command: &'static str) -> sqlx::Result<()> {
        self.in_doubt().execute(command).await?;
        self.is_in_doubt = false;
        Ok(())
    }

    fn in_doubt(&mut self) -> &mut PgConnection {
        self.is_in_doubt = true;
        self.connection.as_mut().expect("the loan has not been dropped")
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Self { is_in_transaction, is_in_doubt, .. } = *self;
        let Some(mut connection) = self.connection.take().filter(|_| is_in_transaction || is_in_doubt) else { return };
        // Until this task ends, nobody else is lent the connection.
        tokio::spawn(async move {
            let is_rolled_back = !is_in_transaction || connection.execute("ROLLBACK").await.is_ok();
            if !is_rolled_back || (is_in_doubt && check_writable(&mut connection).await.is_err()) {
                drop(Object::take(connection));
            }
        });
    }
}

impl Connector {
    async fn connect(&self) -> sqlx::Result<PgConnection> {
        let mut connection = self.options.connect().await?;
        check_writable(&mut connection).await?;
        let sql = "SELECT set_config('idle_in_transaction_session_timeout', $1::text, false)";
        connection.execute(sqlx::query(sql).bind(self.longest_pause_in_transaction.as_millis() as i64)).await?;
        Ok(connection)
    }
}

impl Manager for Connector {
    type Type = PgConnection;
    type Error = sqlx::Error;

    async fn create(&self) -> sqlx::Result<PgConnection> {
        (|| self.connect()).retry(PAUSES).sleep(sleep).when(may_pass_soon).await
    }

    async fn recycle(&self, connection: &mut PgConnection, seen: &Metrics) -> RecycleResult<sqlx::Error> {
        if seen.last_used() > LONGEST_UNCHECKED_REST {
            check_writable(connection).await?;
        }
        Ok(())
    }
}

/// Whether Postgres is restarting, has no connection to spare, or is a standby that is about to be promoted.
fn may_pass_soon(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(error) => error.kind() == ErrorKind::ConnectionRefused,
        sqlx::Error::Database(answer) => answer.is_transient_in_connect_phase(),
        other => matches!(other, sqlx::Error::InvalidArgument(_)),
    }
}

/// After a failover the address can lead to a standby. sqlx ignores `target_session_attrs`, which would tell.
pub(in crate::store) async fn check_writable(connection: &mut PgConnection) -> sqlx::Result<()> {
    let is_read_only = sqlx::query_scalar("SELECT current_setting('transaction_read_only')::boolean");
    if is_read_only.fetch_one(connection).await? {
        return Err(sqlx::Error::InvalidArgument(
            "it is read-only, as a standby is; give KVPLAN_DATABASE_URL an address that leads to the primary"
                .to_owned(),
        ));
    }
    Ok(())
}
