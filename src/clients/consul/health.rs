//! The health of services.

use std::collections::BTreeMap;

use reqwest::{Method, StatusCode};
use serde::Deserialize;

use super::agent::Pool;
use super::{Client, Error};
use crate::model::Scope;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Instance {
    node: Node,
    service: Service,
    checks: Option<Vec<Check>>,
}

#[derive(Deserialize)]
struct Node {
    #[serde(rename = "Node")]
    name: String,
}

#[derive(Deserialize)]
struct Service {
    #[serde(rename = "ID")]
    id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Check {
    status: String,
}

impl Client {
    /// Whether each instance of the service passes all its checks, those of its node included. An instance is named
    /// by its id and its node, since only the two together are unique.
    pub async fn instances(&self, scope: &Scope, service: &str) -> Result<BTreeMap<String, bool>, Error> {
        let name = percent_encoding::utf8_percent_encode(service, percent_encoding::NON_ALPHANUMERIC);
        let route = format!("health/service/{name}");
        let names = [("dc", Some(scope.datacenter())), ("ns", scope.namespace()), ("partition", scope.partition())];
        let request = self.request(Method::GET, &route).query(&names);
        let reply = self.send("health", Pool::Health, scope.datacenter(), request).await?;
        match serde_json::from_slice::<Vec<Instance>>(&reply.body) {
            _ if reply.filtered => Err(Error::Refused {
                address: self.address(),
                cause: "the token may not read all its instances".to_owned(),
            }),
            Ok(instances) if reply.status == StatusCode::OK => {
                Ok(instances.into_iter().map(Instance::health).collect())
            }
            _ => Err(self.unexpected(&reply, "a service's instances")),
        }
    }
}

impl Instance {
    fn health(self) -> (String, bool) {
        let is_passing = self.checks.iter().flatten().all(|check| check.status == "passing");
        (format!("{} on {}", self.service.id, self.node.name), is_passing)
    }
}
