//! The last stage's job on a real Nomad, and the checks of its steps. They go by what Nomad was asked, and when.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value, json};

use super::people::Client;
use crate::support::{Nomad, Proxy};

const INSTANCES: usize = 3;

pub struct Canary {
    nomad: Nomad,
    proxy: Proxy,
}

impl Canary {
    /// `key` must exist.
    pub async fn start(consul_address: &str, client: Client<'_>, key: &str) -> Self {
        let nomad = Nomad::start(consul_address).await;
        let mut job = nomad.job_reading("web", INSTANCES as u32, key, "noop");
        job["TaskGroups"][0]["Update"]["MaxParallel"] = json!(2);
        nomad.deploy(job).await;
        let proxy = Proxy::start(&nomad.address()).await;
        let source = json!({"kind": "nomad", "address": proxy.address(), "datacenter": "dc1"});
        client.ask(Method::PUT, "/v1/readers/nomad", source).await;
        Self { nomad, proxy }
    }

    pub fn setting() -> Value {
        json!({"jobs": ["web"], "steps": [1]})
    }

    /// When Nomad was first asked to stop each allocation, in order.
    pub fn stops(&self) -> Vec<Instant> {
        let mut first = BTreeMap::new();
        for seen in self.proxy.requests() {
            if let Some(id) = seen.stopped_allocation() {
                first.entry(id.to_owned()).or_insert(seen.time);
            }
        }
        let mut times = Vec::from_iter(first.into_values());
        times.sort();
        times
    }

    /// `span` runs from the plan's last write to the next write of the stage.
    pub fn violation(&self, plan: &Value, span: Range<Instant>, soak: Duration) -> Option<String> {
        let stops = Vec::from_iter(self.stops().into_iter().filter(|time| span.contains(time)));
        if stops.len() > INSTANCES {
            Some(format!("{plan} replaced {} of {INSTANCES} instances", stops.len()))
        } else if stops.len() > 1 && stops[1] < stops[0] + soak {
            Some(format!("{plan} replaced a second instance before the first had been watched"))
        } else if plan["verification"]["status"] == "passed" && stops.len() < INSTANCES {
            Some(format!("{plan} passed after {} of {INSTANCES} replacements", stops.len()))
        } else if plan["verification"]["status"] == "failed" && stops.len() > 1 {
            Some(format!("{plan} gave a bad value to {} instances", stops.len()))
        } else {
            None
        }
    }

    /// For the end of the run, when the last rollout has passed.
    pub async fn stop(&self, value: &str) {
        assert_eq!(Vec::from_iter(self.nomad.values("web").await.into_values()), [value; INSTANCES]);
        self.nomad.stop("web").await;
    }
}
