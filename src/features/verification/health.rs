//! Reads the health of services from Consul, the results of queries from Prometheus, and the answers of addresses.

use std::time::Duration;

use futures_util::future::join_all;

use crate::app::App;
use crate::app::consul::connection::Connection;
use crate::clients::{outbound, prometheus};
use crate::domain::verification::health::{Health, Reading};
use crate::domain::verification::verify::{Probe, Subject};

const PATIENCE: Duration = Duration::from_secs(3);
/// An address that is slower than this is down, and not unmeasured.
const PROBE_PATIENCE: Duration = Duration::from_millis(2500);
const MOST_PROBED_BYTES: usize = 8 << 20;

pub async fn read(app: &App, connection: &Connection, subjects: &[Subject]) -> Vec<Reading> {
    join_all(subjects.iter().map(|subject| read_one(app, connection, subject))).await
}

async fn read_one(app: &App, Connection { client, .. }: &Connection, subject: &Subject) -> Reading {
    let reading = async {
        match subject {
            Subject::Service { name, datacenter } => {
                let instances = client.instances(&client.scope(datacenter, "", ""), name).await;
                instances.map(Health::Instances).map_err(|error| error.to_string())
            }
            Subject::Query(query) => prometheus::measure(&app.http, query).await.map(Health::Series),
            Subject::Probe(probe) => Ok(Health::Answer(gives_expected_answer(app, probe).await)),
        }
    };
    tokio::time::timeout(PATIENCE, reading).await.unwrap_or_else(|_| Err("there was no answer in time".to_owned()))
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
