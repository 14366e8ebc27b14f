//! Sends signals to whoever waits for a change, on this server and, through Postgres, on its peers.

use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::json;
use sqlx::postgres::PgListener;
use tokio::sync::broadcast;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::connect::MIGRATIONS;
use super::sql::args;
use super::sql::postgres::{Postgres, gone_silent};
use super::{Db, Error, Pools, Result, Signal, Store, Tx};

const CHANNEL: &str = "kvplan";
/// Postgres allows 8,000 bytes in a notification, and a signal takes fewer than 250.
const SIGNALS_PER_NOTIFICATION: usize = 24;
const SCHEMA_CHECK_EVERY: Duration = Duration::from_secs(1);
/// Each server notifies itself this often, so a listener that hears nothing for much longer has lost its connection.
/// A query on that connection would prove less: after a failover, the old primary may still answer it.
const HEARTBEAT_EVERY: Duration = Duration::from_secs(4);
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
/// The advisory lock that each running server shares, and that a key rotation needs for itself.
pub(super) const SERVERS_LOCK: i64 = 0x6b76_706c_616e;

impl Tx {
    pub fn signal(&mut self, signal: Signal) {
        self.signals.replace(signal);
    }

    /// It fails once a newer version has migrated the database, as [`Db::schema_check`] does. SQLite has no other server.
    pub(super) async fn notify_peers(&mut self) -> Result<()> {
        if !self.is_postgres() {
            return Ok(());
        }
        let signals = Vec::from_iter(self.signals.iter().cloned());
        self.notify(signals.chunks(SIGNALS_PER_NOTIFICATION).collect()).await
    }
}

impl Db {
    /// Sends one notification for each list. As a transaction's last statement, it takes the waiting rows along.
    async fn notify(&mut self, lists: Vec<&[Signal]>) -> Result<()> {
        let payloads = Vec::from_iter(lists.iter().map(|signals| json!([self.store.0.origin, signals]).to_string()));
        let sql = "SELECT (SELECT MAX(version) FROM _sqlx_migrations WHERE version > $1),
                          (SELECT COUNT(pg_notify($2, payload)) FROM unnest(string_to_array($3, E'\\n')) AS payload)";
        let rows = self.run_with_waiting_rows(sql, args![MIGRATIONS.len(), CHANNEL, &payloads.join("\n")]).await?;
        let newer = rows.first().map_or(Ok(None), |row| row.get::<Option<i64>>(0))?;
        newer.map_or(Ok(()), |version| Err(Error::Newer(version)))
    }
}

impl Store {
    pub fn subscribe(&self) -> broadcast::Receiver<Signal> {
        self.0.signals.subscribe()
    }

    /// False for a moment after the start, while the signals of other servers would still be missed.
    pub fn has_listened(&self) -> bool {
        self.0.has_listened.load(Ordering::SeqCst)
    }

    /// Relays the signals of other servers until it is dropped. It returns only when this server must stop, because
    /// the key has been rotated or a newer version has migrated the database.
    pub async fn follow_peers(&self) -> Error {
        let outdated = async {
            loop {
                sleep(SCHEMA_CHECK_EVERY).await;
                if let Ok(Err(newer @ Error::Newer(_))) = timeout(HEARTBEAT_EVERY, self.read().schema_check()).await {
                    return newer;
                }
            }
        };
        tokio::select! {
            error = outdated => error,
            error = self.relay_signals() => error,
        }
    }

    async fn relay_signals(&self) -> Error {
        let Pools::Postgres(pool) = &self.0.pools else {
            return std::future::pending().await;
        };
        let heartbeats = async {
            loop {
                sleep(HEARTBEAT_EVERY).await;
                // A failure shows as silence.
                let _ = timeout(HEARTBEAT_EVERY, self.read().notify(vec![&[]])).await;
            }
        };
        let listening = async {
            loop {
                match self.listen(pool).await {
                    Err(Error::WrongKey) => return Error::WrongKey,
                    Err(error) => tracing::warn!(%error, "cannot listen for other servers; trying again"),
                    Ok(()) => {}
                }
                sleep(Duration::from_millis(500)).await;
            }
        };
        tokio::select! {
            never = heartbeats => never,
            error = listening => error,
        }
    }

    pub(super) fn publish(&self, signal: Signal) {
        // It is fine that nobody is waiting.
        let _ = self.0.signals.send(signal);
    }

    /// Returns when the connection is lost.
    async fn listen(&self, pool: &Postgres) -> Result<()> {
        let silent = |_| gone_silent();
        let mut listener = timeout(LONGEST_SILENCE, self.open_listener(pool)).await.map_err(silent)??;
        self.publish(Signal::Missed);
        self.0.has_listened.store(true, Ordering::SeqCst);
        while let Some(notification) = timeout(LONGEST_SILENCE, listener.try_recv()).await.map_err(silent)?? {
            match serde_json::from_str::<(Uuid, Vec<Signal>)>(notification.payload()) {
                Ok((origin, _)) if origin == self.0.origin => {}
                Ok((_, signals)) => signals.into_iter().for_each(|signal| self.publish(signal)),
                Err(_) => self.publish(Signal::Missed),
            }
        }
        Ok(())
    }

    async fn open_listener(&self, pool: &Postgres) -> Result<PgListener> {
        let mut listener = pool.listener().await?;
        listener.eager_reconnect(false);
        listener.listen(CHANNEL).await?;
        sqlx::query("SELECT pg_advisory_lock_shared($1)").bind(SERVERS_LOCK).execute(&mut listener).await?;
        for row in self.read().run("SELECT record FROM keyring", args![]).await? {
            self.0.keyring.key.open(row.get(0)?)?;
        }
        Ok(listener)
    }
}
