//! The blocking queries on one cluster. They only say when to look, since Consul's index can miss a change.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::broadcast;
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::cover::cover;
use crate::app::consul::connection::Connections;
use crate::domain::Destination;
use crate::model::{Prefix, PrefixSet};

/// How many queries there are after regrouping, and how many before it.
/// A query is never cut short, because Consul would count its connection until the wait was over anyway.
const FEWEST_QUERIES: usize = 12;
const MOST_QUERIES: usize = 20;
const BLOCK_FOR: Duration = Duration::from_secs(20);
/// The least time between two looks at the same thing, so that a busy prefix is not read in a tight loop.
pub(super) const REST: Duration = Duration::from_millis(500);
/// For a prefix that is written all the time, and whose every answer carries a long list of names.
const BUSY_REST: Duration = Duration::from_secs(5);

/// The watchers of a cluster's datacenters share them, since Consul limits a client's connections.
pub struct Queries {
    line: Line,
    /// What each watcher wants to hear of.
    roots: HashMap<Destination, Vec<Prefix>>,
    /// Dropping the guard retires the query.
    running: HashMap<Prefix, DropGuard>,
}

/// Something under the prefix may have changed before that time.
#[derive(Clone)]
pub struct Wake {
    pub prefix: Prefix,
    pub time: Instant,
}

/// What the queries share: the way to Consul, and the way back to the watchers.
#[derive(Clone)]
struct Line {
    clusters: Connections,
    cluster: String,
    wakes: broadcast::Sender<Wake>,
}

impl Queries {
    pub fn new(clusters: Connections, cluster: String) -> Self {
        let wakes = broadcast::Sender::new(1024);
        Self { line: Line { clusters, cluster, wakes }, roots: HashMap::new(), running: HashMap::new() }
    }

    pub fn wakes(&self) -> broadcast::Receiver<Wake> {
        self.line.wakes.subscribe()
    }

    /// Covers the watcher's `roots` too. It keeps the queries that are of use, and starts over only when there would
    /// be too many.
    pub fn regroup(&mut self, watcher: &Destination, roots: Vec<Prefix>) {
        self.roots.insert(watcher.to_owned(), roots);
        let roots = self.roots.values().flatten();
        let current: PrefixSet = self.running.keys().cloned().collect();
        let mut wanted: PrefixSet =
            roots.clone().map(|root| current.around(&root.scope, &root.path).unwrap_or(root).clone()).collect();
        if wanted.iter().len() > MOST_QUERIES {
            wanted = cover(roots.cloned(), FEWEST_QUERIES);
        }
        self.running.retain(|prefix, _| wanted.iter().any(|kept| kept == prefix));
        for prefix in wanted.iter().filter(|prefix| !current.iter().any(|running| running == *prefix)) {
            let retired = CancellationToken::new();
            self.running.insert(prefix.clone(), retired.clone().drop_guard());
            tokio::spawn(self.line.clone().query(prefix.clone(), retired));
        }
    }
}

impl Line {
    /// Says whenever the index under `prefix` moves, in either direction. Where it cannot block, it polls.
    async fn query(self, prefix: Prefix, retired: CancellationToken) {
        let mut index = 0;
        let mut streak = 0_u64;
        while !retired.is_cancelled() {
            let asked = Instant::now();
            let answer = match self.clusters.get(&self.cluster).await {
                Ok(connection) => connection.client.watch(&prefix, index, BLOCK_FOR).await.ok(),
                Err(_) => None,
            };
            let now = Instant::now();
            let moved_to = answer.as_ref().map(|woken| woken.index);
            if moved_to != Some(index) && self.wakes.send(Wake { prefix: prefix.clone(), time: now }).is_err() {
                return;
            }
            index = moved_to.unwrap_or(0);
            // Until the third wake in a row, this may be a person at work.
            streak = if answer.as_ref().is_some_and(|woken| woken.was_costly) && now < asked + 4 * REST {
                streak + 1
            } else {
                0
            };
            let rest = match (answer, streak) {
                (None, _) => 4 * REST,
                (_, 0..=3) => REST,
                _ => BUSY_REST,
            };
            sleep(rest).await;
        }
    }
}
