//! What goes wrong: the network, and whole machines.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use crate::support::{Action, ConsulCluster, Fault, Postgres, Proxy, Server};

pub struct Machines {
    pub servers: [Server; 2],
    pub postgres: Postgres,
    pub consul: ConsulCluster,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outage {
    ServerKilled,
    ServerPaused,
    PostgresRestarted,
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
    /// One outage after another, each kind in every five, until the run is over. All is running again by then.
    pub async fn wreak(&mut self, mut rng: Rng, is_over: &Cell<bool>) -> BTreeMap<Outage, usize> {
        use Outage::*;
        let (mut counts, mut coming) = (BTreeMap::new(), Vec::new());
        loop {
            sleep(Duration::from_millis(rng.u64(500..3000))).await;
            if is_over.get() {
                return counts;
            }
            if coming.is_empty() {
                coming = vec![ServerKilled, ServerKilled, ServerPaused, PostgresRestarted, LeaderKilled];
                rng.shuffle(&mut coming);
            }
            let outage = coming.pop().unwrap();
            *counts.entry(outage).or_default() += 1;
            self.suffer(outage, rng.usize(..2)).await;
        }
    }

    async fn suffer(&mut self, outage: Outage, server: usize) {
        let server = &mut self.servers[server];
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
            Outage::LeaderKilled => {
                let leader = self.consul.leader().await;
                self.consul.servers[leader].process.kill();
                self.consul.servers[leader].restart().await;
            }
        }
    }
}
