//! What goes wrong: the network, and whole machines.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::witness::Witness;
use crate::support::{Action, ConsulCluster, Fault, Postgres, Proxy, Server};

/// Roughly, if each team applies once.
const WRITES_IN_A_ROUND: usize = 60;

pub struct Machines {
    pub servers: [Server; 2],
    pub postgres: Postgres,
    /// The URL of the servers' database.
    pub database: String,
    pub consul: ConsulCluster,
    pub witness: Witness,
    /// The times that restores have erased.
    pub erased: Vec<Range<Instant>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outage {
    ServerKilled,
    ServerPaused,
    PostgresRestarted,
    DatabaseRestored,
    LeaderKilled,
}

/// Disturbs one write in six, and fewer reads, or few plans would get made. Returns the running count.
pub fn disturb_network(proxy: &Proxy, mut rng: Rng) -> Arc<AtomicUsize> {
    let count = Arc::new(AtomicUsize::new(0));
    let counted = count.clone();
    proxy.rule(move |seen| {
        if rng.usize(..if seen.written_keys().is_empty() { 60 } else { 6 }) != 0 {
            return None;
        }
        counted.fetch_add(1, Ordering::Relaxed);
        let longest = if rng.bool() { 150 } else { 2500 };
        let delay = Action::Delay(Duration::from_millis(rng.u64(..longest)));
        let action = match rng.usize(..6) {
            0 => Action::Drop,
            1 => Action::Answer(500, "rpc error".to_owned()),
            2 => Action::Answer(429, String::new()),
            3 => Action::Delay(Duration::from_millis(rng.u64(..300))),
            _ => return Some(Fault::Late(delay)),
        };
        Some(if rng.bool() { Fault::Before(action) } else { Fault::After(action) })
    });
    count
}

impl Machines {
    /// One outage after another, until each kind has had its turn and there is `enough`. All is running again by then.
    pub async fn wreak(&mut self, mut rng: Rng, enough: impl Fn() -> bool) -> BTreeMap<Outage, usize> {
        use Outage::*;
        let mut counts = BTreeMap::new();
        loop {
            let mut coming =
                [ServerKilled, ServerKilled, ServerPaused, PostgresRestarted, DatabaseRestored, LeaderKilled];
            rng.shuffle(&mut coming);
            for outage in coming {
                sleep(Duration::from_millis(rng.u64(500..3000))).await;
                *counts.entry(outage).or_default() += 1;
                self.suffer(outage, &mut rng).await;
            }
            if enough() {
                return counts;
            }
        }
    }

    async fn suffer(&mut self, outage: Outage, rng: &mut Rng) {
        let server = &mut self.servers[rng.usize(..2)];
        match outage {
            Outage::ServerKilled => server.restart().await,
            Outage::ServerPaused => {
                server.pause();
                // Longer than its leases.
                sleep(Duration::from_secs(3)).await;
                server.resume();
            }
            Outage::PostgresRestarted => {
                self.postgres.stop().await;
                self.postgres.restart().await;
            }
            Outage::DatabaseRestored => self.restore(rng.usize(1..WRITES_IN_A_ROUND)).await,
            Outage::LeaderKilled => {
                let leader = self.consul.leader().await;
                self.consul.servers[leader].process.kill();
                self.consul.servers[leader].restart().await;
            }
        }
    }

    /// Goes back to a backup from some writes earlier. Both the backup and the end catch applies midway.
    async fn restore(&mut self, writes: usize) {
        let start = Instant::now();
        self.postgres.back_up(&self.database).await;
        self.witness.more_writes(writes).await;
        self.servers.iter_mut().for_each(Server::kill);
        self.erased.push(start..Instant::now());
        self.postgres.restore_unnoticed(&self.database).await;
        join_all(self.servers.iter_mut().map(Server::restart)).await;
    }
}
