//! Reads from Consul what readers read. A template may compute a path from a value, so that takes several rounds.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::app::App;
use crate::app::consul::connection::Connection;
use crate::app::readers::follower::Follower;
use crate::model::{Live, Scope, Target};
use crate::readers::{Changes, Keys, Privacy};

/// Whatever lies behind a longer chain of computed paths stays unknown.
const MOST_ROUNDS: usize = 8;

/// It blocks while it reads.
pub struct KeyFetcher<'a> {
    connection: &'a Connection,
    patience: Duration,
    live: Live,
    /// Those that Consul will not give, such as a key that the token is denied. Their values are unknown.
    refused: BTreeSet<Target>,
    /// Consul has not answered a read, which is not tried again.
    pub has_missed_consul: bool,
}

/// Where a source's readers read a path that names no datacenter. `None` if its cluster does not answer.
pub async fn home_of(app: &App, follower: &Arc<Follower>) -> Option<Scope> {
    let client = app.connections.get(&follower.source.cluster).await.ok()?.client;
    let datacenter = match &follower.source.datacenter {
        Some(name) => name.clone(),
        None => client.default_datacenter().await.ok()?,
    };
    Some(client.scope(&datacenter, "", ""))
}

impl<'a> KeyFetcher<'a> {
    /// `patience` is for each round.
    pub fn new(connection: &'a Connection, patience: Duration) -> Self {
        Self { connection, patience, live: Live::default(), refused: BTreeSet::new(), has_missed_consul: false }
    }

    /// Asks `question` of each of `subjects`, and asks again as long as it looks at keys that were not read yet.
    pub fn ask_each<S, T>(
        &mut self,
        subjects: &[S],
        changes: &Changes,
        privacy: Privacy<'_>,
        question: impl Fn(&S, &Keys<'_>) -> T,
    ) -> Vec<T> {
        let mut answers: Vec<Option<T>> = subjects.iter().map(|_| None).collect();
        for round in 1..=MOST_ROUNDS {
            let is_last = round == MOST_ROUNDS || self.has_missed_consul;
            let mut wanted = BTreeSet::new();
            for (subject, slot) in subjects.iter().zip(&mut answers).filter(|(_, slot)| slot.is_none()) {
                let keys = Keys::new(&self.live, changes, privacy);
                let answer = question(subject, &keys);
                let mut unread = keys.into_unread();
                unread.retain(|target| !self.refused.contains(target));
                if unread.is_empty() || is_last {
                    *slot = Some(answer);
                } else {
                    wanted.extend(unread);
                }
            }
            if wanted.is_empty() {
                break;
            }
            let patience = self.patience;
            if Handle::current().block_on(timeout(patience, self.fetch(wanted))).is_err() {
                self.has_missed_consul = true;
            }
        }
        answers.into_iter().flatten().collect()
    }

    /// One key that is refused fails a whole read, so such a read is halved until that key is alone.
    async fn fetch(&mut self, wanted: BTreeSet<Target>) {
        let mut groups = vec![Vec::from_iter(wanted)];
        while !groups.is_empty() {
            let fewest = Vec::from_iter(groups.iter().map(|group| self.live.unread(group)));
            let replies = join_all(fewest.iter().map(|targets| self.connection.client.read(targets))).await;
            for ((group, targets), reply) in std::mem::take(&mut groups).into_iter().zip(&fewest).zip(replies) {
                match reply {
                    Ok(found) => self.live.record(targets, found),
                    Err(error) if error.is_transient() => self.has_missed_consul = true,
                    Err(_) if group.len() == 1 => self.refused.extend(group),
                    Err(_) => groups.extend(group.chunks(group.len().div_ceil(2)).map(<[Target]>::to_vec)),
                }
            }
        }
    }
}
