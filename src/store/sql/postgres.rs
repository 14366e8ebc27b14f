//! The connections to Postgres.
//!
//! The one that came back last is lent first, since it has prepared the statements that come next. sqlx's own pool takes
//! its connections in turn, and pings each that comes back. That makes two to four trips of every query.

use std::io::{self, ErrorKind};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use deadpool::managed::{Manager, Metrics, Object, Pool, PoolError, QueueMode, RecycleResult};
use futures_util::future::BoxFuture;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgConnection, PgListener, PgPoolOptions, PgRow};
use sqlx::query::Query;
use sqlx::{ConnectOptions, Connection, Executor};
use tokio::time::{sleep, timeout};

use crate::model::retry::doubling;

const MOST_CONNECTIONS: usize = 16;
/// How long a caller waits for a connection, whether all are in use or Postgres is away.
const PATIENCE: Duration = Duration::from_secs(5);
/// Between tries to connect. They end within `PATIENCE`, so that the caller is told the cause.
const PAUSES: ExponentialBuilder = doubling(Duration::from_millis(10), Duration::from_secs(1)).with_max_times(10);
/// A NAT or a failover can lose a connection without telling either end. No statement or wait for a lock takes this long.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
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
    /// `None` once it has gone silent.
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
        // A task of its own goes on connecting when a client hangs up, or each that does would start a login.
        let pool = self.0.clone();
        let lending = tokio::spawn(async move { timeout(PATIENCE, pool.get()).await });
        match lending.await.map_err(io::Error::from)?.map_err(|_| sqlx::Error::PoolTimedOut)? {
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
    pub async fn fetch(&mut self, query: Query<'static, sqlx::Postgres, PgArguments>) -> sqlx::Result<Vec<PgRow>> {
        self.ask(|connection| connection.fetch_all(query)).await
    }

    pub async fn commit(mut self) -> sqlx::Result<()> {
        self.execute("COMMIT").await?;
        self.is_in_transaction = false;
        Ok(())
    }

    async fn execute(&mut self, command: &'static str) -> sqlx::Result<()> {
        self.ask(|connection| connection.execute(command)).await.map(drop)
    }

    async fn ask<T>(
        &mut self,
        statement: impl FnOnce(&mut PgConnection) -> BoxFuture<'_, sqlx::Result<T>>,
    ) -> sqlx::Result<T> {
        let connection = self.connection.as_mut().ok_or_else(gone_silent)?;
        self.is_in_doubt = true;
        let Ok(answer) = timeout(LONGEST_SILENCE, statement(connection)).await else {
            drop(self.connection.take().map(Object::take));
            return Err(gone_silent());
        };
        self.is_in_doubt = answer.is_err();
        answer
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Self { is_in_transaction, is_in_doubt, .. } = *self;
        let Some(mut connection) = self.connection.take().filter(|_| is_in_transaction || is_in_doubt) else { return };
        // Until this task ends, nobody else is lent the connection.
        tokio::spawn(async move {
            let is_sound = async {
                let is_rolled_back = !is_in_transaction || connection.execute("ROLLBACK").await.is_ok();
                is_rolled_back && (!is_in_doubt || check_writable(&mut connection).await.is_ok())
            };
            if timeout(LONGEST_SILENCE, is_sound).await != Ok(true) {
                drop(Object::take(connection));
            }
        });
    }
}

impl Connector {
    async fn connect(&self) -> sqlx::Result<PgConnection> {
        let mut connection = self.options.connect().await?;
        check_writable(&mut connection).await?;
        // Planning a statement anew for its parameters takes longer than running it. No query needs that, since each must
        // also suit SQLite, which plans without them.
        let sql = "SELECT set_config('plan_cache_mode', 'force_generic_plan', false),
                          set_config('idle_in_transaction_session_timeout', $1::text, false)";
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

pub(in crate::store) fn gone_silent() -> sqlx::Error {
    io::Error::new(ErrorKind::TimedOut, "the connection has gone silent").into()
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use sqlx::Row;

    use super::*;
    use crate::test_servers::{self, Link, eventually};

    async fn session_of(loan: &mut Loan) -> sqlx::Result<i32> {
        Ok(loan.fetch(sqlx::query("SELECT pg_backend_pid()")).await?[0].get(0))
    }

    async fn pool_through_a_link(postgres: &test_servers::Postgres) -> (Postgres, Link) {
        let url = postgres.create_database().await;
        let direct = url.split(['@', '/']).nth(3).unwrap();
        let link = Link::start(direct).await;
        (Postgres::new(url.replace(direct, &link.address()).parse().unwrap(), LIFETIME), link)
    }

    #[tokio::test]
    async fn a_login_goes_on_when_its_caller_hangs_up_and_serves_the_next() {
        let postgres = test_servers::Postgres::start().await;
        let (pool, link) = pool_through_a_link(&postgres).await;
        for _ in 0..5 {
            assert!(pool.lend().now_or_never().is_none());
            tokio::task::yield_now().await;
            eventually("a free connection", async || (pool.0.status().available == 1).then_some(())).await;
        }
        assert_eq!(link.silence(""), 1);
    }

    #[tokio::test]
    async fn the_last_connection_is_lent_again_until_it_goes_silent() {
        let postgres = test_servers::Postgres::start().await;
        let (pool, link) = pool_through_a_link(&postgres).await;
        let (mut first, mut second) = (pool.lend().await.unwrap(), pool.lend().await.unwrap());
        let sessions = [session_of(&mut first).await.unwrap(), session_of(&mut second).await.unwrap()];
        drop((first, second));
        let mut loan = pool.begin().await.unwrap();
        assert_eq!(session_of(&mut loan).await.unwrap(), sessions[1]);

        link.silence("BEGIN");
        // A paused clock jumps to the next time-out.
        tokio::time::pause();
        assert!(session_of(&mut loan).await.unwrap_err().to_string().contains("gone silent"));
        tokio::time::resume();
        assert!(loan.commit().await.is_err());
        assert_ne!(session_of(&mut pool.lend().await.unwrap()).await.unwrap(), sessions[1]);
    }
}
