//! The connections to one agent, which all clusters with its address share.
//!
//! An agent takes 200 connections from a host, idle ones included, and then cuts off every program on that host. The
//! four limits here add up to less than half of that.

use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::model::TransactionLimits;
use crate::sharing::{Budget, BudgetSlot, Keyed, Shares};

const MOST_REQUESTS: usize = 48;
/// For overrides alone, when the others are taken.
const RESERVE: usize = 3;
const MOST_WATCHES: usize = 28;
pub(super) const MOST_IDLE: usize = 20;

const BULK_REQUESTS_PER_DATACENTER: usize = 12;
const HEALTH_REQUESTS_PER_DATACENTER: usize = 12;

static AGENTS: LazyLock<Keyed<String, Agent>> = LazyLock::new(Keyed::default);

pub(super) struct Agent {
    requests: Budget<(Pool, String)>,
    reserve: Budget<(Pool, String)>,
    /// By datacenter, since the agent passes a request on and waits for as long as that one takes.
    quick: Shares<String>,
    bulk: Shares<String>,
    health: Shares<String>,
    watches: Arc<Semaphore>,
    /// By a hash of their TLS settings.
    transports: Keyed<blake3::Hash, reqwest::Client>,
    /// The one transport that may leave its connections open.
    keeper: Mutex<Weak<reqwest::Client>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Pool {
    /// Writes and single keys, so that an apply never queues behind a large read.
    Quick,
    Bulk,
    /// So that no number of watches holds up a write.
    Health,
}

/// The right to use one connection, until it is dropped.
pub(super) struct Turn {
    _share: Option<OwnedSemaphorePermit>,
    _slot: BudgetSlot<(Pool, String)>,
}

impl Agent {
    pub fn at(address: String) -> Arc<Self> {
        AGENTS.get(address, || Self {
            requests: Budget::new(MOST_REQUESTS),
            reserve: Budget::new(RESERVE),
            quick: Shares::new(TransactionLimits::MOST_IN_FLIGHT),
            bulk: Shares::new(BULK_REQUESTS_PER_DATACENTER),
            health: Shares::new(HEALTH_REQUESTS_PER_DATACENTER),
            watches: Arc::new(Semaphore::new(MOST_WATCHES)),
            transports: Keyed::default(),
            keeper: Mutex::default(),
        })
    }

    /// The HTTP client that clusters with these TLS settings already share, or else `fresh`.
    pub fn transport(&self, tls_settings: blake3::Hash, fresh: reqwest::Client) -> Arc<reqwest::Client> {
        self.transports.get(tls_settings, || fresh)
    }

    /// Each transport has idle connections of its own, so only one of those in use may keep any.
    pub fn may_keep_connections(&self, transport: &Arc<reqwest::Client>) -> bool {
        let mut keeper = self.keeper.lock().unwrap_or_else(PoisonError::into_inner);
        if keeper.strong_count() == 0 {
            *keeper = Arc::downgrade(transport);
        }
        keeper.as_ptr() == Arc::as_ptr(transport)
    }

    pub async fn turn(&self, pool: Pool, datacenter: &str) -> Turn {
        let shares = match pool {
            Pool::Quick => &self.quick,
            Pool::Bulk => &self.bulk,
            Pool::Health => &self.health,
        };
        let share = shares.take(datacenter.to_owned()).await;
        Turn { _share: Some(share), _slot: self.requests.take((pool, datacenter.to_owned())).await }
    }

    pub async fn urgent_turn(&self, pool: Pool, datacenter: &str) -> Turn {
        tokio::select! {
            biased;
            turn = self.turn(pool, datacenter) => turn,
            slot = self.reserve.take((pool, datacenter.to_owned())) => Turn { _share: None, _slot: slot },
        }
    }

    /// It does not wait, since a blocking query keeps its connection for long.
    pub fn turn_to_watch(&self) -> Option<OwnedSemaphorePermit> {
        self.watches.clone().try_acquire_owned().ok()
    }
}

impl Pool {
    pub fn timeout(self) -> Duration {
        match self {
            // Without a leader Consul takes 7 s to say so, and its reason is worth waiting for.
            Self::Quick => Duration::from_secs(20),
            Self::Bulk => Duration::from_secs(120),
            Self::Health => Duration::from_secs(3),
        }
    }
}
