//! Reads the health of services from Consul, and the results of queries from Prometheus.

use std::time::Duration;

use futures_util::future::join_all;

use super::connection::Connection;
use super::prometheus::Prometheus;
use crate::domain::health::{Health, Reading};
use crate::domain::verify::Subject;

const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct HealthReader {
    pub(super) prometheus: Prometheus,
}

impl HealthReader {
    pub async fn read(&self, connection: &Connection, subjects: &[Subject]) -> Vec<Reading> {
        join_all(subjects.iter().map(|subject| self.read_one(connection, subject))).await
    }

    async fn read_one(&self, Connection { client, .. }: &Connection, subject: &Subject) -> Reading {
        let reading = async {
            match subject {
                Subject::Service { name, datacenter } => {
                    let instances = client.instances(&client.scope(datacenter, "", ""), name).await;
                    instances.map(Health::Instances).map_err(|error| error.to_string())
                }
                Subject::Query(query) => self.prometheus.measure(query).await.map(Health::Series),
            }
        };
        tokio::time::timeout(PATIENCE, reading).await.unwrap_or_else(|_| Err("there was no answer in time".to_owned()))
    }
}
