//! Reads the health of services from Consul, the results of queries from Prometheus, and the answers of addresses.
//!
//! All the watches of one subject share its readings. A blocking query would not do: it keeps one of the agent's few
//! connections for each service, and its silence cannot be told from a hang.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::timeout;

use crate::app::App;
use crate::app::consul::connection::Connection;
use crate::clients::{outbound, prometheus};
use crate::domain::verification::health::{Health, Reading};
use crate::domain::verification::verify::{Probe, Subject};
use crate::sharing::SharedReading;

pub const PATIENCE: Duration = Duration::from_secs(3);
/// Consul has as long as the others to answer. This is for the wait for a connection too.
const PATIENCE_IN_THE_QUEUE: Duration = Duration::from_secs(30);
/// An address that is slower than this is down, and not unmeasured.
const PROBE_PATIENCE: Duration = Duration::from_millis(2500);
const MOST_PROBED_BYTES: usize = 8 << 20;

/// Reads the same subjects again and again.
pub struct Gauges<'a> {
    app: &'a App,
    connection: &'a Connection,
    subjects: Vec<(Subject, Arc<SharedReading<Health, String>>)>,
    last_read: Instant,
}

impl<'a> Gauges<'a> {
    /// `connection` leads to the cluster of that name.
    pub fn new(app: &'a App, cluster: &str, connection: &'a Connection, subjects: &[Subject]) -> Self {
        let shared = |subject: &Subject| {
            // With its credentials, since a query that has other ones may get another answer.
            let name = blake3::hash(serde_json::json!([cluster, subject]).to_string().as_bytes());
            (subject.clone(), app.health_readings.get(name, Default::default))
        };
        Self { app, connection, subjects: subjects.iter().map(shared).collect(), last_read: Instant::now() }
    }

    /// One reading of each subject, none older than the last call.
    pub async fn read(&mut self) -> Vec<Reading> {
        let readings = join_all(self.subjects.iter().map(|(subject, shared)| {
            shared.since(self.last_read, async { Ok::<_, Infallible>(self.read_one(subject).await) })
        }));
        let readings = readings.await.into_iter().flatten().collect();
        self.last_read = Instant::now();
        readings
    }

    async fn read_one(&self, subject: &Subject) -> Reading {
        let client = &self.connection.client;
        let reading = async {
            match subject {
                Subject::Service { name, datacenter } => {
                    let instances = client.instances(&client.scope(datacenter, "", ""), name).await;
                    instances.map(Health::Instances).map_err(|error| error.to_string())
                }
                Subject::Query(query) => prometheus::measure(&self.app.http, query).await.map(Health::Series),
                Subject::Probe(probe) => Ok(Health::Answer(gives_expected_answer(self.app, probe).await)),
            }
        };
        let patience = if matches!(subject, Subject::Service { .. }) { PATIENCE_IN_THE_QUEUE } else { PATIENCE };
        timeout(patience, reading).await.unwrap_or_else(|_| Err("there was no answer in time".to_owned()))
    }
}

async fn gives_expected_answer(app: &App, probe: &Probe) -> bool {
    let Ok(reply) = app.http.get(&probe.url).timeout(PROBE_PATIENCE).send().await else { return false };
    match &probe.contains {
        _ if reply.status() != probe.status => false,
        None => true,
        Some(text) => {
            let body = outbound::body(reply, MOST_PROBED_BYTES).await;
            body.is_ok_and(|body| memchr::memmem::find(&body, text.as_bytes()).is_some())
        }
    }
}
