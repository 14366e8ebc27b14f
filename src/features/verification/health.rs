//! Reads the health of services from Consul, and the results of queries from Prometheus.

use std::time::Duration;

use futures_util::future::join_all;

use crate::app::App;
use crate::app::consul::connection::Connection;
use crate::clients::prometheus;
use crate::domain::verification::health::{Health, Reading};
use crate::domain::verification::verify::Subject;

const PATIENCE: Duration = Duration::from_secs(3);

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
        }
    };
    tokio::time::timeout(PATIENCE, reading).await.unwrap_or_else(|_| Err("there was no answer in time".to_owned()))
}
