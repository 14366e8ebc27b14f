//! A change is tried on one instance first, and the readers are seen to take it. Nomad and Traefik are real.

mod organisation;
mod proof;
mod settings;
mod steps;
mod traffic;

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{APP, Api, Consul, Nomad, Proxy, Reply, Server, create_app, eventually, owning};

/// The workspace `app` has applied `app/value` and `app/other` as "old". kvplan reaches Nomad through the proxy.
struct Site {
    consul: Consul,
    nomad: Nomad,
    proxy: Proxy,
    server: Server,
}

impl Site {
    async fn start() -> Self {
        let consul = Consul::start().await;
        let (nomad, server) = (Nomad::start(&consul.address()).await, Server::start(&consul.address()).await);
        Self::of(consul, nomad, server).await
    }

    async fn of(consul: Consul, nomad: Nomad, server: Server) -> Self {
        let proxy = Proxy::start(&nomad.address()).await;
        create_app(&server).await;
        server.applied(&json!({"app/value": "old", "app/other": "old"})).await;
        server.put("/v1/readers/prod", json!({"kind": "nomad", "address": proxy.address()})).await.ok();
        Self { consul, nomad, proxy, server }
    }

    async fn verify(&self, verify: Value) {
        self.server.patch(&format!("{APP}/settings"), json!({"verify": verify, "required_approvals": 0})).await.ok();
    }

    /// Runs `web` with `change_mode = "noop"`, and gives the workspace a canary for it.
    async fn with_canary(&self, count: u32, on_failure: &str) {
        self.nomad.deploy(self.nomad.job_reading("web", count, "app/value", "noop")).await;
        self.verify(json!({"canary": {"jobs": ["web"]}, "seconds": 1, "on_failure": on_failure})).await;
    }

    async fn plan(&self, value: &str, other: &str) -> Value {
        let keys = json!({"app/value": value, "app/other": other});
        self.server.put(&format!("{APP}/config"), owning(&keys)).await.ok();
        self.server.plan("app", json!({})).await
    }

    async fn apply(&self, value: &str) -> Value {
        let plan = self.server.apply(&self.plan(value, "old").await).await;
        assert_eq!(plan["status"], "applied", "{plan}");
        plan
    }

    /// The allocations that Nomad has been asked to stop.
    fn stopped(&self) -> BTreeSet<String> {
        self.proxy.requests().iter().filter_map(|seen| seen.stopped_allocation().map(str::to_owned)).collect()
    }

    /// What the running allocations of `web` hold, in order.
    async fn values(&self) -> Vec<String> {
        let mut values = Vec::from_iter(self.nomad.values("web").await.into_values());
        values.sort();
        values
    }
}

/// The plan, once `is_so` holds of it.
async fn until(api: &Api, plan: &Value, what: &str, is_so: impl Fn(&Value) -> bool) -> Value {
    eventually(what, async || Some(api.settled(plan).await).filter(&is_so)).await
}

/// The plan, once its verification is over. That must have the `expected` status.
async fn verdict(api: &Api, plan: &Value, expected: &str) -> Value {
    let is_over = |plan: &Value| plan["verification"]["status"].as_str().is_some_and(|status| status != "running");
    let plan = until(api, plan, "a verdict", is_over).await;
    assert_eq!(plan["verification"]["status"], expected, "{plan:#}");
    plan
}

/// The automatic revert of a plan that has failed.
fn revert_of(plan: &Value) -> Value {
    json!({"id": plan["verification"]["revert"]})
}

async fn text_of(api: &Api, plan: &Value) -> String {
    Reply::of(api.request(Method::GET, &Api::plan_path(plan, "")).header("accept", "text/plain")).await.text
}

/// The allocation of each `plan.replace` in the audit log.
async fn audited(api: &Api) -> Vec<String> {
    let entries = api.items("/v1/audit?action=plan.replace").await;
    entries.iter().map(|entry| entry["detail"]["allocation"].as_str().unwrap().to_owned()).collect()
}
